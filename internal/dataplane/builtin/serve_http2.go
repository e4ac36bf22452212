package builtin

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/http1"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file serves one HTTP/2 request of a client, as an exchange (exchange.go). A request is "shed" if it is refused
// or ended because memory is short. A "bulk" body is one that is large enough to fill a connection's buffers. While a
// write of a bulk body is blocked, the stream's watch (package timeout) counts those buffers as used memory.

// http2Responder implements responder for one HTTP/2 stream. It is also the response body's message.Sink,
// and the timeout.Client of the stream's watch.
type http2Responder struct {
	conn     *http2Conn
	exchange *exchange
	writer   http.ResponseWriter
	watch    *timeout.Watch
	body     stream.ReaderBody
	// closeAfterResponse asks for a GOAWAY with the response.
	closeAfterResponse bool
	// noMemory is true if there was no memory for the stream. Its response then has no body, so it never waits for the
	// client's flow-control window.
	noMemory bool
	// isBulk is true if the response's body is large enough to fill the buffers of the backend's connection.
	isBulk bool
	// unflushed is true while net/http has buffered part of the body.
	unflushed bool
	// headSent is true once net/http has been given the final head.
	headSent bool
}

// serveStream is net/http's handler for one HTTP/2 request.
func (h *http2Conn) serveStream(w http.ResponseWriter, r *http.Request) {
	responder := &http2Responder{conn: h, writer: w, closeAfterResponse: h.client.listener.isDraining()}
	watch := h.shared.monitor.StartWatch(&h.client.listener.group, responder, timeout.Busy, h.shared.timeouts.Request)
	defer watch.Stop()
	stopWatchingContext := context.AfterFunc(r.Context(), func() { watch.End(timeout.ErrClientGone) })
	defer stopWatchingContext()
	x := newExchange(h.shared, &h.client.info, watch)
	x.responder = responder
	responder.watch = watch
	responder.exchange = x

	complete := false
	isUpload := r.ContentLength < 0 || r.ContentLength > upstream.MaxSmallBody
	refusal, refused := errors.AsType[*message.Refusal](convertHTTP2Request(r, &x.request))
	responder.noMemory = !h.beginStream(isUpload)
	if !responder.noMemory {
		defer h.endStream(isUpload)
		// net/http makes its last write after this handler has returned the stream's memory, so that write must not block.
		defer h.awaitBufferSpace()
	}
	switch {
	case responder.noMemory:
		// On a congested connection, net/http's last write could block with no memory reserved for it. So the stream is
		// reset instead.
		complete = x.fail(budget.ErrExhausted) && !h.isCongested()
		x.record()
	case refused:
		x.err = refusal
		complete = x.sendOwnResponse(refusal.Status)
		x.record()
	default:
		if r.ContentLength != 0 {
			responder.body = stream.ReaderBody{Reader: r.Body, Trailers: &r.Trailer, Buffers: h.shared.buffers}
			defer responder.body.Free()
			x.body = &responder.body
		}
		complete = x.serve()
	}
	if !complete || errors.Is(x.err, upstream.ErrRequestBody) {
		responder.countReset()
	}
	x.recycle()
	if !complete {
		panic(http.ErrAbortHandler) // This resets the stream. A normal return would make the response look complete.
	}
}

// countReset counts a stream that either side has reset, as a defence against "rapid reset" attacks.
//
// A reset stream no longer counts against the connection's limit on streams, but its backend may still be working on it.
// So a connection with too many resets gets a GOAWAY, after which net/http ignores its new streams.
func (r *http2Responder) countReset() {
	if r.conn.resetAllowance.Allow() {
		return
	}
	r.conn.tooManyResets.Store(true)
	if r.headSent || r.conn.goAwayForced.Swap(true) {
		return // The next response head on the connection triggers the GOAWAY, if none has yet.
	}
	r.BeginResponse(&message.Response{Status: http.StatusServiceUnavailable}, false)
	_ = r.Flush() // net/http sends the GOAWAY for this head even though the stream has been reset.
}

// endsConnection reports whether the response should come with a GOAWAY.
// If a connection's only request is shed, the connection is closed too, because it accounts for most of the request's memory.
func (r *http2Responder) endsConnection() bool {
	err := r.exchange.err
	wasShed := err != nil && (errors.Is(err, timeout.ErrShed) || errors.Is(r.watch.Cause(), timeout.ErrShed))
	return r.closeAfterResponse || r.conn.tooManyResets.Load() || wasShed && r.conn.streams.Load() == 1
}

// convertHTTP2Request fills in a message.Request from net/http's request.
// It refuses what net/http allows but an HTTP/1 backend could misread, such as a space in the method.
func convertHTTP2Request(from *http.Request, to *message.Request) error {
	to.Version = message.HTTP2
	to.Length = from.ContentLength
	to.StatesLength = from.Header["Content-Length"] != nil
	to.AcceptsTrailers = from.Header["Te"] != nil
	to.Header.AddMap(from.Header)
	if len(to.Header) > http1.MaxFields {
		return &message.Refusal{Status: http.StatusRequestHeaderFieldsTooLarge, Why: "the request has too many headers"}
	}
	if len(from.Trailer) > 0 && to.Length != 0 {
		to.Header.Add("Trailer", strings.Join(slices.Sorted(maps.Keys(from.Trailer)), ", "))
		to.Length = message.UnknownLength // HTTP/1.1 carries trailers only after chunks.
	}
	if from.RequestURI != message.WholeServer && !strings.HasPrefix(from.RequestURI, "/") {
		return message.Malformed("the path does not begin with a slash")
	}
	return to.SetTarget(from.Method, from.Host, from.RequestURI)
}

func (r *http2Responder) SendInterim(response *message.Response) error {
	fields := r.writer.Header()
	response.Header.CopyTo(fields)
	r.writer.WriteHeader(response.Status)
	clear(fields)
	return nil
}

// BeginResponse gives the final head to net/http, which buffers it until the body is flushed or the handler returns.
func (r *http2Responder) BeginResponse(response *message.Response, _ bool) message.Sink {
	fields := r.writer.Header()
	response.Header.CopyTo(fields)
	r.isBulk = response.Length == message.UnknownLength || response.Length > stream.BulkSize
	// A response that waits for the client must be evictable, so that the proxy can end it to free memory. For a bulk
	// body, Put and Flush arrange that with BeginBulkWrite.
	r.watch.SetWaitingForClient(!r.isBulk)
	if response.Length != message.UnknownLength && response.Status != http.StatusNoContent && !r.noMemory {
		fields["Content-Length"] = []string{strconv.FormatInt(response.Length, 10)}
	}
	if fields["Content-Type"] == nil {
		fields["Content-Type"] = nil // A key with a nil value stops net/http from guessing a type.
	}
	r.headSent = true
	if r.endsConnection() {
		fields["Connection"] = []string{"close"} // net/http turns this into a GOAWAY.
	}
	r.writer.WriteHeader(response.Status)
	return r
}

func (r *http2Responder) CloseAfterResponse() { r.closeAfterResponse = true }

// Tunnel is never called, because an HTTP/2 request cannot ask for an upgrade.
func (*http2Responder) Tunnel(*socket.Conn) (int64, error) { return 0, errors.ErrUnsupported }

// Put writes one piece of the body. A client can keep its flow-control window closed, so Put and Flush can block from
// the first byte. So they call BeginBulkWrite for every write of a bulk body. stream.Relay would call it only after
// stream.BulkSize bytes.
func (r *http2Responder) Put(piece []byte) error {
	if r.noMemory {
		return nil
	}
	r.unflushed = true
	if r.isBulk {
		r.watch.BeginBulkWrite()
		defer r.watch.EndBulkWrite()
	}
	_, err := r.writer.Write(piece)
	return err
}

func (r *http2Responder) Flush() error {
	r.unflushed = false
	if r.isBulk {
		r.watch.BeginBulkWrite()
		defer r.watch.EndBulkWrite()
	}
	return http.NewResponseController(r.writer).Flush()
}

// End flushes the body and sets the trailer. net/http ends the stream when the handler returns.
// The flush is done here because it can block on the client's window, and the stream has no timeout once the handler has returned.
func (r *http2Responder) End(trailer message.Header) error {
	if r.unflushed {
		if err := r.Flush(); err != nil {
			return err
		}
	}
	for _, field := range trailer {
		name := http.TrailerPrefix + http.CanonicalHeaderKey(field.Name)
		r.writer.Header()[name] = append(r.writer.Header()[name], field.Value)
	}
	return nil
}

// Interrupt makes reads of this stream fail at once. Writes get a little longer, so that an error response can still be sent.
func (r *http2Responder) Interrupt() {
	control := http.NewResponseController(r.writer)
	_ = control.SetReadDeadline(time.Unix(1, 0)) // This time is long past.
	_ = control.SetWriteDeadline(time.Now().Add(errorWriteTimeout))
}

// IsGone always returns false. serveStream learns from the request's context that the client has gone.
func (*http2Responder) IsGone() bool { return false }
