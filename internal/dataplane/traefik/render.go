package traefik

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/internal/routing/match"
)

const (
	// closedService names the service with no endpoints. It answers 503, or closes the connection.
	closedService = "closed"
	// everyRequest names the middleware that the entry points apply to every request.
	everyRequest = "every-request"
)

// A decision may need several routers. A router's priority is the decision's rank times steps, plus one of these
// values.
const (
	stepFallback = iota + 1
	stepRoute
	stepHiddenDots
	steps
)

// fault is why a route or certificate is not served as the table has it.
type fault struct{ subject, cause string }

// httpListener is an HTTP or HTTPS listener.
type httpListener struct {
	entries []string
	// direct names the middleware for requests that no trusted proxy relays.
	direct string
}

// renderer holds the state of one call of render.
type renderer struct {
	layout
	table        *routing.Table
	router       *match.Router
	trusted      []string
	capabilities capability.Provider
	// httpEntries holds the entry points of HTTP and HTTPS, and httpsEntries only those of HTTPS.
	httpEntries, httpsEntries []string
	httpListeners             []httpListener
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
		entries := l.entriesOf(listener.Name)
		if len(entries) == 0 {
			continue
		}
		if listener.Protocol == routing.TCP || listener.Protocol == routing.UDP {
			r.addStreamListener(listener, entries)
			continue
		}
		port := httpListener{entries, r.addDirectMiddleware(listener)}
		if outline := match.DropRedundant(r.router.Flatten(table, listener)); outline != nil {
			r.addVirtualHosts(listener, port, outline)
		}
		if listener.OnlyVirtualHosts {
			continue
		}
		r.httpListeners = append(r.httpListeners, port)
		r.httpEntries = append(r.httpEntries, entries...)
		if listener.Protocol == routing.HTTPS {
			r.httpsEntries = append(r.httpsEntries, entries...)
		}
	}
	changes := &headers{Request: map[string]string{"Proxy": "", "X-Forwarded-Server": ""}}
	if retiring {
		changes.Response = map[string]string{"Connection": "close"} // In HTTP/2 it becomes a GOAWAY.
	}
	r.out.HTTP.Middlewares[everyRequest] = middleware{Headers: changes}
	if len(r.httpEntries) > 0 {
		r.addIngressRoutes()
	}
	if len(r.httpsEntries) > 0 {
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
	plain := r.table.IngressRoutes()
	for _, decided := range decide(plain, r.router.Ingress) {
		host := r.ingressHostRule(decided.host)
		name := label(decided.host + " " + string(decided.path.Type) + " " + decided.path.Value)
		rule := allOf(host, pathRule(decided.path))
		if decided.byPattern {
			name += "-own"
		}
		if !decided.found {
			r.addStatusRouter(name, r.httpEntries, rule, decided.rank*steps+stepRoute, http.StatusNotFound)
			continue
		}
		route := r.table.Routes[decided.route]
		open := r.addRoute(name, rule, decided.rank*steps, route)
		if admits, protected := r.admissionRule(route, open); protected {
			if admissions[route.Host] == nil {
				admissions[route.Host] = map[string]string{}
			}
			admissions[route.Host][decided.route] = admits
			if decided.path.Value != "" {
				bypasses := allOf(host, looseRule(decided.path), "!("+admits+")")
				priority := (hostTier(decided.host)+1)*ranksPerTier*steps - 1
				r.addStatusRouter(name+"-loose", r.httpEntries, bypasses, priority, http.StatusForbidden)
			}
		}
	}
	for host := range pathsByHost(plain) {
		r.refuseUnsafePaths(host, admissions)
	}
}

// ingressHostRule returns the rule that matches a host of the Ingress routes.
func (r *renderer) ingressHostRule(host string) string {
	_, passedThrough := r.router.Ingress.Stream(host)
	return hostRule(host, passedThrough || r.hasPassthrough)
}

// refuseUnsafePaths adds two routers above all others of a host. One refuses a path that is too long to match against
// the host's expressions. The other applies every access rule that the host can reach to a path with a hidden dot
// segment.
func (r *renderer) refuseUnsafePaths(host string, admissions map[string]map[string]string) {
	top := (hostTier(host) + 1) * ranksPerTier * steps
	if longest := r.router.Ingress.LongestPath(host); longest > 0 {
		r.addStatusRouter(
			label(host+" long"),
			r.httpEntries,
			allOf(r.ingressHostRule(host), longerThan(longest)),
			top,
			http.StatusRequestURITooLong,
		)
	}
	var admitted []string
	reach := r.router.Ingress.Candidates(host)
	for _, over := range routing.HostsOver(host) {
		for name, rule := range admissions[over] {
			if route := r.table.Routes[name]; reach.Includes(&route) {
				admitted = append(admitted, rule)
			}
		}
	}
	r.refuseHiddenDots(label(host+" dots"), r.ingressHostRule(host), admitted, top-1)
}

// refuseHiddenDots adds a router that refuses a path with a hidden dot segment, unless every rule admits the client. A
// backend could resolve such a path to any route's.
func (r *renderer) refuseHiddenDots(name, hosts string, admitted []string, priority int) {
	if len(admitted) > 0 {
		slices.Sort(admitted)
		r.addStatusRouter(
			name,
			r.httpEntries,
			allOf(hosts, hidesDots, "!("+allOf(slices.Compact(admitted)...)+")"),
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
// protected. A rule sees only the peer's address, so it admits no relayed request.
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

// addRoute adds the routers for one decision, and reports whether the route is open.
func (r *renderer) addRoute(name, rule string, priority int, route routing.Route) (open bool) {
	closedRouter := router{EntryPoints: r.httpEntries, Rule: rule, Priority: priority + stepFallback, Service: closedService}
	if err := r.checkFilters(route); err != nil {
		r.faults = append(r.faults, fault{"route " + route.Key(), "it is closed: " + err.Error()})
		r.out.HTTP.Routers[name] = closedRouter
		return false
	}
	// No two kinds match the same request. So if Traefik drops one router, no other kind's router takes its requests.
	for _, kind := range r.requestKinds(route) {
		httpRouter := router{
			EntryPoints: r.httpEntries,
			Rule:        allOf(rule, kind.rule),
			Priority:    priority + stepRoute,
			Service:     r.httpService(route, kind),
			Middlewares: r.filters(route, kind),
		}
		if kind.relayed {
			r.out.HTTP.Routers[name+kind.suffix] = httpRouter
			continue
		}
		filters := httpRouter.Middlewares
		for _, each := range r.httpListeners {
			httpRouter.EntryPoints = each.entries
			httpRouter.Middlewares = append([]string{each.direct}, filters...)
			r.out.HTTP.Routers[name+kind.suffix+"-"+each.entries[0]] = httpRouter
		}
	}
	if slices.ContainsFunc(route.Filters, func(f routing.Filter) bool {
		return f.ReplacePrefix != nil || f.Redirect != nil && f.Redirect.Prefix != nil
	}) {
		// A backend might follow hidden dot segments out of the new prefix.
		r.addStatusRouter(name+"-dots", r.httpEntries, allOf(rule, hidesDots), priority+stepHiddenDots, http.StatusBadRequest)
	}
	// Traefik drops a router that it cannot build, and its requests would go to the next router that matches.
	// A closed router just below catches them. Each router slows every update, so only routes with filters or TLS
	// get one. Other routes hold only addresses and numbers, which Traefik always accepts.
	usesTLS := func(b routing.WeightedBackend) bool { return r.table.Backends[b.Name].TLS != nil }
	if len(route.Filters) > 0 || slices.ContainsFunc(route.Backends, usesTLS) {
		r.out.HTTP.Routers[name+"-net"] = closedRouter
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
	if slices.ContainsFunc(route.Backends, func(b routing.WeightedBackend) bool { return isH2C(r.table.Backends[b.Name]) }) {
		for i, kind := range kinds {
			kinds[i].rule = allOf(kind.rule, "!"+isUpgrade)
			kind.rule = allOf(kind.rule, isUpgrade)
			kind.suffix += "-upgrade"
			kind.upgrade = true
			kinds = append(kinds, kind)
		}
	}
	if canary := r.canaryOf(route); canary != nil {
		return splitByCanary(kinds, canary)
	}
	return kinds
}

// addStatusRouter adds a router that answers with a fixed status. Traefik has no service for that, but an allow list
// that admits nobody can refuse with any status.
func (r *renderer) addStatusRouter(name string, entries []string, rule string, priority, status int) {
	refusal := fmt.Sprintf("answer-%d", status)
	r.out.HTTP.Middlewares[refusal] = middleware{IPAllowList: &ipAllowList{SourceRange: []string{nobody}, RejectStatusCode: status}}
	r.out.HTTP.Routers[name] = router{
		EntryPoints: entries,
		Rule:        rule,
		Priority:    priority,
		Middlewares: []string{refusal},
		Service:     closedService,
	}
}
