package doctor

import (
	"net/netip"
	"testing"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

func TestASilentPodIsBlamedOnItsNodeOnlyIfNoOtherPodThereAnswers(t *testing.T) {
	const thePod, theNode = "cannot reach pod shop/store-1, though", "cannot reach pods on node node2"
	for name, test := range map[string]struct {
		siblingSpec string
		outcome     reachapi.Outcome
		words       string
	}{
		"a pod on the same node answers":   {`{nodeName: node2}`, reachapi.Connected, thePod},
		"no pod on that node answers":      {`{nodeName: node2}`, reachapi.Silent, theNode},
		"a pod on another node answers":    {`{nodeName: node1}`, reachapi.Connected, theNode},
		"only the node's own IP is proven": {`{nodeName: node2, hostNetwork: true}`, reachapi.Connected, theNode},
	} {
		t.Run(name, func(t *testing.T) {
			c := healthyCluster(t)
			addYAML(t, &c.allPods, `{metadata: {name: store-2, namespace: shop, labels: {app: store}}, spec: `+test.siblingSpec+`,
  status: {podIPs: [{ip: 10.244.2.6}], conditions: [{type: Ready, status: "True"}]}}`)
			c.EndpointSlices[0].Endpoints[0].Addresses = []string{"10.244.2.5", "10.244.2.6"}
			c.setProbeOutcome(reachapi.Silent)
			c.outcomes["proxy-1"][netip.MustParseAddrPort("10.244.2.6:8080")] = test.outcome
			c.expect(PodUnreachable, test.words)
		})
	}
}
