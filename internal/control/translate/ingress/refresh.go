package ingress

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/routing"
)

// Endpoints change far more often than routes do. This file puts changed endpoints into a table's backends without
// translating any route.
// New endpoints can also add or remove a fault, or empty a Service. A portState records those facts. If one changes, the
// group of Ingresses that uses the port is marked as outdated, and is translated again.

// portState has the facts about a Service port's endpoints that a group's routes and faults depend on.
type portState struct {
	port routing.ServicePort
	// problems has the messages of the port's faults, joined together.
	problems string
	// grantsRead counts the grants that the endpoints were checked against.
	// If the count changes, the group must be translated again, so that it records a dependency on each of those grants.
	grantsRead int
	// empty is true if the port has no endpoints. It is set only for a group with a default-backend annotation,
	// because that backend replaces a Service that has no endpoints.
	empty bool
}

// endpointChanges has the changes to endpoints that one call of Translate found.
type endpointChanges struct {
	// services has the Services whose EndpointSlices have changed.
	services map[types.NamespacedName]bool
	// all is true if a node has become unreachable or has come back. That can change the endpoints of any Service.
	all bool
	// resolved caches the results of resolvePort.
	resolved map[portOnClaim]resolvedPort
}

type portOnClaim struct {
	claim types.NamespacedName
	port  routing.ServicePort
}

type resolvedPort struct {
	state     portState
	endpoints []routing.Endpoint
}

type backendEdit = routing.Edit[routing.Backend]

// affects reports whether a Service port's endpoints may have changed.
func (c *endpointChanges) affects(port routing.ServicePort) bool {
	return port != (routing.ServicePort{}) && (c.all || c.services[port.Key()])
}

// recordEndpointChange records a change to a Service's EndpointSlices or to a node, and marks the groups that the change may affect.
func (t *Translator) recordEndpointChange(changed dependency) {
	if changed.kind == onNode {
		t.endpoints.all = true
		for _, table := range t.tables {
			for m := range table.members {
				if m.group != nil {
					table.withChangedEndpoints[m.group] = true
				}
			}
		}
		return
	}
	if t.endpoints.services[changed.name] {
		return
	}
	t.endpoints.services[changed.name] = true
	for _, g := range t.dependents[dependency{onService, changed.name}] {
		g.table.withChangedEndpoints[g] = true
	}
}

// resolvePort returns a Service port's current endpoints and state.
// It resolves each port once for each claim and each call of Translate, however many groups and backends use the port.
func (t *Translator) resolvePort(target Target, port routing.ServicePort) resolvedPort {
	key := portOnClaim{target.Claim, port}
	if cached, known := t.endpoints.resolved[key]; known {
		return cached
	}
	read := map[dependency]bool{}
	t.resolver.recordReadsIn(read)
	b := builder{target: target, Resolver: t.resolver}
	// HTTP requests and TCP streams go to the same endpoints, so the port can be resolved for streams in both cases.
	found := b.resolveBackend(port.Namespace, serviceBackend(port.Name, int32(port.Port)), streamTraffic(port.UDP))
	state := portState{port: port, empty: len(found.backend.Endpoints) == 0}
	for _, problem := range found.problems {
		state.problems += problem.Message()
	}
	for each := range read {
		if each.kind == onGrants || each.kind == onNetwork {
			state.grantsRead++
		}
	}
	resolved := resolvedPort{state: state, endpoints: found.backend.Endpoints}
	t.endpoints.resolved[key] = resolved
	return resolved
}

func (t *Translator) currentPortState(target Target, port routing.ServicePort, hasDefaultBackend bool) portState {
	state := t.resolvePort(target, port).state
	state.empty = state.empty && hasDefaultBackend
	return state
}

// statesOfResolvedPorts returns the state of each Service port that a translation has just resolved.
// It must be called directly after that translation, because it finds the ports in the resolver's cache of backends.
func (t *Translator) statesOfResolvedPorts(target Target, hasDefaultBackend bool) (states []portState) {
	// List the ports first, since currentPortState resets that cache.
	for _, resolved := range t.resolver.services.backends {
		if resolved.servicePort != (routing.ServicePort{}) {
			states = append(states, portState{port: resolved.servicePort})
		}
	}
	for i, state := range states {
		states[i] = t.currentPortState(target, state.port, hasDefaultBackend)
	}
	return states
}

// anyPortChanged reports whether any port's current state differs from its recorded state.
func (t *Translator) anyPortChanged(recorded []portState, target Target, hasDefaultBackend bool) bool {
	return slices.ContainsFunc(recorded, func(earlier portState) bool {
		return t.endpoints.affects(earlier.port) && t.currentPortState(target, earlier.port, hasDefaultBackend) != earlier
	})
}

// markOutdatedByEndpoints marks a group as outdated if the changed endpoints may alter its routes or faults.
func (t *Translator) markOutdatedByEndpoints(table *claimTable) {
	for g := range table.withChangedEndpoints {
		if !table.outdated[g] && t.anyPortChanged(g.ports, table.target, g.hasDefaultBackend) {
			table.outdated[g] = true
		}
	}
}

// refreshTable puts the changed endpoints into a table's backends.
// It takes the edits that rebuild has just made, which are zero if rebuild did not run, and returns them with its own added.
func (t *Translator) refreshTable(table *claimTable, edits routing.Edits) routing.Edits {
	table.withChangedEndpoints = map[*group]bool{}
	if edits.Backends.After == nil {
		edits.Backends = routing.BeginEdit(table.requested.Backends)
	}
	restrictedByProvider := table.served != table.requested
	table.requested, edits.Backends = t.refreshBackends(table.target, table.requested, edits.Backends)
	if restrictedByProvider {
		table.served, edits.Backends = t.refreshBackends(table.target, table.served, routing.BeginEdit(table.served.Backends))
	} else {
		table.served = table.requested
	}
	return edits
}

// refreshBackends returns a copy of a route table that has the current endpoints, and adds the changed backends to the edit.
// If no backend changes, it returns the same table.
func (t *Translator) refreshBackends(target Target, table *routing.Table, edit backendEdit) (*routing.Table, backendEdit) {
	editedBefore := len(edit.Names)
	for name, backend := range table.Backends {
		if backend.FromSlices && t.endpoints.affects(backend.Service) {
			backend.Endpoints = t.resolvePort(target, backend.Service).endpoints
			edit.Set(name, backend)
		}
	}
	if len(edit.Names) == editedBefore {
		return table, edit
	}
	next := *table
	next.Backends = edit.After
	return &next, edit
}

// RefreshEndpoints puts the latest input's endpoints into a table that the Gateway translator built inside WithResolver.
// It sees only the changes of the latest Translate. So it must be called after every Translate, while GatewayInputsUnchanged is true.
// If no endpoint of the table has changed, it returns the same table.
func (t *Translator) RefreshEndpoints(claim types.NamespacedName, table *routing.Table) (*routing.Table, routing.Edit[routing.Backend]) {
	edit := routing.BeginEdit(table.Backends)
	if !t.endpoints.all && len(t.endpoints.services) == 0 {
		return table, edit
	}
	return t.refreshBackends(t.tables[claim].target, table, edit)
}
