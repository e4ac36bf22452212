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

// maxReplay is how much of a body is kept for a retry. About this much can be sent before a backend's refusal arrives.
const maxReplay = 256 << 10

// replayBody passes a client's body to net/http for an HTTP/2 backend. It keeps the start of the body,
// so that the request can be sent again if the backend refuses it. A nil *replayBody means that there is no streamed body.
//
// It reads from the client on its own goroutine, because net/http cannot end an attempt while a Read waits for the client.
type replayBody struct {
	body   message.Body
	watch  *timeout.Watch
	budget *budget.Budget
	// done is closed when readFromClient returns.
	done chan struct{}

	// mu protects the fields below, and changed signals changes to them.
	mu      sync.Mutex
	changed sync.Cond
	// current is the reader of the attempt under way, or nil. Reads from any other reader fail.
	current *replayReader
	// kept has the bytes that net/http has read.
	kept []byte
	// incomplete is true once some of those bytes are not kept, or soon will not be. The request then cannot be sent again.
	incomplete bool
	// readerBufferSize is the size of the buffer that net/http reads into. That much is reserved in the memory budget.
	// The backend's HTTP/2 settings decide the size, so it is known only from the calls of Read.
	readerBufferSize int

	// piece is what has been read from the client, but not yet by net/http.
	piece   []byte
	trailer message.Header
	// err is the last result of reading the client's body, which is io.EOF at its end.
	err error
	// bodyErr is set if the body could not be read, or if there was no memory to read it.
	bodyErr error
	// pieceWanted asks readFromClient for the next piece, and stopping asks it to return.
	pieceWanted, stopping bool
}

// replayReader is the request body that net/http gets for one attempt.
type replayReader struct {
	*replayBody
	trailer http.Header
	// offset is how many bytes of the body this attempt has read.
	offset int
}

// startReplay starts the goroutine that reads the body. The caller must call finish on the result.
func startReplay(body message.Body, w *timeout.Watch, memory *budget.Budget) *replayBody {
	r := &replayBody{body: body, watch: w, budget: memory, done: make(chan struct{})}
	r.changed.L = &r.mu
	go r.readFromClient()
	return r
}

// readFromClient reads one piece of the client's body each time a reader wants one.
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
		r.piece, r.err = piece, err
		r.pieceWanted = false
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

// newReader returns the body for a new attempt. net/http must know the trailer's names in advance, so the reader lists
// the names in the request's Trailer header, except those that a trailer may not have.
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

// Read returns the bytes that were kept from earlier attempts, and then new bytes from the client.
func (r *replayReader) Read(into []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// Wait for the client while this attempt is still the current one, has read all kept bytes, and has no piece to
	// read.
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
	r.piece = r.piece[count:]
	if len(r.piece) > 0 {
		return count, nil
	}
	if r.err != nil && r.trailer != nil {
		r.replayBody.trailer.CopyTo(r.trailer)
	}
	return count, r.err
}

// keep stores bytes for a later attempt. If they exceed maxReplay or memory is short, it drops everything that was kept.
func (r *replayBody) keep(sent []byte) {
	if !r.incomplete && len(r.kept)+len(sent) <= maxReplay && r.budget.TakeSpare(int64(len(sent))) {
		r.kept = append(r.kept, sent...)
		return
	}
	r.dropKept()
}

func (r *replayBody) dropKept() {
	r.budget.Return(int64(len(r.kept)))
	r.kept = nil
	r.incomplete = true
}

// Close ends this attempt's reader. The client's body stays open for the next attempt.
func (r *replayReader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == r {
		r.current = nil
		r.changed.Broadcast()
	}
	return nil
}

// withLock calls the function with r.mu locked, and then wakes all waiters. It does nothing if r is nil.
func (r *replayBody) withLock(run func()) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		run()
		r.changed.Broadcast()
	}
}

// detachReader makes further reads by the current attempt fail.
func (r *replayBody) detachReader() { r.withLock(func() { r.current = nil }) }

// stopKeeping is called when no other attempt will follow. It frees the kept bytes, unless the current attempt still needs them.
func (r *replayBody) stopKeeping() {
	r.withLock(func() {
		r.incomplete = true
		if r.current == nil || r.current.offset >= len(r.kept) {
			r.dropKept()
		}
	})
}

// canReplay reports whether another attempt would get the whole body.
func (r *replayBody) canReplay() bool {
	incomplete := false
	r.withLock(func() { incomplete = r.incomplete })
	return !incomplete
}

// bodyError returns the error from reading the client's body, or nil.
func (r *replayBody) bodyError() (err error) {
	if r != nil && r.watch.Cause() != nil {
		r.stopReading() // If a read was still waiting for the client, this makes it fail, so that the client gets the blame.
	}
	r.withLock(func() { err = r.bodyErr })
	return err
}

// stopReading interrupts any read from the client, and waits for readFromClient to return.
func (r *replayBody) stopReading() {
	reading := false
	r.withLock(func() {
		reading = r.pieceWanted && !r.stopping
		r.stopping = true
		r.current = nil
	})
	if reading {
		r.body.Abort()
	}
	<-r.done
}

// finish stops reading the body, and returns its memory to the budget.
func (r *replayBody) finish() {
	r.stopReading()
	r.withLock(func() {
		r.dropKept()
		r.budget.Return(int64(r.readerBufferSize))
	})
}
