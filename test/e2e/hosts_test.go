//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/echo/reply"
)

func TestHostNetworkBesideAProcess(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	m := c.newTeam("process", "admin")
	process := m.listenOnNode1()

	class := c.newClass("process", berthv1.LoadBalancerClassSpec{
		AllowedExposures: []berthv1.Exposure{berthv1.ExposureHostNetwork},
		AddressTypes:     berthv1.AddressTypes{corev1.NodeExternalIP, corev1.NodeHostName},
	})
	s := m.startWebApp(class, berthv1.Settings{Listeners: httpOn(reply.FirstPort), NodeAffinity: onNodes("node1", "node3")})
	s.awaitMessage(s.web, berthv1.ConditionReady,
		fmt.Sprintf("serving node3. Nodes that do not serve: on node node1, port %d/TCP is taken by a process on the host",
			reply.FirstPort))
	s.awaitAddresses("node3")
	must(t, m.Delete(t.Context(), process))
	s.awaitAddresses("node1", "node3")
}
