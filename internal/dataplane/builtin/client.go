package builtin

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"runtime/debug"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
)

// client is one TCP connection to a listener. It is a watch.Client.
type client struct {
	*listener
	conn  *socket.Conn
	watch *timeout.Watch
	// ends are the socket's, or the PROXY header's. peer is the client's address as text.
	ends   stream.Ends
	peer   string
	secure bool
	// suite is zero unless the connection is TLS 1.2, and connection nil unless it is TLS.
	suite      uint16
	connection *filter.Connection
	// validation is what a virtual host asked of the client in the handshake.
	validation *routing.ClientValidation
	// cost is what the connection has taken from the budget.
	cost int64
}

func newClient(l *listener, conn net.Conn) *client {
	c := &client{listener: l, conn: socket.New(conn, l.buffers), cost: connectionCost}
	c.ends = stream.Ends{Client: socket.AddressOf(conn.RemoteAddr()), Server: socket.AddressOf(conn.LocalAddr())}
	c.watch = l.dog.Watch(&l.group, c, timeout.Opening, l.timeouts.Head)
	return c
}

func (c *client) Interrupt() {
	c.conn.AbortRead()
	_ = c.conn.SetWriteDeadline(time.Now().Add(lastWords))
}

func (c *client) Gone() bool { return c.conn.HungUp() }

// serve takes the connection from its first byte to its close.
func (c *client) serve() {
	var next func()
	defer func() {
		c.contain(recover())
		if next == nil {
			c.close()
			return
		}
		// A handshake grows the stack, which an idle connection would then keep.
		go func() {
			defer func() {
				c.contain(recover())
				c.close()
			}()
			next()
		}()
	}()
	settings := c.settings.Load()
	if settings.ProxyProtocol {
		if err := c.readProxyHeader(); err != nil {
			settings.tally.explain(c.log, err, "client", c.ends.Client.String())
			return
		}
	}
	c.peer = c.ends.Client.Addr().String()
	c.conn.LimitUnsent()
	switch c.key.protocol {
	case routing.TCP:
		c.serveTCP(settings)
	case routing.HTTPS:
		next = c.negotiate()
	default:
		if c.startsHTTP2() {
			c.serveHTTP2()
		} else {
			c.serveHTTP1()
		}
	}
}

// contain keeps a bug that one connection meets from ending the others.
func (c *client) contain(panicked any) {
	if panicked != nil {
		c.log.Error("a connection met a bug in the proxy", "panic", panicked, "stack", string(debug.Stack()))
	}
}

func (c *client) close() {
	c.conn.Free()
	c.dismiss(c.cost)
	c.watch.Stop()
}

// take reserves more memory for as long as the connection lasts.
func (c *client) take(cost int64) bool {
	if !c.grow(cost) {
		return false
	}
	c.cost += cost
	return true
}

func (c *client) readProxyHeader() error {
	if !filter.Within(c.current.Load().trusted, c.ends.Client.Addr()) {
		return fmt.Errorf("the listener takes the PROXY protocol, and %s is not in trustedProxies", c.ends.Client.Addr())
	}
	if err := stream.ReadProxyHeader(c.conn, &c.ends); err != nil {
		return fmt.Errorf("the listener takes the PROXY protocol: %w", err)
	}
	return nil
}

// negotiate returns what serves the connection after its handshake, or nil.
func (c *client) negotiate() (serve func()) {
	if len(c.conn.Buffered()) == 0 && c.conn.Fill() != nil {
		return nil
	}
	if !c.reserve(handshakeCost) {
		c.shed.Add(1)
		c.settings.Load().tally.fail(c.log, reasonOverload, budget.ErrExhausted)
		return nil
	}
	defer c.budget.Return(handshakeCost)
	config, streamed := c.greeting()
	if streamed != nil {
		serve = func() { c.passThrough(streamed) }
	}
	if config == nil {
		return serve
	}
	if !c.take(tlsCost) {
		return nil
	}
	protocol, err := c.conn.Secure(tls.Server, config)
	if err != nil {
		c.log.Debug("TLS handshake failed", "client", c.peer, "error", err)
		return nil
	}
	if !c.noteHandshake(config) {
		return nil
	}
	switch {
	case serve != nil:
		return serve
	case protocol == "h2":
		return c.serveHTTP2
	}
	return c.serveHTTP1
}

// greeting gives the handshake that a client's hello calls for, if any, and the route that takes the connection whole, if any.
func (c *client) greeting() (*tls.Config, *route) {
	current := c.current.Load()
	if current.passthroughs == 0 && current.handshakes == 0 && !current.doors.Has(c.key.port, c.key.protocol) {
		return c.tls, nil
	}
	serverName := stream.ServerName(c.conn)
	if door, plain := c.door(current, serverName); !plain {
		return c.enter(current, door, serverName)
	}
	if name, ok := current.matcher.Passthrough(serverName); ok {
		return nil, current.routes.Get(name)
	}
	return cmp.Or(current.handshakeFor(serverName), c.tls), nil
}
