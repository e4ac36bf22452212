package ingress

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/translate/nginx"
)

// parsePath normalises a path, so that two that match the same requests are equal.
func parsePath(path networkingv1.HTTPIngressPath) (routing.PathMatch, *problem) {
	value := cmp.Or(path.Path, "/")
	if value[0] != '/' {
		return routing.PathMatch{}, problemf(ReasonInvalidPath, "path %.300q is not absolute; begin it with /", value)
	}
	if routing.ResolveDots(value) != value || strings.ContainsAny(value, "?#") {
		return routing.PathMatch{}, problemf(ReasonInvalidPath,
			`path %.300q can match no request; remove any "." or ".." segment, query or fragment`, value)
	}
	pathType := networkingv1.PathTypeImplementationSpecific
	if path.PathType != nil {
		pathType = cmp.Or(*path.PathType, pathType)
	}
	key := routing.PathKey(value)
	switch pathType {
	case networkingv1.PathTypeExact:
		return routing.PathMatch{Type: routing.PathExact, Value: key}, nil
	case networkingv1.PathTypePrefix, networkingv1.PathTypeImplementationSpecific:
		return routing.PathMatch{Type: routing.PathPrefix, Value: cmp.Or(strings.TrimRight(key, "/"), "/")}, nil
	}
	return routing.PathMatch{}, problemf(ReasonInvalidPath,
		"path %.300q has the unknown pathType %.64q; use Exact, Prefix or ImplementationSpecific", value, pathType)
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
func (b *builder) pathOf(route routing.Route, path networkingv1.HTTPIngressPath, o *options) (routing.PathMatch, *problem) {
	match, problem := parsePath(path)
	written := cmp.Or(path.Path, "/")
	operators := nginx.HasOperator(written)
	regex := o.nginx.Regex || b.site(route.Host, route.Owner).regex || operators && o.nginx.Rewrites(written)
	loose := ptr.Deref(path.PathType, networkingv1.PathTypeImplementationSpecific) == networkingv1.PathTypeImplementationSpecific
	switch {
	case o.replacePrefix != nil || written[0] != '/' || isSolver(match) && !operators:
	case regex && written == "/":
		match = routing.PathMatch{Type: routing.PathPrefix, Value: "/"}
	case regex:
		if _, err := routing.CompilePath(written); err != nil {
			return routing.PathMatch{Type: routing.PathRegex}, problemf(ReasonInvalidPath, "path %.300q is not served: %v", written, err)
		}
		match, problem = routing.PathMatch{Type: routing.PathRegex, Value: written}, nil
	case b.target.Frontend.IngressNginx && match.Type == routing.PathPrefix && written != "/" && (loose || strings.HasSuffix(written, "/")):
		match = routing.PathMatch{Type: routing.PathBegins, Value: routing.PathKey(written)}
	}
	if problem != nil {
		return match, problem
	}
	return match, b.checkOutranks(route, match)
}

// closeInstead closes all that a guarded expression might match, if it does not compile or would outrank another team's path.
// Left out, its requests would reach a broader route that has no guard.
func (b *builder) closeInstead(ingress *networkingv1.Ingress, route routing.Route, path networkingv1.HTTPIngressPath, o *options, cause *problem) *problem {
	if route.Path.Type != routing.PathRegex || !o.closed && !slices.ContainsFunc(o.nginx.Filters(b.place(route, o)), routing.Filter.Guards) {
		return cause
	}
	end := strings.IndexAny(path.Path+"(", `()[{.*+?|^$\`)
	if end < len(path.Path) && strings.ContainsAny(path.Path[end:end+1], "*?{") {
		end--
	}
	if strings.Contains(path.Path, "|/") {
		end = 1
	}
	start := strings.ToValidUTF8(path.Path[:min(max(end, 1), 256)], "")
	// The empty groups give it the rank of the expression, which goes by length.
	route.Path.Value = regexp.QuoteMeta(start) + strings.Repeat("(?:)", (min(len(path.Path), 512)-len(start)+3)/4)
	for b.checkOutranks(route, route.Path) != nil {
		shorter, padded := strings.CutSuffix(route.Path.Value, "(?:)")
		if !padded {
			return cause
		}
		route.Path.Value = shorter
	}
	b.addRoute(ingress, route, path, &options{closed: true})
	return closing(problemf(cause.reason, "%s; since it has an access rule, paths that begin with %q are closed meanwhile", cause.message, start))
}

// checkOutranks keeps "the oldest wins" between teams. The longest expression is tried first, so padding one would take any path.
func (b *builder) checkOutranks(route routing.Route, match routing.PathMatch) *problem {
	sites := b.sites[route.Host]
	if len(sites) < 2 || match.Type == routing.PathExact {
		return nil
	}
	start := literalStart(match)
	for _, namespace := range slices.Sorted(maps.Keys(sites)) {
		for _, older := range sites[namespace].rules {
			theirs := older.match
			if namespace == route.Owner || theirs == match || theirs.Value == "" || theirs.Type == routing.PathExact ||
				theirs.Type == routing.PathPrefix && match.Type == routing.PathPrefix || len(match.Value) < len(theirs.Value) {
				continue
			}
			// With the slash, since /a/ would leave /a nothing but itself.
			if strings.HasPrefix(older.start+"/", start) {
				return problemf(ReasonPathConflict, "path %.300q could take the requests of path %.300q of the older %s; begin it with a path of its own",
					match.Value, theirs.Value, sourceOf(older.ingress))
			}
		}
	}
	return nil
}

// literalStart is what every path that matches begins with, in lower case.
func literalStart(match routing.PathMatch) string {
	start := match.Value
	if match.Type == routing.PathRegex {
		start = ""
		if expression, err := routing.CompilePattern(match.Value); err == nil {
			start, _ = expression.LiteralPrefix()
		}
	}
	return strings.ToLower(start)
}
