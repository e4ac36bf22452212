package builtin

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
)

const (
	// maxLogBacklog is how many bytes may wait to be written. Further lines are dropped.
	maxLogBacklog = 512 << 10
	// maxLoggedText limits each value that comes from a request, so that a client cannot fill the log with a long path.
	maxLoggedText = 1024
)

// accessLog writes JSON lines in the background. If the output is too slow, it drops lines instead of delaying requests.
type accessLog struct {
	*slog.Logger
	out     io.Writer
	wake    chan struct{}
	dropped atomic.Uint64

	mu      sync.Mutex
	backlog []byte
}

func newAccessLog(out io.Writer) *accessLog {
	a := &accessLog{out: out, wake: make(chan struct{}, 1)}
	a.Logger = slog.New(slog.NewJSONHandler(a, nil))
	return a
}

// Write queues one line, or drops it if the backlog is full. The slog handler calls it.
func (a *accessLog) Write(line []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.backlog)+len(line) > maxLogBacklog {
		a.dropped.Add(1)
		return len(line), nil
	}
	a.backlog = append(a.backlog, line...)
	select {
	case a.wake <- struct{}{}:
	default:
	}
	return len(line), nil
}

// run writes the queued lines in batches. When ctx ends, it writes what is left and returns.
func (a *accessLog) run(ctx context.Context) {
	const batching = 5 * time.Millisecond // More lines can arrive in this time, and share one write.
	var lines []byte
	for ended := false; !ended; {
		select {
		case <-a.wake:
			time.Sleep(batching)
		case <-ctx.Done():
			ended = true
		}
		a.mu.Lock()
		lines, a.backlog = a.backlog, lines[:0]
		a.mu.Unlock()
		if len(lines) > 0 {
			_, _ = a.out.Write(lines) // There is nowhere to report a failure to log.
		}
	}
}

func truncate(text string) string { return text[:min(len(text), maxLoggedText)] }

// errorAttr returns the "error" attribute. For a nil error it returns an empty attribute, which slog leaves out.
func errorAttr(err error) slog.Attr {
	if err == nil {
		return slog.Attr{}
	}
	return slog.String("error", err.Error())
}

// logRequest writes the request's line to the access log. It leaves out the query, which often contains tokens.
func (x *exchange) logRequest(took time.Duration) {
	stats := x.stats()
	x.shared.accessLog.LogAttrs(context.Background(), slog.LevelInfo, "request",
		slog.String("id", x.RequestID),
		slog.String("client", x.Context.Client.String()),
		slog.String("listener", x.conn.listener.Load().Name),
		slog.String("protocol", string(x.request.Version)),
		slog.String("method", truncate(x.request.Method)),
		slog.String("host", truncate(x.host)),
		slog.String("path", truncate(x.path)),
		slog.String("userAgent", truncate(x.request.Header.Get("User-Agent"))),
		slog.Int("status", x.status),
		slog.Int64("bytesSent", x.sent),
		slog.Float64("seconds", took.Seconds()),
		slog.String("route", stats.route),
		slog.String("source", stats.source),
		slog.String("endpoint", x.endpoint),
		errorAttr(x.err))
}

// streamRecord is what the access log says about a TCP connection or a UDP session.
type streamRecord struct {
	began    time.Time
	endpoint string
	sent     int64
	err      error
}

// logStream writes a line for a finished TCP connection or UDP session, if the access log is on.
func (l *listener) logStream(stats *routeStats, addrs stream.ConnAddrs, record streamRecord) {
	if !l.shared.table.Load().AccessLog {
		return
	}
	l.shared.accessLog.LogAttrs(context.Background(), slog.LevelInfo, "stream",
		slog.String("client", addrs.Client.Addr().String()),
		slog.String("listener", l.settings.Load().Name),
		slog.Int64("bytesSent", record.sent),
		slog.Float64("seconds", time.Since(record.began).Seconds()),
		slog.String("route", stats.route),
		slog.String("source", stats.source),
		slog.String("endpoint", record.endpoint),
		errorAttr(record.err))
}
