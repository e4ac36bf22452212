package builtin

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

const (
	// maxCopiesInFlight are under way for one route, so that a mirror which hangs leaves room for others.
	maxCopiesInFlight = 128
	maxCopiedBody     = 1 << 20
	// mirrorBudgetDivisor is the part of the budget, one in so many, that all copies may have.
	mirrorBudgetDivisor = 8
)

type mirror struct {
	*routing.Mirror
	inFlight atomic.Int32
}

func mirrorsOf(filters []routing.Filter) (mirrors []*mirror) {
	for _, f := range filters {
		if f.Mirror != nil {
			mirrors = append(mirrors, &mirror{Mirror: f.Mirror})
		}
	}
	return mirrors
}

// mirroredRequest is one copy. While it waits for the request's body it stands in for that, and keeps what passes.
type mirroredRequest struct {
	message.Body
	shared  *shared
	to      *mirror
	backend *upstream.Backend
	request message.Request
	call    upstream.Call
	buffer  bufferedBody
	// cost is taken from the budget, and share from the copies' part of it.
	cost, mirrorCost int64
	statedLength     int64
	// done means that it has been sent or dropped.
	done bool
}

// startMirror sends a copy of the request. One that has to wait for the body is returned, to be dropped when the request ends.
func (x *exchange) startMirror(to *mirror) *mirroredRequest {
	backend := x.table.backends.Get(to.Backend)
	if backend == nil || to.Share != nil && rand.Uint32N(max(to.Share.Denominator, 1)) >= to.Share.Numerator {
		return nil
	}
	host, target := x.request.Host, x.request.Path+x.request.Query
	if !to.Unchanged {
		host, target = x.Subject.Expand(to.Host), x.Subject.ExpandURL(to.Target)
	}
	m := &mirroredRequest{shared: x.shared, to: to, backend: backend, statedLength: x.request.Length, buffer: bufferedBody{budget: x.shared.budget, ended: true}}
	withBody := to.Body && x.body != nil
	m.request = message.Request{Version: message.HTTP11, Header: slices.Clone(x.request.Header), StatesLength: x.body != nil || x.request.StatesLength}
	m.request.Header.Remove("Trailer")
	m.request.AcceptsTrailers = to.Unchanged && x.request.AcceptsTrailers // gRPC needs it.
	if withBody && x.request.Length > maxCopiedBody || m.request.SetTarget(x.request.Method, host, target) != nil {
		return nil
	}
	cost := callCost(&m.request, false, backend) + 2*goroutineCost
	if to.inFlight.Add(1) <= maxCopiesInFlight && m.takeMirrorBudget(cost) && x.shared.budget.TakeSpare(cost) {
		m.cost = cost
	} else {
		m.drop()
		return nil
	}
	m.call = upstream.Call{Request: &m.request, Client: x.Subject.Client, Addrs: x.conn.addrs, Interim: noClient{}, Policy: x.Route.delivery.subrequestPolicy}
	m.call.Caller = to.Caller
	if !withBody {
		m.send()
		return nil
	}
	m.Body, x.body = x.body, m
	return m
}

func (m *mirroredRequest) takeMirrorBudget(amount int64) bool {
	if !m.shared.mirrorBudget.Take(amount) {
		return false
	}
	m.mirrorCost += amount
	return true
}

func (m *mirroredRequest) Next(wait bool) ([]byte, error) {
	piece, err := m.Body.Next(wait)
	switch size := int64(len(piece)); {
	case m.done:
	case m.buffer.size+size > maxCopiedBody || !m.takeMirrorBudget(size) || !m.buffer.store(piece):
		m.drop()
	case isEndOfBody(err), m.buffer.size == m.statedLength: // Who has read a stated length need not read on to the end.
		m.send()
	}
	return piece, err
}

func (m *mirroredRequest) drop() {
	if !m.done {
		m.done = true
		m.free()
	}
}

func (m *mirroredRequest) free() {
	m.buffer.free()
	m.buffer.blocks = nil
	m.shared.budget.Return(m.cost)
	m.shared.mirrorBudget.Return(m.mirrorCost)
	m.to.inFlight.Add(-1)
}

// send runs within a request, so Shutdown finds the watch and the goroutine once requests have ended.
func (m *mirroredRequest) send() {
	m.done = true
	shared, call := m.shared, &m.call
	m.request.Length = m.buffer.size
	if m.buffer.size > 0 {
		call.Body = &m.buffer
	}
	guard := shared.monitor.StartWatch(&shared.mirrorGroup, noClient{}, timeout.Busy, shared.timeouts.Request)
	call.Watch = guard
	shared.mirrorSends.Go(func() {
		defer m.free()
		defer guard.Stop()
		defer call.Finish()
		if call.Send(m.backend) == nil {
			discardBuffered(call.ResponseBody)
		}
	})
}
