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

const serverName = "berth"

var (
	errRouteClosed = errors.New("the route is closed")
	errNoBackend   = errors.New("there is no usable backend; see the faults reported on the route's source, or on the claim")
)

// classifyFailure says whose fault a failure is, and what the client is told: nothing, if the status is zero. The cause is the watch's.
func classifyFailure(err, cause error) (failureReason, int) {
	_, unreached := errors.AsType[*upstream.ConnectError](err)
	silent := errors.Is(cause, timeout.ErrIdleTimeout)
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
	case errors.Is(err, upstream.ErrRequestBody) && silent:
		return reasonClient, http.StatusRequestTimeout
	case errors.Is(err, upstream.ErrRequestBody):
		return reasonClient, http.StatusBadRequest
	case errors.Is(err, errNoBackend), errors.Is(err, errRouteClosed):
		return reasonClosed, http.StatusServiceUnavailable
	case errors.Is(err, upstream.ErrNoEndpoint):
		return reasonNoEndpoint, http.StatusServiceUnavailable
	case silent, errors.Is(err, upstream.ErrTimeout):
		return reasonTimeout, http.StatusGatewayTimeout
	case unreached:
		return reasonConnect, http.StatusBadGateway
	}
	return reasonBackend, http.StatusBadGateway
}

// fail answers a request that got no response from a backend.
func (x *exchange) fail(err error) bool {
	x.err = err
	reason, status := classifyFailure(err, x.watch.Cause())
	if reason == reasonClosed && x.Route != nil {
		status = x.Route.UnavailableStatus(x.request.Header)
	}
	x.logFailure(reason, status)
	if reason == reasonOverload {
		x.request.Close = true
	}
	return status != 0 && x.sendOwnResponse(status)
}

// logFailure logs x.err, unless it is the client's doing.
func (x *exchange) logFailure(reason failureReason, status int) {
	if reason == reasonClient {
		return
	}
	// The path and query are left out, since they may hold tokens.
	details := []any{"status", status, "host", x.host}
	if x.RequestID != "" {
		details = append(details, "id", x.RequestID)
	}
	x.stats().recordFailure(x.shared.log, reason, x.err, details...)
}

// sendFilterAnswer sends a filter's answer.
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
		return x.sendOwnResponse(answer.Status, append(slices.Clip(answer.Header), message.Field{Name: "Location", Value: answer.Location})...)
	}
	return x.sendOwnResponse(answer.Status, answer.Header...)
}

// sendOwnResponse is a response of the proxy's own, or the route's page for it.
func (x *exchange) sendOwnResponse(status int, fields ...message.Field) bool {
	if pages := x.errorPagesFor(status, true); pages != nil {
		return x.sendErrorPage(pages, status, fields)
	}
	return x.sendPlainResponse(status, fields)
}

// sendPlainResponse has a body that repeats nothing of the request or the table.
func (x *exchange) sendPlainResponse(status int, fields message.Header) bool {
	text := strconv.Itoa(status) + " " + http.StatusText(status) + "\n"
	// A gRPC client maps the status to its own codes. After a body, Go's reports only that trailers are missing.
	if x.request.Header.IsGRPC() {
		text = ""
	}
	response := message.Response{Status: status, Length: int64(len(text)), Header: message.Header{
		{Name: "Content-Type", Value: "text/plain; charset=utf-8"}, {Name: "X-Content-Type-Options", Value: "nosniff"},
	}}
	if status == http.StatusNoContent {
		response.Length, response.Header = message.UnknownLength, nil
	}
	for _, field := range fields {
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

// finishHead adds what every final response has.
func (x *exchange) finishHead(response *message.Response) {
	x.status = response.Status
	if response.Header.Get("Server") == "" {
		response.Header.Add("Server", serverName)
	}
	if response.Header.Get("Date") == "" {
		response.Header.Add("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	if x.RequestID != "" && x.table.Logs(&x.Decision) {
		response.Header.Set(dispatch.RequestIDHeader, x.RequestID)
	}
	if x.Route != nil {
		x.Route.Filters.Response(&x.Subject, response)
	}
	if x.BackendFilters != nil {
		x.BackendFilters.Response(&x.Subject, response)
	}
}

func (x *exchange) stats() *routeStats {
	if x.Route == nil {
		return x.shared.unrouted
	}
	return x.Route.stats
}

func (x *exchange) record() {
	took := time.Since(x.began)
	x.stats().countRequest(x.status, took)
	if x.table.Logs(&x.Decision) {
		x.logRequest(took)
	}
}
