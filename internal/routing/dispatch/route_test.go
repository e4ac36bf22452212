package dispatch

import (
	"testing"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
)

func TestALoginClosesARouteThatSeesNoRequests(t *testing.T) {
	login := &routing.Authentication{Basic: &routing.BasicAuth{Users: map[string]secret.Bytes{"ada": secret.Bytes("{PLAIN}pw")}}}
	for kind, closes := range map[routing.PathType]bool{routing.PathPassthrough: true, routing.PathStream: true, routing.PathFallback: false} {
		route := routing.Route{Host: "shop.test", Path: routing.PathMatch{Type: kind}, Filters: []routing.Filter{{Authentication: login}}}
		compiled := Compile(&routing.Table{Routes: map[string]routing.Route{"r": route}}).Routes.Get("r")
		if (compiled.Closed != nil) != closes {
			t.Errorf("a route of type %s: closed by %v, want closed: %t", kind, compiled.Closed, closes)
		}
	}
}
