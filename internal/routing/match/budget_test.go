package match

import (
	"fmt"
	"net/http"
	"regexp/syntax"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

// numbered returns a route for / and count more routes, each named by its number. All are for shop.test.
func numbered(count int, route func(i int) routing.Route) map[string]routing.Route {
	routes := map[string]routing.Route{"root": {Host: "shop.test", Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}}}
	for i := range count {
		each := route(i)
		each.Host = "shop.test"
		routes[fmt.Sprint(i)] = each
	}
	return routes
}

func numberedPaths(count int, kind routing.PathType, format string) map[string]routing.Route {
	return numbered(count, func(i int) routing.Route {
		return routing.Route{Path: routing.PathMatch{Type: kind, Value: fmt.Sprintf(format, i)}}
	})
}

func longPath() string { return strings.Repeat("/segment", 4000) }

const maxStepsPerCharacter = 2000

func TestMatchingStopsAtTheBoundAndFindsNoWiderRoute(t *testing.T) {
	for _, count := range []int{100, 1000} {
		var budget Budget
		ingress := CompileIngress(numberedPaths(count, routing.PathRegex, "/.*/end%d$"))
		name, ok := routeFor(ingress, &Request{Host: "shop.test", Path: longPath(), Budget: &budget})
		if ok || !budget.Exhausted() || budget.Status() != http.StatusRequestURITooLong {
			t.Errorf("%d expressions: got route %q after %d steps", count, name, budget.steps)
		}
		if budget.steps > routing.MaxSteps+maxStepsPerCharacter {
			t.Errorf("%d expressions took %d steps", count, budget.steps)
		}
	}
}

func TestUsualExpressionsStayFarBelowTheBound(t *testing.T) {
	for _, test := range []struct{ format, path string }{
		{"/app%d(/|$)(.*)", "/APP999" + longPath()},
		{"/api/v1/tenants/service-%d(/|$)(.*)", "/api/v1/tenants/service-999" + longPath()},
		{"/api/v1/users/[^/]+/item%d(/|$)", "/api/v1/users/ann/item999" + longPath()},
		{"/.*/end%d$", "/an/ordinary/path/of/some/length/end999"},
	} {
		var budget Budget
		ingress := CompileIngress(numberedPaths(1000, routing.PathRegex, test.format))
		name, _ := routeFor(ingress, &Request{Host: "shop.test", Path: test.path, Budget: &budget})
		if name != "999" || budget.steps > routing.MaxSteps/5 {
			t.Errorf("%s: got route %q after %d steps", test.format, name, budget.steps)
		}
	}
}

func TestAGatewaysMatchesShareTheBound(t *testing.T) {
	long := longPath()
	when := func(conditions func(match []routing.ValueMatch) routing.Conditions, regex bool) map[string]routing.Route {
		return numbered(1000, func(i int) routing.Route {
			match := []routing.ValueMatch{{Name: "name", Value: fmt.Sprintf(".*end%d", i), Regex: regex}}
			return routing.Route{Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, When: conditions(match)}
		})
	}
	header := func(match []routing.ValueMatch) routing.Conditions { return routing.Conditions{Headers: match} }
	query := func(match []routing.ValueMatch) routing.Conditions { return routing.Conditions{Query: match} }
	for name, test := range map[string]struct {
		routes  map[string]routing.Route
		request Request
		status  int
	}{
		"path":        {numberedPaths(1000, routing.PathWholeRegex, ".*/end%d"), Request{Path: long}, http.StatusRequestURITooLong},
		"header":      {when(header, true), Request{Path: "/", Header: headerMap{"name": long}}, http.StatusRequestHeaderFieldsTooLarge},
		"query":       {when(query, true), Request{Path: "/", Query: "?name=" + long}, http.StatusRequestURITooLong},
		"exact query": {when(query, false), Request{Path: "/", Query: "?" + strings.Repeat("a&", 16000)}, http.StatusRequestURITooLong},
	} {
		gateway, budget := gatewayWith(test.routes), &Budget{}
		test.request.Host, test.request.Budget = "shop.test", budget
		route, ok := routeFor(gateway, &test.request)
		if ok || !budget.Exhausted() || budget.Status() != test.status || budget.steps > routing.MaxSteps+2*len(long) {
			t.Errorf("%s: got route %q and status %d after %d steps", name, route, budget.Status(), budget.steps)
		}
		if route, _ := routeFor(gateway, &Request{Host: "shop.test", Path: "/short", Budget: &Budget{}}); route != "root" {
			t.Errorf("%s: a short request got route %q", name, route)
		}
	}
}

func TestAlternatePathsShareTheRequestsBudget(t *testing.T) {
	gateway := gatewayWith(numberedPaths(200, routing.PathWholeRegex, ".*/end%d")) // The routes have no backends, so all are closed.
	request := Request{Host: "shop.test", Path: "/" + strings.Repeat("/segment", 60), Budget: &Budget{}}
	result := gateway.MatchRequest(&request)
	if result.Route == nil {
		t.Fatal("the original path alone exhausts the budget")
	}
	_, refused := gateway.FindBypassedRoute(&request, result, func(string) bool { return true })
	if !refused || !request.Budget.Exhausted() {
		t.Errorf("the request went on after %d steps", request.Budget.steps)
	}
}

func TestLongestPath(t *testing.T) {
	for format, want := range map[string]int{"/app%d(/|$)(.*)": 0, "/.*/end%d$": 1000} {
		if got := CompileIngress(numberedPaths(1000, routing.PathRegex, format)).LongestPath("shop.test"); got != want {
			t.Errorf("%s: got %d, want %d", format, got, want)
		}
	}
}

func FuzzAnExpressionMatchesAlikeWithABudget(f *testing.F) {
	for _, seed := range [][2]string{
		{"/app(/|$)(.*)", "/APP/x"}, {"/ks", "/\u212a\u017f"}, {"/a|/b", "/b"}, {"(?-i:/A){2,5}", "/A/A"}, {`/é\b`, "/É\xff"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, text string) {
		compiled, err := routing.CompilePath(pattern)
		if err != nil {
			return
		}
		e, budget := NewExpression(compiled), &Budget{}
		if got := e.Matches(text, budget); got != compiled.MatchString(text) && !budget.Exhausted() {
			t.Errorf("%q on %q: got %v", pattern, text, got)
		}
		parsed, _ := syntax.Parse(compiled.String(), syntax.Perl)
		if program, _ := syntax.Compile(parsed.Simplify()); len(program.Inst) > 2*e.stepsPerCharacter+2 {
			t.Errorf("%q has %d instructions, and is charged for %d", pattern, len(program.Inst), e.stepsPerCharacter)
		}
	})
}

func BenchmarkOneLongPath(b *testing.B) {
	for name, test := range map[string]struct{ format, path string }{
		"usual":     {"/app%d(/|$)(.*)", "/app999" + longPath()},
		"scanning":  {"/.*/end%d$", longPath()},
		"costliest": {"/.*[a-z/]{900}end%d", longPath()},
	} {
		matcher := CompileIngress(numberedPaths(1000, routing.PathRegex, test.format))
		b.Run(name, func(b *testing.B) {
			var budget Budget
			for b.Loop() {
				budget = Budget{}
				routeFor(matcher, &Request{Host: "shop.test", Path: test.path, Budget: &budget})
			}
			b.ReportMetric(float64(budget.steps), "steps/op")
		})
	}
}
