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

// route is any of the five kinds.
type route struct {
	key       objectref.Ref
	object    metav1.Object
	parents   []gatewayv1.ParentReference
	hostnames []gatewayv1.Hostname
	stored    []gatewayv1.RouteParentStatus
	// rules are in the shape of HTTPRoute's, which holds the others'.
	rules func() []gatewayv1.HTTPRouteRule
	// copied gives a copy of the object, and the place of its status.
	copied func() (metav1.Object, *gatewayv1.RouteStatus)

	// access is read from the annotations when it is first needed.
	access *ingress.Access
	// attachments are for the parents that are Berth's.
	attachments []*attachment
}

func routesOf(objects Objects) []*route {
	var all []*route
	add := func(kind string, object metav1.Object, spec gatewayv1.CommonRouteSpec, status gatewayv1.RouteStatus, r route) {
		r.key, r.object, r.stored = objectref.Of(kind, object), object, status.Parents
		if object.GetDeletionTimestamp() == nil {
			r.parents = spec.ParentRefs
		}
		all = append(all, &r)
	}
	for _, each := range objects.HTTPRoutes {
		add(objectref.HTTPRoute, each, each.Spec.CommonRouteSpec, each.Status.RouteStatus, route{
			hostnames: each.Spec.Hostnames,
			rules: func() []gatewayv1.HTTPRouteRule {
				if each.Spec.Rules == nil { // The API server's default.
					return []gatewayv1.HTTPRouteRule{{}}
				}
				return each.Spec.Rules
			},
			copied: func() (metav1.Object, *gatewayv1.RouteStatus) { c := each.DeepCopy(); return c, &c.Status.RouteStatus },
		})
	}
	for _, each := range objects.GRPCRoutes {
		add(objectref.GRPCRoute, each, each.Spec.CommonRouteSpec, each.Status.RouteStatus, route{
			hostnames: each.Spec.Hostnames,
			rules:     func() []gatewayv1.HTTPRouteRule { return converted(each.Spec.Rules, grpcRule) },
			copied:    func() (metav1.Object, *gatewayv1.RouteStatus) { c := each.DeepCopy(); return c, &c.Status.RouteStatus },
		})
	}
	for _, each := range objects.TLSRoutes {
		add(objectref.TLSRoute, each, each.Spec.CommonRouteSpec, each.Status.RouteStatus, route{
			hostnames: each.Spec.Hostnames,
			rules: func() []gatewayv1.HTTPRouteRule {
				return converted(each.Spec.Rules, func(rule gatewayv1.TLSRouteRule) gatewayv1.HTTPRouteRule { return streamRule(rule.BackendRefs) })
			},
			copied: func() (metav1.Object, *gatewayv1.RouteStatus) { c := each.DeepCopy(); return c, &c.Status.RouteStatus },
		})
	}
	for _, each := range objects.TCPRoutes {
		add(objectref.TCPRoute, each, each.Spec.CommonRouteSpec, each.Status.RouteStatus, route{
			rules: func() []gatewayv1.HTTPRouteRule {
				return converted(each.Spec.Rules, func(rule gatewayv1.TCPRouteRule) gatewayv1.HTTPRouteRule { return streamRule(rule.BackendRefs) })
			},
			copied: func() (metav1.Object, *gatewayv1.RouteStatus) { c := each.DeepCopy(); return c, &c.Status.RouteStatus },
		})
	}
	for _, each := range objects.UDPRoutes {
		add(objectref.UDPRoute, each, each.Spec.CommonRouteSpec, each.Status.RouteStatus, route{
			rules: func() []gatewayv1.HTTPRouteRule {
				return converted(each.Spec.Rules, func(rule gatewayv1.UDPRouteRule) gatewayv1.HTTPRouteRule { return streamRule(rule.BackendRefs) })
			},
			copied: func() (metav1.Object, *gatewayv1.RouteStatus) { c := each.DeepCopy(); return c, &c.Status.RouteStatus },
		})
	}
	slices.SortStableFunc(all, func(x, y *route) int { return byAge(x.object, y.object) })
	return all
}

func converted[From, To any](list []From, convert func(From) To) []To {
	var result []To
	for _, each := range list {
		result = append(result, convert(each))
	}
	return result
}

func streamRule(refs []gatewayv1.BackendRef) gatewayv1.HTTPRouteRule {
	return gatewayv1.HTTPRouteRule{BackendRefs: converted(refs, func(ref gatewayv1.BackendRef) gatewayv1.HTTPBackendRef {
		return gatewayv1.HTTPBackendRef{BackendRef: ref}
	})}
}

func grpcRule(rule gatewayv1.GRPCRouteRule) gatewayv1.HTTPRouteRule {
	return gatewayv1.HTTPRouteRule{
		Name: rule.Name, Matches: converted(rule.Matches, grpcMatch), Filters: converted(rule.Filters, grpcFilter), SessionPersistence: rule.SessionPersistence,
		BackendRefs: converted(rule.BackendRefs, func(ref gatewayv1.GRPCBackendRef) gatewayv1.HTTPBackendRef {
			return gatewayv1.HTTPBackendRef{BackendRef: ref.BackendRef, Filters: converted(ref.Filters, grpcFilter)}
		}),
	}
}

func grpcFilter(f gatewayv1.GRPCRouteFilter) gatewayv1.HTTPRouteFilter {
	return gatewayv1.HTTPRouteFilter{
		Type: gatewayv1.HTTPRouteFilterType(f.Type), RequestHeaderModifier: f.RequestHeaderModifier, ResponseHeaderModifier: f.ResponseHeaderModifier,
		RequestMirror: f.RequestMirror, ExtensionRef: f.ExtensionRef,
	}
}

// grpcMatch goes by the path, which is /SERVICE/METHOD.
func grpcMatch(match gatewayv1.GRPCRouteMatch) gatewayv1.HTTPRouteMatch {
	result := gatewayv1.HTTPRouteMatch{Headers: converted(match.Headers, func(header gatewayv1.GRPCHeaderMatch) gatewayv1.HTTPHeaderMatch {
		return gatewayv1.HTTPHeaderMatch{Type: (*gatewayv1.HeaderMatchType)(header.Type), Name: gatewayv1.HTTPHeaderName(header.Name), Value: header.Value}
	})}
	if match.Method == nil {
		return result
	}
	service, method := ptr.Deref(match.Method.Service, ""), ptr.Deref(match.Method.Method, "")
	exact := ptr.Deref(match.Method.Type, gatewayv1.GRPCMethodMatchExact) == gatewayv1.GRPCMethodMatchExact
	if exact { // A full name may be written with a dot before it, which no path has.
		service = strings.TrimPrefix(service, ".")
	}
	orAny := func(pattern string) string {
		switch {
		case pattern == "":
			return "[^/]+"
		case exact:
			return regexp.QuoteMeta(pattern)
		}
		// Inside the path an anchor could never hold.
		if pattern = strings.TrimPrefix(pattern, "^"); !strings.HasSuffix(pattern, `\$`) {
			pattern = strings.TrimSuffix(pattern, "$")
		}
		return "(?:" + pattern + ")"
	}
	kind, path := gatewayv1.PathMatchRegularExpression, "/"+orAny(service)+"/"+orAny(method)
	switch {
	case !exact:
	case service != "" && method != "":
		kind, path = gatewayv1.PathMatchExact, "/"+service+"/"+method
	case method == "":
		kind, path = gatewayv1.PathMatchPathPrefix, "/"+service
	}
	result.Path = &gatewayv1.HTTPPathMatch{Type: &kind, Value: &path}
	return result
}
