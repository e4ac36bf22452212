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

// replay lends a client's body to net/http, and keeps its beginning for another attempt. Nil is no body.
// It reads on a goroutine of its own, since net/http ends no attempt while a read waits for the client.
type replay struct {
	body   message.Body
	watch  *timeout.Watch
	budget *budget.Budget
	done   chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	current *replayReader
	// kept is all that was handed out, until lost is set.
	kept []byte
	lost bool
	// scratch is the size of net/http's buffer, which the backend's settings decide.
	scratch int

	piece            []byte
	trailer          message.Header
	err, stalled     error
	wanted, stopping bool
}

// replayReader is the body of one attempt.
type replayReader struct {
	*replay
	trailer http.Header
	offset  int
}

func startReplay(body message.Body, w *timeout.Watch, memory *budget.Budget) *replay {
	r := &replay{body: body, watch: w, budget: memory, done: make(chan struct{})}
	r.changed.L = &r.mu
	go r.fetch()
	return r
}

func (r *replay) fetch() {
	defer close(r.done)
	defer r.watch.Pushing(false)
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.err == nil {
		for !r.wanted && !r.stopping {
			r.changed.Wait()
		}
		if r.stopping {
			return
		}
		r.mu.Unlock()
		r.watch.Pushing(false)
		piece, err := r.body.Next(true)
		r.watch.Pushing(err == nil)
		r.mu.Lock()
		r.piece, r.err, r.wanted = piece, err, false
		ended := err == io.EOF //nolint:errorlint // A wrapped EOF is a body that was cut short.
		switch {
		case err == nil:
			r.watch.Touch()
		case ended:
			r.trailer = r.body.Trailer()
			r.watch.AwaitClient(false)
		default:
			r.stalled = fmt.Errorf("%w: %w", ErrRequestBody, err)
		}
		r.changed.Broadcast()
	}
}

// reader begins an attempt.
func (r *replay) reader(header message.Header) *replayReader {
	reader := &replayReader{replay: r}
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
		if !r.wanted {
			r.wanted = true
			r.changed.Broadcast()
		}
		r.changed.Wait()
	}
	if r.current != r {
		return 0, io.ErrClosedPipe
	}
	if more := len(into) - r.scratch; more > 0 {
		if !r.budget.Take(int64(more)) {
			r.stalled = budget.ErrExhausted
			return 0, r.stalled
		}
		r.scratch += more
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
		r.replay.trailer.CopyTo(r.trailer)
	}
	return count, r.err
}

func (r *replay) keep(sent []byte) {
	if !r.lost && len(r.kept)+len(sent) <= maxReplay && r.budget.TakeSpare(int64(len(sent))) {
		r.kept = append(r.kept, sent...)
		return
	}
	r.lose()
}

func (r *replay) lose() {
	r.budget.Return(int64(len(r.kept)))
	r.kept, r.lost = nil, true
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

// locked runs a function under the lock, if there is a body.
func (r *replay) locked(run func()) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		run()
		r.changed.Broadcast()
	}
}

func (r *replay) dismissReader() { r.locked(func() { r.current = nil }) }

// forget says that no other attempt will follow.
func (r *replay) forget() {
	r.locked(func() {
		if r.lost = true; r.current == nil || r.current.offset >= len(r.kept) {
			r.lose()
		}
	})
}

// possible reports whether another attempt would get the whole body.
func (r *replay) possible() bool {
	lost := false
	r.locked(func() { lost = r.lost })
	return !lost
}

// failure is not nil if the body could not be read.
func (r *replay) failure() (err error) {
	if r != nil && r.watch.Cause() != nil {
		r.halt() // A read that waited for the client is to blame.
	}
	r.locked(func() { err = r.stalled })
	return err
}

// halt returns once the body will not be read again.
func (r *replay) halt() {
	reading := false
	r.locked(func() { r.stopping, r.current, reading = true, nil, r.wanted && !r.stopping })
	if reading {
		r.body.Abort()
	}
	<-r.done
}

func (r *replay) finish() {
	r.halt()
	r.locked(func() {
		r.lose()
		r.budget.Return(int64(r.scratch))
	})
}
