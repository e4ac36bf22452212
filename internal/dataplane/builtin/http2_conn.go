package builtin

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
)

// This file has one HTTP/2 connection of a client. net/http parses its frames, and serve_http2.go serves each stream.
// An "upload" is a request whose body is large or of unknown length. The receive window is how many bytes of bodies the
// client may send before the proxy has read them, so an upload must reserve that much memory.

// http2Conn is the net.Conn that net/http's HTTP/2 server gets for a client.
//
// net/http writes the HEADERS and DATA frames of each response separately. http2Conn batches the writes of all streams,
// which saves most of the TLS records and system calls.
type http2Conn struct {
	shared *shared
	client *client
	// readMu is locked during a read. net/http may leave a read running when it closes the connection,
	// and the read buffer must not be freed until that read returns.
	readMu sync.Mutex
	// readsEnded makes further reads fail. readMu protects it.
	readsEnded bool

	// mu protects the fields of this group, and changed signals changes to them.
	mu      sync.Mutex
	changed sync.Cond
	// pending has the frames that wait to be sent. They are stored in block.
	block   *socket.Block
	pending []byte
	closed  bool
	// err is the error from sending.
	err error
	// streams counts the requests under way. It may be read without mu.
	streams atomic.Int32
	// uploads counts the requests whose bodies may fill the receive window.
	uploads int

	// resetAllowance limits the streams that end before their response does; see http2Responder.countReset.
	resetAllowance *rate.Limiter
	// tooManyResets is true once the allowance is used up. The next response then comes with a GOAWAY.
	tooManyResets atomic.Bool
	// goAwayForced is true once countReset has sent a response only to trigger the GOAWAY.
	goAwayForced atomic.Bool
}

// serveHTTP2 gives the connection to net/http, which reads it on other goroutines.
// The calling goroutine does the writing until the connection closes.
func (c *client) serveHTTP2() {
	h := &http2Conn{shared: c.shared, client: c, resetAllowance: rate.NewLimiter(resetsPerSecond, resetBurst)}
	h.changed.L = &h.mu
	h.markIdle()
	if !c.reserveMemory(http2Cost) || !c.listener.http2.serveConn(h) {
		return
	}
	h.writeUntilClosed()
	c.conn.Close()
	h.readMu.Lock()
	defer h.readMu.Unlock()
	h.readsEnded = true
}

// writeUntilClosed sends the pending frames in batches, until a write fails or the connection is closed and nothing is pending.
func (h *http2Conn) writeUntilClosed() {
	var deadlineSet time.Time
	h.mu.Lock()
	defer h.mu.Unlock()
	for {
		for len(h.pending) == 0 && !h.closed {
			h.changed.Wait()
		}
		if len(h.pending) == 0 {
			return
		}
		h.mu.Unlock()
		runtime.Gosched() // Let other streams add their frames to this batch.
		h.mu.Lock()
		block, batch := h.block, h.pending
		h.block, h.pending = nil, nil
		if h.streams.Load() > 0 {
			h.client.watch.Touch()
		}
		h.changed.Broadcast()
		h.mu.Unlock()

		// A stream's timeout cannot free a connection whose client has stopped reading, so the socket has a deadline too.
		// The deadline is moved at most once a second.
		if now := time.Now(); now.Sub(deadlineSet) > time.Second && h.client.watch.Cause() == nil {
			deadlineSet = now
			_ = h.client.conn.SetWriteDeadline(now.Add(h.shared.timeouts.Request + time.Second))
		}
		h.client.watch.BeginBulkWrite()
		err := h.client.conn.Send(batch)
		h.client.watch.EndBulkWrite()
		h.shared.buffers.Return(block)

		h.mu.Lock()
		if err != nil {
			h.shared.buffers.Return(h.block)
			h.block, h.pending = nil, nil
			h.err = err
			h.changed.Broadcast()
			return
		}
	}
}

// Write queues frames for writeUntilClosed. It blocks while the queue is full.
func (h *http2Conn) Write(frames []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for len(h.pending) > 0 && len(h.pending)+len(frames) > socket.MaxBuffered && h.err == nil && !h.closed {
		h.changed.Wait()
	}
	if h.closed || h.err != nil {
		return 0, net.ErrClosed
	}
	if size := len(h.pending) + len(frames); size > cap(h.pending) {
		larger := h.shared.buffers.ForceGet(size)
		h.pending = append(larger.Bytes[:0], h.pending...)
		h.shared.buffers.Return(h.block)
		h.block = larger
	}
	h.pending = append(h.pending, frames...)
	h.changed.Broadcast()
	return len(frames), nil
}

// isCongested reports whether the queue is so full that even a small write might block.
func (h *http2Conn) isCongested() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.pending) > socket.MaxBuffered/2
}

// awaitBufferSpace waits until the connection is no longer congested, or is closed.
func (h *http2Conn) awaitBufferSpace() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for len(h.pending) > socket.MaxBuffered/2 && !h.closed {
		h.changed.Wait()
	}
}

func (h *http2Conn) Read(into []byte) (int, error) {
	h.readMu.Lock()
	defer h.readMu.Unlock()
	if h.readsEnded {
		return 0, net.ErrClosed
	}
	return h.client.conn.Read(into)
}

// Close makes further writes fail. Frames that are already queued are still sent.
func (h *http2Conn) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	h.changed.Broadcast()
	return nil
}

func (h *http2Conn) LocalAddr() net.Addr  { return h.client.conn.LocalAddr() }
func (h *http2Conn) RemoteAddr() net.Addr { return h.client.conn.RemoteAddr() }

// The deadline methods do nothing. The connection's watch (package timeout) sets the socket's deadlines to interrupt
// it, and net/http must not clear them.
func (*http2Conn) SetDeadline(time.Time) error      { return nil }
func (*http2Conn) SetReadDeadline(time.Time) error  { return nil }
func (*http2Conn) SetWriteDeadline(time.Time) error { return nil }

// beginStream reserves a stream's memory, and reports whether there was enough. If so, the caller must call endStream.
// A connection's uploads share its receive window, so only the first upload pays for the window.
func (h *http2Conn) beginStream(isUpload bool) (admitted bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	cost := int64(goroutineCost)
	if isUpload && h.uploads == 0 {
		cost += h.windowCost()
	}
	if !h.shared.reserve(cost) {
		return false
	}
	if isUpload {
		h.uploads++
	}
	if h.streams.Add(1) == 1 {
		// Each stream has its own watch, so the connection needs no timeout while it has streams.
		h.client.watch.EnterPhase(timeout.Streaming, timeout.Forever)
	}
	return true
}

func (h *http2Conn) endStream(isUpload bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.shared.budget.Return(goroutineCost)
	if isUpload {
		h.uploads--
		if h.uploads == 0 {
			h.shared.budget.Return(h.windowCost())
		}
	}
	if h.streams.Add(-1) == 0 {
		h.markIdle()
	}
}

// windowCost returns the memory to reserve for the receive window, which is the size of one stream's window.
// The connection's window is twice that size, but few connections have two blocked uploads at once.
func (h *http2Conn) windowCost() int64 { return int64(h.shared.http2Window) }

// markIdle starts the connection's idle timeout. It is longer than net/http's idle timeout, so that net/http can send a
// GOAWAY before the watch closes the connection.
func (h *http2Conn) markIdle() {
	h.client.watch.EnterPhase(timeout.IdleGraceful, h.shared.timeouts.Idle+lingerTimeout)
}
