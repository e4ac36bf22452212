package explain

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
)

// tableOf makes a table in which every route goes to one backend that has an endpoint.
func tableOf(routes ...routing.Route) *routing.Table {
	table := &routing.Table{
		Routes:   map[string]routing.Route{},
		Backends: map[string]routing.Backend{"up": {Endpoints: []routing.Endpoint{{}}}},
	}
	for _, route := range routes {
		route.Backends = []routing.WeightedBackend{{Name: "up", Weight: 1}}
		table.Routes[route.Key()] = route
	}
	return table
}

func predictURL(t *testing.T, table *routing.Table, url string) (prediction, Request) {
	t.Helper()
	request, err := ParseRequest(url, "")
	if err != nil {
		t.Fatal(err)
	}
	request.Client = netip.MustParseAddr("192.0.2.1")
	listener := routing.Listener{Protocol: routing.HTTP}
	if request.Secure {
		listener.Protocol = routing.HTTPS
	}
	return predict(table, listener, request), request
}

func TestWhatCannotBeKnownIsACondition(t *testing.T) {
	own := []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	basic := &routing.BasicAuth{Users: map[string]secret.Bytes{"a": []byte("{PLAIN}b")}}
	service := &routing.ExternalAuth{Backend: "up"}
	for _, c := range []struct {
		filter routing.Filter
		want   string
	}{
		{
			routing.Filter{Authentication: &routing.Authentication{Basic: basic, External: service}},
			"if the password is right and the auth service agrees: forwarded as /a",
		},
		{
			routing.Filter{Authentication: &routing.Authentication{Basic: basic, External: service, Any: true}},
			"if either the password is right or the auth service agrees: forwarded as /a",
		},
		{routing.Filter{Authentication: &routing.Authentication{Basic: basic, Any: true, Ranges: own}}, "forwarded as /a"},
		{routing.Filter{RateLimit: &routing.RateLimit{PerSecond: 1}}, "if the client is within its limits: forwarded as /a"},
		{routing.Filter{RateLimit: &routing.RateLimit{PerSecond: 1, Exempt: own}}, "forwarded as /a"},
		{routing.Filter{DenyRanges: &routing.DenyRanges{Deny: own}}, "403 Forbidden: 192.0.2.1 is within the rule's denied ranges"},
	} {
		table := tableOf(routing.Route{Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, Filters: []routing.Filter{c.filter}})
		if predicted, _ := predictURL(t, table, "a.test/a"); predicted.answer.Summary != c.want {
			t.Errorf("%s: %q, want %q", c.filter, predicted.answer.Summary, c.want)
		}
	}
}

func TestEveryFilterIsDescribed(t *testing.T) {
	for i := range reflect.TypeFor[routing.Filter]().NumField() {
		var spec routing.Filter
		field := reflect.ValueOf(&spec).Elem().Field(i)
		field.Set(reflect.New(field.Type().Elem()))
		if describeFilter(spec, Request{}) == spec.String() {
			t.Errorf("%s has no description", field.Type())
		}
	}
}

func TestNearMissesOfPatterns(t *testing.T) {
	for _, c := range []struct {
		kind              routing.PathType
		value, path, want string
	}{
		{routing.PathRegex, "/v[0-9]", "/api/v1", "RegexStart"},
		{routing.PathRegex, "/a.", "/api/v1", "LongerPath"},
		{routing.PathRegex, "/shop/.*", "/shop", "TrailingSlash"},
		{routing.PathBegins, "/Shop", "/shopping", "Case"},
		{routing.PathBegins, "/ap", "//api%2Fv1", "LongerPath"},
	} {
		table := tableOf(
			routing.Route{Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/api/v1"}},
			routing.Route{Path: routing.PathMatch{Type: c.kind, Value: c.value}},
		)
		table.IngressNginx = true
		predicted, request := predictURL(t, table, "a.test"+c.path)
		if misses := ingressMisses(table, predicted.route, request); len(misses) != 1 || misses[0].Reason != c.want {
			t.Errorf("%s for %s: %v, want %s", c.value, c.path, misses, c.want)
		}
	}
}
