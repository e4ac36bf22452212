package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// gatewayAccess reads the access annotations of a Gateway, and those under its spec.infrastructure.
func gatewayAccess(gateway *gatewayv1.Gateway) []ingress.Access {
	infrastructure := map[string]string{}
	for key, value := range ptr.Deref(gateway.Spec.Infrastructure, gatewayv1.GatewayInfrastructure{}).Annotations {
		infrastructure[string(key)] = string(value)
	}
	return []ingress.Access{ingress.ReadAccess(gateway.Annotations), ingress.ReadAccess(infrastructure)}
}

// AccessRule is what one object's access annotations ask.
type AccessRule struct {
	Object objectref.Ref
	Access ingress.Access
}

// AccessRules lists those of Berth's Gateways and ListenerSets, and of the routes that name them, in no order.
func (r Result) AccessRules() (rules []AccessRule) {
	if r.verdicts == nil {
		return nil
	}
	for key, p := range r.verdicts.parents {
		for _, access := range p.access {
			rules = append(rules, AccessRule{Object: key, Access: access})
		}
	}
	for _, each := range r.verdicts.routes {
		if len(each.attachments) > 0 && each.access != nil {
			rules = append(rules, AccessRule{Object: each.key, Access: *each.access})
		}
	}
	return slices.DeleteFunc(rules, func(rule AccessRule) bool { return !rule.Access.Restricts() })
}

// guard is what the access annotations of a route and of the objects above it add up to. A client must pass them all.
type guard struct {
	filters []routing.Filter
	// kinds are those of the objects that have ranges.
	kinds []string
	// refusal closes the route.
	refusal *fault.Fault
}

// guardOf takes the Gateway or ListenerSet that the route attaches to.
func guardOf(r *route, s *served, p *parent) guard {
	if r.access == nil {
		r.access = new(ingress.ReadAccess(r.object.GetAnnotations()))
	}
	var g guard
	g.add(r.key.Kind, *r.access)
	if p.set != nil {
		g.add(objectref.ListenerSet, p.access...)
	}
	g.add(objectref.Gateway, s.access...)
	g.add(berthv1.KindLoadBalancerClaim, s.target.Access)
	return g
}

func (g *guard) add(kind string, all ...ingress.Access) {
	for _, access := range all {
		if access.Fault != nil {
			g.refusal = cmp.Or(g.refusal, fault.New(gatewayv1.RouteReasonUnsupportedValue, "the %s's %w", kind, access.Fault))
		} else if access.Ranges != nil {
			g.filters, g.kinds = append(g.filters, routing.Filter{SourceRanges: access.Ranges}), append(g.kinds, kind)
		}
	}
}

// applyGuard puts the access rules before each entry's own filters, or closes every entry.
func (r *rules) applyGuard(g guard) {
	if g.refusal != nil {
		r.invalid, r.sound = g.refusal, 0
	}
	for i := range r.entries {
		each := &r.entries[i]
		if g.refusal != nil {
			each.Backends, each.Filters = nil, nil
		} else if len(g.filters) > 0 && len(each.Backends)+len(each.Filters) > 0 {
			each.Filters = slices.Concat(g.filters, each.Filters)
		}
	}
}

// widened turns an unusable match into one that takes every request that it may be meant for, and ranks no lower.
func widened(match gatewayv1.HTTPRouteMatch) (routing.PathMatch, routing.Conditions) {
	path, when, _ := readMatch(match)
	if path.Type == "" {
		start := ingress.CertainStart(ptr.Deref(ptr.Deref(match.Path, gatewayv1.HTTPPathMatch{}).Value, "/"))
		path = routing.PathMatch{Type: routing.PathWholeRegex, Value: "(?is)" + regexp.QuoteMeta(start) + ".*"}
	}
	for _, list := range [][]routing.ValueMatch{when.Headers, when.Query} {
		for i := range list {
			list[i].Value, list[i].Regex = "(?s).*", true
		}
	}
	return path, when
}

// acceptance is the message of a route's Accepted condition. It says what became of the route's annotations.
func acceptance(r *route, a *attachment) string {
	message := "the route is attached"
	if a.refusal == nil && len(a.listeners) > 0 {
		if kinds := guardOf(r, a.served, a.listeners[0].parent).kinds; len(kinds) > 0 {
			message += fmt.Sprintf("; it admits only the clients in annotation %s of the %s",
				berthv1.AnnotationSourceRanges, strings.Join(slices.Compact(kinds), " and of the "))
		}
	}
	ignored := ingress.RouteAnnotations(r.object.GetAnnotations())
	delete(ignored, berthv1.AnnotationSourceRanges)
	delete(ignored, berthv1.AnnotationShareHostsWith)
	if len(ignored) > 0 {
		message += "; these annotations have no effect on it: " + strings.Join(slices.Sorted(maps.Keys(ignored)), ", ")
	}
	return message
}
