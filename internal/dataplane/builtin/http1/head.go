// Package http1 reads and writes HTTP/1.0 and HTTP/1.1. Package builtin uses it for clients, and package upstream for backends.
//
// To prevent request smuggling, the parser refuses every message whose end two parsers could find in different places.
// The writer never copies framing headers, and always generates its own.
//
// A "head" is a message's first line and its header fields. Start in request.go. head.go has the parsing that
// requests and responses share, body.go reads bodies, and writer.go writes them.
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

// Limits on the size of a head, in bytes, and on its number of fields.
const (
	MaxRequestHead  = 32 << 10
	MaxResponseHead = 64 << 10
	MaxFields       = 256
)

// Source is buffered input, such as a *socket.Conn.
type Source interface {
	// Buffered returns the bytes that have arrived and have not been discarded.
	Buffered() []byte
	// Discard consumes the first count buffered bytes.
	Discard(count int)
	// Fill waits for more bytes, and keeps those that are buffered.
	Fill() error
	// AbortRead makes Fill fail.
	AbortRead()
}

// readHead consumes lines up to and including the first empty line, and returns them as one string.
// Every parsed field is a substring of that string, so a head costs one allocation.
func readHead(source Source, limit int) (string, error) {
	// searched counts the bytes that have been searched for a line feed, so that no byte is searched again after a
	// Fill.
	for lineStart, searched := 0, 0; ; {
		buffered := source.Buffered()
		buffered = buffered[:min(len(buffered), limit)]
		for {
			found := bytes.IndexByte(buffered[searched:], '\n')
			if found < 0 {
				break
			}
			searched += found + 1
			length := searched - lineStart
			isEmptyLine := length == 1 || length == 2 && buffered[lineStart] == '\r'
			if isEmptyLine {
				head := string(buffered[:searched])
				source.Discard(searched)
				return head, nil
			}
			lineStart = searched
		}
		searched = len(buffered)
		if searched == limit {
			return "", headTooLarge("the first line and headers are over " + strconv.Itoa(limit) + " bytes")
		}
		if err := source.Fill(); err != nil {
			if searched > 0 {
				err = asUnexpectedEOF(err)
			}
			return "", err
		}
	}
}

// asUnexpectedEOF turns io.EOF into io.ErrUnexpectedEOF, for a connection that closed in the middle of a message.
func asUnexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func headTooLarge(why string) error {
	return &message.Refusal{Status: http.StatusRequestHeaderFieldsTooLarge, Why: why}
}

// headLines splits the result of readHead into lines.
type headLines struct {
	rest string
	// lenient allows a bare line feed to end a line. Small devices send such responses.
	lenient bool
}

// next returns the next line without its line ending.
func (l *headLines) next() (string, error) {
	end := strings.IndexByte(l.rest, '\n')
	line := l.rest[:end]
	l.rest = l.rest[end+1:]
	line, endsInCRLF := strings.CutSuffix(line, "\r")
	if !endsInCRLF && !l.lenient {
		return "", message.Malformed("a line ends in a bare line feed")
	}
	return line, nil
}

// hopFields summarises a head's Host, hop-by-hop and framing fields. Framing fields say where the body ends. The proxy
// interprets all of these fields, and never copies them to the next hop.
type hopFields struct {
	// These count the Host, Content-Length and Transfer-Encoding fields.
	hostCount, lengthCount, encodingCount int
	host, expect, upgrade                 string
	length                                int64
	// lengthText is the Content-Length as it was written. A repeated field must have exactly the same text.
	lengthText               string
	chunked, acceptsTrailers bool
	// These three are true if the Connection header has the token close, keep-alive or upgrade.
	close, keepAlive bool
	upgrading        bool
	// namedFields are the other fields that the Connection header marks as hop-by-hop.
	namedFields []string
}

// parseFields reads the remaining lines. It adds the end-to-end fields to the header, and summarises the others in hop.
func (l *headLines) parseFields(header *message.Header, hop *hopFields) error {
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
			return headTooLarge("there are over " + strconv.Itoa(MaxFields) + " headers")
		case !httpguts.ValidHeaderFieldValue(value):
			return message.Malformed("a header's value holds a control character")
		case role == message.EndToEnd:
			header.Add(name, value)
		default:
			if err := hop.record(role, value); err != nil {
				return err
			}
		}
	}
	for _, name := range hop.namedFields {
		*header = slices.DeleteFunc(*header, func(field message.Field) bool { return field.Is(name) })
	}
	return nil
}

// record stores the value of one field that is not end-to-end.
func (h *hopFields) record(role message.Role, value string) error {
	switch role {
	case message.Host:
		h.host = value
		h.hostCount++
	case message.ContentLength:
		length, err := strconv.ParseUint(value, 10, 63)
		contradictsEarlier := h.lengthCount > 0 && h.lengthText != value
		if err != nil || contradictsEarlier {
			return message.Malformed("Content-Length is not a single number")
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

// checkFraming refuses a Transfer-Encoding that is unsupported, or that leaves the end of the body ambiguous.
func (h *hopFields) checkFraming(version message.Version) error {
	switch {
	case h.encodingCount == 0:
		return nil
	case h.lengthCount > 0:
		return message.Malformed("both Transfer-Encoding and Content-Length are set")
	case version == message.HTTP10:
		return message.Malformed("Transfer-Encoding is not allowed in HTTP/1.0")
	case h.encodingCount > 1 || !h.chunked:
		return &message.Refusal{Status: http.StatusNotImplemented, Why: "Transfer-Encoding must be chunked, and must appear only once"}
	}
	return nil
}

// closesConnection reports whether the message is the last on its connection.
func (h *hopFields) closesConnection(version message.Version) bool {
	return h.close || version == message.HTTP10 && !h.keepAlive
}

// equalFoldASCII compares text with an ASCII word, ignoring case.
// Unlike strings.EqualFold, it does not take a non-ASCII letter such as the Kelvin sign for "k".
func equalFoldASCII(text, word string) bool { return message.Field{Name: text}.Is(word) }
