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
	maxIdleLinks  = 512
	sweepInterval = 5 * time.Second
	// safeIdle is below any common server's keep-alive timeout. A request that may not be repeated takes
	// no connection that has been idle for longer, since the server might be closing it just then.
	safeIdle = time.Second
	// lessonLasts is how long an endpoint that closed a connection sooner than that is treated accordingly.
	lessonLasts = time.Minute
	// maxRetransmissions take some three seconds.
	maxRetransmissions = 4

	// LinkCost is the memory of a connection to an endpoint, and tlsCost what TLS adds.
	LinkCost = 4 << 10
	tlsCost  = 24 << 10
)

var errUnacknowledged = errors.New("its host stopped acknowledging packets")

// link is a connection to an endpoint. It is a timeout.Backend.
type link struct {
	*socket.Conn
	endpoint  *endpoint
	cost      int64
	idleSince time.Duration
	limited   bool
	// asking is set while a whole request awaits its answer, and lost if Check gave up on it.
	asking, lost atomic.Bool
	// uploading is set while a request with a streamed body awaits its answer.
	uploading atomic.Bool
}

func (e *endpoint) newLink(conn *socket.Conn, secure bool) *link {
	l := &link{Conn: conn, endpoint: e, cost: LinkCost}
	if secure {
		l.cost += tlsCost
	}
	e.backend.registry.Buffers.Budget.Force(l.cost)
	return l
}

func (e *endpoint) dialLink(ends stream.Ends, limit patience) (*link, error) {
	conn, err := e.dialHTTP1(ends, limit)
	if err != nil {
		return nil, err
	}
	return e.newLink(conn, e.dialect.tls != nil), nil
}

func (l *link) Cut() { l.Close() }

// Check notices a node that lost power, whose pooled connections would otherwise each swallow a request for the whole timeout.
func (l *link) Check() {
	if l.asking.Load() || l.uploading.Load() {
		l.endpoint.strike()
	}
	if l.asking.Load() && l.Retransmissions() >= maxRetransmissions {
		l.lost.Store(true)
		l.Close()
	}
}

func (l *link) free() {
	l.Free()
	l.endpoint.backend.registry.Buffers.Budget.Return(l.cost)
}

// keep offers the link for another request.
func (l *link) keep() {
	e := l.endpoint
	l.Trim()
	l.idleSince = e.backend.registry.now()
	if e.backend.registry.Buffers.Budget.Tight() || !e.idle.put(l, &e.retired) {
		l.free()
		return
	}
	e.backend.attend()
}

// idleLinks is a stack, so that a few links stay busy and the rest expire.
type idleLinks struct {
	mu    sync.Mutex
	links []*link
	// closedAfter is the shortest idle time after which the endpoint has lately closed a link.
	closedAfter, learntUntil time.Duration
	sweepAt                  time.Duration
}

func (s *idleLinks) put(l *link, retired *atomic.Bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.links) >= maxIdleLinks || retired.Load() {
		return false
	}
	s.links = append(s.links, l)
	return true
}

func (s *idleLinks) take(repeatable bool) *link {
	s.mu.Lock()
	last := len(s.links) - 1
	if last < 0 {
		s.mu.Unlock()
		return nil
	}
	l := s.links[last]
	s.links[last] = nil
	s.links = s.links[:last]
	closedAfter, learntUntil := s.closedAfter, s.learntUntil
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

// noteClosed learns from a link that the endpoint had closed.
func (s *idleLinks) noteClosed(l *link) {
	now := l.endpoint.backend.registry.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if idle := now - l.idleSince; now >= s.learntUntil || idle < s.closedAfter {
		s.closedAfter, s.learntUntil = idle, now+lessonLasts
	}
}

func (s *idleLinks) sweep(now time.Duration) (someLeft bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.links) == 0 || now < s.sweepAt {
		return len(s.links) > 0
	}
	s.sweepAt = now + sweepInterval
	s.links = slices.DeleteFunc(s.links, func(l *link) bool {
		idle := now - l.idleSince
		spent := idle > idleTimeout || idle > safeIdle && (l.endpoint.backend.registry.Buffers.Budget.Tight() || !l.Quiet())
		if spent {
			l.free()
		}
		return spent
	})
	return len(s.links) > 0
}

func (s *idleLinks) closeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.links {
		l.free()
	}
	s.links = nil
}
