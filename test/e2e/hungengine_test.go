//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/onlab"
)

// berth-proxy runs on beside the engine, and the kernel still accepts connections, so only a request shows the fault.
func TestAHungEngineLosesItsAddress(t *testing.T) {
	t.Parallel()
	for _, provider := range []berthv1.Provider{berthv1.ProviderNginx, berthv1.ProviderTraefik} {
		t.Run(string(provider), func(t *testing.T) {
			t.Parallel()
			c := withBerth(t)
			name := "hung-" + string(provider)
			s := c.newTeam(name, "edit").startWebApp(c.newClass(name, berthv1.LoadBalancerClassSpec{Provider: provider}), berthv1.Settings{})
			s.address = s.awaitReady(s.web)
			s.awaitCondition(s.web, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
			must(t, s.serves())

			first := s.web.Status.Holders[0].Node
			c.inject(onlab.HungEngine(c.podOn(first, c.proxies(s.web))))
			eventually(t, "the other node to serve", func() error {
				s.refresh(s.web)
				hosts, holders := responders(t, "cp", s.address), s.web.Status.Holders
				if len(holders) != 1 || holders[0].Node == first || !slices.Equal(hosts, []string{holders[0].Node}) {
					return fmt.Errorf("%v answer, and the status is %+v", hosts, s.web.Status)
				}
				return s.serves()
			})
		})
	}
}
