package overview

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
)

// This file describes routes and listeners with what the proxies have seen of them. Package routehealth decides their health.

// servedTable is one load balancer's route table, with what is known of how it is being served.
type servedTable struct {
	*routing.Table
	judge *routehealth.Judge
	state RunState
	// backendHealth has the health of each backend as the overview shows it, which also counts the pods that are not ready.
	backendHealth map[string]Health
	// isGuess is true for a table that a tenant has computed without its class and its Secrets. Its listeners may be
	// wrong, and any of its routes may be closed.
	isGuess bool
}

// newServedTable takes a nil table for a load balancer that serves nothing.
func newServedTable(table *routing.Table, evidence trafficapi.Evidence, state RunState, now time.Time) *servedTable {
	table = cmp.Or(table, &routing.Table{})
	return &servedTable{Table: table, judge: routehealth.NewJudge(table, evidence, now, nil), state: state}
}

func isBad(health Health) bool { return health == Down || health == Degraded }

func faultOf(problem *fault.Fault) *Fault {
	if problem == nil {
		return nil
	}
	return &Fault{problem.Reason, problem.Message()}
}

// observeRoutes describes one or more keys of the table's Routes as one route, which has the worst health among them.
func (t *servedTable) observeRoutes(names ...string) (Health, Observed) {
	observed := Observed{Traffic: t.judge.RouteTraffic(names...)}
	severity := []Health{Unknown, Healthy, Degraded, Down}
	worst := routehealth.Result{Health: Unknown}
	for _, name := range names {
		route := t.Routes[name]
		result := t.judge.Route(name)
		var backends []string
		for _, share := range routehealth.Shares(route, t.Table) {
			if share.Percent > 0 {
				backends = append(backends, share.Backend)
			}
		}
		result.Health = t.withBackends(result.Health, backends...)
		result = t.withClosedListeners(result, t.listenersOf(route))
		if slices.Index(severity, result.Health) > slices.Index(severity, worst.Health) {
			worst = result
		}
		observed.Certificate = cmp.Or(observed.Certificate, t.judge.Certificate(name))
	}
	if t.isGuess && worst.Health == Healthy {
		worst.Health = Unknown
	}
	observed.Cause = shownCause(worst)
	return worst.Health, observed
}

// observeListener describes one of the table's listeners. The health is empty for an open listener that has no backend of its own.
func (t *servedTable) observeListener(listener routing.Listener) (Health, Observed) {
	var result routehealth.Result
	var observed Observed
	if listener.Backend != "" {
		result = t.judge.Listener(listener)
		result.Health = t.withBackends(result.Health, listener.Backend)
	}
	if listener.Backend != "" && listener.Protocol == routing.TCP {
		observed.Traffic = t.judge.ListenerTraffic(listener.Name)
	}
	result = t.withClosedListeners(result, []routing.Listener{listener})
	observed.Cause = shownCause(result)
	return result.Health, observed
}

// shownCause returns a result's cause, unless the overview shows it as a fault of the route's object or of its backend.
func shownCause(result routehealth.Result) *Fault {
	if result.Cause == nil || !result.IsObserved {
		return nil
	}
	return faultOf(result.Cause)
}

// withBackends corrects a route's health for its backends' pods that are not ready. The route table does not list those pods.
func (t *servedTable) withBackends(health Health, backends ...string) Health {
	var healths []Health
	for _, name := range backends {
		healths = append(healths, t.backendHealth[name])
	}
	combined := routehealth.Combine(healths)
	switch {
	case len(backends) == 0 || health == Down || !isBad(combined):
		return health
	case health == Unknown:
		return combined
	}
	return Degraded
}

// withClosedListeners makes a result down if all of its listeners are closed or the load balancer does not serve.
// It makes the result degraded if only some listeners are closed.
func (t *servedTable) withClosedListeners(result routehealth.Result, listeners []routing.Listener) routehealth.Result {
	var causes []*fault.Fault
	for _, listener := range listeners {
		if cause := t.state.ClosedListeners[listener.Name]; cause != nil {
			causes = append(causes, cause)
		}
	}
	result = result.WithOutage(t.state.Status)
	switch {
	case len(causes) > 0 && len(causes) == len(listeners):
		return routehealth.Result{Health: Down, Cause: causes[0], IsObserved: true}
	case len(causes) > 0 && !isBad(result.Health):
		return routehealth.Result{Health: Degraded, Cause: causes[0], IsObserved: true}
	}
	return result
}

// listenersOf returns the listeners on which a route is served.
func (t *servedTable) listenersOf(route routing.Route) []routing.Listener {
	host, isOfGateway := t.VirtualHosts[route.VirtualHost]
	return slices.DeleteFunc(slices.Clone(t.Listeners), func(l routing.Listener) bool {
		if isOfGateway {
			return l.Port != host.Port || (l.Protocol == routing.UDP) != (host.Protocol == routing.UDP)
		}
		carriesRoute := l.Protocol == routing.HTTPS || l.Protocol == routing.HTTP && route.Path.Type != routing.PathPassthrough
		return !carriesRoute || l.OnlyVirtualHosts
	})
}

func (t *servedTable) portsOf(route routing.Route) []int32 {
	ports := []int32{}
	if t.isGuess {
		return ports
	}
	for _, listener := range t.listenersOf(route) {
		ports = append(ports, int32(cmp.Or(t.state.Ports[listener.Name], listener.Port)))
	}
	slices.Sort(ports)
	return ports
}

// sharesOf lists a route's backends with their shares. It leaves out the values of a canary's header, which may be secret.
func (t *servedTable) sharesOf(route routing.Route) []WeightedBackend {
	backends := []WeightedBackend{}
	for _, share := range routehealth.Shares(route, t.Table) {
		backend := WeightedBackend{Backend: share.Backend, Weight: share.Weight, Percent: share.Percent}
		if canary := share.Canary; canary != nil {
			backend.Canary = "canary"
			if canary.Header != "" {
				backend.Canary += ", by header " + canary.Header
			}
			if canary.Cookie != "" {
				backend.Canary += ", by cookie " + canary.Cookie
			}
		}
		backends = append(backends, backend)
	}
	return backends
}

// describeRedirect describes the redirect of a route that always redirects. It returns "" for any other route.
func describeRedirect(route routing.Route) string {
	for _, filter := range route.Filters {
		redirect := filter.Redirect
		if redirect == nil || !redirect.AppliesToAll() {
			continue
		}
		to := redirect.Location.String()
		if to == "" {
			to = redirect.Origin(cmp.Or(route.Host, "HOST"))
		}
		if redirect.Path != nil {
			to += redirect.Path.With
		} else if redirect.Prefix != nil {
			to += redirect.Prefix.With
		}
		return fmt.Sprintf("%d to %s", redirect.Status, to)
	}
	return ""
}
