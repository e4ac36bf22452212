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

// translation is the state of one Translate, and afterwards what Report reads.
type translation struct {
	*Reading
	resolver *ingress.Resolver
	grants   grants
	policies policies
	served   map[types.NamespacedName]*served
	hosts    map[*listener]*host
	// routes are oldest first. kindOn has the kind of those that name each host.
	routes []*route
	kindOn map[listenerHost]string
	// refused has the objects that are past a limit, and closed the hosts that they close.
	refused map[cost.Key]cost.Refusal
	closed  map[closedHost]bool
}

// served is one Gateway.
type served struct {
	*parent
	Placement
	// target is zero while no load balancer serves it. part is shared by the Gateways of a target.
	target ingress.Target
	part   *routing.Table
	// owners is nil unless the Gateway shares a claim's address.
	owners *hosts.Owners
	// client is the certificate that it shows to backends.
	client           routing.Certificate
	clientName       string
	clientUnresolved *fault.Fault
}

// Translate attaches routes to listeners and builds the tables.
func Translate(in Input) Result {
	t := &translation{Reading: in.Reading, served: map[types.NamespacedName]*served{}, hosts: map[*listener]*host{}, routes: routesOf(in.Reading.source.Objects)}
	result := Result{Tables: map[types.NamespacedName]*routing.Table{}, Attached: map[types.NamespacedName][]objectref.Ref{}, verdicts: t}
	if len(t.gateways) > 0 {
		t.resolver, t.grants = in.Resolver, indexGrants(t.source.Grants)
		t.policies, t.kindOn = indexPolicies(t.source.Policies), map[listenerHost]string{}
		t.refused, t.closed = in.Refused, map[closedHost]bool{}
		t.openGateways(in)
		for _, r := range t.routes {
			t.attach(r)
		}
		t.closeHosts()
		t.mergeTables(in, result.Tables)
	}
	for _, r := range t.routes {
		t.count(r)
		for _, a := range r.attachments {
			key := nameOf(a.served.gateway)
			if listed := result.Attached[key]; a.refusal == nil && (len(listed) == 0 || listed[len(listed)-1] != r.key) {
				result.Attached[key] = append(listed, r.key)
			}
		}
	}
	for _, keys := range result.Attached {
		slices.SortFunc(keys, objectref.Compare)
	}
	result.Faults = t.faults()
	return result
}

// openGateways takes them oldest first, so that on a shared claim the older keeps its hosts.
func (t *translation) openGateways(in Input) {
	targets := map[types.NamespacedName]ingress.Target{}
	for _, target := range in.Ingress.Targets {
		targets[target.Claim] = target
	}
	parts, taken := map[types.NamespacedName]*routing.Table{}, map[types.NamespacedName]holders{}
	for i, p := range t.gateways {
		s := &served{parent: p, Placement: in.Placements[nameOf(p.gateway)], part: newPart()}
		s.Refusal = cmp.Or(s.Refusal, t.Requests[i].Refusal)
		t.served[nameOf(p.gateway)] = s
		others := holders{}
		if target, found := targets[s.Target]; found {
			if parts[s.Target] == nil {
				parts[s.Target], taken[s.Target] = s.part, others
			}
			s.owners = in.HostOwners[s.Target]
			s.target, s.part, others = target, parts[s.Target], taken[s.Target]
		}
		t.readClientCertificate(s)
		for _, l := range p.allListeners() {
			t.hosts[l] = t.openWithinLimit(s, l, others)
		}
		t.markOverlaps(p)
	}
}

func newPart() *routing.Table {
	return &routing.Table{
		VirtualHosts: map[string]routing.VirtualHost{}, Routes: map[string]routing.Route{},
		Backends: map[string]routing.Backend{}, Certificates: map[string]routing.Certificate{},
	}
}

// mergeTables hands each target's part to its provider, and notes what that refuses.
func (t *translation) mergeTables(in Input, tables map[types.NamespacedName]*routing.Table) {
	type source struct {
		target  types.NamespacedName
		object  objectref.Ref
		section string
	}
	refused, serving := map[source]fault.Fault{}, map[source]bool{}
	for _, p := range t.gateways {
		s := t.served[nameOf(p.gateway)]
		if base := in.Tables[s.Target]; base != nil && tables[s.Target] == nil {
			var refusals []fault.Fault
			tables[s.Target], refusals = s.target.Provider.Merge(base, s.part)
			for _, refusal := range refusals {
				if key := (source{s.Target, refusal.Object, refusal.Part}); !refused[key].Closes {
					refused[key] = refusal
				}
			}
			if len(refusals) > 0 {
				for _, kept := range tables[s.Target].Routes {
					key := source{s.Target, kept.Source, ""}
					serving[key] = serving[key] || !kept.Shut()
				}
			}
		}
	}
	if len(refused) == 0 {
		return
	}
	for l, h := range t.hosts {
		if refusal, found := refused[source{h.served.Target, l.parent.key, string(l.Name)}]; found && refusal.Closes {
			h.refusal = cmp.Or(h.refusal, fault.New(gatewayv1.ListenerReasonUnsupportedValue, "%w", &refusal))
		} else if found {
			h.shortfall = fault.New(gatewayv1.ListenerReasonUnsupportedValue, "%w", &refusal)
		}
	}
	for _, r := range t.routes {
		for _, a := range r.attachments {
			key := source{a.served.Target, r.key, ""}
			if refusal, found := refused[key]; found && a.refusal == nil {
				a.invalid(fault.New(gatewayv1.RouteReasonUnsupportedValue, "%w", &refusal), refusal.Closes && !serving[key])
			}
		}
	}
}

// faults are what Report puts in conditions, but for what depends on how the load balancers fare.
func (t *translation) faults() []fault.Fault {
	var faults []fault.Fault
	note := func(object objectref.Ref, s *served, closes bool, refusals ...*fault.Fault) {
		var gateway objectref.Ref
		if s != nil {
			gateway = s.key
		}
		for _, refusal := range refusals {
			if refusal != nil {
				addressed := refusal.On(object, gateway)
				addressed.Closes = closes
				faults = append(faults, addressed)
			}
		}
	}
	for name, refusal := range t.classes {
		note(objectref.Ref{Kind: objectref.GatewayClass, Name: name}, nil, true, refusal)
	}
	for _, s := range t.served {
		note(s.key, s, s.Target.Name == "", s.Refusal, s.Obstacle)
		note(s.key, s, false, s.clientUnresolved)
		for _, set := range s.sets {
			note(set.key, s, true, set.refusal)
		}
	}
	for l, h := range t.hosts {
		note(l.parent.key, h.served, !h.usable(), cmp.Or(h.unresolved, h.refusal), h.shortfall)
	}
	for _, r := range t.routes {
		for _, a := range r.attachments {
			note(r.key, a.served, true, a.refusal, a.unresolved, a.partly)
		}
	}
	for _, p := range t.policies.all {
		for gateway, refusal := range p.ancestors {
			note(p.key, t.served[gateway], p.refusal != nil, cmp.Or(p.unresolved, refusal))
		}
	}
	slices.SortFunc(faults, fault.Compare)
	return slices.Compact(faults)
}
