package cli

import (
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/inspect/overview"
)

func TestARouteWithNoBackendRedirectsUnlessItIsDown(t *testing.T) {
	routes := []overview.Route{
		{Host: "www.shop.test", Path: "/", PathType: "Prefix", Health: overview.Healthy},
		{Host: "shop.test", Path: "/", PathType: "Prefix", Health: overview.Down},
	}
	var out strings.Builder
	printStatus(&out, overview.Overview{LoadBalancers: []overview.LoadBalancer{{Ingresses: []overview.Ingress{{Routes: routes}}}}})
	for _, want := range []string{" www.shop.test/ (Prefix): redirects\n", " shop.test/ (Prefix): no backend, answers 503\n"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("want %q in\n%s", want, &out)
		}
	}
}
