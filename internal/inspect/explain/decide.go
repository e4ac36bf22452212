package explain

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/gate"
)

// verdict is what a proxy does with a request.
type verdict struct {
	// ofGateway means that no Ingress has a say. Door is then the Gateway's listener, if one fits, and name the route's.
	ofGateway   bool
	door        *routing.Door
	name        string
	route       *routing.Route
	certificate *Certificate
	filters     []Filter
	backends    []routing.WeightedBackend
	answer      Answer
}

func closed(format string, args ...any) Answer {
	return Answer{Outcome: Closed, Summary: "no answer: " + fmt.Sprintf(format, args...)}
}

func refused(status int, why string) Answer {
	return Answer{Outcome: Refused, Status: status, Summary: fmt.Sprintf("%d %s: %s", status, http.StatusText(status), why)}
}

func tooCostly(budget *routing.Budget) Answer {
	return refused(budget.Status(), "matching the request against the host's rules takes too many steps; "+
		"send a shorter URL or header, or begin each regular expression with literal text")
}

// decide takes the steps of the proxy's exchange, in its order.
func decide(table *routing.Table, listener routing.Listener, request Request) verdict {
	switch {
	case listener.Protocol == routing.TCP:
		return decideTCP(table, listener, request)
	case request.Secure != (listener.Protocol == routing.HTTPS):
		return verdict{answer: closed("port %d speaks %s; change the URL's scheme or port", request.Port, listener.Protocol)}
	}
	request = request.on(table)
	request.Port = listener.Port // That is the one that the proxy knows.
	doors := doorsOf(table)
	if !request.Secure {
		return decideRequest(table, listener, doors, nil, request)
	}
	if greeted, plain := doors.Find(listener.Port, listener.Protocol, request.ServerName()); !plain {
		return decideGreeted(table, listener, doors, greeted, request)
	}
	if name, ok := routing.Compile(ofIngresses(table).Routes).Passthrough(request.ServerName()); ok {
		return passThrough(table, table.Routes[name], request)
	}
	v := decideRequest(table, listener, doors, nil, request)
	v.certificate = certificateFor(table, request)
	return v
}

// decideIngress takes a table without Gateways' routes.
func decideIngress(table *routing.Table, request Request) (v verdict) {
	matcher := routing.Compile(table.Routes)
	if _, ok := matcher.Passthrough(request.Authority); ok && request.Secure {
		return verdict{answer: refused(http.StatusMisdirectedRequest, "the host is passed through, which goes by the TLS server name; put the host in the URL")}
	}
	rules := gate.New(table, matcher, func(name string) bool {
		_, err := filter.Compile(table.Routes[name])
		return err != nil
	})
	received, _ := request.received() // ParseRequest has checked it.
	var budget routing.Budget
	match, ok := rules.Match(request.Authority, received.Path, &budget)
	if budget.Exhausted() {
		return verdict{answer: tooCostly(&budget)}
	}
	if !ok {
		v.answer = refused(http.StatusNotFound, "no rule matches, and no default backend applies")
		return v
	}
	route := table.Routes[match.Route]
	v.route, v.backends = &route, route.Backends
	_, unusable := filter.Compile(route)
	guardName, guarded := rules.Guard(match, &budget, func(name string) bool { return admits(table.Routes[name], request) })
	switch {
	case !admits(route, request):
		v.answer = refused(http.StatusForbidden, whyNotAdmitted(route, request))
	case budget.Exhausted():
		return verdict{answer: tooCostly(&budget)}
	case guarded:
		guard := table.Routes[guardName]
		v.answer = refused(http.StatusForbidden, fmt.Sprintf("a backend might read the path as one of %s (%s), which refuses this client or has another login", guard.Key(), guard.Source))
	case unusable != nil:
		v.answer = refused(http.StatusServiceUnavailable, "the rule is closed: "+unusable.Error())
	}
	v.filters, v.answer = runFilters(route, request, match.Path, v.answer)
	if why := unserved(table, route.Backends); why != "" && v.answer.Outcome == Forwarded {
		provided := v.answer.Provided
		v.answer = refused(http.StatusServiceUnavailable, why)
		v.answer.Provided = provided
	}
	if v.answer.Provided != "" {
		v.answer.Summary = "if " + v.answer.Provided + ": " + v.answer.Summary
	}
	return v
}

func stream(table *routing.Table, listener routing.Listener) verdict {
	v := verdict{answer: Answer{Outcome: PassedThrough, Summary: "passed through as a TCP stream; no rule applies"}}
	if listener.Backend != "" {
		v.backends = []routing.WeightedBackend{{Name: listener.Backend, Weight: 1}}
	}
	if why := unserved(table, v.backends); why != "" {
		v.answer = closed("%s", why)
	}
	return v
}

func passThrough(table *routing.Table, route routing.Route, request Request) verdict {
	v := verdict{route: &route, backends: route.Backends, answer: Answer{Outcome: PassedThrough, Summary: "passed through still encrypted; the backend shows its own certificate"}}
	if !admits(route, request) {
		v.answer = closed("%s", whyNotAdmitted(route, request))
	} else if why := unserved(table, route.Backends); why != "" {
		v.answer = closed("%s", why)
	}
	v.filters, _ = runFilters(route, request, request.matchedPath(), v.answer)
	return v
}

// unserved is empty if some backend can take the request.
func unserved(table *routing.Table, backends []routing.WeightedBackend) string {
	if len(backends) == 0 {
		return "a fault leaves it with no backend"
	}
	if slices.ContainsFunc(backends, func(weighted routing.WeightedBackend) bool {
		backend := table.Backends[weighted.Name]
		return weighted.Weight > 0 && (len(backend.Endpoints) > 0 || backend.External != nil)
	}) {
		return ""
	}
	return "backend " + backends[0].Name + " has no ready endpoint; check its pods, and the Service's selector and port"
}

func admits(route routing.Route, request Request) bool {
	chain, _ := filter.Compile(route) // The access rules hold even so.
	return !request.Client.IsValid() || chain.Admits(request.Client)
}

func whyNotAdmitted(route routing.Route, request Request) string {
	for _, spec := range route.Filters {
		if spec.DenyRanges != nil && filter.Within(spec.DenyRanges.Deny, request.Client) {
			return request.Client.String() + " is within the rule's denied ranges"
		}
	}
	return request.Client.String() + " is outside the rule's source ranges"
}
