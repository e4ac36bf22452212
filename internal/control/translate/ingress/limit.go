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

// An Ingress that exceeds a memory limit is left out of the table. If it has an access rule, all of its hosts are closed as well.
// Otherwise another route on those hosts could get the requests that the rule was meant to check.

// limitTracker keeps the memory demands of a Translator's objects, and records which objects exceed a limit.
type limitTracker struct {
	ledger *cost.Limiter
	// members has the member for each demand. The demands in Input.GatewayDemands have none.
	members map[*cost.Demand]*member
	refused map[cost.Key]cost.Refusal
	// refusedIsShared is true if a Result has the map refused. The map must then be copied before a change.
	refusedIsShared bool
}

func newLimitTracker() *limitTracker {
	return &limitTracker{ledger: cost.NewLimiter(), members: map[*cost.Demand]*member{}, refused: map[cost.Key]cost.Refusal{}}
}

// setDemand records a member's demand, in place of any earlier one.
func (l *limitTracker) setDemand(m *member, demand *cost.Demand) {
	l.removeMember(m)
	m.demand = demand
	l.members[demand] = m
	l.ledger.Add(demand)
}

func (l *limitTracker) removeMember(m *member) {
	if m.demand != nil {
		l.removeDemand(m.demand)
		delete(l.members, m.demand)
		m.demand = nil
	}
}

func (l *limitTracker) removeDemand(demand *cost.Demand) {
	l.ledger.Remove(demand)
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
		limits.ledger.Add(demand)
	}
	for demand, refusal := range limits.ledger.Decide(t.input.Limits, t.resolver.sizeOf) {
		limits.recordRefusal(demand.Key, refusal)
		if m := limits.members[demand]; m != nil {
			m.table.setRefusal(m, refusal)
			t.faultsStale = true
		} else {
			t.gatewayDependencies = nil // The object is one of Gateway API's, so the Gateways must be translated again.
		}
	}
	limits.refusedIsShared = true
}

// isLeftOut reports whether the member belongs to no group, because it exceeds a limit and has no hosts to close.
// The claim's own member is never left out, since its group supplies the table's listeners.
func (m *member) isLeftOut() bool {
	return m.ingress != nil && m.refusal.IsRefused() && !m.refusal.ClosesHosts
}

// setRefusal records that a member exceeds a limit, and outdates its group. The zero refusal means that the member fits again.
func (t *claimTable) setRefusal(m *member, refusal cost.Refusal) {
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

// targetWithinLimits returns the table's target. While the claim's own backends and certificate exceed a limit, they are left out.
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
// An Ingress closes only the hosts that it may route, and the paths of ACME solvers stay open.
// This step must come before addAliases, so that the aliases copy the closed routes.
func (b *builder) closeHostsOverLimit() {
	for _, m := range b.protectedOverLimit {
		for _, written := range m.hostsToClose {
			host, problem := b.checkRuleHost(m.ingress, written)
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
			route.Backends, route.Filters = nil, nil
			b.table.Routes[key] = route
		}
	}
}

// markHostClosed records that an Ingress over a limit closes a host, and reports a fault on each Ingress that has routes there.
// It also adds a closed route for /, so that the host's other paths cannot fall through to a wildcard or a default backend.
func (b *builder) markHostClosed(host string, overLimit *networkingv1.Ingress) {
	b.closedHosts[host] = true
	for namespace, scope := range b.scopes[host] {
		reported := map[*networkingv1.Ingress]bool{}
		for _, origin := range scope.routes {
			if reported[origin.ingress] || isACMESolver(origin.match) {
				continue
			}
			reported[origin.ingress] = true
			b.report(origin.ingress, fault.New(ReasonInvalidAccessRule,
				"no traffic is let through on %s, since %s has an access rule for it and is past a limit",
				describeHost(host), describeIngressTo(namespace, overLimit.Namespace, sourceOf(overLimit))).
				WithRemedy("bring that Ingress within the limit as its event says, or delete it").Closing())
		}
	}
	catchAll := routing.Route{Host: host, Path: rootPrefix(), Source: sourceOf(overLimit), Owner: overLimit.Namespace}
	if _, taken := b.table.Routes[catchAll.Key()]; !taken {
		b.addDerivedRoute(catchAll, routeOrigin{ingress: overLimit, options: &options{closed: true}})
	}
	b.recordFirstOnHost(host, overLimit)
}
