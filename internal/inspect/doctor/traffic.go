package doctor

import (
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/operator/routehealth"
)

// checkTraffic reports the routes whose requests the proxies have seen fail, unless another check has found the cause.
func checkTraffic(e *examination, r *Report) {
	if len(e.traffic) == 0 {
		return
	}
	hasFinding := func(checks ...string) bool {
		return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == Problem && slices.Contains(checks, f.Check) })
	}
	isFoundElsewhere := map[string]bool{
		routehealth.ReasonCertificateExpired: hasFinding(CertificateExpiring),
		routehealth.ReasonNoReadyEndpoint:    hasFinding(NoReadyEndpoint, WrongPort),
		routehealth.ReasonRouteClosed:        hasFinding(RouteFault, WrongPort),
		routehealth.ReasonConnectionRefused:  hasFinding(WrongPort, NetworkPolicyBlocks),
		routehealth.ReasonEndpointSilent:     hasFinding(PodUnreachable, NetworkPolicyBlocks, NodeUnreachable),
		status.ReasonNotServing:              true, // The load balancer has a finding of its own.
	}
	view := overview.Build(e.Snapshot, e.Resolution, overview.Live{Now: e.now, Traffic: e.traffic})
	for path := range view.Paths() {
		if path.Cause != nil && !isFoundElsewhere[path.Cause.Reason] {
			r.add(failingFinding(path))
		}
	}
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
