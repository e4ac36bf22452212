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
	"github.com/berth-lb/berth/internal/routing"
)

// listener is one port and the connections that came through it.
type listener struct {
	shared *shared
	key    listenerKey
	port   string
	// settings are those of the latest table.
	settings atomic.Pointer[listenerSettings]
	sockets  []io.Closer
	http2    *http2Server
	// tls is for the usual handshake. It outlives tables, and so do its sessions.
	tls *tls.Config

	loops   sync.WaitGroup
	group   timeout.Group
	stopped atomic.Bool
	// broken is set if a socket stopped accepting by itself.
	broken atomic.Bool

	connected      atomic.Int64
	accepted, shed atomic.Uint64
}

type listenerSettings struct {
	routing.Listener
	// stats counts what fails on the listener itself.
	stats *routeStats
}

func (p *Proxy) openListener(spec routing.Listener) error {
	if l := p.listeners[keyOf(spec)]; l != nil {
		l.configure(spec)
		return nil
	}
	l := &listener{shared: &p.shared, key: keyOf(spec), port: strconv.Itoa(int(spec.Port))}
	l.tls = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: l.chooseCertificate, NextProtos: []string{"h2", "http/1.1", "http/1.0"}}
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

func (l *listener) configure(spec routing.Listener) {
	name := "listener " + spec.Name
	next := &listenerSettings{spec, &routeStats{route: name, account: timeout.Account{Team: name}}}
	if old := l.settings.Load(); old != nil && old.Name == spec.Name {
		next.stats = old.stats
	}
	l.settings.Store(next)
}

func (l *listener) accept(socket net.Listener) {
	for {
		conn, err := socket.Accept()
		switch {
		case err != nil:
			if !l.shouldRetryAfter(err) {
				return
			}
		case l.admit(connectionCost):
			go newClient(l, conn).serve() // The listener's group owns it.
		default:
			l.refuse(conn)
		}
	}
}

// shouldRetryAfter reports whether a socket is worth reading again. Most errors, such as a lack of descriptors, pass.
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

// admit counts a new client. When memory is short, it may take the place of other work.
func (l *listener) admit(cost int64) bool {
	l.accepted.Add(1)
	if !l.reserveMemory(cost) {
		return false
	}
	l.connected.Add(1)
	return true
}

// reserveMemory reserves more for a client, or counts it as shed.
func (l *listener) reserveMemory(cost int64) bool {
	if l.shared.budget.TakeForConnection(cost) {
		return true
	}
	if !l.shared.freeMemory(cost) {
		l.shed.Add(1)
		l.settings.Load().stats.recordFailure(l.shared.log, reasonOverload, budget.ErrExhausted)
		return false
	}
	l.shared.budget.ForceForConnection(cost)
	return true
}

func (l *listener) release(cost int64) {
	l.connected.Add(-1)
	l.shared.budget.ReturnForConnection(cost)
}

// refuse costs no goroutine. A new socket's buffer is empty, so the write does not wait.
func (l *listener) refuse(conn net.Conn) {
	if l.key.protocol == routing.HTTP {
		_, _ = io.WriteString(conn, "HTTP/1.1 503 Service Unavailable\r\nServer: "+serverName+"\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
	}
	_ = conn.Close()
}

// stopAccepting frees the port before it returns.
func (l *listener) stopAccepting() {
	l.stopped.Store(true)
	for _, socket := range l.sockets {
		_ = socket.Close()
	}
}

// isDraining reports whether clients are to be told to reconnect.
func (l *listener) isDraining() bool { return l.shared.retiring.Load() || l.stopped.Load() }

// drain returns when every connection has ended, and cuts them when ctx ends.
func (l *listener) drain(ctx context.Context) {
	l.loops.Wait()
	if l.http2 != nil {
		defer l.http2.stop()()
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
