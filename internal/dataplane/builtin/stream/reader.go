package stream

import (
	"io"
	"net/http"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/routing/message"
)

// ReaderBody adapts a request or response body of net/http to message.Body. Its owner must call Free.
type ReaderBody struct {
	Reader io.ReadCloser
	// Trailers points to the field that net/http fills in when the body ends.
	Trailers *http.Header
	Buffers  *socket.Buffers

	block    *socket.Block
	nextSize int
}

// Next implements message.Body. If wait is false it returns nothing, because an io.Reader cannot say whether a read
// would block.
func (b *ReaderBody) Next(wait bool) ([]byte, error) {
	if !wait {
		return nil, nil
	}
	b.Free()
	b.block = b.Buffers.GetOrSmallest(b.nextSize)
	count, err := b.Reader.Read(b.block.Bytes)
	b.nextSize = socket.NextSize(len(b.block.Bytes), count)
	return b.block.Bytes[:count], err
}

// Trailer implements message.Body.
func (b *ReaderBody) Trailer() message.Header {
	var trailer message.Header
	trailer.AddMap(*b.Trailers)
	return trailer.AsTrailer()
}

// Abort implements message.Body.
func (b *ReaderBody) Abort() { _ = b.Reader.Close() }

// Free gives the read buffer back to the pool.
func (b *ReaderBody) Free() {
	b.Buffers.Return(b.block)
	b.block = nil
}
