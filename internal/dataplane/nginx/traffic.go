package nginx

import (
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

// This file counts each route's requests. Stock nginx has no counters for that, so nginx writes a short line for each
// request and each TCP connection to a named pipe. The lines have no text that a client or a tenant wrote.

// The pipes are in the instance's folder. nginx's HTTP and stream modules each need their own, because a log file has one buffer.
const (
	requestPipe    = "requests.pipe"
	connectionPipe = "connections.pipe"
)

// In both formats, an $upstream variable is a list with one entry for each attempt.
const (
	requestFormat = `log_format traffic escape=none '$route_id|$status|$request_time|$limit_req_status$limit_conn_status|` +
		`$upstream_addr|$upstream_bytes_sent|$upstream_header_time';`
	connectionFormat = `log_format traffic escape=none '$route_id|$is_open|$status|$upstream_addr|$upstream_connect_time';`
)

// statusClientLeft is the status that nginx logs if the client left before the response.
const statusClientLeft = 499

// logTo returns the directive that writes the lines to a pipe. Linux never mixes writes of up to 4 KiB, so the workers can
// share the pipe.
func logTo(pipe string) string { return "access_log " + pipe + " traffic buffer=4k flush=200ms;" }

// openPipes starts to count the lines of the pipes that the instance's listeners need.
func (n *instance) openPipes() error {
	parsers := map[string]func(string) (supervisor.Request, bool){requestPipe: parseRequest}
	if hasListener(n.input.table, routing.TCP) {
		parsers[connectionPipe] = parseConnection
	}
	for name, parse := range parsers {
		pipe, err := supervisor.OpenLogPipe(filepath.Join(n.launch.Dir, name), func(line []byte) {
			if request, ok := parse(string(line)); ok {
				n.launch.Recorder.Record(request)
			}
		})
		if err != nil {
			return fmt.Errorf("open a pipe for nginx's log: %w", err)
		}
		n.pipes = append(n.pipes, pipe)
	}
	return nil
}

// splitLine returns the ID that starts a line, and stores the other fields. It reports false for a request that had no route.
func splitLine(line string, fields ...*string) (trafficapi.RouteID, bool) {
	first, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "|")
	for _, field := range fields {
		*field, rest, _ = strings.Cut(rest, "|")
	}
	id, err := strconv.ParseUint(first, 10, 64)
	return trafficapi.RouteID(id), err == nil
}

// lastAttempt returns the last endpoint in a list of addresses, and replaces each other list with its entry for that
// attempt. It skips an entry that has the upstream's name, which nginx logs when it has no endpoint left to try.
func lastAttempt(addresses string, lists ...*string) (endpoint netip.AddrPort) {
	cutLast := func(list string) (rest, last string) {
		space := strings.LastIndexByte(list, ' ')
		return strings.TrimRight(list[:space+1], ", :"), list[space+1:]
	}
	skipped := -1
	for ; addresses != "" && !endpoint.IsValid(); skipped++ {
		var last string
		addresses, last = cutLast(addresses)
		endpoint, _ = netip.ParseAddrPort(last) // An error leaves it invalid.
	}
	for _, list := range lists {
		for range skipped {
			*list, _ = cutLast(*list)
		}
		_, *list = cutLast(*list)
	}
	return endpoint
}

// isSet reports whether a time was logged. nginx logs nothing or a dash for a step that did not happen.
func isSet(seconds string) bool { return seconds != "" && seconds != "-" }

// parseRequest reads a line of requestFormat.
func parseRequest(line string) (request supervisor.Request, ok bool) {
	var status, seconds, limits, addresses, bytesSent, headerTime string
	request.Route, ok = splitLine(line, &status, &seconds, &limits, &addresses, &bytesSent, &headerTime)
	request.Endpoint = lastAttempt(addresses, &bytesSent, &headerTime)
	// An error leaves a zero. The time always has three decimal places.
	request.Status, _ = strconv.Atoi(status)
	milliseconds, _ := strconv.Atoi(strings.Replace(seconds, ".", "", 1))
	request.Took = time.Duration(milliseconds) * time.Millisecond
	request.IsTimed = request.Status != http.StatusSwitchingProtocols
	if request.Status == statusClientLeft {
		request.Status = 0
	}
	hasResponse := isSet(headerTime)

	switch {
	case strings.Contains(limits, "REJECTED"):
		request.Outcome = trafficapi.Limited
	case request.Endpoint == placeholderEndpoint():
		request.Outcome, request.Endpoint = trafficapi.NoEndpoint, netip.AddrPort{}
	case hasResponse && request.Status < http.StatusInternalServerError:
		request.Outcome = trafficapi.Forwarded
	case hasResponse:
		request.Outcome = trafficapi.ServerError
	case request.Status == 0 && request.Endpoint.IsValid() && request.Took >= trafficapi.AbandonedAfter:
		request.Outcome = trafficapi.Abandoned
	case request.Status < http.StatusInternalServerError:
		request.Outcome = trafficapi.Answered
	case request.Status == http.StatusInternalServerError: // nginx answers so when it has no connection or memory left.
		request.Outcome = trafficapi.Overloaded
	case addresses == "":
		request.Outcome = trafficapi.Closed
	case !request.Endpoint.IsValid():
		request.Outcome = trafficapi.NoEndpoint
	case bytesSent == "0":
		request.Outcome = trafficapi.Refused
		if request.Status == http.StatusGatewayTimeout {
			request.Outcome = trafficapi.Unreachable
		}
		request.MayNotHaveConnected, request.MayBeHandshake = true, true
	case request.Status == http.StatusGatewayTimeout:
		request.Outcome = trafficapi.TimedOut
	default:
		request.Outcome = trafficapi.BadResponse
	}
	return request, ok
}

// parseConnection reads a line of connectionFormat. It reports false for a client that the route's source ranges deny,
// which the builtin proxy does not count either.
func parseConnection(line string) (request supervisor.Request, ok bool) {
	var isOpen, status, addresses, connectTime string
	request.Route, ok = splitLine(line, &isOpen, &status, &addresses, &connectTime)
	request.Endpoint = lastAttempt(addresses, &connectTime)
	switch {
	case isOpen == "false":
		request.Outcome = trafficapi.Closed
	case isSet(connectTime):
		request.Outcome = trafficapi.Forwarded
	case status == "500":
		request.Outcome = trafficapi.Overloaded
	case status != "502":
		return request, false
	case request.Endpoint == placeholderEndpoint() || !request.Endpoint.IsValid():
		request.Outcome, request.Endpoint = trafficapi.NoEndpoint, netip.AddrPort{}
	default:
		request.Outcome, request.MayNotHaveConnected = trafficapi.Refused, true
	}
	return request, ok
}
