package explain

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

func TestForwardedHeadersCountOnlyFromATrustedProxy(t *testing.T) {
	const trusted, untrusted = "10.0.0.1", "198.51.100.1"
	root, up := routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, []routing.WeightedBackend{{Name: "up", Weight: 1}}
	office := &routing.SourceRanges{Allow: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}
	table := tableOf(
		routing.Route{Host: "redirect.test", Path: root, Filters: []routing.Filter{{Redirect: routing.ToHTTPS(443)}}},
		routing.Route{Host: "office.test", Path: root, Filters: []routing.Filter{{SourceRanges: office}}},
	)
	table.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	source := objectref.Ref{Kind: "Gateway", Namespace: "shop", Name: "web"}
	table.VirtualHosts = map[string]routing.VirtualHost{
		"web": {Port: 80, Protocol: routing.HTTP, Host: "gateway.test", Section: "web", Source: source},
	}
	table.Routes["secure"] = routing.Route{
		VirtualHost: "web", Host: "gateway.test", Path: root, Backends: up,
		When: routing.Conditions{Headers: []routing.ValueMatch{{Name: "x-forwarded-proto", Value: "https"}}},
	}
	header := message.Header{{Name: "X-Forwarded-Proto", Value: "https"}, {Name: "X-Forwarded-For", Value: "192.0.2.7"}}
	for _, test := range []struct{ host, peer, want string }{
		{"redirect.test", trusted, "forwarded as /"},
		{"redirect.test", untrusted, "308 Permanent Redirect to https://redirect.test/"},
		{"office.test", trusted, "forwarded as /"},
		{"office.test", untrusted, "403 Forbidden: 198.51.100.1 is outside the rule's source ranges"},
		{"gateway.test", trusted, "forwarded as /"},
		{"gateway.test", untrusted, "404 Not Found: no rule of listener web of Gateway shop/web matches"},
	} {
		request := must(must(ParseRequest(test.host, "")).WithMethodAndHeader("GET", header))
		request.Client = netip.MustParseAddr(test.peer)
		if got := predict(table, routing.Listener{Protocol: routing.HTTP, Port: 80}, request).answer.Summary; got != test.want {
			t.Errorf("%s from %s: %q, want %q", test.host, test.peer, got, test.want)
		}
	}
}

func TestACanarysShareIsShown(t *testing.T) {
	canary := &routing.Canary{Backend: "next", Header: "X-Canary", Weight: 10, Total: 100}
	table := tableOf(routing.Route{Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, Filters: []routing.Filter{{Canary: canary}}})
	table.Backends["next"] = table.Backends["up"]
	for said, want := range map[string][]routing.WeightedBackend{
		"":       {{Name: "up", Weight: 90}, {Name: "next", Weight: 10}},
		"always": {{Name: "next", Weight: 1}},
		"never":  {{Name: "up", Weight: 1}},
	} {
		request := must(must(ParseRequest("a.test", "")).WithMethodAndHeader("GET", message.Header{{Name: "X-Canary", Value: said}}))
		if got := predict(table, routing.Listener{Protocol: routing.HTTP}, request).backends; !reflect.DeepEqual(got, want) {
			t.Errorf("with X-Canary %q the backends are %v, want %v", said, got, want)
		}
	}
}
