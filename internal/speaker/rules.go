package speaker

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/health"
)

// This file judges kube-proxy's forwarding rules on this node, from two checks of package health. A trace sends a
// packet through the rules to see where they lead. The health check port is the Service's healthCheckNodePort, on which
// kube-proxy counts the Service's endpoints on this node.
//
// A proxy's liveness stream is an HTTP response that stays open for as long as the proxy serves.

// checkRules decides whether kube-proxy on this node sends an address's clients where they should go. It combines the
// trace of the rules with the Service's health check port. A failure that is not Known keeps the node from taking the
// address, but lets a holder keep it.
func (n localNode) checkRules(address netip.Addr, spec speakerapi.Address) health.Result {
	// With nothing to trace, the address is treated as on a node whose rules cannot be traced.
	trace := health.Result{Known: true, OK: true, Diagnosis: health.Untraceable}
	if spec.Forwarding.To.IsValid() {
		trace = n.checks.TraceResult(address)
	}
	// Rules that lead to a draining proxy are fine while that proxy serves. The holder hands over when the proxy's
	// liveness stream ends. By then the proxy leaves new clients unanswered, so they try again and reach the next
	// holder.
	draining := n.hasDrainingProxy(spec)

	result := trace
	switch {
	case trace.OK, trace.Diagnosis == health.RulesOutdated && draining:
		result = n.checkHealthPort(spec, trace.Diagnosis != health.Untraceable)
	// The first trace has not finished yet.
	case trace == health.Result{}:
		result.Problem = fmt.Sprintf("kube-proxy's rules for %s on %s have not been checked yet", address, n.name)
	default:
		result.Problem = fmt.Sprintf("address %s is not forwarded on %s: kube-proxy %s; if this lasts a minute, restart kube-proxy there",
			address, n.name, trace.Problem)
	}
	if !result.OK && draining {
		result.Known = false // A holder keeps the address until the drain ends.
	}
	return result
}

// awaitsRules reports whether an address that is or was withheld still lacks its rules. The operator withholds an
// address by keeping it out of the Service's status until a speaker holds it. awaitedBefore is this method's previous
// result for the address.
func (n localNode) awaitsRules(address netip.Addr, forwarding speakerapi.Forwarding, awaitedBefore bool) bool {
	if forwarding.Withheld {
		return true
	}
	return awaitedBefore && forwarding.To.IsValid() && !n.checks.TraceResult(address).OK
}

// areRulesBehind reports whether kube-proxy still forwards to a proxy that is stopping, or does not yet count a new
// proxy beside an old one.
//
// The second case needs the health check port. A trace cannot show that a proxy is left out, because an IPVS scheduler
// that hashes sends all of a node's own packets to one endpoint.
func (n localNode) areRulesBehind(address netip.Addr, spec speakerapi.Address) bool {
	trace := n.checks.TraceResult(address)
	if !spec.NeedsProxy || spec.HealthCheckPort == 0 || trace.Diagnosis == health.Untraceable {
		return false
	}
	listed := 0
	for _, endpoint := range spec.Forwarding.Endpoints {
		if endpoint.Node == n.name && !endpoint.Terminating {
			listed++
		}
	}
	port := n.checks.PortResult(spec.HealthCheckPort)
	nothingServesPort := port.OK && port.Endpoints == 0
	newProxyIsUncounted := listed > 1 && port.Endpoints < listed && !nothingServesPort
	return trace.Diagnosis == health.RulesOutdated || newProxyIsUncounted
}

// checkHealthPort returns the result of the Service's health check port. The parameter traced says whether the rules
// could be traced. If they could, a port that does not answer matters only for what the trace cannot show.
func (n localNode) checkHealthPort(spec speakerapi.Address, traced bool) health.Result {
	passed := health.Result{Known: true, OK: true}
	if spec.HealthCheckPort == 0 {
		return passed
	}
	result := n.checks.PortResult(spec.HealthCheckPort)
	// The trace has shown that the rules lead to no pod that has gone, so an outdated count does not matter.
	if traced && result.Diagnosis == health.CountOutdated {
		return passed
	}
	// For a claim, the trace has also shown that the rules lead to this node's proxy. Only a count of zero overrides that.
	if traced && spec.NeedsProxy && result.Diagnosis != health.NoEndpoint {
		return passed
	}
	if !result.Known {
		result.Problem = "has not answered yet"
	}
	result.Problem = fmt.Sprintf("kube-proxy's health check port %d on %s %s", spec.HealthCheckPort, n.name, result.Problem)
	return result
}

// hasDrainingProxy reports whether a proxy on this node has been told to stop, and may still be serving.
func (n localNode) hasDrainingProxy(spec speakerapi.Address) bool {
	return slices.ContainsFunc(spec.Proxies, func(proxy speakerapi.Proxy) bool {
		result := n.checks.ProxyResult(proxy.Admin)
		mayServe := result.OK || !result.Known
		return proxy.Node == n.name && proxy.Draining && mayServe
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
