package gateway

import (
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// This file converts the five kinds of Gateway API route to one form, so that the rest of the package handles only
// HTTPRoute rules.

// route is an HTTPRoute, GRPCRoute, TLSRoute, TCPRoute or UDPRoute in one common form.
type route struct {
	key    objectref.Ref
	object metav1.Object
	// parents is empty for a route that is being deleted.
	parents   []gatewayv1.ParentReference
	hostnames []gatewayv1.Hostname
	// storedParents is the route's stored status.parents.
	storedParents []gatewayv1.RouteParentStatus
	// rules returns the route's rules as HTTPRoute rules, which can express the rules of every other kind.
	rules func() []gatewayv1.HTTPRouteRule
	// deepCopy returns a copy of the object, and a pointer to the copy's status.
	deepCopy func() (metav1.Object, *gatewayv1.RouteStatus)

	// access has the route's access annotations. It is nil until accessRulesOf first reads them.
	access *ingress.Access
	// attachments has one entry for each parentRef that names one of Berth's Gateways or ListenerSets.
	attachments []*attachment
}

// routesOf converts the routes of all kinds to the common form, and sorts them oldest first.
func routesOf(objects Objects) []*route {
	var all []*route
	// add takes a route whose kind-specific fields are set, and fills in the others.
	add := func(kind string, object metav1.Object, spec gatewayv1.CommonRouteSpec, status gatewayv1.RouteStatus, r route) {
		r.key = objectref.Of(kind, object)
		r.object = object
		r.storedParents = status.Parents
		if object.GetDeletionTimestamp() == nil {
			r.parents = spec.ParentRefs
		}
		all = append(all, &r)
	}
	for _, each := range objects.HTTPRoutes {
		add(objectref.HTTPRoute, each, each.Spec.CommonRouteSpec, each.Status.RouteStatus, route{
			hostnames: each.Spec.Hostnames,
			rules: func() []gatewayv1.HTTPRouteRule {
				if each.Spec.Rules == nil { // An API server would default this to one rule that matches every request.
					return []gatewayv1.HTTPRouteRule{{}}
				}
				return each.Spec.Rules
			},
			deepCopy: func() (metav1.Object, *gatewayv1.RouteStatus) {
				copied := each.DeepCopy()
				return copied, &copied.Status.RouteStatus
			},
		})
	}
	for _, each := range objects.GRPCRoutes {
		add(objectref.GRPCRoute, each, each.Spec.CommonRouteSpec, each.Status.RouteStatus, route{
			hostnames: each.Spec.Hostnames,
			rules:     func() []gatewayv1.HTTPRouteRule { return mapSlice(each.Spec.Rules, grpcRule) },
			deepCopy: func() (metav1.Object, *gatewayv1.RouteStatus) {
				copied := each.DeepCopy()
				return copied, &copied.Status.RouteStatus
			},
		})
	}
	for _, each := range objects.TLSRoutes {
		add(objectref.TLSRoute, each, each.Spec.CommonRouteSpec, each.Status.RouteStatus, route{
			hostnames: each.Spec.Hostnames,
			rules:     func() []gatewayv1.HTTPRouteRule { return mapSlice(each.Spec.Rules, tlsRule) },
			deepCopy: func() (metav1.Object, *gatewayv1.RouteStatus) {
				copied := each.DeepCopy()
				return copied, &copied.Status.RouteStatus
			},
		})
	}
	for _, each := range objects.TCPRoutes {
		add(objectref.TCPRoute, each, each.Spec.CommonRouteSpec, each.Status.RouteStatus, route{
			rules: func() []gatewayv1.HTTPRouteRule { return mapSlice(each.Spec.Rules, tcpRule) },
			deepCopy: func() (metav1.Object, *gatewayv1.RouteStatus) {
				copied := each.DeepCopy()
				return copied, &copied.Status.RouteStatus
			},
		})
	}
	for _, each := range objects.UDPRoutes {
		add(objectref.UDPRoute, each, each.Spec.CommonRouteSpec, each.Status.RouteStatus, route{
			rules: func() []gatewayv1.HTTPRouteRule { return mapSlice(each.Spec.Rules, udpRule) },
			deepCopy: func() (metav1.Object, *gatewayv1.RouteStatus) {
				copied := each.DeepCopy()
				return copied, &copied.Status.RouteStatus
			},
		})
	}
	slices.SortStableFunc(all, func(x, y *route) int { return byAge(x.object, y.object) })
	return all
}

// mapSlice converts each item of a list. It returns nil for an empty list.
func mapSlice[From, To any](list []From, convert func(From) To) []To {
	var result []To
	for _, each := range list {
		result = append(result, convert(each))
	}
	return result
}

func tlsRule(rule gatewayv1.TLSRouteRule) gatewayv1.HTTPRouteRule {
	return streamRule(rule.BackendRefs)
}

func tcpRule(rule gatewayv1.TCPRouteRule) gatewayv1.HTTPRouteRule {
	return streamRule(rule.BackendRefs)
}

func udpRule(rule gatewayv1.UDPRouteRule) gatewayv1.HTTPRouteRule {
	return streamRule(rule.BackendRefs)
}

// streamRule returns an HTTPRoute rule that has only backends, as the rules of TLSRoutes, TCPRoutes and UDPRoutes do.
func streamRule(refs []gatewayv1.BackendRef) gatewayv1.HTTPRouteRule {
	return gatewayv1.HTTPRouteRule{BackendRefs: mapSlice(refs, func(ref gatewayv1.BackendRef) gatewayv1.HTTPBackendRef {
		return gatewayv1.HTTPBackendRef{BackendRef: ref}
	})}
}

// grpcRule converts a GRPCRoute's rule to the equivalent HTTPRoute rule.
func grpcRule(rule gatewayv1.GRPCRouteRule) gatewayv1.HTTPRouteRule {
	return gatewayv1.HTTPRouteRule{
		Name:               rule.Name,
		Matches:            mapSlice(rule.Matches, grpcMatch),
		Filters:            mapSlice(rule.Filters, grpcFilter),
		SessionPersistence: rule.SessionPersistence,
		BackendRefs: mapSlice(rule.BackendRefs, func(ref gatewayv1.GRPCBackendRef) gatewayv1.HTTPBackendRef {
			return gatewayv1.HTTPBackendRef{BackendRef: ref.BackendRef, Filters: mapSlice(ref.Filters, grpcFilter)}
		}),
	}
}

func grpcFilter(f gatewayv1.GRPCRouteFilter) gatewayv1.HTTPRouteFilter {
	return gatewayv1.HTTPRouteFilter{
		Type:                   gatewayv1.HTTPRouteFilterType(f.Type),
		RequestHeaderModifier:  f.RequestHeaderModifier,
		ResponseHeaderModifier: f.ResponseHeaderModifier,
		RequestMirror:          f.RequestMirror,
		ExtensionRef:           f.ExtensionRef,
	}
}

func grpcHeader(header gatewayv1.GRPCHeaderMatch) gatewayv1.HTTPHeaderMatch {
	return gatewayv1.HTTPHeaderMatch{
		Type:  (*gatewayv1.HeaderMatchType)(header.Type),
		Name:  gatewayv1.HTTPHeaderName(header.Name),
		Value: header.Value,
	}
}

// grpcMatch converts a GRPCRoute's match to an HTTPRoute match.
// A match on the service and method becomes a match on the path, because the path of a gRPC request is /SERVICE/METHOD.
func grpcMatch(match gatewayv1.GRPCRouteMatch) gatewayv1.HTTPRouteMatch {
	result := gatewayv1.HTTPRouteMatch{Headers: mapSlice(match.Headers, grpcHeader)}
	if match.Method == nil {
		return result
	}
	service := ptr.Deref(match.Method.Service, "")
	method := ptr.Deref(match.Method.Method, "")
	exact := ptr.Deref(match.Method.Type, gatewayv1.GRPCMethodMatchExact) == gatewayv1.GRPCMethodMatchExact
	if exact {
		// A fully qualified service name may start with a dot, but the path never has that dot.
		service = strings.TrimPrefix(service, ".")
	}
	var kind gatewayv1.PathMatchType
	var path string
	switch {
	case exact && service != "" && method != "":
		kind = gatewayv1.PathMatchExact
		path = "/" + service + "/" + method
	case exact && method == "":
		kind = gatewayv1.PathMatchPathPrefix
		path = "/" + service
	default:
		kind = gatewayv1.PathMatchRegularExpression
		path = "/" + grpcSegmentPattern(service, exact) + "/" + grpcSegmentPattern(method, exact)
	}
	result.Path = &gatewayv1.HTTPPathMatch{Type: &kind, Value: &path}
	return result
}

// grpcSegmentPattern returns the regular expression for the service or the method in a gRPC path.
// An empty value matches any segment.
func grpcSegmentPattern(value string, exact bool) string {
	switch {
	case value == "":
		return "[^/]+"
	case exact:
		return regexp.QuoteMeta(value)
	}
	// The value becomes part of a longer expression, where its anchors could never match.
	value = strings.TrimPrefix(value, "^")
	if !strings.HasSuffix(value, `\$`) {
		value = strings.TrimSuffix(value, "$")
	}
	return "(?:" + value + ")"
}
