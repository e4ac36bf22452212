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

	"github.com/berth-lb/berth/internal/proxy/socket"
	"github.com/berth-lb/berth/internal/proxy/stream"
)

const (
	// connectTimeout leaves room for one lost SYN.
	connectTimeout   = 2 * time.Second
	handshakeTimeout = 10 * time.Second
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
	conn, err := dialer.DialTCP(e.backend.registry.lifetime, "tcp", netip.AddrPort{}, e.address)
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

func (e *endpoint) failed(cause error) {
	r := e.backend.registry
	if isOurFault(cause) || r.lifetime.Err() != nil {
		return
	}
	_, unreached := errors.AsType[*ConnectError](cause)
	if e.health.failed(r.now(), unreached || errors.Is(cause, errUnacknowledged)) {
		e.backend.attend()
		e.idle.closeAll()
		r.Logger.Warn("endpoint ejected until it answers a probe", "backend", e.backend.Name, "endpoint", e.name, "cause", cause)
	}
}

func isOurFault(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.ENOBUFS)
}

func (e *endpoint) probe() {
	reached := e.datagrams.Load()
	if !reached {
		conn, err := e.dialHTTP1(stream.Ends{}, patience{connect: connectTimeout})
		if reached = err == nil; reached {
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
