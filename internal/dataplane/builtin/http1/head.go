// Package http1 reads and writes HTTP/1.0 and 1.1. It refuses every message that two
// readers could frame differently, and what it writes is always framed anew.
package http1

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/routing/message"
)

// Limits on a head.
const (
	MaxRequestHead  = 32 << 10
	MaxResponseHead = 64 << 10
	MaxFields       = 256
)

// Source is buffered input.
type Source interface {
	Buffered() []byte
	Discard(count int)
	// Fill waits for more bytes, and keeps those that are buffered.
	Fill() error
	// AbortRead makes Fill fail.
	AbortRead()
}

// readHead takes the lines up to an empty one. They become one string, of which every field is a part.
func readHead(source Source, limit int) (string, error) {
	for lineStart, searched := 0, 0; ; {
		buffered := source.Buffered()
		buffered = buffered[:min(len(buffered), limit)]
		for {
			found := bytes.IndexByte(buffered[searched:], '\n')
			if found < 0 {
				break
			}
			searched += found + 1
			if length := searched - lineStart; length == 1 || length == 2 && buffered[lineStart] == '\r' {
				head := string(buffered[:searched])
				source.Discard(searched)
				return head, nil
			}
			lineStart = searched
		}
		if searched = len(buffered); searched == limit {
			return "", headTooLarge("the head is over " + strconv.Itoa(limit) + " bytes")
		}
		if err := source.Fill(); err != nil {
			if searched > 0 {
				err = asUnexpectedEOF(err)
			}
			return "", err
		}
	}
}

func asUnexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func headTooLarge(why string) error {
	return &message.Refusal{Status: http.StatusRequestHeaderFieldsTooLarge, Why: why}
}

// headLines walks the result of readHead.
type headLines struct {
	rest string
	// lenient lets a bare line feed end a line, as the responses of small devices do.
	lenient bool
}

func (l *headLines) next() (string, error) {
	end := strings.IndexByte(l.rest, '\n')
	line := l.rest[:end]
	l.rest = l.rest[end+1:]
	line, proper := strings.CutSuffix(line, "\r")
	if !proper && !l.lenient {
		return "", message.Malformed("a line ends in a bare line feed")
	}
	return line, nil
}

// hopFields is what a head's fields say about this connection and this message's framing.
type hopFields struct {
	hostCount, lengthCount, encodingCount int
	host, expect, upgrade                 string
	length                                int64
	lengthText                            string
	chunked, acceptsTrailers              bool
	close, keepAlive                      bool
	upgrading                             bool
	// namedFields are further fields that Connection declares to be for this hop only.
	namedFields []string
}

// parseFields adds the end-to-end fields to a header, and sums up the others.
func (l *headLines) parseFields(header *message.Header, h *hopFields) error {
	for count := 0; ; count++ {
		line, err := l.next()
		if err != nil {
			return err
		}
		if line == "" {
			break
		}
		colon := strings.IndexByte(line, ':')
		if colon < 0 || !httpguts.ValidHeaderFieldName(line[:colon]) {
			return message.Malformed("a header line is folded, or does not begin with a name and a colon")
		}
		name, value := line[:colon], message.TrimSpace(line[colon+1:])
		switch role := message.RoleOf(name); {
		case count == MaxFields:
			return headTooLarge("the head has over " + strconv.Itoa(MaxFields) + " fields")
		case !httpguts.ValidHeaderFieldValue(value):
			return message.Malformed("a header's value holds a control character")
		case role == message.EndToEnd:
			header.Add(name, value)
		default:
			if err := h.record(role, value); err != nil {
				return err
			}
		}
	}
	for _, name := range h.namedFields {
		*header = slices.DeleteFunc(*header, func(field message.Field) bool { return field.Is(name) })
	}
	return nil
}

func (h *hopFields) record(role message.Role, value string) error {
	switch role {
	case message.Host:
		h.host = value
		h.hostCount++
	case message.ContentLength:
		length, err := strconv.ParseUint(value, 10, 63)
		if err != nil || h.lengthCount > 0 && h.lengthText != value {
			return message.Malformed("Content-Length is not one number")
		}
		h.length, h.lengthText = int64(length), value
		h.lengthCount++
	case message.TransferEncoding:
		h.chunked = equalFoldASCII(value, "chunked")
		h.encodingCount++
	case message.Upgrade:
		h.upgrade = value
	case message.Expect:
		h.expect = value
	case message.TE:
		for token := range message.Tokens(value) {
			h.acceptsTrailers = h.acceptsTrailers || equalFoldASCII(token, "trailers")
		}
	case message.Connection:
		return h.recordConnection(value)
	}
	return nil
}

func (h *hopFields) recordConnection(value string) error {
	const maxNamed = 16
	for token := range message.Tokens(value) {
		switch {
		case equalFoldASCII(token, "keep-alive"):
			h.keepAlive = true
		case equalFoldASCII(token, "close"):
			h.close = true
		case equalFoldASCII(token, "upgrade"):
			h.upgrading = true
		case len(h.namedFields) == maxNamed:
			return message.Malformed("Connection names too many headers")
		default:
			h.namedFields = append(h.namedFields, token)
		}
	}
	return nil
}

func (h *hopFields) checkFraming(version message.Version) error {
	switch {
	case h.encodingCount == 0:
		return nil
	case h.lengthCount > 0:
		return message.Malformed("both Transfer-Encoding and Content-Length are set")
	case version == message.HTTP10:
		return message.Malformed("HTTP/1.0 has no Transfer-Encoding")
	case h.encodingCount > 1 || !h.chunked:
		return &message.Refusal{Status: http.StatusNotImplemented, Why: "Transfer-Encoding is other than chunked, once"}
	}
	return nil
}

func (h *hopFields) closesConnection(version message.Version) bool {
	return h.close || version == message.HTTP10 && !h.keepAlive
}

// equalFoldASCII compares as ASCII. The lengths differ where Unicode would fold another letter, such as the Kelvin sign, to k.
func equalFoldASCII(text, word string) bool { return message.Field{Name: text}.Is(word) }
