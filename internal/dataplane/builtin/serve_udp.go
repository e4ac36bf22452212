package builtin

import (
	"container/list"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
)

// This file forwards UDP. A session is the datagrams between one client address and one endpoint. It begins with the
// client's first datagram. It ends when it has been idle for too long, fails, loses its endpoint, or is evicted to make
// room for a new session.

// These errors say why a new table ended a session.
var (
	errBackendChanged = errors.New("the listener or its route no longer uses the session's backend")
	errEndpointLeft   = errors.New("the endpoint left the backend")
)

// sessions has the sessions of one UDP socket, one for each client address.
type sessions struct {
	shared   *shared
	listener *listener
	socket   *net.UDPConn

	mu       sync.Mutex
	byClient map[netip.AddrPort]*session
	// byUse orders the sessions by their client's last datagram, oldest first.
	byUse list.List
}

// session forwards one UDP client's datagrams to one endpoint. Each session has its own socket to the endpoint,
// which is how the proxy knows which client a reply is for. It implements timeout.Client.
type session struct {
	pipe    upstream.Pipe
	backend *upstream.Backend
	watch   *timeout.Watch
	bytes   *stream.ByteCounts
	// element is the session's entry in sessions.byUse. sessions.mu protects element and lastUsed.
	element  *list.Element
	lastUsed time.Time
	// answered is true once the endpoint has replied.
	answered atomic.Bool
}

func (s *session) Interrupt() { s.pipe.Abort() }

// IsGone is always false, because UDP has no connection that a client could close.
func (*session) IsGone() bool { return false }

// serveUDP forwards the datagrams of one socket, until the socket is closed.
func (l *listener) serveUDP(conn *net.UDPConn) {
	set := &sessions{shared: l.shared, listener: l, socket: conn, byClient: map[netip.AddrPort]*session{}}
	datagram := make([]byte, socket.MaxBuffered)
	for {
		size, from, err := conn.ReadFromUDPAddrPort(datagram)
		if err == nil {
			set.forward(from, datagram[:size])
		} else if !l.shouldRetryAfter(err) {
			return
		}
	}
}

// forward sends a client's datagram to the endpoint of its session, and starts a session if there is none.
// It keeps the lock while it sends, so that the session's socket cannot be freed during the write.
func (set *sessions) forward(from netip.AddrPort, datagram []byte) {
	settings := set.listener.settings.Load()
	table := set.shared.table.Load()
	backend := table.backends.Get(settings.Backend)
	stats := settings.stats
	set.mu.Lock()
	defer set.mu.Unlock()
	s := set.byClient[from]
	// A Gateway's route for the port replaces the listener's own backend.
	if r, found := table.StreamOf(&settings.Listener); found && r.Closed == nil {
		if !r.Filters.Admits(from.Addr().Unmap().WithZone("")) {
			if s != nil {
				s.watch.End(errNotAdmitted)
			}
			return
		}
		// A session keeps its backend, yet a backend is picked by weight for every datagram. If the pick is an invalid
		// backend, the datagram is dropped, because Gateway API requires that such a backend's share of the traffic is lost.
		backend = table.pickBackend(r)
		stats = r.stats
		if backend == nil {
			stats.recordStreamFailure(set.shared.log, reasonClosed, errNoBackend)
			return
		}
		if s != nil && table.sendsTo(r, s.backend) {
			backend = s.backend
		}
	}
	if s != nil && s.backend != backend {
		s.watch.End(errBackendChanged)
	} else if s != nil && s.pipe.IsEndpointRemoved() {
		s.watch.End(errEndpointLeft)
	}
	if s == nil || s.watch.Cause() != nil {
		s = set.start(from, backend, stats)
		if s == nil {
			return
		}
	}
	s.watch.Touch()
	s.lastUsed = time.Now()
	set.byUse.MoveToBack(s.element)
	s.bytes.Received.Add(uint64(len(datagram)))
	if err := s.pipe.Socket().Send(datagram); err != nil {
		s.watch.End(s.pipe.RecordDatagramResult(err))
	}
}

// start creates a session, with a goroutine that relays its replies. It returns nil on failure. The caller must have locked mu.
func (set *sessions) start(from netip.AddrPort, backend *upstream.Backend, stats *routeStats) *session {
	if backend == nil {
		stats.recordStreamFailure(set.shared.log, reasonClosed, errNoBackend)
		return nil
	}
	if !set.ensureCapacity() {
		// The metric accepted counts refused sessions too, as it does in listener.admit.
		set.listener.accepted.Add(1)
		set.listener.shed.Add(1)
		stats.recordStreamFailure(set.shared.log, reasonOverload, budget.ErrExhausted)
		return nil
	}
	if !set.listener.admit(sessionCost) {
		return nil
	}
	addrs := stream.ConnAddrs{Client: netip.AddrPortFrom(from.Addr().Unmap(), from.Port())}
	pipe, err := backend.ConnectUDP(addrs)
	if err != nil {
		set.listener.release(sessionCost)
		reason, _ := classifyFailure(err, nil)
		stats.recordStreamFailure(set.shared.log, reason, err)
		return nil
	}
	s := &session{pipe: pipe, backend: backend, bytes: &stats.ensureCounters().bytes}
	s.watch = set.shared.monitor.StartWatch(&set.listener.group, s, timeout.IdleGraceful, set.shared.timeouts.Session)
	set.byClient[from] = s
	s.element = set.byUse.PushBack(s)
	go func() { // listener.drain waits until this goroutine has stopped the watch.
		defer s.watch.Stop()
		record := set.relayReplies(s, from)
		if _, refused := errors.AsType[*upstream.ConnectError](record.err); refused {
			stats.recordStreamFailure(set.shared.log, reasonConnect, record.err, "endpoint", record.endpoint)
		}
		set.listener.logStream(stats, addrs, record)
		set.end(s, from)
	}()
	return s
}

// ensureCapacity reports whether a new session fits on this socket, which may use one UDP listener's share of the
// memory budget. If necessary it ends the least recently used session. UDP needs its own limit because a sender can
// invent any number of source addresses.
func (set *sessions) ensureCapacity() bool {
	listeners := int64(max(set.shared.table.Load().udpListeners, 1))
	share := set.shared.budget.Size() * sessionsPercent / 100 / listeners
	if int64(set.byUse.Len()+1)*sessionCost <= share {
		return true
	}
	if set.byUse.Len() == 0 {
		return false
	}
	oldest := set.byUse.Front().Value.(*session)
	// A new session that still waits for its first reply is kept, or a flood would replace every session before its reply came.
	if !oldest.answered.Load() && time.Since(oldest.lastUsed) < udpReplyGrace {
		return false
	}
	set.byUse.Remove(oldest.element)
	oldest.watch.End(timeout.ErrEvicted)
	return true
}

// relayReplies sends the endpoint's datagrams to the client until the session ends, and returns the record for the access log.
func (set *sessions) relayReplies(s *session, to netip.AddrPort) streamRecord {
	record := streamRecord{began: time.Now(), endpoint: s.pipe.Endpoint()}
	for {
		datagram, err := s.pipe.Socket().ReadDatagram()
		err = s.pipe.RecordDatagramResult(err)
		if err != nil {
			s.watch.End(err)
			if cause := s.watch.Cause(); !errors.Is(cause, timeout.ErrIdleTimeout) {
				record.err = cause
			}
			return record
		}
		s.watch.Touch()
		s.answered.Store(true)
		size, _ := set.socket.WriteToUDPAddrPort(datagram, to) // UDP may lose datagrams, so an error is ignored.
		record.sent += int64(size)
		s.bytes.Sent.Add(uint64(max(size, 0)))
	}
}

// end removes a finished session and frees its socket. A newer session for the same client is left alone.
func (set *sessions) end(s *session, client netip.AddrPort) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.byClient[client] == s {
		delete(set.byClient, client)
	}
	set.byUse.Remove(s.element)
	s.pipe.Finish()
	set.listener.release(sessionCost)
}
