//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func TestOneClaimThroughEveryExposure(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	const port = 8200
	// The cluster's load balancer is Berth here, through the same Service fields as any other.
	class := c.newClass("every", berthv1.LoadBalancerClassSpec{
		AllowedExposures: []berthv1.Exposure{
			berthv1.ExposureNodePort,
			berthv1.ExposureClusterLoadBalancer,
			berthv1.ExposureHostNetwork,
			berthv1.ExposureVirtualIP,
		},
		Service: berthv1.ServiceTemplate{
			LoadBalancerClass: berthv1.ServiceClass,
			Annotations:       map[string]string{berthv1.AnnotationPool: "cloud"},
		},
	})
	listeners := httpOn(port)
	listeners[0].NodePort = 30200
	s := c.newTeam("exposures", "edit").startWebApp(class, berthv1.Settings{Listeners: listeners, NodeAffinity: onNodes("node1", "node3")})
	expectServed := func(port uint16) {
		t.Helper()
		s.awaitCondition(s.web, berthv1.ConditionReady, metav1.ConditionTrue)
		for _, address := range s.web.Status.Addresses {
			got, err := request{to: netip.AddrPortFrom(netip.MustParseAddr(address), port), url: "http://" + appHost + "/"}.echo()
			must(t, err)
			if from := got.Header.Get("X-Real-IP"); from != clientAddress {
				t.Errorf("through %s the backend saw client %s, want %s", address, from, clientAddress)
			}
		}
	}
	expose := func(exposure berthv1.Exposure) {
		t.Log(exposure)
		s.edit(s.web, func() { s.web.Spec.Exposure, s.web.Spec.Listeners = exposure, httpOn(port) })
	}

	s.awaitAddresses("198.18.0.11", "198.18.0.13")
	if got, want := s.web.Status.NodePorts, []berthv1.NodePort{{Listener: "http", Port: 30200}}; !slices.Equal(got, want) {
		t.Errorf("status lists node ports %v, want %v", got, want)
	}
	expectServed(30200)

	expose(berthv1.ExposureClusterLoadBalancer)
	s.awaitMessage(s.web, berthv1.ConditionReady, `pool "cloud" does not exist`)
	s.awaitAddresses()
	c.newPool("cloud", "198.18.0.90")
	s.awaitAddresses("198.18.0.90")
	expectServed(port)

	expose(berthv1.ExposureHostNetwork)
	s.awaitAddresses("198.18.0.11", "198.18.0.13")
	expectServed(port)
	awaitNoResponder(t, netip.MustParseAddr("198.18.0.90"))

	expose(berthv1.ExposureVirtualIP)
	s.awaitAddresses(s.awaitReady(s.web).String())
	expectServed(port)
	eventually(t, "the proxies on the host network to go", func() error {
		var deployments appsv1.DeploymentList
		must(t, c.List(t.Context(), &deployments, client.MatchingLabels{berthv1.LabelClaimNamespace: s.namespace}))
		if len(deployments.Items) != 1 || s.at("198.18.0.11").servesOn(port) == nil {
			return fmt.Errorf("node1 still serves, or there are %d Deployments", len(deployments.Items))
		}
		return nil
	})
}

// The lab's second LAN has node1 and node2 on eth1, at addresses that no Node lists.
func TestANamedNetworkHoldsTheProxies(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	const port = 8300
	hostsOn := func(network berthv1.Network) string {
		return c.newClass("network", berthv1.LoadBalancerClassSpec{
			AllowedExposures: []berthv1.Exposure{berthv1.ExposureHostNetwork},
			Network:          &network,
		})
	}
	s := c.newTeam("second-lan", "edit").startWebApp(hostsOn(berthv1.Network{CIDRs: []string{"198.19.0.0/24", "fd19::/64"}}),
		berthv1.Settings{Listeners: httpOn(port), IPFamilies: bothFamilies()})
	s.awaitAddresses("198.19.0.11", "198.19.0.12", "fd19::11", "fd19::12")
	for _, address := range s.web.Status.Addresses {
		must(t, s.at(address).servesOn(port))
	}
	s.awaitMessage(s.web, berthv1.ConditionReady,
		"Nodes that do not serve: node node3 has no [IPv4 IPv6] address on network 198.19.0.0/24 or fd19::/64")
	if s.at("198.18.0.11").servesOn(port) == nil {
		t.Error("the proxy listens on the first LAN too")
	}

	t.Log("the same port on the other network")
	first := c.newTeam("first-lan", "edit").startWebApp(hostsOn(berthv1.Network{Interface: "eth0"}), berthv1.Settings{
		Listeners:    httpOn(port),
		NodeAffinity: onNodes("node1"),
	})
	first.awaitAddresses("198.18.0.11")
	must(t, first.at("198.18.0.11").servesOn(port))
	must(t, s.at("198.19.0.11").servesOn(port))

	t.Log("a pulled cable")
	cable := func(state string) { c.setCable("node2-eth1", state) }
	cable("down")
	t.Cleanup(func() { cable("up") })
	s.awaitAddresses("198.19.0.11", "fd19::11")
	s.awaitMessage(s.web, berthv1.ConditionHighlyAvailable, "node node2 has no link on interface eth1")
	cable("up")
	s.awaitAddresses("198.19.0.11", "198.19.0.12", "fd19::11", "fd19::12")

	t.Log("a new lease")
	renumber := func(from, to string) {
		c.run("ip", "-n", "lab-node2", "address", "del", from+"/24", "dev", "eth1")
		c.run("ip", "-n", "lab-node2", "address", "add", to+"/24", "dev", "eth1")
	}
	renumber("198.19.0.12", "198.19.0.42")
	t.Cleanup(func() { renumber("198.19.0.42", "198.19.0.12") })
	s.awaitAddresses("198.19.0.11", "198.19.0.42", "fd19::11", "fd19::12")
	must(t, s.at("198.19.0.42").servesOn(port))

	t.Log("a virtual IP")
	pool := c.newPool("second-lan", "198.19.0.100")
	useEth1 := []byte(`{"spec": {"network": {"interface": "eth1"}}}`)
	must(t, c.Patch(t.Context(), pool, client.RawPatch("application/merge-patch+json", useEth1)))
	virtual := c.newTeam("second-vip", "edit").newWebApp(berthv1.Settings{PoolName: pool.Name, Replicas: new(int32(3))})
	virtual.awaitCondition(virtual.web, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
	virtual.awaitMessage(virtual.web, berthv1.ConditionReady, "serving 198.19.0.100",
		"Nodes that do not serve: node node3 is not on interface eth1")
	proxies := c.proxies(virtual.web)
	if len(proxies) != 2 || slices.ContainsFunc(proxies, func(pod corev1.Pod) bool { return pod.Spec.NodeName == "node3" }) {
		t.Errorf("the proxies are %+v, want one on each of node1 and node2", virtual.web.Status.Proxies)
	}
	if holder := virtual.web.Status.Holders[0]; holder.Interface != "eth1" {
		t.Errorf("the address is held as %+v, want it on eth1", holder)
	}
	if answers := responders(t, "client", virtual.address); len(answers) > 0 {
		t.Errorf("%v answer for %s on the first LAN", answers, virtual.address)
	}
}
