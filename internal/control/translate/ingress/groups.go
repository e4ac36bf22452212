package ingress

import (
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/routing"
)

// This file splits a claim's Ingresses into groups, so that a change to one Ingress does not translate all the others
// again.
//
// The target is the claim with its settings. A member is one Ingress of the claim, or the claim itself. A group is a set
// of members that share hosts. A group is outdated when something that it was translated from has changed. regroup then
// forms new groups from its members, and rebuild.go translates them.

// claimTable is one target's route table, together with the Ingresses and groups that it is built from.
type claimTable struct {
	target Target
	// requested is the route table with everything that the Ingresses ask for.
	// served is the same table without the features that the provider lacks. If it lacks none, the two pointers are equal.
	requested, served *routing.Table
	// providerFaults explain the difference between requested and served.
	providerFaults []fault.Fault
	// limitFaults has a fault for each member that exceeds a memory limit.
	limitFaults map[*member]fault.Fault

	members map[*member]bool
	// claimMember is the member for the claim's own default backend, listeners and certificate. It has no Ingress.
	claimMember *member
	// byHost has the members that name each host. byWildcard has the members that name a host directly under each wildcard.
	byHost, byWildcard map[string][]*member

	// outdated has the groups that must be translated again.
	outdated map[*group]bool
	// ungrouped has the members that are waiting for a group.
	ungrouped map[*member]bool
	// withChangedEndpoints has the groups that use a Service whose endpoints may have changed in this translation.
	withChangedEndpoints map[*group]bool
	// withFaults has the groups that have any fault.
	withFaults map[*group]bool

	// Several groups can use one backend or certificate. The table keeps such an entry until its last user is gone.
	backendUsers     map[string]int
	certificateUsers map[string][]*group

	ownership ownership
}

// member is an Ingress that is bound to a table, or the table's claim itself.
type member struct {
	// ingress is nil for the claim.
	ingress *networkingv1.Ingress
	table   *claimTable
	// hosts are the hosts whose routes or certificate the member can change. They decide the member's group. The empty
	// string means any host.
	hosts []string
	// uses lists the hosts and certificates that the member uses, from which package hosts picks the owners of a shared
	// claim's hosts.
	uses hostUses
	// demand estimates the memory that the member needs.
	demand *cost.Demand
	// refusal is the zero value unless the member's demand exceeds a limit.
	refusal cost.Refusal
	// hostsToClose are the hosts that must be closed while the member exceeds a limit. It is empty if the member has no access rule.
	hostsToClose []string
	// group is nil until the member has been translated, and while the member is left out of the table.
	group *group
	// hasDefaultBackend is true if the Ingress has ingress-nginx's default-backend annotation.
	hasDefaultBackend bool
}

// group is a set of members that can affect each other's routes and certificates. Each group is translated on its own.
// Two members are in the same group if they name the same host, or if one names a host and the other names the wildcard over it.
type group struct {
	table   *claimTable
	members []*member
	// hasDefaultBackend is true if any member has the default-backend annotation.
	hasDefaultBackend bool

	// These fields record what the group's translation added to the table.
	routes, backends []string
	certificates     map[string]routing.Certificate
	faults           []fault.Fault

	// These fields record what the group's translation read.
	dependencies []dependency
	ports        []portState
}

func newClaimTable(target Target) *claimTable {
	t := &claimTable{
		target: target,
		requested: &routing.Table{
			Routes:       map[string]routing.Route{},
			Backends:     map[string]routing.Backend{},
			Certificates: map[string]routing.Certificate{},
		},
		limitFaults:          map[*member]fault.Fault{},
		members:              map[*member]bool{},
		byHost:               map[string][]*member{},
		byWildcard:           map[string][]*member{},
		outdated:             map[*group]bool{},
		ungrouped:            map[*member]bool{},
		withChangedEndpoints: map[*group]bool{},
		withFaults:           map[*group]bool{},
		backendUsers:         map[string]int{},
		certificateUsers:     map[string][]*group{},
	}
	// The claim's default backend serves any host, so the claim is grouped with the Ingresses whose rules name no host.
	t.claimMember = &member{table: t, hosts: []string{""}}
	t.add(t.claimMember)
	return t
}

// analyze works out a member's hosts and memory demand, which are needed before the member can be grouped and translated.
// It reads the annotations as if no Secret or ConfigMap existed. So the answer does not change with those objects,
// and an Ingress that exceeds a limit never has its Secrets parsed.
func (t *Translator) analyze(m *member) {
	target := m.table.target
	if m.ingress == nil {
		t.limits.setDemand(m, demandOfClaim(target))
		return
	}
	referenced := map[dependency]bool{}
	t.emptyResolver.recordReadsIn(referenced)
	b := newBuilder(target, t.emptyResolver)
	o := b.readAnnotations(m.ingress)
	t.limits.setDemand(m, b.demandOf(m.ingress, o, referenced))
	m.hosts = affectedHosts(m.ingress, &o.nginx)
	m.uses = hostUsesOf(m.ingress, &o.nginx, target)
	m.hasDefaultBackend = o.nginx.DefaultBackend != ""
	m.hostsToClose = nil
	// ClosingBytes is set only for an Ingress that has an access rule.
	if m.demand.ClosingBytes > 0 {
		m.hostsToClose = hostsToClose(m.ingress, &o.nginx)
	}
	// Members that name the same host are grouped together, so this makes one group of all.
	if t.singleGroup {
		m.hosts = []string{""}
	}
}

// affectedHosts returns, sorted, every host whose routes or certificate an Ingress can change. The empty string means any host.
func affectedHosts(ingress *networkingv1.Ingress, settings *annotations.Settings) []string {
	hosts := ruleHosts(ingress)
	if settings.RedirectWWW {
		for _, host := range hosts {
			hosts = appendValidHosts(hosts, toggleWWW(host))
		}
	}
	hosts = appendValidHosts(hosts, settings.Aliases...)
	for _, entry := range ingress.Spec.TLS {
		hosts = appendValidHosts(hosts, entry.Hosts...)
	}
	if slices.ContainsFunc(rulesOf(ingress), func(rule networkingv1.IngressRule) bool { return rule.Host == "" }) {
		hosts = append(hosts, "")
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

func (t *claimTable) add(m *member) {
	t.ownership.countChange(m.uses, +1)
	t.members[m] = true
	t.index(m)
}

func (t *claimTable) remove(m *member) {
	t.ownership.countChange(m.uses, -1)
	if m.refusal.IsRefused() {
		t.ownership.refusalsChanged = true
	}
	delete(t.members, m)
	delete(t.limitFaults, m)
	t.unindex(m)
}

// index lists a member under its hosts, and queues the member for regroup.
func (t *claimTable) index(m *member) {
	if m.isLeftOut() {
		return
	}
	t.ungrouped[m] = true
	for _, host := range m.hosts {
		wildcard := routing.WildcardOver(host)
		t.byHost[host] = append(t.byHost[host], m)
		t.byWildcard[wildcard] = append(t.byWildcard[wildcard], m)
	}
}

// unindex undoes index, and marks the member's group as outdated.
func (t *claimTable) unindex(m *member) {
	if m.isLeftOut() {
		return
	}
	delete(t.ungrouped, m)
	if m.group != nil {
		t.outdated[m.group] = true
		m.group = nil
	}
	for _, host := range m.hosts {
		removeFromList(t.byHost, host, m)
		removeFromList(t.byWildcard, routing.WildcardOver(host), m)
	}
}

// setTarget replaces the table's target, and queues every member to be translated again.
func (t *claimTable) setTarget(target Target, analyze func(*member)) {
	t.target = target
	clear(t.limitFaults)
	clear(t.byHost)
	clear(t.byWildcard)
	for m := range t.members {
		analyze(m)
		m.refusal = cost.Refusal{} // applyLimits has yet to check the new demand.
		if m.group != nil {
			t.outdated[m.group] = true
		}
		t.index(m)
	}
}

// regroup forms new groups for the ungrouped members and for the members of outdated groups, and returns the new groups.
// If a new group draws in a member of another group, that other group becomes outdated too.
func (t *claimTable) regroup() (groups []*group) {
	for g := range t.outdated {
		for _, m := range g.members {
			if m.group == g {
				t.ungrouped[m] = true
			}
		}
	}
	grouped := map[*member]bool{}
	visitedHosts, visitedWildcards := map[string]bool{}, map[string]bool{}
	for first := range t.ungrouped {
		if grouped[first] {
			continue
		}
		g := &group{table: t}
		addMembers := func(members ...*member) {
			for _, m := range members {
				if grouped[m] {
					continue
				}
				if m.group != nil {
					t.outdated[m.group] = true
				}
				grouped[m] = true
				m.group = g
				g.members = append(g.members, m)
			}
		}
		// This is a breadth-first search, in which g.members is the queue.
		addMembers(first)
		for i := 0; i < len(g.members); i++ {
			for _, host := range g.members[i].hosts {
				// Add the members that name this host, or the wildcard over it.
				for _, name := range [...]string{host, routing.WildcardOver(host)} {
					if !visitedHosts[name] {
						visitedHosts[name] = true
						addMembers(t.byHost[name]...)
					}
				}
				// If this host is itself a wildcard, add the members that name a host under it.
				if !visitedWildcards[host] {
					visitedWildcards[host] = true
					addMembers(t.byWildcard[host]...)
				}
			}
		}
		groups = append(groups, g)
	}
	t.ungrouped = map[*member]bool{} // A new map, because ranging over a cleared map is as slow as when it was full.
	return groups
}
