package builtin

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file has the wrappers that count, limit, filter, buffer or throttle a body. delivery.go puts them around a request's
// body, and exchange.go throttles a response's. A body is read in pieces, one for each call of Next.

// maxMeasuredBody is how much of a chunked body is buffered to find its length for an HTTP/1.0 backend.
// A route that buffers more raises the limit.
const maxMeasuredBody = 1 << 20

var errBodyTooLarge = errors.New("the request's body is larger than the route allows")

// isEndOfBody reports whether a body ended normally.
func isEndOfBody(err error) bool {
	return err == io.EOF //nolint:errorlint // A wrapped EOF is a body that was cut short.
}

// countedBody adds the size of each piece to a route's count of received bytes.
type countedBody struct {
	message.Body
	total *atomic.Uint64
}

func (b *countedBody) Next(wait bool) ([]byte, error) {
	piece, err := b.Body.Next(wait)
	b.total.Add(uint64(len(piece)))
	return piece, err
}

// limitedBody enforces a route's limit on a body of unknown length. It fails instead of returning the piece that exceeds the limit.
type limitedBody struct {
	message.Body
	remaining int64
}

func (b *limitedBody) Next(wait bool) ([]byte, error) {
	piece, err := b.Body.Next(wait)
	b.remaining -= int64(len(piece))
	if b.remaining < 0 {
		return nil, errBodyTooLarge
	}
	return piece, err
}

// trailerFilteringBody drops the trailer fields that only the route's authentication may set.
// Some backends merge trailers into the headers, so a client could otherwise forge its identity.
type trailerFilteringBody struct {
	message.Body
	filters *filter.Chain
}

func (b trailerFilteringBody) Trailer() message.Header {
	return slices.DeleteFunc(slices.Clone(b.Body.Trailer()), b.filters.IsIdentityHeader)
}

// bufferedBody is a body whose start, or all of it, has been copied into memory. It implements upstream.Rewinder. Next
// returns the blocks first, then the overflow piece, and then the rest of the source.
type bufferedBody struct {
	budget *budget.Budget
	// blocks have the buffered bytes. A block is never reallocated, so the budget is charged exactly the blocks' capacity.
	blocks [][]byte
	// size counts the buffered bytes.
	// cost is the memory that the blocks have taken from the budget.
	size, cost int64
	nextBlock  int
	// overflow is the piece that was read but did not fit. It still points into the source's buffer.
	overflow []byte
	// ended is true if the source has nothing more to read.
	ended bool
	// source is the original body. It is nil once the whole body is in blocks.
	source message.Body
}

// store copies a piece into the blocks. It returns false if the budget has no memory to spare.
func (b *bufferedBody) store(piece []byte) bool {
	var last []byte
	if len(b.blocks) > 0 {
		last = b.blocks[len(b.blocks)-1]
	}
	intoLast := min(cap(last)-len(last), len(piece))
	newBlockSize := int64(0)
	if intoLast < len(piece) {
		// Blocks grow with the body, up to BulkSize, so that many small pieces do not make many small blocks.
		newBlockSize = max(int64(len(piece)-intoLast), min(b.size, stream.BulkSize))
		if !b.budget.TakeSpare(newBlockSize) {
			return false
		}
	}
	if intoLast > 0 {
		b.blocks[len(b.blocks)-1] = append(last, piece[:intoLast]...)
	}
	if newBlockSize > 0 {
		b.blocks = append(b.blocks, append(make([]byte, 0, newBlockSize), piece[intoLast:]...))
	}
	b.size += int64(len(piece))
	b.cost += newBlockSize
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
		piece = b.overflow
		b.overflow = nil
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

// bufferBody reads the request's body into the buffer, up to the route's limit. If the whole body fits, the request
// gets a Content-Length. Otherwise the rest is streamed later. needsLength is true if the backend takes HTTP/1.0, which
// has no chunks.
func (x *exchange) bufferBody(buffer *bufferedBody, needsLength bool) error {
	request := &x.request
	limit := x.Route.delivery.bufferLimit
	if needsLength && request.Length < 0 {
		limit = max(limit, maxMeasuredBody)
	}
	// An unknown length is negative, so that body is buffered until it proves too large. gRPC and server-sent events
	// are never buffered, because their messages must go through as they come.
	mayFit := request.Length <= limit && !request.Header.IsStream()
	if !x.watch.EnterPhase(timeout.Busy, cmp.Or(x.Route.Spec.IdleTimeout, x.shared.timeouts.Request)) {
		return x.watch.Cause()
	}
	// The proxy sends the 100 Continue itself if it reads the body first, or if the backend's HTTP/1.0 has no 100.
	if request.ExpectsContinue && (mayFit || needsLength) {
		request.ExpectsContinue = false
		if err := x.responder.SendInterim(&message.Response{Status: http.StatusContinue}); err != nil {
			return err
		}
	}
	if !mayFit {
		return nil
	}
	x.body = buffer
	x.watch.SetWaitingForClient(true)
	defer x.watch.SetWaitingForClient(false)
	for !buffer.ended {
		piece, err := buffer.source.Next(true)
		buffer.ended = isEndOfBody(err)
		if err != nil && !buffer.ended {
			return err
		}
		x.watch.Touch()
		if buffer.size+int64(len(piece)) > limit || !buffer.store(piece) {
			buffer.overflow = piece
			return nil
		}
	}
	buffer.source = nil
	request.Length = buffer.size
	request.StatesLength = true
	request.Header.Remove("Trailer") // A body with a length cannot carry a trailer.
	return nil
}

// throttledBody limits the rate of a response's body, by returning small pieces and sleeping between them.
type throttledBody struct {
	message.Body
	watch *timeout.Watch
	// rate is in bytes per second.
	rate int64
	// unthrottled is how many more bytes may go at full speed before the limit starts.
	unthrottled int64
	// due is when the next piece may be returned.
	due time.Time
	// piece and err were read from Body, and have not been returned yet.
	piece []byte
	err   error
}

// withThrottle returns the body with its rate limited, or unchanged if throttle is nil.
func withThrottle(body message.Body, throttle *routing.Throttle, w *timeout.Watch) message.Body {
	if throttle == nil {
		return body
	}
	return &throttledBody{Body: body, watch: w, rate: throttle.BytesPerSecond, unthrottled: throttle.After}
}

func (b *throttledBody) Next(wait bool) ([]byte, error) {
	// A throttled piece has the bytes that the rate allows in one step.
	const step = 100 * time.Millisecond
	if len(b.piece) == 0 && b.err == nil {
		b.piece, b.err = b.Body.Next(wait)
	}
	if len(b.piece) == 0 {
		return nil, b.err
	}
	size := min(int64(len(b.piece)), b.unthrottled)
	b.unthrottled -= size
	if size == 0 { // The bytes that may go at full speed are used up.
		for time.Until(b.due) > 0 {
			if cause := b.watch.Cause(); cause != nil || !wait {
				return nil, cause
			}
			b.watch.Touch() // The proxy's own delay must not cause an idle timeout.
			time.Sleep(min(time.Until(b.due), step))
		}
		size = min(int64(len(b.piece)), max(b.rate/int64(time.Second/step), 1))
		// After a pause, the body may catch up by at most one step's bytes.
		if earliest := time.Now().Add(-step); b.due.Before(earliest) {
			b.due = earliest
		}
		b.due = b.due.Add(time.Duration(size) * time.Second / time.Duration(b.rate))
	}
	piece := b.piece[:size]
	b.piece = b.piece[size:]
	if len(b.piece) > 0 {
		return piece, nil
	}
	return piece, b.err
}
