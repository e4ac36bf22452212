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
	maxLogBacklog = 512 << 10
	// maxLoggedText keeps a client from filling the log with its path.
	maxLoggedText = 1024
)

// accessLog writes JSON lines in the background. It drops lines rather than let a slow reader hold up requests.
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

// Write takes one line.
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

func (a *accessLog) run(ctx context.Context) {
	const batching = 5 * time.Millisecond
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
			_, _ = a.out.Write(lines) // There is nowhere else to say so.
		}
	}
}

func truncate(text string) string { return text[:min(len(text), maxLoggedText)] }

// errorAttr is left out of the line if there is no error.
func errorAttr(err error) slog.Attr {
	if err == nil {
		return slog.Attr{}
	}
	return slog.String("error", err.Error())
}

// logRequest leaves out the query, which often holds tokens.
func (x *exchange) logRequest(took time.Duration) {
	t := x.stats()
	x.shared.accessLog.LogAttrs(context.Background(), slog.LevelInfo, "request",
		slog.String("id", x.RequestID), slog.String("client", x.Subject.Client.String()),
		slog.String("listener", x.conn.listener.Load().Name),
		slog.String("protocol", string(x.request.Version)), slog.String("method", truncate(x.request.Method)),
		slog.String("host", truncate(x.host)), slog.String("path", truncate(x.path)), slog.String("userAgent", truncate(x.request.Header.Get("User-Agent"))),
		slog.Int("status", x.status), slog.Int64("bytesSent", x.sent), slog.Float64("seconds", took.Seconds()),
		slog.String("route", t.route), slog.String("source", t.source), slog.String("endpoint", x.endpoint), errorAttr(x.err))
}

// streamRecord is what became of a TCP connection or a UDP session.
type streamRecord struct {
	began    time.Time
	endpoint string
	sent     int64
	err      error
}

func (l *listener) logStream(t *routeStats, ends stream.ConnAddrs, record streamRecord) {
	if !l.shared.table.Load().AccessLog {
		return
	}
	l.shared.accessLog.LogAttrs(context.Background(), slog.LevelInfo, "stream",
		slog.String("client", ends.Client.Addr().String()), slog.String("listener", l.settings.Load().Name),
		slog.Int64("bytesSent", record.sent), slog.Float64("seconds", time.Since(record.began).Seconds()),
		slog.String("route", t.route), slog.String("source", t.source), slog.String("endpoint", record.endpoint), errorAttr(record.err))
}
