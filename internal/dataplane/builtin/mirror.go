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
	backend  *upstream.Backend
	underWay atomic.Int32
}

// mirrored is one copy. While it waits for the request's body it stands in for that, and keeps what passes.
type mirrored struct {
	message.Body
	proxy   *Proxy
	to      *mirror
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
	if to.Share != nil && rand.Uint32N(max(to.Share.Denominator, 1)) >= to.Share.Numerator {
		return nil
	}
	host, target := x.request.Host, x.request.Path+x.request.Query
	if !to.Unchanged {
		host, target = x.subject.Expand(to.Host), x.subject.ExpandURL(to.Target)
	}
	m := &mirrored{proxy: x.Proxy, to: to, stated: x.request.Length, held: heldBody{budget: x.budget, ended: true}}
	withBody := to.Body && x.body != nil
	m.request = message.Request{Version: message.HTTP11, Header: slices.Clone(x.request.Header), StatesLength: x.body != nil || x.request.StatesLength}
	m.request.Header.Remove("Trailer")
	m.request.AcceptsTrailers = to.Unchanged && x.request.AcceptsTrailers // gRPC needs it.
	if withBody && x.request.Length > maxCopiedBody || m.request.SetTarget(x.request.Method, host, target) != nil {
		return nil
	}
	cost := costOf(&m.request, false, to.backend) + 2*goroutineCost
	if to.underWay.Add(1) <= maxCopies && m.takeShare(cost) && x.budget.TakeSpare(cost) {
		m.cost = cost
	} else {
		m.drop()
		return nil
	}
	m.call = upstream.Call{Request: &m.request, Client: x.subject.Client, Ends: x.ends, Informer: nobody{}, Policy: x.route.asking}
	m.call.Caller = to.Caller
	if !withBody {
		m.launch()
		return nil
	}
	m.Body, x.body = x.body, m
	return m
}

func (m *mirrored) takeShare(amount int64) bool {
	if !m.proxy.copies.Take(amount) {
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
	m.proxy.budget.Return(m.cost)
	m.proxy.copies.Return(m.share)
	m.to.underWay.Add(-1)
}

// launch runs within a request, so Shutdown finds the watch and the goroutine once requests have ended.
func (m *mirrored) launch() {
	m.settled = true
	p, call := m.proxy, &m.call
	if m.request.Length = m.held.size; m.held.size > 0 {
		call.Body = &m.held
	}
	guard := p.dog.Watch(&p.copyGroup, nobody{}, timeout.Busy, p.timeouts.Request)
	call.Watch = guard
	p.copying.Go(func() {
		defer m.free()
		defer guard.Stop()
		defer call.Finish()
		if call.Send(m.to.backend) == nil {
			skim(call.ResponseBody)
		}
	})
}
