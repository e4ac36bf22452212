package capability

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
	"github.com/berth-lb/berth/internal/routing/match"
)

func tableOf(routes ...routing.Route) *routing.Table {
	table := &routing.Table{Routes: map[string]routing.Route{}, Backends: map[string]routing.Backend{"b": {}, "other": {}}}
	for _, route := range routes {
		table.Routes[route.Key()] = route
	}
	return table
}

// everyFilter returns one filter for each field of routing.Filter, keyed by the field's name.
func everyFilter() map[string]routing.Filter {
	all := map[string]routing.Filter{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[routing.Filter]()) {
		var filter routing.Filter
		reflect.ValueOf(&filter).Elem().FieldByIndex(field.Index).Set(reflect.New(field.Type.Elem()))
		switch {
		case filter.Authentication != nil:
			filter.Authentication.Basic = &routing.BasicAuth{}
		case filter.TemplatedHeaders != nil:
			filter.TemplatedHeaders.Response = []routing.TemplatedHeader{{Name: "A"}}
		}
		all[field.Name] = filter
	}
	return all
}

func TestEveryFilterHasARowInTheTableOfKinds(t *testing.T) {
	for name, filter := range everyFilter() {
		if filter.Role() == routing.Unknown {
			t.Errorf("Filter.%s has no row in the table in routing/kinds.go", name)
		}
	}
}

func TestEveryFilterNeedsAFeature(t *testing.T) {
	for name, filter := range everyFilter() {
		if name == "RequestHeaders" || name == "ResponseHeaders" { // Every provider must have these.
			continue
		}
		route := routeTo("b", "shop.test", routing.PathPrefix, "/")
		route.Filters = []routing.Filter{filter}
		got, refusals := providerWithout(features.All()...).Restrict(tableOf(route))
		left := got.Routes[route.Key()]
		if len(refusals) == 0 || refusals[0].Closes != (len(left.Backends) == 0) || filter.IsAccessRule() && !refusals[0].Closes {
			t.Errorf("%s: got %v and\n%s", name, refusals, got)
		}
	}
}

func TestAnUnknownFilterClosesItsRouteOnEveryProvider(t *testing.T) {
	for _, later := range []string{
		`{"jwt": {}}`, `{"authentication": {"jwt": {}}}`, `{"authentication": {"basic": {"users": {}}, "jwt": {}}}`,
	} {
		route := routeTo("b", "shop.test", routing.PathPrefix, "/")
		route.Filters = make([]routing.Filter, 1)
		if err := json.Unmarshal([]byte(later), &route.Filters[0]); err != nil {
			t.Fatal(err)
		}
		for _, p := range All() {
			got, refusals := p.Restrict(tableOf(route))
			left := got.Routes[route.Key()]
			if !left.IsClosed() || p.Name != "builtin" && (len(left.Backends) > 0 || len(refusals) != 1 || !refusals[0].Closes) {
				t.Errorf("%s with %s: got %v and\n%s", p.Name, later, refusals, got)
			}
		}
	}
}

func TestAnOptionalFilterIsDroppedAndTheOtherFiltersKeepTheirBackends(t *testing.T) {
	route := routeTo("b", "shop.test", routing.PathPrefix, "/")
	canary := routing.Filter{Canary: &routing.Canary{Backend: "other"}}
	route.Filters = []routing.Filter{{Throttle: &routing.Throttle{}}, canary}
	got, refusals := providerWithout(features.Throttle).Restrict(tableOf(route))
	want := fault.Fault{
		Object: route.Source, Reason: ReasonUnsupported,
		Cause:  "the route shop.test/ is served, but one of its settings is ignored: provider small does not support response throttling",
		Remedy: "remove the setting that needs it, or use a class with provider builtin",
	}
	if diff := cmp.Diff([]fault.Fault{want}, refusals); diff != "" {
		t.Error(diff)
	}
	route.Filters = []routing.Filter{canary}
	if got.String() != tableOf(route).String() {
		t.Errorf("got\n%s", got)
	}
}

func TestNoWiderRouteGetsTheRequestsOfAClosedPattern(t *testing.T) {
	for _, c := range []struct {
		pattern routing.PathMatch
		open    map[string]bool
	}{
		{
			routing.PathMatch{Type: routing.PathBegins, Value: "/api/ad"},
			map[string]bool{"/api/admin": false, "/api/ad/long": true, "/": true, "/shop": true},
		},
		{
			routing.PathMatch{Type: routing.PathRegex, Value: "/(api|x)/a"},
			map[string]bool{"/api/admin": false, "/X/a": false, "/api/ad/long": true},
		},
		{
			routing.PathMatch{Type: routing.PathRegex, Value: "/API/a.*"},
			map[string]bool{"/api/admin": false, "/Api/a": false, "/shop": true},
		},
	} {
		routes := []routing.Route{routeTo("b", "shop.test", c.pattern.Type, c.pattern.Value)}
		for _, path := range []string{"/", "/api", "/api/ad/long", "/shop"} {
			routes = append(routes, routeTo("other", "shop.test", routing.PathPrefix, path))
		}
		for _, p := range []Provider{providerWithout(features.BeginsPaths, features.RegexPaths), f5(), gcp()} {
			got, _ := p.Restrict(tableOf(routes...))
			for path, want := range c.open {
				name, found := match.CompileIngress(got.Routes).Match("shop.test", path)
				if route := got.Routes[name]; !found || IsPattern(route.Path) || len(route.Backends) > 0 != want {
					t.Errorf("%s, %v: %s is open: want %t in\n%s", p.Name, c.pattern, path, want, got)
				}
			}
			// A proxy restricts the table that the operator has already restricted, which must change nothing.
			if again, refusals := p.Restrict(got); again.String() != got.String() || len(refusals) > 0 {
				t.Errorf("restricting again gave %v and\n%s", refusals, again)
			}
		}
	}
}

func TestAPatternClosesNoRouteOfAnotherNamespace(t *testing.T) {
	owned := func(owner string, kind routing.PathType, path string) routing.Route {
		route := routeTo("b", "shop.test", kind, path)
		route.Owner, route.Source = owner, objectref.Ref{Namespace: owner}
		return route
	}
	for _, p := range []Provider{nginx(), traefik(), f5(), gcp()} {
		got, refusals := p.Restrict(tableOf(owned("blue", routing.PathRegex, `/blue/\d\b`), owned("blue", routing.PathPrefix, "/blue"),
			owned("red", routing.PathPrefix, "/"), owned("red", routing.PathPrefix, "/red")))
		for path, want := range map[string]bool{"/": true, "/red": true, "/blue/1": false} {
			if name, _ := match.CompileIngress(got.Routes).Match("shop.test", path); len(got.Routes[name].Backends) > 0 != want {
				t.Errorf("%s: %s is open: want %t in\n%s", p.Name, path, want, got)
			}
		}
		if slices.ContainsFunc(refusals, func(r fault.Fault) bool { return r.Object.Namespace != "blue" }) ||
			!slices.ContainsFunc(refusals, func(r fault.Fault) bool { return strings.Contains(r.Message(), "shop.test/ of another namespace") }) {
			t.Errorf("%s: got %v", p.Name, refusals)
		}
	}
}

func TestAnAccessRuleProtectsEveryBackendOfItsServicePort(t *testing.T) {
	root := routeTo("b", "shop.test", routing.PathPrefix, "/")
	protected := routeTo("b@admin", "shop.test", routing.PathPrefix, "/admin")
	protected.Filters = []routing.Filter{{DenyRanges: &routing.DenyRanges{}}}
	table := tableOf(protected, root)
	port := routing.ServicePort{Namespace: "shop", Name: "b", Port: 80}
	table.Backends = map[string]routing.Backend{"b": {Service: port}, "b@admin": {Service: port, HTTP2: true}}
	for _, p := range []Provider{f5(), gcp()} {
		if got, _ := p.Restrict(table); len(got.Routes[root.Key()].Backends) > 0 {
			t.Errorf("%s: /%%61dmin reaches the protected backend in\n%s", p.Name, got)
		}
	}
}

func TestTheRemedyForAnUnknownFilterIsAnUpgrade(t *testing.T) {
	want := "provider nginx does not know one of the route's filters, which may come from a later release; " +
		"upgrade the proxy to the operator's release"
	if got := nginx().Explain(features.UnknownFilter).Message(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
