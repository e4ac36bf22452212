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
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// This file has the state of one endpoint, the ways to dial it, and its ejection when it cannot be reached. A
// connection probe then tries to connect until the endpoint is back; reachability.go times those probes.

const (
	// connectTimeout is long enough for one lost SYN to be sent again.
	connectTimeout   = 2 * time.Second
	handshakeTimeout = 10 * time.Second
	// slowHandshake is how long a TLS handshake may take before its endpoint becomes a suspect, and so is tested
	// against the backend's other endpoints; see outlier.go.
	slowHandshake = time.Second
)

// endpoint is one address of one backend. It lasts for as long as route tables list the address with the same protocol.
type endpoint struct {
	backend *Backend
	address netip.AddrPort
	// name is the address as text.
	name string
	// seed is the hash of the endpoint's name. Consistent hashing mixes it with a request's key.
	seed     uint64
	protocol *backendProtocol

	// Each of these three can take the endpoint out of use.
	reachability reachability
	checks       checkState
	outlier      outlierState

	// These have the endpoint's open TCP streams, its idle HTTP/1 connections and its HTTP/2 connections.
	streams openStreams
	idle    idlePool
	http2   http2Pool
	// active counts the requests, TCP streams and UDP sessions under way.
	active atomic.Int64
	// removed is true once the endpoint has left the route table.
	removed atomic.Bool
	// removedAt is when an HTTP/2 endpoint left the route table. The registry's lock protects it.
	removedAt time.Duration
	// usesUDP is true once a UDP session has used the endpoint. A probe cannot test a UDP port.
	usesUDP atomic.Bool
}

// ConnectError means that an endpoint received no part of the request, so another endpoint can safely be tried.
type ConnectError struct{ Err error }

func (e *ConnectError) Error() string { return e.Err.Error() }

func (e *ConnectError) Unwrap() error { return e.Err }

var errHandshake = errors.New("TLS handshake")

// Outcome says how the connection failed, for the traffic reports.
func (e *ConnectError) Outcome() trafficapi.Outcome {
	operation, isNetworkError := errors.AsType[*net.OpError](e.Err)
	switch {
	case isLocalError(e.Err):
		return trafficapi.Overloaded
	case errors.Is(e.Err, syscall.ECONNREFUSED):
		return trafficapi.Refused
	case errors.Is(e.Err, errHandshake):
		return trafficapi.HandshakeFailed
	case isNetworkError && operation.Op == "dial", isTimeout(e.Err):
		return trafficapi.Unreachable
	}
	return trafficapi.BadResponse
}

func (e *endpoint) dialTCP(limit time.Duration) (net.Conn, error) {
	dialer := net.Dialer{Timeout: limit}
	// Dialer.DialTCP would bind a local port before it connects, so all endpoints would have to share one range of ports.
	conn, err := dialer.DialContext(e.backend.registry.lifetime, "tcp", e.name)
	if err != nil {
		return nil, &ConnectError{err}
	}
	return conn, nil
}

// dial connects to the endpoint, and sends the PROXY header if the backend takes one.
func (e *endpoint) dial(addrs stream.ConnAddrs, limit time.Duration) (*socket.Conn, error) {
	plain, err := e.dialTCP(limit)
	if err != nil {
		return nil, err
	}
	conn := socket.New(plain, e.backend.registry.Buffers)
	if version := e.protocol.proxyProtocol; version != 0 {
		header, err := stream.FormatProxyHeader(version, addrs)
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

// dialHTTP1 is like dial, and also does the TLS handshake if the backend takes TLS.
func (e *endpoint) dialHTTP1(addrs stream.ConnAddrs, limit dialLimits) (*socket.Conn, error) {
	began := time.Now()
	conn, err := e.dial(addrs, limit.connect)
	if err != nil || e.protocol.tls == nil {
		return conn, err
	}
	setDeadlines := func(at time.Time) {
		_ = conn.SetReadDeadline(at)
		_ = conn.SetWriteDeadline(at)
	}
	setDeadlines(limit.handshakeDeadline(began))
	slowTimer := time.AfterFunc(slowHandshake, e.markSuspect)
	defer slowTimer.Stop()
	if _, err := conn.StartTLS(tls.Client, e.protocol.tls); err != nil {
		conn.Free()
		return nil, &ConnectError{fmt.Errorf("%w: %w", errHandshake, err)}
	}
	setDeadlines(time.Time{})
	return conn, nil
}

// recordReached records that the endpoint responded, which ends an ejection for being unreachable.
func (e *endpoint) recordReached() {
	if e.reachability.recordSuccess() {
		e.logBackInUse()
	}
}

// ejectIfUnreachable ejects the endpoint if cause shows that it could not be reached.
// Any other failure may be the request's fault, and is left to outlier detection.
func (e *endpoint) ejectIfUnreachable(cause error) {
	r := e.backend.registry
	_, connectFailed := errors.AsType[*ConnectError](cause)
	unreachable := connectFailed || errors.Is(cause, errUnacknowledged)
	// A dial also fails if the proxy lacks resources or is shutting down, which says nothing about the endpoint.
	if !unreachable || isLocalError(cause) || r.lifetime.Err() != nil {
		return
	}
	if e.reachability.recordFailure(r.now()) {
		e.backend.queueUpkeep()
		e.idle.closeAll()
		r.Logger.Warn("endpoint ejected until it answers a probe", "backend", e.backend.Name, "endpoint", e.name, "cause", cause)
	}
}

// isLocalError reports whether the proxy ran out of ports, file descriptors or memory. Such an error is not the endpoint's fault.
func isLocalError(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, syscall.EAGAIN, syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM:
		return true
	case syscall.ENOSPC: // The kernel's limit on epoll watches is reached.
		return true
	}
	return errors.Is(err, budget.ErrExhausted)
}

// probeConnection tries to connect to an endpoint that was ejected as unreachable, and puts it back in use if that works.
// A UDP endpoint cannot be probed, so it is put back without a test.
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
