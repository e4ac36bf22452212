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

// This file turns the path of an Ingress's rule into a route's match. "Compatibility" is the claim's setting
// compatibility: IngressNginx, under which paths match as they do in ingress-nginx.

// rootPrefix returns the match for every path.
func rootPrefix() routing.PathMatch {
	return routing.PathMatch{Type: routing.PathPrefix, Value: "/"}
}

// parsePath returns a path's match by Kubernetes's rules, and ignores annotations.
// It normalises the path, so that two paths that match the same requests give equal results.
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

// isACMESolver reports whether a path is under /.well-known/acme-challenge/, where cert-manager answers a CA's challenges.
func isACMESolver(path routing.PathMatch) bool {
	return path.Type != routing.PathRegex && strings.HasPrefix(path.Value+"/", routing.SolverPaths)
}

// pathMatch returns how a rule's path is matched. It starts from parsePath's result.
// Annotations can make the path a regular expression, and compatibility with ingress-nginx can make it a plain string prefix.
func (b *builder) pathMatch(route routing.Route, path networkingv1.HTTPIngressPath, o *options) (routing.PathMatch, *fault.Fault) {
	match, problem := parsePath(path)
	written := cmp.Or(path.Path, "/")
	hasOperator := annotations.HasRegexOperator(written)
	isRegex := o.nginx.Regex || b.scope(route.Host, route.Owner).allRegex || hasOperator && o.nginx.Rewrites(written)
	isPlainSolver := isACMESolver(match) && !hasOperator
	// Three kinds of path keep Kubernetes's rules: a path with replace-prefix, which needs a plain path; a path that is
	// not absolute, which keeps its fault; and the plain path of an ACME challenge.
	if o.berth.ReplacePrefix != nil || written[0] != '/' || isPlainSolver {
		return match, problem
	}
	if isRegex {
		if written == "/" {
			// As a regular expression, / matches every path, just as the prefix does.
			return rootPrefix(), problem
		}
		if err := routing.CheckAnchored(written); err != nil {
			return routing.PathMatch{Type: routing.PathRegex}, fault.New(ReasonInvalidPath, "path %.300q is not served: %w", written, err)
		}
		return routing.PathMatch{Type: routing.PathRegex, Value: written}, nil
	}
	// In ingress-nginx, an ImplementationSpecific /a also matches /abc, and a path /a/ does not match /a.
	pathType := ptr.Deref(path.PathType, networkingv1.PathTypeImplementationSpecific)
	isStringPrefixInNginx := pathType == networkingv1.PathTypeImplementationSpecific || strings.HasSuffix(written, "/")
	if b.target.Frontend.IngressNginx && isStringPrefixInNginx && match.Type == routing.PathPrefix && written != "/" {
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
	return slices.DeleteFunc(all, func(service *networkingv1.IngressServiceBackend) bool { return service == nil })
}
