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

// http2Responder answers one stream. It is also its body's sink and its watch's client.
type http2Responder struct {
	conn               *http2Conn
	exchange           *exchange
	writer             http.ResponseWriter
	watch              *timeout.Watch
	body               stream.ReaderBody
	closeAfterResponse bool
	// shed means that no memory is reserved for the stream, so nothing may wait for the client's window.
	shed bool
	// isBulk means that the body can fill a backend connection's buffers, and unflushed that net/http holds some of it.
	isBulk, unflushed bool
	// headSent means that net/http has been given the final head.
	headSent bool
}

func (h *http2Conn) serveStream(w http.ResponseWriter, r *http.Request) {
	front := &http2Responder{conn: h, writer: w, closeAfterResponse: h.client.listener.isDraining()}
	guard := h.shared.monitor.StartWatch(&h.client.listener.group, front, timeout.Busy, h.shared.timeouts.Request)
	defer guard.Stop()
	defer context.AfterFunc(r.Context(), func() { guard.End(timeout.ErrClientGone) })()
	x := newExchange(h.shared, &h.client.info, guard)
	x.responder, front.watch, front.exchange = front, guard, x

	whole, upload := false, r.ContentLength < 0 || r.ContentLength > upstream.MaxSmallBody
	refusal, refused := errors.AsType[*message.Refusal](convertHTTP2Request(r, &x.request))
	front.shed = !h.beginStream(upload)
	if !front.shed {
		defer h.endStream(upload)
		defer h.awaitBufferSpace() // net/http's last write comes after the stream's memory is returned.
	}
	switch {
	case front.shed:
		whole = x.fail(budget.ErrExhausted) && !h.isCongested()
		x.record()
	case refused:
		x.err = refusal
		whole = x.sendOwnResponse(refusal.Status)
		x.record()
	default:
		if r.ContentLength != 0 {
			front.body = stream.ReaderBody{Reader: r.Body, Trailers: &r.Trailer, Buffers: h.shared.buffers}
			defer front.body.Free()
			x.body = &front.body
		}
		whole = x.serve()
	}
	if !whole || errors.Is(x.err, upstream.ErrRequestBody) {
		front.countReset()
	}
	x.recycle()
	if !whole {
		panic(http.ErrAbortHandler) // Returning would pass the response off as whole.
	}
}

// countReset counts a stream that was reset by either side. The stream no longer counts against the connection's limit, but its
// backend may still be working on it. So a connection that abandons too many gets a GOAWAY, after which net/http ignores new streams.
func (f *http2Responder) countReset() {
	if f.conn.resetAllowance.Allow() {
		return
	}
	f.conn.tooManyResets.Store(true)
	if f.headSent || f.conn.goAwayForced.Swap(true) {
		return // The next head that is sent does it.
	}
	f.BeginResponse(&message.Response{Status: http.StatusServiceUnavailable}, false)
	_ = f.Flush() // net/http acts on the head even if the stream has been reset.
}

// endsConnection reports whether the response is to come with a GOAWAY.
// A connection whose only request is shed is closed, since its memory is most of what the request held.
func (f *http2Responder) endsConnection() bool {
	wasShed := f.exchange.err != nil && (errors.Is(f.exchange.err, timeout.ErrShed) || errors.Is(f.watch.Cause(), timeout.ErrShed))
	return f.closeAfterResponse || f.conn.tooManyResets.Load() || wasShed && f.conn.streams.Load() == 1
}

// convertHTTP2Request checks what net/http lets through and an HTTP/1 backend could misread, such as a space in the method.
func convertHTTP2Request(from *http.Request, to *message.Request) error {
	to.Version, to.Length = message.HTTP2, from.ContentLength
	to.StatesLength, to.AcceptsTrailers = from.Header["Content-Length"] != nil, from.Header["Te"] != nil
	if to.Header.AddMap(from.Header); len(to.Header) > http1.MaxFields {
		return &message.Refusal{Status: http.StatusRequestHeaderFieldsTooLarge, Why: "the head has too many fields"}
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

func (f *http2Responder) SendInterim(response *message.Response) error {
	fields := f.writer.Header()
	response.Header.CopyTo(fields)
	f.writer.WriteHeader(response.Status)
	clear(fields)
	return nil
}

func (f *http2Responder) BeginResponse(response *message.Response, _ bool) message.Sink {
	fields := f.writer.Header()
	response.Header.CopyTo(fields)
	f.isBulk = response.Length == message.UnknownLength || response.Length > stream.BulkSize
	f.watch.SetWaitingForClient(!f.isBulk)
	if response.Length != message.UnknownLength && response.Status != http.StatusNoContent && !f.shed {
		fields["Content-Length"] = []string{strconv.FormatInt(response.Length, 10)}
	}
	if fields["Content-Type"] == nil {
		fields["Content-Type"] = nil // Or net/http would guess one.
	}
	f.headSent = true
	if f.endsConnection() {
		fields["Connection"] = []string{"close"} // net/http turns this into a GOAWAY.
	}
	f.writer.WriteHeader(response.Status)
	return f
}

func (f *http2Responder) CloseAfterResponse() { f.closeAfterResponse = true }

// Tunnel is never called, since an HTTP/2 request cannot ask for an upgrade.
func (*http2Responder) Tunnel(*socket.Conn) (int64, error) { return 0, errors.ErrUnsupported }

// Put and Flush can be stuck from the first byte, since a client need not open its window.
func (f *http2Responder) Put(piece []byte) error {
	if f.shed {
		return nil
	}
	f.unflushed = true
	if f.isBulk {
		f.watch.BeginBulkWrite()
		defer f.watch.EndBulkWrite()
	}
	_, err := f.writer.Write(piece)
	return err
}

func (f *http2Responder) Flush() error {
	f.unflushed = false
	if f.isBulk {
		f.watch.BeginBulkWrite()
		defer f.watch.EndBulkWrite()
	}
	return http.NewResponseController(f.writer).Flush()
}

// End sends what needs the client's window while the stream is still watched. net/http then ends the stream.
func (f *http2Responder) End(trailer message.Header) error {
	if f.unflushed {
		if err := f.Flush(); err != nil {
			return err
		}
	}
	for _, field := range trailer {
		name := http.TrailerPrefix + http.CanonicalHeaderKey(field.Name)
		f.writer.Header()[name] = append(f.writer.Header()[name], field.Value)
	}
	return nil
}

func (f *http2Responder) Interrupt() {
	control := http.NewResponseController(f.writer)
	_ = control.SetReadDeadline(time.Unix(1, 0))
	_ = control.SetWriteDeadline(time.Now().Add(errorWriteTimeout))
}

// IsGone need not know: the request's context says so at once.
func (*http2Responder) IsGone() bool { return false }
