package proxy

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/proxy/budget"
	"github.com/berth-lb/berth/internal/proxy/http1"
	"github.com/berth-lb/berth/internal/proxy/message"
	"github.com/berth-lb/berth/internal/proxy/stream"
	"github.com/berth-lb/berth/internal/proxy/upstream"
	"github.com/berth-lb/berth/internal/proxy/watch"
)

// http2Front answers one stream. It is also its body's sink and its watch's client.
type http2Front struct {
	writer  http.ResponseWriter
	watch   *watch.Watch
	leaving bool
	body    stream.ReaderBody
	// shed means that no memory is reserved for the stream, so nothing may wait for the client's window.
	shed bool
	// bulky means that the body can fill a backend connection's buffers, and unflushed that net/http holds some of it.
	bulky, unflushed bool
}

func (h *http2Conn) serveStream(w http.ResponseWriter, r *http.Request) {
	front := &http2Front{writer: w, leaving: h.leaving()}
	guard := h.dog.Watch(&h.group, front, watch.Busy, h.timeouts.Request)
	defer guard.Stop()
	defer context.AfterFunc(r.Context(), func() { guard.End(watch.ErrGone) })()
	x := h.newExchange(guard)
	x.front, front.watch = front, guard

	whole, upload := false, r.ContentLength < 0 || r.ContentLength > upstream.MaxGathered
	refusal, refused := errors.AsType[*message.Refusal](convert(r, &x.request))
	if front.shed = !h.beginStream(upload); !front.shed {
		defer h.endStream(upload)
		defer h.awaitRoom() // net/http's last write comes after the stream's memory is returned.
	}
	switch {
	case front.shed:
		whole = x.fail(budget.ErrExhausted) && !h.congested()
		x.record()
	case refused:
		x.err = refusal
		whole = x.answer(refusal.Status)
		x.record()
	default:
		if r.ContentLength != 0 {
			front.body = stream.ReaderBody{Reader: r.Body, Trailers: &r.Trailer, Buffers: h.buffers}
			defer front.body.Free()
			x.body = &front.body
		}
		whole = x.serve()
	}
	x.recycle()
	if !whole {
		panic(http.ErrAbortHandler) // Returning would pass the response off as whole.
	}
}

// convert checks what net/http lets through and an HTTP/1 backend could misread, such as a space in the method.
func convert(from *http.Request, to *message.Request) error {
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

func (f *http2Front) Inform(response *message.Response) error {
	fields := f.writer.Header()
	response.Header.CopyTo(fields)
	f.writer.WriteHeader(response.Status)
	clear(fields)
	return nil
}

func (f *http2Front) Begin(response *message.Response, _ bool) message.Sink {
	fields := f.writer.Header()
	response.Header.CopyTo(fields)
	f.bulky = response.Length == message.UnknownLength || response.Length > stream.Bulk
	f.watch.AwaitClient(!f.bulky)
	if response.Length != message.UnknownLength && response.Status != http.StatusNoContent && !f.shed {
		fields["Content-Length"] = []string{strconv.FormatInt(response.Length, 10)}
	}
	if fields["Content-Type"] == nil {
		fields["Content-Type"] = nil // Or net/http would guess one.
	}
	if f.leaving {
		fields["Connection"] = []string{"close"} // net/http turns this into a GOAWAY.
	}
	f.writer.WriteHeader(response.Status)
	return f
}

// Put and Flush can be stuck from the first byte, since a client need not open its window.
func (f *http2Front) Put(piece []byte) error {
	if f.shed {
		return nil
	}
	if f.unflushed = true; f.bulky {
		f.watch.BeginSend()
		defer f.watch.EndSend()
	}
	_, err := f.writer.Write(piece)
	return err
}

func (f *http2Front) Flush() error {
	if f.unflushed = false; f.bulky {
		f.watch.BeginSend()
		defer f.watch.EndSend()
	}
	return http.NewResponseController(f.writer).Flush()
}

// End sends what needs the client's window while the stream is still watched. net/http then ends the stream.
func (f *http2Front) End(trailer message.Header) error {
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

func (f *http2Front) Interrupt() {
	control := http.NewResponseController(f.writer)
	_ = control.SetReadDeadline(time.Unix(1, 0))
	_ = control.SetWriteDeadline(time.Now().Add(lastWords))
}

// Gone need not know: the request's context says so at once.
func (*http2Front) Gone() bool { return false }
