package filter

import (
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

func TestRoutesThatShareAFilterCompileItOnce(t *testing.T) {
	filter := routing.Filter{Rewrite: &routing.Rewrite{Pattern: "/[a-z0-9]{1,900}", To: routing.Literal("/")}}
	route, store := routing.Route{Filters: []routing.Filter{filter}}, NewStore(0)
	first, err := CompileWith(route, store)
	if err != nil {
		t.Fatal(err)
	}
	allocations := testing.AllocsPerRun(10, func() {
		if next, err := CompileWith(route, store); err != nil || next.shared[0] != first.shared[0] || len(next.requests) != 1 {
			t.Fatalf("the next route has %d steps of its own: %v", len(next.requests), err)
		}
	})
	if allocations > 20 {
		t.Errorf("the next route made %.0f allocations", allocations)
	}
}
