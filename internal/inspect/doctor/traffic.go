package doctor

import (
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/operator/routehealth"
)

// checkTraffic reports the routes whose requests the proxies have seen fail, unless another check has found the cause.
func checkTraffic(e *examination, r *Report) {
	if len(e.traffic) == 0 {
		return
	}
	hasProblem := map[string]bool{}
	isNetworkBroken := false
	for _, finding := range r.Findings {
		if finding.Severity == Problem {
			hasProblem[finding.Check+" "+finding.Object] = true
			isNetworkBroken = isNetworkBroken || finding.Check == PodUnreachable || finding.Check == NodeUnreachable
		}
	}
	services := e.servicesBySource()
	serviceHas := func(path overview.Path, checks ...string) bool {
		return slices.ContainsFunc(services[path.Object], func(service objectref.Ref) bool {
			return slices.ContainsFunc(checks, func(check string) bool { return hasProblem[check+" "+service.String()] })
		})
	}
	isFoundElsewhere := func(path overview.Path) bool {
		switch path.Cause.Reason {
		case routehealth.ReasonCertificateExpired:
			return true // checkCertificates reads the same dates.
		case status.ReasonNotServing:
			return true // The load balancer has a finding of its own.
		case routehealth.ReasonRouteClosed:
			return hasProblem[RouteFault+" "+path.Object.String()]
		case routehealth.ReasonNoReadyEndpoint, routehealth.ReasonConnectionRefused:
			return serviceHas(path, NoReadyEndpoint, WrongPort, NetworkPolicyBlocks)
		case routehealth.ReasonEndpointSilent:
			return isNetworkBroken || serviceHas(path, NetworkPolicyBlocks)
		}
		return false
	}

	view := overview.Build(e.Snapshot, e.Resolution, overview.Live{Now: e.now, Traffic: e.traffic})
	for path := range view.Paths() {
		if path.Cause != nil && !isFoundElsewhere(path) {
			r.add(failingFinding(path))
		}
	}
}

// servicesBySource lists the Services that each Ingress or route sends to, and those of each claim's own listeners.
func (e *examination) servicesBySource() map[objectref.Ref][]objectref.Ref {
	services := map[objectref.Ref][]objectref.Ref{}
	for claim, table := range e.Routes.Tables {
		add := func(source objectref.Ref, backend string) {
			services[source] = append(services[source], objectref.To(objectref.Service, table.Backends[backend].Service.Key()))
		}
		for _, listener := range table.Listeners {
			add(objectref.To(objectref.Claim, claim), listener.Backend)
		}
		for _, route := range table.Routes {
			for _, share := range routehealth.Shares(route, table) {
				add(route.Source, share.Backend)
			}
		}
	}
	return services
}

// failingFinding reports a path that has a cause.
func failingFinding(path overview.Path) Finding {
	cause := fault.FromCondition(path.Cause.Reason, path.Cause.Message)
	finding := Finding{
		Check: RequestsFailing, Severity: Problem, Object: path.Object.String(),
		Summary:  "its requests fail: " + cause.Reason,
		Evidence: []string{path.Title + ": " + cause.Cause},
		Remedy:   remedyOf(cause, path.Object.String()),
	}
	if path.Health != overview.Down {
		finding.Summary = "some of its requests or endpoints fail: " + cause.Reason
	}
	if path.Traffic != nil {
		finding.Evidence = append(finding.Evidence, path.Title+": "+path.Traffic.String())
	}
	return finding
}
