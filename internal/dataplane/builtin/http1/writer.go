package http1

import (
	"strconv"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/routing/message"
)

// Writer frames a body. It is a message.Sink.
type Writer struct {
	Conn    *socket.Conn
	Chunked bool
}

// Put takes a piece that is not empty.
func (w *Writer) Put(piece []byte) error {
	if !w.Chunked {
		return w.Conn.Put(piece)
	}
	const framing = len("ffffffff\r\n\r\n")
	out := strconv.AppendInt(w.Conn.Reserve(len(piece)+framing), int64(len(piece)), 16)
	out = append(append(append(out, "\r\n"...), piece...), "\r\n"...)
	w.Conn.Commit(out)
	if len(out) > socket.MaxBuffered/2 {
		return w.Flush()
	}
	return nil
}

// Flush sends what is held back.
func (w *Writer) Flush() error { return w.Conn.Flush() }

// End sends the rest. Only a chunked body can carry a trailer.
func (w *Writer) End(trailer message.Header) error {
	if w.Chunked {
		out := appendFields(append(w.Conn.Reserve(0), "0\r\n"...), trailer)
		w.Conn.Commit(append(out, "\r\n"...))
	}
	return w.Flush()
}
