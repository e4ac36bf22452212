package upstream

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing/message"
)

// upload sends a request's body to an HTTP/1 endpoint on its own goroutine, while the caller reads the response.
// The two must run together because a backend may answer before the body ends, or while it reads.
type upload struct {
	body  message.Body
	to    message.Sink
	watch *timeout.Watch
	done  chan struct{}
	// stopping is true once stop has aborted the reading of the body.
	stopping atomic.Bool
	// The next two fields may be read only after the channel u.done is closed.
	complete bool
	// bodyErr is set if reading the client's body failed.
	bodyErr error
}

func startUpload(body message.Body, to message.Sink, w *timeout.Watch) *upload {
	u := &upload{body: body, to: to, watch: w, done: make(chan struct{})}
	go func() {
		defer close(u.done)
		_, err := stream.Relay(u, body, w, nil) // The body counts its own bytes, because a retry may send it again.
		u.complete = err == nil
		w.SetWaitingForClient(false)
		// A failed write is not reported, because the backend's response explains why the backend stopped reading. A
		// read that failed only because upload.stop aborted it is not reported either. But if the watch ended the
		// request during a read, the client was too slow or has gone.
		_, readFailed := errors.AsType[*stream.SourceError](err)
		if readFailed && (!u.stopping.Load() || w.Cause() != nil) {
			u.bodyErr = fmt.Errorf("%w: %w", ErrRequestBody, err)
			w.End(u.bodyErr)
		}
	}()
	return u
}

// stop interrupts the upload and waits for it to end. The caller must first make writes to the backend fail.
// It returns an error if reading the client's body had failed.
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

// Put, Flush and End implement message.Sink. During each write they tell the watch that the request is waiting for the backend.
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
