package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/http1"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
)

const (
	// http2UserTimeout ends a connection to a host that has gone dark. Pings would too, but gRPC servers punish them.
	http2UserTimeout = 5 * time.Second
	// HTTP2Window is how much an HTTP/2 backend may send ahead of the client, and so what each of its streams may cost.
	HTTP2Window = 64 << 10
)

// http2Pool is an endpoint's HTTP/2 connections. net/http's own pool will not do: it repeats
// requests without limit, also those that the backend may have acted on.
type http2Pool struct {
	mu    sync.Mutex
	conns []*http.ClientConn
	// dial is under way, or nil. Requests that find no room share it.
	dial *http2Dial
}

type http2Dial struct {
	done chan struct{}
	err  error
}

// reserveStream returns a connection with room for the caller's request.
func (e *endpoint) reserveStream(limit dialLimits) (conn *http.ClientConn, reused bool, err error) {
	p := &e.http2
	p.mu.Lock()
	defer p.mu.Unlock()
	for reused = true; ; reused = false {
		p.conns = slices.DeleteFunc(p.conns, func(conn *http.ClientConn) bool { return conn.Err() != nil })
		for _, conn := range p.conns {
			if conn.Reserve() == nil {
				return conn, reused, nil
			}
		}
		if p.dial == nil {
			conn, err = p.dialAndAdd(e, limit)
			return conn, false, err
		}
		dial := p.dial
		p.mu.Unlock()
		err = dial.await(limit)
		p.mu.Lock()
		if err != nil {
			return nil, false, err
		}
	}
}

// await keeps to the caller's own limit, since the dial may be that of a more patient route.
func (d *http2Dial) await(limit dialLimits) error {
	select {
	case <-d.done:
		return d.err
	case <-time.After(limit.maxDuration()):
		return &ConnectError{fmt.Errorf("waiting for a connection: %w", os.ErrDeadlineExceeded)}
	}
}

// dialAndAdd is called with the lock held, and lets it go while it dials.
func (p *http2Pool) dialAndAdd(e *endpoint, limit dialLimits) (*http.ClientConn, error) {
	dial := &http2Dial{done: make(chan struct{})}
	defer close(dial.done)
	p.dial = dial
	p.mu.Unlock()
	conn, err := e.transport(limit).NewClientConn(e.backend.registry.lifetime, "http", e.name)
	p.mu.Lock()
	p.dial = nil
	if err == nil {
		p.conns = append(p.conns, conn)
		err = conn.Reserve()
	}
	if err != nil {
		dial.err = &ConnectError{err}
	}
	return conn, dial.err
}

func (p *http2Pool) closeAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns = nil
}

func (e *endpoint) transport(limit dialLimits) *http.Transport {
	transport := &http.Transport{
		Protocols:              &http.Protocols{},
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return e.dialHTTP2(ctx, limit) },
		DisableCompression:     true,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: http1.MaxResponseHead,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: HTTP2Window, MaxReadFrameSize: 16 << 10},
	}
	transport.Protocols.SetUnencryptedHTTP2(true) // TLS is the dialler's business.
	return transport
}

func (e *endpoint) dialHTTP2(ctx context.Context, limit dialLimits) (net.Conn, error) {
	began := time.Now()
	conn, err := e.dialTCP(limit.connect)
	if err != nil {
		return nil, err
	}
	socket.New(conn, nil).SetUserTimeout(http2UserTimeout)
	if e.protocol.tls == nil {
		return conn, nil
	}
	config := e.protocol.tls.Clone()
	config.NextProtos = []string{"h2"}
	secure := tls.Client(conn, config)
	ctx, cancel := context.WithDeadline(ctx, limit.handshakeDeadline(began))
	defer cancel()
	defer time.AfterFunc(slowHandshake, e.markSuspect).Stop()
	if err = secure.HandshakeContext(ctx); err == nil && secure.ConnectionState().NegotiatedProtocol != "h2" {
		err = errors.New("it does not offer HTTP/2; set the Service port's appProtocol to https")
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return struct{ net.Conn }{secure}, nil
}
