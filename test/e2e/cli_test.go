//go:build e2e && verify

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/onlab"
)

// cliFixture is a cluster that the CLI has installed, with one healthy web app.
type cliFixture struct {
	*cluster
	app webApp
	// dns resolves appHost to the web app's address, and no other name.
	dns *nameServer
}

// The operators are kept to node1, and the web app's backend to node3.
func TestTheCLIFromInstallToUninstall(t *testing.T) {
	c := &cliFixture{cluster: withoutBerth(t), dns: startNameServer(t)}
	c.repairAtEnd()
	c.awaitNoFinding()
	c.installAtBoot()
	c.claimAsATenant()
	c.awaitNoFinding()
	expectLines(t, c.berth(0, "explain", "http://"+appHost+"/", "--probe", "--dns-server", c.dns.address),
		c.app.address.String(), c.app.namespace+"/app", "node3", "200")
	expectLines(t, c.berth(0, "dns"), c.app.address.String()+" "+appHost)

	c.causeEachFault()
	c.diagnoseNetworkConflicts()

	expectLines(t, c.berth(1, "uninstall"), c.app.namespace+"/web", c.app.address.String(), "--force")
	if !c.exists(&berthv1.LoadBalancerClaim{}, c.app.namespace, "web") {
		t.Fatal("a refused uninstall deleted the claim")
	}
	c.berth(0, "uninstall", "--force")
	c.expectNoTrace(c.app)
}

// installAtBoot runs the installer on three hosts at once, before the API server is up.
func (c *cliFixture) installAtBoot() {
	c.kubectl("cordon", "node2", "node3")
	c.t.Cleanup(func() { c.kubectl("uncordon", "node2", "node3") })
	c.lab("poweroff", "cp")
	var hosts sync.WaitGroup
	var failures [3]error
	for i := range failures {
		hosts.Go(func() { _, failures[i] = onlab.Run(berthProgram, "install", "--pool", "198.18.0.100-198.18.0.199") })
	}
	c.powerOn("cp")
	hosts.Wait()
	must(c.t, errors.Join(failures[:]...))
	c.kubectl("uncordon", "node2", "node3")

	before := c.generations()
	c.berth(0, "install", "--pool", "198.18.0.100-198.18.0.199")
	if after := c.generations(); after != before {
		c.t.Errorf("installing again changed%s\nto%s", before, after)
	}
}

// claimAsATenant uses the CLI as a plugin of kubectl, with rights to one namespace.
func (c *cliFixture) claimAsATenant() {
	m, other := c.newTeam("cli", "edit"), c.newTeam("cli-other", "edit")
	folder := c.t.TempDir()
	program, err := filepath.Abs(filepath.Join(repoRoot, berthProgram))
	must(c.t, errors.Join(err, os.Symlink(program, filepath.Join(folder, "kubectl-berth"))))
	plugin := func(as *team, args ...string) (string, error) {
		return onlab.Run("env", append([]string{
			"PATH=" + folder + ":" + os.Getenv("PATH"), "KUBECONFIG=" + c.kubeconfigOf(as), "kubectl", "berth",
		}, args...)...)
	}
	succeeds := func(args ...string) string {
		output, err := plugin(m, args...)
		must(c.t, err)
		return output
	}

	m.deployEchoOn("app", "node3")
	m.create(m.ingress("app", "web", rule(appHost, prefix("/", "app"))))
	claimed := succeeds("claim", "web", "--wait")
	c.app = webApp{team: m, web: &berthv1.LoadBalancerClaim{ObjectMeta: m.named("web")}}
	m.refresh(c.app.web)
	c.app = c.app.at(c.app.web.Status.Addresses[0])
	c.dns.address4.Store(&c.app.address)
	expectLines(c.t, claimed, c.app.address.String(), m.namespace+".web")
	must(c.t, c.app.serves())

	m.edit(c.app.web, func() { c.app.web.Spec.AccessLog, c.app.web.Spec.NodeAffinity = new(true), onNodes("node1", "node2") })
	eventually(c.t, "two proxies on node1 and node2", func() error {
		deployment := &appsv1.Deployment{}
		proxies := c.proxies(c.app.web)
		c.exists(deployment, systemNamespace, proxies[0].Labels[berthv1.LabelLoadBalancer])
		status := deployment.Status
		if deployment.Generation < 2 || status.ObservedGeneration < deployment.Generation ||
			status.Replicas != 2 || status.UpdatedReplicas != 2 || status.ReadyReplicas != 2 {
			return fmt.Errorf("the Deployment's status is %+v", status)
		}
		return nil
	})
	eventually(c.t, "the tenant to read its proxies' access log", func() error {
		output, err := plugin(m, "logs", "web")
		err = errors.Join(err, c.app.serves())
		if err == nil && !strings.Contains(output, appHost) {
			return fmt.Errorf("the log is %q", output)
		}
		return err
	})
	if output, err := plugin(other, "logs", "web", "--namespace", m.namespace); err == nil || strings.Contains(output, appHost) {
		c.t.Errorf("another team read the logs:\n%s", output)
	}
	m.awaitReady(c.app.web)
	tree := succeeds("status")
	c.t.Log("\n" + tree)
	expectLines(c.t, tree, c.app.address.String(), c.app.web.Status.Holders[0].Node, appHost, "node3")
	expectLines(c.t, succeeds("--help"), "kubectl berth")
}
