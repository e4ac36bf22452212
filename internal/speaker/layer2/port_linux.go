package layer2

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// bufferSize is a wish: the kernel caps it.
const bufferSize = 1 << 20

// Port speaks ARP or NDP on one interface. It never blocks.
//
// NDP too goes through a packet socket: the address is on no interface, so a
// neighbour's unicast check of it would never reach an ICMPv6 socket.
type Port struct {
	// Interface may be replaced by a newer state of the same one.
	Interface Interface
	fd        int
	// echoFD is a raw ICMP socket, for pings.
	echoFD   int
	protocol uint16
	ipv6     bool
	groups   groups
	buffer   [256]byte
}

// Open opens a port for one IP family.
func Open(on Interface, ipv6 bool) (*Port, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a raw socket on %s, which needs root or the NET_RAW capability: %w", on.Name, err)
	}
	echoFD, err := openICMP(on, ipv6)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	p := &Port{Interface: on, fd: fd, echoFD: echoFD, ipv6: ipv6, protocol: networkOrder(unix.ETH_P_ARP)}
	p.groups = groups{index: on.Index, joined: map[netip.Addr]*groupSocket{}}
	if ipv6 {
		p.protocol = networkOrder(unix.ETH_P_IPV6)
		err = passOnlyNDP(fd)
	}
	err = errors.Join(err,
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, bufferSize),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, bufferSize),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: p.protocol, Ifindex: on.Index}))
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("listen on %s: %w", on.Name, err)
	}
	return p, nil
}

// passOnlyNDP keeps all traffic but neighbour solicitations and advertisements in the kernel.
func passOnlyNDP(fd int) error {
	const (
		loadByte = unix.BPF_LD | unix.BPF_B | unix.BPF_ABS
		ifEqual  = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		keep     = unix.BPF_RET | unix.BPF_K
	)
	program := []unix.SockFilter{
		{Code: loadByte, K: 6},
		{Code: ifEqual, K: protocolICMPv6, Jf: 4},
		{Code: loadByte, K: ipv6HeaderSize},
		{Code: ifEqual, K: 135, Jt: 1},
		{Code: ifEqual, K: 136, Jf: 1},
		{Code: keep, K: 256},
		{Code: keep, K: 0},
	}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

func networkOrder(n uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, n))
}

// FD is for polling.
func (p *Port) FD() int { return p.fd }

// Close closes the port.
func (p *Port) Close() {
	_ = unix.Close(p.fd)
	_ = unix.Close(p.echoFD)
	p.groups.close()
}

// Receive returns the next frame, if one waits. One that means nothing to us comes back as the zero Frame.
func (p *Port) Receive() (Frame, bool) {
	n, source, err := unix.Recvfrom(p.fd, p.buffer[:], 0)
	if err != nil {
		// The link going down is reported once, ahead of whatever else waits.
		return Frame{}, errors.Is(err, unix.ENETDOWN)
	}
	from, ok := source.(*unix.SockaddrLinklayer)
	// A socket on a trunk also gets the frames of its VLANs, under their own index.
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

// Announce tells the LAN that the address is here.
func (p *Port) Announce(address netip.Addr) { p.send(p.Interface.announcement(address)) }

// Probe asks the LAN who has the address.
func (p *Port) Probe(address netip.Addr) { p.send(p.Interface.probe(address)) }

// Answer tells the sender of a question that the address is here.
func (p *Port) Answer(question Frame) { p.send(p.Interface.answer(question)) }

// send treats a failure as a frame lost on the wire: everything sent here is repeated.
func (p *Port) send(frames []outgoing) {
	for _, f := range frames {
		to := &unix.SockaddrLinklayer{Protocol: p.protocol, Ifindex: p.Interface.Index, Halen: 6}
		copy(to.Addr[:], f.to[:])
		_ = unix.Sendto(p.fd, f.payload, 0, to)
	}
}

// Listen makes the interface, and switches that snoop, pass solicitations for just these addresses.
func (p *Port) Listen(addresses []netip.Addr) error {
	if !p.ipv6 {
		return nil
	}
	return p.groups.set(addresses)
}
