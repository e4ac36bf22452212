package http1

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/berth-lb/berth/internal/routing/message"
)

// This file reads the body of a request or response, one piece at a time. A piece is as much of the content as has
// arrived. "Framing" is what marks the end of a body: a Content-Length, chunks, or the closing of the connection.

// Limits on a chunked body's framing.
const (
	maxChunkLine = 512
	maxTrailer   = 8 << 10
)

// bodyState is the part of a body that the parser expects next.
type bodyState uint8

const (
	inContent bodyState = iota
	atChunkSize
	atChunkEnd
	atTrailer
)

// Body reads a message's body and removes its chunked framing, if any. It implements message.Body.
type Body struct {
	source Source
	state  bodyState
	// remaining counts the unread bytes of the current chunk, or of the whole body if that is not chunked.
	remaining           int64
	chunked, untilClose bool
	trailer             message.Header
	ended               atomic.Bool
}

// Begin resets the Body to read a new message. A body that has neither a length nor chunks lasts until the connection closes.
func (b *Body) Begin(source Source, length int64, chunked bool) {
	*b = Body{source: source, remaining: length, chunked: chunked}
	if chunked {
		b.state = atChunkSize
	} else if length == message.UnknownLength {
		b.remaining = math.MaxInt64
		b.untilClose = true
	}
}

// HasEnded reports whether the whole body was read, so that the source is at the start of the next message.
// Any goroutine may call it.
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

// parseBuffered parses the next part of the body from the bytes that have arrived, and returns any content that it
// found. advanced is true if it finished a part, so that another call may find more without waiting.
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
			return nil, false, message.Malformed("a chunk is longer than its stated size")
		}
		b.source.Discard(2)
		b.state = atChunkSize
		return nil, true, nil
	case atTrailer:
		// Reading trailer fields can block. Only an empty trailer is known to be complete.
		if !wait && !bytes.HasPrefix(buffered, []byte("\r\n")) {
			return nil, false, nil
		}
		return nil, false, b.readTrailer()
	}
	piece = buffered[:min(int64(len(buffered)), b.remaining)]
	b.source.Discard(len(piece))
	b.remaining -= int64(len(piece))
	if b.remaining > 0 {
		return piece, false, nil
	}
	if b.chunked {
		b.state = atChunkEnd
		return piece, true, nil
	}
	b.ended.Store(true)
	return piece, false, io.EOF
}

// readChunkSize parses the line that starts a chunk. It does not advance until the whole line has arrived.
func (b *Body) readChunkSize(buffered []byte) (advanced bool, err error) {
	end := bytes.IndexByte(buffered[:min(len(buffered), maxChunkLine)], '\n')
	if end < 0 && len(buffered) < maxChunkLine {
		return false, nil
	}
	if end < 1 || buffered[end-1] != '\r' {
		return false, message.Malformed("a chunk's size line is too long, or ends in a bare line feed")
	}
	digits, extension, _ := bytes.Cut(bytes.TrimRight(buffered[:end-1], " \t"), []byte(";"))
	// 63 bits fit in an int64. The limit of 16 digits refuses a long run of leading zeros.
	size, err := strconv.ParseUint(string(digits), 16, 63)
	if err != nil || len(digits) > 16 {
		return false, message.Malformed("a chunk's size is not a hexadecimal number")
	}
	if bytes.ContainsFunc(extension, isControlCharacter) {
		return false, message.Malformed("a chunk's extension has a control character")
	}
	b.source.Discard(end + 1)
	b.remaining = int64(size)
	b.state = inContent
	if size == 0 {
		b.state = atTrailer
	}
	return true, nil
}

func isControlCharacter(c rune) bool { return c < ' ' && c != '\t' }

// readTrailer reads the fields after the last chunk. On success it returns io.EOF, because the body has ended.
func (b *Body) readTrailer() error {
	head, err := readHead(b.source, maxTrailer)
	if err != nil {
		return trailerError(asUnexpectedEOF(err))
	}
	text := headLines{rest: head}
	if err := text.parseFields(&b.trailer, &hopFields{}); err != nil { // A trailer's hop-by-hop fields are dropped.
		return trailerError(err)
	}
	b.trailer = b.trailer.AsTrailer()
	b.ended.Store(true)
	return io.EOF
}

// trailerError rewords an error about the size of a head, because a trailer is parsed by the same code.
func trailerError(err error) error {
	if refusal, ok := errors.AsType[*message.Refusal](err); ok && refusal.Status == http.StatusRequestHeaderFieldsTooLarge {
		return headTooLarge(fmt.Sprintf("the trailer is over %d bytes, or has over %d fields", maxTrailer, MaxFields))
	}
	return err
}
