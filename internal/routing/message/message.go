// Package message has HTTP requests and responses in a form that does not depend on the version of HTTP.
// The builtin proxy converts HTTP/1 and HTTP/2 into these types, so routing and filters are written only once.
//
// Read message.go first. header.go has the header type, role.go classifies header names, and target.go validates and
// normalises a request's host and path.
package message

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"strings"
)

// UnknownLength is the Length of a body whose size is not known until it ends.
const UnknownLength = -1

// Version is the HTTP version of a request.
type Version string

// The versions.
const (
	HTTP10 Version = "HTTP/1.0"
	HTTP11 Version = "HTTP/1.1"
	HTTP2  Version = "HTTP/2.0"
)

// Request is an HTTP request without its body. The hop-by-hop headers are parsed into fields, and are not in Header.
type Request struct {
	Method, Host string
	// Path is normalised and still escaped. Query is as the client sent it, with its question mark.
	Path, Query string
	Version     Version
	Header      Header
	// Length is the body's size in bytes, or UnknownLength.
	Length int64
	// StatesLength is true if the request has a Content-Length header. It tells "Content-Length: 0" from no header.
	StatesLength bool
	// Upgrade is the protocol that the client asks to switch to.
	Upgrade string
	// ExpectsContinue is set by "Expect: 100-continue", and AcceptsTrailers by "TE: trailers".
	ExpectsContinue, AcceptsTrailers bool
	// Close is true if the client will send no more requests on the connection.
	Close bool
}

// IsRepeatable reports whether it is safe for a backend to receive the request twice.
// That needs a safe method or an idempotency key.
func (r *Request) IsRepeatable() bool {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return r.Header.Get("Idempotency-Key") != "" || r.Header.Get("X-Idempotency-Key") != ""
}

// NewRequestID returns 32 random hexadecimal digits.
func NewRequestID() string {
	var id [16]byte
	binary.LittleEndian.PutUint64(id[:], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	return hex.EncodeToString(id[:])
}

// Response is an HTTP response without its body.
type Response struct {
	Status int
	Reason string
	Header Header
	// Length is the value of Content-Length, or UnknownLength.
	// A response with no body, such as one to a HEAD, may have a length too.
	Length  int64
	Chunked bool
	Upgrade string
	// Close is true if the connection will carry no more responses.
	Close bool
}

// HasBody reports whether the response has a body, given the method of its request.
func (r *Response) HasBody(method string) bool {
	return r.Length != 0 && method != http.MethodHead &&
		r.Status >= http.StatusOK && r.Status != http.StatusNoContent && r.Status != http.StatusNotModified
}

// IsGRPC reports whether the Content-Type is that of gRPC, or of a variant such as gRPC-Web.
func (h Header) IsGRPC() bool { return strings.HasPrefix(h.Get("Content-Type"), "application/grpc") }

// IsStream reports whether the Content-Type is that of gRPC or of server-sent events. Long pauses are normal in both.
func (h Header) IsStream() bool {
	kind := h.Get("Content-Type")
	return strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "text/event-stream")
}

// Body reads the body of a request or a response as it arrives.
type Body interface {
	// Next returns the next piece of the body, which is valid until the following call. It returns io.EOF with the last
	// piece or after it. If the argument is false and no data has arrived, Next returns an empty piece at once.
	Next(wait bool) ([]byte, error)
	// Trailer returns the trailer fields. They are known only after Next has returned io.EOF.
	Trailer() Header
	// Abort interrupts a call to Next that is blocked in another goroutine. That call returns an error.
	Abort()
}

// Sink writes a body. It may buffer pieces until Flush or End.
type Sink interface {
	Put(piece []byte) error
	Flush() error
	End(trailer Header) error
}

// Refusal is the error for a message that the proxy does not accept. Status is the HTTP status to answer with.
type Refusal struct {
	Status int
	Why    string
}

func (r *Refusal) Error() string { return r.Why }

// Malformed returns a Refusal with status 400.
func Malformed(why string) error { return &Refusal{http.StatusBadRequest, why} }
