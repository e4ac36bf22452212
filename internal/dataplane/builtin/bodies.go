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

// maxMeasuredBody is how much of a chunked body is held to learn its length for HTTP/1.0, unless the route buffers more.
const maxMeasuredBody = 1 << 20

var errBodyTooLarge = errors.New("the request's body is larger than the route allows")

func isEndOfBody(err error) bool { return err == io.EOF } //nolint:errorlint // A wrapped EOF is a body that was cut short.

// limitedBody fails in place of the piece that would exceed a limit.
type limitedBody struct {
	message.Body
	remaining int64
}

func (b *limitedBody) Next(wait bool) ([]byte, error) {
	piece, err := b.Body.Next(wait)
	if b.remaining -= int64(len(piece)); b.remaining < 0 {
		return nil, errBodyTooLarge
	}
	return piece, err
}

// trailerFilteringBody drops the trailers that only a login may set, since some backends merge trailers into the headers.
type trailerFilteringBody struct {
	message.Body
	filters *filter.Chain
}

func (b trailerFilteringBody) Trailer() message.Header {
	return slices.DeleteFunc(slices.Clone(b.Body.Trailer()), b.filters.Vouches)
}

// bufferedBody is a body whose start, or all of it, is in memory. It is an upstream.Rewinder.
type bufferedBody struct {
	budget *budget.Budget
	// blocks are never copied to grow, so what they cost is what was taken.
	blocks     [][]byte
	size, cost int64
	nextBlock  int
	// overflow is the piece that did not fit, which is still rest's. ended means that none follows it.
	overflow []byte
	ended    bool
	source   message.Body
}

// store copies a piece, if memory is plentiful.
func (b *bufferedBody) store(piece []byte) bool {
	var last []byte
	if len(b.blocks) > 0 {
		last = b.blocks[len(b.blocks)-1]
	}
	fits := min(cap(last)-len(last), len(piece))
	room := int64(0)
	if fits < len(piece) {
		if room = max(int64(len(piece)-fits), min(b.size, stream.BulkSize)); !b.budget.TakeSpare(room) {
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

func (b *bufferedBody) free() { b.budget.Return(b.cost) }

func (b *bufferedBody) IsWhole() bool { return b.source == nil }

func (b *bufferedBody) Rewind() { b.nextBlock = 0 }

func (b *bufferedBody) Next(wait bool) (piece []byte, err error) {
	switch {
	case b.nextBlock < len(b.blocks):
		piece = b.blocks[b.nextBlock]
		b.nextBlock++
	case len(b.overflow) > 0:
		piece, b.overflow = b.overflow, nil
	case !b.ended:
		return b.source.Next(wait)
	}
	if b.ended && b.nextBlock == len(b.blocks) && len(b.overflow) == 0 {
		err = io.EOF
	}
	return piece, err
}

func (b *bufferedBody) Trailer() message.Header {
	if b.IsWhole() {
		return nil
	}
	return b.source.Trailer()
}

func (b *bufferedBody) Abort() {
	if !b.IsWhole() {
		b.source.Abort()
	}
}

// bufferBody reads as much of the request's body as the route buffers. If that is all of it, the request gets a length.
func (x *exchange) bufferBody(held *bufferedBody, needsLength bool) error {
	request, limit := &x.request, x.Route.delivery.bufferLimit
	if needsLength && request.Length < 0 {
		limit = max(limit, maxMeasuredBody)
	}
	fits := request.Length <= limit && !request.Header.IsStream()
	if !x.watch.EnterPhase(timeout.Busy, cmp.Or(x.Route.Spec.IdleTimeout, x.shared.timeouts.Request)) {
		return x.watch.Cause()
	}
	if request.ExpectsContinue && (fits || needsLength) { // HTTP/1.0 has no 100.
		request.ExpectsContinue = false
		if err := x.responder.SendInterim(&message.Response{Status: http.StatusContinue}); err != nil {
			return err
		}
	}
	if !fits {
		return nil
	}
	x.body = held
	x.watch.SetWaitingForClient(true)
	defer x.watch.SetWaitingForClient(false)
	for !held.ended {
		piece, err := held.source.Next(true)
		if held.ended = isEndOfBody(err); err != nil && !held.ended {
			return err
		}
		x.watch.Touch()
		if held.size+int64(len(piece)) > limit || !held.store(piece) {
			held.overflow = piece
			return nil
		}
	}
	held.source = nil
	request.Length, request.StatesLength = held.size, true
	request.Header.Remove("Trailer")
	return nil
}

// throttledBody hands a response out in small pieces, each when it is due.
type throttledBody struct {
	message.Body
	watch *timeout.Watch
	rate  int64
	// unthrottled is what is left of the bytes that are not slowed.
	unthrottled int64
	due         time.Time
	piece       []byte
	err         error
}

func withThrottle(body message.Body, by *routing.Throttle, w *timeout.Watch) message.Body {
	if by == nil {
		return body
	}
	return &throttledBody{Body: body, watch: w, rate: by.BytesPerSecond, unthrottled: by.After}
}

func (b *throttledBody) Next(wait bool) ([]byte, error) {
	const step = 100 * time.Millisecond
	if len(b.piece) == 0 && b.err == nil {
		b.piece, b.err = b.Body.Next(wait)
	}
	if len(b.piece) == 0 {
		return nil, b.err
	}
	size := min(int64(len(b.piece)), b.unthrottled)
	if b.unthrottled -= size; size == 0 {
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
