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

var errEndpointLeft = errors.New("the endpoint left the backend")

// sessions are the clients of one UDP socket.
type sessions struct {
	shared   *shared
	listener *listener
	socket   *net.UDPConn

	mu       sync.Mutex
	byClient map[netip.AddrPort]*session
	// byUse has the session whose client has been silent longest in front.
	byUse list.List
}

// session is one client's socket to one endpoint, which is how replies find their way back. It is a timeout.Client.
type session struct {
	pipe    upstream.Pipe
	backend *upstream.Backend
	watch   *timeout.Watch
	// element and used are under the lock of sessions.
	element  *list.Element
	lastUsed time.Time
	answered atomic.Bool
}

func (s *session) Interrupt() { s.pipe.Abort() }

func (*session) IsGone() bool { return false }

func (l *listener) serveUDP(conn *net.UDPConn) {
	all := &sessions{shared: l.shared, listener: l, socket: conn, byClient: map[netip.AddrPort]*session{}}
	datagram := make([]byte, socket.MaxBuffered)
	for {
		size, from, err := conn.ReadFromUDPAddrPort(datagram)
		if err == nil {
			all.forward(from, datagram[:size])
		} else if !l.shouldRetryAfter(err) {
			return
		}
	}
}

// forward holds the lock while it sends, so that no session's socket is freed under it.
func (all *sessions) forward(from netip.AddrPort, datagram []byte) {
	settings, table := all.listener.settings.Load(), all.shared.table.Load()
	backend, counted := table.backends.Get(settings.Backend), settings.stats
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.byClient[from]
	if r, found := table.StreamOf(&settings.Listener); found && r.Closed == nil {
		if !r.Filters.Admits(from.Addr().Unmap().WithZone("")) {
			if s != nil {
				s.watch.End(errNotAdmitted)
			}
			return
		}
		// A client keeps its backend, but Gateway API has an invalid one's share of all datagrams dropped.
		backend, counted = table.pickBackend(r), r.stats
		if backend == nil {
			counted.recordFailure(all.shared.log, reasonClosed, errNoBackend)
			return
		}
		if s != nil && table.sendsTo(r, s.backend) {
			backend = s.backend
		}
	}
	if s != nil && (s.backend != backend || s.pipe.IsEndpointRemoved()) {
		s.watch.End(errEndpointLeft)
	}
	if s == nil || s.watch.Cause() != nil {
		if s = all.start(from, backend, counted); s == nil {
			return
		}
	}
	s.watch.Touch()
	s.lastUsed = time.Now()
	all.byUse.MoveToBack(s.element)
	if err := s.pipe.Socket().Send(datagram); err != nil {
		s.watch.End(s.pipe.RecordDatagramResult(err))
	}
}

func (all *sessions) start(from netip.AddrPort, backend *upstream.Backend, t *routeStats) *session {
	if backend == nil {
		t.recordFailure(all.shared.log, reasonClosed, errNoBackend)
		return nil
	}
	if !all.ensureCapacity() {
		all.listener.accepted.Add(1)
		all.listener.shed.Add(1)
		t.recordFailure(all.shared.log, reasonOverload, budget.ErrExhausted)
		return nil
	}
	if !all.listener.admit(sessionCost) {
		return nil
	}
	ends := stream.ConnAddrs{Client: netip.AddrPortFrom(from.Addr().Unmap(), from.Port())}
	pipe, err := backend.ConnectUDP(ends)
	if err != nil {
		all.listener.release(sessionCost)
		reason, _ := classifyFailure(err, nil)
		t.recordFailure(all.shared.log, reason, err)
		return nil
	}
	s := &session{pipe: pipe, backend: backend}
	s.watch = all.shared.monitor.StartWatch(&all.listener.group, s, timeout.IdleGraceful, all.shared.timeouts.Session)
	all.byClient[from], s.element = s, all.byUse.PushBack(s)
	go func() { // The listener's group owns it.
		defer s.watch.Stop()
		record := all.relayReplies(s, from)
		if _, refused := errors.AsType[*upstream.ConnectError](record.err); refused {
			t.recordFailure(all.shared.log, reasonConnect, record.err, "endpoint", record.endpoint)
		}
		all.listener.logStream(t, ends, record)
		all.end(s, from)
	}()
	return s
}

// ensureCapacity keeps UDP, whose senders are free to invent, to its share of the budget.
func (all *sessions) ensureCapacity() bool {
	share := all.shared.budget.Size() * sessionsPercent / 100 / int64(max(all.shared.table.Load().udpListeners, 1))
	if int64(all.byUse.Len()+1)*sessionCost <= share {
		return true
	}
	if all.byUse.Len() == 0 {
		return false
	}
	oldest := all.byUse.Front().Value.(*session)
	if !oldest.answered.Load() && time.Since(oldest.lastUsed) < udpReplyGrace {
		return false
	}
	all.byUse.Remove(oldest.element)
	oldest.watch.End(timeout.ErrEvicted)
	return true
}

func (all *sessions) relayReplies(s *session, to netip.AddrPort) streamRecord {
	record := streamRecord{began: time.Now(), endpoint: s.pipe.Endpoint()}
	for {
		datagram, err := s.pipe.Socket().ReadDatagram()
		if err = s.pipe.RecordDatagramResult(err); err != nil {
			s.watch.End(err)
			if cause := s.watch.Cause(); !errors.Is(cause, timeout.ErrIdleTimeout) {
				record.err = cause
			}
			return record
		}
		s.watch.Touch()
		s.answered.Store(true)
		size, _ := all.socket.WriteToUDPAddrPort(datagram, to) // A datagram may be lost.
		record.sent += int64(size)
	}
}

func (all *sessions) end(s *session, client netip.AddrPort) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byClient[client] == s {
		delete(all.byClient, client)
	}
	all.byUse.Remove(s.element)
	s.pipe.Finish()
	all.listener.release(sessionCost)
}
