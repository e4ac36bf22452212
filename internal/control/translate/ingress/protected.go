package ingress

import (
	"regexp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/routing"
)

// A path is protected if it has an access rule. The requests that a protected path may be meant for must never reach a route
// that lacks the rule. That could happen if the path is invalid, is matched literally by mistake, or loses a conflict.
// In each of those cases, this file closes the routes for those requests.

// ReasonGuardedPathClosed is the reason of the fault for a protected path that is not served as its author may have meant.
const ReasonGuardedPathClosed = "GuardedPathClosed"

// isProtected reports whether a route would have an access rule. A rule that cannot be applied counts too.
func (b *builder) isProtected(route routing.Route, o *options) bool {
	if o.closed || b.scope(route.Host, route.Owner).closedBy != nil {
		return true
	}
	return slices.ContainsFunc(o.nginx.Filters(b.routeContext(route, o)), routing.Filter.IsAccessRule)
}

// addPath adds the route for one path of a rule, and any closed route that is needed to protect the path.
// The given route must have its host, source and owner set. addPath sets the path.
func (b *builder) addPath(ingress *networkingv1.Ingress, route routing.Route, path networkingv1.HTTPIngressPath, o *options) {
	match, problem := b.pathMatch(route, path, o)
	route.Path = match
	if problem != nil {
		if b.isProtected(route, o) {
			problem = b.closeInvalidPath(ingress, route, path, problem)
		}
		b.report(ingress, problem)
		return
	}
	b.closeUnprotectedDuplicate(ingress, route, o)
	b.addRoute(ingress, route, path, o)

	if !mayBeMeantAsRegex(match, path.Path, o.nginx.RegexIntent) || !b.isProtected(route, o) {
		return
	}
	regex := path.Path
	if routing.CheckAnchored(regex) != nil {
		regex = coveringRegex(regex)
	}
	b.addClosedRegex(ingress, route, path, regex)
	b.report(ingress, fault.New(ReasonGuardedPathClosed, "path %.300q has an access rule and is read literally, "+
		"but may be meant as a regular expression, so the other paths that it would match are closed", path.Path).
		WithRemedy(`set annotation %suse-regex to "true" or "false"`, annotations.Prefix).Closing())
}

// mayBeMeantAsRegex reports whether a path is matched literally, though its author may expect it to match more as a regular expression.
func mayBeMeantAsRegex(match routing.PathMatch, written string, intent annotations.RegexIntent) bool {
	matchesEveryPath := match.Value == "/" && match.Type != routing.PathExact
	if match.Type == routing.PathRegex || matchesEveryPath || isACMESolver(match) {
		return false
	}
	return intent == annotations.RegexUnclear || intent == annotations.RegexUnstated && annotations.HasRegexOperator(written)
}

// closeInvalidPath closes every path that an invalid, protected path may be meant to match.
// It returns the path's fault, extended to say what is closed.
func (b *builder) closeInvalidPath(
	ingress *networkingv1.Ingress, route routing.Route, path networkingv1.HTTPIngressPath, problem *fault.Fault,
) *fault.Fault {
	b.addClosedRegex(ingress, route, path, coveringRegex(path.Path))
	reason := ReasonGuardedPathClosed
	if route.Path.Type == routing.PathRegex {
		reason = problem.Reason // The author clearly asked for a regular expression, and only its syntax is wrong.
	}
	return fault.New(reason, "%w", problem).
		WithRemedy("until then, paths that begin with %q are closed, because this path has an access rule", LiteralPrefix(path.Path)).Closing()
}

// addClosedRegex adds a route that answers 503 for a regular expression. If the host already has a route for
// that expression, the route stays, though closeUnprotectedDuplicate may close it.
func (b *builder) addClosedRegex(ingress *networkingv1.Ingress, route routing.Route, path networkingv1.HTTPIngressPath, regex string) {
	route.Path = routing.PathMatch{Type: routing.PathRegex, Value: regex}
	b.closeUnprotectedDuplicate(ingress, route, &options{closed: true})
	if _, taken := b.table.Routes[route.Key()]; !taken {
		b.addRoute(ingress, route, path, &options{closed: true})
	}
}

// closeUnprotectedDuplicate handles a protected route that has the same namespace, host and path as an older route with no access rule.
// The older route would win the conflict, and so get the protected route's requests. It is closed, and both Ingresses get a fault.
func (b *builder) closeUnprotectedDuplicate(ingress *networkingv1.Ingress, route routing.Route, o *options) {
	key := route.Key()
	older, taken := b.table.Routes[key]
	if !taken || older.Owner != route.Owner {
		return
	}
	olderIsOpen := len(older.Backends) > 0 && !slices.ContainsFunc(older.Filters, routing.Filter.IsAccessRule)
	if !olderIsOpen || !b.isProtected(route, o) {
		return
	}
	older.Backends, older.Filters = nil, nil
	b.table.Routes[key] = older

	origins := b.scope(route.Host, route.Owner).routes
	olderOrigin := origins[slices.IndexFunc(origins, func(origin routeOrigin) bool { return origin.key == key })]
	problem := fault.New(ReasonGuardedPathClosed,
		"path %.300q on host %q is closed, since %s gives it an access rule and the older %s gives it none",
		route.Path.Value, route.Host, route.Source, older.Source).WithRemedy("remove the path from one of the Ingresses").Closing()
	b.report(ingress, problem)
	b.report(olderOrigin.ingress, problem)
}

// coveringRegex returns a valid regular expression that matches every request that an unusable path may be meant for.
func coveringRegex(path string) string {
	prefix := LiteralPrefix(path)
	// Longer paths take precedence over shorter ones. Empty groups pad the result to the path's length, so that it ranks as the path would.
	const emptyGroup, maxLength = "(?:)", 512
	missingLength := max(min(len(path), maxLength)-len(prefix), 0)
	groupCount := (missingLength + len(emptyGroup) - 1) / len(emptyGroup)
	return regexp.QuoteMeta(prefix) + strings.Repeat(emptyGroup, groupCount)
}

// LiteralPrefix returns a prefix of every request path that an unusable path or regular expression may be meant to match.
// For /admin/(?!open) it returns /admin/. If no longer prefix is certain, it returns /.
func LiteralPrefix(path string) string {
	const maxLength = 256
	path = strings.TrimPrefix(path, "^")
	if hasTopLevelAlternative(path) {
		return "/"
	}
	// The prefix ends at the first character that may not stand for itself. The added "(" makes sure that one is found.
	end := strings.IndexAny(path+"(", `()[{.*+?|^$\#%`)
	if end < len(path) && strings.ContainsAny(path[end:end+1], "*?{") {
		end-- // This operator can make the character before it optional.
	}
	if strings.Contains(routing.PathKey(path)+"/", "/../") {
		end = 0 // A ".." segment can undo any prefix.
	}
	prefix := strings.ToValidUTF8(path[:min(max(end, 0), maxLength)], "")
	return "/" + strings.TrimPrefix(prefix, "/")
}

// hasTopLevelAlternative reports whether a regular expression has a | outside every group.
// The expression may be malformed. If its brackets do not balance, any "|/" counts, which is the safe guess.
func hasTopLevelAlternative(regex string) bool {
	depth := 0
	inClass := false
	for i := 0; i < len(regex); i++ {
		switch c := regex[i]; {
		case c == '\\':
			i++
		case c == '[' || c == ']':
			inClass = c == '['
		case inClass:
			// Brackets and bars have no special meaning inside [...].
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == '|' && depth <= 0:
			return true
		}
	}
	return (depth != 0 || inClass) && strings.Contains(regex, "|/")
}
