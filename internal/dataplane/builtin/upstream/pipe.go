package upstream

import (
	"errors"
	"net"
	"sync"
	"syscall"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
)

// Pipe is a TCP or UDP connection to an endpoint that carries one client's bytes unchanged. It implements timeout.Backend.
type Pipe struct{ *backendConn }

// Socket returns the connection.
func (p Pipe) Socket() *socket.Conn { return p.Conn }

// Endpoint returns the endpoint's address.
func (p Pipe) Endpoint() string { return p.endpoint.name }

// IsEndpointRemoved reports whether the endpoint has left the route table.
func (p Pipe) IsEndpointRemoved() bool { return p.endpoint.removed.Load() }

// Finish closes the connection and frees its memory. It also takes the pipe out of the endpoint's active count, to which
// nextEndpoint added it.
func (p Pipe) Finish() {
	p.endpoint.active.Add(-1)
	p.endpoint.streams.remove(p.backendConn)
	p.free()
}

// ConnectTCP tries the backend's endpoints until one accepts a connection. The caller must call Finish on the result.
func (b *Backend) ConnectTCP(addrs stream.ConnAddrs) (Pipe, error) {
	var attempts attemptTracker
	for {
		e, err := attempts.nextEndpoint(b, nil, addrs.Client.Addr()) // A pipe has no HTTP request.
		if err != nil {
			return Pipe{}, err
		}
		conn, err := e.dial(addrs, connectTimeout)
		if err == nil {
			e.recordReached()
			conn.LimitUnsent()
			c := e.wrapConn(conn, false) // The proxy adds no TLS to a pipe.
			e.streams.add(c)
			return Pipe{c}, nil
		}
		attempts.recordFailure(e, err)
	}
}

// ConnectUDP opens a UDP socket to an endpoint. The caller must call Finish on the result.
// Whether anything listens there shows only later, in the errors that are passed to RecordDatagramResult.
func (b *Backend) ConnectUDP(addrs stream.ConnAddrs) (Pipe, error) {
	var attempts attemptTracker
	for {
		e, err := attempts.nextEndpoint(b, nil, addrs.Client.Addr()) // A pipe has no HTTP request.
		if err != nil {
			return Pipe{}, err
		}
		e.usesUDP.Store(true)
		conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(e.address))
		if err == nil {
			return Pipe{e.wrapConn(socket.New(conn, b.registry.Buffers), false)}, nil // The proxy adds no TLS to a pipe.
		}
		attempts.recordFailure(e, &ConnectError{err})
	}
}

// RecordDatagramResult updates the endpoint's health from the result of a read, or from a failed write. Do not call it for
// a successful write, because a UDP write succeeds even if the endpoint is dead.
// It returns the given error, wrapped in a *ConnectError if the endpoint's port is closed or its machine is unreachable.
func (p Pipe) RecordDatagramResult(err error) error {
	if err == nil {
		p.endpoint.recordReached()
	} else if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH) {
		err = &ConnectError{err}
		p.endpoint.ejectIfUnreachable(err)
	}
	return err
}

// openStreams lists an endpoint's open TCP streams, so that failed health checks can close them. A machine that loses
// power closes none of its streams, and a client that only listens would never notice.
type openStreams struct {
	mu    sync.Mutex
	conns map[*backendConn]struct{}
}

func (s *openStreams) add(c *backendConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns == nil {
		s.conns = map[*backendConn]struct{}{}
	}
	s.conns[c] = struct{}{}
}

func (s *openStreams) remove(c *backendConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

func (s *openStreams) abortAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.Abort()
	}
}
