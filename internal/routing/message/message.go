// Package message is requests and responses apart from the protocol that carries them,
// so that routing and filters are written once.
package message

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"strings"
)

// UnknownLength is the length of a body that only its end tells.
const UnknownLength = -1

// Version is the protocol of a request.
type Version string

// The versions.
const (
	HTTP10 Version = "HTTP/1.0"
	HTTP11 Version = "HTTP/1.1"
	HTTP2  Version = "HTTP/2.0"
)

// Request is a request's head.
type Request struct {
	Method, Host string
	// Path is normalised and still escaped. Query is as it came, with its question mark.
	Path, Query string
	Version     Version
	Header      Header
	// Length is the body's. StatesLength tells "Content-Length: 0" from no such field.
	Length       int64
	StatesLength bool
	// Upgrade is the protocol that the client asks to switch to.
	Upgrade                          string
	ExpectsContinue, AcceptsTrailers bool
	// Close means that the client sends no further request.
	Close bool
}

// Repeatable reports whether a backend may get the request twice.
func (r *Request) Repeatable() bool {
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

// Response is a response's head.
type Response struct {
	Status int
	Reason string
	Header Header
	// Length is what Content-Length said, which a response with no body may say too.
	Length  int64
	Chunked bool
	Upgrade string
	// Close means that the connection carries no further response.
	Close bool
}

// HasBody reports whether a body follows, given the request's method.
func (r *Response) HasBody(method string) bool {
	return r.Length != 0 && method != http.MethodHead &&
		r.Status >= http.StatusOK && r.Status != http.StatusNoContent && r.Status != http.StatusNotModified
}

// IsGRPC reports whether a header is that of a gRPC message.
func (h Header) IsGRPC() bool { return strings.HasPrefix(h.Get("Content-Type"), "application/grpc") }

// IsStream reports whether a header is that of gRPC or of server-sent events, where long silence is normal.
func (h Header) IsStream() bool {
	kind := h.Get("Content-Type")
	return strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "text/event-stream")
}

// Body is a body as it arrives.
type Body interface {
	// Next returns a piece that is valid until the next call, and io.EOF with or after the
	// last. Unless it may wait, it returns nothing when nothing is at hand.
	Next(wait bool) ([]byte, error)
	// Trailer is known after io.EOF.
	Trailer() Header
	// Abort makes a Next that waits in another goroutine fail.
	Abort()
}

// Sink is where a body goes. It may hold pieces back until Flush or End.
type Sink interface {
	Put(piece []byte) error
	Flush() error
	End(trailer Header) error
}

// Refusal is why a message is not accepted, and the status that tells a client so.
type Refusal struct {
	Status int
	Why    string
}

func (r *Refusal) Error() string { return r.Why }

// Malformed is a refusal with status 400.
func Malformed(why string) error { return &Refusal{http.StatusBadRequest, why} }
