package http1

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing/message"
)

// slowSource is a Source that gets its bytes a few at a time.
type slowSource struct {
	all        []byte
	start, end int
	step       int
}

func (s *slowSource) Buffered() []byte  { return s.all[s.start:s.end] }
func (s *slowSource) Discard(count int) { s.start += count }
func (*slowSource) AbortRead()          {}

func (s *slowSource) Fill() error {
	if s.end == len(s.all) {
		return io.EOF
	}
	s.end = min(s.end+s.step, len(s.all))
	return nil
}

func readBody(source Source, length int64, chunked bool) (whole []byte, err error) {
	var body Body
	body.Begin(source, length, chunked)
	for wait := false; err == nil; wait = !wait {
		var piece []byte
		piece, err = body.Next(wait)
		whole = append(whole, piece...)
	}
	if err != io.EOF { //nolint:errorlint // A wrapped EOF is a body that was cut short.
		return nil, err
	}
	return whole, nil
}

// fuzzLimit keeps inputs under net/http's size limits for chunk lines and trailers.
// Those limits differ from ours, but do not affect framing.
const fuzzLimit = 4000

// netHTTPReader returns a reader for net/http's parser, and a function that counts the bytes that the parser has consumed.
func netHTTPReader(input []byte) (reader *bufio.Reader, consumed func() int) {
	source := bytes.NewReader(input)
	reader = bufio.NewReader(source)
	return reader, func() int { return len(input) - source.Len() - reader.Buffered() }
}

func expectFields(t *testing.T, ours message.Header, other http.Header) {
	for _, field := range ours {
		// net/http moves Trailer elsewhere.
		if !field.Is("Trailer") && !slices.Contains(other.Values(field.Name), field.Value) {
			t.Fatalf("we read %q, and net/http %q", field, other)
		}
	}
}

// declaresBadTrailer reports whether net/http refused a Trailer header that names a framing field.
// That is the only refusal of net/http's that does not concern framing.
func declaresBadTrailer(err error) bool { return strings.Contains(err.Error(), "bad trailer key") }

func FuzzRequest(f *testing.F) {
	for text := range requestCases() {
		f.Add([]byte(text+"GET /next HTTP/1.1\r\n"), uint8(len(text)))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		input = input[:min(len(input), fuzzLimit)]
		source := &slowSource{all: input, step: int(step) + 1}
		var ours message.Request
		if ReadRequest(source, &ours) != nil {
			return
		}
		body, err := readBody(source, ours.Length, ours.Length == message.UnknownLength)
		if err != nil {
			return
		}
		reader, consumed := netHTTPReader(input)
		other, err := http.ReadRequest(reader)
		if err != nil {
			if !declaresBadTrailer(err) {
				t.Fatalf("we accept what net/http refuses: %v", err)
			}
			return
		}
		otherBody, err := io.ReadAll(other.Body)
		if err != nil || !bytes.Equal(body, otherBody) || source.start != consumed() {
			t.Fatalf("we read body %q of %d bytes in all; net/http read %q of %d, %v", body, source.start, otherBody, consumed(), err)
		}
		if ours.Method != other.Method || ours.Host != other.Host || ours.Length != other.ContentLength {
			t.Fatalf("we read %+v, and net/http %+v", ours, other)
		}
		expectFields(t, ours.Header, other.Header)

		// What a backend is sent must be the same request, and no more.
		written := AppendRequest(nil, &ours, ours.Host, false)
		reader, consumed = netHTTPReader(written)
		again, err := http.ReadRequest(reader)
		if err != nil && !declaresBadTrailer(err) ||
			err == nil && (consumed() != len(written) || again.RequestURI != ours.Path+ours.Query || again.ContentLength != ours.Length) {
			t.Fatalf("net/http reads %q as %+v, %v", written, again, err)
		}
	})
}

func FuzzResponse(f *testing.F) {
	for text := range responseCases() {
		f.Add([]byte(text), uint8(len(text)), false)
		f.Add([]byte(text+"HTTP/1.1 200 OK\r\n"), uint8(0), true)
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8, head bool) {
		input = input[:min(len(input), fuzzLimit)]
		request := &http.Request{Method: http.MethodGet}
		if head {
			request.Method = http.MethodHead
		}
		source := &slowSource{all: input, step: int(step) + 1}
		var ours message.Response
		var body []byte
		err := ReadResponse(source, &ours)
		if err == nil && ours.HasBody(request.Method) {
			body, err = readBody(source, ours.Length, ours.Chunked)
		}
		if err != nil {
			return
		}
		reader, consumed := netHTTPReader(input)
		other, err := http.ReadResponse(reader, request)
		if err != nil {
			if !declaresBadTrailer(err) {
				t.Fatalf("we accept what net/http refuses: %v", err)
			}
			return
		}
		defer other.Body.Close()
		otherBody, err := io.ReadAll(other.Body)
		if err != nil || ours.Status != other.StatusCode || !bytes.Equal(body, otherBody) || source.start != consumed() {
			t.Fatalf("we read %d %q of %d bytes in all; net/http read %d %q of %d, %v",
				ours.Status, body, source.start, other.StatusCode, otherBody, consumed(), err)
		}
		expectFields(t, ours.Header, other.Header)
	})
}
