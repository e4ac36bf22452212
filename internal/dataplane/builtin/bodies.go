package builtin

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/message"
)

// measuredBody is how much of a chunked body is held to learn its length for HTTP/1.0, unless the route buffers more.
const measuredBody = 1 << 20

var errTooLarge = errors.New("the request's body is larger than the route allows")

func isEnd(err error) bool { return err == io.EOF } //nolint:errorlint // A wrapped EOF is a body that was cut short.

// limitedBody fails in place of the piece that would exceed a limit.
type limitedBody struct {
	message.Body
	left int64
}

func (b *limitedBody) Next(wait bool) ([]byte, error) {
	piece, err := b.Body.Next(wait)
	if b.left -= int64(len(piece)); b.left < 0 {
		return nil, errTooLarge
	}
	return piece, err
}

// vouchedBody drops the trailers that only a login may set, since some backends merge trailers into the headers.
type vouchedBody struct {
	message.Body
	filters *filter.Chain
}

func (b vouchedBody) Trailer() message.Header {
	return slices.DeleteFunc(slices.Clone(b.Body.Trailer()), b.filters.Vouches)
}

// heldBody is a body whose start, or all of it, is in memory. It is an upstream.Rewinder.
type heldBody struct {
	budget *budget.Budget
	// blocks are never copied to grow, so what they cost is what was taken.
	blocks     [][]byte
	size, cost int64
	next       int
	// over is the piece that did not fit, which is still rest's. ended means that none follows it.
	over  []byte
	ended bool
	rest  message.Body
}

// keep copies a piece, if memory is plentiful.
func (b *heldBody) keep(piece []byte) bool {
	var last []byte
	if len(b.blocks) > 0 {
		last = b.blocks[len(b.blocks)-1]
	}
	fits := min(cap(last)-len(last), len(piece))
	room := int64(0)
	if fits < len(piece) {
		if room = max(int64(len(piece)-fits), min(b.size, stream.Bulk)); !b.budget.TakeSpare(room) {
			return false
		}
	}
	if fits > 0 {
		b.blocks[len(b.blocks)-1] = append(last, piece[:fits]...)
	}
	if room > 0 {
		b.blocks = append(b.blocks, append(make([]byte, 0, room), piece[fits:]...))
	}
	b.size, b.cost = b.size+int64(len(piece)), b.cost+room
	return true
}

func (b *heldBody) free() { b.budget.Return(b.cost) }

func (b *heldBody) Whole() bool { return b.rest == nil }

func (b *heldBody) Rewind() { b.next = 0 }

func (b *heldBody) Next(wait bool) (piece []byte, err error) {
	switch {
	case b.next < len(b.blocks):
		piece = b.blocks[b.next]
		b.next++
	case len(b.over) > 0:
		piece, b.over = b.over, nil
	case !b.ended:
		return b.rest.Next(wait)
	}
	if b.ended && b.next == len(b.blocks) && len(b.over) == 0 {
		err = io.EOF
	}
	return piece, err
}

func (b *heldBody) Trailer() message.Header {
	if b.Whole() {
		return nil
	}
	return b.rest.Trailer()
}

func (b *heldBody) Abort() {
	if !b.Whole() {
		b.rest.Abort()
	}
}

// hold reads as much of the request's body as the route buffers. If that is all of it, the request gets a length.
func (x *exchange) hold(held *heldBody, needsLength bool) error {
	request, limit := &x.request, x.Route.delivery.buffered
	if needsLength && request.Length < 0 {
		limit = max(limit, measuredBody)
	}
	fits := request.Length <= limit && !request.Header.IsStream()
	if !x.watch.Enter(timeout.Busy, cmp.Or(x.Route.Spec.IdleTimeout, x.shared.timeouts.Request)) {
		return x.watch.Cause()
	}
	if request.ExpectsContinue && (fits || needsLength) { // HTTP/1.0 has no 100.
		request.ExpectsContinue = false
		if err := x.front.Inform(&message.Response{Status: http.StatusContinue}); err != nil {
			return err
		}
	}
	if !fits {
		return nil
	}
	x.body = held
	x.watch.AwaitClient(true)
	defer x.watch.AwaitClient(false)
	for !held.ended {
		piece, err := held.rest.Next(true)
		if held.ended = isEnd(err); err != nil && !held.ended {
			return err
		}
		x.watch.Touch()
		if held.size+int64(len(piece)) > limit || !held.keep(piece) {
			held.over = piece
			return nil
		}
	}
	held.rest = nil
	request.Length, request.StatesLength = held.size, true
	request.Header.Remove("Trailer")
	return nil
}

// throttledBody hands a response out in small pieces, each when it is due.
type throttledBody struct {
	message.Body
	watch *timeout.Watch
	rate  int64
	// free is what is left of the bytes that are not slowed.
	free  int64
	due   time.Time
	piece []byte
	err   error
}

func throttled(body message.Body, by *routing.Throttle, w *timeout.Watch) message.Body {
	if by == nil {
		return body
	}
	return &throttledBody{Body: body, watch: w, rate: by.BytesPerSecond, free: by.After}
}

func (b *throttledBody) Next(wait bool) ([]byte, error) {
	const step = 100 * time.Millisecond
	if len(b.piece) == 0 && b.err == nil {
		b.piece, b.err = b.Body.Next(wait)
	}
	if len(b.piece) == 0 {
		return nil, b.err
	}
	size := min(int64(len(b.piece)), b.free)
	if b.free -= size; size == 0 {
		for time.Until(b.due) > 0 {
			if cause := b.watch.Cause(); cause != nil || !wait {
				return nil, cause
			}
			b.watch.Touch()
			time.Sleep(min(time.Until(b.due), step))
		}
		size = min(int64(len(b.piece)), max(b.rate/int64(time.Second/step), 1))
		// A pause earns no more than one step's bytes.
		if earliest := time.Now().Add(-step); b.due.Before(earliest) {
			b.due = earliest
		}
		b.due = b.due.Add(time.Duration(size) * time.Second / time.Duration(b.rate))
	}
	piece := b.piece[:size]
	if b.piece = b.piece[size:]; len(b.piece) > 0 {
		return piece, nil
	}
	return piece, b.err
}
