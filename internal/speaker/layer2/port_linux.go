package layer2

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"
)

// bufferSize is the size of the socket buffers that is asked for. The kernel may grant less.
const bufferSize = 1 << 20

// Port sends and receives either ARP or NDP on one interface. It never blocks.
//
// NDP uses a packet socket, as ARP does. A held address is on no interface, so the kernel would not deliver a unicast
// solicitation for it to an ICMPv6 socket.
type Port struct {
	// Interface is the port's interface. The caller may replace it with a newer description of the same interface.
	Interface Interface
	// fd is the packet socket.
	fd int
	// echoFD is a raw ICMP socket, for pings.
	echoFD   int
	protocol uint16
	ipv6     bool
	groups   groups
	buffer   [256]byte
}

// Open opens a port on an interface: for NDP if ipv6 is true, and otherwise for ARP.
func Open(iface Interface, ipv6 bool) (*Port, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a raw socket on %s: %w", iface.Name, withCapabilityHint(err, "NET_RAW"))
	}
	echoFD, err := openICMP(iface, ipv6)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	p := &Port{Interface: iface, fd: fd, echoFD: echoFD, ipv6: ipv6, protocol: networkOrder(unix.ETH_P_ARP)}
	p.groups = groups{index: iface.Index, joined: map[netip.Addr]*groupSocket{}}
	if ipv6 {
		p.protocol = networkOrder(unix.ETH_P_IPV6)
		err = passOnlyNDP(fd)
	}
	err = errors.Join(err,
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, bufferSize),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, bufferSize),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: p.protocol, Ifindex: iface.Index}))
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("listen on %s: %w", iface.Name, err)
	}
	return p, nil
}

// withCapabilityHint names the missing capability if err is EPERM. Any other error has another cause, and is unchanged.
func withCapabilityHint(err error, capability string) error {
	if !errors.Is(err, unix.EPERM) {
		return err
	}
	return fmt.Errorf("%w; the speaker needs root or the %s capability", err, capability)
}

// passOnlyNDP attaches a BPF filter, so that the socket receives only neighbour solicitations and advertisements.
func passOnlyNDP(fd int) error {
	const (
		loadByte  = unix.BPF_LD | unix.BPF_B | unix.BPF_ABS
		ifEqual   = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		keepBytes = unix.BPF_RET | unix.BPF_K

		nextHeaderAt  = 6
		solicitation  = 135
		advertisement = 136
	)
	// Jt and Jf are the numbers of instructions to skip if the comparison is true or false.
	program := []unix.SockFilter{
		{Code: loadByte, K: nextHeaderAt},
		{Code: ifEqual, K: protocolICMPv6, Jf: 4},
		{Code: loadByte, K: ipv6HeaderSize}, // This is the ICMPv6 type.
		{Code: ifEqual, K: solicitation, Jt: 1},
		{Code: ifEqual, K: advertisement, Jf: 1},
		// This passes as much of the packet as Port.buffer can take.
		{Code: keepBytes, K: 256},
		{Code: keepBytes, K: 0}, // Keeping no bytes drops the packet.
	}
	filter := &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, filter)
}

// networkOrder converts a number to network byte order, as htons does in C.
func networkOrder(n uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, n))
}

// FD returns the file descriptor of the packet socket, for polling.
func (p *Port) FD() int { return p.fd }

// Close closes the port.
func (p *Port) Close() {
	_ = unix.Close(p.fd)
	_ = unix.Close(p.echoFD)
	p.groups.close()
}

// Receive returns the next frame, or false if none is waiting. For a frame that is irrelevant or invalid, it returns
// the zero Frame and true, so that the caller goes on reading.
func (p *Port) Receive() (Frame, bool) {
	n, source, err := unix.Recvfrom(p.fd, p.buffer[:], 0)
	if err != nil {
		// The kernel returns ENETDOWN once when the link goes down. More frames may be waiting behind that error.
		return Frame{}, errors.Is(err, unix.ENETDOWN)
	}
	from, ok := source.(*unix.SockaddrLinklayer)
	// A socket on a trunk interface also receives the frames of its VLANs, marked with each VLAN interface's index.
	if !ok || from.Ifindex != p.Interface.Index || from.Pkttype == unix.PACKET_OTHERHOST {
		return Frame{}, true
	}
	var f Frame
	if p.ipv6 {
		f, ok = parseNDP(p.buffer[:n], [6]byte(from.Addr[:6]))
	} else {
		f, ok = parseARP(p.buffer[:n])
	}
	if !ok || f.MAC == p.Interface.MAC {
		return Frame{}, true
	}
	return f, true
}

// Announce tells the LAN that this node has the address.
func (p *Port) Announce(address netip.Addr) {
	if p.ipv6 {
		p.announceToOwnKernel(address)
	}
	p.send(p.Interface.announcement(address))
}

// announceToOwnKernel corrects the node's own neighbour entry for an IPv6 address, which may have the last holder's MAC.
//
// The kernel answers a packet that kube-proxy's rules do not translate with an ICMPv6 redirect, and the redirect carries
// the MAC from that entry. A client that accepted the last holder's MAC would send all its traffic there.
// The kernel sees nothing that the packet socket sends. So this advertisement goes through the ICMP socket, to a
// multicast group that never leaves the node. Unlike a netlink request, it does not wait for a kernel lock.
func (p *Port) announceToOwnKernel(address netip.Addr) {
	// The advertisement is not solicited, which means that it answers no request.
	message, err := ndp.MarshalMessage(p.Interface.advertisementMessage(address, false))
	if err != nil {
		return
	}
	interfaceLocalAllNodes := [16]byte{0xff, 0x01, 15: 1}
	_ = unix.Sendto(p.echoFD, message, 0, &unix.SockaddrInet6{Addr: interfaceLocalAllNodes, ZoneId: uint32(p.Interface.Index)})
}

// Probe asks the LAN who has the address.
func (p *Port) Probe(address netip.Addr) { p.send(p.Interface.probe(address)) }

// Answer tells the sender of a request that this node has the requested address.
func (p *Port) Answer(request Frame) { p.send(p.Interface.answer(request)) }

// send sends the frames and ignores errors. A frame that cannot be sent counts as lost, and every frame is repeated
// anyway.
func (p *Port) send(frames []outgoing) {
	for _, f := range frames {
		to := &unix.SockaddrLinklayer{Protocol: p.protocol, Ifindex: p.Interface.Index, Halen: 6}
		copy(to.Addr[:], f.to[:])
		_ = unix.Sendto(p.fd, f.payload, 0, to)
	}
}

// JoinGroups joins the multicast groups of exactly these addresses, so that the interface and any snooping switch pass
// solicitations for them. It does nothing on an ARP port.
func (p *Port) JoinGroups(addresses []netip.Addr) error {
	if !p.ipv6 {
		return nil
	}
	return p.groups.set(addresses)
}
