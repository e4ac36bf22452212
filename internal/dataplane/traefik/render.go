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
	// closed names the service with no endpoints: it answers 503, or closes the connection.
	closed = "closed"
	// everyRequest names the middleware of the entry points.
	everyRequest = "every-request"
)

// A decision may take several routers. These order them within its rank.
const (
	stepNet = iota + 1
	stepRoute
	stepHiddenDots
	steps
)

// fault is why a route or certificate is not served as the table has it.
type fault struct{ subject, cause string }

// front is an HTTP or HTTPS listener.
type front struct {
	entries []string
	// direct names the middleware for requests that no trusted proxy relays.
	direct string
}

type renderer struct {
	layout
	table        *routing.Table
	router       *match.Router
	trusted      []string
	capabilities capability.Provider
	// web has the entry points of HTTP and HTTPS, and secure those of HTTPS.
	web, secure []string
	fronts      []front
	// streamed says that a virtual host takes whole TLS connections.
	streamed bool

	out    dynamic
	faults []fault
}

// render gives the configuration that serves a table. When retiring, each response ends its connection.
func render(l layout, table *routing.Table, retiring bool) (dynamic, []fault) {
	r := &renderer{layout: l, table: table, router: match.Compile(table), trusted: networks(table.TrustedProxies)}
	r.capabilities, _ = capability.Named("traefik")
	r.out.HTTP.Routers, r.out.HTTP.Middlewares, r.out.HTTP.Transports = map[string]router{}, map[string]middleware{}, map[string]transport{}
	r.out.HTTP.Services = map[string]service{closed: {LoadBalancer: &loadBalancer{}}}
	r.out.TCP, r.out.UDP = newStreams(), newStreams()
	for _, listener := range table.Listeners {
		entries := l.entriesOf(listener.Name)
		if len(entries) == 0 {
			continue
		}
		if listener.Protocol == routing.TCP || listener.Protocol == routing.UDP {
			r.streamListener(listener, entries)
			continue
		}
		made := front{entries, r.direct(listener)}
		if outline := match.Shorten(r.router.Outline(table, listener)); outline != nil {
			r.virtualHosts(listener, made, outline)
		}
		if listener.OnlyVirtualHosts {
			continue
		}
		r.fronts = append(r.fronts, made)
		if r.web = append(r.web, entries...); listener.Protocol == routing.HTTPS {
			r.secure = append(r.secure, entries...)
		}
	}
	changes := &headers{Request: map[string]string{"Proxy": "", "X-Forwarded-Server": ""}}
	if retiring {
		changes.Response = map[string]string{"Connection": "close"} // In HTTP/2 it becomes a GOAWAY.
	}
	r.out.HTTP.Middlewares[everyRequest] = middleware{Headers: changes}
	if len(r.web) > 0 {
		r.routes()
	}
	if len(r.secure) > 0 {
		r.passthroughs()
	}
	r.certificates()
	return r.out, r.faults
}

// direct removes the forwarded headers that backends believe and that Traefik would pass on from any
// client. It also sets the port, which Traefik would take from the Host header.
func (r *renderer) direct(listener routing.Listener) string {
	return r.use("direct", middleware{Headers: &headers{Request: map[string]string{
		"Forwarded": "", "X-Forwarded-Scheme": "", "X-Forwarded-Ssl": "", "X-Forwarded-Protocol": "", "X-Forwarded-User": "", "X-Forwarded-Client-Cert": "",
		"X-Forwarded-Port": strconv.Itoa(int(listener.Port)),
	}}})
}

func (r *renderer) routes() {
	// guards has the guarded routes of each host, by name, with a rule that holds for the clients that each lets in.
	guards, plain := map[string]map[string]string{}, r.table.PlainRoutes()
	for _, made := range decide(plain, r.router.Ingress) {
		host := r.plainHostRule(made.host)
		name, rule := label(made.host+" "+string(made.path.Type)+" "+made.path.Value), all(host, pathRule(made.path))
		if made.own {
			name += "-own"
		}
		if !made.found {
			r.answer(name, r.web, rule, made.rank*steps+stepRoute, http.StatusNotFound)
			continue
		}
		route := r.table.Routes[made.route]
		open := r.route(name, rule, made.rank*steps, route)
		if admits, guarded := r.admissionRule(route, open); guarded {
			if guards[route.Host] == nil {
				guards[route.Host] = map[string]string{}
			}
			guards[route.Host][made.route] = admits
			if made.path.Value != "" {
				r.answer(name+"-loose", r.web, all(host, looseRule(made.path), "!("+admits+")"), (tier(made.host)+1)*ranksPerTier*steps-1, http.StatusForbidden)
			}
		}
	}
	for host := range pathsByHost(plain) {
		r.refuseUnreadablePaths(host, guards)
	}
}

func (r *renderer) plainHostRule(host string) string {
	_, passedThrough := r.router.Ingress.Stream(host)
	return hostRule(host, passedThrough || r.streamed)
}

// refuseUnreadablePaths adds routers above all others of a host. One refuses a path that is too long to try the host's
// expressions on. The other holds a path that hides a dot segment to every guard that the host can reach.
func (r *renderer) refuseUnreadablePaths(host string, guards map[string]map[string]string) {
	top := (tier(host) + 1) * ranksPerTier * steps
	if longest := r.router.Ingress.LongestPath(host); longest > 0 {
		r.answer(label(host+" long"), r.web, all(r.plainHostRule(host), longerThan(longest)), top, http.StatusRequestURITooLong)
	}
	var admitted []string
	reach := r.router.Ingress.Reach(host)
	for _, over := range routing.HostsOver(host) {
		for name, rule := range guards[over] {
			if route := r.table.Routes[name]; reach.Includes(&route) {
				admitted = append(admitted, rule)
			}
		}
	}
	r.refuseHiddenDots(label(host+" dots"), r.plainHostRule(host), admitted, top-1)
}

// refuseHiddenDots refuses a path that could lead to any route, unless each of the rules admits the client.
func (r *renderer) refuseHiddenDots(name, hosts string, admitted []string, priority int) {
	if len(admitted) > 0 {
		slices.Sort(admitted)
		r.answer(name, r.web, all(hosts, hidesDots, "!("+all(slices.Compact(admitted)...)+")"), priority, http.StatusForbidden)
	}
}

// longerThan matches the paths of more characters than a length.
func longerThan(length int) string {
	const mostRepeats = 1000 // RE2 takes no higher count.
	whole := strings.Repeat(fmt.Sprintf(".{%d}", mostRepeats), length/mostRepeats)
	return fmt.Sprintf("PathRegexp(`(?s)^%s.{%d}`)", whole, length%mostRepeats+1)
}

// admissionRule is a rule for the clients that a route lets in. A rule sees only the peer, so it lets in none that is relayed.
func (r *renderer) admissionRule(route routing.Route, open bool) (rule string, guarded bool) {
	if !open {
		return clientRule(nil), true
	}
	for _, filter := range route.Filters {
		switch {
		case filter.SourceRanges != nil:
			rule = all(rule, clientRule(networks(filter.SourceRanges.Allow)))
		case filter.DenyRanges != nil:
			rule = all(rule, "!"+clientRule(networks(filter.DenyRanges.Deny)))
		case filter.Authentication != nil: // No password is asked for on another route.
			return clientRule(nil), true
		}
	}
	return all(rule, "!"+isRelayed), rule != ""
}

// route adds a decision's routers, and says whether they lead anywhere.
func (r *renderer) route(name, rule string, priority int, route routing.Route) (open bool) {
	shut := router{EntryPoints: r.web, Rule: rule, Priority: priority + stepNet, Service: closed}
	if err := r.checkFilters(route); err != nil {
		r.faults = append(r.faults, fault{"route " + route.Key(), "it is closed: " + err.Error()})
		r.out.HTTP.Routers[name] = shut
		return false
	}
	// No two of these match the same request, so none can stand in for another.
	for _, kind := range r.kinds(route) {
		made := router{EntryPoints: r.web, Rule: all(rule, kind.rule), Priority: priority + stepRoute, Service: r.webService(route, kind), Middlewares: r.filters(route, kind)}
		if kind.relayed {
			r.out.HTTP.Routers[name+kind.suffix] = made
			continue
		}
		filters := made.Middlewares
		for _, each := range r.fronts {
			made.EntryPoints, made.Middlewares = each.entries, append([]string{each.direct}, filters...)
			r.out.HTTP.Routers[name+kind.suffix+"-"+each.entries[0]] = made
		}
	}
	if slices.ContainsFunc(route.Filters, func(f routing.Filter) bool {
		return f.ReplacePrefix != nil || f.Redirect != nil && f.Redirect.Prefix != nil
	}) {
		// A backend might follow them out of the new prefix.
		r.answer(name+"-dots", r.web, all(rule, hidesDots), priority+stepHiddenDots, http.StatusBadRequest)
	}
	// Traefik drops a router that it cannot build, and its requests would go to the next that matches.
	// Without filters or TLS a route gives it only addresses and numbers, and each router slows every update.
	if len(route.Filters) > 0 || slices.ContainsFunc(route.Backends, func(b routing.WeightedBackend) bool { return r.table.Backends[b.Name].TLS != nil }) {
		r.out.HTTP.Routers[name+"-net"] = shut
	}
	return len(route.Backends) > 0 || !route.Shut()
}

// kinds splits a route's requests where they take different middlewares or services.
func (r *renderer) kinds(route routing.Route) []request {
	kinds := []request{{}}
	if len(r.trusted) > 0 {
		kinds = []request{{rule: "!" + isRelayed}, {rule: isRelayed, suffix: "-relayed", relayed: true}}
	}
	if slices.ContainsFunc(route.Filters, func(f routing.Filter) bool { return f.Redirect != nil && f.Redirect.OnlyPlain }) {
		for i, kind := range kinds {
			kinds[i].rule = all(kind.rule, isSecure)
			kinds = append(kinds, request{rule: all(kind.rule, "!"+isSecure), suffix: kind.suffix + "-plain", relayed: kind.relayed, plain: true})
		}
	}
	if slices.ContainsFunc(route.Backends, func(b routing.WeightedBackend) bool { return isH2C(r.table.Backends[b.Name]) }) {
		for i, kind := range kinds {
			kinds[i].rule = all(kind.rule, "!"+isUpgrade)
			kind.rule, kind.suffix, kind.upgrade = all(kind.rule, isUpgrade), kind.suffix+"-upgrade", true
			kinds = append(kinds, kind)
		}
	}
	if canary := r.canaryOf(route); canary != nil {
		return sides(kinds, canary)
	}
	return kinds
}

// answer adds a router that gives a status. Traefik has no service for that, but an allow list can refuse with any.
func (r *renderer) answer(name string, entries []string, rule string, priority, status int) {
	refusal := fmt.Sprintf("answer-%d", status)
	r.out.HTTP.Middlewares[refusal] = middleware{IPAllowList: &ipAllowList{SourceRange: []string{nobody}, RejectStatusCode: status}}
	r.out.HTTP.Routers[name] = router{EntryPoints: entries, Rule: rule, Priority: priority, Middlewares: []string{refusal}, Service: closed}
}
