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
type Pipe struct{ *backendConn }

// Socket is the connection.
func (p Pipe) Socket() *socket.Conn { return p.Conn }

// Endpoint is the address at the other end.
func (p Pipe) Endpoint() string { return p.endpoint.name }

// IsEndpointRemoved reports whether the endpoint has left the table.
func (p Pipe) IsEndpointRemoved() bool { return p.endpoint.removed.Load() }

// Finish frees the connection.
func (p Pipe) Finish() {
	p.endpoint.active.Add(-1)
	p.endpoint.streams.remove(p.backendConn)
	p.free()
}

// ConnectTCP opens a TCP connection to the first endpoint that takes one.
func (b *Backend) ConnectTCP(ends stream.ConnAddrs) (Pipe, error) {
	var walk attemptTracker
	for {
		e, err := walk.nextEndpoint(b, nil, ends.Client.Addr())
		if err != nil {
			return Pipe{}, err
		}
		conn, err := e.dial(ends, connectTimeout)
		if err == nil {
			e.recordReached()
			conn.LimitUnsent()
			l := e.wrapConn(conn, false)
			e.streams.add(l)
			return Pipe{l}, nil
		}
		walk.recordFailure(e, err)
	}
}

// ConnectUDP opens a UDP socket to an endpoint. Only Report can tell whether anything listens there.
func (b *Backend) ConnectUDP(ends stream.ConnAddrs) (Pipe, error) {
	var walk attemptTracker
	for {
		e, err := walk.nextEndpoint(b, nil, ends.Client.Addr())
		if err != nil {
			return Pipe{}, err
		}
		e.usesUDP.Store(true)
		conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(e.address))
		if err == nil {
			return Pipe{e.wrapConn(socket.New(conn, b.registry.Buffers), false)}, nil
		}
		walk.recordFailure(e, &ConnectError{err})
	}
}

// RecordDatagramResult takes the outcome of reading or writing a datagram. It returns a *ConnectError if the endpoint's port is closed.
func (p Pipe) RecordDatagramResult(err error) error {
	if err == nil {
		p.endpoint.recordReached()
	} else if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH) {
		err = &ConnectError{err}
		p.endpoint.ejectIfUnreachable(err)
	}
	return err
}

// openStreams are an endpoint's open TCP streams. A host that loses power ends none of them, and a client that only listens would never know.
type openStreams struct {
	mu    sync.Mutex
	conns map[*backendConn]struct{}
}

func (s *openStreams) add(l *backendConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns == nil {
		s.conns = map[*backendConn]struct{}{}
	}
	s.conns[l] = struct{}{}
}

func (s *openStreams) remove(l *backendConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, l)
}

func (s *openStreams) abortAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.conns {
		l.Abort()
	}
}
