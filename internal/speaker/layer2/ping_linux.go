package layer2

import (
	"errors"
	"fmt"
	"math"
	"net/netip"

	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"
)

// This file pings witnesses: other machines on the LAN whose answers show that this node can receive packets.

// The ICMP types of a ping and its answer.
const (
	echoRequest4, echoReply4 = 8, 0
	echoRequest6, echoReply6 = 128, 129
)

// openICMP opens a socket that receives an interface's echo replies. Unlike a packet socket, it is behind the node's
// firewall. So a reply on it shows that the node receives IP packets.
func openICMP(iface Interface, ipv6 bool) (int, error) {
	family, protocol := unix.AF_INET, unix.IPPROTO_ICMP
	if ipv6 {
		family, protocol = unix.AF_INET6, unix.IPPROTO_ICMPV6
	}
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		// The kernel has no IPv6, but the packet socket works without it. poll ignores the descriptor -1, and every
		// other use of it fails harmlessly.
		return -1, nil
	}
	if err != nil {
		return -1, fmt.Errorf("open an ICMP socket on %s: %w", iface.Name, withCapabilityHint(err, "NET_RAW"))
	}
	// Let only echo replies through. In both filters, a bit that is set blocks that ICMP type.
	if ipv6 {
		var filter unix.ICMPv6Filter
		for i := range filter.Data {
			filter.Data[i] = math.MaxUint32
		}
		filter.Data[echoReply6/32] &^= 1 << (echoReply6 % 32)
		err = errors.Join(
			unix.SetsockoptICMPv6Filter(fd, unix.IPPROTO_ICMPV6, unix.ICMPV6_FILTER, &filter),
			// The kernel accepts the advertisement of announceToOwnKernel only with this hop limit.
			unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, ndp.HopLimit),
		)
	} else {
		err = unix.SetsockoptInt(fd, unix.SOL_RAW, unix.ICMP_FILTER, ^(1 << echoReply4))
	}
	err = errors.Join(err, unix.BindToDevice(fd, iface.Name))
	if err != nil {
		_ = unix.Close(fd)
		return -1, fmt.Errorf("listen for ICMP on %s: %w", iface.Name, err)
	}
	return fd, nil
}

// EchoFD returns the file descriptor of the ICMP socket, for polling.
func (p *Port) EchoFD() int { return p.echoFD }

// PingAndProbe pings a neighbour, and asks it for its MAC. Errors are ignored, so a packet that cannot be sent counts
// as lost.
func (p *Port) PingAndProbe(neighbour netip.Addr, mac [6]byte) {
	p.send(p.Interface.unicastProbe(neighbour, mac))
	if p.ipv6 {
		// The kernel fills in the checksum of ICMPv6.
		to := &unix.SockaddrInet6{Addr: neighbour.As16(), ZoneId: uint32(p.Interface.Index)}
		_ = unix.Sendto(p.echoFD, []byte{echoRequest6, 7: 0}, 0, to)
		return
	}
	// The checksum is the complement of the first two bytes, since the rest is zero.
	request := []byte{echoRequest4, 0, ^byte(echoRequest4), 0xff, 7: 0}
	_ = unix.Sendto(p.echoFD, request, 0, &unix.SockaddrInet4{Addr: neighbour.As4()})
}

// ReceiveEcho returns the sender of the next echo reply. It returns false if no reply is waiting.
func (p *Port) ReceiveEcho() (netip.Addr, bool) {
	_, source, _ := unix.Recvfrom(p.echoFD, p.buffer[:], 0)
	switch source := source.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrFrom4(source.Addr), true
	case *unix.SockaddrInet6:
		return netip.AddrFrom16(source.Addr), true
	}
	return netip.Addr{}, false
}
