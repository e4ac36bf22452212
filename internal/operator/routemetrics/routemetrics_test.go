package routemetrics

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
)

func TestWhenABackendIsDown(t *testing.T) {
	endpoint := netip.MustParseAddrPort("10.0.0.1:80")
	to := func(backend string) routing.Route {
		return routing.Route{Backends: []routing.WeightedBackend{{Name: backend, Weight: 1}}}
	}
	withCanary := to("app")
	withCanary.Filters = []routing.Filter{{Canary: &routing.Canary{Backend: "canary", Weight: 50, Total: 100}}}
	table := &routing.Table{
		Routes:   map[string]routing.Route{"a": to("app"), "b": withCanary, "c": to("nopods")},
		Backends: map[string]routing.Backend{"app": {Endpoints: []routing.Endpoint{{Address: endpoint}}}, "nopods": {}, "canary": {}},
	}
	type requests = map[string]trafficapi.Outcome
	report := func(check reachapi.Outcome, byRoute requests) trafficapi.Report {
		made := trafficapi.Report{CountsRequests: true, Checks: map[netip.AddrPort]reachapi.Outcome{endpoint: check}}
		made.Routes = map[trafficapi.RouteID]trafficapi.Sample{}
		for route, outcome := range byRoute {
			var sample trafficapi.Sample
			sample.Outcomes[outcome] = 10
			if outcome.IsError() {
				sample.Failure = &trafficapi.Failure{Outcome: outcome}
			}
			made.Routes[trafficapi.IDOfRoute(route, objectref.Ref{})] = sample
		}
		return made
	}
	idle := report(reachapi.Connected, nil)
	for name, each := range map[string]struct {
		holder trafficapi.Report
		age    time.Duration
		want   bool
	}{
		"it serves":                       {report(reachapi.Connected, requests{"a": trafficapi.Forwarded}), 0, false},
		"only the standby reaches it":     {report(reachapi.Refused, requests{"a": trafficapi.Refused}), 0, true},
		"it accepts, but never answers":   {report(reachapi.Connected, requests{"a": trafficapi.TimedOut}), 0, true},
		"it failed a minute ago":          {report(reachapi.Connected, requests{"a": trafficapi.TimedOut}), time.Minute, false},
		"a rate limit refuses everything": {report(reachapi.Connected, requests{"a": trafficapi.Limited}), 0, false},
		"the proxy is overloaded":         {report(reachapi.Connected, requests{"a": trafficapi.Overloaded}), 0, false},
		"one of its two routes fails": {
			report(reachapi.Connected, requests{"a": trafficapi.ServerError, "b": trafficapi.Forwarded}), 0, false,
		},
	} {
		var history trafficapi.History
		now := time.Now()
		history.Add("holder", each.holder, now.Add(-each.age))
		history.Add("standby", idle, now)
		got := judgeBackends(table, routehealth.NewJudge(table, history.Evidence(now), now, nil))
		if want := map[string]bool{"app": each.want, "nopods": true}; !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}

	// An operator that has just started has no reports, and must say nothing of a backend that has endpoints.
	got := judgeBackends(table, routehealth.NewJudge(table, trafficapi.Evidence{}, time.Now(), nil))
	if !maps.Equal(got, map[string]bool{"nopods": true}) {
		t.Errorf("with no evidence: got %v", got)
	}
}

func TestOnlyFaultsThatLoseRoutesAreRejections(t *testing.T) {
	on := func(kind, namespace, name, reason string, closes bool) fault.Fault {
		return fault.Fault{Object: objectref.Ref{Kind: kind, Namespace: namespace, Name: name}, Reason: reason, Closes: closes}
	}
	var resolved resolve.Resolution
	for i := range 3 * maxRejectionsPerNamespace {
		resolved.Routes.Faults = append(resolved.Routes.Faults, on(objectref.Ingress, "greedy", fmt.Sprint(i), ingress.ReasonInvalidHost, false))
	}
	resolved.Routes.Faults = append(resolved.Routes.Faults,
		on(objectref.Ingress, "shop", "typo", ingress.ReasonServiceNotFound, true),
		on(objectref.Ingress, "shop", "typo", ingress.ReasonServiceNotFound, true),
		on(objectref.Ingress, "shop", "second", ingress.ReasonPathConflict, false),
		on(objectref.Ingress, "shop", "served", ingress.ReasonUnknownAnnotation, false),
		on(objectref.Ingress, "shop", "served", ingress.ReasonSecretNotFound, false),
	)
	resolved.Gateways.Faults = []fault.Fault{
		on(objectref.HTTPRoute, "shop", "orphan", "NoMatchingParent", true), on(objectref.Gateway, "shop", "front", "Invalid", true),
	}
	var names []string
	rejections := findRejections(resolved)
	for _, each := range rejections {
		if each.source.Namespace == "shop" {
			names = append(names, each.source.Name)
		}
	}
	if !slices.Equal(names, []string{"typo", "second", "orphan"}) || len(rejections) != maxRejectionsPerNamespace+len(names) {
		t.Errorf("got %v among %d rejections", names, len(rejections))
	}
}
