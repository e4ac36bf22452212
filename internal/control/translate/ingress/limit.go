package ingress

import (
	"maps"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
)

// This file applies the memory limits. A member is an Ingress that is bound to a claim, or the claim itself. Each member
// has a demand, which estimates the memory that its routes need. Package cost refuses the demands that do not fit.
//
// A refused Ingress is left out of the route table. If it has an access rule, all of its hosts are closed as well.
// Otherwise another route on those hosts could get the requests that the rule was meant to check.

// limitTracker keeps the memory demands of a Translator's objects, and records which objects exceed a limit.
type limitTracker struct {
	limiter *cost.Limiter
	// memberByDemand finds the Ingress or claim that a demand was estimated for. The demands of Gateway API's objects are
	// not in it.
	memberByDemand map[*cost.Demand]*member
	// refused has the objects that exceed a limit. Translate returns this map as Result.Refused.
	refused map[cost.Key]cost.Refusal
	// refusedIsShared is true once a Result refers to the current l.refused. The map must then be copied before a change,
	// or that Result would change too.
	refusedIsShared bool
}

func newLimitTracker() *limitTracker {
	return &limitTracker{limiter: cost.NewLimiter(), memberByDemand: map[*cost.Demand]*member{}, refused: map[cost.Key]cost.Refusal{}}
}

// setDemand records a member's demand, in place of any earlier one.
func (l *limitTracker) setDemand(m *member, demand *cost.Demand) {
	l.removeMember(m)
	m.demand = demand
	l.memberByDemand[demand] = m
	l.limiter.Add(demand)
}

func (l *limitTracker) removeMember(m *member) {
	if m.demand != nil {
		l.removeDemand(m.demand)
		delete(l.memberByDemand, m.demand)
		m.demand = nil
	}
}

func (l *limitTracker) removeDemand(demand *cost.Demand) {
	l.limiter.Remove(demand)
	l.recordRefusal(demand.Key, cost.Refusal{})
}

// recordRefusal updates an object's entry in l.refused. The zero refusal deletes the entry.
func (l *limitTracker) recordRefusal(key cost.Key, refusal cost.Refusal) {
	if l.refused[key] == refusal {
		return
	}
	if l.refusedIsShared {
		l.refused = maps.Clone(l.refused)
		l.refusedIsShared = false
	}
	if refusal.IsRefused() {
		l.refused[key] = refusal
	} else {
		delete(l.refused, key)
	}
}

// applyLimits decides which members and which of Gateway API's objects fit within the memory limits.
// Its argument is the previous input's GatewayDemands.
func (t *Translator) applyLimits(earlierGatewayDemands []*cost.Demand) {
	limits := t.limits
	removed, added := diffLists(earlierGatewayDemands, t.input.GatewayDemands)
	for _, demand := range removed {
		limits.removeDemand(demand)
	}
	for _, demand := range added {
		limits.limiter.Add(demand)
	}
	// Decide returns only the demands whose refusal has changed. The zero refusal means that a demand fits again.
	for demand, refusal := range limits.limiter.Decide(t.input.Limits, t.resolver.sizeOf) {
		limits.recordRefusal(demand.Key, refusal)
		if m := limits.memberByDemand[demand]; m != nil {
			m.table.setRefusal(m, refusal)
			t.faultsStale = true
		} else {
			t.gatewayDependencies = nil // The object is one of Gateway API's, so the Gateways must be translated again.
		}
	}
	limits.refusedIsShared = true
}

// isLeftOut reports whether the member is an Ingress that belongs to no group, because it exceeds a limit and has no
// hosts to close.
// The member for the claim itself, whose ingress field is nil, is never left out, since its group supplies the table's
// listeners.
func (m *member) isLeftOut() bool {
	return m.ingress != nil && m.refusal.IsRefused() && !m.refusal.ClosesHosts
}

// setRefusal records that a member exceeds a limit. The zero refusal means that the member fits again.
func (t *claimTable) setRefusal(m *member, refusal cost.Refusal) {
	// unindex marks the member's group to be translated again. index then queues the member for a new group, unless the
	// member is now left out.
	t.unindex(m)
	m.refusal = refusal
	t.index(m)
	t.ownership.refusalsChanged = true
	delete(t.limitFaults, m)
	if !refusal.IsRefused() {
		return
	}
	effect := "the claim's own backends and certificate are not served"
	namespace := t.target.Claim.Namespace
	if m.ingress != nil {
		effect = "the Ingress is not served"
		namespace = m.ingress.Namespace
	}
	t.limitFaults[m] = t.target.faultOn(m.ingress, refusal.Fault(effect, namespace).Closing())
}

// targetWithinLimits returns the claim's settings to translate with. If the claim's own backends and default certificate
// exceed a limit, the settings lack them.
func (t *claimTable) targetWithinLimits() Target {
	target := t.target
	if t.claimMember.refusal.IsRefused() {
		target.DefaultBackend = nil
		target.ListenerBackends = nil
		target.DefaultCertificateSecret = ""
	}
	return target
}

// hostsToClose returns, sorted, the hosts that an Ingress's access rule may protect. The empty string means any host.
// It includes the host of a rule that has no paths, since such a rule can require a client certificate for the whole host.
func hostsToClose(ingress *networkingv1.Ingress, settings *annotations.Settings) []string {
	all := slices.Concat(ruleHosts(ingress), routedHosts(ingress, settings))
	for i, host := range all {
		if host == hosts.Any {
			all[i] = ""
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// closeHostsOverLimit closes every route on the hosts of the Ingresses that have an access rule and exceed a limit.
// An Ingress closes only the hosts that it may route. ACME challenge paths stay open, so that certificates can be renewed.
// This step must come before addAliases, so that the aliases copy the closed routes.
func (b *builder) closeHostsOverLimit() {
	for _, m := range b.protectedOverLimit {
		for _, wantedHost := range m.hostsToClose {
			host, problem := b.checkRuleHost(m.ingress, wantedHost)
			if problem == nil && !b.closedHosts[host] {
				b.markHostClosed(host, m.ingress)
			}
		}
	}
	if len(b.closedHosts) == 0 {
		return
	}
	for key, route := range b.table.Routes {
		if b.closedHosts[route.Host] && !isACMESolver(route.Path) {
			// A route with no backends and no filters is closed.
			route.Backends, route.Filters = nil, nil
			b.table.Routes[key] = route
		}
	}
}

// markHostClosed records that an Ingress over a limit closes a host, and reports a fault on each Ingress that has routes there.
// It also adds a closed route for /, so that the host's other paths cannot fall through to a wildcard or a default backend.
func (b *builder) markHostClosed(host string, overLimit *networkingv1.Ingress) {
	b.closedHosts[host] = true
	// Each scope has one namespace's routes on the host.
	for namespace, scope := range b.scopes[host] {
		reported := map[*networkingv1.Ingress]bool{}
		for _, origin := range scope.routes {
			if reported[origin.ingress] || isACMESolver(origin.match) {
				continue
			}
			reported[origin.ingress] = true
			b.report(origin.ingress, fault.New(ReasonInvalidAccessRule,
				"no traffic is let through on %s, since %s has an access rule for that host and exceeds a memory limit",
				describeHost(host), describeIngressTo(namespace, overLimit.Namespace, sourceOf(overLimit))).
				WithRemedy("bring that Ingress within the limit that its event names, or delete it").Closing())
		}
	}
	catchAll := routing.Route{Host: host, Path: rootPrefix(), Source: sourceOf(overLimit), Owner: overLimit.Namespace}
	if _, taken := b.table.Routes[catchAll.Key()]; !taken {
		// catchAll has no backends, so it is closed already. The options only record where the route came from.
		b.addDerivedRoute(catchAll, routeOrigin{ingress: overLimit, options: &options{closed: true}})
	}
	// Mark the host as routed, so that no other Ingress can take it as an alias and replace the closed route.
	b.recordFirstOnHost(host, overLimit)
}
