package nginx

import (
	"bytes"
	"context"
	"io"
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

func (a *accessLog) add(line []byte) {
	const maxBacklog = 512 << 10
	if a.size.Load() > maxBacklog || len(a.backlog) == cap(a.backlog) {
		a.dropped.Add(1)
		return
	}
	a.size.Add(int64(len(line)))
	a.backlog <- bytes.Clone(line)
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
