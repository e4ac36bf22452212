// Package stream copies the bytes that the proxy does not parse: bodies, tunnels and TCP connections.
// It also reads what can come first on a connection: a PROXY protocol header and a TLS ClientHello.
//
// Packages builtin and upstream call it. Start in relay.go.
//
// A body is read in pieces, one for each call of Next, and a sink is what the pieces are written to. A tunnel copies
// bytes both ways between two connections. A watch (package timeout) ends a copy that makes no progress.
package stream

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing/message"
)

// BulkSize is the size above which a body can fill the kernel's socket buffers.
const BulkSize = 16 << 10

// SourceError wraps an error from reading a body, to tell it apart from an error from writing the body.
type SourceError struct{ Err error }

func (e *SourceError) Error() string { return e.Err.Error() }

func (e *SourceError) Unwrap() error { return e.Err }

// ByteCounts has the bytes that were received from clients and sent to them. The counts grow while a copy runs, so that
// a long download or connection shows as a steady rate.
type ByteCounts struct{ Received, Sent atomic.Uint64 }

// Relay copies a body to a sink, reports progress to the watch, and returns the number of bytes copied.
// It flushes the sink before it waits for more input. It calls the sink's End only if the whole body arrived.
// It adds the size of each piece to total, unless total is nil.
func Relay(to message.Sink, from message.Body, w *timeout.Watch, total *atomic.Uint64) (count int64, err error) {
	for wait := false; ; {
		piece, readErr := from.Next(wait)
		ended := readErr == io.EOF //nolint:errorlint // A wrapped EOF is a body that was cut short.
		if readErr != nil && !ended {
			return count, &SourceError{readErr}
		}
		count += int64(len(piece))
		if count > BulkSize {
			// If this write blocks, the kernel's buffers are full, and the watch counts them as used memory.
			w.BeginBulkWrite()
		}
		if len(piece) > 0 {
			w.Touch()
			if total != nil {
				total.Add(uint64(len(piece)))
			}
			err = to.Put(piece)
		}
		// If nothing had arrived, flush below, and let the next read block.
		wait = len(piece) == 0
		if err == nil && ended {
			err = to.End(from.Trailer())
		} else if err == nil && wait {
			err = to.Flush()
		}
		if count > BulkSize {
			w.EndBulkWrite()
		}
		if err != nil || ended {
			return count, err
		}
	}
}

// RelayBothWays copies bytes between a client and a backend until both have finished sending, or one fails.
// It returns the number of bytes sent to the client.
func RelayBothWays(client, backend *socket.Conn, w *timeout.Watch, counts *ByteCounts) (sent int64, err error) {
	relay := func(to, from *socket.Conn, total *atomic.Uint64) (int64, error) {
		count, err := Relay(tunnelEnd{to}, tunnelEnd{from}, w, total)
		// After a failed read, the reset tells the other peer that its data is incomplete. A failed write needs no reset:
		// the opposite direction delivers what the broken peer had already sent, and then its read fails too.
		if _, readFailed := errors.AsType[*SourceError](err); readFailed {
			_ = to.Flush()
			to.Reset()
		}
		return count, err
	}
	var toBackend sync.WaitGroup
	var toBackendErr error
	toBackend.Go(func() { _, toBackendErr = relay(backend, client, &counts.Received) })
	sent, err = relay(client, backend, &counts.Sent)
	toBackend.Wait()
	return sent, errors.Join(err, toBackendErr)
}

// tunnelEnd adapts one end of a tunnel to both message.Body and message.Sink.
type tunnelEnd struct{ *socket.Conn }

func (s tunnelEnd) Next(wait bool) ([]byte, error) {
	if wait && len(s.Buffered()) == 0 {
		if err := s.Fill(); err != nil {
			return nil, err
		}
	}
	piece := s.Buffered()
	s.Discard(len(piece))
	return piece, nil
}

func (tunnelEnd) Trailer() message.Header { return nil }

func (s tunnelEnd) Abort() { s.AbortRead() }

// End flushes the connection and closes its writing half.
func (s tunnelEnd) End(message.Header) error {
	if err := s.Flush(); err != nil {
		return err
	}
	_ = s.CloseWrite() // If the peer has gone, the bytes that it sent earlier must still be delivered.
	return nil
}
