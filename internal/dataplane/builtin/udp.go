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
	// place and used are under the lock of sessions.
	place    *list.Element
	used     time.Time
	answered atomic.Bool
}

func (s *session) Interrupt() { s.pipe.Cut() }

func (*session) Gone() bool { return false }

func (l *listener) serveUDP(conn *net.UDPConn) {
	all := &sessions{shared: l.shared, listener: l, socket: conn, byClient: map[netip.AddrPort]*session{}}
	datagram := make([]byte, socket.MaxBuffered)
	for {
		size, from, err := conn.ReadFromUDPAddrPort(datagram)
		if err == nil {
			all.forward(from, datagram[:size])
		} else if !l.survives(err) {
			return
		}
	}
}

// forward holds the lock while it sends, so that no session's socket is freed under it.
func (all *sessions) forward(from netip.AddrPort, datagram []byte) {
	settings, table := all.listener.settings.Load(), all.shared.current.Load()
	backend, counted := table.backends.Get(settings.Backend), settings.tally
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
		backend, counted = table.drawBackend(r), r.tally
		if backend == nil {
			counted.fail(all.shared.log, reasonClosed, errNoBackend)
			return
		}
		if s != nil && table.sendsTo(r, s.backend) {
			backend = s.backend
		}
	}
	if s != nil && (s.backend != backend || s.pipe.Outdated()) {
		s.watch.End(errEndpointLeft)
	}
	if s == nil || s.watch.Cause() != nil {
		if s = all.start(from, backend, counted); s == nil {
			return
		}
	}
	s.watch.Touch()
	s.used = time.Now()
	all.byUse.MoveToBack(s.place)
	if err := s.pipe.Socket().Send(datagram); err != nil {
		s.watch.End(s.pipe.Report(err))
	}
}

func (all *sessions) start(from netip.AddrPort, backend *upstream.Backend, t *tally) *session {
	if backend == nil {
		t.fail(all.shared.log, reasonClosed, errNoBackend)
		return nil
	}
	if !all.makeRoom() {
		all.listener.accepted.Add(1)
		all.listener.shed.Add(1)
		t.fail(all.shared.log, reasonOverload, budget.ErrExhausted)
		return nil
	}
	if !all.listener.admit(sessionCost) {
		return nil
	}
	ends := stream.Ends{Client: netip.AddrPortFrom(from.Addr().Unmap(), from.Port())}
	pipe, err := backend.Associate(ends)
	if err != nil {
		all.listener.dismiss(sessionCost)
		reason, _ := classify(err, nil)
		t.fail(all.shared.log, reason, err)
		return nil
	}
	s := &session{pipe: pipe, backend: backend}
	s.watch = all.shared.dog.Watch(&all.listener.group, s, timeout.Resting, all.shared.timeouts.Session)
	all.byClient[from], s.place = s, all.byUse.PushBack(s)
	go func() { // The listener's group owns it.
		defer s.watch.Stop()
		record := all.reply(s, from)
		if _, refused := errors.AsType[*upstream.ConnectError](record.err); refused {
			t.fail(all.shared.log, reasonConnect, record.err, "endpoint", record.endpoint)
		}
		all.listener.logStream(t, ends, record)
		all.end(s, from)
	}()
	return s
}

// makeRoom keeps UDP, whose senders are free to invent, to its share of the budget.
func (all *sessions) makeRoom() bool {
	share := all.shared.budget.Size() * sessionsPercent / 100 / int64(max(all.shared.current.Load().udpListeners, 1))
	if int64(all.byUse.Len()+1)*sessionCost <= share {
		return true
	}
	if all.byUse.Len() == 0 {
		return false
	}
	oldest := all.byUse.Front().Value.(*session)
	if !oldest.answered.Load() && time.Since(oldest.used) < answerTime {
		return false
	}
	all.byUse.Remove(oldest.place)
	oldest.watch.End(timeout.ErrEvicted)
	return true
}

func (all *sessions) reply(s *session, to netip.AddrPort) streamRecord {
	record := streamRecord{began: time.Now(), endpoint: s.pipe.Endpoint()}
	for {
		datagram, err := s.pipe.Socket().Datagram()
		if err = s.pipe.Report(err); err != nil {
			s.watch.End(err)
			if cause := s.watch.Cause(); !errors.Is(cause, timeout.ErrSilent) {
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
	all.byUse.Remove(s.place)
	s.pipe.Finish()
	all.listener.dismiss(sessionCost)
}
