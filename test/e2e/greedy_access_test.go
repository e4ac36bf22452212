//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
)

func (r request) getsStatus(want int) func() error {
	return func() error {
		got, err := r.send()
		if err == nil && got.status != want {
			err = fmt.Errorf("%.60s got %d, want %d", r.url, got.status, want)
		}
		return err
	}
}

func TestAGreedyTeamsAccessRulesAndExpressionsAffectOnlyItsOwnHosts(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	n := c.newNeighboursOnOneClaim()
	address := n.neighbour.address
	n.keepAsking(get(address, "http://"+appHost+"/files/a%2F..%2Fb"))
	n.greedy.deployEcho("app", 1)

	const nobody = "192.0.2.0/24"
	expressions := func(format string, count int) (paths []networkingv1.HTTPIngressPath) {
		for i := range count {
			path := prefix(fmt.Sprintf(format, i), "app")
			path.PathType = new(networkingv1.PathTypeImplementationSpecific)
			paths = append(paths, path)
		}
		return paths
	}
	add := func(name, host string, annotations map[string]string, paths ...networkingv1.HTTPIngressPath) {
		ingress := n.sharedIngress(name, rule(host, paths...))
		ingress.Annotations = annotations
		n.greedy.create(ingress)
	}
	add("open", "greedy.example.test", nil, prefix("/", "app"))
	add("guarded", "greedy.example.test", map[string]string{berthv1.AnnotationSourceRanges: nobody}, prefix("/guarded", "app"))
	add("misspelt", "greedy.example.test", map[string]string{"berth.dev/source-range": nobody}, prefix("/misspelt", "app"))
	add("regex", "greedy.example.test", map[string]string{berthv1.AnnotationSourceRanges: nobody, annotations.Prefix + "use-regexp": "true"},
		expressions("/admin%d/.*", 1)...)
	add("costly", "costly.example.test", map[string]string{annotations.Prefix + "use-regex": "true"}, expressions("/.*/end%d$", 200)...)
	for _, each := range []struct {
		url    string
		status int
	}{
		{"greedy.example.test/", http.StatusOK},
		{"greedy.example.test/guarded", http.StatusForbidden},
		{"greedy.example.test/misspelt", http.StatusServiceUnavailable},
		{"greedy.example.test/admin0/users", http.StatusServiceUnavailable},
		{"costly.example.test/a/end7", http.StatusOK},
		{"costly.example.test" + strings.Repeat("/segment", 2000), http.StatusRequestURITooLong},
	} {
		eventually(t, "the greedy team's own answer", get(address, "http://"+each.url).getsStatus(each.status))
	}
	n.awaitRequests()
}

// expectRouteRestricted adds an HTTPRoute that admits no client of the lab to the team's Gateway front.
func (c *cluster) expectRouteRestricted(m *team, address netip.Addr) {
	c.t.Helper()
	route := m.markedRoute("restricted", "restricted.example.test")
	route.Annotations = map[string]string{berthv1.AnnotationSourceRanges: "192.0.2.0/24"}
	must(c.t, c.Create(c.t.Context(), route))
	eventually(c.t, "the HTTPRoute's ranges to hold", get(address, "http://restricted.example.test/").getsStatus(http.StatusForbidden))
}
