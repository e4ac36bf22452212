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

// A mirror filter sends a copy of each request, or of a share of them, to a second backend, and discards the response.
// A copy must not delay the original request or take its memory. So a copy is dropped whenever it does not fit, either
// in the proxy's memory budget or in the smaller budget that all mirrors share.

const (
	// maxCopiesInFlight limits the copies under way for one mirror, so that a mirror that hangs leaves memory for the others.
	maxCopiesInFlight = 128
	// maxCopiedBody is the largest body that is mirrored. A request with a larger body is not mirrored at all.
	maxCopiedBody = 1 << 20
	// All copies together may use the budget divided by mirrorBudgetDivisor.
	mirrorBudgetDivisor = 8
)

// mirror is one mirror filter of a route, with the number of its copies that are under way.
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

// mirroredRequest is the copy of one request. If the copy needs the body, the mirroredRequest wraps the original request's body,
// and buffers each piece as it goes to the real backend. The copy is sent once the body is complete.
type mirroredRequest struct {
	message.Body
	shared  *shared
	to      *mirror
	backend *upstream.Backend
	request message.Request
	call    upstream.Call
	buffer  bufferedBody
	// cost is what the copy has taken from the main budget, and mirrorCost is what it has taken from the mirrors' budget.
	cost, mirrorCost int64
	// statedLength is the original request's length.
	statedLength int64
	// done is true once the copy has been sent or dropped.
	done bool
}

// startMirror sends a copy of the request in the background, unless the request is not in the mirror's share or the
// copy does not fit. If the copy must wait for the body, startMirror returns the copy, and the caller must call its
// drop method when the request ends. Otherwise it returns nil.
func (x *exchange) startMirror(to *mirror) *mirroredRequest {
	backend := x.table.backends.Get(to.Backend)
	if backend == nil {
		return nil
	}
	if to.Share != nil && rand.Uint32N(max(to.Share.Denominator, 1)) >= to.Share.Numerator {
		return nil
	}
	host, target := x.request.Host, x.request.Path+x.request.Query
	if !to.Unchanged {
		host, target = x.Context.Expand(to.Host), x.Context.ExpandURL(to.Target)
	}
	m := &mirroredRequest{
		shared:       x.shared,
		to:           to,
		backend:      backend,
		statedLength: x.request.Length,
		buffer:       bufferedBody{budget: x.shared.budget, ended: true},
	}
	withBody := to.Body && x.body != nil
	m.request = message.Request{
		Version:      message.HTTP11,
		Header:       slices.Clone(x.request.Header),
		StatesLength: x.body != nil || x.request.StatesLength,
	}
	m.request.Header.Remove("Trailer")
	m.request.AcceptsTrailers = to.Unchanged && x.request.AcceptsTrailers // gRPC requires "TE: trailers".
	bodyTooLarge := withBody && x.request.Length > maxCopiedBody
	if bodyTooLarge || m.request.SetTarget(x.request.Method, host, target) != nil {
		return nil
	}
	cost := callCost(&m.request, false, backend) + 2*goroutineCost
	admitted := to.inFlight.Add(1) <= maxCopiesInFlight && m.takeMirrorBudget(cost) && x.shared.budget.TakeSpare(cost)
	if !admitted {
		m.drop()
		return nil
	}
	m.cost = cost
	m.call = upstream.Call{
		Request: &m.request,
		Client:  x.Context.Client,
		Addrs:   x.conn.addrs,
		Interim: noClient{},
		Policy:  x.Route.delivery.subrequestPolicy,
		Caller:  to.Caller,
	}
	if !withBody {
		m.send()
		return nil
	}
	m.Body = x.body
	x.body = m
	return m
}

func (m *mirroredRequest) takeMirrorBudget(amount int64) bool {
	if !m.shared.mirrorBudget.Take(amount) {
		return false
	}
	m.mirrorCost += amount
	return true
}

// Next returns the next piece of the original body, and keeps a copy of the piece.
func (m *mirroredRequest) Next(wait bool) ([]byte, error) {
	piece, err := m.Body.Next(wait)
	switch size := int64(len(piece)); {
	case m.done:
	case m.buffer.size+size > maxCopiedBody || !m.takeMirrorBudget(size) || !m.buffer.store(piece):
		m.drop()
	case isEndOfBody(err), m.buffer.size == m.statedLength: // A reader that has the stated length may never read the EOF.
		m.send()
	}
	return piece, err
}

// drop frees a copy that has not been sent. It does nothing once the copy has been sent or dropped.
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

// send sends the copy on a new goroutine, and discards the response. It is always called during the original request,
// so once all requests have ended, Shutdown can be sure that no more copies will start.
func (m *mirroredRequest) send() {
	m.done = true
	shared, call := m.shared, &m.call
	m.request.Length = m.buffer.size
	if m.buffer.size > 0 {
		call.Body = &m.buffer
	}
	watch := shared.monitor.StartWatch(&shared.mirrorGroup, noClient{}, timeout.Busy, shared.timeouts.Request)
	call.Watch = watch
	shared.mirrorSends.Go(func() {
		defer m.free()
		defer watch.Stop()
		defer call.Finish()
		if call.Send(m.backend) == nil {
			discardBuffered(call.ResponseBody)
		}
	})
}
