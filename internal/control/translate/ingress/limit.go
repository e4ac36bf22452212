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

// An Ingress that is past a limit is left out. If it has an access rule, all of its hosts are closed,
// since any other route on them could get the requests that the rule was for.

// accounts keeps the ledger of one translator.
type accounts struct {
	ledger *cost.Ledger
	// members has the member of each demand that is not one of Input.GatewayDemands.
	members map[*cost.Demand]*member
	// refused is copied before a change while shared says that a result has it.
	refused map[cost.Key]cost.Refusal
	shared  bool
}

func newAccounts() *accounts {
	return &accounts{ledger: cost.NewLedger(), members: map[*cost.Demand]*member{}, refused: map[cost.Key]cost.Refusal{}}
}

// charge enters a member's demand, in place of any earlier one.
func (a *accounts) charge(m *member, demand *cost.Demand) {
	a.release(m)
	m.demand, a.members[demand] = demand, m
	a.ledger.Add(demand)
}

func (a *accounts) release(m *member) {
	if m.demand != nil {
		a.remove(m.demand)
		delete(a.members, m.demand)
		m.demand = nil
	}
}

func (a *accounts) remove(demand *cost.Demand) {
	a.ledger.Remove(demand)
	a.note(demand.Key, cost.Refusal{})
}

func (a *accounts) note(key cost.Key, refusal cost.Refusal) {
	if a.refused[key] == refusal {
		return
	}
	if a.shared {
		a.refused, a.shared = maps.Clone(a.refused), false
	}
	if refusal.Refuses() {
		a.refused[key] = refusal
	} else {
		delete(a.refused, key)
	}
}

// applyLimits decides which members and which of Gateway API's objects are served. It takes the input's earlier GatewayDemands.
func (t *Translator) applyLimits(earlier []*cost.Demand) {
	a := t.accounts
	gone, come := difference(earlier, t.last.GatewayDemands)
	for _, demand := range gone {
		a.remove(demand)
	}
	for _, demand := range come {
		a.ledger.Add(demand)
	}
	for demand, refusal := range a.ledger.Settle(t.last.Limits, t.resolver.size) {
		a.note(demand.Key, refusal)
		if m := a.members[demand]; m != nil {
			m.table.refuse(m, refusal)
			t.faultsStale = true
		} else {
			t.lent = nil
		}
	}
	a.shared = true
}

// isLeftOut says that the member has no part in any group. The claim's own member always has one, for the frontend.
func (m *member) isLeftOut() bool {
	return m.ingress != nil && m.refusal.Refuses() && !m.refusal.ClosesHosts
}

// refuse takes the zero refusal for a member that is served again.
func (t *table) refuse(m *member, refusal cost.Refusal) {
	t.leave(m)
	m.refusal, t.ownership.limited = refusal, true
	t.enter(m)
	delete(t.excess, m)
	if !refusal.Refuses() {
		return
	}
	effect, namespace := "the claim's own backends and certificate are not served", t.target.Claim.Namespace
	if m.ingress != nil {
		effect, namespace = "the Ingress is not served", m.ingress.Namespace
	}
	t.excess[m] = t.target.address(m.ingress, refusal.Fault(effect, namespace).Closing())
}

// servedTarget leaves out the claim's own backends and certificate while they are past a limit.
func (t *table) servedTarget() Target {
	target := t.target
	if t.claim.refusal.Refuses() {
		target.DefaultBackend, target.ListenerBackends, target.DefaultCertificateSecret = nil, nil, ""
	}
	return target
}

// hostsToClose includes the host of a rule with no paths, since such a rule can ask the whole host for a client certificate.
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

// closeHosts closes every route on the hosts of the Ingresses that are past a limit, and adds one for the paths that have none.
// It comes before aliases copy the routes. An Ingress closes only the hosts that it may route.
func (b *builder) closeHosts() {
	for _, refused := range b.closing {
		for _, written := range refused.toClose {
			host, problem := b.ruleHost(refused.ingress, written)
			if problem == nil && !b.closedHosts[host] {
				b.closeHost(host, refused.ingress)
			}
		}
	}
	if len(b.closedHosts) == 0 {
		return
	}
	for key, route := range b.table.Routes {
		if b.closedHosts[route.Host] && !isSolver(route.Path) {
			route.Backends, route.Filters = nil, nil
			b.table.Routes[key] = route
		}
	}
}

func (b *builder) closeHost(host string, by *networkingv1.Ingress) {
	b.closedHosts[host] = true
	for namespace, site := range b.sites[host] {
		told := map[*networkingv1.Ingress]bool{}
		for _, r := range site.rules {
			if told[r.ingress] || isSolver(r.match) {
				continue
			}
			told[r.ingress] = true
			b.report(r.ingress, fault.New(ReasonInvalidAccessRule, "no traffic is let through on %s, since %s has an access rule for it and is past a limit",
				describeHost(host), sourceFor(namespace, by.Namespace, sourceOf(by))).WithRemedy("make room for that Ingress as its event says, or delete it").Closing())
		}
	}
	rest := routing.Route{Host: host, Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, Source: sourceOf(by), Owner: by.Namespace}
	if _, taken := b.table.Routes[rest.Key()]; !taken {
		b.addDerived(rest, rule{ingress: by, options: &options{closed: true}})
	}
	b.occupy(host, by)
}
