package ingress

import (
	"maps"
	"reflect"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/routing"
)

// rebuild translates the groups that are due, and puts what they give in place of what the outdated ones gave.
func (t *Translator) rebuild(each *table) routing.Edits {
	groups, next := each.regroup(), *each.whole
	edits := routing.Edits{Routes: routing.Begin(next.Routes), Backends: routing.Begin(next.Backends), Certificates: routing.Begin(next.Certificates)}
	staleRoutes, certificates := map[string]bool{}, map[string]bool{}
	var staleBackends []string
	for g := range each.outdated {
		t.release(g)
		for _, name := range g.routes {
			staleRoutes[name] = true
		}
		for _, name := range g.backends {
			each.backendUsers[name]--
			staleBackends = append(staleBackends, name)
		}
		for name := range g.certificates {
			certificates[name] = true
			unlist(each.certifiers, name, g)
		}
	}
	each.outdated = map[*group]bool{}
	for _, g := range groups {
		part := t.translateGroup(g)
		if each.claim.group == g {
			next.Frontend = part.Frontend
		}
		for name, route := range part.Routes {
			delete(staleRoutes, name)
			edits.Routes.Set(name, route)
		}
		for name, backend := range part.Backends {
			each.backendUsers[name]++
			edits.Backends.Set(name, backend)
		}
		for name := range part.Certificates {
			certificates[name], each.certifiers[name] = true, append(each.certifiers[name], g)
		}
	}
	for name := range staleRoutes {
		edits.Routes.Delete(name)
	}
	for _, name := range staleBackends {
		if each.backendUsers[name] == 0 {
			delete(each.backendUsers, name)
			edits.Backends.Delete(name)
		}
	}
	for name := range certificates {
		each.mergeCertificate(name, &edits.Certificates)
	}

	changed := len(edits.Routes.Names)+len(edits.Backends.Names)+len(edits.Certificates.Names) > 0 || !reflect.DeepEqual(next.Frontend, each.whole.Frontend)
	if changed {
		next.Routes, next.Backends, next.Certificates = edits.Routes.After, edits.Backends.After, edits.Certificates.After
		each.whole = &next
	}
	// The claim's group is due whenever the target has changed, and with it perhaps the provider.
	if withClaim := slices.Contains(groups, each.claim.group); changed || withClaim {
		served, refusals := each.target.Provider.Restrict(each.whole)
		t.faultsStale = t.faultsStale || withClaim || len(refusals)+len(each.refused) > 0
		each.served, each.refused = served, FaultsOf(each.target.Claim, refusals)
	}
	return edits
}

// mergeCertificate serves it for the hosts of every group that has it.
func (t *table) mergeCertificate(name string, edit *routing.Edit[routing.Certificate]) {
	groups := t.certifiers[name]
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

// translateGroup gives the table that the group's members would have alone, and notes in the group what that has and depends on.
func (t *Translator) translateGroup(g *group) *routing.Table {
	seen := map[dependency]bool{}
	t.resolver.record(seen)
	var ingresses []*networkingv1.Ingress
	b := newBuilder(g.table.servedTarget(), t.resolver)
	b.owners = g.table.ownership.owners
	for _, m := range g.members {
		switch {
		case m.refusal.ClosesHosts:
			b.closing = append(b.closing, m)
		case m.ingress != nil:
			ingresses = append(ingresses, m.ingress)
		}
	}
	b.build(ingresses, g.table.claim.group == g)

	g.routes, g.backends, g.faults = slices.Collect(maps.Keys(b.table.Routes)), slices.Collect(maps.Keys(b.table.Backends)), b.faults
	if len(b.table.Certificates) > 0 {
		g.certificates = b.table.Certificates
	}
	if len(g.faults) > 0 {
		g.table.faulty[g], t.faultsStale = true, true
	}
	g.dependencies = slices.Collect(maps.Keys(seen))
	for _, on := range g.dependencies {
		t.users[on] = append(t.users[on], g)
	}
	g.hasSpare = slices.ContainsFunc(g.members, func(m *member) bool { return m.hasSpare })
	g.looks = t.looksOfLastUse(g.table.target, g.hasSpare)
	return b.table
}

// release forgets a group's dependencies and faults.
func (t *Translator) release(g *group) {
	for _, on := range g.dependencies {
		unlist(t.users, on, g)
	}
	if g.dependencies = nil; g.table.faulty[g] {
		delete(g.table.faulty, g)
		t.faultsStale = true
	}
}
