package speaker

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/health"
)

// judgeRules says whether kube-proxy takes an address's clients where they should go. A verdict that
// is not Known keeps the node from taking the address, but lets a holder keep it.
func (n localNode) judgeRules(address netip.Addr, spec speakerapi.Address) health.Verdict {
	path := health.Verdict{Known: true, OK: true, Finding: health.Untraceable}
	if spec.Forwarding.To.IsValid() {
		path = n.checks.Path(address)
	}
	// kube-proxy may still forward to a proxy that drains, and that proxy serves. The holder gives way when the proxy's
	// pulse ends. The proxy then leaves new clients unanswered, so they try again and reach the next holder.
	draining := n.hasDrainingProxy(spec)

	verdict := path
	switch {
	case path.OK, path.Finding == health.Outdated && draining:
		verdict = n.judgePort(spec, path.Finding != health.Untraceable)
	case path == health.Verdict{}:
		verdict.Problem = fmt.Sprintf("kube-proxy's rules for %s on %s have not been checked yet", address, n.name)
	default:
		verdict.Problem = fmt.Sprintf("address %s is not forwarded on %s: kube-proxy %s; if this lasts, restart kube-proxy there",
			address, n.name, path.Problem)
	}
	verdict.Known = verdict.Known && (verdict.OK || !draining)
	return verdict
}

// awaitsRules says whether an address that is or was withheld from kube-proxy still lacks its rules.
func (n localNode) awaitsRules(address netip.Addr, forwarding speakerapi.Forwarding, awaited bool) bool {
	return forwarding.Withheld || awaited && forwarding.To.IsValid() && !n.checks.Path(address).OK
}

// rulesBehind says whether kube-proxy still forwards to a proxy that is stopping, or has yet to count a new proxy beside an old one.
// A trace cannot show that a proxy is left out, since a scheduler that hashes sends all of a node's own packets to one endpoint.
func (n localNode) rulesBehind(address netip.Addr, spec speakerapi.Address) bool {
	path := n.checks.Path(address)
	if !spec.NeedsProxy || spec.HealthCheckPort == 0 || path.Finding == health.Untraceable {
		return false
	}
	listed := 0
	for _, endpoint := range spec.Forwarding.Endpoints {
		if endpoint.Node == n.name && !endpoint.Terminating {
			listed++
		}
	}
	port := n.checks.Rules(spec.HealthCheckPort)
	unserved := port.OK && port.Endpoints == 0
	return path.Finding == health.Outdated || listed > 1 && port.Endpoints < listed && !unserved
}

// judgePort reads the Service's health check port. If the rules were traced, its silence matters only for what the trace does not show.
func (n localNode) judgePort(spec speakerapi.Address, traced bool) health.Verdict {
	pass := health.Verdict{Known: true, OK: true}
	if spec.HealthCheckPort == 0 {
		return pass
	}
	verdict := n.checks.Rules(spec.HealthCheckPort)
	// A trace shows that the rules lead to no pod that has gone. For a claim it also shows that they lead to this node's proxy.
	if traced && (verdict.Finding == health.Lapsed || spec.NeedsProxy && verdict.Finding != health.NoEndpoint) {
		return pass
	}
	if !verdict.Known {
		verdict.Problem = "has not answered yet"
	}
	verdict.Problem = fmt.Sprintf("kube-proxy's health check port %d on %s %s", spec.HealthCheckPort, n.name, verdict.Problem)
	return verdict
}

// hasDrainingProxy says whether a proxy on this node has been told to stop, and has not been seen to end its pulse.
func (n localNode) hasDrainingProxy(spec speakerapi.Address) bool {
	return slices.ContainsFunc(spec.Proxies, func(proxy speakerapi.Proxy) bool {
		pulse := n.checks.Proxy(proxy.Admin)
		return proxy.Node == n.name && proxy.Draining && (pulse.OK || !pulse.Known)
	})
}

// ownEndpoints lists the pods that kube-proxy should count on this node.
func (n localNode) ownEndpoints(spec speakerapi.Address) []netip.Addr {
	var own []netip.Addr
	for _, proxy := range spec.Proxies {
		if proxy.Node == n.name && !proxy.Draining {
			own = append(own, proxy.Admin.Addr())
		}
	}
	for _, endpoint := range spec.Forwarding.Endpoints {
		if endpoint.Node == n.name && !endpoint.Terminating {
			own = append(own, endpoint.IP)
		}
	}
	return own
}
