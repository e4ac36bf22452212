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

// maxRefusals is generous, since a sound server retires its connections, and a busy one often.
const maxRefusals = 8

var errRefused = errors.New("it turned the request away")

// http2Stream is a call to an HTTP/2 endpoint. It is a timeout.Backend.
type http2Stream struct {
	cancel   context.CancelFunc
	response stream.ReaderBody
	// awaitedEndpoint is the endpoint, until its response begins.
	awaitedEndpoint atomic.Pointer[endpoint]
}

func (s *http2Stream) Abort() { s.cancel() }

func (s *http2Stream) CheckStalled() {
	if e := s.awaitedEndpoint.Load(); e != nil {
		e.countFailure()
	}
}

// streamError has the shape of net/http's own, which lets errors.As fill it in.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (e streamError) Error() string { return fmt.Sprintf("stream error %d", e.Code) }

// sendHTTP2 tries again for as long as the endpoint says that it did nothing with the request.
func (c *Call) sendHTTP2(e *endpoint) error {
	if err := c.forwardInterim(&message.Response{Status: http.StatusContinue}); err != nil {
		return err
	}
	for turnAways, repeated := 0, false; ; e.backend.registry.retries.Add(1) {
		c.Watch.Extend(c.Policy.dialLimits().connect + handshakeTimeout)
		conn, reused, err := e.reserveStream(c.Policy.dialLimits())
		c.Watch.Touch()
		if err != nil {
			return err
		}
		if err = c.roundTripHTTP2(e, conn); err == nil {
			return nil
		}
		switch stalled := c.replay.bodyError(); {
		case stalled != nil:
			return stalled
		case c.Watch.Cause() != nil:
			return err
		case c.hasAttemptTimedOut():
			return ErrTimeout
		case !errors.Is(err, errRefused):
			if repeated || !reused || conn.Err() == nil || !c.isSafeToRepeat() {
				return err
			}
			repeated = true
		case !c.replay.canReplay():
			return &nonRetryableError{fmt.Errorf("endpoint %s: %w, after too much of the body to send it again", e.name, err)}
		default:
			if turnAways++; turnAways == maxRefusals {
				return &ConnectError{err}
			}
		}
	}
}

func (c *Call) roundTripHTTP2(e *endpoint, conn *http.ClientConn) error {
	ctx, cancel := context.WithCancel(e.backend.registry.lifetime)
	c.stream = &http2Stream{cancel: cancel}
	c.stream.awaitedEndpoint.Store(e)
	c.Watch.AttachBackend(c.stream)
	var written atomic.Bool
	interim := make(chan message.Response, maxInterim)
	request := c.http2Request(e).WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteHeaders: func() { written.Store(true) },
		// This runs on the connection's reader, which no slow client may hold up.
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
		case isRefusal(err) || !written.Load() && conn.Err() != nil:
			return fmt.Errorf("%w: %w", errRefused, err)
		case !written.Load(): // such as a head that is larger than the backend allows
			return &nonRetryableError{fmt.Errorf("endpoint %s: %w", e.name, err)}
		}
		return err
	}
	c.stream.awaitedEndpoint.Store(nil)
	c.replay.stopKeeping()
	c.stream.response = stream.ReaderBody{Reader: response.Body, Trailers: &response.Trailer, Buffers: c.buffers}
	if response.StatusCode < http.StatusOK || response.StatusCode > 999 {
		c.responseStarted = true
		c.finishHTTP2()
		return fmt.Errorf("it answered with status %d", response.StatusCode)
	}
	for len(interim) > 0 {
		early := <-interim
		_ = c.forwardInterim(&early) // If the client has gone, the final response finds that out too.
	}
	c.setHTTP2Response(response)
	return nil
}

// isRefusal knows a refused stream, and one that came after a GOAWAY. net/http neither types nor exports the
// errors for the latter, so their text is all there is. The proxy's test of a GOAWAY fails if a release of Go rewords it.
func isRefusal(err error) bool {
	const refusedStream = 0x7
	if reset, ok := errors.AsType[streamError](err); ok {
		return reset.Code == refusedStream
	}
	text := err.Error()
	return strings.Contains(text, "graceful shutdown GOAWAY") || strings.Contains(text, "client conn not usable")
}

func (c *Call) setHTTP2Response(response *http.Response) {
	c.Response = message.Response{Status: response.StatusCode, Length: response.ContentLength, Header: c.Response.Header.Emptied()}
	c.Response.Header.AddMap(response.Header)
	if len(response.Trailer) > 0 {
		c.Response.Header.Add("Trailer", strings.Join(slices.Sorted(maps.Keys(response.Trailer)), ", "))
	}
	// Trailers need a body to follow, and HTTP/1.1 carries them only after one of unknown length.
	if (len(response.Trailer) > 0 || response.ContentLength > 0 && c.Response.Header.IsStream()) && c.Request.Method != http.MethodHead {
		c.Response.Length = message.UnknownLength
	}
	// net/http gives a 304 a length of zero, which a cache would take for the stored response's.
	if response.StatusCode == http.StatusNotModified && response.Header["Content-Length"] == nil {
		c.Response.Length = message.UnknownLength
	}
	if c.Response.HasBody(c.Request.Method) {
		c.ResponseBody = &c.stream.response
	}
}

func (c *Call) http2Request(e *endpoint) *http.Request {
	in := c.Request
	path, _ := url.PathUnescape(in.Path) // SetTarget checked the escapes.
	out := &http.Request{
		Method: in.Method, Host: cmp.Or(in.Host, e.name), ContentLength: in.Length, Header: make(http.Header, len(in.Header)+2),
		URL: &url.URL{Scheme: "http", Host: e.name, Path: path, RawPath: in.Path, RawQuery: strings.TrimPrefix(in.Query, "?"), ForceQuery: in.Query != ""},
	}
	out.Header["User-Agent"] = nil // Or net/http would send its own.
	in.Header.CopyTo(out.Header)
	delete(out.Header, "Trailer")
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
		// net/http may still be reading when the call's buffer is lent again.
		out.Body = io.NopCloser(bytes.NewReader(bytes.Clone(c.smallBody)))
	}
	return out
}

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
