package routehealth

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

// world is one route to one backend with one endpoint, and a proxy that reports on them.
type world struct {
	table   *routing.Table
	history trafficapi.History
	now     time.Time
}

const endpointText = "10.244.1.5:9090"

func newWorld() *world {
	return &world{now: time.Now(), table: &routing.Table{
		Frontend: routing.Frontend{Listeners: []routing.Listener{{Name: "https", Protocol: routing.HTTPS, Port: 443}}},
		Routes:   map[string]routing.Route{"r": {Host: "shop.test", Backends: []routing.WeightedBackend{{Name: "b", Weight: 1}}}},
		Backends: map[string]routing.Backend{"b": {Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort(endpointText)}}}},
	}}
}

// report lets one interval pass, in which the endpoint had a check and the route had requests. The check may be empty.
func (w *world) report(check reachapi.Outcome, requests map[trafficapi.Outcome]int) {
	endpoint := w.table.Backends["b"].Endpoints[0].Address
	meter := &trafficapi.Meter{ID: trafficapi.IDOfRoute("r", w.table.Routes["r"].Source)}
	for outcome, count := range requests {
		for range count {
			if outcome.IsError() {
				meter.CountFailure(trafficapi.Failure{Outcome: outcome, Backend: "b", Endpoint: endpoint, Status: 502})
			} else {
				meter.Count(outcome)
			}
		}
	}
	report := trafficapi.Report{CountsRequests: true, Routes: trafficapi.TakeSamples([]*trafficapi.Meter{meter})}
	if check != "" {
		report.Checks = map[netip.AddrPort]reachapi.Outcome{endpoint: check}
	}
	w.now = w.now.Add(trafficapi.Interval)
	w.history.Add("proxy", report, w.now)
}

// idle lets time pass in which the endpoint accepts connections, and the route has no request.
func (w *world) idle(duration time.Duration) {
	for range duration / trafficapi.Interval {
		w.report(reachapi.Connected, nil)
	}
}

func (w *world) judge() *Judge { return NewJudge(w.table, w.history.Evidence(w.now), w.now, nil) }

func (w *world) expect(t *testing.T, health Health, cause string) {
	t.Helper()
	got := w.judge().Route("r")
	if got.Health != health || (got.Cause == nil) != (cause == "") || cause != "" && !strings.Contains(got.Cause.Cause, cause) {
		t.Errorf("got %s with cause %v, want %s with %q", got.Health, got.Cause, health, cause)
	}
}

type requests = map[trafficapi.Outcome]int

func TestARouteIsNotHealthyWithoutEvidence(t *testing.T) {
	w := newWorld()
	w.expect(t, Unknown, "")
	if got := w.judge().RouteTraffic("r").String(); got != "traffic not checked" {
		t.Error(got)
	}
	w.report("", requests{trafficapi.Answered: 10})
	w.expect(t, Unknown, "")
	w.report(reachapi.Connected, nil)
	w.expect(t, Healthy, "")
}

func TestAWrongPortFailsBeforeAnyRequestAndRecoversWithoutOne(t *testing.T) {
	w := newWorld()
	w.report(reachapi.Refused, nil)
	w.expect(t, Down, "connection refused by "+endpointText)
	w.report(reachapi.Refused, requests{trafficapi.Refused: 3, trafficapi.Answered: 30})
	w.expect(t, Down, "connection refused by "+endpointText)
	w.idle(6 * time.Second)
	w.expect(t, Healthy, "")
}

func TestAFailureGoesWithItsEndpoint(t *testing.T) {
	w := newWorld()
	w.report(reachapi.Connected, requests{trafficapi.ServerError: 3})
	w.idle(2 * time.Minute)
	w.expect(t, Down, endpointText+" answers with status 502")
	w.table.Backends["b"].Endpoints[0].Address = netip.MustParseAddrPort("10.244.1.6:9090")
	w.report(reachapi.Connected, nil)
	w.expect(t, Healthy, "")
}

func TestAFailingRouteDoesNotRecoverByBeingLeftAlone(t *testing.T) {
	w := newWorld()
	w.report(reachapi.Connected, requests{trafficapi.ServerError: 3})
	w.idle(10 * time.Minute)
	w.expect(t, Unknown, "")
	w.report(reachapi.Connected, requests{trafficapi.Forwarded: 1})
	w.expect(t, Healthy, "")
}

func TestTheShareOfErrorsDecides(t *testing.T) {
	w := newWorld()
	w.report(reachapi.Connected, requests{trafficapi.Forwarded: 99, trafficapi.TimedOut: 1})
	w.expect(t, Healthy, "")
	w.report("", requests{trafficapi.Forwarded: 50, trafficapi.TimedOut: 50})
	w.expect(t, Degraded, "does not respond in time")
	for range 3 {
		w.report("", requests{trafficapi.Abandoned: 5})
	}
	w.expect(t, Down, "clients give up")
	for range 3 {
		w.report("", requests{trafficapi.Forwarded: 1})
	}
	w.expect(t, Healthy, "")
}

func TestARateLimitIsNoFailure(t *testing.T) {
	w := newWorld()
	w.report(reachapi.Connected, requests{trafficapi.Forwarded: 2, trafficapi.Limited: 18})
	w.expect(t, Healthy, "")
	if got := w.judge().RouteTraffic("r").String(); got != "10 req/s, 0% errors, 90% rate-limited" {
		t.Error(got)
	}
}

func TestOnlyTheCertificateThatClientsGetCounts(t *testing.T) {
	expired, _ := certtest.Expired(t, "shop.test", "*.test")
	valid, _ := certtest.New(t, "shop.test")
	future, _ := certtest.ValidBetween(t, time.Now().AddDate(0, 0, 1), time.Now().AddDate(1, 0, 0), "shop.test")
	own, wildcard := []string{"shop.test"}, []string{"*.test"}
	type certificates = map[string]routing.Certificate
	for name, c := range map[string]struct {
		certificates certificates
		cause        string
	}{
		"its own has expired":            {certificates{"a": {Hosts: own, Chain: expired}}, "certificate a expired on"},
		"its own is not valid yet":       {certificates{"a": {Hosts: own, Chain: future}}, "certificate a is not valid until"},
		"its wildcard has expired":       {certificates{"a": {Hosts: wildcard, Chain: expired}}, "certificate a expired on"},
		"its own hides a wildcard":       {certificates{"a": {Hosts: wildcard, Chain: expired}, "b": {Hosts: own, Chain: valid}}, ""},
		"it asks for the default":        {certificates{"d": {Chain: expired}, routing.DefaultCertificate: {Hosts: own}}, "d expired"},
		"it is not meant for TLS at all": {certificates{"d": {Chain: expired}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.table.Certificates, w.table.DefaultCertificates = c.certificates, []string{"d"}
			w.report(reachapi.Connected, requests{trafficapi.Forwarded: 1})
			if c.cause == "" {
				w.expect(t, Healthy, "")
			} else {
				w.expect(t, Down, c.cause)
			}
		})
	}
}

func TestACanaryTakesItsShareOnlyWhileItHasEndpoints(t *testing.T) {
	w := newWorld()
	route := w.table.Routes["r"]
	route.Filters = []routing.Filter{{Canary: &routing.Canary{Backend: "c", Weight: 1, Total: 8}}}
	if got := Shares(route, w.table); got[0].Percent != 100 || got[1].Percent != 0 {
		t.Errorf("with no endpoints: %+v", got)
	}
	w.table.Backends["c"] = w.table.Backends["b"]
	if got := Shares(route, w.table); got[0].Percent != 87.5 || got[1].Percent != 12.5 {
		t.Errorf("with endpoints: %+v", got)
	}
}

func TestOneOddRequestDoesNotMakeARouteFail(t *testing.T) {
	w := newWorld()
	w.report(reachapi.Connected, requests{trafficapi.Abandoned: 1})
	w.expect(t, Degraded, "clients give up")
	w.idle(40 * time.Second)
	w.expect(t, Healthy, "")
}

func TestAFailureGoesWhenTheRouteLeavesItsBackend(t *testing.T) {
	w := newWorld()
	w.report(reachapi.Connected, requests{trafficapi.ServerError: 9})
	w.table.Backends["new"] = w.table.Backends["b"]
	w.table.Routes["r"].Backends[0].Name = "new"
	w.idle(6 * time.Second)
	w.expect(t, Healthy, "")
}

func TestARouteFailsWithItsAuthService(t *testing.T) {
	w := newWorld()
	login := &routing.Authentication{External: &routing.ExternalAuth{Backend: "auth"}}
	route := w.table.Routes["r"]
	route.Filters = []routing.Filter{{Authentication: login}}
	w.table.Routes["r"], w.table.Backends["auth"] = route, routing.Backend{}
	w.report(reachapi.Connected, nil)
	w.expect(t, Down, "its auth service fails: backend auth has no ready endpoint")
	login.Any = true
	w.expect(t, Degraded, "its auth service fails")
	w.table.Backends["auth"] = w.table.Backends["b"]
	w.expect(t, Healthy, "")
}

func TestAGatewaysRouteIsJudgedByTheCertificateForItsHost(t *testing.T) {
	for _, order := range [][]string{{"valid", "expired"}, {"expired", "valid"}} {
		for _, host := range order {
			w := newWorld()
			expired, _ := certtest.Expired(t, "expired.test")
			valid, _ := certtest.New(t, "valid.test")
			w.table.Certificates = map[string]routing.Certificate{"valid": {Chain: valid}, "expired": {Chain: expired}}
			w.table.VirtualHosts = map[string]routing.VirtualHost{"v": {Port: 443, Protocol: routing.HTTPS, Certificates: order}}
			route := w.table.Routes["r"]
			route.Host, route.VirtualHost = host+".test", "v"
			w.table.Routes["r"] = route
			w.report(reachapi.Connected, nil)
			if got := w.judge().Route("r"); (got.Health == Down) != (host == "expired") {
				t.Errorf("with the certificates %v, host %s is %s: %v", order, host, got.Health, got.Cause)
			}
		}
	}
}

func TestOneDarkAddressOfTwoOnlyDegradesARoute(t *testing.T) {
	claim := berthv1.LoadBalancerClaimStatus{}
	claim.Addresses = []string{"192.0.2.1", "2001:db8::1"}
	claim.Conditions = []metav1.Condition{{Type: berthv1.ConditionServing, Status: metav1.ConditionFalse, Message: "no holder"}}
	for holders, want := range []Health{Down, Degraded} {
		claim.Holders = make([]berthv1.Holder, holders)
		if got := (Result{Health: Healthy}).WithOutage(claim); got.Health != want || got.Cause == nil {
			t.Errorf("with %d holders: got %+v, want %s", holders, got, want)
		}
	}
}
