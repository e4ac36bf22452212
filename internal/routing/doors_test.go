package routing

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
)

type headerMap map[string]string

func (h headerMap) Lookup(name string) (string, bool) {
	value, found := h[name]
	return value, found
}

func doorsOf(table *Table) *Doors { return CompileDoors(table, Compile(table.Routes)) }

// doorWith is a virtual host for any name, with these routes.
func doorWith(routes map[string]Route) *Door {
	table := &Table{VirtualHosts: map[string]VirtualHost{"door": {Port: 80, Protocol: HTTP}}, Routes: map[string]Route{}}
	for name, route := range routes {
		route.VirtualHost = "door"
		table.Routes[name] = route
	}
	door, _ := doorsOf(table).Find(80, HTTP, "")
	return door
}

// side is the name of the virtual host that has a host, or "plain", or "".
func side(doors *Doors, port uint16, protocol Protocol, host string) string {
	switch door, plain := doors.Find(port, protocol, host); {
	case plain:
		return "plain"
	case door != nil:
		return door.Name
	}
	return ""
}

func TestTheClosestVirtualHostHasAName(t *testing.T) {
	table := &Table{VirtualHosts: map[string]VirtualHost{
		"any": {Port: 80, Protocol: HTTP}, "wide": {Port: 80, Protocol: HTTP, Host: "*.test"},
		"narrow": {Port: 80, Protocol: HTTP, Host: "*.b.test"}, "exact": {Port: 80, Protocol: HTTP, Host: "a.b.test"},
		"dns": {Port: 80, Protocol: UDP}, "alone": {Port: 81, Protocol: HTTP, Host: "a.test"},
	}}
	table.Listeners = []Listener{{Port: 81, Protocol: HTTP, OnlyVirtualHosts: true}, {Port: 82, Protocol: HTTP, OnlyVirtualHosts: true}}
	doors := doorsOf(table)
	for host, want := range map[string]string{
		"a.b.test": "exact", "A.B.Test.:80": "exact", "x.a.b.test": "narrow", "c.b.test": "narrow", "b.test": "wide", "x.y.z.test": "wide",
		"ab.test": "wide", "test": "any", ".test": "any", "atest": "any", "": "any", "[::1]:80": "any", strings.Repeat("a", 300) + ".test": "any",
	} {
		if got := side(doors, 80, HTTP, host); got != want {
			t.Errorf("%.20q went to %q, want %q", host, got, want)
		}
	}
	got := []string{side(doors, 80, UDP, ""), side(doors, 81, HTTP, "a.test"), side(doors, 81, HTTP, "b.test"), side(doors, 82, HTTP, "a.test"), side(doors, 83, HTTP, "a.test")}
	if want := []string{"dns", "alone", "", "", "plain"}; !slices.Equal(got, want) {
		t.Errorf("the other ports gave %q, want %q", got, want)
	}
}

func TestASharedPortGivesAHostToTheCloserSide(t *testing.T) {
	// Each outranks those after it.
	ranks := []Route{
		{VirtualHost: "door", Host: "a.test"}, {Host: "a.test"}, {VirtualHost: "door", Host: "*.test"}, {Host: "*.test"}, {VirtualHost: "door"}, {},
	}
	for present := range 1 << len(ranks) {
		table := &Table{VirtualHosts: map[string]VirtualHost{"door": {Port: 80, Protocol: HTTP}}, Routes: map[string]Route{}}
		want := "door"
		for i, route := range slices.Backward(ranks) {
			if route.Path = (PathMatch{Type: PathExact, Value: fmt.Sprint("/", i)}); present&(1<<i) != 0 {
				table.Routes[route.Path.Value], want = route, cmp.Or(route.VirtualHost, "plain")
			}
		}
		if got := side(doorsOf(table), 80, HTTP, "a.test"); got != want {
			t.Errorf("with routes %06b the host went to %q, want %q", present, got, want)
		}
	}
}

func TestFindingAnIngressHostDoesNotAllocate(t *testing.T) {
	doors := doorsOf(&Table{
		VirtualHosts: map[string]VirtualHost{"door": {Port: 80, Protocol: HTTP, Host: "*.test"}},
		Routes:       map[string]Route{"old": {Host: "a.test"}, "new": {VirtualHost: "door", Host: "*.test"}},
	})
	for _, port := range []uint16{80, 81} {
		var plain bool
		if count := testing.AllocsPerRun(100, func() { _, plain = doors.Find(port, HTTP, "a.test:80") }); count != 0 || !plain {
			t.Errorf("port %d: %v allocations, plain %v", port, count, plain)
		}
	}
}

// modelRank is nil if the route does not match. The greater rank wins.
func modelRank(route Route, request *Request) []int {
	holds := func(matches []ValueMatch, lookup func(string) (string, bool)) bool {
		return !slices.ContainsFunc(matches, func(m ValueMatch) bool {
			value, found := lookup(m.Name)
			return !found || m.Regex && !regexp.MustCompile("^(?:"+m.Value+")$").MatchString(value) || !m.Regex && value != m.Value
		})
	}
	query, _ := url.ParseQuery(strings.TrimPrefix(request.Query, "?"))
	if !holds(route.When.Headers, request.Header.Lookup) || !slices.Contains([]string{"", request.Method}, route.When.Method) ||
		!holds(route.When.Query, func(name string) (string, bool) { return query.Get(name), query.Has(name) }) {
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
	case path.Type == PathExact && path.Value == request.Path:
		rank = append(rank, 2, 0)
	case path.Type == PathWholeRegex && regexp.MustCompile("^(?:"+path.Value+")$").MatchString(request.Path):
		rank = append(rank, 1, 0)
	case path.Type == PathPrefix && strings.HasPrefix(request.Path+"/", stem+"/"):
		rank = append(rank, 0, len(stem))
	default:
		return nil
	}
	return append(rank, min(len(route.When.Method), 1), len(route.When.Headers), len(route.When.Query), -int(route.Order[0]))
}

func TestPrecedenceAgreesWithAModel(t *testing.T) {
	random := rand.New(rand.NewPCG(10, 10))
	oneOf := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	conditions := func() (matches []ValueMatch) {
		for _, name := range []string{"x", "y"} {
			if value := oneOf("", "", "", "", "1", "1|2"); value != "" {
				matches = append(matches, ValueMatch{Name: name, Value: value, Regex: len(value) > 1})
			}
		}
		return matches
	}
	matched, missed := 0, 0
	for round := range 300 {
		routes, names := map[string]Route{}, []string{}
		for i := range 1 + random.IntN(25) {
			path := PathMatch{Type: PathType(oneOf("Exact", "Prefix", "Prefix")), Value: oneOf("/", "/a", "/a/", "/a/b", "/ab")}
			if random.IntN(8) == 0 {
				path = PathMatch{Type: PathWholeRegex, Value: oneOf("/a.*", "/a|/ab", "/[A-Z]")}
			}
			names = append(names, fmt.Sprintf("%02d", i))
			routes[names[i]] = Route{
				Host: oneOf("", "*.test", "*.b.test", "a.b.test", "b.test"), Path: path, Order: oneOf("1", "2", "3"),
				When: Conditions{Method: oneOf("", "", "GET", "POST"), Headers: conditions(), Query: conditions()},
			}
		}
		door := doorWith(routes)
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
			got, ok := door.Match(&request)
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

func TestEvades(t *testing.T) {
	prefix := func(host, path, backend string, filters ...Filter) Route {
		return Route{Host: host, Path: PathMatch{Type: PathPrefix, Value: path}, Backends: []WeightedBackend{{Name: backend, Weight: 1}}, Filters: filters}
	}
	door := doorWith(map[string]Route{
		"open": prefix("", "/", "app"), "shut": prefix("a.test", "/admin", ""), "moved": prefix("a.test", "/old", "", Filter{Redirect: &Redirect{}}),
		"unknown filter": prefix("a.test", "/later", "app", Filter{}),
	})
	for text, want := range map[string]bool{
		"a.test //admin": true, "a.test /admin;x": true, "a.test /admin%2Fx": true, "a.test /x/..%2Fadmin": true, "a.test //later": true,
		"a.test /x": false, "a.test //x": false, "a.test //old": false, "a.test /admin": false, "a.test /admin//x": false,
		"b.test //admin": false, "b.test /x/..%2Fy": false,
	} {
		host, path, _ := strings.Cut(text, " ")
		request := Request{Host: host, Path: path}
		matched, _ := door.Match(&request)
		if got := door.Evades(request, matched, func(string) bool { return true }); got != want {
			t.Errorf("%s: %v", text, got)
		}
	}
}
