package ingress

import (
	"cmp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/routing"
)

// parsePath normalises a path, so that two that match the same requests are equal.
func parsePath(path networkingv1.HTTPIngressPath) (routing.PathMatch, *fault.Fault) {
	value := cmp.Or(path.Path, "/")
	if value[0] != '/' {
		return routing.PathMatch{}, fault.New(ReasonInvalidPath, "path %.300q is not absolute", value).WithRemedy("begin it with /")
	}
	if routing.ResolveDots(value) != value || strings.ContainsAny(value, "?#") {
		return routing.PathMatch{}, fault.New(ReasonInvalidPath, "path %.300q can match no request", value).
			WithRemedy(`remove any "." or ".." segment, query or fragment`)
	}
	pathType := cmp.Or(ptr.Deref(path.PathType, ""), networkingv1.PathTypeImplementationSpecific)
	key := routing.PathKey(value)
	switch pathType {
	case networkingv1.PathTypeExact:
		return routing.PathMatch{Type: routing.PathExact, Value: key}, nil
	case networkingv1.PathTypePrefix, networkingv1.PathTypeImplementationSpecific:
		return routing.PathMatch{Type: routing.PathPrefix, Value: cmp.Or(strings.TrimRight(key, "/"), "/")}, nil
	}
	return routing.PathMatch{}, fault.New(ReasonInvalidPath, "path %.300q has the unknown pathType %.64q", value, pathType).
		WithRemedy("use Exact, Prefix or ImplementationSpecific")
}

func pathsOf(rule networkingv1.IngressRule) []networkingv1.HTTPIngressPath {
	if rule.HTTP == nil {
		return nil
	}
	return rule.HTTP.Paths
}

func isSolver(path routing.PathMatch) bool {
	return path.Type != routing.PathRegex && strings.HasPrefix(path.Value+"/", routing.SolverPaths)
}

// pathOf is how a rule's path is matched, which annotations and compatibility can change.
func (b *builder) pathOf(route routing.Route, path networkingv1.HTTPIngressPath, o *options) (routing.PathMatch, *fault.Fault) {
	match, problem := parsePath(path)
	written := cmp.Or(path.Path, "/")
	operators := annotations.HasOperator(written)
	regex := o.nginx.Regex || b.site(route.Host, route.Owner).regex || operators && o.nginx.Rewrites(written)
	loose := ptr.Deref(path.PathType, networkingv1.PathTypeImplementationSpecific) == networkingv1.PathTypeImplementationSpecific
	switch {
	case o.own.ReplacePrefix != nil || written[0] != '/' || isSolver(match) && !operators:
	case regex && written == "/":
		match = routing.PathMatch{Type: routing.PathPrefix, Value: "/"}
	case regex:
		if err := routing.CheckAnchored(written); err != nil {
			return routing.PathMatch{Type: routing.PathRegex}, fault.New(ReasonInvalidPath, "path %.300q is not served: %w", written, err)
		}
		match, problem = routing.PathMatch{Type: routing.PathRegex, Value: written}, nil
	case b.target.Frontend.IngressNginx && match.Type == routing.PathPrefix && written != "/" && (loose || strings.HasSuffix(written, "/")):
		match = routing.PathMatch{Type: routing.PathBegins, Value: routing.PathKey(written)}
	}
	return match, problem
}

// ServicesOf lists the Service backends of an Ingress's default backend and paths.
func ServicesOf(ingress *networkingv1.Ingress) []*networkingv1.IngressServiceBackend {
	var all []*networkingv1.IngressServiceBackend
	if ingress.Spec.DefaultBackend != nil {
		all = append(all, ingress.Spec.DefaultBackend.Service)
	}
	for _, rule := range ingress.Spec.Rules {
		for _, path := range pathsOf(rule) {
			all = append(all, path.Backend.Service)
		}
	}
	return slices.DeleteFunc(all, func(to *networkingv1.IngressServiceBackend) bool { return to == nil })
}
