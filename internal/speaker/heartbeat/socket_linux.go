package heartbeat

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

const (
	// relayMark is the first byte of a packet that a speaker relays to its sibling. The original sender's IP follows in
	// 16 bytes, and then the original packet. The mark is 0 because no heartbeat starts with version 0.
	relayMark   = 0
	relayHeader = 17
	// bufferSize is the size of the socket buffers that is asked for. The kernel may grant less.
	bufferSize = 2 << 20
)

// Socket sends and receives heartbeats. It never blocks.
//
// During an upgrade two speakers on one node, called siblings, share the port. The kernel gives each packet from a peer
// to only one of them, but a broadcast on the loopback interface reaches both. So siblings use that broadcast for their
// own heartbeats, and to relay the packets that they get from peers.
type Socket struct {
	fd     int
	port   uint16
	ipv6   bool
	buffer [2048]byte
}

// Listen opens the port for both IP families, or for IPv4 only if the kernel has no IPv6. If allowSibling is true, a
// second speaker on the node can open the same port.
func Listen(port uint16, allowSibling bool) (*Socket, error) {
	const kind = unix.SOCK_DGRAM | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	s := &Socket{port: port, ipv6: true}
	var err error
	s.fd, err = unix.Socket(unix.AF_INET6, kind, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		s.ipv6 = false
		s.fd, err = unix.Socket(unix.AF_INET, kind, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("open a socket for heartbeats: %w", err)
	}
	local := netip.IPv4Unspecified()
	if s.ipv6 {
		local = netip.IPv6Unspecified()
		err = unix.SetsockoptInt(s.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	}
	if allowSibling {
		err = errors.Join(err, unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
	}
	err = errors.Join(err,
		unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_BROADCAST, 1),
		unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, bufferSize),
		unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, bufferSize),
		unix.Bind(s.fd, s.sockaddr(local)))
	if err != nil {
		s.Close()
		return nil, listenError(port, err)
	}
	return s, nil
}

// listenError explains why the port could not be opened.
func listenError(port uint16, err error) error {
	if errors.Is(err, unix.EADDRINUSE) {
		return fmt.Errorf("listen for heartbeats on UDP port %d: %w; stop the other program that uses this port on the node", port, err)
	}
	return fmt.Errorf("listen for heartbeats on UDP port %d: %w", port, err)
}

// FD returns the socket's file descriptor, for polling.
func (s *Socket) FD() int { return s.fd }

// Close closes the socket.
func (s *Socket) Close() { _ = unix.Close(s.fd) }

func (s *Socket) sockaddr(ip netip.Addr) unix.Sockaddr {
	if !s.ipv6 && ip.Is4() {
		return &unix.SockaddrInet4{Port: int(s.port), Addr: ip.As4()}
	}
	return &unix.SockaddrInet6{Port: int(s.port), Addr: ip.As16()}
}

// Send sends a packet to another node's IP. For the zero address, it sends the packet to the speakers on this node, by
// a broadcast on the loopback interface. Errors are ignored: the packet counts as a lost heartbeat, which the election
// notices and reports.
func (s *Socket) Send(to netip.Addr, packet []byte) {
	if !to.IsValid() {
		to = netip.AddrFrom4([4]byte{127, 255, 255, 255})
	}
	_ = unix.Sendto(s.fd, packet, 0, s.sockaddr(to))
}

// Packet is a received packet. Data is valid only until the next Receive.
type Packet struct {
	Data []byte
	From netip.Addr
	// Exclusive is true if the packet came straight from a peer, so that a sibling has not received it.
	Exclusive bool
}

// Receive returns the next packet. It returns false if no packet is waiting.
func (s *Socket) Receive() (Packet, bool) {
	n, source, err := unix.Recvfrom(s.fd, s.buffer[:], 0)
	if err != nil {
		return Packet{}, false
	}
	p := Packet{Data: s.buffer[:n]}
	switch source := source.(type) {
	case *unix.SockaddrInet4:
		p.From = netip.AddrFrom4(source.Addr)
	case *unix.SockaddrInet6:
		p.From = netip.AddrFrom16(source.Addr).Unmap()
	}
	p.Exclusive = !p.From.IsLoopback()
	if !p.Exclusive && n > relayHeader && p.Data[0] == relayMark {
		p.From = netip.AddrFrom16([16]byte(p.Data[1:])).Unmap()
		p.Data = p.Data[relayHeader:]
	}
	return p, true
}

// Relay passes a peer's packet on to the speakers on this node, together with the peer's IP.
func (s *Socket) Relay(p Packet) {
	from := p.From.As16()
	header := append([]byte{relayMark}, from[:]...)
	s.Send(netip.Addr{}, append(header, p.Data...))
}
