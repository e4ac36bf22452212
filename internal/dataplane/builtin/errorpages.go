package builtin

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// A route can name a backend that serves its error pages. For the statuses that the route lists, the proxy fetches a
// page from that backend and sends it in place of the error response. Headers such as X-Code tell that backend which
// page is wanted. Each sending function reports whether the response was sent completely.

// errorPagesFor returns the route's error pages for a status, or nil. madeByProxy is false for a backend's response.
func (x *exchange) errorPagesFor(status int, madeByProxy bool) *routing.ErrorPages {
	if x.Route == nil {
		return nil
	}
	for _, pages := range x.Route.delivery.errorPages {
		if (madeByProxy || !pages.OwnOnly) && slices.Contains(pages.Statuses, status) {
			return pages
		}
	}
	return nil
}

// replaceWithErrorPage drops the backend's response, and sends the error page for its status instead.
func (x *exchange) replaceWithErrorPage(pages *routing.ErrorPages) bool {
	kept := x.call.Response.Header.Only("WWW-Authenticate") // A client cannot act on a 401 without this header.
	discardBuffered(x.call.ResponseBody)
	return x.sendErrorPage(pages, x.call.Response.Status, kept)
}

// sendErrorPage fetches the page for a status from the error pages' backend. The client gets the page with the status
// that came with it, and with the extra header fields. If the page cannot be fetched, the client gets the proxy's plain
// response.
func (x *exchange) sendErrorPage(pages *routing.ErrorPages, status int, extraFields message.Header) bool {
	x.call.Finish()
	backend := x.table.backends.Get(pages.Backend)
	if backend == nil || x.watch.Cause() != nil {
		return x.sendPlainResponse(status, extraFields)
	}
	x.table.AssignRequestID(&x.Decision)
	request := &message.Request{
		Method:  http.MethodGet,
		Host:    x.host,
		Path:    "/",
		Version: message.HTTP11,
		Header:  slices.Clone(x.request.Header),
	}
	request.Header.Remove("Trailer")
	if !x.Context.Passed() { // Not all of the route's filters have let the request through.
		// Authentication has not replaced the identity headers, so the client may have forged them.
		request.Header = slices.DeleteFunc(request.Header, x.Route.Filters.IsIdentityHeader)
	}
	request.Header.Set("X-Code", strconv.Itoa(status))
	request.Header.Remove("X-Format")
	if accept := x.request.Header.Get("Accept"); accept != "" {
		request.Header.Add("X-Format", accept)
	}
	request.Header.Set("X-Original-URI", x.path+x.query)
	for _, header := range pages.Headers {
		request.Header.Set(header.Name, header.Value)
	}
	cost := callCost(request, false, backend)
	if !x.shared.budget.Take(cost) {
		return x.sendPlainResponse(status, extraFields)
	}
	defer x.shared.budget.Return(cost)
	defer x.call.Finish()
	if err := x.sendSubrequest(backend, request); err != nil {
		x.call.Finish()
		x.err = cmp.Or(x.err, err)
		return x.sendPlainResponse(status, extraFields)
	}
	x.call.Response.Header = append(x.call.Response.Header, extraFields...)
	if x.request.Method == http.MethodHead {
		// The page's body stays unread, so the backend's connection cannot be reused.
		x.call.ResponseBody = nil
		x.call.Response.Close = true
	}
	// relayResponse overwrites x.err, but the access log should still show why the request failed.
	cause := x.err
	complete := x.relayResponse()
	x.err = cmp.Or(x.err, cause)
	return complete
}
