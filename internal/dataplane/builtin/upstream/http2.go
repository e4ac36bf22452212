package upstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file makes one attempt of a Call at an HTTP/2 endpoint, through net/http. http2_pool.go supplies the connection,
// and replay.go supplies a streamed body. An endpoint "refuses" a request if it says that it did not process the
// request, with REFUSED_STREAM or GOAWAY.

// maxRefusals is how many times one endpoint may refuse a request before it counts as unreachable.
// The limit is generous, because a healthy server also sends GOAWAY to recycle connections, and a busy server does so often.
const maxRefusals = 8

// errRefused means that an HTTP/2 endpoint did not process the request, so the request can safely be sent again.
var errRefused = errors.New("the endpoint refused the HTTP/2 stream")

// http2Stream is one request to an HTTP/2 endpoint. It implements timeout.Backend.
type http2Stream struct {
	cancel   context.CancelFunc
	response stream.ReaderBody
	// awaitedEndpoint is set until the endpoint's response begins.
	awaitedEndpoint atomic.Pointer[endpoint]
}

func (s *http2Stream) Abort() { s.cancel() }

// CheckStalled counts a long wait for the response as a failure, for outlier detection.
func (s *http2Stream) CheckStalled() {
	if e := s.awaitedEndpoint.Load(); e != nil {
		e.countFailure()
	}
}

// streamError has the same fields as net/http's unexported stream error, which lets errors.As convert that error to this type.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (e streamError) Error() string { return fmt.Sprintf("stream error %d", e.Code) }

// sendHTTP2 sends the request to an HTTP/2 endpoint and reads the response's head. It sends the request again if the endpoint
// refused it without processing it. It also repeats a safe request once if a reused connection broke.
func (c *Call) sendHTTP2(e *endpoint) error {
	// Expect is not forwarded over HTTP/2, so the proxy asks the client for the body itself.
	if err := c.forwardInterim(&message.Response{Status: http.StatusContinue}); err != nil {
		return err
	}
	refusals, repeated := 0, false
	for {
		// A dial has its own time limits, so it must not count as idle time.
		c.Watch.Extend(c.Policy.dialLimits().connect + handshakeTimeout)
		conn, reused, err := e.reserveStream(c.Policy.dialLimits())
		c.Watch.Touch()
		if err != nil {
			return err
		}
		err = c.roundTripHTTP2(e, conn)
		if err == nil {
			return nil
		}
		switch bodyErr := c.replay.bodyError(); {
		case bodyErr != nil:
			return bodyErr
		case c.Watch.Cause() != nil:
			return err
		case c.hasAttemptTimedOut():
			return ErrTimeout
		case !errors.Is(err, errRefused):
			reusedConnBroke := reused && conn.Err() != nil
			if repeated || !reusedConnBroke || !c.isSafeToRepeat() {
				return err
			}
			repeated = true
		case !c.replay.canReplay():
			return &nonRetryableError{fmt.Errorf("endpoint %s: %w, and too much of the body had been sent to retry", e.name, err)}
		default:
			refusals++
			if refusals == maxRefusals {
				return &ConnectError{err}
			}
		}
		e.backend.registry.retries.Add(1)
	}
}

// roundTripHTTP2 sends the request on one connection. It forwards any 1xx responses once the final response's head has arrived.
func (c *Call) roundTripHTTP2(e *endpoint, conn *http.ClientConn) error {
	ctx, cancel := context.WithCancel(e.backend.registry.lifetime)
	c.stream = &http2Stream{cancel: cancel}
	c.stream.awaitedEndpoint.Store(e)
	c.Watch.AttachBackend(c.stream)
	var written atomic.Bool
	interim := make(chan message.Response, maxInterim)
	request := c.http2Request(e).WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteHeaders: func() { written.Store(true) },
		// net/http calls this on the connection's reading goroutine, which a slow client must not block. So responses are queued.
		Got1xxResponse: func(status int, fields textproto.MIMEHeader) error {
			response := message.Response{Status: status}
			response.Header.AddMap(http.Header(fields))
			select {
			case interim <- response:
				return nil
			default:
				return errTooManyInterim
			}
		},
	}))
	response, err := conn.RoundTrip(request) //nolint:bodyclose // finishHTTP2 closes it.
	if err != nil {
		c.finishHTTP2()
		switch {
		// A connection that broke before the head was written has not delivered the request either.
		case isRefusal(err) || !written.Load() && conn.Err() != nil:
			return fmt.Errorf("%w: %w", errRefused, err)
		case !written.Load(): // For example, the head is larger than the backend allows.
			return &nonRetryableError{fmt.Errorf("endpoint %s: %w", e.name, err)}
		}
		return err
	}
	c.stream.awaitedEndpoint.Store(nil)
	c.replay.stopKeeping()
	c.stream.response = stream.ReaderBody{Reader: response.Body, Trailers: &response.Trailer, Buffers: c.buffers}
	if response.StatusCode < http.StatusOK || response.StatusCode > 999 { // A final status has three digits, and is not 1xx.
		c.responseStarted = true
		c.finishHTTP2()
		return fmt.Errorf("the endpoint answered with the invalid status %d", response.StatusCode)
	}
	for len(interim) > 0 {
		early := <-interim
		_ = c.forwardInterim(&early) // If the client has gone, sending the final response will fail too.
	}
	c.setHTTP2Response(response)
	return nil
}

// isRefusal reports whether the endpoint sent REFUSED_STREAM, or a GOAWAY that excludes the stream.
// net/http does not export its errors for a GOAWAY, so they are matched by their text.
// TestARefusedRequestIsSentAgainWhole in package builtin fails if a release of Go rewords them.
func isRefusal(err error) bool {
	const refusedStream = 0x7
	if reset, ok := errors.AsType[streamError](err); ok {
		return reset.Code == refusedStream
	}
	text := err.Error()
	return strings.Contains(text, "graceful shutdown GOAWAY") || strings.Contains(text, "client conn not usable")
}

// setHTTP2Response converts net/http's response into c.Response and c.ResponseBody.
func (c *Call) setHTTP2Response(response *http.Response) {
	c.Response = message.Response{
		Status: response.StatusCode,
		Length: response.ContentLength,
		Header: c.Response.Header.Emptied(),
	}
	c.Response.Header.AddMap(response.Header)
	if len(response.Trailer) > 0 {
		c.Response.Header.Add("Trailer", strings.Join(slices.Sorted(maps.Keys(response.Trailer)), ", "))
	}
	// HTTP/1.1 can carry trailers only after a chunked body, so a response that may have trailers loses its length.
	// gRPC sends trailers without announcing them.
	mayHaveTrailers := len(response.Trailer) > 0 || response.ContentLength > 0 && c.Response.Header.IsStream()
	if mayHaveTrailers && c.Request.Method != http.MethodHead {
		c.Response.Length = message.UnknownLength
	}
	// net/http gives a 304 a length of zero, which a cache would take for the length of its stored response.
	if response.StatusCode == http.StatusNotModified && response.Header["Content-Length"] == nil {
		c.Response.Length = message.UnknownLength
	}
	if c.Response.HasBody(c.Request.Method) {
		c.ResponseBody = &c.stream.response
	}
}

// http2Request converts the call's request and body for net/http.
func (c *Call) http2Request(e *endpoint) *http.Request {
	in := c.Request
	path, _ := url.PathUnescape(in.Path) // SetTarget checked the escapes.
	out := &http.Request{
		Method:        in.Method,
		Host:          cmp.Or(in.Host, e.name),
		ContentLength: in.Length,
		Header:        make(http.Header, len(in.Header)+2),
		URL: &url.URL{
			// The scheme is http even with TLS, because dialHTTP2 hides TLS from net/http.
			Scheme:     "http",
			Host:       e.name,
			Path:       path,
			RawPath:    in.Path,
			RawQuery:   strings.TrimPrefix(in.Query, "?"),
			ForceQuery: in.Query != "",
		},
	}
	out.Header["User-Agent"] = nil // This stops net/http from adding its own.
	in.Header.CopyTo(out.Header)
	delete(out.Header, "Trailer") // net/http writes this header itself, from out.Trailer.
	if in.AcceptsTrailers {
		out.Header.Set("Te", "trailers")
	}
	switch {
	case c.Body != nil:
		if c.replay == nil {
			c.replay = startReplay(c.Body, c.Watch, c.buffers.Budget)
		}
		reader := c.replay.newReader(in.Header)
		out.Body, out.Trailer = reader, reader.trailer
	case len(c.smallBody) > 0:
		// The body is copied because net/http may still be reading it after Finish has returned its buffer to the pool.
		out.Body = io.NopCloser(bytes.NewReader(bytes.Clone(c.smallBody)))
	}
	return out
}

// finishHTTP2 cancels the stream if it is still open, and frees its buffer.
func (c *Call) finishHTTP2() {
	s := c.stream
	c.stream = nil
	c.Watch.DetachBackend()
	s.cancel()
	c.replay.detachReader()
	if s.response.Reader != nil {
		s.response.Abort()
		s.response.Free()
	}
}
