package gateway

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// This file builds the route tables, once the plan has placed each Gateway on a load balancer. It adds the listeners,
// attaches the routes from the oldest on, and merges the result into the table that the Ingress translator made for the
// same load balancer.

// translation is the working state of one call of Translate. StatusUpdates reads it afterwards.
type translation struct {
	*Reading
	resolver       *ingress.Resolver
	grants         grants
	policies       policies
	gatewayStates  map[types.NamespacedName]*gatewayState
	listenerStates map[*listener]*listenerState
	// routes has the routes of all kinds, oldest first.
	routes []*route
	// routeKindByHost has the kind of the routes that name each host on each listener. See checkKindConflict.
	routeKindByHost map[listenerHost]string
	// refused has the objects that exceed a memory limit.
	refused map[cost.Key]cost.Refusal
	// closedHosts has the hosts that are closed because a route with an access rule was left out. See limit.go.
	closedHosts map[closedHost]bool
}

// gatewayState is what the translation knows about one of Berth's Gateways.
type gatewayState struct {
	*parent
	Placement
	// target describes the load balancer that serves the Gateway. It is zero if there is none.
	target ingress.Target
	// table collects the virtual hosts, routes, backends and certificates of all Gateways on that load balancer.
	// mergeTables later merges it with the Ingresses' table.
	table *routing.Table
	// owners has the owners of the hosts. It is nil unless the Gateway is on a shared claim.
	owners *hosts.Owners
	// clientPair is the certificate that the Gateway presents to TLS backends. If clientPairName is empty, it presents
	// none.
	clientPair     routing.Certificate
	clientPairName string
	// clientUnresolved tells why the Gateway's clientCertificateRef cannot be used.
	clientUnresolved *fault.Fault
}

// Translate attaches routes to the listeners of Berth's Gateways, and builds the route tables.
func Translate(in Input) Result {
	t := &translation{
		Reading:        in.Reading,
		gatewayStates:  map[types.NamespacedName]*gatewayState{},
		listenerStates: map[*listener]*listenerState{},
		routes:         routesOf(in.Reading.source.Objects),
	}
	result := Result{
		Tables:   map[types.NamespacedName]*routing.Table{},
		Attached: map[types.NamespacedName][]objectref.Ref{},
		state:    t,
	}
	if len(t.gateways) > 0 {
		t.resolver = in.Resolver
		t.grants = indexGrants(t.source.Grants)
		t.policies = indexPolicies(t.source.Policies)
		t.routeKindByHost = map[listenerHost]string{}
		t.refused = in.Refused
		t.closedHosts = map[closedHost]bool{}

		t.addGateways(in)
		for _, r := range t.routes {
			t.attach(r)
		}
		t.closeHosts()
		t.mergeTables(in, result.Tables)
	}
	for _, r := range t.routes {
		t.countAttached(r)
		for _, a := range r.attachments {
			key := a.gateway.name()
			listed := result.Attached[key]
			// A route can have several parentRefs to one Gateway.
			alreadyListed := len(listed) > 0 && listed[len(listed)-1] == r.key
			if a.refusal == nil && !alreadyListed {
				result.Attached[key] = append(listed, r.key)
			}
		}
	}
	for _, keys := range result.Attached {
		slices.SortFunc(keys, objectref.Compare)
	}
	result.Faults = t.collectFaults()
	return result
}

// name returns the Gateway's namespace and name.
func (g *gatewayState) name() types.NamespacedName { return nameOf(g.gateway) }

// addGateways creates the state of each Gateway, and adds its listeners to the table of its load balancer.
// It takes the Gateways oldest first. So if two Gateways on one claim want the same port and host, the older one wins.
func (t *translation) addGateways(in Input) {
	targets := map[types.NamespacedName]ingress.Target{}
	for _, target := range in.Ingress.Targets {
		targets[target.Claim] = target
	}
	tableByClaim := map[types.NamespacedName]*routing.Table{}
	takenByClaim := map[types.NamespacedName]listenerIndex{}
	for i, p := range t.gateways {
		// A Gateway with no load balancer keeps this private table. Its listeners and routes are then checked but not served.
		g := &gatewayState{parent: p, Placement: in.Placements[nameOf(p.gateway)], table: newPartialTable()}
		g.Refusal = cmp.Or(g.Refusal, t.Requests[i].Refusal)
		t.gatewayStates[g.name()] = g
		taken := listenerIndex{}
		if target, found := targets[g.Target]; found {
			if tableByClaim[g.Target] == nil {
				tableByClaim[g.Target] = g.table
				takenByClaim[g.Target] = taken
			}
			g.target = target
			g.owners = in.HostOwners[g.Target]
			g.table = tableByClaim[g.Target]
			taken = takenByClaim[g.Target]
		}
		t.readClientCertificate(g)
		for _, l := range p.allListeners() {
			t.listenerStates[l] = t.addListenerWithinLimit(g, l, taken)
		}
		t.markOverlaps(p)
	}
}

// newPartialTable returns an empty table for the Gateways' part of a load balancer's route table.
func newPartialTable() *routing.Table {
	return &routing.Table{
		VirtualHosts: map[string]routing.VirtualHost{},
		Routes:       map[string]routing.Route{},
		Backends:     map[string]routing.Backend{},
		Certificates: map[string]routing.Certificate{},
	}
}

// mergeTables merges each load balancer's Gateway table into its Ingress table, and stores the results in the given map.
// The provider drops what it cannot serve, and mergeTables records those refusals on the listeners and the attachments.
func (t *translation) mergeTables(in Input, tables map[types.NamespacedName]*routing.Table) {
	// source identifies a route or a listener on one load balancer.
	type source struct {
		target   types.NamespacedName
		object   objectref.Ref
		listener string // This is empty for a route.
	}
	refused := map[source]fault.Fault{}
	// stillServes is true for a route that has at least one open table route left after the provider's refusals.
	stillServes := map[source]bool{}
	for _, p := range t.gateways {
		g := t.gatewayStates[nameOf(p.gateway)]
		base := in.Tables[g.Target]
		if base == nil || tables[g.Target] != nil {
			continue // The Gateway has no load balancer, or the table that it shares is merged already.
		}
		merged, refusals := g.target.Provider.Merge(base, g.table)
		tables[g.Target] = merged
		if len(refusals) == 0 {
			continue
		}
		for _, refusal := range refusals {
			// Keep one refusal for each source, and prefer a refusal that closes it.
			if key := (source{g.Target, refusal.Object, refusal.Part}); !refused[key].Closes {
				refused[key] = refusal
			}
		}
		for _, kept := range merged.Routes {
			key := source{target: g.Target, object: kept.Source}
			stillServes[key] = stillServes[key] || !kept.IsClosed()
		}
	}
	if len(refused) == 0 {
		return
	}
	for l, state := range t.listenerStates {
		refusal, found := refused[source{state.gateway.Target, l.parent.key, string(l.Name)}]
		if !found {
			continue
		}
		unsupported := fault.New(gatewayv1.ListenerReasonUnsupportedValue, "%w", &refusal)
		if refusal.Closes {
			state.refusal = cmp.Or(state.refusal, unsupported)
		} else {
			state.limitation = unsupported
		}
	}
	for _, r := range t.routes {
		for _, a := range r.attachments {
			key := source{target: a.gateway.Target, object: r.key}
			if refusal, found := refused[key]; found && a.refusal == nil {
				// The whole route is refused only if the provider has left none of it open.
				a.markInvalid(fault.New(gatewayv1.RouteReasonUnsupportedValue, "%w", &refusal), refusal.Closes && !stillServes[key])
			}
		}
	}
}

// collectFaults returns the faults of all objects, sorted. StatusUpdates puts the same faults in conditions,
// together with faults that depend on the state of the load balancers.
func (t *translation) collectFaults() []fault.Fault {
	var faults []fault.Fault
	// add records the faults that are not nil, under a Gateway, which may be nil. The boolean becomes Fault.Closes, and
	// tells whether the faults stop traffic.
	add := func(object objectref.Ref, g *gatewayState, closes bool, found ...*fault.Fault) {
		var gateway objectref.Ref
		if g != nil {
			gateway = g.key
		}
		for _, each := range found {
			if each != nil {
				onObject := each.OnObject(object, gateway)
				onObject.Closes = closes
				faults = append(faults, onObject)
			}
		}
	}
	for name, refusal := range t.classes {
		add(objectref.Ref{Kind: objectref.GatewayClass, Name: name}, nil, true, refusal)
	}
	for _, g := range t.gatewayStates {
		add(g.key, g, g.Target.Name == "", g.Refusal, g.Obstacle)
		add(g.key, g, false, g.clientUnresolved)
		for _, set := range g.listenerSets {
			add(set.key, g, true, set.refusal)
		}
	}
	for l, state := range t.listenerStates {
		add(l.parent.key, state.gateway, !state.isUsable(), cmp.Or(state.unresolved, state.refusal), state.limitation)
	}
	for _, r := range t.routes {
		for _, a := range r.attachments {
			add(r.key, a.gateway, true, a.refusal, a.unresolved, a.partiallyInvalid)
		}
	}
	for _, p := range t.policies.all {
		for gateway, refusal := range p.ancestors {
			add(p.key, t.gatewayStates[gateway], p.refusal != nil, cmp.Or(p.unresolved, refusal))
		}
	}
	slices.SortFunc(faults, fault.Compare)
	return slices.Compact(faults)
}
