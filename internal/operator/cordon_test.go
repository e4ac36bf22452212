package operator_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
)

func TestACordonLeavesAServicesAddressAndADrainMovesIt(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	addNode := func(name string) { c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: %s}", name) }
	cordon := func(name string) {
		c.patch(t, await[corev1.Node](t, c, "", name, nil), `{"spec":{"unschedulable":true}}`)
	}
	for _, name := range []string{"node1", "node2", "node3"} {
		addNode(name)
	}
	only := c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.1")
	c.apply(t, `
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: db}
spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth, ports: [{port: 5432}]}`)
	address := netip.MustParseAddr("192.0.2.1")
	speaker := c.connectSpeaker(t, only.feedAddress)
	speaker.awaitText(t, address.String())
	awaitOffer := func(want ...string) {
		t.Helper()
		eventually(t, func() error {
			config, err := feed.DecodeConfig(speaker.document.Load())
			must(t, err)
			got := config.Addresses[address].Nodes
			if !slices.Equal(got, want) {
				return fmt.Errorf("the address is offered to %v, want %v", got, want)
			}
			return nil
		})
	}
	startPod := func(name string) *corev1.Pod {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name},
			Spec:       corev1.PodSpec{NodeName: "node1", Containers: []corev1.Container{{Name: "main", Image: "image:1"}}},
		}
		must(t, c.Create(t.Context(), pod))
		pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "198.51.100.3"}
		must(t, c.Status().Update(t.Context(), pod))
		return pod
	}
	speaker.ReportSpeaker(speakerapi.Report{Addresses: map[netip.Addr]speakerapi.AddressState{address: {Holding: true, Term: 1}}})
	await(t, c, "", "service.shop.db", func(balancer *berthv1.LoadBalancer) bool { return len(balancer.Status.Holders) == 1 })

	// The holder keeps the address, also while a rollout deletes one of its pods. A cordoned standby may not take it.
	cordon("node1")
	must(t, c.Delete(t.Context(), startPod("replaced")))
	cordon("node2")
	awaitOffer("node1", "node3")

	must(t, c.SubResource("eviction").Create(t.Context(), startPod("evicted"), &policyv1.Eviction{}))
	awaitOffer("node3")

	// With every node cordoned, the one that is being drained is still left out.
	cordon("node3")
	awaitOffer("node2", "node3")
}
