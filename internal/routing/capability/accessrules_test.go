package capability

import (
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

func TestAProtectedPathThatIsLeftOutClosesItsDirectory(t *testing.T) {
	route := func(path, backend string, filters ...routing.Filter) routing.Route {
		return routing.Route{
			Host: "shop.test", Path: routing.PathMatch{Type: routing.PathPrefix, Value: path},
			Backends: []routing.WeightedBackend{{Name: backend, Weight: 1}}, Filters: filters,
		}
	}
	table := &routing.Table{Routes: map[string]routing.Route{
		"open": route("/", "shop"), "protected": route("/staff/café", "staff", routing.Filter{SourceRanges: &routing.SourceRanges{}}),
	}}
	for _, p := range []Provider{f5(), gcp()} {
		served, _ := p.Restrict(table)
		for path, closed := range map[string]bool{"/staff/café": true, "/shop": false} {
			name, _ := match.CompileIngress(served.Routes).Match("shop.test", path)
			if name == "" || served.Routes[name].IsClosed() != closed {
				t.Errorf("%s gives %s to route %q of\n%s", p.Name, path, name, served)
			}
		}
	}
}
