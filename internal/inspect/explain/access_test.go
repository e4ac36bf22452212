package explain

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

func TestAGatewaysRangesAndTheBoundOnMatchingArePredicted(t *testing.T) {
	web, db := routing.Listener{Protocol: routing.HTTP, Port: 80}, routing.Listener{Protocol: routing.TCP, Port: 5432}
	app := []routing.WeightedBackend{{Name: "app", Weight: 1}}
	ranges := []routing.Filter{{SourceRanges: &routing.SourceRanges{Allow: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}}}
	path := func(kind routing.PathType, value string) routing.PathMatch {
		return routing.PathMatch{Type: kind, Value: value}
	}
	table := &routing.Table{
		Backends: map[string]routing.Backend{"app": {Endpoints: []routing.Endpoint{{}}}},
		VirtualHosts: map[string]routing.VirtualHost{
			"web": {Port: 80, Protocol: routing.HTTP, Host: "a.test"},
			"db":  {Port: 5432, Protocol: routing.TCP},
		},
		Routes: map[string]routing.Route{
			"open":  {VirtualHost: "web", Path: path(routing.PathPrefix, "/"), Backends: app},
			"admin": {VirtualHost: "web", Path: path(routing.PathPrefix, "/admin"), Backends: app, Filters: ranges},
			"db":    {VirtualHost: "db", Path: path(routing.PathStream, ""), Backends: app, Filters: ranges},
		},
	}
	for i := range 20 {
		expression := fmt.Sprintf("/.*/the-end-%d", i)
		table.Routes[fmt.Sprint("whole", i)] = routing.Route{VirtualHost: "web", Path: path(routing.PathWholeRegex, expression), Backends: app}
		table.Routes[fmt.Sprint("plain", i)] = routing.Route{Host: "b.test", Path: path(routing.PathRegex, expression), Backends: app}
	}
	const inside, outside = "192.0.2.1", "198.51.100.1"
	long := strings.Repeat("/segment", 3000)
	for _, test := range []struct {
		listener    routing.Listener
		url, client string
		want        Answer
	}{
		{web, "a.test/admin", outside, Answer{Outcome: Refused, Status: http.StatusForbidden}},
		{web, "a.test//admin", outside, Answer{Outcome: Refused, Status: http.StatusForbidden}},
		{web, "a.test//admin", inside, Answer{Outcome: Forwarded}},
		{web, "a.test" + long, inside, Answer{Outcome: Refused, Status: http.StatusRequestURITooLong}},
		{web, "b.test" + long, inside, Answer{Outcome: Refused, Status: http.StatusRequestURITooLong}},
		{db, "a.test:5432", outside, Answer{Outcome: Closed}},
		{db, "a.test:5432", inside, Answer{Outcome: PassedThrough}},
	} {
		request, err := ParseRequest("http://"+test.url, "")
		if err != nil {
			t.Fatal(err)
		}
		request.Client = netip.MustParseAddr(test.client)
		if got := predict(table, test.listener, request).answer; got.Outcome != test.want.Outcome || got.Status != test.want.Status {
			t.Errorf("%.30s from %s: %.100s", test.url, test.client, got.Summary)
		}
	}
}
