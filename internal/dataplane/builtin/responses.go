package builtin

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing/dispatch"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file has the responses that the proxy makes itself, such as errors and redirects.
// Like exchange.serve, each function that sends a response reports whether the response was sent completely.

// serverHeader is the value of the Server header, unless the backend sent its own.
const serverHeader = "berth"

var (
	errRouteClosed = errors.New("the route is closed")
	errNoBackend   = errors.New("the route is closed by a fault, or has no valid backend; run berth status to see the fault")
)

// classifyFailure returns the reason to count a failure under, and the status for the client. A status of zero means
// that nothing is sent. cause is why the request's watch ended the request, or nil.
func classifyFailure(err, cause error) (failureReason, int) {
	_, unreachable := errors.AsType[*upstream.ConnectError](err)
	idleTimedOut := errors.Is(cause, timeout.ErrIdleTimeout)
	shed := errors.Is(err, timeout.ErrShed) || errors.Is(cause, timeout.ErrShed)
	switch {
	case errors.Is(err, budget.ErrExhausted), errors.Is(cause, timeout.ErrEvicted), shed:
		return reasonOverload, http.StatusServiceUnavailable
	case errors.Is(cause, timeout.ErrClientGone), errors.Is(cause, timeout.ErrListenerClosed):
		return reasonClient, 0
	case errors.Is(cause, timeout.ErrDeadlineExceeded):
		return reasonTimeout, http.StatusGatewayTimeout
	case errors.Is(err, errBodyTooLarge):
		return reasonClient, http.StatusRequestEntityTooLarge
	case errors.Is(err, upstream.ErrRequestBody) && idleTimedOut:
		return reasonClient, http.StatusRequestTimeout
	case errors.Is(err, upstream.ErrRequestBody):
		return reasonClient, http.StatusBadRequest
	case errors.Is(err, errNoBackend), errors.Is(err, errRouteClosed):
		return reasonClosed, http.StatusServiceUnavailable
	case errors.Is(err, upstream.ErrNoEndpoint):
		return reasonNoEndpoint, http.StatusServiceUnavailable
	case idleTimedOut, errors.Is(err, upstream.ErrTimeout):
		return reasonTimeout, http.StatusGatewayTimeout
	case unreachable:
		return reasonConnect, http.StatusBadGateway
	}
	return reasonBackend, http.StatusBadGateway
}

// fail handles a request that got no response from a backend. It counts and logs the failure, and sends an error status.
func (x *exchange) fail(err error) bool {
	x.err = err
	reason, status := classifyFailure(err, x.watch.Cause())
	if reason == reasonClosed && x.Route != nil {
		status = x.Route.UnavailableStatus(x.request.Header)
	}
	x.logFailure(reason, status)
	if reason == reasonOverload {
		x.request.Close = true // Closing an HTTP/1 connection frees its memory.
	}
	return status != 0 && x.sendOwnResponse(status)
}

// logFailure counts and logs x.err, unless the client caused it.
func (x *exchange) logFailure(reason failureReason, status int) {
	if reason == reasonClient {
		return
	}
	// The path and query are left out, because they may contain tokens.
	details := []any{"status", status, "host", x.host}
	if x.RequestID != "" {
		details = append(details, "id", x.RequestID)
	}
	x.recordFailure(reason, details...)
}

// recordFailure counts and logs x.err. details are key-value pairs for slog.
func (x *exchange) recordFailure(reason failureReason, details ...any) {
	x.failed, x.failure = true, reason
	x.stats().recordFailure(x.shared.log, reason, x.err, details...)
}

// sendFilterAnswer sends the response that a filter chose, such as a redirect or a 401.
func (x *exchange) sendFilterAnswer(answer *filter.Answer) bool {
	x.err = answer.Cause
	if x.err != nil {
		reason, status := classifyFailure(x.err, x.watch.Cause())
		if status == 0 {
			return false
		}
		x.logFailure(reason, answer.Status)
	}
	if answer.Location != "" {
		header := append(slices.Clip(answer.Header), message.Field{Name: "Location", Value: answer.Location})
		return x.sendOwnResponse(answer.Status, header...)
	}
	return x.sendOwnResponse(answer.Status, answer.Header...)
}

// sendOwnResponse sends a response that the proxy makes itself. It uses the route's error page for the status, if there is one.
func (x *exchange) sendOwnResponse(status int, fields ...message.Field) bool {
	if pages := x.errorPagesFor(status, true); pages != nil { // The response is the proxy's own.
		return x.sendErrorPage(pages, status, fields)
	}
	return x.sendPlainResponse(status, fields)
}

// sendPlainResponse sends a response whose body is only the status, so that it reveals nothing of the request or the table.
func (x *exchange) sendPlainResponse(status int, fields message.Header) bool {
	text := strconv.Itoa(status) + " " + http.StatusText(status) + "\n"
	// A gRPC client gets no body, so that it maps the status to a gRPC code.
	// After a body, Go's client would report only that trailers are missing.
	if x.request.Header.IsGRPC() {
		text = ""
	}
	response := message.Response{Status: status, Length: int64(len(text)), Header: message.Header{
		{Name: "Content-Type", Value: "text/plain; charset=utf-8"},
		{Name: "X-Content-Type-Options", Value: "nosniff"},
	}}
	if status == http.StatusNoContent {
		response.Length = message.UnknownLength // A 204 must have no Content-Length.
		response.Header = nil
	}
	for _, field := range fields {
		// A Content-Type among the given fields replaces the default.
		if field.Is("Content-Type") {
			response.Header.Remove(field.Name)
		}
		response.Header = append(response.Header, field)
	}
	x.finishHead(&response)
	hasBody := text != "" && response.HasBody(x.request.Method)
	sink := x.responder.BeginResponse(&response, hasBody)
	if hasBody {
		if sink.Put([]byte(text)) != nil {
			return false
		}
		x.sent = response.Length
	}
	return sink.End(nil) == nil
}

// finishHead adds the headers that every final response has, and runs the response filters of the route and its backend.
func (x *exchange) finishHead(response *message.Response) {
	x.status = response.Status
	if response.Header.Get("Server") == "" {
		response.Header.Add("Server", serverHeader)
	}
	if response.Header.Get("Date") == "" {
		response.Header.Add("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	if x.RequestID != "" && x.table.ShouldLog(&x.Decision) {
		response.Header.Set(dispatch.RequestIDHeader, x.RequestID)
	}
	if x.Route != nil {
		x.Route.Filters.Response(&x.Context, response)
	}
	if x.BackendFilters != nil {
		x.BackendFilters.Response(&x.Context, response)
	}
}

// stats returns the stats of the request's route, or those for requests that matched no route.
func (x *exchange) stats() *routeStats {
	if x.Route == nil {
		return x.shared.unrouted
	}
	return x.Route.stats
}

// record counts the finished request in the metrics, and writes its line to the access log.
func (x *exchange) record() {
	took := time.Since(x.began)
	counters := x.stats().ensureCounters()
	counters.countRequest(x.status, took)
	x.countOutcome(&counters.meter, took)
	if x.table.ShouldLog(&x.Decision) {
		x.logRequest(took)
	}
}
