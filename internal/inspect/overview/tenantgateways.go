package overview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
)

// written is a route of any kind, as its author and the operator have left it.
type written struct {
	key     objectref.Ref
	hosts   []gatewayv1.Hostname
	parents []gatewayv1.RouteParentStatus
	rules   []writtenRule
}

type writtenRule struct {
	refs     []gatewayv1.BackendRef
	redirect bool
}

func writtenRoutes(objects gateway.Objects) []written {
	var all []written
	add := func(kind string, object metav1.Object, hosts []gatewayv1.Hostname, status gatewayv1.RouteStatus) *written {
		all = append(all, written{key: objectref.Ref{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName()}, hosts: hosts, parents: status.Parents})
		return &all[len(all)-1]
	}
	for _, route := range objects.HTTPRoutes {
		w := add("HTTPRoute", route, route.Spec.Hostnames, route.Status.RouteStatus)
		for _, rule := range route.Spec.Rules {
			each := writtenRule{redirect: slices.ContainsFunc(rule.Filters, func(f gatewayv1.HTTPRouteFilter) bool { return f.RequestRedirect != nil })}
			for _, ref := range rule.BackendRefs {
				each.refs = append(each.refs, ref.BackendRef)
			}
			w.rules = append(w.rules, each)
		}
	}
	for _, route := range objects.GRPCRoutes {
		w := add("GRPCRoute", route, route.Spec.Hostnames, route.Status.RouteStatus)
		for _, rule := range route.Spec.Rules {
			var each writtenRule
			for _, ref := range rule.BackendRefs {
				each.refs = append(each.refs, ref.BackendRef)
			}
			w.rules = append(w.rules, each)
		}
	}
	for _, route := range objects.TLSRoutes {
		w := add("TLSRoute", route, route.Spec.Hostnames, route.Status.RouteStatus)
		for _, rule := range route.Spec.Rules {
			w.rules = append(w.rules, writtenRule{refs: rule.BackendRefs})
		}
	}
	for _, route := range objects.TCPRoutes {
		w := add("TCPRoute", route, nil, route.Status.RouteStatus)
		for _, rule := range route.Spec.Rules {
			w.rules = append(w.rules, writtenRule{refs: rule.BackendRefs})
		}
	}
	for _, route := range objects.UDPRoutes {
		w := add("UDPRoute", route, nil, route.Status.RouteStatus)
		for _, rule := range route.Spec.Rules {
			w.rules = append(w.rules, writtenRule{refs: rule.BackendRefs})
		}
	}
	return all
}

// addTenantGateways goes by status, since attachment depends on classes, labels and grants that a tenant cannot read.
func (x *index) addTenantGateways(view *Overview, objects gateway.Objects) {
	routes := writtenRoutes(objects)
	for _, stored := range objects.Gateways {
		if !isBerths(stored) {
			continue
		}
		at := slices.IndexFunc(view.LoadBalancers, func(b LoadBalancer) bool {
			return b.Kind == berthv1.KindLoadBalancerClaim && b.Namespace == stored.Namespace && b.Name == SharedClaim(stored)
		})
		if at < 0 {
			own := newBalancer(berthv1.KindGateway, stored)
			own.takeReady(meta.FindStatusCondition(stored.Status.Conditions, berthv1.ConditionServiceReady))
			own.takeFalse(stored.Status.Conditions, berthv1.AnnotationPrefix+berthv1.ConditionHighlyAvailable)
			own.takeWarning(stored.Status.Conditions, berthv1.ConditionServiceOutsidePools)
			for _, address := range stored.Status.Addresses {
				own.addAddress(address.Value, nil)
			}
			at, view.LoadBalancers = len(view.LoadBalancers), append(view.LoadBalancers, own)
		}
		b, g := &view.LoadBalancers[at], newGateway(stored)
		g.Faults = withConditions(g.Faults, "", stored.Status.Conditions)
		for _, listener := range stored.Status.Listeners {
			g.Faults = withConditions(g.Faults, "listener "+string(listener.Name)+": ", listener.Conditions)
		}
		for _, route := range routes {
			x.addWritten(b, &g, route)
		}
		slices.SortFunc(b.Backends, func(x, y Backend) int { return cmp.Compare(x.Name, y.Name) })
		b.Gateways = append(b.Gateways, g)
	}
}

// withConditions adds those of Gateway API's conditions that tell of a fault.
func withConditions(faults []Fault, lead string, conditions []metav1.Condition) []Fault {
	for _, c := range conditions {
		bad := metav1.ConditionFalse
		if !slices.Contains([]string{"Accepted", "Programmed", "ResolvedRefs"}, c.Type) {
			if bad = metav1.ConditionTrue; c.Type != "Conflicted" && c.Type != "PartiallyInvalid" {
				continue
			}
		}
		// A listener that is pending only repeats what its Gateway says.
		if c.Status == bad && (lead == "" || c.Reason != string(gatewayv1.ListenerReasonPending)) {
			faults = withFault(faults, Fault{c.Reason, lead + c.Message})
		}
	}
	return faults
}

func (x *index) addWritten(b *LoadBalancer, g *Gateway, route written) {
	for _, parent := range route.parents {
		ref := parent.ParentRef
		if string(*cmp.Or(ref.Kind, new(gatewayv1.Kind(berthv1.KindGateway)))) != berthv1.KindGateway || string(ref.Name) != g.Name ||
			string(*cmp.Or(ref.Namespace, new(gatewayv1.Namespace(route.key.Namespace)))) != g.Namespace {
			continue
		}
		shown := g.route(route.key)
		shown.Faults = withConditions(shown.Faults, "", parent.Conditions)
		if !meta.IsStatusConditionTrue(parent.Conditions, string(gatewayv1.RouteConditionAccepted)) {
			continue
		}
		var hosts []string
		for _, host := range route.hosts {
			hosts = append(hosts, string(host))
		}
		for i, each := range route.rules {
			rule := Rule{Match: fmt.Sprintf("%s, rule %d", cmp.Or(strings.Join(hosts, " "), "*"), i+1), Redirect: each.redirect, Backends: []Share{}}
			for _, to := range each.refs {
				rule.Backends = append(rule.Backends, Share{x.addReferred(b, route.key, to), uint32(*cmp.Or(to.Weight, new(int32(1))))})
			}
			shown.add(rule)
		}
	}
}

// addReferred lists a reference's backend, and returns its name. One in another namespace is out of sight.
func (x *index) addReferred(b *LoadBalancer, route objectref.Ref, to gatewayv1.BackendRef) string {
	if to.Port == nil || to.Kind != nil && *to.Kind != "Service" {
		return ""
	}
	namespace := string(*cmp.Or(to.Namespace, new(gatewayv1.Namespace(route.Namespace))))
	name := fmt.Sprintf("%s/%s:%d", namespace, to.Name, *to.Port)
	if route.Kind == "UDPRoute" {
		name += "/UDP"
	}
	service := x.services[namespace+"/"+string(to.Name)]
	backend := Backend{Name: name, Health: Unknown, Endpoints: []Endpoint{}, Faults: []Fault{}}
	switch {
	case service == nil && namespace == route.Namespace:
		return ""
	case service != nil && service.Spec.Type == corev1.ServiceTypeExternalName:
		backend.External = fmt.Sprintf("%s:%d", service.Spec.ExternalName, *to.Port)
	case service != nil:
		backend = judged(name, x.listed(name))
	}
	if !slices.ContainsFunc(b.Backends, func(other Backend) bool { return other.Name == name }) {
		b.Backends = append(b.Backends, backend)
	}
	return name
}

// isBerths goes by a Gateway's status, for a reader who cannot see its class.
func isBerths(stored *gatewayv1.Gateway) bool {
	return meta.FindStatusCondition(stored.Status.Conditions, berthv1.ConditionServiceReady) != nil
}
