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

// Trace finds where this node's rules send a new connection. It sends one packet through them, and reads the entry that the packet made.
// The packet has a wrong checksum, so the kernel that receives it drops it: no program sees a connection, and nothing answers.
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
		// The dial found a route to the address, so a rule has changed the destination. A black hole gives EINVAL.
		return Flow{}, ErrNoRoute
	case err != nil:
		return Flow{}, err
	}
	return takeEntry(protocol, from, to)
}

// TraceConnection is like Trace, but begins a real TCP connection. Replacements for kube-proxy that use eBPF redirect
// a socket when it connects. The table then has no entry for the destination, which gives an error.
// The socket discards the answer, so no program sees a connection.
func TraceConnection(to netip.AddrPort) (Flow, error) {
	family := unix.AF_INET6
	var address unix.Sockaddr = &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	if to.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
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

// reservePort keeps the node's programs from using the port, so that the entry which Trace removes is none of theirs.
//
// It takes the ports in turn. IPVS remembers a trace for a minute, and before Linux 5.9 it would send another
// from the same port to the same pod, even if that pod has stopped.
func (t *Tracer) reservePort(ipv6, udp bool) (port uint16, release func(), err error) {
	const firstPort, portCount, attempts = 32768, 28232, 100 // The ports are Linux's default ephemeral range.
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
		port = uint16(firstPort + t.ports.Add(1)%portCount)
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

// firstPacket is a TCP SYN or an empty UDP datagram, with a wrong checksum.
func firstPacket(protocol uint8, from, to netip.AddrPort) []byte {
	const udpLength, udpChecksumAt, tcpLength, tcpChecksumAt = 8, 6, 20, 16
	packet, checksumAt := make([]byte, tcpLength), tcpChecksumAt
	binary.BigEndian.PutUint16(packet, from.Port())
	binary.BigEndian.PutUint16(packet[2:], to.Port())
	if protocol == unix.IPPROTO_UDP {
		packet, checksumAt = packet[:udpLength], udpChecksumAt
		binary.BigEndian.PutUint16(packet[4:], udpLength)
	} else {
		const syn = 0x02
		packet[12], packet[13] = tcpLength/4<<4, syn
	}

	// A packet is intact if its words add up to a multiple of 65,535. A UDP checksum of zero would turn the check off.
	words := slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice(), []byte{0, protocol, 0, byte(len(packet))}, packet)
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
