package match

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

type headerMap map[string]string

func (h headerMap) Lookup(name string) (string, bool) {
	value, found := h[name]
	return value, found
}

// gatewayWith returns a Gateway's virtual host that matches any name and has the given routes.
func gatewayWith(routes map[string]routing.Route) *VirtualHost {
	table := &routing.Table{
		VirtualHosts: map[string]routing.VirtualHost{"web": {Port: 80, Protocol: routing.HTTP}},
		Routes:       map[string]routing.Route{},
	}
	for name, route := range routes {
		route.VirtualHost = "web"
		table.Routes[name] = route
	}
	return Compile(table).Find(80, routing.HTTP, "")
}

// virtualHostName returns the name of the virtual host that serves a host.
// It returns "ingress" for the Ingresses, and "" for none.
func virtualHostName(router *Router, port uint16, protocol routing.Protocol, host string) string {
	if found := router.Find(port, protocol, host); found != nil {
		return cmp.Or(found.Name, "ingress")
	}
	return ""
}

func routeFor(host *VirtualHost, request *Request) (name string, ok bool) {
	if route := host.MatchRequest(request).Route; route != nil {
		return route.Name, true
	}
	return "", false
}

// isRefused reports whether FindBypassedRoute refuses a request from a client that all address ranges admit.
func isRefused(host *VirtualHost, request *Request) bool {
	_, refused := host.FindBypassedRoute(request, host.MatchRequest(request), func(string) bool { return true })
	return refused
}

func TestANameGoesToTheMostSpecificVirtualHost(t *testing.T) {
	table := &routing.Table{VirtualHosts: map[string]routing.VirtualHost{
		"any": {Port: 80, Protocol: routing.HTTP}, "wide": {Port: 80, Protocol: routing.HTTP, Host: "*.test"},
		"narrow": {Port: 80, Protocol: routing.HTTP, Host: "*.b.test"}, "exact": {Port: 80, Protocol: routing.HTTP, Host: "a.b.test"},
		"dns": {Port: 80, Protocol: routing.UDP}, "alone": {Port: 81, Protocol: routing.HTTP, Host: "a.test"},
	}}
	table.Listeners = []routing.Listener{
		{Port: 81, Protocol: routing.HTTP, OnlyVirtualHosts: true},
		{Port: 82, Protocol: routing.HTTP, OnlyVirtualHosts: true},
	}
	router := Compile(table)
	for host, want := range map[string]string{
		"a.b.test": "exact", "A.B.Test.:80": "exact", "x.a.b.test": "narrow", "c.b.test": "narrow", "b.test": "wide", "x.y.z.test": "wide",
		"ab.test": "wide", "test": "any", ".test": "any", "atest": "any", "": "any", "[::1]:80": "any",
		strings.Repeat("a", 300) + ".test": "any",
	} {
		if got := virtualHostName(router, 80, routing.HTTP, host); got != want {
			t.Errorf("%.20q went to %q, want %q", host, got, want)
		}
	}
	got := []string{
		virtualHostName(router, 80, routing.UDP, ""),
		virtualHostName(router, 81, routing.HTTP, "a.test"),
		virtualHostName(router, 81, routing.HTTP, "b.test"),
		virtualHostName(router, 82, routing.HTTP, "a.test"),
		virtualHostName(router, 83, routing.HTTP, "a.test"),
	}
	if want := []string{"dns", "alone", "", "", "ingress"}; !slices.Equal(got, want) {
		t.Errorf("the other ports gave %q, want %q", got, want)
	}
}

func TestASharedPortGivesAHostToTheMoreSpecificSide(t *testing.T) {
	// Each route wins over the routes after it. The test tries every subset of them.
	ranks := []routing.Route{
		{VirtualHost: "web", Host: "a.test"}, {Host: "a.test"},
		{VirtualHost: "web", Host: "*.test"}, {Host: "*.test"},
		{VirtualHost: "web"}, {},
	}
	for present := range 1 << len(ranks) {
		table := &routing.Table{
			VirtualHosts: map[string]routing.VirtualHost{"web": {Port: 80, Protocol: routing.HTTP}},
			Routes:       map[string]routing.Route{},
		}
		want := "web"
		for i, route := range slices.Backward(ranks) {
			route.Path = routing.PathMatch{Type: routing.PathExact, Value: fmt.Sprint("/", i)}
			if present&(1<<i) != 0 {
				table.Routes[route.Path.Value], want = route, cmp.Or(route.VirtualHost, "ingress")
			}
		}
		if got := virtualHostName(Compile(table), 80, routing.HTTP, "a.test"); got != want {
			t.Errorf("with routes %06b the host went to %q, want %q", present, got, want)
		}
	}
}

func TestFindingAnIngressHostDoesNotAllocate(t *testing.T) {
	router := Compile(&routing.Table{
		VirtualHosts: map[string]routing.VirtualHost{"web": {Port: 80, Protocol: routing.HTTP, Host: "*.test"}},
		Routes:       map[string]routing.Route{"old": {Host: "a.test"}, "new": {VirtualHost: "web", Host: "*.test"}},
	})
	for _, port := range []uint16{80, 81} {
		var isIngress bool
		count := testing.AllocsPerRun(100, func() { isIngress = router.Find(port, routing.HTTP, "a.test:80").IsIngress() })
		if count != 0 || !isIngress {
			t.Errorf("port %d: %v allocations, IsIngress %v", port, count, isIngress)
		}
	}
}

// modelRank is a simple model of Gateway API's precedence. The route with the greatest rank should win.
// The rank is nil if the route does not match.
func modelRank(route routing.Route, request *Request) []int {
	allMatch := func(matches []routing.ValueMatch, lookup func(string) (string, bool)) bool {
		return !slices.ContainsFunc(matches, func(m routing.ValueMatch) bool {
			value, found := lookup(m.Name)
			return !found || m.Regex && !regexp.MustCompile("^(?:"+m.Value+")$").MatchString(value) || !m.Regex && value != m.Value
		})
	}
	query, _ := url.ParseQuery(strings.TrimPrefix(request.Query, "?"))
	if !allMatch(route.When.Headers, request.Header.Lookup) || !slices.Contains([]string{"", request.Method}, route.When.Method) ||
		!allMatch(route.When.Query, func(name string) (string, bool) { return query.Get(name), query.Has(name) }) {
		return nil
	}
	var rank []int
	switch {
	case route.Host == request.Host:
		rank = []int{1, 0}
	case route.Host == "", route.Host[0] == '*' && strings.HasSuffix(request.Host, route.Host[1:]):
		rank = []int{0, len(route.Host)}
	default:
		return nil
	}
	switch path, stem := route.Path, strings.TrimSuffix(route.Path.Value, "/"); {
	case path.Type == routing.PathExact && path.Value == request.Path:
		rank = append(rank, 2, 0)
	case path.Type == routing.PathWholeRegex && regexp.MustCompile("^(?:"+path.Value+")$").MatchString(request.Path):
		rank = append(rank, 1, 0)
	case path.Type == routing.PathPrefix && strings.HasPrefix(request.Path+"/", stem+"/"):
		rank = append(rank, 0, len(stem))
	default:
		return nil
	}
	return append(rank, min(len(route.When.Method), 1), len(route.When.Headers), len(route.When.Query), -int(route.Order[0]))
}

func TestPrecedenceAgreesWithAModel(t *testing.T) {
	random := rand.New(rand.NewPCG(10, 10))
	oneOf := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	conditions := func() (matches []routing.ValueMatch) {
		for _, name := range []string{"x", "y"} {
			if value := oneOf("", "", "", "", "1", "1|2"); value != "" {
				matches = append(matches, routing.ValueMatch{Name: name, Value: value, Regex: len(value) > 1})
			}
		}
		return matches
	}
	matched, missed := 0, 0
	for round := range 300 {
		routes, names := map[string]routing.Route{}, []string{}
		for i := range 1 + random.IntN(25) {
			path := routing.PathMatch{Type: routing.PathType(oneOf("Exact", "Prefix", "Prefix")), Value: oneOf("/", "/a", "/a/", "/a/b", "/ab")}
			if random.IntN(8) == 0 {
				path = routing.PathMatch{Type: routing.PathWholeRegex, Value: oneOf("/a.*", "/a|/ab", "/[A-Z]")}
			}
			names = append(names, fmt.Sprintf("%02d", i))
			routes[names[i]] = routing.Route{
				Host: oneOf("", "*.test", "*.b.test", "a.b.test", "b.test"), Path: path, Order: oneOf("1", "2", "3"),
				When: routing.Conditions{Method: oneOf("", "", "GET", "POST"), Headers: conditions(), Query: conditions()},
			}
		}
		gateway := gatewayWith(routes)
		for range 40 {
			request := Request{
				Host: oneOf("a.b.test", "c.a.b.test", "b.test", "test"), Path: oneOf("/", "/a", "/A", "/a/", "/a/b", "/a/b/c", "/a/bc", "/ab"),
				Method: oneOf("GET", "POST"), Query: oneOf("", "?x=1", "?x=2&x=1&y=1", "?%78=%31&y=12", "?X=1&y"),
				Header: headerMap{oneOf("x", "z"): oneOf("1", "2", "12"), oneOf("y", "z"): oneOf("1", "")},
			}
			want, best := "", []int(nil)
			for _, name := range names {
				if rank := modelRank(routes[name], &request); slices.Compare(rank, best) > 0 {
					want, best = name, rank
				}
			}
			got, ok := routeFor(gateway, &request)
			if got != want {
				t.Fatalf("round %d: %+v matched %+v, want %+v", round, request, routes[got], routes[want])
			}
			if ok {
				matched++
			} else {
				missed++
			}
		}
	}
	if matched < 1000 || missed < 1000 {
		t.Errorf("%d requests matched and %d did not, which tests too little of one", matched, missed)
	}
}

func TestAPathThatCouldBypassAClosedRouteIsRefused(t *testing.T) {
	prefix := func(host, path, backend string, filters ...routing.Filter) routing.Route {
		return routing.Route{
			Host:     host,
			Path:     routing.PathMatch{Type: routing.PathPrefix, Value: path},
			Backends: []routing.WeightedBackend{{Name: backend, Weight: 1}},
			Filters:  filters,
		}
	}
	gateway := gatewayWith(map[string]routing.Route{
		"open":           prefix("", "/", "app"),
		"closed":         prefix("a.test", "/admin", ""),
		"moved":          prefix("a.test", "/old", "", routing.Filter{Redirect: &routing.Redirect{}}),
		"unknown filter": prefix("a.test", "/later", "app", routing.Filter{}),
	})
	for text, want := range map[string]bool{
		"a.test //admin": true, "a.test /admin;x": true, "a.test /admin%2Fx": true, "a.test /x/..%2Fadmin": true, "a.test //later": true,
		"a.test /x": false, "a.test //x": false, "a.test //old": false, "a.test /admin": false, "a.test /admin//x": false,
		"b.test //admin": false, "b.test /x/..%2Fy": false,
	} {
		host, path, _ := strings.Cut(text, " ")
		if got := isRefused(gateway, &Request{Host: host, Path: path}); got != want {
			t.Errorf("%s: %v", text, got)
		}
	}
}

func TestBypassesAreRefusedForBothIngressAndGatewayRoutes(t *testing.T) {
	app := []routing.WeightedBackend{{Name: "app", Weight: 1}}
	login := []routing.Filter{{Authentication: &routing.Authentication{Basic: &routing.BasicAuth{Realm: "staff"}}}}
	routesWith := func(expression routing.PathType) map[string]routing.Route {
		return map[string]routing.Route{
			"open":   {Host: "a.test", Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, Backends: app},
			"keys":   {Host: "a.test", Path: routing.PathMatch{Type: expression, Value: "/users/[^/]+/keys"}},
			"staff":  {Host: "b.test", Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, Backends: app, Filters: login},
			"orders": {Host: "b.test", Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/orders"}, Backends: app, Filters: login},
		}
	}
	for api, routes := range map[string]*VirtualHost{
		"Ingress": CompileIngress(routesWith(routing.PathRegex)),
		"Gateway": gatewayWith(routesWith(routing.PathWholeRegex)),
	} {
		for text, want := range map[string]bool{"a.test /users/a%2Fb//keys": true, "a.test /users/a%2Fb": false, "b.test //orders": false} {
			host, path, _ := strings.Cut(text, " ")
			if got := isRefused(routes, &Request{Host: host, Path: path}); got != want {
				t.Errorf("%s, %s: refused is %v", api, text, got)
			}
		}
	}
}
