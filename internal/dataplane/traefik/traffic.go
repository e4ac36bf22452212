package traefik

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

// This file counts each route's requests, and writes the claim's access log. Both come from Traefik's own access log, which
// goes to a named pipe. That log costs a request up to half as much CPU time again, so it is on only while the claim asks
// for an access log. Traefik logs no TCP connection.
//
// Traefik's metrics for each router would cost a request less. But they cannot tell a backend's answer from Traefik's own,
// and they hide the status of a gRPC call. With 5,000 busy routes, reading them also takes 8 MB and 0.2 s of CPU each time.

const (
	// requestPipe is in the instance's folder.
	requestPipe = "requests.pipe"

	// The name of a route's router ends in one of these marks and the route's ID. closedMark says that a 503 from the router
	// is due to a fault of the route. Only these marks put a dot in a router's name, so a tenant's text cannot imitate them.
	// The ID depends on the route's source. So a request that is under way when a host changes hands stays its first team's.
	openMark   = ".route-"
	closedMark = ".closed-"

	// statusClientLeft is the status that Traefik logs if the client left before the response.
	statusClientLeft = 499
)

// routerSuffix returns the end of the name of a route's router.
func routerSuffix(id trafficapi.RouteID, isClosed bool) string {
	if isClosed {
		return fmt.Sprintf("%s%x", closedMark, id)
	}
	return fmt.Sprintf("%s%x", openMark, id)
}

// parseRouter returns the route of a router that Traefik has logged. The ID is zero for a router that serves no route.
func parseRouter(router string) (id trafficapi.RouteID, isClosed bool) {
	router, _, _ = strings.Cut(router, "@")
	_, digits, isOpen := strings.Cut(router, openMark)
	if !isOpen {
		_, digits, isClosed = strings.Cut(router, closedMark)
	}
	number, _ := strconv.ParseUint(digits, 16, 64) // Without digits the result is zero.
	return trafficapi.RouteID(number), isClosed
}

// hasInvalidBackend reports whether a share of a route's requests has no backend to go to.
func (r *renderer) hasInvalidBackend(route routing.Route) bool {
	return slices.ContainsFunc(route.Backends, func(weighted routing.WeightedBackend) bool {
		_, found := r.table.Backends[weighted.Name]
		return weighted.Weight > 0 && !found
	})
}

// requestLine is one line of Traefik's access log. Each field or JSON tag is the wire name that Traefik writes.
type requestLine struct {
	Router   string `json:"RouterName"`
	Status   int    `json:"DownstreamStatus"`
	Size     int64  `json:"DownstreamContentSize"`
	Duration time.Duration
	Endpoint string `json:"ServiceAddr"`
	// These are the Content-Length headers of the backend's response and of the request. Each may be empty.
	ResponseLength string `json:"origin_Content-Length"`
	RequestLength  string `json:"request_Content-Length"`
	// Received is how much of the request's body Traefik has read.
	Received int64 `json:"RequestContentSize"`

	// The remaining fields are only for the claim's access log.
	Entry     string `json:"entryPointName"`
	Method    string `json:"RequestMethod"`
	Host      string `json:"RequestHost"`
	Path      string `json:"RequestPath"`
	Protocol  string `json:"RequestProtocol"`
	Client    string `json:"ClientHost"`
	UserAgent string `json:"request_User-Agent"`
}

// renderAccessLog returns the settings that make Traefik write the fields of requestLine. Each field costs every request CPU time.
func renderAccessLog() accessLog {
	settings := accessLog{FilePath: requestPipe, Format: "json"}
	const fields = "RouterName DownstreamStatus DownstreamContentSize RequestContentSize Duration ServiceAddr " +
		"entryPointName RequestMethod RequestHost RequestPath RequestProtocol ClientHost"
	const headers = "Content-Length User-Agent"
	keepOnly := func(names string) fieldChoice {
		choice := fieldChoice{DefaultMode: "drop", Names: map[string]string{}}
		for name := range strings.FieldsSeq(names) {
			choice.Names[name] = "keep"
		}
		return choice
	}
	settings.Fields.fieldChoice, settings.Fields.Headers = keepOnly(fields), keepOnly(headers)
	return settings
}

// isOwnError reports whether Traefik, and not the endpoint that it tried, made the response. Traefik's body is the
// status's name. Some applications send the same body, but with a Content-Length header.
func (l *requestLine) isOwnError() bool {
	return l.ResponseLength == "" && l.Size == int64(len(http.StatusText(l.Status)))
}

// isCutUpload reports whether the request's body broke off. Traefik often logs that as its own 500 or 502, as if the
// endpoint had failed. The log cannot show which side broke off, and it is usually the client.
func (l *requestLine) isCutUpload() bool {
	length, _ := strconv.ParseInt(l.RequestLength, 10, 64) // Without the header the result is zero.
	return l.Received > 0 && l.Received < length && l.isOwnError() && l.Status != http.StatusGatewayTimeout
}

// request says how the line's request ended.
func (l *requestLine) request() supervisor.Request {
	id, isClosed := parseRouter(l.Router)
	// Traefik logs no status for a connection that has become a WebSocket.
	isUpgrade := l.Status == 0 || l.Status == http.StatusSwitchingProtocols
	request := supervisor.Request{Route: id, Status: l.Status, Took: l.Duration, IsTimed: !isUpgrade}
	request.Endpoint, _ = netip.ParseAddrPort(l.Endpoint) // It stays invalid if Traefik tried no endpoint.
	wasTried := request.Endpoint.IsValid()
	switch {
	case l.Status == statusClientLeft && l.ResponseLength == "":
		request.Outcome, request.Status = trafficapi.Answered, 0
		if wasTried && l.Duration >= trafficapi.AbandonedAfter {
			request.Outcome = trafficapi.Abandoned
		}
	case l.Status < http.StatusInternalServerError && wasTried:
		request.Outcome = trafficapi.Forwarded
	case l.Status < http.StatusInternalServerError || l.isCutUpload():
		request.Outcome = trafficapi.Answered
	case !wasTried && l.Status == http.StatusServiceUnavailable && !isClosed:
		request.Outcome = trafficapi.NoEndpoint
	case !wasTried:
		request.Outcome = trafficapi.Closed
	case l.isOwnError() && l.Status == http.StatusBadGateway:
		request.Outcome, request.MayNotHaveConnected = trafficapi.BadResponse, true
	case l.isOwnError() && l.Status == http.StatusGatewayTimeout:
		request.Outcome, request.MayNotHaveConnected = trafficapi.TimedOut, true
	case l.isOwnError() && l.Status == http.StatusInternalServerError: // Traefik's status for an error that is not the network's.
		request.Outcome, request.MayBeHandshake = trafficapi.BadResponse, true
	default:
		request.Outcome = trafficapi.ServerError
	}
	return request
}

// requestReader reads Traefik's access log.
type requestReader struct {
	recorder *supervisor.Recorder
	// access is the claim's access log.
	access      *slog.Logger
	entryPoints []namedEntryPoint
}

// read counts a line's request. It also writes a line in the builtin proxy's format, which
// leaves out the query.
func (r requestReader) read(text []byte) {
	var l requestLine
	if json.Unmarshal(text, &l) != nil {
		return
	}
	request := l.request()
	r.recorder.Record(request)
	// No entry point matches for a request to the admin or dashboard entry point.
	for _, each := range r.entryPoints {
		if each.name == l.Entry {
			path, _, _ := strings.Cut(l.Path, "?")
			route, source := r.recorder.Describe(request.Route)
			r.access.Info("request", "client", l.Client, "listener", each.listener, "protocol", l.Protocol, "method", l.Method,
				"host", l.Host, "path", path, "userAgent", l.UserAgent, "status", l.Status, "bytesSent", l.Size,
				"seconds", l.Duration.Seconds(), "route", route, "source", source, "router", l.Router, "endpoint", l.Endpoint)
		}
	}
}
