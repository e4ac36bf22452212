package http1

import (
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/routing/message"
)

// ReadResponse reads a head into response, replacing its contents. It reuses the memory of the response's header.
func ReadResponse(source Source, response *message.Response) error {
	*response = message.Response{Header: response.Header.Emptied(), Length: message.UnknownLength}
	head, err := readHead(source, MaxResponseHead)
	if err != nil {
		return err
	}
	text := headLines{rest: head, lenient: true}
	line, err := text.next()
	if err != nil {
		return err
	}
	protocol, rest, _ := strings.Cut(line, " ")
	code, reason, _ := strings.Cut(rest, " ")
	version := message.Version(protocol)
	status, err := strconv.ParseUint(code, 10, 16)
	validVersion := version == message.HTTP11 || version == message.HTTP10
	validStatus := err == nil && len(code) == 3 && status >= 100
	if !validVersion || !validStatus || !httpguts.ValidHeaderFieldValue(reason) {
		return message.Malformed("the first line is not an HTTP/1 status line")
	}
	var h hopFields
	if err := text.parseFields(&response.Header, &h); err != nil {
		return err
	}
	if err := h.checkFraming(version); err != nil {
		return err
	}
	response.Status, response.Reason = int(status), reason
	response.Chunked = h.chunked
	response.Close = h.closesConnection(version)
	response.Upgrade = h.upgrade
	if h.lengthCount > 0 {
		response.Length = h.length
	}
	return nil
}

// AppendResponse appends a response's head to out, for a client that uses the given HTTP version.
func AppendResponse(out []byte, response *message.Response, client message.Version) []byte {
	out = strconv.AppendInt(append(out, "HTTP/1.1 "...), int64(response.Status), 10)
	out = append(out, ' ')
	if response.Reason != "" {
		out = append(out, response.Reason...)
	} else {
		out = append(out, http.StatusText(response.Status)...)
	}
	out = appendFields(append(out, "\r\n"...), response.Header)
	if response.Status == http.StatusSwitchingProtocols {
		out = appendUpgrade(out, response.Upgrade)
	}
	if response.Status < http.StatusOK {
		return append(out, "\r\n"...)
	}
	if response.Chunked {
		out = append(out, "Transfer-Encoding: chunked\r\n"...)
	} else if response.Length != message.UnknownLength && response.Status != http.StatusNoContent {
		out = appendLength(out, response.Length)
	}
	if response.Close {
		out = append(out, "Connection: close\r\n"...)
	} else if client == message.HTTP10 {
		out = append(out, "Connection: keep-alive\r\n"...)
	}
	return append(out, "\r\n"...)
}
