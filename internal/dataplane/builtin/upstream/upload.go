package upstream

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing/message"
)

// upload sends a body while the response is being read, since a backend may answer early, or as it goes.
type upload struct {
	body     message.Body
	to       message.Sink
	watch    *timeout.Watch
	done     chan struct{}
	stopping atomic.Bool
	// These are set before done is closed.
	complete bool
	bodyErr  error
}

func startUpload(body message.Body, to message.Sink, w *timeout.Watch) *upload {
	u := &upload{body: body, to: to, watch: w, done: make(chan struct{})}
	go func() {
		defer close(u.done)
		_, err := stream.Relay(u, body, w)
		u.complete = err == nil
		w.SetWaitingForClient(false)
		// If it is the backend that stopped reading, its response says why.
		if _, ours := errors.AsType[*stream.SourceError](err); ours && (!u.stopping.Load() || w.Cause() != nil) {
			u.bodyErr = fmt.Errorf("%w: %w", ErrRequestBody, err)
			w.End(u.bodyErr)
		}
	}()
	return u
}

// stop waits for the upload, whose writes the caller has made to fail. It returns an error if the client's body is to blame.
func (u *upload) stop() error {
	select {
	case <-u.done:
	default:
		u.stopping.Store(true)
		u.body.Abort()
		<-u.done
	}
	return u.bodyErr
}

// Put, Flush and End tell the watch that it is the backend's turn.
func (u *upload) Put(piece []byte) error {
	u.watch.SetWritingToBackend(true)
	defer u.watch.SetWritingToBackend(false)
	return u.to.Put(piece)
}

func (u *upload) Flush() error {
	u.watch.SetWritingToBackend(true)
	defer u.watch.SetWritingToBackend(false)
	return u.to.Flush()
}

func (u *upload) End(trailer message.Header) error {
	u.watch.SetWritingToBackend(true)
	defer u.watch.SetWritingToBackend(false)
	return u.to.End(trailer)
}
