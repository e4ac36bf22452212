package capability

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

func providerWithout(missing ...features.Feature) Provider {
	p := Provider{Name: "small", Lacks: map[features.Feature]string{}}
	for _, feature := range missing {
		p.Lacks[feature] = "it is small"
	}
	return p
}

func routeTo(backend, host string, kind routing.PathType, path string) routing.Route {
	return routing.Route{
		Host:     host,
		Path:     routing.PathMatch{Type: kind, Value: path},
		Source:   objectref.Ref{Kind: objectref.Ingress, Namespace: "shop", Name: backend},
		Backends: []routing.WeightedBackend{{Name: backend, Weight: 1}},
	}
}

// tableUsing returns a table in which a route of the given path type uses the backend.
// If kind is empty, the listener uses the backend instead.
// The table also has one route and one listener with an ordinary backend, named "plain".
func tableUsing(backend routing.Backend, kind routing.PathType, listener routing.Listener) *routing.Table {
	table := &routing.Table{
		Frontend: routing.Frontend{Listeners: []routing.Listener{{Name: "db", Protocol: routing.TCP, Port: 1, Backend: "plain"}}},
		Routes:   map[string]routing.Route{"plain": routeTo("plain", "", routing.PathPrefix, "/")},
		Backends: map[string]routing.Backend{"plain": {}, "special": backend},
	}
	if kind != "" {
		table.Routes["special"] = routeTo("special", "shop.test", kind, "")
	} else {
		listener.Name, listener.Port, listener.Backend = "special", 2, "special"
		table.Listeners = append(table.Listeners, listener)
	}
	return table
}

func TestRestrictClosesOnlyWhatNeedsTheFeature(t *testing.T) {
	route := func(backend routing.Backend) *routing.Table {
		return tableUsing(backend, routing.PathPrefix, routing.Listener{})
	}
	stream := func(backend routing.Backend, protocol routing.Protocol) *routing.Table {
		return tableUsing(backend, "", routing.Listener{Protocol: protocol})
	}
	changed := func(change func(*routing.Route)) *routing.Table {
		table := route(routing.Backend{})
		special := table.Routes["special"]
		change(&special)
		table.Routes["special"] = special
		return table
	}
	with := func(path string, filters ...routing.Filter) *routing.Table {
		return changed(func(r *routing.Route) { r.Path.Value, r.Filters = path, filters })
	}
	sets := func(name, value int) *routing.HeaderChanges {
		return &routing.HeaderChanges{Set: []routing.Header{{Name: strings.Repeat("n", name), Value: strings.Repeat("v", value)}}}
	}
	check := &routing.HealthCheck{}
	longName := strings.Repeat("n", 47)
	tclHeader := &routing.HeaderChanges{Set: []routing.Header{{Name: "A", Value: " TCL:1"}}}
	cases := []struct {
		table *routing.Table
		needs []features.Feature
	}{
		{route(routing.Backend{HTTP2: true}), []features.Feature{features.HTTP2Backends}},
		{with("/", routing.Filter{SourceRanges: &routing.SourceRanges{}}), []features.Feature{features.SourceRanges}},
		{with("/", routing.Filter{Redirect: routing.ToHTTPS(443)}), nil},
		{with("/", routing.Filter{Redirect: routing.ToHTTPS(8443)}), []features.Feature{features.RedirectPort}},
		{
			with("/", routing.Filter{ReplacePrefix: &routing.ReplacePrefix{With: "/v2"}}),
			[]features.Feature{features.ReplacePrefix},
		},
		{
			with("/", routing.Filter{ReplacePrefix: &routing.ReplacePrefix{With: "/$1"}}),
			[]features.Feature{features.ReplacePrefix, features.UnusualCharacters},
		},
		{with("/", routing.Filter{RequestHeaders: tclHeader}), []features.Feature{features.UnusualCharacters}},
		{changed(func(r *routing.Route) { r.IdleTimeout = 1 }), []features.Feature{features.IdleTimeouts}},
		{changed(func(r *routing.Route) { r.Backends = append(r.Backends, r.Backends...) }), []features.Feature{features.Weights}},
		{with(strings.Repeat("/a", 100), routing.Filter{RequestHeaders: sets(46, 4000)}), nil},
		{
			with(strings.Repeat("/a", 101), routing.Filter{RequestHeaders: sets(47, 1)}),
			[]features.Feature{features.LongPaths, features.LongHeaders},
		},
		{with("/", routing.Filter{ResponseHeaders: sets(1, 4001)}), []features.Feature{features.LongHeaders}},
		{
			with("/", routing.Filter{ResponseHeaders: &routing.HeaderChanges{Remove: []string{longName}}}),
			[]features.Feature{features.LongHeaders},
		},
		{route(routing.Backend{ProxyProtocol: 2}), []features.Feature{features.ProxyProtocolToHTTP}},
		{route(routing.Backend{TLS: &routing.BackendTLS{}}), []features.Feature{features.BackendTLS}},
		{
			route(routing.Backend{External: &routing.ExternalName{}, Check: check}),
			[]features.Feature{features.ExternalName, features.HealthCheckHTTP},
		},
		{route(routing.Backend{Balance: routing.LeastRequests}), []features.Feature{features.LeastRequests}},
		{route(routing.Backend{Balance: routing.ConsistentHash}), []features.Feature{features.HashClient}},
		{
			route(routing.Backend{Balance: routing.ConsistentHash, HashBy: routing.HashKey{Source: routing.HashPath}}),
			[]features.Feature{features.HashRequest},
		},
		{
			tableUsing(routing.Backend{ProxyProtocol: 1, TLS: &routing.BackendTLS{}}, routing.PathPassthrough, routing.Listener{}),
			[]features.Feature{features.Passthrough, features.ProxyProtocol1Stream},
		},
		{
			tableUsing(routing.Backend{}, "", routing.Listener{Protocol: routing.TCP, ProxyProtocol: true}),
			[]features.Feature{features.ProxyProtocolIn},
		},
		{
			stream(routing.Backend{ProxyProtocol: 2, Check: check}, routing.TCP),
			[]features.Feature{features.ProxyProtocol2Stream, features.HealthCheckStream},
		},
		{
			stream(routing.Backend{ProxyProtocol: 2, Check: check, Balance: routing.LeastRequests}, routing.UDP),
			[]features.Feature{features.UDPListeners, features.StreamBalance},
		},
	}
	// Only the features before TrustedProxies are tested here.
	// TCPListeners is skipped, since it would close the plain listener too.
	tested := features.All()[:slices.Index(features.All(), features.TrustedProxies)]
	tested = slices.DeleteFunc(tested, func(f features.Feature) bool { return f == features.TCPListeners })
	for _, feature := range tested {
		covered := false
		for _, c := range cases {
			before := c.table.String()
			got, refusals := providerWithout(feature).Restrict(c.table)
			if c.table.String() != before {
				t.Fatalf("without %s, Restrict changed its argument:\n%s", feature, before)
			}
			if !slices.Contains(c.needs, feature) {
				if got.String() != before || len(refusals) > 0 {
					t.Errorf("without %s: got %v and\n%swant no change of\n%s", feature, refusals, got, before)
				}
				continue
			}
			covered = true
			if len(refusals) != 1 || !strings.Contains(refusals[0].Message(), "does not support "+string(feature)+";") ||
				refusals[0].Object != c.table.Routes["special"].Source {
				t.Errorf("without %s: got refusals %v of\n%s", feature, refusals, before)
			}
			// The backend must be removed too, so that no renderer sees a setting that its provider lacks.
			if text := got.String(); strings.Contains(text, "-> special") || strings.Contains(text, "backend special") ||
				strings.Count(text, "-> plain") != 2 ||
				len(got.Routes) != len(c.table.Routes) || len(got.Listeners) != len(c.table.Listeners) {
				t.Errorf("without %s: got\n%sfrom\n%s", feature, text, before)
			}
		}
		if !covered {
			t.Errorf("no case needs %s", feature)
		}
	}
}

func TestRestrictForAProviderThatDoesNotDecodePaths(t *testing.T) {
	table := tableUsing(routing.Backend{}, routing.PathPrefix, routing.Listener{})
	admin := routeTo("special", "shop.test", routing.PathPrefix, "/admin")
	admin.Filters = []routing.Filter{{SourceRanges: &routing.SourceRanges{}}}
	table.Routes["t-admin"] = admin
	table.Routes["u-exact"] = routeTo("special", "shop.test", routing.PathExact, "/about")
	table.Routes["v-elsewhere"] = routeTo("special", "blog.test", routing.PathPrefix, "/")
	table.Routes["w-odd"] = routeTo("plain", "blog.test", routing.PathPrefix, "/a$b")
	provider := providerWithout(features.SourceRanges, features.DecodedPaths, features.UnusualCharacters, features.TCPListeners)
	got, refusals := provider.Restrict(table)
	want := `listener db TCP 1 -> none
route * Prefix / -> plain (Ingress shop/plain)
route shop.test Prefix  -> none (Ingress shop/special)
route shop.test Prefix /admin -> none (Ingress shop/special)
route shop.test Exact /about -> special (Ingress shop/special)
route blog.test Prefix / -> special (Ingress shop/special)
backend plain -> none
backend special -> none
`
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Error(diff)
	}
	for i, start := range []string{
		"the route shop.test, through which a client could bypass the access rule of the route shop.test/admin, is closed: " +
			"provider small does not support source ranges",
		"the route shop.test/admin is closed",
		"the route blog.test/a$b is left out",
		"listener db is closed: provider small does not support TCP listeners",
	} {
		if len(refusals) != 4 || !strings.HasPrefix(refusals[i].Message(), start) {
			t.Errorf("got %v, want four, with %q", refusals, start)
		}
	}
}

func TestRestrictLeavesNothingOfAFeature(t *testing.T) {
	table := tableUsing(routing.Backend{}, routing.PathPassthrough, routing.Listener{})
	table.Listeners = append(table.Listeners, routing.Listener{Name: "web", Protocol: routing.HTTP, Port: 80, ProxyProtocol: true})
	got, _ := providerWithout(features.Passthrough, features.ProxyProtocolIn).Restrict(table)
	want := `listener db TCP 1 -> plain
listener web TCP 80 -> none
route * Prefix / -> plain (Ingress shop/plain)
route shop.test Fallback -> none (Ingress shop/special)
backend plain -> none
`
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestARefusalNamesTheRouteAndTheRemedy(t *testing.T) {
	for want, route := range map[string]routing.Route{
		"the route shop.test/cart":                 routeTo("b", "shop.test", routing.PathExact, "/cart"),
		`path /a\nb`:                               routeTo("b", "", routing.PathPrefix, "/a\nb"),
		"path " + strings.Repeat("/a", 40) + "...": routeTo("b", "", routing.PathPrefix, strings.Repeat("/a", 95)),
		"the default backend":                      routeTo("b", "", routing.PathFallback, ""),
		"the default backend of shop.test":         routeTo("b", "shop.test", routing.PathFallback, ""),
	} {
		_, got := providerWithout(features.ExternalName).Restrict(&routing.Table{
			Routes: map[string]routing.Route{"r": route}, Backends: map[string]routing.Backend{"b": {External: &routing.ExternalName{}}},
		})
		refusal := fault.Fault{
			Object: route.Source, Reason: ReasonUnsupported, Closes: true,
			Cause:  want + " is closed: provider small does not support ExternalName backends",
			Remedy: "remove the setting that needs it, or use a class with provider builtin",
		}
		if diff := cmp.Diff([]fault.Fault{refusal}, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestEveryMissingFeatureIsListedAndHasAReason(t *testing.T) {
	for _, p := range All() {
		if found, ok := Named(p.Name); !ok || found.Name != p.Name {
			t.Errorf("Named(%q) = %v, %t", p.Name, found, ok)
		}
		for feature, cause := range p.Lacks {
			if !slices.Contains(features.All(), feature) || cause == "" || !All()[0].Has(feature) {
				t.Errorf("%s lacks %q, which must be in Features, have a cause, and be had by %s", p.Name, feature, All()[0].Name)
			}
		}
	}
	if _, ok := Named("absent"); ok {
		t.Error("Named finds a provider that does not exist")
	}
}
