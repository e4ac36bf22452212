package capability

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// gatewayTables returns the two arguments of Merge. base has one Ingress host on port 443.
// part has a virtual host on the same port with the given routes, each named by its index.
func gatewayTables(routes ...routing.Route) (base, part *routing.Table) {
	shares := []routing.WeightedBackend{{Name: "b", Weight: 1}}
	base = &routing.Table{
		Frontend: routing.Frontend{
			Listeners:           []routing.Listener{{Name: "https", Protocol: routing.HTTPS, Port: 443}},
			DefaultCertificates: []string{"claim"},
		},
		Routes: map[string]routing.Route{"old": {Host: "old.test", Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}}},
		Certificates: map[string]routing.Certificate{
			"claim":   {Chain: []byte("claim")},
			"ingress": {Hosts: []string{"*.shop.test"}, Chain: []byte("ingress")},
		},
	}
	part = &routing.Table{
		VirtualHosts: map[string]routing.VirtualHost{"web": {Port: 443, Protocol: routing.HTTPS, Certificates: []string{"gateway"}}},
		Routes:       map[string]routing.Route{}, Backends: map[string]routing.Backend{"b": {}},
		Certificates: map[string]routing.Certificate{"gateway": {Chain: []byte("gateway")}},
	}
	for i, route := range routes {
		route.VirtualHost, route.Source, route.Backends = "web", objectref.Ref{Name: fmt.Sprint(i)}, shares
		part.Routes[route.Source.Name] = route
	}
	return base, part
}

func TestARefusedMatchClosesWhatWouldGetItsRequests(t *testing.T) {
	at := func(kind routing.PathType, path string) routing.Route {
		return routing.Route{Path: routing.PathMatch{Type: kind, Value: path}}
	}
	post := func(route routing.Route) routing.Route {
		route.When.Method = "POST"
		return route
	}
	others := []routing.Route{
		at("Prefix", "/"), at("Prefix", "/api"), at("Prefix", "/api/v1"), at("Prefix", "/api/docs"), at("Exact", "/api/v2"),
	}
	provider := providerWithout(features.Conditions, features.WholeRegexPaths, features.UnusualCharacters, features.LongPaths)
	for _, each := range []struct {
		refused routing.Route
		closed  string
	}{
		{post(at("Prefix", "/api/")), "1 5"},
		{post(at("Exact", "/api")), "5"},
		{post(at("Exact", "/api/v2")), "4 5"},
		{at("WholeRegex", `/api/v\d/.*`), "1 2 5"},
		{at("WholeRegex", `(?i)/api`), "0 1 2 3 5"},
		{at("Prefix", "/api/a:b"), "1 5"},
		{at("Exact", "/api/v1/"+strings.Repeat("x", routing.LongPath)), "2 5"},
	} {
		merged, refusals := provider.Merge(gatewayTables(append(others, each.refused)...))
		var closed, told []string
		for _, name := range slices.Sorted(maps.Keys(merged.Routes)) {
			if route := merged.Routes[name]; route.VirtualHost != "" && route.IsClosed() {
				closed = append(closed, name)
			}
		}
		for _, refusal := range refusals {
			told = append(told, refusal.Object.Name)
		}
		slices.Sort(told)
		if strings.Join(closed, " ") != each.closed || !slices.Equal(told, closed) {
			t.Errorf("%s: closed %v and told %v, want %s", each.refused, closed, told, each.closed)
		}
	}
}

func TestCertificatesFollowTheirHosts(t *testing.T) {
	root := routing.PathMatch{Type: routing.PathPrefix, Value: "/"}
	base, part := gatewayTables(routing.Route{Path: root}, routing.Route{Host: "*.shop.test", Path: root})
	base.Routes["kept"] = routing.Route{Host: "kept.shop.test", Path: root}
	merged, _ := nginx().Merge(base, part)
	hostsOf := func(name string) []string { return merged.Certificates[name].Hosts }
	got := fmt.Sprint(merged.DefaultCertificates, hostsOf("gateway"), hostsOf("ingress"), hostsOf("claim"))
	if want := "[gateway claim] [*.shop.test] [kept.shop.test] [old.test]"; got != want {
		t.Errorf("the defaults, and the hosts of the Gateway, the Ingress and the claim: got %s, want %s", got, want)
	}
}

// A proxy calls Restrict on the table that it receives.
// That table was merged for the proxy's own provider, or for another provider while the claim is changing its class.
func TestRestrictAgreesWithMerge(t *testing.T) {
	root := routing.PathMatch{Type: routing.PathPrefix, Value: "/"}
	onlyGET := routing.Route{Host: "a.shop.test", Path: root, When: routing.Conditions{Method: "GET"}}
	base, part := gatewayTables(routing.Route{Path: root}, onlyGET)
	before := base.String() + part.String()
	whole, _ := All()[0].Merge(base, part)
	for _, p := range All()[1:] {
		want, _ := p.Merge(base, part)
		for _, sent := range []*routing.Table{want, whole} {
			if got, _ := p.Restrict(sent); got.String() != want.String() {
				t.Errorf("%s: got\n%s\nwant\n%s", p.Name, got, want)
			}
		}
	}
	if after := base.String() + part.String(); after != before {
		t.Errorf("the tables have changed to\n%s", after)
	}
}
