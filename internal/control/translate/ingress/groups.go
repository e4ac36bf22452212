package ingress

import (
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/routing"
)

// table is one target's, with what it is put together from.
type table struct {
	target Target
	// whole is what the Ingresses ask for, and served as much of it as the provider takes.
	whole, served *routing.Table
	// refused are the provider's faults, and excess those of the members that are past a limit.
	refused []fault.Fault
	excess  map[*member]fault.Fault

	members map[*member]bool
	// claim stands for the claim's own default backend, listeners and certificate.
	claim *member
	// byHost has the members that name each host, and under those that name one under each wildcard.
	byHost, under map[string][]*member
	// outdated and ungrouped are the work that is due.
	outdated  map[*group]bool
	ungrouped map[*member]bool
	// moved has the groups that have looked at endpoints which have changed since.
	moved map[*group]bool

	faulty       map[*group]bool
	backendUsers map[string]int
	certifiers   map[string][]*group
	ownership    ownership
}

// member is a bound Ingress.
type member struct {
	ingress *networkingv1.Ingress
	table   *table
	hosts   []string
	uses    hostUses
	// demand is what it asks of the table, and refusal what the limits say to that.
	demand  *cost.Demand
	refusal cost.Refusal
	// toClose are the hosts that it closes while it is past a limit.
	toClose []string
	// group is nil until it has been translated, and while it is left out.
	group *group
	// hasSpare says that it has a default-backend annotation.
	hasSpare bool
}

// group is the members that can affect each other: those joined by a host, or by a host and the wildcard over it. It is translated alone.
type group struct {
	table   *table
	members []*member
	// These are what it gave the table.
	routes, backends []string
	certificates     map[string]routing.Certificate
	faults           []fault.Fault
	dependencies     []dependency
	looks            []look
	hasSpare         bool
}

func newTable(target Target) *table {
	t := &table{
		target: target, whole: &routing.Table{Routes: map[string]routing.Route{}, Backends: map[string]routing.Backend{}, Certificates: map[string]routing.Certificate{}},
		members: map[*member]bool{}, byHost: map[string][]*member{}, under: map[string][]*member{}, outdated: map[*group]bool{}, ungrouped: map[*member]bool{},
		faulty: map[*group]bool{}, backendUsers: map[string]int{}, certifiers: map[string][]*group{},
		moved: map[*group]bool{}, excess: map[*member]fault.Fault{},
	}
	t.claim = &member{table: t, hosts: []string{""}}
	t.add(t.claim)
	return t
}

// measure notes what a member asks of its table. It reads the annotations as if no Secret or ConfigMap existed,
// so the answer does not change with those, and an Ingress that is past a limit never has them parsed.
func (t *Translator) measure(m *member) {
	target := m.table.target
	if m.ingress == nil {
		t.accounts.charge(m, demandOfClaim(target))
		return
	}
	wanted := map[dependency]bool{}
	t.blank.record(wanted)
	b := newBuilder(target, t.blank)
	o := b.readAnnotations(m.ingress)
	t.accounts.charge(m, b.demandOf(m.ingress, o, wanted))
	m.hosts, m.uses, m.toClose = hostsOf(m.ingress, &o.nginx), usesOf(m.ingress, &o.nginx, target), nil
	m.hasSpare = o.nginx.DefaultBackend != ""
	if m.demand.Closing > 0 {
		m.toClose = hostsToClose(m.ingress, &o.nginx)
	}
	if t.together {
		m.hosts = []string{""}
	}
}

// hostsOf are all the hosts whose routes or certificate an Ingress can change. The empty one is for any host.
func hostsOf(ingress *networkingv1.Ingress, settings *annotations.Settings) []string {
	hosts := ruleHosts(ingress)
	if settings.FromWWW {
		for _, host := range hosts {
			hosts = appendHosts(hosts, otherOfWWW(host))
		}
	}
	hosts = appendHosts(hosts, settings.Aliases...)
	for _, entry := range ingress.Spec.TLS {
		hosts = appendHosts(hosts, entry.Hosts...)
	}
	if slices.ContainsFunc(rulesOf(ingress), func(rule networkingv1.IngressRule) bool { return rule.Host == "" }) {
		hosts = append(hosts, "")
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

func (t *table) add(m *member) {
	t.ownership.note(m.uses, 1)
	t.members[m] = true
	t.enter(m)
}

func (t *table) remove(m *member) {
	t.ownership.note(m.uses, -1)
	t.ownership.limited = t.ownership.limited || m.refusal.Refuses()
	delete(t.members, m)
	delete(t.excess, m)
	t.leave(m)
}

func (t *table) enter(m *member) {
	if m.isLeftOut() {
		return
	}
	t.ungrouped[m] = true
	for _, host := range m.hosts {
		t.byHost[host] = append(t.byHost[host], m)
		t.under[routing.WildcardOver(host)] = append(t.under[routing.WildcardOver(host)], m)
	}
}

func (t *table) leave(m *member) {
	if m.isLeftOut() {
		return
	}
	if delete(t.ungrouped, m); m.group != nil {
		t.outdated[m.group], m.group = true, nil
	}
	for _, host := range m.hosts {
		unlist(t.byHost, host, m)
		unlist(t.under, routing.WildcardOver(host), m)
	}
}

// retarget has everything translated again.
func (t *table) retarget(target Target, measure func(*member)) {
	t.target = target
	clear(t.excess)
	clear(t.byHost)
	clear(t.under)
	for m := range t.members {
		measure(m)
		m.refusal = cost.Refusal{} // Its new demand has yet to be judged.
		if m.group != nil {
			t.outdated[m.group] = true
		}
		t.enter(m)
	}
}

// regroup makes new groups of the members that need one, and outdates the groups that those take in.
func (t *table) regroup() (groups []*group) {
	for g := range t.outdated {
		for _, m := range g.members {
			if m.group == g {
				t.ungrouped[m] = true
			}
		}
	}
	taken, followed, followedUnder := map[*member]bool{}, map[string]bool{}, map[string]bool{}
	for first := range t.ungrouped {
		if taken[first] {
			continue
		}
		g := &group{table: t}
		take := func(members ...*member) {
			for _, m := range members {
				if taken[m] {
					continue
				}
				if m.group != nil {
					t.outdated[m.group] = true
				}
				taken[m], m.group, g.members = true, g, append(g.members, m)
			}
		}
		take(first)
		for i := 0; i < len(g.members); i++ {
			for _, host := range g.members[i].hosts {
				for _, name := range [...]string{host, routing.WildcardOver(host)} {
					if !followed[name] {
						followed[name] = true
						take(t.byHost[name]...)
					}
				}
				if !followedUnder[host] {
					followedUnder[host] = true
					take(t.under[host]...)
				}
			}
		}
		groups = append(groups, g)
	}
	t.ungrouped = map[*member]bool{} // A cleared map stays as slow to walk as it was large.
	return groups
}
