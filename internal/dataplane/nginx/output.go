package nginx

import (
	"bytes"
	"context"
	"io"
	"slices"
	"sync/atomic"
)

// accessLog queues nginx's access log lines for output. It drops lines when the reader is slow, because a blocked write
// would stall nginx.
type accessLog struct {
	backlog chan []byte
	// size is the number of bytes in backlog.
	size    atomic.Int64
	dropped atomic.Uint64
}

// add queues a line, which has the ID of its worker process before and after the JSON.
//
// A full pipe can mix the long lines of two workers. The start of one team's line could then end with another team's
// source, so a line is dropped unless both of its ends are from the same worker.
func (a *accessLog) add(line []byte) {
	const maxBacklog, digits = 512 << 10, "0123456789"
	line = bytes.TrimSuffix(line, []byte("\n"))
	worker := line[:len(line)-len(bytes.TrimLeft(line, digits))]
	object, isWhole := bytes.CutSuffix(line[len(worker):], worker)
	isWhole = isWhole && len(worker) > 0 && bytes.HasPrefix(object, []byte("{")) && bytes.HasSuffix(object, []byte("}"))
	if !isWhole || a.size.Load() > maxBacklog || len(a.backlog) == cap(a.backlog) {
		a.dropped.Add(1)
		return
	}
	line = slices.Concat(object, []byte("\n"))
	a.size.Add(int64(len(line)))
	a.backlog <- line
}

// run writes the queued lines until ctx has ended and the queue is empty.
func (a *accessLog) run(ctx context.Context, to io.Writer) {
	for ctx.Err() == nil || len(a.backlog) > 0 {
		select {
		case line := <-a.backlog:
			_, _ = to.Write(line) // There is nowhere to report a failure.
			a.size.Add(-int64(len(line)))
		case <-ctx.Done():
		}
	}
}
