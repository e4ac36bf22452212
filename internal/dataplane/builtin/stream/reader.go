package stream

import (
	"io"
	"net/http"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/routing/message"
)

// ReaderBody is one of net/http's bodies as a message.Body.
type ReaderBody struct {
	Reader io.ReadCloser
	// Trailers is where net/http puts them at the end.
	Trailers *http.Header
	Buffers  *socket.Buffers

	block    *socket.Block
	nextSize int
}

// Next implements message.Body. A reader cannot tell what is at hand.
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

// Free returns the buffer.
func (b *ReaderBody) Free() {
	b.Buffers.Return(b.block)
	b.block = nil
}
