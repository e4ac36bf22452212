package http1

import (
	"bytes"
	"errors"
	"io"
	"math"
	"strconv"
	"sync/atomic"

	"github.com/berth-lb/berth/internal/routing/message"
)

// Limits on a chunked body's framing.
const (
	maxChunkLine = 512
	maxTrailer   = 8 << 10
)

// bodyState is what comes next in a body.
type bodyState uint8

const (
	inContent bodyState = iota
	atChunkSize
	atChunkEnd
	atTrailer
)

// Body reads a body and takes off its framing.
type Body struct {
	source              Source
	state               bodyState
	remaining           int64
	chunked, untilClose bool
	trailer             message.Header
	ended               atomic.Bool
}

// Begin readies the body for a message. One of unknown length that is not chunked lasts until the connection closes.
func (b *Body) Begin(source Source, length int64, chunked bool) {
	*b = Body{source: source, remaining: length, chunked: chunked}
	if chunked {
		b.state = atChunkSize
	} else if length == message.UnknownLength {
		b.remaining, b.untilClose = math.MaxInt64, true
	}
}

// HasEnded reports whether the source is at the start of the next message. Any goroutine may ask.
func (b *Body) HasEnded() bool { return b.ended.Load() }

// Trailer implements message.Body.
func (b *Body) Trailer() message.Header { return b.trailer }

// Abort implements message.Body.
func (b *Body) Abort() { b.source.AbortRead() }

// Next implements message.Body.
func (b *Body) Next(wait bool) ([]byte, error) {
	for {
		piece, advanced, err := b.parseBuffered(wait)
		switch {
		case len(piece) > 0 || err != nil:
			return piece, err
		case advanced:
			continue
		case !wait:
			return nil, nil
		}
		if err := b.source.Fill(); b.untilClose && errors.Is(err, io.EOF) {
			return nil, io.EOF
		} else if err != nil {
			return nil, asUnexpectedEOF(err)
		}
	}
}

func (b *Body) parseBuffered(wait bool) (piece []byte, advanced bool, err error) {
	buffered := b.source.Buffered()
	switch b.state {
	case atChunkSize:
		advanced, err = b.readChunkSize(buffered)
		return nil, advanced, err
	case atChunkEnd:
		if len(buffered) < 2 {
			return nil, false, nil
		}
		if string(buffered[:2]) != "\r\n" {
			return nil, false, message.Malformed("a chunk is longer than it said")
		}
		b.source.Discard(2)
		b.state = atChunkSize
		return nil, true, nil
	case atTrailer:
		if !wait && !bytes.HasPrefix(buffered, []byte("\r\n")) {
			return nil, false, nil
		}
		return nil, false, b.readTrailer()
	}
	piece = buffered[:min(int64(len(buffered)), b.remaining)]
	b.source.Discard(len(piece))
	if b.remaining -= int64(len(piece)); b.remaining > 0 {
		return piece, false, nil
	}
	if b.chunked {
		b.state = atChunkEnd
		return piece, true, nil
	}
	b.ended.Store(true)
	return piece, false, io.EOF
}

func (b *Body) readChunkSize(buffered []byte) (advanced bool, err error) {
	end := bytes.IndexByte(buffered[:min(len(buffered), maxChunkLine)], '\n')
	if end < 0 && len(buffered) < maxChunkLine {
		return false, nil
	}
	if end < 1 || buffered[end-1] != '\r' {
		return false, message.Malformed("a chunk's size line is too long, or ends in a bare line feed")
	}
	digits, extension, _ := bytes.Cut(bytes.TrimRight(buffered[:end-1], " \t"), []byte(";"))
	size, err := strconv.ParseUint(string(digits), 16, 63)
	if err != nil || len(digits) > 16 || bytes.ContainsFunc(extension, func(c rune) bool { return c < ' ' && c != '\t' }) {
		return false, message.Malformed("a chunk's size is not a hexadecimal number")
	}
	b.source.Discard(end + 1)
	if b.remaining, b.state = int64(size), inContent; size == 0 {
		b.state = atTrailer
	}
	return true, nil
}

func (b *Body) readTrailer() error {
	head, err := readHead(b.source, maxTrailer)
	if err != nil {
		return asUnexpectedEOF(err)
	}
	text := headLines{rest: head}
	if err := text.parseFields(&b.trailer, &hopFields{}); err != nil {
		return err
	}
	b.trailer = b.trailer.AsTrailer()
	b.ended.Store(true)
	return io.EOF
}
