package upstream

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
)

const (
	// connectTimeout leaves room for one lost SYN.
	connectTimeout   = 2 * time.Second
	handshakeTimeout = 10 * time.Second
	// slowHandshake is how long a handshake may take before its endpoint is a suspect.
	slowHandshake = time.Second
)

// endpoint is one address of one backend, for as long as tables list it.
type endpoint struct {
	backend *Backend
	address netip.AddrPort
	name    string
	seed    uint64
	dialect *dialect

	health  health
	verdict verdict
	conduct conduct
	streams streams
	idle    idleLinks
	http2   http2Pool
	active  atomic.Int64
	retired atomic.Bool
	// retiredAt is under the registry's lock.
	retiredAt time.Duration
	// datagrams is set by a failure over UDP, which no probe can test.
	datagrams atomic.Bool
}

// ConnectError means that an endpoint got nothing of the request.
type ConnectError struct{ Err error }

func (e *ConnectError) Error() string { return e.Err.Error() }

func (e *ConnectError) Unwrap() error { return e.Err }

func (e *endpoint) dialTCP(limit time.Duration) (net.Conn, error) {
	dialer := net.Dialer{Timeout: limit}
	// Dialer.DialTCP would bind a port before it connects, and so all endpoints would share one range of ports.
	conn, err := dialer.DialContext(e.backend.registry.lifetime, "tcp", e.name)
	if err != nil {
		return nil, &ConnectError{err}
	}
	return conn, nil
}

// dial connects, and sends the PROXY header if the backend takes one.
func (e *endpoint) dial(ends stream.Ends, limit time.Duration) (*socket.Conn, error) {
	plain, err := e.dialTCP(limit)
	if err != nil {
		return nil, err
	}
	conn := socket.New(plain, e.backend.registry.Buffers)
	if version := e.dialect.proxyProtocol; version != 0 {
		header, err := stream.ProxyHeader(version, ends)
		if err == nil {
			err = conn.Send(header)
		}
		if err != nil {
			conn.Free()
			return nil, &ConnectError{fmt.Errorf("sending the PROXY header: %w", err)}
		}
	}
	return conn, nil
}

// dialHTTP1 is dial, and the handshake if the backend takes TLS.
func (e *endpoint) dialHTTP1(ends stream.Ends, limit patience) (*socket.Conn, error) {
	began := time.Now()
	conn, err := e.dial(ends, limit.connect)
	if err != nil || e.dialect.tls == nil {
		return conn, err
	}
	setDeadlines := func(at time.Time) { _, _ = conn.SetReadDeadline(at), conn.SetWriteDeadline(at) }
	setDeadlines(limit.handshakeDeadline(began))
	defer time.AfterFunc(slowHandshake, e.suspect).Stop()
	if _, err := conn.Secure(tls.Client, e.dialect.tls); err != nil {
		conn.Free()
		return nil, &ConnectError{fmt.Errorf("TLS handshake: %w", err)}
	}
	setDeadlines(time.Time{})
	return conn, nil
}

func (e *endpoint) succeeded() {
	if e.health.succeeded() {
		e.logReturn()
	}
}

// failed ejects an endpoint that could not be reached. Any other failure may be the request's doing, and is left to review.
func (e *endpoint) failed(cause error) {
	r := e.backend.registry
	_, unreached := errors.AsType[*ConnectError](cause)
	if !unreached && !errors.Is(cause, errUnacknowledged) || isLocal(cause) || r.lifetime.Err() != nil {
		return
	}
	if e.health.failed(r.now()) {
		e.backend.attend()
		e.idle.closeAll()
		r.Logger.Warn("endpoint ejected until it answers a probe", "backend", e.backend.Name, "endpoint", e.name, "cause", cause)
	}
}

// isLocal reports whether the proxy lacked a port, a file descriptor or memory. That says nothing of an endpoint.
func isLocal(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, syscall.EAGAIN, syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM:
		return true
	case syscall.ENOSPC: // The kernel has no room for another epoll watch.
		return true
	}
	return errors.Is(err, budget.ErrExhausted)
}

// probe tries to connect to an endpoint that could not be reached.
func (e *endpoint) probe() {
	reached := e.datagrams.Load()
	if !reached {
		conn, err := e.dialHTTP1(stream.Ends{}, patience{connect: connectTimeout})
		if isLocal(err) {
			e.health.cancelProbe()
			return
		}
		reached = err == nil
		if reached {
			conn.Free()
		}
	}
	if e.health.endProbe(e.backend.registry.now(), reached) {
		e.logReturn()
	}
}

func (e *endpoint) logReturn() {
	e.backend.registry.Logger.Info("endpoint is back in use", "backend", e.backend.Name, "endpoint", e.name)
}
