//go:build e2e && verify

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
)

// It is not parallel, since it needs port 80 of every node.
func TestHostNetworkBesideAnotherController(t *testing.T) {
	c := withBerth(t)
	c.kubectl("label", "--overwrite", "nodes", "--all", "role=ingress")
	t.Cleanup(func() { c.kubectl("label", "nodes", "--all", "role-", "controller-") })
	other := c.newTeam("other-controller", "admin")
	pod := onlab.EchoPod("controller")
	pod.Spec.Containers[0].Ports = []corev1.ContainerPort{
		{ContainerPort: reply.FirstPort, HostPort: 80},
		{ContainerPort: reply.FirstPort + 1, HostPort: 443},
	}
	pod.Spec.NodeSelector = map[string]string{"controller": "other"}
	c.kubectl("label", "--overwrite", "nodes", "--all", "controller=other")
	other.create(&appsv1.DaemonSet{
		ObjectMeta: other.named("controller"),
		Spec:       appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod},
	})
	for _, address := range []string{"198.18.0.11", "198.18.0.12", "198.18.0.13"} {
		eventually(t, "the other controller to serve", webApp{team: other}.at(address).serves)
	}

	class := c.newClass("hosts", berthv1.LoadBalancerClassSpec{AllowedExposures: []berthv1.Exposure{berthv1.ExposureHostNetwork}})
	s := c.newTeam("hosts", "edit").startWebApp(class, berthv1.Settings{NodeSelector: map[string]string{"role": "ingress"}})
	for _, node := range []string{"node1", "node2", "node3"} {
		s.awaitMessage(s.web, berthv1.ConditionStalled, "on node "+node+", ports 80/TCP, 443/TCP are taken by a pod of another namespace")
	}
	s.awaitAddresses()

	c.kubectl("label", "nodes", "node2", "node3", "controller-")
	s.awaitAddresses("198.18.0.12", "198.18.0.13")
	for _, address := range s.web.Status.Addresses {
		s.expectForwarded(get(netip.MustParseAddr(address), "http://"+appHost+"/"), "http", "80")
	}
	must(t, webApp{team: other}.at("198.18.0.11").serves())
	s.awaitMessage(s.web, berthv1.ConditionReady,
		"Nodes that do not serve: on node node1, ports 80/TCP, 443/TCP are taken by a pod of another namespace")
	s.awaitCondition(s.web, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
	c.expectOnlyBindsPorts(c.podOn("node2", c.proxies(s.web)))

	t.Log("a second claim")
	second := s.claimOf(class, "second", berthv1.Settings{NodeSelector: map[string]string{corev1.LabelHostname: "node2"}})
	s.awaitMessage(second, berthv1.ConditionStalled, "on node node2, ports 80/TCP, 443/TCP are taken by claim "+s.namespace+"/web")

	t.Log("settings that no node can run")
	c.kubectl("annotate", "namespace", s.namespace, berthv1.AnnotationMaxProxyCPU+"=200")
	s.edit(s.web, func() { s.web.Spec.Resources = limits("64", "50Mi") })
	s.awaitMessage(s.web, berthv1.ConditionStalled, "the rollout has stopped: node node2 cannot take a proxy", "Insufficient cpu")
	s.awaitAddresses("198.18.0.13")
	must(t, s.at("198.18.0.13").serves())
	s.edit(s.web, func() { s.web.Spec.Resources = limits("100m", "60Mi") })
	eventually(t, "both proxies to be replaced", func() error {
		// Twice, since the turn may pass from one node to the other between two requests.
		if s.at("198.18.0.12").serves() != nil && s.at("198.18.0.13").serves() != nil && s.at("198.18.0.12").serves() != nil {
			t.Fatal("neither node served")
		}
		for _, proxy := range c.proxies(s.web) {
			if got := proxy.Spec.Containers[0].Resources.Limits.Cpu().String(); got != "100m" {
				return fmt.Errorf("proxy %s has %s", proxy.Name, got)
			}
		}
		return nil
	})
	s.awaitAddresses("198.18.0.12", "198.18.0.13")

	t.Log("relabelling")
	c.kubectl("label", "node", "node2", "role-")
	s.awaitAddresses("198.18.0.13")
	s.awaitMessage(s.web, berthv1.ConditionHighlyAvailable, "only node node3 serves, so it is a single point of failure")
	if got := s.awaitReady(second); got.String() != "198.18.0.12" {
		t.Errorf("the second claim serves on %s, want the node that was freed", got)
	}
}

// expectOnlyBindsPorts reads the kernel's account of a proxy's privileges.
func (c *cluster) expectOnlyBindsPorts(pod corev1.Pod) {
	c.t.Helper()
	// A proxy can serve before its kubelet has reported the container in the pod's status.
	eventually(c.t, "the proxy's container ID", func() error {
		c.exists(&pod, pod.Namespace, pod.Name)
		if len(pod.Status.ContainerStatuses) == 0 || pod.Status.ContainerStatuses[0].ContainerID == "" {
			return fmt.Errorf("proxy %s has none", pod.Name)
		}
		return nil
	})
	var status string
	for _, process := range onlab.ProcessesOf(pod) {
		status = c.run("cat", process+"/status")
	}
	for _, want := range []string{"Uid:\t65532\t65532", "CapEff:\t0000000000000400", "CapBnd:\t0000000000000400", "NoNewPrivs:\t1"} {
		if !strings.Contains(status, want) {
			c.t.Errorf("proxy %s lacks %q:\n%s", pod.Name, want, status)
		}
	}
}
