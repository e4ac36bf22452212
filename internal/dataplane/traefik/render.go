package traefik

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file turns a route table into Traefik's dynamic configuration. match.go makes a decision for each host and path,
// and this file adds the routers for each decision.
//
// It also adds routers that guard the protected routes, which are those that have an access rule or are closed. A
// lenient backend normalises paths further than Traefik does, and may read /admin%2F as /admin. A hidden dot segment,
// as in /x/..;/admin, could lead such a backend to any path. Without the guards, these requests could pass through an
// open route.

const (
	// closedService names the service with no endpoints. It answers 503, or closes the connection.
	closedService = "closed"
	// everyRequest names the middleware that the entry points apply to every request.
	everyRequest = "every-request"
)

// A decision may need several routers. A router's priority is the decision's rank times steps, plus one of these
// values. From the lowest, they are for the closed router that backs up a route, for the route's own routers, and for
// the router that refuses hidden dot segments.
const (
	stepFallback = iota + 1
	stepRoute
	stepHiddenDots
	steps
)

// fault is why a route or certificate is not served as the table has it.
type fault struct {
	subject, cause string
	// source is set for a route, so that the route's team gets the log line.
	source objectref.Ref
}

func closedRoute(route routing.Route, cause error) fault {
	return fault{subject: "route " + route.Key(), cause: "it is closed: " + cause.Error(), source: route.Source}
}

// httpListener is an HTTP or HTTPS listener.
type httpListener struct {
	entryPoints []string
	// direct names the middleware for requests that no trusted proxy relays.
	direct string
}

// renderer holds the state of one call of render.
type renderer struct {
	layout
	table  *routing.Table
	router *match.Router
	// trusted holds the networks of the trusted proxies.
	trusted      []string
	capabilities capability.Provider
	// httpEntryPoints holds the entry points of HTTP and HTTPS, and httpsEntryPoints only those of HTTPS.
	httpEntryPoints, httpsEntryPoints []string
	httpListeners                     []httpListener
	// hasPassthrough is true if a virtual host passes TLS connections through.
	hasPassthrough bool

	out    dynamic
	faults []fault
}

// render returns the dynamic configuration that serves a table. If retiring is set, each response closes its
// connection.
func render(l layout, table *routing.Table, retiring bool) (dynamic, []fault) {
	r := &renderer{layout: l, table: table, router: match.Compile(table), trusted: networks(table.TrustedProxies)}
	r.capabilities, _ = capability.Named("traefik")
	r.out.HTTP.Routers = map[string]router{}
	r.out.HTTP.Middlewares = map[string]middleware{}
	r.out.HTTP.Transports = map[string]transport{}
	r.out.HTTP.Services = map[string]service{closedService: {LoadBalancer: &loadBalancer{}}}
	r.out.TCP = newStreams()
	r.out.UDP = newStreams()
	for _, listener := range table.Listeners {
		entryPoints := l.entryPointNames(listener.Name)
		if len(entryPoints) == 0 {
			continue
		}
		if listener.Protocol == routing.TCP || listener.Protocol == routing.UDP {
			r.addStreamListener(listener, entryPoints)
			continue
		}
		port := httpListener{entryPoints, r.addDirectMiddleware(listener)}
		if outline := match.DropRedundant(r.router.Flatten(table, listener)); outline != nil {
			r.addVirtualHosts(listener, port, outline)
		}
		if listener.OnlyVirtualHosts {
			continue
		}
		r.httpListeners = append(r.httpListeners, port)
		r.httpEntryPoints = append(r.httpEntryPoints, entryPoints...)
		if listener.Protocol == routing.HTTPS {
			r.httpsEntryPoints = append(r.httpsEntryPoints, entryPoints...)
		}
	}
	// The empty values remove these two headers from every request.
	changes := &headers{Request: map[string]string{"Proxy": "", "X-Forwarded-Server": ""}}
	if retiring {
		changes.Response = map[string]string{"Connection": "close"} // In HTTP/2 it becomes a GOAWAY.
	}
	r.out.HTTP.Middlewares[everyRequest] = middleware{Headers: changes}
	if len(r.httpEntryPoints) > 0 {
		r.addIngressRoutes()
	}
	if len(r.httpsEntryPoints) > 0 {
		r.addPassthroughs()
	}
	r.addCertificates()
	return r.out, r.faults
}

// addDirectMiddleware adds the middleware for requests that no trusted proxy relays, and returns its name. It removes
// the forwarded headers that backends trust and that Traefik would pass on from any client. It also sets
// X-Forwarded-Port, which Traefik would take from the Host header.
func (r *renderer) addDirectMiddleware(listener routing.Listener) string {
	return r.addMiddleware("direct", middleware{Headers: &headers{Request: map[string]string{
		"Forwarded":               "",
		"X-Forwarded-Scheme":      "",
		"X-Forwarded-Ssl":         "",
		"X-Forwarded-Protocol":    "",
		"X-Forwarded-User":        "",
		"X-Forwarded-Client-Cert": "",
		"X-Forwarded-Port":        strconv.Itoa(int(listener.Port)),
	}}})
}

// addIngressRoutes adds the routers for the routes that belong to no virtual host.
func (r *renderer) addIngressRoutes() {
	// admissions holds, by host and route name, a rule that matches the clients which each protected route admits.
	admissions := map[string]map[string]string{}
	ingressRoutes := r.table.IngressRoutes()
	for _, decided := range decide(ingressRoutes, r.router.Ingress) {
		host := r.ingressHostRule(decided.host)
		name := objectName(decided.host + " " + string(decided.path.Type) + " " + decided.path.Value)
		rule := allOf(host, pathRule(decided.path))
		if decided.byPattern { // The same host and path may also have an ordinary decision, so the names must differ.
			name += "-own"
		}
		if !decided.found {
			r.addStatusRouter(name, r.httpEntryPoints, rule, decided.rank*steps+stepRoute, http.StatusNotFound)
			continue
		}
		route := r.table.Routes[decided.route]
		open := r.addRoute(name, rule, decided.rank*steps, decided.route)
		if admits, protected := r.admissionRule(route, open); protected {
			if admissions[route.Host] == nil {
				admissions[route.Host] = map[string]string{}
			}
			admissions[route.Host][decided.route] = admits
			// Refuse the other spellings of this path to clients that the route does not admit. The router ranks at the
			// top of the host's tier. A route for every path needs no such router, since it matches all spellings
			// itself.
			if decided.path.Value != "" {
				bypasses := allOf(host, looseRule(decided.path), "!("+admits+")")
				priority := (hostTier(decided.host)+1)*ranksPerTier*steps - 1
				r.addStatusRouter(name+"-loose", r.httpEntryPoints, bypasses, priority, http.StatusForbidden)
			}
		}
	}
	for host := range pathsByHost(ingressRoutes) {
		r.refuseUnsafePaths(host, admissions)
	}
}

// ingressHostRule returns the rule that matches a host of the Ingress routes.
func (r *renderer) ingressHostRule(host string) string {
	_, passedThrough := r.router.Ingress.Stream(host)
	return hostRule(host, passedThrough || r.hasPassthrough)
}

// refuseUnsafePaths adds two routers above all others of a host. One refuses a path that is too long to match against
// the host's expressions. The other refuses a path with a hidden dot segment, unless the client passes the access rules
// of every route that the host can reach.
func (r *renderer) refuseUnsafePaths(host string, admissions map[string]map[string]string) {
	top := (hostTier(host) + 1) * ranksPerTier * steps
	if longest := r.router.Ingress.LongestPath(host); longest > 0 {
		r.addStatusRouter(
			objectName(host+" long"),
			r.httpEntryPoints,
			allOf(r.ingressHostRule(host), longerThan(longest)),
			top,
			http.StatusRequestURITooLong,
		)
	}
	var admissionRules []string
	candidates := r.router.Ingress.Candidates(host)
	for _, routeHost := range routing.HostsOver(host) {
		for name, rule := range admissions[routeHost] {
			if route := r.table.Routes[name]; candidates.Includes(&route) {
				admissionRules = append(admissionRules, rule)
			}
		}
	}
	r.refuseHiddenDots(objectName(host+" dots"), r.ingressHostRule(host), admissionRules, top-1)
}

// refuseHiddenDots adds a router that refuses a path with a hidden dot segment, unless the client matches all of
// admissionRules. A backend could resolve such a path to the path of any route.
func (r *renderer) refuseHiddenDots(name, hostsRule string, admissionRules []string, priority int) {
	if len(admissionRules) > 0 {
		slices.Sort(admissionRules)
		r.addStatusRouter(
			name,
			r.httpEntryPoints,
			allOf(hostsRule, hidesDots, "!("+allOf(slices.Compact(admissionRules)...)+")"),
			priority,
			http.StatusForbidden,
		)
	}
}

// longerThan returns a rule that matches paths of more than length characters.
func longerThan(length int) string {
	const maxRepeats = 1000 // RE2 takes no higher count.
	whole := strings.Repeat(fmt.Sprintf(".{%d}", maxRepeats), length/maxRepeats)
	return fmt.Sprintf("PathRegexp(`(?s)^%s.{%d}`)", whole, length%maxRepeats+1)
}

// admissionRule returns a rule that matches the clients which a route admits, and reports whether the route is
// protected. A closed route admits nobody. A rule sees only the peer's address and not the client behind a trusted
// proxy, so the rule admits no relayed request.
func (r *renderer) admissionRule(route routing.Route, open bool) (rule string, protected bool) {
	if !open {
		return clientRule(nil), true
	}
	for _, filter := range route.Filters {
		switch {
		case filter.SourceRanges != nil:
			rule = allOf(rule, clientRule(networks(filter.SourceRanges.Allow)))
		case filter.DenyRanges != nil:
			rule = allOf(rule, "!"+clientRule(networks(filter.DenyRanges.Deny)))
		case filter.Authentication != nil: // A request on another route is never asked for this password.
			return clientRule(nil), true
		}
	}
	return allOf(rule, "!"+isRelayed), rule != ""
}

// addRoute adds the routers for one decision, and reports whether the route is open. name starts each router's
// name, and routeName is a key of the table's Routes.
func (r *renderer) addRoute(name, rule string, priority int, routeName string) (open bool) {
	route := r.table.Routes[routeName]
	id := trafficapi.IDOfRoute(routeName, route.Source)
	closedRouter := router{EntryPoints: r.httpEntryPoints, Rule: rule, Priority: priority + stepFallback, Service: closedService}
	if err := r.checkFilters(route); err != nil {
		r.faults = append(r.faults, closedRoute(route, err))
		r.out.HTTP.Routers[name+routerSuffix(id, true)] = closedRouter
		return false
	}
	// No two kinds match the same request. So if Traefik drops one router, no other kind's router takes its requests.
	for _, kind := range r.requestKinds(route) {
		httpRouter := router{
			EntryPoints: r.httpEntryPoints,
			Rule:        allOf(rule, kind.rule),
			Priority:    priority + stepRoute,
			Service:     r.httpService(route, kind),
			Middlewares: r.filters(route, kind),
		}
		suffix := routerSuffix(id, httpRouter.Service == closedService || r.hasInvalidBackend(route))
		if kind.relayed {
			r.out.HTTP.Routers[name+kind.suffix+suffix] = httpRouter
			continue
		}
		// A direct request needs a router for each listener, because the middleware that sets X-Forwarded-Port differs.
		filters := httpRouter.Middlewares
		for _, each := range r.httpListeners {
			httpRouter.EntryPoints = each.entryPoints
			httpRouter.Middlewares = append([]string{each.direct}, filters...)
			r.out.HTTP.Routers[name+kind.suffix+"-"+each.entryPoints[0]+suffix] = httpRouter
		}
	}
	if slices.ContainsFunc(route.Filters, func(f routing.Filter) bool {
		return f.ReplacePrefix != nil || f.Redirect != nil && f.Redirect.Prefix != nil
	}) {
		// A backend might follow hidden dot segments out of the new prefix.
		dots := name + "-dots" + routerSuffix(id, false)
		r.addStatusRouter(dots, r.httpEntryPoints, allOf(rule, hidesDots), priority+stepHiddenDots, http.StatusBadRequest)
	}
	// Traefik drops a router that it cannot build, and its requests would go to the next router that matches.
	// A closed router just below catches them. Each router slows every update, so only routes with filters or TLS
	// get one. Other routes hold only addresses and numbers, which Traefik always accepts.
	usesTLS := func(b routing.WeightedBackend) bool { return r.table.Backends[b.Name].TLS != nil }
	if len(route.Filters) > 0 || slices.ContainsFunc(route.Backends, usesTLS) {
		r.out.HTTP.Routers[name+"-net"+routerSuffix(id, true)] = closedRouter
	}
	return len(route.Backends) > 0 || !route.IsClosed()
}

// requestKinds divides a route's requests into the kinds that need different middlewares or services.
func (r *renderer) requestKinds(route routing.Route) []requestKind {
	kinds := []requestKind{{}}
	if len(r.trusted) > 0 {
		kinds = []requestKind{{rule: "!" + isRelayed}, {rule: isRelayed, suffix: "-relayed", relayed: true}}
	}
	if slices.ContainsFunc(route.Filters, func(f routing.Filter) bool { return f.Redirect != nil && f.Redirect.OnlyPlain }) {
		for i, kind := range kinds {
			kinds[i].rule = allOf(kind.rule, isSecure)
			kinds = append(kinds, requestKind{
				rule:    allOf(kind.rule, "!"+isSecure),
				suffix:  kind.suffix + "-plain",
				relayed: kind.relayed,
				plain:   true,
			})
		}
	}
	canary := r.canaryOf(route)
	usesH2C := slices.ContainsFunc(route.Backends, func(b routing.WeightedBackend) bool { return isH2C(r.table.Backends[b.Name]) })
	if usesH2C || canary != nil && isH2C(r.table.Backends[canary.Backend]) {
		for i, kind := range kinds {
			kinds[i].rule = allOf(kind.rule, "!"+isUpgrade)
			kind.rule = allOf(kind.rule, isUpgrade)
			kind.suffix += "-upgrade"
			kind.upgrade = true
			kinds = append(kinds, kind)
		}
	}
	if canary != nil {
		return splitByCanary(kinds, canary)
	}
	return kinds
}

// addStatusRouter adds a router that answers with a fixed status. Traefik has no service for that, but an allow list
// that admits nobody can refuse with any status.
func (r *renderer) addStatusRouter(name string, entryPoints []string, rule string, priority, status int) {
	refusal := fmt.Sprintf("answer-%d", status)
	r.out.HTTP.Middlewares[refusal] = middleware{IPAllowList: &ipAllowList{SourceRange: []string{nobody}, RejectStatusCode: status}}
	r.out.HTTP.Routers[name] = router{
		EntryPoints: entryPoints,
		Rule:        rule,
		Priority:    priority,
		Middlewares: []string{refusal},
		Service:     closedService,
	}
}
