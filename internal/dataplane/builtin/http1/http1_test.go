package http1

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing/message"
)

// requestCases maps a request to its expected host, target and body, or to the status that refuses it.
func requestCases() map[string]string {
	const post, chunked = "POST / HTTP/1.1\r\nHost: a\r\n", "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
	return map[string]string{
		"GET /a?b HTTP/1.1\r\nHost: a\r\nX: 1\r\n\r\n":                     `a/a?b ""`,
		"GET / HTTP/1.0\r\n\r\n":                                           `/ ""`,
		"GET HTTP://b:80?q HTTP/1.1\r\nHost: a\r\n\r\n":                    `b:80/?q ""`,
		"GET /a/../%2e/b HTTP/1.1\r\nHost: [::1]:80\r\n\r\n":               `[::1]:80/b ""`,
		"OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n":                            `a* ""`,
		post + "Content-Length:\t2 \r\n\r\nhi":                             `a/ "hi"`,
		post + "Connection: Content-Length\r\nContent-Length: 2\r\n\r\nhi": `a/ "hi"`,
		chunked + "1;a=b\r\nh\r\n01\r\ni\r\n0\r\nT: 1\r\n\r\n":             `a/ "hi"`,

		post + "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n":          "400",
		post + "Content-Length: 2\r\nContent-Length: 2\r\n\r\nhi":                          "400",
		post + "Content-Length: 2, 2\r\n\r\nhi":                                            "400",
		post + "Content-Length: +2\r\n\r\nhi":                                              "400",
		post + "Content-Length: \r\n\r\n":                                                  "400",
		post + "Content-Length: 99999999999999999999\r\n\r\n":                              "400",
		post + "Content-Length : 2\r\n\r\nhi":                                              "400",
		post + "X: a\r\n Content-Length: 2\r\n\r\nhi":                                      "400",
		post + "X: a\nContent-Length: 2\r\n\r\nhi":                                         "400",
		post + "X: a\rContent-Length: 2\r\n\r\nhi":                                         "400",
		post + "X: a\x00\r\n\r\n":                                                          "400",
		post + ": a\r\n\r\n":                                                               "400",
		post + "Host: b\r\n\r\n":                                                           "400",
		post + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n":                         "501",
		post + "Transfer-Encoding: chun\u212aed\r\n\r\n0\r\n\r\n":                          "501",
		post + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": "501",
		post + "Expect: more\r\n\r\n":                                                      "417",
		post + strings.Repeat("X: 1\r\n", MaxFields) + "\r\n":                              "431",
		"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n":                   "400",
		chunked + "1\r\nhi\r\n0\r\n\r\n":                                                   "400",
		chunked + "2\nhi\r\n0\r\n\r\n":                                                     "400",
		chunked + "2\r\nhi\n0\r\n\r\n":                                                     "400",
		chunked + "2;a\rb\r\nhi\r\n0\r\n\r\n":                                              "400",
		chunked + "0x2\r\nhi\r\n0\r\n\r\n":                                                 "400",
		chunked + "\r\n\r\n":                                                               "400",
		chunked + "ffffffffffffffff\r\n":                                                   "400",
		chunked + "2;" + strings.Repeat("x", maxChunkLine) + "\r\nhi\r\n0\r\n\r\n":         "400",
		chunked + "0\r\n\n":                                                                "400",
		chunked + "2\r\nh":                                                                 "unexpected EOF",
		"GET / HTTP/1.1\r\n\r\n":                                                           "400",
		"GET / HTTP/1.1\nHost: a\n\n":                                                      "400",
		"GET  / HTTP/1.1\r\nHost: a\r\n\r\n":                                               "400",
		"GET /%zz HTTP/1.1\r\nHost: a\r\n\r\n":                                             "400",
		"GET / HTTP/1.1\r\nHost: a:b.example\r\n\r\n":                                      "400",
		"GET http://a@b/ HTTP/1.1\r\nHost: a\r\n\r\n":                                      "400",
		"GET /\r\n\r\n":                                                                    "400",
		"GET / HTTP/3.0\r\nHost: a\r\n\r\n":                                                "505",
	}
}

func describe(got string, err error) string {
	if refusal, ok := errors.AsType[*message.Refusal](err); ok {
		return fmt.Sprint(refusal.Status)
	} else if err != nil {
		return err.Error()
	}
	return got
}

func TestRequests(t *testing.T) {
	for text, want := range requestCases() {
		for _, step := range []int{1, 7, len(text)} {
			source := &slowSource{all: []byte(text), step: step}
			var request message.Request
			var body []byte
			err := ReadRequest(source, &request)
			if err == nil {
				body, err = readBody(source, request.Length, request.Length == message.UnknownLength)
			}
			if got := describe(fmt.Sprintf("%s%s%s %q", request.Host, request.Path, request.Query, body), err); got != want {
				t.Errorf("%.120q, %d bytes at a time: got %s, want %s", text, step, got, want)
			}
		}
	}
}

func responseCases() map[string]string {
	const ok = "HTTP/1.1 200 OK\r\n"
	return map[string]string{
		ok + "Content-Length: 2\r\nContent-Length: 2\r\n\r\nhi":                 `200 "hi"`,
		ok + "Transfer-Encoding: chunked\r\n\r\n2 \r\nhi\r\n0\r\n\r\n":          `200 "hi"`,
		"HTTP/1.0 200\nX: 1\n\nuntil the end":                                   `200 "until the end"`,
		"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n":                `304 ""`,
		ok + "Content-Length: 2\r\nContent-Length: 3\r\n\r\nhi":                 "400",
		ok + "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": "400",
		ok + "Content-Length: 3\r\n\r\nhi":                                      "unexpected EOF",
		"HTTP/1.1 200 O\rK\r\n\r\n":                                             "400",
		"HTTP/1.1 099 Odd\r\n\r\n":                                              "400",
		"SSH-2.0-OpenSSH\r\n\r\n":                                               "400",
	}
}

func TestResponses(t *testing.T) {
	for text, want := range responseCases() {
		source := &slowSource{all: []byte(text), step: 3}
		var response message.Response
		var body []byte
		err := ReadResponse(source, &response)
		if err == nil && response.HasBody(http.MethodGet) {
			body, err = readBody(source, response.Length, response.Chunked)
		}
		if got := describe(fmt.Sprintf("%d %q", response.Status, body), err); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestARequestCostsOneAllocation(t *testing.T) {
	text := []byte("GET /a/b?c HTTP/1.1\r\nHost: a\r\nConnection: keep-alive\r\nAccept: */*\r\nContent-Length: 0\r\n\r\n")
	source, out := &slowSource{}, make([]byte, 0, 1024)
	var request message.Request
	allocations := testing.AllocsPerRun(100, func() {
		*source, request = slowSource{all: text, step: len(text)}, message.Request{Header: request.Header.Emptied()}
		if err := ReadRequest(source, &request); err != nil {
			t.Fatal(err)
		}
		AppendRequest(out, &request, request.Host, false)
	})
	if allocations != 1 {
		t.Errorf("it took %v", allocations)
	}
}

func TestABodysErrorNamesThePartThatIsWrong(t *testing.T) {
	const trailerTooLarge = "the trailer is over 8192 bytes, or has over 256 fields"
	for body, want := range map[string]string{
		"zz\r\n":     "a chunk's size is not a hexadecimal number",
		"2;a\rb\r\n": "a chunk's extension has a control character",
		"0\r\nX: " + strings.Repeat("x", maxTrailer) + "\r\n\r\n":  trailerTooLarge,
		"0\r\n" + strings.Repeat("X: 1\r\n", MaxFields+1) + "\r\n": trailerTooLarge,
	} {
		_, err := readBody(&slowSource{all: []byte(body), step: len(body)}, message.UnknownLength, true)
		if err == nil || err.Error() != want {
			t.Errorf("%.20q: got %v, want %s", body, err, want)
		}
	}
}
