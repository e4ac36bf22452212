package upstream

import (
	"errors"
	"net"
	"sync"
	"syscall"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
)

// Pipe is a connection to an endpoint that carries one client's bytes as they are. It is a timeout.Backend.
type Pipe struct{ *link }

// Socket is the connection.
func (p Pipe) Socket() *socket.Conn { return p.Conn }

// Endpoint is the address at the other end.
func (p Pipe) Endpoint() string { return p.endpoint.name }

// Outdated reports whether the endpoint has left the table.
func (p Pipe) Outdated() bool { return p.endpoint.retired.Load() }

// Finish frees the connection.
func (p Pipe) Finish() {
	p.endpoint.active.Add(-1)
	p.endpoint.streams.remove(p.link)
	p.free()
}

// Connect opens a TCP connection to the first endpoint that takes one.
func (b *Backend) Connect(ends stream.Ends) (Pipe, error) {
	var walk attempts
	for {
		e, err := walk.next(b, nil, ends.Client.Addr())
		if err != nil {
			return Pipe{}, err
		}
		conn, err := e.dial(ends, connectTimeout)
		if err == nil {
			e.succeeded()
			conn.LimitUnsent()
			l := e.newLink(conn, false)
			e.streams.add(l)
			return Pipe{l}, nil
		}
		walk.failed(e, err)
	}
}

// Associate opens a UDP socket to an endpoint. Only Report can tell whether anything listens there.
func (b *Backend) Associate(ends stream.Ends) (Pipe, error) {
	var walk attempts
	for {
		e, err := walk.next(b, nil, ends.Client.Addr())
		if err != nil {
			return Pipe{}, err
		}
		e.datagrams.Store(true)
		conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(e.address))
		if err == nil {
			return Pipe{e.newLink(socket.New(conn, b.registry.Buffers), false)}, nil
		}
		walk.failed(e, &ConnectError{err})
	}
}

// Report takes the outcome of reading or writing a datagram. It returns a *ConnectError if the endpoint's port is closed.
func (p Pipe) Report(err error) error {
	if err == nil {
		p.endpoint.succeeded()
	} else if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH) {
		err = &ConnectError{err}
		p.endpoint.failed(err)
	}
	return err
}

// streams are an endpoint's open TCP streams. A host that loses power ends none of them, and a client that only listens would never know.
type streams struct {
	mu    sync.Mutex
	links map[*link]struct{}
}

func (s *streams) add(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.links == nil {
		s.links = map[*link]struct{}{}
	}
	s.links[l] = struct{}{}
}

func (s *streams) remove(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.links, l)
}

func (s *streams) cutAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.links {
		l.Cut()
	}
}
