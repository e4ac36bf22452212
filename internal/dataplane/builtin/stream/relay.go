// Package stream moves bytes that the proxy does not look into, bodies and tunnels,
// and reads what may come before them: a PROXY header and a TLS hello.
package stream

import (
	"errors"
	"io"
	"sync"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing/message"
)

// BulkSize is the size beyond which a body can fill the kernel's buffers.
const BulkSize = 16 << 10

// SourceError is the failure of the side that sends.
type SourceError struct{ Err error }

func (e *SourceError) Error() string { return e.Err.Error() }

func (e *SourceError) Unwrap() error { return e.Err }

// Relay passes a body on and counts its bytes. It holds nothing back while it waits, and ends the sink only if the body was whole.
func Relay(to message.Sink, from message.Body, w *timeout.Watch) (count int64, err error) {
	for wait := false; ; {
		piece, readErr := from.Next(wait)
		ended := readErr == io.EOF //nolint:errorlint // A wrapped EOF is a body that was cut short.
		if readErr != nil && !ended {
			return count, &SourceError{readErr}
		}
		count += int64(len(piece))
		if count > BulkSize {
			w.BeginBulkWrite()
		}
		if len(piece) > 0 {
			w.Touch()
			err = to.Put(piece)
		}
		if wait = len(piece) == 0; err == nil && ended {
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

// RelayBothWays carries bytes both ways until both sides have finished or one fails, and counts those sent to the client.
func RelayBothWays(client, backend *socket.Conn, w *timeout.Watch) (sent int64, err error) {
	carry := func(to, from *socket.Conn) (int64, error) {
		count, err := Relay(tunnelEnd{to}, tunnelEnd{from}, w)
		// If it was the write that failed, the other direction delivers what that peer had sent, and then fails too.
		if _, broke := errors.AsType[*SourceError](err); broke {
			_ = to.Flush()
			to.Reset()
		}
		return count, err
	}
	var upward sync.WaitGroup
	var upwardErr error
	upward.Go(func() { _, upwardErr = carry(backend, client) })
	sent, err = carry(client, backend)
	upward.Wait()
	return sent, errors.Join(err, upwardErr)
}

// tunnelEnd is one end of a tunnel, as a body and as a sink.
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

func (s tunnelEnd) End(message.Header) error {
	if err := s.Flush(); err != nil {
		return err
	}
	_ = s.CloseWrite() // If the peer has gone, what it sent before is still worth delivering.
	return nil
}
