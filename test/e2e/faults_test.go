//go:build e2e

package e2e

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/test/onlab"
)

// labHosts are the hosts of the default lab, in the order that they boot.
func labHosts() []string { return []string{"cp", "node1", "node2", "node3"} }

// repairAtEnd registers a cleanup that restores the lab for later tests, wherever this test stops.
func (c *cluster) repairAtEnd() {
	c.t.Cleanup(func() {
		c.dumpIfFailed()
		c.unblock()
		for _, host := range labHosts() {
			usual := "198.18.0." + strings.NewReplacer("cp", "2", "node", "1").Replace(host)
			// A host that is off has no such file.
			if address, _ := os.ReadFile(onlab.File(host + "/address")); strings.TrimSpace(string(address)) != usual {
				c.lab("poweroff", host)
				c.powerOn(host)
			}
			c.setCable(host, "up")
		}
	})
}

// powerOn boots hosts at their usual addresses, and returns the time at which it started. If the control plane is among
// them, it waits for the API server.
func (c *cluster) powerOn(hosts ...string) time.Time {
	c.t.Helper()
	began := time.Now()
	for _, host := range hosts {
		c.lab("poweron", host)
	}
	if slices.Contains(hosts, "cp") {
		eventually(c.t, "the API server", func() error {
			if _, err := onlab.Run("kubectl", "get", "--raw", "/readyz", "--request-timeout", "5s"); err != nil {
				return err
			}
			// This request discards the connection that the power cut broke.
			ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
			defer cancel()
			return c.List(ctx, &corev1.NodeList{})
		})
		c.roleless.add(began, time.Now())
	}
	return began
}

// setCable sets a host's port on the switch "up" or "down".
func (c *cluster) setCable(host, state string) {
	c.t.Helper()
	must(c.t, onlab.SetCable(host, state))
}

// block has the switch drop the frames that match any of these nftables expressions.
func (c *cluster) block(matches ...string) {
	c.t.Helper()
	must(c.t, onlab.Block(matches...))
}

func (c *cluster) unblock() {
	c.t.Helper()
	must(c.t, onlab.Unblock())
}

func (c *cluster) ipOn(host, arguments string) {
	c.t.Helper()
	c.run("ip", append([]string{"-n", "lab-" + host}, strings.Fields(arguments)...)...)
}

// inject injects a fault, which lasts until the returned function is called or the test ends.
func (c *cluster) inject(fault onlab.Fault) (repair func()) {
	c.t.Helper()
	repair = sync.OnceFunc(func() {
		c.dumpIfFailed()
		must(c.t, fault.Repair())
	})
	c.t.Cleanup(repair)
	must(c.t, fault.Inject())
	return repair
}
