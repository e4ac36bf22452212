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

// This file keeps one rule: the requests that a guarded path may be meant for never reach a route without the guard.

// ReasonGuardedPathClosed is the fault of a path that has an access rule and is not served as it may be meant.
const ReasonGuardedPathClosed = "GuardedPathClosed"

func (b *builder) hasGuard(route routing.Route, o *options) bool {
	return o.closed || b.site(route.Host, route.Owner).closedBy != nil ||
		slices.ContainsFunc(o.nginx.Filters(b.place(route, o)), routing.Filter.Guards)
}

// addPath adds the route of one path of a rule. The route has no path yet.
func (b *builder) addPath(ingress *networkingv1.Ingress, route routing.Route, path networkingv1.HTTPIngressPath, o *options) {
	match, cause := b.pathOf(route, path, o)
	route.Path = match
	if cause != nil {
		b.report(ingress, b.closeDropped(ingress, route, path, o, cause))
		return
	}
	b.closeOpenTwin(ingress, route, o)
	b.addRoute(ingress, route, path, o)

	inDoubt := o.nginx.Paths == annotations.PathsInDoubt || o.nginx.Paths == annotations.PathsUnstated && annotations.HasOperator(path.Path)
	if !inDoubt || match.Type == routing.PathRegex || match.Value == "/" && match.Type != routing.PathExact || isSolver(match) ||
		!b.hasGuard(route, o) {
		return
	}
	expression := path.Path
	if routing.CheckAnchored(expression) != nil {
		expression = coverOf(expression)
	}
	b.addClosed(ingress, route, path, expression)
	b.report(ingress, fault.New(ReasonGuardedPathClosed, "path %.300q has an access rule and is read literally, but may be meant as a regular "+
		"expression, so the other paths that it would match are closed", path.Path).
		WithRemedy(`set annotation %suse-regex to "true" or "false"`, annotations.Prefix).Closing())
}

// closeDropped closes all that a guarded path might match, if the path cannot be served.
func (b *builder) closeDropped(
	ingress *networkingv1.Ingress, route routing.Route, path networkingv1.HTTPIngressPath, o *options, cause *fault.Fault,
) *fault.Fault {
	if !b.hasGuard(route, o) {
		return cause
	}
	b.addClosed(ingress, route, path, coverOf(path.Path))
	reason := ReasonGuardedPathClosed
	if route.Path.Type == routing.PathRegex {
		reason = cause.Reason // The author asked for an expression, and only its syntax is at fault.
	}
	return fault.New(reason, "%w", cause).
		WithRemedy("since it has an access rule, paths that begin with %q are closed meanwhile", CertainStart(path.Path)).Closing()
}

// addClosed adds an expression that answers 503, unless the host has it already.
func (b *builder) addClosed(ingress *networkingv1.Ingress, route routing.Route, path networkingv1.HTTPIngressPath, expression string) {
	route.Path = routing.PathMatch{Type: routing.PathRegex, Value: expression}
	b.closeOpenTwin(ingress, route, &options{closed: true})
	if _, taken := b.table.Routes[route.Key()]; !taken {
		b.addRoute(ingress, route, path, &options{closed: true})
	}
}

// closeOpenTwin closes an older route of the same namespace, host and path that lacks a guard. It would get the guarded path's requests.
func (b *builder) closeOpenTwin(ingress *networkingv1.Ingress, route routing.Route, o *options) {
	twin, taken := b.table.Routes[route.Key()]
	if !taken || twin.Owner != route.Owner || len(twin.Backends) == 0 || slices.ContainsFunc(twin.Filters, routing.Filter.Guards) ||
		!b.hasGuard(route, o) {
		return
	}
	twin.Backends, twin.Filters = nil, nil
	b.table.Routes[route.Key()] = twin
	rules := b.site(route.Host, route.Owner).rules
	older := rules[slices.IndexFunc(rules, func(r rule) bool { return r.key == route.Key() })].ingress
	fault := fault.New(ReasonGuardedPathClosed, "path %.300q on host %q is closed, since %s gives it an access rule and the older %s gives it none",
		route.Path.Value, route.Host, route.Source, twin.Source).WithRemedy("remove the path from one of the two").Closing()
	b.report(ingress, fault)
	b.report(older, fault)
}

// coverOf is an expression for every path that begins as an unusable one does.
func coverOf(path string) string {
	start := CertainStart(path)
	// The empty groups give it the rank of the path, which goes by length.
	return regexp.QuoteMeta(start) + strings.Repeat("(?:)", max(min(len(path), 512)-len(start)+3, 0)/4)
}

// CertainStart is how every request's path begins that an unusable path or expression may be meant for.
func CertainStart(path string) string {
	const longest = 256
	path = strings.TrimPrefix(path, "^")
	if hasOuterAlternative(path) {
		return "/"
	}
	end := strings.IndexAny(path+"(", `()[{.*+?|^$\#%`)
	if end < len(path) && strings.ContainsAny(path[end:end+1], "*?{") {
		end-- // The character before it may be absent.
	}
	if strings.Contains(routing.PathKey(path)+"/", "/../") {
		end = 0
	}
	return "/" + strings.TrimPrefix(strings.ToValidUTF8(path[:min(max(end, 0), longest)], ""), "/")
}

// hasOuterAlternative reports whether an expression has a | outside every group. It errs toward yes, since the syntax may be broken.
func hasOuterAlternative(expression string) bool {
	depth, inClass := 0, false
	for i := 0; i < len(expression); i++ {
		switch c := expression[i]; {
		case c == '\\':
			i++
		case c == '[' || c == ']':
			inClass = c == '['
		case inClass:
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == '|' && depth <= 0:
			return true
		}
	}
	return (depth != 0 || inClass) && strings.Contains(expression, "|/")
}
