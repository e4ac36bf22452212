package upstream

import (
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing/message"
)

// maxReplay is about what can leave before a backend's refusal arrives.
const maxReplay = 256 << 10

// replayBody lends a client's body to net/http, and keeps its beginning for another attempt. Nil is no body.
// It reads on a goroutine of its own, since net/http ends no attempt while a read waits for the client.
type replayBody struct {
	body   message.Body
	watch  *timeout.Watch
	budget *budget.Budget
	done   chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	current *replayReader
	// kept is all that was handed out, until lost is set.
	kept       []byte
	incomplete bool
	// readerBufferSize is the size of net/http's buffer, which the backend's settings decide.
	readerBufferSize int

	piece                 []byte
	trailer               message.Header
	err, bodyErr          error
	pieceWanted, stopping bool
}

// replayReader is the body of one attempt.
type replayReader struct {
	*replayBody
	trailer http.Header
	offset  int
}

func startReplay(body message.Body, w *timeout.Watch, memory *budget.Budget) *replayBody {
	r := &replayBody{body: body, watch: w, budget: memory, done: make(chan struct{})}
	r.changed.L = &r.mu
	go r.readFromClient()
	return r
}

func (r *replayBody) readFromClient() {
	defer close(r.done)
	defer r.watch.SetWritingToBackend(false)
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.err == nil {
		for !r.pieceWanted && !r.stopping {
			r.changed.Wait()
		}
		if r.stopping {
			return
		}
		r.mu.Unlock()
		r.watch.SetWritingToBackend(false)
		piece, err := r.body.Next(true)
		r.watch.SetWritingToBackend(err == nil)
		r.mu.Lock()
		r.piece, r.err, r.pieceWanted = piece, err, false
		ended := err == io.EOF //nolint:errorlint // A wrapped EOF is a body that was cut short.
		switch {
		case err == nil:
			r.watch.Touch()
		case ended:
			r.trailer = r.body.Trailer()
			r.watch.SetWaitingForClient(false)
		default:
			r.bodyErr = fmt.Errorf("%w: %w", ErrRequestBody, err)
		}
		r.changed.Broadcast()
	}
}

// newReader begins an attempt.
func (r *replayBody) newReader(header message.Header) *replayReader {
	reader := &replayReader{replayBody: r}
	for name := range message.Tokens(header.Get("Trailer")) {
		if allowed := (message.Header{{Name: name}}).AsTrailer(); len(allowed) > 0 {
			if reader.trailer == nil {
				reader.trailer = http.Header{}
			}
			reader.trailer[http.CanonicalHeaderKey(name)] = nil
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current = reader
	return reader
}

func (r *replayReader) Read(into []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.current == r && r.offset >= len(r.kept) && len(r.piece) == 0 && r.err == nil {
		if !r.pieceWanted {
			r.pieceWanted = true
			r.changed.Broadcast()
		}
		r.changed.Wait()
	}
	if r.current != r {
		return 0, io.ErrClosedPipe
	}
	if more := len(into) - r.readerBufferSize; more > 0 {
		if !r.budget.Take(int64(more)) {
			r.bodyErr = budget.ErrExhausted
			return 0, r.bodyErr
		}
		r.readerBufferSize += more
	}
	if r.offset < len(r.kept) {
		count := copy(into, r.kept[r.offset:])
		r.offset += count
		return count, nil
	}
	count := copy(into, r.piece)
	r.keep(into[:count])
	r.offset += count
	if r.piece = r.piece[count:]; len(r.piece) > 0 {
		return count, nil
	}
	if r.err != nil && r.trailer != nil {
		r.replayBody.trailer.CopyTo(r.trailer)
	}
	return count, r.err
}

func (r *replayBody) keep(sent []byte) {
	if !r.incomplete && len(r.kept)+len(sent) <= maxReplay && r.budget.TakeSpare(int64(len(sent))) {
		r.kept = append(r.kept, sent...)
		return
	}
	r.dropKept()
}

func (r *replayBody) dropKept() {
	r.budget.Return(int64(len(r.kept)))
	r.kept, r.incomplete = nil, true
}

// Close ends the attempt, and leaves the body for the next.
func (r *replayReader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == r {
		r.current = nil
		r.changed.Broadcast()
	}
	return nil
}

// withLock runs a function under the lock, if there is a body.
func (r *replayBody) withLock(run func()) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		run()
		r.changed.Broadcast()
	}
}

func (r *replayBody) detachReader() { r.withLock(func() { r.current = nil }) }

// stopKeeping says that no other attempt will follow.
func (r *replayBody) stopKeeping() {
	r.withLock(func() {
		if r.incomplete = true; r.current == nil || r.current.offset >= len(r.kept) {
			r.dropKept()
		}
	})
}

// canReplay reports whether another attempt would get the whole body.
func (r *replayBody) canReplay() bool {
	lost := false
	r.withLock(func() { lost = r.incomplete })
	return !lost
}

// bodyError is not nil if the body could not be read.
func (r *replayBody) bodyError() (err error) {
	if r != nil && r.watch.Cause() != nil {
		r.stopReading() // A read that waited for the client is to blame.
	}
	r.withLock(func() { err = r.bodyErr })
	return err
}

// stopReading returns once the body will not be read again.
func (r *replayBody) stopReading() {
	reading := false
	r.withLock(func() { r.stopping, r.current, reading = true, nil, r.pieceWanted && !r.stopping })
	if reading {
		r.body.Abort()
	}
	<-r.done
}

func (r *replayBody) finish() {
	r.stopReading()
	r.withLock(func() {
		r.dropKept()
		r.budget.Return(int64(r.readerBufferSize))
	})
}
