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
	backend  *Backend
	address  netip.AddrPort
	name     string
	seed     uint64
	protocol *backendProtocol

	reachability reachability
	checks       checkState
	outlier      outlierState
	streams      openStreams
	idle         idlePool
	http2        http2Pool
	active       atomic.Int64
	removed      atomic.Bool
	// removedAt is under the registry's lock.
	removedAt time.Duration
	// usesUDP is set by a failure over UDP, which no probe can test.
	usesUDP atomic.Bool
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
func (e *endpoint) dial(ends stream.ConnAddrs, limit time.Duration) (*socket.Conn, error) {
	plain, err := e.dialTCP(limit)
	if err != nil {
		return nil, err
	}
	conn := socket.New(plain, e.backend.registry.Buffers)
	if version := e.protocol.proxyProtocol; version != 0 {
		header, err := stream.FormatProxyHeader(version, ends)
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
func (e *endpoint) dialHTTP1(ends stream.ConnAddrs, limit dialLimits) (*socket.Conn, error) {
	began := time.Now()
	conn, err := e.dial(ends, limit.connect)
	if err != nil || e.protocol.tls == nil {
		return conn, err
	}
	setDeadlines := func(at time.Time) { _, _ = conn.SetReadDeadline(at), conn.SetWriteDeadline(at) }
	setDeadlines(limit.handshakeDeadline(began))
	defer time.AfterFunc(slowHandshake, e.markSuspect).Stop()
	if _, err := conn.StartTLS(tls.Client, e.protocol.tls); err != nil {
		conn.Free()
		return nil, &ConnectError{fmt.Errorf("TLS handshake: %w", err)}
	}
	setDeadlines(time.Time{})
	return conn, nil
}

func (e *endpoint) recordReached() {
	if e.reachability.recordSuccess() {
		e.logBackInUse()
	}
}

// ejectIfUnreachable ejects an endpoint that could not be reached. Any other failure may be the request's doing, and is left to review.
func (e *endpoint) ejectIfUnreachable(cause error) {
	r := e.backend.registry
	_, unreached := errors.AsType[*ConnectError](cause)
	if !unreached && !errors.Is(cause, errUnacknowledged) || isLocalError(cause) || r.lifetime.Err() != nil {
		return
	}
	if e.reachability.recordFailure(r.now()) {
		e.backend.queueUpkeep()
		e.idle.closeAll()
		r.Logger.Warn("endpoint ejected until it answers a probe", "backend", e.backend.Name, "endpoint", e.name, "cause", cause)
	}
}

// isLocalError reports whether the proxy lacked a port, a file descriptor or memory. That says nothing of an endpoint.
func isLocalError(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, syscall.EAGAIN, syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM:
		return true
	case syscall.ENOSPC: // The kernel has no room for another epoll watch.
		return true
	}
	return errors.Is(err, budget.ErrExhausted)
}

// probeConnection tries to connect to an endpoint that could not be reached.
func (e *endpoint) probeConnection() {
	reached := e.usesUDP.Load()
	if !reached {
		conn, err := e.dialHTTP1(stream.ConnAddrs{}, dialLimits{connect: connectTimeout})
		if isLocalError(err) {
			e.reachability.cancelProbe()
			return
		}
		reached = err == nil
		if reached {
			conn.Free()
		}
	}
	if e.reachability.endProbe(e.backend.registry.now(), reached) {
		e.logBackInUse()
	}
}

func (e *endpoint) logBackInUse() {
	e.backend.registry.Logger.Info("endpoint is back in use", "backend", e.backend.Name, "endpoint", e.name)
}
