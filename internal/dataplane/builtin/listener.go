package builtin

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

// This file opens, serves and drains the proxy's ports. Each new client must first reserve memory in the budget. If
// there is too little, the proxy evicts a client that has long been idle, or ends a request (shedding.go). If that
// fails, the new client is refused, and counted as "shed".

// listener is one open port and the connections that came through it. It lasts for as long as tables list its port and protocol.
type listener struct {
	shared *shared
	key    listenerKey
	// port is the port number as text, for the X-Forwarded-Port header.
	port string
	// settings come from the latest table.
	settings atomic.Pointer[listenerSettings]
	sockets  []io.Closer
	// http2 is nil for a TCP or UDP listener.
	http2 *http2Server
	// tls is the default configuration for handshakes. It is kept across tables, so that TLS sessions can still be resumed.
	tls *tls.Config

	// loops are the goroutines that read the sockets.
	loops sync.WaitGroup
	// group has the watches (package timeout) of the listener's connections and requests, so that drain can end them
	// and wait for them.
	group timeout.Group
	// stopped is true once the proxy itself has closed the sockets.
	stopped atomic.Bool
	// broken is true if a socket was closed unexpectedly. The next table then reopens the listener.
	broken atomic.Bool

	// These count clients for the metrics.
	connected      atomic.Int64
	accepted, shed atomic.Uint64
}

// listenerSettings is the part of a listener that a new table can change.
type listenerSettings struct {
	routing.Listener
	// stats counts the failures that belong to the listener and not to a route.
	stats *routeStats
}

// openListener opens the listener's sockets and starts serving them. If the listener is open already, it only updates the settings.
func (p *Proxy) openListener(spec routing.Listener) error {
	if l := p.listeners[keyOf(spec)]; l != nil {
		l.configure(spec)
		return nil
	}
	l := &listener{shared: &p.shared, key: keyOf(spec), port: strconv.Itoa(int(spec.Port))}
	l.tls = &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: l.chooseCertificate,
		NextProtos:     []string{"h2", "http/1.1", "http/1.0"},
	}
	l.configure(spec)
	switch spec.Protocol {
	case routing.UDP:
		sockets, err := p.listenUDP(spec)
		if err != nil {
			return err
		}
		for _, socket := range sockets {
			l.sockets = append(l.sockets, socket)
			l.loops.Go(func() { l.serveUDP(socket) })
		}
	case routing.HTTP, routing.HTTPS, routing.TCP:
		sockets, err := p.listen(spec)
		if err != nil {
			return err
		}
		if spec.Protocol != routing.TCP {
			l.http2 = newHTTP2Server(l.shared)
		}
		for _, socket := range sockets {
			l.sockets = append(l.sockets, socket)
			l.loops.Go(func() { l.accept(socket) })
		}
	default:
		return errors.New("this release of the proxy does not know that protocol")
	}
	p.listeners[l.key] = l
	return nil
}

// configure replaces the listener's settings. The listener keeps its stats unless its name has changed.
func (l *listener) configure(spec routing.Listener) {
	// Shedding compares the memory that teams use. The listener's own traffic belongs to no team, so it counts as a separate team.
	name := "listener " + spec.Name
	next := &listenerSettings{spec, &routeStats{route: name, id: trafficapi.IDOfListener(spec.Name), account: timeout.Account{Team: name}}}
	if old := l.settings.Load(); old != nil && old.Name == spec.Name {
		next.stats = old.stats
	}
	l.settings.Store(next)
}

// accept serves each connection of a socket on a new goroutine, until the socket is closed.
func (l *listener) accept(socket net.Listener) {
	for {
		conn, err := socket.Accept()
		switch {
		case err != nil:
			if !l.shouldRetryAfter(err) {
				return
			}
		case l.admit(connectionCost):
			go newClient(l, conn).serve() // drain waits for this goroutine through the listener's group.
		default:
			l.refuse(conn)
		}
	}
}

// shouldRetryAfter handles an error from accepting or reading on a socket, and reports whether to try again. Most
// errors, such as running out of file descriptors, are temporary. After a temporary error it evicts an idle client,
// which frees a descriptor, and pauses briefly.
func (l *listener) shouldRetryAfter(err error) bool {
	if l.stopped.Load() {
		return false
	}
	if errors.Is(err, net.ErrClosed) {
		l.broken.Store(true)
		l.shared.log.Error("listener stopped accepting", "port", l.key.port, "error", err)
		return false
	}
	l.settings.Load().stats.recordFailure(l.shared.log, reasonOverload, err)
	l.shared.monitor.Evict()
	time.Sleep(50 * time.Millisecond)
	return true
}

// admit counts a new client and reserves its memory. It returns false if the client must be refused.
func (l *listener) admit(cost int64) bool {
	l.accepted.Add(1)
	if !l.reserveMemory(cost) {
		return false
	}
	l.connected.Add(1)
	return true
}

// reserveMemory reserves memory for a client's connection, and ends other work to free it if necessary.
// If that fails, it counts the client as shed and returns false.
func (l *listener) reserveMemory(cost int64) bool {
	if l.shared.budget.TakeForConnection(cost) {
		return true
	}
	if !l.shared.freeMemory(cost) {
		l.shed.Add(1)
		l.settings.Load().stats.recordFailure(l.shared.log, reasonOverload, budget.ErrExhausted)
		return false
	}
	l.shared.budget.ForceForConnection(cost) // The ended work has not returned its memory yet, so this may overdraw the budget.
	return true
}

// release undoes admit when a client leaves. cost includes any memory that the client reserved later.
func (l *listener) release(cost int64) {
	l.connected.Add(-1)
	l.shared.budget.ReturnForConnection(cost)
}

// refuse closes a connection that there is no memory for, after sending a 503 if the listener is plain HTTP.
// It needs no goroutine, because a write to a new socket's empty buffer does not block.
func (l *listener) refuse(conn net.Conn) {
	if l.key.protocol == routing.HTTP {
		const response = "HTTP/1.1 503 Service Unavailable\r\n" +
			"Server: " + serverHeader + "\r\n" +
			"Retry-After: 1\r\n" +
			"Content-Length: 0\r\n" +
			"Connection: close\r\n\r\n"
		_, _ = io.WriteString(conn, response)
	}
	_ = conn.Close()
}

// stopAccepting closes the listener's sockets. The port is free when it returns.
func (l *listener) stopAccepting() {
	l.stopped.Store(true)
	for _, socket := range l.sockets {
		_ = socket.Close()
	}
}

// isDraining reports whether each connection should be closed after its next response.
func (l *listener) isDraining() bool { return l.shared.retiring.Load() || l.stopped.Load() }

// drain closes idle connections, and returns when every connection has ended. Once ctx ends, it also ends the busy connections.
// UDP sessions are ended at once, because their socket is closed.
func (l *listener) drain(ctx context.Context) {
	l.loops.Wait()
	if l.http2 != nil {
		finish := l.http2.stop()
		defer finish()
	}
	for pause := time.Millisecond; !l.group.IsEmpty(); pause = min(2*pause, 100*time.Millisecond) {
		if ctx.Err() != nil || l.key.protocol == routing.UDP {
			l.shared.monitor.EndAll(&l.group)
		} else {
			l.shared.monitor.EndIdle(&l.group)
		}
		time.Sleep(pause)
	}
}

func listenTCPOnAllAddresses(spec routing.Listener) ([]net.Listener, error) {
	socket, err := net.Listen("tcp", fmt.Sprintf(":%d", spec.Port))
	if err != nil {
		return nil, err
	}
	return []net.Listener{socket}, nil
}

func listenUDPOnAllAddresses(spec routing.Listener) ([]*net.UDPConn, error) {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{Port: int(spec.Port)})
	if err != nil {
		return nil, err
	}
	return []*net.UDPConn{socket}, nil
}
