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

const (
	idleTimeout   = time.Minute
	maxIdleConns  = 512
	sweepInterval = 5 * time.Second
	// safeIdle is below any common server's keep-alive timeout. A request that may not be repeated takes
	// no connection that has been idle for longer, since the server might be closing it just then.
	safeIdle = time.Second
	// earlyCloseMemory is how long an endpoint that closed a connection sooner than that is treated accordingly.
	earlyCloseMemory = time.Minute
	// maxRetransmissions take some three seconds.
	maxRetransmissions = 4

	// ConnCost is the memory of a connection to an endpoint, and tlsCost what TLS adds.
	ConnCost = 4 << 10
	tlsCost  = 24 << 10
)

var errUnacknowledged = errors.New("its host stopped acknowledging packets")

// backendConn is a connection to an endpoint. It is a timeout.Backend.
type backendConn struct {
	*socket.Conn
	endpoint      *endpoint
	cost          int64
	idleSince     time.Duration
	unsentLimited bool
	// awaitingResponse is set while a whole request awaits its answer, and lost if Check gave up on it.
	awaitingResponse, hostLost atomic.Bool
	// uploading is set while a request with a streamed body awaits its answer.
	uploading atomic.Bool
}

func (e *endpoint) wrapConn(conn *socket.Conn, secure bool) *backendConn {
	l := &backendConn{Conn: conn, endpoint: e, cost: ConnCost}
	if secure {
		l.cost += tlsCost
	}
	e.backend.registry.Buffers.Budget.Force(l.cost)
	return l
}

func (e *endpoint) newHTTP1Conn(ends stream.ConnAddrs, limit dialLimits) (*backendConn, error) {
	conn, err := e.dialHTTP1(ends, limit)
	if err != nil {
		return nil, err
	}
	return e.wrapConn(conn, e.protocol.tls != nil), nil
}

func (l *backendConn) Abort() { l.Close() }

// CheckStalled notices a node that lost power, whose pooled connections would otherwise each swallow a request for the whole timeout.
func (l *backendConn) CheckStalled() {
	if l.awaitingResponse.Load() || l.uploading.Load() {
		l.endpoint.countFailure()
	}
	if l.awaitingResponse.Load() && l.Retransmissions() >= maxRetransmissions {
		l.hostLost.Store(true)
		l.Close()
	}
}

func (l *backendConn) free() {
	l.Free()
	l.endpoint.backend.registry.Buffers.Budget.Return(l.cost)
}

// returnToPool offers the link for another request.
func (l *backendConn) returnToPool() {
	e := l.endpoint
	l.ReleaseReadBuffer()
	l.idleSince = e.backend.registry.now()
	if e.backend.registry.Buffers.Budget.IsUnderPressure() || !e.idle.put(l, &e.removed) {
		l.free()
		return
	}
	e.backend.queueUpkeep()
}

// idlePool is a stack, so that a few links stay busy and the rest expire.
type idlePool struct {
	mu    sync.Mutex
	conns []*backendConn
	// closedAfter is the shortest idle time after which the endpoint has lately closed a link.
	closedAfter, rememberUntil time.Duration
	sweepAt                    time.Duration
}

func (s *idlePool) put(l *backendConn, retired *atomic.Bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.conns) >= maxIdleConns || retired.Load() {
		return false
	}
	s.conns = append(s.conns, l)
	return true
}

func (s *idlePool) take(repeatable bool) *backendConn {
	s.mu.Lock()
	last := len(s.conns) - 1
	if last < 0 {
		s.mu.Unlock()
		return nil
	}
	l := s.conns[last]
	s.conns[last] = nil
	s.conns = s.conns[:last]
	closedAfter, learntUntil := s.closedAfter, s.rememberUntil
	s.mu.Unlock()
	if repeatable {
		return l
	}
	now, limit := l.endpoint.backend.registry.now(), safeIdle
	if now < learntUntil {
		limit = min(limit, closedAfter/2)
	}
	if now-l.idleSince < limit {
		return l
	}
	l.free()
	return nil
}

// recordClosedByEndpoint learns from a link that the endpoint had closed.
func (s *idlePool) recordClosedByEndpoint(l *backendConn) {
	now := l.endpoint.backend.registry.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if idle := now - l.idleSince; now >= s.rememberUntil || idle < s.closedAfter {
		s.closedAfter, s.rememberUntil = idle, now+earlyCloseMemory
	}
}

func (s *idlePool) sweep(now time.Duration) (someLeft bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.conns) == 0 || now < s.sweepAt {
		return len(s.conns) > 0
	}
	s.sweepAt = now + sweepInterval
	s.conns = slices.DeleteFunc(s.conns, func(l *backendConn) bool {
		idle := now - l.idleSince
		spent := idle > idleTimeout || idle > safeIdle && (l.endpoint.backend.registry.Buffers.Budget.IsUnderPressure() || !l.IsQuiet())
		if spent {
			l.free()
		}
		return spent
	})
	return len(s.conns) > 0
}

func (s *idlePool) closeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.conns {
		l.free()
	}
	s.conns = nil
}
