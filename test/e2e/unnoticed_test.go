//go:build e2e && verify

package e2e

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
)

func TestClientsDoNotNotice(t *testing.T) {
	b := withBerth(t).newAppUnderLoad("unnoticed", 61)
	b.repairAtEnd()
	b.useBackendsOn("node1", "node2", "node3")
	b.step("90 s without the API server", func(b *appUnderLoad) { b.expectUnnoticed(b.cutOffAPIServer) })
}

// The backends are ordinary pods, so Kubernetes marks them not ready as well as the proxies.
// Nodes and operators learn that only when the cut heals, which is the dangerous moment.
func (b *appUnderLoad) cutOffAPIServer() {
	b.t.Helper()
	healAt := time.Now().Add(90 * time.Second)
	b.block(onlab.Between("cp", "node1", "node2", "node3")...)
	eventually(b.t, "Kubernetes to give up on every pod", func() error {
		var pods corev1.PodList
		must(b.t, b.List(b.t.Context(), &pods))
		if slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return onlab.CheckRunning(pod, time.Time{}) == nil }) {
			return errors.New("one is still ready")
		}
		return nil
	})
	time.Sleep(time.Until(healAt))
	b.unblock()

	b.awaitHealthy()
	// Each of these shows that its watchers have caught up with all that they missed.
	b.awaitKubeProxies()
	b.useBackendsOn("node1")
	b.team.edit(b.web, func() { b.web.Spec.TrustedProxies = []string{"192.0.2.0/24"} })
	b.awaitHealthy()
}

// awaitKubeProxies waits for every node to serve a new Service.
func (b *appUnderLoad) awaitKubeProxies() {
	b.t.Helper()
	service := &corev1.Service{ObjectMeta: b.team.named("canary"), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, Selector: map[string]string{"app": "app"},
		Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt(reply.FirstPort)}},
	}}
	b.team.create(service)
	for _, node := range labHosts()[1:] {
		address := netip.MustParseAddr("198.18.0.1" + strings.TrimPrefix(node, "node"))
		eventually(b.t, "kube-proxy on "+node+" to catch up", func() error {
			_, err := request{to: netip.AddrPortFrom(address, uint16(service.Spec.Ports[0].NodePort)), url: "http://canary.test/"}.echo()
			return err
		})
	}
}
