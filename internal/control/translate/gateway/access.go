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

// This file applies access annotations, such as berth.dev/source-ranges, to Gateway API routes. A route gets its own
// access rule, and those of its ListenerSet, its Gateway and its claim. An entry is the table route for one match of one
// rule.

// gatewayAccess reads the access annotations of a Gateway, and those under its spec.infrastructure.
func gatewayAccess(gateway *gatewayv1.Gateway) []ingress.Access {
	infrastructure := map[string]string{}
	for key, value := range ptr.Deref(gateway.Spec.Infrastructure, gatewayv1.GatewayInfrastructure{}).Annotations {
		infrastructure[string(key)] = string(value)
	}
	return []ingress.Access{ingress.ReadAccess(gateway.Annotations), ingress.ReadAccess(infrastructure)}
}

// AccessRule is the access annotations of one object.
type AccessRule struct {
	Object objectref.Ref
	Access ingress.Access
}

// AccessRules returns the access rules of Berth's Gateways and ListenerSets, and of the routes that attach to them,
// in no particular order. `berth doctor` checks them.
func (r Result) AccessRules() (rules []AccessRule) {
	if r.state == nil {
		return nil
	}
	for key, p := range r.state.parents {
		for _, access := range p.access {
			rules = append(rules, AccessRule{Object: key, Access: access})
		}
	}
	for _, each := range r.state.routes {
		if len(each.attachments) > 0 && each.access != nil {
			rules = append(rules, AccessRule{Object: each.key, Access: *each.access})
		}
	}
	return slices.DeleteFunc(rules, func(rule AccessRule) bool { return !rule.Access.Restricts() })
}

// accessRules combines the access annotations of a route, its ListenerSet, its Gateway and its claim.
// A client must pass all of them.
type accessRules struct {
	// filters has one filter for each annotation with source ranges.
	filters []routing.Filter
	// kinds has the kind of the object that each filter comes from.
	kinds []string
	// refusal is set if an annotation cannot be applied. The whole route is then closed.
	refusal *fault.Fault
}

// accessRulesOf returns the access rules for a route that attaches to a parent. The parent is the given Gateway, or one
// of that Gateway's ListenerSets.
func accessRulesOf(r *route, g *gatewayState, p *parent) accessRules {
	if r.access == nil {
		r.access = new(ingress.ReadAccess(r.object.GetAnnotations()))
	}
	var rules accessRules
	rules.add(r.key.Kind, *r.access)
	if p.listenerSet != nil {
		rules.add(objectref.ListenerSet, p.access...)
	}
	rules.add(objectref.Gateway, g.access...)
	rules.add(berthv1.KindLoadBalancerClaim, g.target.Access)
	return rules
}

// add adds the access annotations of one object of the given kind.
func (a *accessRules) add(kind string, all ...ingress.Access) {
	for _, access := range all {
		if access.Fault != nil {
			a.refusal = cmp.Or(a.refusal, fault.New(gatewayv1.RouteReasonUnsupportedValue, "the %s's %w", kind, access.Fault))
		} else if access.Ranges != nil {
			a.filters = append(a.filters, routing.Filter{SourceRanges: access.Ranges})
			a.kinds = append(a.kinds, kind)
		}
	}
}

// applyAccessRules puts the access filters before each entry's own filters. If an access rule cannot be applied,
// it closes every entry instead.
func (r *ruleSet) applyAccessRules(access accessRules) {
	if access.refusal != nil {
		r.invalid = access.refusal
		r.validEntries = 0
	}
	for i := range r.entries {
		each := &r.entries[i]
		alreadyClosed := len(each.Backends) == 0 && len(each.Filters) == 0
		if access.refusal != nil {
			each.Backends, each.Filters = nil, nil
		} else if len(access.filters) > 0 && !alreadyClosed {
			each.Filters = slices.Concat(access.filters, each.Filters)
		}
	}
}

// widenMatch turns an invalid match into a valid match that takes every request which its author may have meant. The
// caller closes that match, so that none of those requests bypasses the route's access rule.
// An invalid path is cut back to its literal prefix, and headers and query parameters accept any value. They are not
// removed, because a match with fewer conditions would have lower precedence than the original.
func widenMatch(match gatewayv1.HTTPRouteMatch) (routing.PathMatch, routing.Conditions) {
	path, when, _ := readMatch(match)
	if path.Type == "" {
		start := ingress.LiteralPrefix(ptr.Deref(ptr.Deref(match.Path, gatewayv1.HTTPPathMatch{}).Value, "/"))
		// (?i) ignores case, and (?s) lets the dot match a newline too.
		path = routing.PathMatch{Type: routing.PathWholeRegex, Value: "(?is)" + regexp.QuoteMeta(start) + ".*"}
	}
	for _, list := range [][]routing.ValueMatch{when.Headers, when.Query} {
		for i := range list {
			list[i].Value, list[i].Regex = "(?s).*", true
		}
	}
	return path, when
}

// acceptedMessage returns the message for a route's true Accepted condition.
// The message tells which source ranges apply to the route, and which of its annotations have no effect.
func acceptedMessage(r *route, a *attachment) string {
	message := "the route is attached"
	if a.refusal == nil && len(a.listeners) > 0 {
		if kinds := accessRulesOf(r, a.gateway, a.listeners[0].parent).kinds; len(kinds) > 0 {
			message += fmt.Sprintf("; it admits only the clients in annotation %s of the %s",
				berthv1.AnnotationSourceRanges, strings.Join(slices.Compact(kinds), " and of the "))
		}
	}
	ignored := ingress.RouteAnnotations(r.object.GetAnnotations())
	delete(ignored, berthv1.AnnotationSourceRanges)
	delete(ignored, berthv1.AnnotationShareHostsWith)
	if len(ignored) > 0 {
		named, more := firstFew(slices.Sorted(maps.Keys(ignored)))
		message += "; these annotations have no effect on the route: " + strings.Join(named, ", ") + more
	}
	return message
}
