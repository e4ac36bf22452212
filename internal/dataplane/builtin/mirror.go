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
	// maxCopies are under way for one route, so that a mirror which hangs leaves room for others.
	maxCopies     = 128
	maxCopiedBody = 1 << 20
	// copiesShare is the part of the budget, one in so many, that all copies may have.
	copiesShare = 8
)

type mirror struct {
	*routing.Mirror
	underWay atomic.Int32
}

func mirrorsOf(filters []routing.Filter) (mirrors []*mirror) {
	for _, f := range filters {
		if f.Mirror != nil {
			mirrors = append(mirrors, &mirror{Mirror: f.Mirror})
		}
	}
	return mirrors
}

// mirrored is one copy. While it waits for the request's body it stands in for that, and keeps what passes.
type mirrored struct {
	message.Body
	shared  *shared
	to      *mirror
	backend *upstream.Backend
	request message.Request
	call    upstream.Call
	held    heldBody
	// cost is taken from the budget, and share from the copies' part of it.
	cost, share int64
	stated      int64
	// settled means that it has been sent or dropped.
	settled bool
}

// mirror sends a copy of the request. One that has to wait for the body is returned, to be dropped when the request ends.
func (x *exchange) mirror(to *mirror) *mirrored {
	backend := x.table.backends.Get(to.Backend)
	if backend == nil || to.Share != nil && rand.Uint32N(max(to.Share.Denominator, 1)) >= to.Share.Numerator {
		return nil
	}
	host, target := x.request.Host, x.request.Path+x.request.Query
	if !to.Unchanged {
		host, target = x.Subject.Expand(to.Host), x.Subject.ExpandURL(to.Target)
	}
	m := &mirrored{shared: x.shared, to: to, backend: backend, stated: x.request.Length, held: heldBody{budget: x.shared.budget, ended: true}}
	withBody := to.Body && x.body != nil
	m.request = message.Request{Version: message.HTTP11, Header: slices.Clone(x.request.Header), StatesLength: x.body != nil || x.request.StatesLength}
	m.request.Header.Remove("Trailer")
	m.request.AcceptsTrailers = to.Unchanged && x.request.AcceptsTrailers // gRPC needs it.
	if withBody && x.request.Length > maxCopiedBody || m.request.SetTarget(x.request.Method, host, target) != nil {
		return nil
	}
	cost := costOf(&m.request, false, backend) + 2*goroutineCost
	if to.underWay.Add(1) <= maxCopies && m.takeShare(cost) && x.shared.budget.TakeSpare(cost) {
		m.cost = cost
	} else {
		m.drop()
		return nil
	}
	m.call = upstream.Call{Request: &m.request, Client: x.Subject.Client, Ends: x.conn.ends, Informer: noClient{}, Policy: x.Route.delivery.asking}
	m.call.Caller = to.Caller
	if !withBody {
		m.launch()
		return nil
	}
	m.Body, x.body = x.body, m
	return m
}

func (m *mirrored) takeShare(amount int64) bool {
	if !m.shared.copies.Take(amount) {
		return false
	}
	m.share += amount
	return true
}

func (m *mirrored) Next(wait bool) ([]byte, error) {
	piece, err := m.Body.Next(wait)
	switch size := int64(len(piece)); {
	case m.settled:
	case m.held.size+size > maxCopiedBody || !m.takeShare(size) || !m.held.keep(piece):
		m.drop()
	case isEnd(err), m.held.size == m.stated: // Who has read a stated length need not read on to the end.
		m.launch()
	}
	return piece, err
}

func (m *mirrored) drop() {
	if !m.settled {
		m.settled = true
		m.free()
	}
}

func (m *mirrored) free() {
	m.held.free()
	m.held.blocks = nil
	m.shared.budget.Return(m.cost)
	m.shared.copies.Return(m.share)
	m.to.underWay.Add(-1)
}

// launch runs within a request, so Shutdown finds the watch and the goroutine once requests have ended.
func (m *mirrored) launch() {
	m.settled = true
	shared, call := m.shared, &m.call
	m.request.Length = m.held.size
	if m.held.size > 0 {
		call.Body = &m.held
	}
	guard := shared.dog.Watch(&shared.copyGroup, noClient{}, timeout.Busy, shared.timeouts.Request)
	call.Watch = guard
	shared.copying.Go(func() {
		defer m.free()
		defer guard.Stop()
		defer call.Finish()
		if call.Send(m.backend) == nil {
			skim(call.ResponseBody)
		}
	})
}
