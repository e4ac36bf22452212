package upstream

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
)

// This file has one connection to an endpoint, and the pool in which idle HTTP/1 connections wait for another request.
// Each connection's memory is reserved in the proxy's memory budget for as long as the connection is open.

const (
	idleTimeout   = time.Minute
	maxIdleConns  = 512
	sweepInterval = 5 * time.Second
	// safeIdle is shorter than any common server's keep-alive timeout. A request that may not be repeated never takes
	// a connection that has been idle for longer, because the server might be closing the connection at that moment.
	safeIdle = time.Second
	// earlyCloseMemory is how long the pool remembers that an endpoint closed an idle connection. See idlePool.take.
	earlyCloseMemory = time.Minute
	// maxRetransmissions is how many times the kernel resends a request's packets before the endpoint's machine counts
	// as lost. That takes about three seconds.
	maxRetransmissions = 4

	// ConnCost is the memory of a connection to an endpoint. TLS adds tlsCost.
	ConnCost = 4 << 10
	tlsCost  = 24 << 10
)

var errUnacknowledged = errors.New("the endpoint's host stopped acknowledging packets")

// backendConn is a connection to an endpoint, for HTTP/1, TCP or UDP. It implements timeout.Backend.
type backendConn struct {
	*socket.Conn
	endpoint *endpoint
	// cost is what the connection has taken from the budget.
	cost      int64
	idleSince time.Duration
	// unsentLimited is true once LimitUnsent has capped the kernel's send queue. The first streamed body calls it.
	unsentLimited bool
	// awaitingResponse is true while a request that was sent in one write waits for its response.
	awaitingResponse atomic.Bool
	// machineLost is true if CheckStalled closed the connection.
	machineLost atomic.Bool
	// uploading is true while a request with a streamed body waits for its response.
	uploading atomic.Bool
}

// wrapConn makes a backendConn of a socket, and takes its cost from the budget. The owner must call free.
func (e *endpoint) wrapConn(conn *socket.Conn, usesTLS bool) *backendConn {
	c := &backendConn{Conn: conn, endpoint: e, cost: ConnCost}
	if usesTLS {
		c.cost += tlsCost
	}
	e.backend.registry.Buffers.Budget.Force(c.cost)
	return c
}

// newHTTP1Conn dials a new HTTP/1 connection to the endpoint. The owner must call free or returnToPool.
func (e *endpoint) newHTTP1Conn(addrs stream.ConnAddrs, limit dialLimits) (*backendConn, error) {
	conn, err := e.dialHTTP1(addrs, limit)
	if err != nil {
		return nil, err
	}
	return e.wrapConn(conn, e.protocol.tls != nil), nil
}

func (c *backendConn) Abort() { c.Close() }

// CheckStalled counts a long wait for the response as a failure, for outlier detection. It also closes the connection
// if the endpoint's machine has stopped acknowledging packets, as after a power cut. Otherwise each pooled connection
// to that machine would make a request wait for the whole timeout.
func (c *backendConn) CheckStalled() {
	if c.awaitingResponse.Load() || c.uploading.Load() {
		c.endpoint.countFailure()
	}
	if c.awaitingResponse.Load() && c.Retransmissions() >= maxRetransmissions {
		c.machineLost.Store(true)
		c.Close()
	}
}

// free closes the connection, and returns its buffers and its cost.
func (c *backendConn) free() {
	c.Free()
	c.endpoint.backend.registry.Buffers.Budget.Return(c.cost)
}

// returnToPool keeps the connection for another request. It frees the connection instead if memory is short,
// the pool is full, or the endpoint has been removed.
func (c *backendConn) returnToPool() {
	e := c.endpoint
	c.ReleaseReadBuffer()
	c.idleSince = e.backend.registry.now()
	if e.backend.registry.Buffers.Budget.IsUnderPressure() || !e.idle.put(c, &e.removed) {
		c.free()
		return
	}
	e.backend.queueUpkeep()
}

// idlePool has an endpoint's idle HTTP/1 connections. It is a stack, so that a few connections stay busy and the rest expire.
type idlePool struct {
	mu    sync.Mutex
	conns []*backendConn
	// closedAfter is the shortest idle time after which the endpoint has recently closed a connection. It is valid
	// until the time rememberUntil.
	closedAfter, rememberUntil time.Duration
	// sweepAt is when the next sweep is due.
	sweepAt time.Duration
}

// put adds a connection, and reports whether the pool accepted it.
// It reads endpointRemoved under the lock, so that no connection is added after the removal has emptied the pool.
func (p *idlePool) put(c *backendConn, endpointRemoved *atomic.Bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.conns) >= maxIdleConns || endpointRemoved.Load() {
		return false
	}
	p.conns = append(p.conns, c)
	return true
}

// take returns the most recently used connection, or nil.
//
// A request that is not repeatable would fail if the endpoint closed the connection just then. So such a request gets
// only a connection that has been idle for less than safeIdle, and for less than half of closedAfter.
func (p *idlePool) take(repeatable bool) *backendConn {
	p.mu.Lock()
	last := len(p.conns) - 1
	if last < 0 {
		p.mu.Unlock()
		return nil
	}
	c := p.conns[last]
	p.conns[last] = nil
	p.conns = p.conns[:last]
	closedAfter, rememberUntil := p.closedAfter, p.rememberUntil
	p.mu.Unlock()
	if repeatable {
		return c
	}
	now := c.endpoint.backend.registry.now()
	limit := safeIdle
	if now < rememberUntil {
		limit = min(limit, closedAfter/2)
	}
	if now-c.idleSince < limit {
		return c
	}
	c.free()
	return nil
}

// recordClosedByEndpoint remembers how long a connection had been idle when it was found closed, for take.
func (p *idlePool) recordClosedByEndpoint(c *backendConn) {
	now := c.endpoint.backend.registry.now()
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := now - c.idleSince
	if now >= p.rememberUntil || idle < p.closedAfter {
		p.closedAfter = idle
		p.rememberUntil = now + earlyCloseMemory
	}
}

// sweep frees the connections that have been idle for too long, or that the endpoint has closed.
// It frees them sooner when memory is short. It reports whether any connections are left.
func (p *idlePool) sweep(now time.Duration) (someLeft bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.conns) == 0 || now < p.sweepAt {
		return len(p.conns) > 0
	}
	p.sweepAt = now + sweepInterval
	p.conns = slices.DeleteFunc(p.conns, func(c *backendConn) bool {
		idle := now - c.idleSince
		memory := c.endpoint.backend.registry.Buffers.Budget
		// A connection that is not quiet has been closed by the endpoint, or has received bytes that nobody asked for.
		expired := idle > idleTimeout || idle > safeIdle && (memory.IsUnderPressure() || !c.IsQuiet())
		if expired {
			c.free()
		}
		return expired
	})
	return len(p.conns) > 0
}

func (p *idlePool) closeAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.conns {
		c.free()
	}
	p.conns = nil
}
