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

// http2Conn is a client as net/http sees it. net/http writes each response's HEADERS and DATA
// apart; gathering the writes of all streams saves most of the TLS records and system calls.
type http2Conn struct {
	shared *shared
	client *client
	// readMu is held during a read, which net/http may leave running when it closes.
	readMu sync.Mutex
	ended  bool

	mu      sync.Mutex
	changed sync.Cond
	block   *socket.Block
	pending []byte
	closed  bool
	err     error
	// streams counts the requests under way, and uploads those that may fill the receive window. Both change under mu.
	streams atomic.Int32
	uploads int

	// resetAllowance is the allowance for streams that end before their response does. Once it is spent, the connection is retired.
	resetAllowance *rate.Limiter
	// goAwayForced means that an abandoned stream has been used to send the GOAWAY.
	tooManyResets, goAwayForced atomic.Bool
}

// serveHTTP2 makes the connection's own goroutine its writer.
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
	h.ended = true
}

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
		runtime.Gosched() // Whatever else is ready to write gets in first.
		h.mu.Lock()
		block, batch := h.block, h.pending
		h.block, h.pending = nil, nil
		if h.streams.Load() > 0 {
			h.client.watch.Touch()
		}
		h.changed.Broadcast()
		h.mu.Unlock()

		// No stream's timeout can free a connection whose client has stopped reading.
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
			h.block, h.pending, h.err = nil, nil, err
			h.changed.Broadcast()
			return
		}
	}
}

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

// isCongested reports whether a small write might have to wait.
func (h *http2Conn) isCongested() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.pending) > socket.MaxBuffered/2
}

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
	if h.ended {
		return 0, net.ErrClosed
	}
	return h.client.conn.Read(into)
}

// Close lets what is pending go out first.
func (h *http2Conn) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	h.changed.Broadcast()
	return nil
}

func (h *http2Conn) LocalAddr() net.Addr  { return h.client.conn.LocalAddr() }
func (h *http2Conn) RemoteAddr() net.Addr { return h.client.conn.RemoteAddr() }

// The deadlines are the watch's, and net/http may not clear them.
func (*http2Conn) SetDeadline(time.Time) error      { return nil }
func (*http2Conn) SetReadDeadline(time.Time) error  { return nil }
func (*http2Conn) SetWriteDeadline(time.Time) error { return nil }

// beginStream reserves a stream's memory. The receive window is the connection's, so uploads pay for it once.
func (h *http2Conn) beginStream(upload bool) (admitted bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	cost := int64(goroutineCost)
	if upload && h.uploads == 0 {
		cost += h.windowCost()
	}
	if !h.shared.reserve(cost) {
		return false
	}
	if upload {
		h.uploads++
	}
	if h.streams.Add(1) == 1 {
		h.client.watch.EnterPhase(timeout.Streaming, timeout.Forever)
	}
	return true
}

func (h *http2Conn) endStream(upload bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.shared.budget.Return(goroutineCost)
	if upload {
		if h.uploads--; h.uploads == 0 {
			h.shared.budget.Return(h.windowCost())
		}
	}
	if h.streams.Add(-1) == 0 {
		h.markIdle()
	}
}

// windowCost is one stream's window. A connection's is two, but few have two uploads stuck at once.
func (h *http2Conn) windowCost() int64 { return int64(h.shared.http2Window) }

// markIdle leaves net/http the time to say goodbye first.
func (h *http2Conn) markIdle() {
	h.client.watch.EnterPhase(timeout.IdleGraceful, h.shared.timeouts.Idle+lingerTimeout)
}
