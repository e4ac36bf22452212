package ingress

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/routing"
)

// This file puts changed endpoints into the tables' backends, and translates no route for it.

// look is what the routes and faults of a group took from the endpoints of one Service port. While it holds, the group stands.
type look struct {
	origin routing.ServicePort
	// problems are their messages.
	problems string
	// grantsRead counts the grants that the endpoints were checked against. The group must depend on each of those.
	grantsRead int
	// empty is noted only for a group that has a default-backend annotation, which serves while a Service has no endpoints.
	empty bool
}

// endpointChanges is the work of one step.
type endpointChanges struct {
	// services have other EndpointSlices. With all, a node has gone out of touch or come back, which may change any endpoints.
	services map[types.NamespacedName]bool
	all      bool
	// read has each port that has been read in this step.
	read map[portOnClaim]portReading
}

type portReading struct {
	look
	endpoints []routing.Endpoint
}

type backendEdit = routing.Edit[routing.Backend]

type portOnClaim struct {
	claim  types.NamespacedName
	origin routing.ServicePort
}

func (c *endpointChanges) concern(origin routing.ServicePort) bool {
	return origin != (routing.ServicePort{}) && (c.all || c.services[origin.Key()])
}

// noteEndpoints takes a change of EndpointSlices or of a node, and marks the groups that may have looked at those endpoints.
func (t *Translator) noteEndpoints(changed dependency) {
	if changed.kind == onNode {
		t.endpoints.all = true
		for _, each := range t.tables {
			for m := range each.members {
				if m.group != nil {
					each.moved[m.group] = true
				}
			}
		}
		return
	}
	if t.endpoints.services[changed.name] {
		return
	}
	t.endpoints.services[changed.name] = true
	for _, g := range t.users[dependency{onService, changed.name}] {
		g.table.moved[g] = true
	}
}

// readPort resolves a port once in a step, however many groups and backends have it.
func (t *Translator) readPort(target Target, origin routing.ServicePort) portReading {
	key := portOnClaim{target.Claim, origin}
	reading, known := t.endpoints.read[key]
	if known {
		return reading
	}
	seen := map[dependency]bool{}
	t.resolver.record(seen)
	b := builder{target: target, Resolver: t.resolver}
	// A port has the same endpoints for requests as for TCP streams.
	port := b.resolve(origin.Namespace, serviceBackend(origin.Name, int32(origin.Port)), streams(origin.UDP))
	reading = portReading{look: look{origin: origin, empty: len(port.backend.Endpoints) == 0}, endpoints: port.backend.Endpoints}
	for _, each := range port.problems {
		reading.problems += each.Message()
	}
	for each := range seen {
		if each.kind == onGrants || each.kind == onNetwork {
			reading.grantsRead++
		}
	}
	t.endpoints.read[key] = reading
	return reading
}

func (t *Translator) lookAt(target Target, origin routing.ServicePort, hasSpare bool) look {
	seen := t.readPort(target, origin).look
	seen.empty = seen.empty && hasSpare
	return seen
}

// looksOfLastUse must follow a translation at once, while the resolver still has the ports that it resolved.
func (t *Translator) looksOfLastUse(target Target, hasSpare bool) (looks []look) {
	for _, resolved := range t.resolver.services.backends {
		if resolved.origin != (routing.ServicePort{}) {
			looks = append(looks, look{origin: resolved.origin})
		}
	}
	for i, each := range looks {
		looks[i] = t.lookAt(target, each.origin, hasSpare)
	}
	return looks
}

func (t *Translator) looksHold(looks []look, target Target, hasSpare bool) bool {
	return !slices.ContainsFunc(looks, func(was look) bool {
		return t.endpoints.concern(was.origin) && t.lookAt(target, was.origin, hasSpare) != was
	})
}

// checkLooks outdates the groups whose routes or faults change with the endpoints.
func (t *Translator) checkLooks(each *table) {
	for g := range each.moved {
		if !each.outdated[g] && !t.looksHold(g.looks, each.target, g.hasSpare) {
			each.outdated[g] = true
		}
	}
}

// refreshTable carries on the edits of this step's rebuild, which are zero if there was none.
func (t *Translator) refreshTable(each *table, edits routing.Edits) routing.Edits {
	each.moved = map[*group]bool{}
	if edits.Backends.After == nil {
		edits.Backends = routing.Begin(each.whole.Backends)
	}
	restricted := each.served != each.whole
	each.whole, edits.Backends = t.refresh(each.target, each.whole, edits.Backends)
	if restricted {
		each.served, edits.Backends = t.refresh(each.target, each.served, routing.Begin(each.served.Backends))
	} else {
		each.served = each.whole
	}
	return edits
}

func (t *Translator) refresh(target Target, table *routing.Table, edit backendEdit) (*routing.Table, backendEdit) {
	edited := len(edit.Names)
	for name, backend := range table.Backends {
		if backend.FromSlices && t.endpoints.concern(backend.Service) {
			backend.Endpoints = t.readPort(target, backend.Service).endpoints
			edit.Set(name, backend)
		}
	}
	if len(edit.Names) == edited {
		return table, edit
	}
	next := *table
	next.Backends = edit.After
	return &next, edit
}

// Refresh gives a table that another translator made through Lend the endpoints of the last input. It must be called after
// each Translate for as long as LentStands. A table with no changed endpoint comes back as it is.
func (t *Translator) Refresh(claim types.NamespacedName, table *routing.Table) (*routing.Table, routing.Edit[routing.Backend]) {
	edit := routing.Begin(table.Backends)
	if !t.endpoints.all && len(t.endpoints.services) == 0 {
		return table, edit
	}
	return t.refresh(t.tables[claim].target, table, edit)
}
