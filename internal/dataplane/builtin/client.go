package builtin

import (
	"fmt"
	"net"
	"runtime/debug"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
	"github.com/berth-lb/berth/internal/routing/filter"
)

// This file has the life of one accepted TCP connection. It reads any PROXY header, and then passes the connection to
// the code for the listener's protocol. The connection's watch (package timeout) ends it if it stays idle for too long,
// and its memory stays reserved in the budget until it closes.

// client is one TCP connection to a listener. It implements timeout.Client.
type client struct {
	shared   *shared
	listener *listener
	conn     *socket.Conn
	watch    *timeout.Watch
	info     connInfo
	// cost is what the connection has taken from the budget.
	cost int64
}

// newClient wraps an accepted connection. The listener has already reserved connectionCost for it.
func newClient(l *listener, conn net.Conn) *client {
	c := &client{shared: l.shared, listener: l, conn: socket.New(conn, l.shared.buffers), cost: connectionCost}
	c.info.listener = &l.settings
	c.info.addrs = stream.ConnAddrs{
		Client: socket.AddressOf(conn.RemoteAddr()),
		Server: socket.AddressOf(conn.LocalAddr()),
	}
	c.watch = l.shared.monitor.StartWatch(&l.group, c, timeout.Opening, l.shared.timeouts.Head)
	return c
}

// Interrupt makes reads fail at once. Writes get a little longer, so that an error response can still be sent.
func (c *client) Interrupt() {
	c.conn.AbortRead()
	_ = c.conn.SetWriteDeadline(time.Now().Add(errorWriteTimeout))
}

func (c *client) IsGone() bool { return c.conn.HasPeerClosed() }

// serve handles the connection from its first byte until it is closed.
func (c *client) serve() {
	// afterHandshake serves the rest of a connection to a TLS port. It stays nil for other ports, and after a failure.
	var afterHandshake func()
	defer func() {
		c.logPanic(recover())
		if afterHandshake == nil {
			c.close()
			return
		}
		// A TLS handshake grows the goroutine's stack, and an idle connection would keep that memory.
		// So the connection continues on a new goroutine.
		go func() {
			defer func() {
				c.logPanic(recover())
				c.close()
			}()
			afterHandshake()
		}()
	}()
	settings := c.listener.settings.Load()
	if settings.ProxyProtocol {
		if err := c.readProxyHeader(); err != nil {
			settings.stats.logCause(c.shared.log, err, "client", c.info.addrs.Client.String())
			return
		}
	}
	peer := c.info.addrs.Client.Addr()
	c.info.origin = dispatch.Connection{Peer: peer, PeerText: peer.String(), Port: c.listener.port}
	c.conn.LimitUnsent()
	switch c.listener.key.protocol {
	case routing.TCP:
		c.serveTCP(settings)
	case routing.HTTPS:
		afterHandshake = c.handshake(settings)
	default:
		if c.hasHTTP2Preface() {
			c.serveHTTP2()
		} else {
			c.serveHTTP1()
		}
	}
}

// logPanic logs the result of recover, if there was a panic. Recovering stops a bug on one connection from ending the others.
func (c *client) logPanic(panicked any) {
	if panicked != nil {
		c.shared.log.Error("closed a connection after a panic, which is a bug in the proxy",
			"panic", panicked, "stack", string(debug.Stack()))
	}
}

func (c *client) close() {
	c.conn.Free()
	c.listener.release(c.cost)
	c.watch.Stop()
}

// reserveMemory takes more memory from the budget until the connection closes. It returns false if there is not enough.
func (c *client) reserveMemory(cost int64) bool {
	if !c.listener.reserveMemory(cost) {
		return false
	}
	c.cost += cost
	return true
}

// readProxyHeader replaces the connection's addresses with those in its PROXY header. Only a trusted proxy may send one.
func (c *client) readProxyHeader() error {
	if !filter.Within(c.shared.table.Load().TrustedProxies, c.info.addrs.Client.Addr()) {
		return fmt.Errorf("the listener expects a PROXY header, but the sender %s is not in trustedProxies", c.info.addrs.Client.Addr())
	}
	if err := stream.ReadProxyHeader(c.conn, &c.info.addrs); err != nil {
		return fmt.Errorf("the listener expects a PROXY header: %w", err)
	}
	return nil
}
