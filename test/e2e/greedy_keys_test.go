//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/onlab"
)

func (c *cluster) storedSecret(name string) map[string][]byte {
	c.t.Helper()
	stored := &corev1.Secret{}
	must(c.t, c.Get(c.t.Context(), client.ObjectKey{Namespace: systemNamespace, Name: name}, stored))
	return stored.Data
}

func (c *cluster) metricsToken() string {
	c.t.Helper()
	return string(c.storedSecret(adminauth.SecretName)[adminauth.SecretKey])
}

// expectAdminStatus sends a GET from one pod's network to an operator's metrics port or a proxy's admin port.
func (c *cluster) expectAdminStatus(from, to corev1.Pod, path, token string, want int) {
	c.t.Helper()
	port := routing.AdminPort
	if to.Labels["app.kubernetes.io/component"] == "operator" {
		port = 8080
	}
	url := "http://" + net.JoinHostPort(to.Status.PodIP, strconv.Itoa(port)) + path
	process, err := onlab.ProcessOf(from)
	must(c.t, err)
	got := c.run("nsenter", "--net="+process+"/ns/net", "curl", "--silent", "--max-time", "10", "--noproxy", "*",
		"--header", "Authorization: Bearer "+token, "--output", "/dev/null", "--write-out", "%{http_code}", url)
	if got != strconv.Itoa(want) {
		c.t.Errorf("%s of pod %s answered %s, want %d", path, to.Name, got, want)
	}
}

func (m *team) runningPod() corev1.Pod {
	m.t.Helper()
	var list corev1.PodList
	eventually(m.t, "a pod to run", func() error {
		must(m.t, m.List(m.t.Context(), &list, client.InNamespace(m.namespace)))
		if len(list.Items) == 0 {
			return fmt.Errorf("namespace %s has none", m.namespace)
		}
		return onlab.CheckRunning(list.Items[0], time.Time{})
	})
	return list.Items[0]
}

func TestAGreedyTeamCannotReadTheAdminPorts(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	n := c.newNeighbours()
	n.greedy.deployEcho("app", 1)
	from := n.greedy.runningPod()
	var proxy corev1.Pod
	eventually(t, "the proxy to be ready", func() error {
		proxy = c.proxies(n.neighbour.web)[0]
		return onlab.CheckRunning(proxy, time.Time{})
	})
	for _, pod := range append(c.component("operator"), proxy) {
		c.expectAdminStatus(from, pod, "/metrics", "", 401)
		c.expectAdminStatus(from, pod, "/metrics", "guessed", 401)
		c.expectAdminStatus(from, pod, "/metrics", c.metricsToken(), 200)
	}
	c.expectAdminStatus(from, proxy, "/reach", "", 401)
	c.expectAdminStatus(from, proxy, "/readyz", "", 200)

	// The doctor and `berth explain` ask through the API server.
	prober, err := probe.New(c.config)
	must(t, err)
	_, err = prober.Reach(t.Context(), &proxy, []netip.AddrPort{netip.AddrPortFrom(netip.MustParseAddr(from.Status.PodIP), 80)})
	must(t, err)
}
