package ingress

import (
	"maps"
	"reflect"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/routing"
)

// A group is a set of Ingresses that share hosts, and is outdated when something that it was translated from has changed.
// This file translates such groups again, and merges their entries into the claim's route table. An entry is one route,
// backend or certificate.

// rebuild translates a table's outdated groups and new members, and replaces the entries that the outdated groups had added.
// It returns the edits. If any entry changes, the route table is copied, so that earlier results stay as they were.
func (t *Translator) rebuild(table *claimTable) routing.Edits {
	groups := table.regroup()
	next := *table.requested
	edits := routing.Edits{
		Routes:       routing.BeginEdit(next.Routes),
		Backends:     routing.BeginEdit(next.Backends),
		Certificates: routing.BeginEdit(next.Certificates),
	}

	// List the entries of the outdated groups. They are not deleted yet, because the new groups may add most of them again.
	staleRoutes := map[string]bool{}
	var staleBackends []string
	affectedCertificates := map[string]bool{}
	for g := range table.outdated {
		t.forgetGroup(g)
		for _, name := range g.routes {
			staleRoutes[name] = true
		}
		for _, name := range g.backends {
			table.backendUsers[name]--
			staleBackends = append(staleBackends, name)
		}
		for name := range g.certificates {
			affectedCertificates[name] = true
			removeFromList(table.certificateUsers, name, g)
		}
	}
	table.outdated = map[*group]bool{}

	for _, g := range groups {
		part := t.translateGroup(g)
		if table.claimMember.group == g {
			next.Frontend = part.Frontend
		}
		for name, route := range part.Routes {
			delete(staleRoutes, name)
			edits.Routes.Set(name, route)
		}
		for name, backend := range part.Backends {
			table.backendUsers[name]++
			edits.Backends.Set(name, backend)
		}
		for name := range part.Certificates {
			affectedCertificates[name] = true
			table.certificateUsers[name] = append(table.certificateUsers[name], g)
		}
	}

	// Delete the entries that no group has added again.
	for name := range staleRoutes {
		edits.Routes.Delete(name)
	}
	for _, name := range staleBackends {
		if table.backendUsers[name] == 0 {
			delete(table.backendUsers, name)
			edits.Backends.Delete(name)
		}
	}
	for name := range affectedCertificates {
		table.mergeCertificate(name, &edits.Certificates)
	}

	entriesChanged := len(edits.Routes.Names)+len(edits.Backends.Names)+len(edits.Certificates.Names) > 0
	changed := entriesChanged || !reflect.DeepEqual(next.Frontend, table.requested.Frontend)
	if changed {
		next.Routes = edits.Routes.After
		next.Backends = edits.Backends.After
		next.Certificates = edits.Certificates.After
		table.requested = &next
	}
	// The claim's group is translated whenever the target changes. The new target may have another provider, even if no entry changed.
	claimTranslated := slices.Contains(groups, table.claimMember.group)
	if changed || claimTranslated {
		served, refusals := table.target.Provider.Restrict(table.requested)
		// The list of all faults may change if the provider refuses anything now, or did before.
		if claimTranslated || len(refusals)+len(table.providerFaults) > 0 {
			t.faultsStale = true
		}
		table.served = served
		table.providerFaults = ProviderFaults(table.target.Claim, refusals)
	}
	return edits
}

// mergeCertificate writes a certificate's entry with the hosts of every group that uses it. It deletes an entry that no group uses.
func (t *claimTable) mergeCertificate(name string, edit *routing.Edit[routing.Certificate]) {
	groups := t.certificateUsers[name]
	if len(groups) == 0 {
		edit.Delete(name)
		return
	}
	merged := groups[0].certificates[name]
	if len(groups) > 1 {
		merged.Hosts = nil
		for _, g := range groups {
			merged.Hosts = append(merged.Hosts, g.certificates[name].Hosts...)
		}
		slices.Sort(merged.Hosts)
	}
	edit.Set(name, merged)
}

// translateGroup returns a route table that has only the group's entries.
// It records in the group which entries those are, what their faults are, and which objects they depend on.
func (t *Translator) translateGroup(g *group) *routing.Table {
	read := map[dependency]bool{}
	t.resolver.recordReadsIn(read)
	b := newBuilder(g.table.targetWithinLimits(), t.resolver)
	b.owners = g.table.ownership.owners
	var ingresses []*networkingv1.Ingress
	for _, m := range g.members {
		switch {
		case m.refusal.ClosesHosts:
			b.protectedOverLimit = append(b.protectedOverLimit, m)
		case m.ingress != nil:
			ingresses = append(ingresses, m.ingress)
		}
	}
	b.build(ingresses, g.table.claimMember.group == g)

	g.routes = slices.Collect(maps.Keys(b.table.Routes))
	g.backends = slices.Collect(maps.Keys(b.table.Backends))
	if len(b.table.Certificates) > 0 {
		g.certificates = b.table.Certificates
	}
	g.faults = b.faults
	if len(g.faults) > 0 {
		g.table.withFaults[g] = true
		t.faultsStale = true
	}
	g.dependencies = slices.Collect(maps.Keys(read))
	for _, on := range g.dependencies {
		t.dependents[on] = append(t.dependents[on], g)
	}
	g.hasDefaultBackend = slices.ContainsFunc(g.members, func(m *member) bool { return m.hasDefaultBackend })
	g.ports = t.statesOfResolvedPorts(g.table.target, g.hasDefaultBackend)
	return b.table
}

// forgetGroup drops a group's dependencies and faults.
func (t *Translator) forgetGroup(g *group) {
	for _, on := range g.dependencies {
		removeFromList(t.dependents, on, g)
	}
	g.dependencies = nil
	if g.table.withFaults[g] {
		delete(g.table.withFaults, g)
		t.faultsStale = true
	}
}
