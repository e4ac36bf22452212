package contract

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// This file holds every provider with proxies to the same traffic reports, and to log lines that name a route's source.

// outcomes has the number of requests with each outcome. An outcome that no request had is left out.
type outcomes map[trafficapi.Outcome]uint32

// reports adds up a server's traffic reports.
type reports struct {
	*fixture
	routes   map[trafficapi.RouteID]trafficapi.Sample
	onlyHTTP bool
}

func (r *reports) collect(t *testing.T) {
	report := r.server.Traffic(t.Context())
	equal(t, "the report counts requests", report.CountsRequests, true)
	r.onlyHTTP = report.OnlyHTTP
	for id, sample := range report.Routes {
		sum := r.routes[id]
		sum.Add(sample.Counts)
		if sample.Failure != nil {
			sum.Failure = sample.Failure
		}
		r.routes[id] = sum
	}
}

// expectOutcomes waits until the reports have as many requests as are wanted, and compares their outcomes.
func (r *reports) expectOutcomes(t *testing.T, id trafficapi.RouteID, want outcomes) trafficapi.Sample {
	t.Helper()
	var wanted trafficapi.Outcomes
	for outcome, count := range want {
		wanted[outcome] = count
	}
	r.await(t, "the requests to be reported", func() bool {
		r.collect(t)
		sum := r.routes[id]
		return sum.Outcomes.Total() >= wanted.Total()
	})
	for outcome, count := range r.routes[id].Outcomes {
		equal(t, "requests that are "+trafficapi.Outcome(outcome).String(), count, wanted[outcome])
	}
	return r.routes[id]
}

// expectFailed checks that the only request of a route has failed, and how its failure is described.
func (r *reports) expectFailed(t *testing.T, id trafficapi.RouteID, want trafficapi.Failure) {
	t.Helper()
	got := r.expectOutcomes(t, id, outcomes{want.Outcome: 1}).Failure
	if got == nil {
		t.Fatal("the report has no failure")
	}
	want.Detail = got.Detail // Each provider has its own words.
	equal(t, "the failure", *got, want)
}

// expectFailureLine checks that the log has a line on a failed request to a host, with a cause that has some text.
func (r *reports) expectFailureLine(t *testing.T, host, cause string) {
	t.Helper()
	r.await(t, "a line on the failure", func() bool { return len(linesOf(&r.log, "request failed", keyOf(host))) > 0 })
	line := linesOf(&r.log, "request failed", keyOf(host))[0]
	equal(t, "the line's source", line.Source, sourceOf(host).String())
	if !strings.Contains(line.Cause, cause) {
		t.Errorf("the line's cause is %q, and lacks %q", line.Cause, cause)
	}
}

type logLine struct{ Msg, Route, Source, Cause string }

// linesOf returns the lines of a log that have a message and are about a route.
func linesOf(log *logBuffer, message, route string) (lines []logLine) {
	for text := range strings.Lines(log.String()) {
		var line logLine
		if json.Unmarshal([]byte(text), &line) == nil && line.Msg == message && line.Route == route {
			lines = append(lines, line)
		}
	}
	return lines
}

func keyOf(host string) string { return routing.Route{Host: host, Path: prefix("/")}.Key() }

func idOf(host string) trafficapi.RouteID { return trafficapi.IDOfRoute(keyOf(host), sourceOf(host)) }

// endpointOf returns the first endpoint of the named backend.
func (s *fixture) endpointOf(backend string) netip.AddrPort {
	return s.draft.Backends[backend].Endpoints[0].Address
}

// trafficCase adds a route for a host to the draft, and returns the route's check.
type trafficCase func(r *reports, host string) check

func traffic(t *testing.T, s *fixture) {
	r := &reports{fixture: s, routes: map[trafficapi.RouteID]trafficapi.Sample{}}
	cases := []struct {
		name    string
		prepare trafficCase
	}{
		{"success", countsSuccess},
		{"redirect", countsRedirect},
		{"denied", countsDenied},
		{"refused", countsRefused},
		{"retried", countsRetried},
		{"empty", countsNoEndpoint},
		{"closed", countsClosed},
		{"server-error", countsServerErrors},
		{"timeout", countsTimeout},
		{"hang-up", countsBadResponse},
		{"handshake", countsHandshake},
		{"abandoned", countsAbandoned},
		{"cut-upload", countsCutUpload},
		{"limited", countsLimited},
		{"websocket", countsWebSocket},
		{"gateway", countsGatewayRoute},
		{"tcp", countsTCP},
		{"flood", limitsFailureLines},
		// These two change the table.
		{"changes", countsAcrossChanges},
		{"logged", logsSources},
	}
	var checks []check
	for _, each := range cases {
		checks = append(checks, each.prepare(r, each.name+".test"))
	}
	s.apply(t)
	// A provider may say that it counts nothing while the access log is off. It must count once the log is on.
	if !s.server.Traffic(t.Context()).CountsRequests {
		s.draft.AccessLog = true
		s.apply(t)
	}
	for i, each := range cases {
		t.Run(each.name, checks[i])
	}
}

func countsSuccess(r *reports, host string) check {
	const delay = 30 * time.Millisecond
	r.host(host, r.web(func(w http.ResponseWriter, request *http.Request) {
		time.Sleep(delay)
		if request.URL.Path != "/" {
			http.NotFound(w, request)
		}
	}))
	return func(t *testing.T) {
		r.served(t, request{host: host})
		r.served(t, request{host: host, secure: true})
		r.expect(t, http.StatusNotFound, request{host: host, target: "/missing"})
		got := r.expectOutcomes(t, idOf(host), outcomes{trafficapi.Forwarded: 3})
		equal(t, "the failure", got.Failure, nil)
		r.await(t, "three durations", func() bool {
			r.collect(t)
			return countTimed(r.routes[idOf(host)]) == 3
		})
		// nginx's clock has steps of a millisecond.
		got = r.routes[idOf(host)]
		if mean, _ := got.Latency(); mean < delay-2*time.Millisecond || mean > waitLimit {
			t.Errorf("the mean duration is %v, and the backend took %v", mean, delay)
		}
	}
}

func countTimed(sample trafficapi.Sample) (timed uint32) {
	for _, count := range sample.Durations {
		timed += count
	}
	return timed
}

func countsRedirect(r *reports, host string) check {
	r.route(host, "/", routing.Filter{Redirect: routing.ToHTTPS(443)})
	return func(t *testing.T) {
		equal(t, "the class of the status", r.send(t, request{host: host}).status/100, 3)
		r.expectOutcomes(t, idOf(host), outcomes{trafficapi.Answered: 1})
		r.served(t, request{host: host, secure: true})
		r.expectOutcomes(t, idOf(host), outcomes{trafficapi.Answered: 1, trafficapi.Forwarded: 1})
	}
}

func countsDenied(r *reports, host string) check {
	r.route(host, "/", allow(insider))
	return func(t *testing.T) {
		r.expect(t, http.StatusForbidden, request{host: host})
		r.expectOutcomes(t, idOf(host), outcomes{trafficapi.Answered: 1})
	}
}

func countsRefused(r *reports, host string) check {
	r.host(host, r.refusingBackend())
	return func(t *testing.T) {
		r.expect(t, http.StatusBadGateway, request{host: host})
		r.expectFailed(t, idOf(host), trafficapi.Failure{Outcome: trafficapi.Refused, Backend: host, Endpoint: r.endpointOf(host), Status: 502})
		r.expectFailureLine(t, host, "connection refused")
	}
}

// countsRetried checks that a request counts once, by its last attempt.
func countsRetried(r *reports, host string) check {
	r.host(host, join(r.refusingBackend(), r.echo(host)))
	return func(t *testing.T) {
		r.countByBackend(t, 4, request{host: host})
		r.expectOutcomes(t, idOf(host), outcomes{trafficapi.Forwarded: 4})
	}
}

func countsNoEndpoint(r *reports, host string) check {
	r.host(host, routing.Backend{})
	return func(t *testing.T) {
		r.expect(t, http.StatusServiceUnavailable, request{host: host})
		r.expectFailed(t, idOf(host), trafficapi.Failure{Outcome: trafficapi.NoEndpoint, Backend: host, Status: 503})
		r.expectFailureLine(t, host, "endpoint")
	}
}

func countsClosed(r *reports, host string) check {
	r.add(routing.Route{Host: host, Path: prefix("/")})
	return func(t *testing.T) {
		r.expect(t, http.StatusServiceUnavailable, request{host: host})
		r.expectFailed(t, idOf(host), trafficapi.Failure{Outcome: trafficapi.Closed, Status: 503})
		r.expectFailureLine(t, host, "")
	}
}

// countsServerErrors has a backend answer with the statuses and bodies that an engine uses for its own errors.
func countsServerErrors(r *reports, host string) check {
	statuses := map[string]int{"/500": 500, "/502": 502, "/503": 503, "/504": 504}
	r.host(host, r.web(func(w http.ResponseWriter, request *http.Request) {
		w.WriteHeader(statuses[request.URL.Path])
		_, _ = io.WriteString(w, http.StatusText(statuses[request.URL.Path]))
	}))
	return func(t *testing.T) {
		r.expect(t, 500, request{host: host, target: "/500"})
		r.expectFailed(t, idOf(host),
			trafficapi.Failure{Outcome: trafficapi.ServerError, Backend: host, Endpoint: r.endpointOf(host), Status: 500})
		for path, status := range statuses {
			r.expect(t, status, request{host: host, target: path})
		}
		r.expectOutcomes(t, idOf(host), outcomes{trafficapi.ServerError: 5})
	}
}

func countsTimeout(r *reports, host string) check {
	r.draft.Backends[host] = r.web(func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() })
	r.add(routing.Route{Host: host, Path: prefix("/"), Backends: to(host), IdleTimeout: 200 * time.Millisecond})
	return func(t *testing.T) {
		r.expect(t, http.StatusGatewayTimeout, request{host: host})
		r.expectFailed(t, idOf(host), trafficapi.Failure{Outcome: trafficapi.TimedOut, Backend: host, Endpoint: r.endpointOf(host), Status: 504})
		r.expectFailureLine(t, host, "")
	}
}

func countsBadResponse(r *reports, host string) check {
	r.host(host, r.web(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	return func(t *testing.T) {
		r.expect(t, http.StatusBadGateway, request{host: host})
		r.expectFailed(t, idOf(host),
			trafficapi.Failure{Outcome: trafficapi.BadResponse, Backend: host, Endpoint: r.endpointOf(host), Status: 502})
	}
}

// countsHandshake starts TLS with a backend that speaks plain HTTP.
func countsHandshake(r *reports, host string) check {
	backend := r.echo(host)
	backend.TLS = &routing.BackendTLS{}
	r.host(host, backend)
	return func(t *testing.T) {
		status := r.send(t, request{host: host}).status
		r.expectFailed(t, idOf(host),
			trafficapi.Failure{Outcome: trafficapi.HandshakeFailed, Backend: host, Endpoint: r.endpointOf(host), Status: status})
	}
}

func countsAbandoned(r *reports, host string) check {
	arrived := make(chan struct{}, 1)
	r.host(host, r.web(func(_ http.ResponseWriter, request *http.Request) {
		arrived <- struct{}{}
		<-request.Context().Done()
	}))
	return func(t *testing.T) {
		conn := r.connect(t, anyone, r.plain)
		_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: "+host+"\r\n\r\n")
		must(t, err)
		receive(t, "the request to arrive", arrived)
		time.Sleep(trafficapi.AbandonedAfter + 50*time.Millisecond) // The client's patience is the input of this test.
		must(t, conn.(*net.TCPConn).SetLinger(0))
		must(t, conn.Close())
		r.expectFailed(t, idOf(host), trafficapi.Failure{Outcome: trafficapi.Abandoned, Backend: host, Endpoint: r.endpointOf(host)})
	}
}

// countsCutUpload checks that a client which leaves in the middle of its request does not make the route fail.
func countsCutUpload(r *reports, host string) check {
	const uploads = 20
	arrived := make(chan struct{}, uploads)
	r.host(host, r.web(func(_ http.ResponseWriter, request *http.Request) {
		arrived <- struct{}{}
		_, _ = io.Copy(io.Discard, request.Body)
	}))
	return func(t *testing.T) {
		for range uploads {
			conn := r.connect(t, anyone, r.plain)
			_, err := io.WriteString(conn, "POST / HTTP/1.1\r\nHost: "+host+"\r\nContent-Length: 100000\r\n\r\n"+strings.Repeat("x", 20000))
			must(t, err)
			receive(t, "the request to arrive", arrived)
			must(t, conn.Close())
		}
		r.expectOutcomes(t, idOf(host), outcomes{trafficapi.Answered: uploads})
	}
}

// countsLimited checks that the 503 of a rate limit is no error. A provider without rate limits serves every request.
func countsLimited(r *reports, host string) check {
	r.route(host, "/", routing.Filter{RateLimit: &routing.RateLimit{Zone: host, PerMinute: 1, Burst: 1}})
	return func(t *testing.T) {
		statuses := map[int]uint32{}
		for range 6 {
			statuses[r.send(t, request{host: host}).status]++
		}
		refused := statuses[http.StatusServiceUnavailable]
		equal(t, "some requests are refused", refused > 0, r.provider.Has(features.RateLimit))
		got := r.expectOutcomes(t, idOf(host), outcomes{trafficapi.Forwarded: 6 - refused, trafficapi.Limited: refused})
		equal(t, "the failure", got.Failure, nil)
	}
}

func countsWebSocket(r *reports, host string) check {
	r.route(host, "/")
	return func(t *testing.T) {
		t.Run("open", func(t *testing.T) { r.webSocket(t, "ws://"+host)(t) }) // The socket closes with the subtest.
		got := r.expectOutcomes(t, idOf(host), outcomes{trafficapi.Forwarded: 1})
		equal(t, "timed requests", countTimed(got), 0)
	}
}

// attachedRoute attaches a route to a new port of a Gateway. It returns the port, and the route's name and ID.
func (s *fixture) attachedRoute(protocol routing.Protocol, route routing.Route) (port uint16, name string, id trafficapi.RouteID) {
	port = s.gatewayPort(protocol)
	virtualHost := s.addVirtualHost(routing.VirtualHost{Port: port, Protocol: protocol})
	s.attach(virtualHost, route)
	for key, attached := range s.draft.Routes {
		if attached.VirtualHost == virtualHost {
			name, id = key, trafficapi.IDOfRoute(key, attached.Source)
		}
	}
	return port, name, id
}

// countsGatewayRoute uses a route whose name in the table is not its host and path.
func countsGatewayRoute(r *reports, host string) check {
	port, _, id := r.attachedRoute(routing.HTTP, routing.Route{Host: host, Backends: to("echo")})
	return func(t *testing.T) {
		r.served(t, request{host: host, port: port})
		r.expectOutcomes(t, id, outcomes{trafficapi.Forwarded: 1})
	}
}

// countsTCP checks that a provider either counts TCP connections, or reports that it counts only HTTP.
func countsTCP(r *reports, _ string) check {
	working := r.stream("working", routing.TCP, r.tcp("working"))
	refusing := r.stream("refusing", routing.TCP, r.refusingBackend())
	empty := r.stream("empty", routing.TCP, routing.Backend{})
	routed, _, routeID := r.attachedRoute(routing.TCP, routing.Route{Path: streamPath(), Backends: to("working")})
	return func(t *testing.T) {
		for port, want := range map[uint16]string{working: "working", routed: "working", refusing: "", empty: ""} {
			conn := r.connect(t, anyone, port)
			equal(t, "the greeting", greeting(t, conn), want)
			must(t, conn.Close())
		}
		r.collect(t)
		if r.onlyHTTP {
			return
		}
		got := r.expectOutcomes(t, trafficapi.IDOfListener("working"), outcomes{trafficapi.Forwarded: 1})
		equal(t, "timed connections", countTimed(got), 0)
		r.expectOutcomes(t, routeID, outcomes{trafficapi.Forwarded: 1})
		r.expectFailed(t, trafficapi.IDOfListener("refusing"),
			trafficapi.Failure{Outcome: trafficapi.Refused, Backend: "refusing", Endpoint: r.endpointOf("refusing")})
		r.expectOutcomes(t, trafficapi.IDOfListener("empty"), outcomes{trafficapi.NoEndpoint: 1})
	}
}

// limitsFailureLines checks that every failure is counted, though a route logs only 20 at once and then one a second.
func limitsFailureLines(r *reports, host string) check {
	const requests = 100
	r.host(host, r.refusingBackend())
	return func(t *testing.T) {
		began := time.Now()
		for range requests {
			r.expect(t, http.StatusBadGateway, request{host: host})
		}
		r.expectOutcomes(t, idOf(host), outcomes{trafficapi.Refused: requests})
		r.expectFailureLine(t, host, "connection refused")
		lines := len(linesOf(&r.log, "request failed", keyOf(host)))
		if allowed := 21 + int(time.Since(began).Seconds()); lines > allowed {
			t.Errorf("the log has %d lines, and the limit is %d", lines, allowed)
		}
	}
}

// countsAcrossChanges checks that no request is lost or moved to another route when an engine reloads or is replaced.
func countsAcrossChanges(r *reports, host string) check {
	r.route(host, "/")
	hold := r.slowHost("slow.test")
	return func(t *testing.T) {
		finish := hold(t)
		r.served(t, request{host: host})
		r.route("a.test", "/") // It sorts first, so it changes the position of every other route.
		r.apply(t)
		r.served(t, request{host: host})
		r.listener(routing.Listener{Name: "extra", Protocol: routing.HTTP})
		r.apply(t)
		r.served(t, request{host: host})
		equal(t, "the status", finish().status, http.StatusOK)
		r.expectOutcomes(t, idOf(host), outcomes{trafficapi.Forwarded: 3})
		r.expectOutcomes(t, idOf("slow.test"), outcomes{trafficapi.Forwarded: 1})
	}
}

// logsSources checks the fields by which a team gets its own lines of the access log, and no other team's.
func logsSources(r *reports, host string) check {
	r.route(host, "/")
	hold := r.slowHost("held.test")
	port, gatewayRoute, _ := r.attachedRoute(routing.HTTP, routing.Route{Host: host, Backends: to("echo")})
	tcpPort, tcpRoute, _ := r.attachedRoute(routing.TCP, routing.Route{Path: streamPath(), Backends: to("working")})
	expectSources := func(t *testing.T, message, route string, want ...string) {
		t.Helper()
		r.await(t, "the lines of "+route, func() bool { return len(linesOf(&r.accessLog, message, route)) >= len(want) })
		var got []string
		for _, line := range linesOf(&r.accessLog, message, route) {
			got = append(got, line.Source)
		}
		if !slices.Equal(got, want) {
			t.Errorf("the lines of %s have the sources %q, want %q", route, got, want)
		}
	}
	return func(t *testing.T) {
		r.draft.AccessLog = true
		r.apply(t)
		const fields = `","route":"other","source":"Ingress other/other`
		r.served(t, request{host: host, header: []string{"User-Agent: " + fields, "Source: " + fields, "RouterName: " + fields}})
		expectSources(t, "request", keyOf(host), sourceOf(host).String())
		r.expectOutcomes(t, idOf(host), outcomes{trafficapi.Forwarded: 1})
		r.served(t, request{host: host, port: port})
		expectSources(t, "request", gatewayRoute, httpRouteOf(host).String())
		r.expect(t, http.StatusNotFound, request{host: "unknown.test"})
		expectSources(t, "request", "none", "")
		if !r.onlyHTTP {
			conn := r.connect(t, anyone, tcpPort)
			equal(t, "the greeting", greeting(t, conn), "working")
			must(t, conn.Close())
			expectSources(t, "stream", tcpRoute, httpRouteOf("").String())
		}

		// Another team takes a host over while a request is under way. The request stays the first team's.
		finish := hold(t)
		taken := r.draft.Routes[keyOf("held.test")]
		taken.Source.Namespace = "other"
		r.draft.Routes[keyOf("held.test")] = taken
		r.apply(t)
		finish()
		expectSources(t, "request", keyOf("held.test"), sourceOf("held.test").String())
	}
}
