package conntrack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// This file traces kube-proxy's forwarding rules. The kernel's connection tracking (conntrack) table has an entry for
// each connection, which shows the endpoint that the rules chose.

// Trace finds where this node's rules send a new connection. It sends one packet through the rules, and reads the
// conntrack entry that the packet created. The packet has a wrong checksum, so the receiving kernel drops it. No
// program sees a connection, and nothing answers.
func (t *Tracer) Trace(to netip.AddrPort, udp bool) (Flow, error) {
	protocol := uint8(unix.IPPROTO_TCP)
	if udp {
		protocol = unix.IPPROTO_UDP
	}
	conn, err := net.DialIP(fmt.Sprintf("ip:%d", protocol), nil, &net.IPAddr{IP: to.Addr().AsSlice()})
	if err != nil {
		return Flow{}, err
	}
	defer conn.Close()
	source, _ := netip.AddrFromSlice(conn.LocalAddr().(*net.IPAddr).IP)
	port, release, err := t.reservePort(to.Addr().Is6(), udp)
	if err != nil {
		return Flow{}, fmt.Errorf("reserve a source port: %w", err)
	}
	defer release()
	from := netip.AddrPortFrom(source.Unmap(), port)
	_, err = conn.Write(firstPacket(protocol, from, to))
	switch {
	case errors.Is(err, unix.EPERM):
		return Flow{}, ErrDropped
	case errors.Is(err, unix.ENETUNREACH), errors.Is(err, unix.EHOSTUNREACH), errors.Is(err, unix.EINVAL):
		// The dial found a route to the address, so a rule has changed the destination. A blackhole route gives EINVAL.
		return Flow{}, ErrNoRoute
	case err != nil:
		return Flow{}, err
	}
	return takeEntry(protocol, from, to)
}

// TraceConnection is like Trace, but begins a real TCP connection. An eBPF replacement for kube-proxy redirects a
// socket when it connects. The table then has no entry for the destination, and TraceConnection returns an error. The
// socket discards the SYN-ACK, so no program sees a connection.
func TraceConnection(to netip.AddrPort) (Flow, error) {
	family := unix.AF_INET6
	var address unix.Sockaddr = &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	if to.Addr().Is4() {
		family = unix.AF_INET
		address = &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Flow{}, err
	}
	defer unix.Close(fd)
	discardAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &discardAll)
	if err != nil {
		return Flow{}, fmt.Errorf("attach a socket filter: %w", err)
	}
	// The SYN has been through the rules when this call returns.
	err = unix.Connect(fd, address)
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return Flow{}, fmt.Errorf("connect to %s: %w", to, err)
	}
	from, err := localAddress(fd)
	if err != nil {
		return Flow{}, err
	}
	return takeEntry(unix.IPPROTO_TCP, from, to)
}

func localAddress(fd int) (netip.AddrPort, error) {
	address, err := unix.Getsockname(fd)
	switch address := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(address.Addr), uint16(address.Port)), nil
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(address.Addr), uint16(address.Port)), nil
	}
	return netip.AddrPort{}, err
}

// reservePort binds a source port for a trace, until the returned function is called. No program on the node can use
// the port meanwhile, so the entry that Trace removes cannot belong to one of them.
//
// Each call takes the next port. IPVS remembers a trace for a minute. Before Linux 5.9 it would send a second trace
// from the same port to the same pod, even if that pod has stopped.
func (t *Tracer) reservePort(ipv6, udp bool) (port uint16, release func(), err error) {
	const firstPort, portCount = 32768, 28232 // This is Linux's default range of ephemeral ports.
	const attempts = 100
	family, kind := unix.AF_INET, unix.SOCK_STREAM
	if ipv6 {
		family = unix.AF_INET6
	}
	if udp {
		kind = unix.SOCK_DGRAM
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, nil, err
	}
	release = func() { _ = unix.Close(fd) }
	for range attempts {
		port = uint16(firstPort + t.portsTried.Add(1)%portCount)
		var address unix.Sockaddr = &unix.SockaddrInet4{Port: int(port)}
		if ipv6 {
			address = &unix.SockaddrInet6{Port: int(port)}
		}
		err = unix.Bind(fd, address)
		if err == nil {
			return port, release, nil
		}
	}
	release()
	return 0, nil, err
}

// firstPacket builds a TCP SYN or an empty UDP datagram, without an IP header and with a wrong checksum.
func firstPacket(protocol uint8, from, to netip.AddrPort) []byte {
	const udpLength, udpChecksumAt = 8, 6
	const tcpLength, tcpChecksumAt = 20, 16
	packet := make([]byte, tcpLength)
	checksumAt := tcpChecksumAt
	binary.BigEndian.PutUint16(packet, from.Port())
	binary.BigEndian.PutUint16(packet[2:], to.Port())
	if protocol == unix.IPPROTO_UDP {
		packet = packet[:udpLength]
		checksumAt = udpChecksumAt
		binary.BigEndian.PutUint16(packet[4:], udpLength)
	} else {
		const syn = 0x02
		packet[12] = tcpLength / 4 << 4 // The upper four bits are the header's length in 32-bit words.
		packet[13] = syn
	}

	// A checksum is right if the 16-bit words of the pseudo-header and the packet add up to a multiple of 65,535. Use
	// 1, or 2 if 1 happens to be right. Zero will not do, because it turns UDP's check off.
	pseudoHeader := slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice(), []byte{0, protocol, 0, byte(len(packet))})
	words := slices.Concat(pseudoHeader, packet)
	var sum uint32
	for word := range slices.Chunk(words, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	wrong := uint32(1)
	if (sum+wrong)%0xffff == 0 {
		wrong++
	}
	binary.BigEndian.PutUint16(packet[checksumAt:], uint16(wrong))
	return packet
}
