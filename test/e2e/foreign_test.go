//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func TestAForeignMachineKeepsItsAddress(t *testing.T) {
	t.Parallel()
	const mac = "02:f0:00:00:00:01"
	c := withBerth(t)
	addresses := lanAddresses(62)
	c.plugInMachine("foreign", mac, addresses)
	wire := tap(t, "client")

	m := c.newTeam("foreign", "edit")
	pool := c.newPool(m.namespace, addresses[0].String(), addresses[1].String())
	m.create(m.ingress("app", "web", rule(appHost, prefix("/", "app"))))
	web := m.claim("web", berthv1.Settings{PoolName: pool.Name, IPFamilies: bothFamilies()})
	m.deployEcho("app", 1)
	// Once both proxies serve, only the other machine keeps Berth from announcing the address.
	m.awaitCondition(web, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)

	for _, address := range addresses {
		eventually(t, "the status to name the machine that has "+address.String(), func() error {
			m.refresh(web)
			ready := meta.FindStatusCondition(web.Status.Conditions, berthv1.ConditionReady)
			if ready.Status != metav1.ConditionFalse || !strings.Contains(ready.Message, mac) || !strings.Contains(ready.Message, address.String()) {
				return fmt.Errorf("Ready is %+v", ready)
			}
			return nil
		})
		must(t, wire.Query(address))
		if heard := wire.Claimants(address); !slices.Equal(heard, []string{mac}) {
			t.Fatalf("%v claimed %s, want only the machine %s", heard, address, mac)
		}
		c.run("ip", "-n", "lab-foreign", "address", "flush", "to", address.String())
		eventually(t, address.String()+" to be served", get(address, "http://"+appHost+"/").echoes)
	}
	m.awaitReady(web)
}

// plugInMachine adds a host to the LAN for the length of the test. Its kernel answers for the addresses.
func (c *cluster) plugInMachine(name, mac string, addresses []netip.Addr) {
	c.t.Helper()
	namespace := "lab-" + name
	c.run("ip", "netns", "add", namespace)
	c.t.Cleanup(func() { c.run("ip", "netns", "delete", namespace) })
	c.run("ip", "-n", "lab-lan", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", namespace)
	c.run("ip", "-n", "lab-lan", "link", "set", name, "master", "br0", "up")
	c.run("ip", "-n", namespace, "link", "set", "eth0", "address", mac, "up")
	for _, address := range addresses {
		if address.Is4() {
			c.run("ip", "-n", namespace, "address", "add", address.String()+"/24", "dev", "eth0")
		} else {
			c.run("ip", "-n", namespace, "address", "add", address.String()+"/64", "dev", "eth0", "nodad")
		}
	}
}
