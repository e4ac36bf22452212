package http1

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/routing/message"
)

// ReadRequest reads a request's first line and header fields into *request, which must be empty. A malformed or
// unsupported request gives a *message.Refusal.
func ReadRequest(source Source, request *message.Request) error {
	head, err := readHead(source, MaxRequestHead)
	if err != nil {
		return err
	}
	text := headLines{rest: head}
	line, err := text.next()
	if err != nil {
		return err
	}
	method, rest, _ := strings.Cut(line, " ")
	target, version, _ := strings.Cut(rest, " ")
	request.Version = message.Version(version)
	switch {
	case request.Version == message.HTTP11 || request.Version == message.HTTP10:
	// The text has the form of a version, such as HTTP/2.0, so the line is well formed.
	case len(version) == len(message.HTTP11) && strings.HasPrefix(version, "HTTP/"):
		return &message.Refusal{Status: http.StatusHTTPVersionNotSupported, Why: "the HTTP version is not 1.0 or 1.1"}
	default:
		return message.Malformed("the first line is not a method, a target and a version")
	}
	var h hopFields
	if err := text.parseFields(&request.Header, &h); err != nil {
		return err
	}
	if err := h.checkFraming(request.Version); err != nil {
		return err
	}
	isHTTP11 := request.Version == message.HTTP11
	switch {
	case h.lengthCount > 1:
		return message.Malformed("Content-Length is repeated")
	case h.hostCount > 1 || h.hostCount == 0 && isHTTP11:
		return message.Malformed("the Host header is missing or repeated")
	case h.expect != "" && !equalFoldASCII(h.expect, "100-continue"):
		return &message.Refusal{Status: http.StatusExpectationFailed, Why: "Expect has a value other than 100-continue"}
	}
	request.Length = h.length
	request.StatesLength = h.lengthCount > 0
	if h.chunked {
		request.Length = message.UnknownLength
	}
	request.Close = h.closesConnection(request.Version)
	request.AcceptsTrailers = h.acceptsTrailers
	request.ExpectsContinue = h.expect != "" && isHTTP11 && request.Length != 0
	wantsUpgrade := h.upgrading && isHTTP11 && request.Length == 0
	// An upgrade to HTTP/2 is ignored, because its tunnel would carry requests that no route or filter had seen.
	if wantsUpgrade && !strings.Contains(strings.ToLower(h.upgrade), "h2") {
		request.Upgrade = h.upgrade
	}
	return request.SetTarget(method, h.host, target)
}

// AppendRequest appends a request's head to out, as HTTP/1.1. If closeAfter is true, the head asks the backend to close
// the connection after its response, unless the request is an upgrade.
func AppendRequest(out []byte, request *message.Request, host string, closeAfter bool) []byte {
	out = append(out, request.Method...)
	out = append(out, ' ')
	out = append(out, request.Path...)
	out = append(out, request.Query...)
	out = append(out, " HTTP/1.1\r\n"...)
	out = appendField(out, "Host", host)
	out = appendFields(out, request.Header)
	if request.Length == message.UnknownLength {
		out = append(out, "Transfer-Encoding: chunked\r\n"...)
	} else if request.Length > 0 || request.StatesLength {
		out = appendLength(out, request.Length)
	}
	if request.ExpectsContinue {
		out = append(out, "Expect: 100-continue\r\n"...)
	}
	if request.AcceptsTrailers {
		out = append(out, "TE: trailers\r\n"...)
	}
	if request.Upgrade != "" {
		out = appendUpgrade(out, request.Upgrade)
	} else if closeAfter {
		out = append(out, "Connection: close\r\n"...)
	}
	return append(out, "\r\n"...)
}

func appendField(out []byte, name, value string) []byte {
	out = append(out, name...)
	out = append(out, ": "...)
	out = append(out, value...)
	return append(out, "\r\n"...)
}

func appendFields(out []byte, header message.Header) []byte {
	for _, field := range header {
		out = appendField(out, field.Name, field.Value)
	}
	return out
}

func appendLength(out []byte, length int64) []byte {
	out = strconv.AppendInt(append(out, "Content-Length: "...), length, 10)
	return append(out, "\r\n"...)
}

func appendUpgrade(out []byte, protocol string) []byte {
	return appendField(append(out, "Connection: Upgrade\r\n"...), "Upgrade", protocol)
}
