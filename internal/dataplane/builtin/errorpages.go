package builtin

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// errorPagesFor finds what takes the place of a response: the proxy's own, or else a backend's.
func (x *exchange) errorPagesFor(status int, own bool) *routing.ErrorPages {
	if x.Route == nil {
		return nil
	}
	for _, pages := range x.Route.delivery.errorPages {
		if (own || !pages.OwnOnly) && slices.Contains(pages.Statuses, status) {
			return pages
		}
	}
	return nil
}

// replaceWithErrorPage answers in place of the call's response.
func (x *exchange) replaceWithErrorPage(pages *routing.ErrorPages) bool {
	kept := x.call.Response.Header.Only("WWW-Authenticate") // A 401 is of no use without it.
	discardBuffered(x.call.ResponseBody)
	return x.sendErrorPage(pages, x.call.Response.Status, kept)
}

// sendErrorPage passes on the response of the pages' backend, with its own status. If there is none, the answer is the plain one.
func (x *exchange) sendErrorPage(pages *routing.ErrorPages, status int, fields message.Header) bool {
	x.call.Finish()
	backend := x.table.backends.Get(pages.Backend)
	if backend == nil || x.watch.Cause() != nil {
		return x.sendPlainResponse(status, fields)
	}
	x.table.AssignRequestID(&x.Decision)
	question := &message.Request{Method: http.MethodGet, Host: x.host, Path: "/", Version: message.HTTP11, Header: slices.Clone(x.request.Header)}
	question.Header.Remove("Trailer")
	if !x.Subject.Passed() { // No login has put its own in place of the client's.
		question.Header = slices.DeleteFunc(question.Header, x.Route.Filters.Vouches)
	}
	question.Header.Set("X-Code", strconv.Itoa(status))
	question.Header.Remove("X-Format")
	if accept := x.request.Header.Get("Accept"); accept != "" {
		question.Header.Add("X-Format", accept)
	}
	question.Header.Set("X-Original-URI", x.path+x.query)
	for _, header := range pages.Headers {
		question.Header.Set(header.Name, header.Value)
	}
	cost := callCost(question, false, backend)
	if !x.shared.budget.Take(cost) {
		return x.sendPlainResponse(status, fields)
	}
	defer x.shared.budget.Return(cost)
	defer x.call.Finish()
	if err := x.sendSubrequest(backend, question); err != nil {
		x.call.Finish()
		x.err = cmp.Or(x.err, err)
		return x.sendPlainResponse(status, fields)
	}
	x.call.Response.Header = append(x.call.Response.Header, fields...)
	if x.request.Method == http.MethodHead {
		x.call.ResponseBody, x.call.Response.Close = nil, true // The body is left unread, so the connection is spent.
	}
	cause := x.err
	whole := x.relayResponse()
	x.err = cmp.Or(x.err, cause)
	return whole
}
