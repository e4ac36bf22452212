package http1

import (
	"strconv"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/routing/message"
)

// Writer writes a body to a connection, in chunks if Chunked is set. It implements message.Sink.
type Writer struct {
	Conn    *socket.Conn
	Chunked bool
}

// Put queues or sends one piece of the body. The piece must not be empty, because an empty chunk ends the body.
func (w *Writer) Put(piece []byte) error {
	if !w.Chunked {
		return w.Conn.Put(piece)
	}
	const framing = len("ffffffff\r\n\r\n")
	out := strconv.AppendInt(w.Conn.Reserve(len(piece)+framing), int64(len(piece)), 16)
	out = append(out, "\r\n"...)
	out = append(out, piece...)
	out = append(out, "\r\n"...)
	w.Conn.Commit(out)
	if len(out) > socket.MaxBuffered/2 {
		return w.Flush()
	}
	return nil
}

// Flush sends the queued bytes.
func (w *Writer) Flush() error { return w.Conn.Flush() }

// End finishes the body and sends the queued bytes. It drops the trailer unless the body is chunked.
func (w *Writer) End(trailer message.Header) error {
	if w.Chunked {
		out := appendFields(append(w.Conn.Reserve(0), "0\r\n"...), trailer)
		w.Conn.Commit(append(out, "\r\n"...))
	}
	return w.Flush()
}
