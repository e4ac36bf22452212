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
	// http2UserTimeout ends a connection whose peer has stopped acknowledging packets.
	// HTTP/2 pings would detect that too, but gRPC servers disconnect clients that ping often.
	http2UserTimeout = 5 * time.Second
	// HTTP2Window is how many bytes an HTTP/2 backend may send ahead of the client, and so how much each stream may buffer.
	HTTP2Window = 64 << 10
)

// http2Pool has an endpoint's HTTP/2 connections. net/http's own pool is not used because it repeats requests without limit,
// including requests that the backend may have acted on.
type http2Pool struct {
	mu    sync.Mutex
	conns []*http.ClientConn
	// dial is the dial under way, or nil. Requests that find no free stream all wait for the same dial.
	dial *http2Dial
}

// http2Dial is a dial that other requests can wait for.
type http2Dial struct {
	// done is closed when the dial ends.
	done chan struct{}
	// err may be read only after the dial has ended.
	err error
}

// reserveStream reserves a stream on one of the endpoint's connections, and dials if none has a free stream.
// reused is false if the connection was made while the caller waited.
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

// await waits for the dial, but no longer than the waiting request's own limit. Another request, of a route with a
// longer timeout, may have started the dial.
func (d *http2Dial) await(limit dialLimits) error {
	select {
	case <-d.done:
		return d.err
	case <-time.After(limit.maxDuration()):
		return &ConnectError{fmt.Errorf("waiting for a connection: %w", os.ErrDeadlineExceeded)}
	}
}

// dialAndAdd makes a new connection, adds it to the pool and reserves a stream on it.
// The caller must have locked p.mu, which is unlocked during the dial.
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

// transport returns an http.Transport that is used only to create connections to the endpoint.
func (e *endpoint) transport(limit dialLimits) *http.Transport {
	transport := &http.Transport{
		Protocols:              &http.Protocols{},
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return e.dialHTTP2(ctx, limit) },
		DisableCompression:     true,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: http1.MaxResponseHead,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: HTTP2Window, MaxReadFrameSize: 16 << 10},
	}
	transport.Protocols.SetUnencryptedHTTP2(true) // dialHTTP2 adds TLS if the backend takes it.
	return transport
}

// dialHTTP2 connects to the endpoint. If the backend takes TLS, it also does the handshake and requires ALPN to choose h2.
func (e *endpoint) dialHTTP2(ctx context.Context, limit dialLimits) (net.Conn, error) {
	began := time.Now()
	conn, err := e.dialTCP(limit.connect)
	if err != nil {
		return nil, err
	}
	// The wrapper is made only to set the socket option, so it needs no buffers.
	socket.New(conn, nil).SetUserTimeout(http2UserTimeout)
	if e.protocol.tls == nil {
		return conn, nil
	}
	config := e.protocol.tls.Clone()
	config.NextProtos = []string{"h2"}
	tlsConn := tls.Client(conn, config)
	ctx, cancel := context.WithDeadline(ctx, limit.handshakeDeadline(began))
	defer cancel()
	slowTimer := time.AfterFunc(slowHandshake, e.markSuspect)
	defer slowTimer.Stop()
	err = tlsConn.HandshakeContext(ctx)
	if err == nil && tlsConn.ConnectionState().NegotiatedProtocol != "h2" {
		err = errors.New("the endpoint does not offer HTTP/2; set the Service port's appProtocol to https")
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	// The wrapper hides the TLS state from net/http, which is set up for unencrypted HTTP/2.
	return struct{ net.Conn }{tlsConn}, nil
}
