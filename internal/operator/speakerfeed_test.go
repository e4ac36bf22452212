package operator_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
)

func TestOperatorChoosesBetweenHoldersThatMissEachOthersHeartbeats(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	only := c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, nil)
	speakerOn := func(node string) *receiver {
		c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: %s}", node)
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: berthSystem, Name: "speaker-" + node},
			Spec: corev1.PodSpec{
				NodeName: node, ServiceAccountName: "berth-speaker", Containers: []corev1.Container{{Name: "main", Image: "image:1"}},
			},
		}
		must(t, c.Create(t.Context(), pod))
		return startReceiver(t, c.sourceFor(t, pod, mount.Audience, only.feedAddress))
	}
	first, second := speakerOn("node1"), speakerOn("node2")
	c.apply(t, `
kind: AddressPool
metadata: {name: lan}
spec: {addresses: [192.0.2.1]}
---
apiVersion: v1
kind: Service
metadata: {namespace: default, name: dns}
spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth, ports: [{port: 53}]}`)
	first.awaitText(t, "192.0.2.1")
	second.awaitText(t, "192.0.2.1")

	address := netip.MustParseAddr("192.0.2.1")
	report := func(speaker *receiver, state speakerapi.AddressState, silent ...string) {
		speaker.ReportSpeaker(speakerapi.Report{Addresses: map[netip.Addr]speakerapi.AddressState{address: state}, Silent: silent})
	}
	decisionFor := func(speaker *receiver) speakerapi.Decision {
		config, err := feed.DecodeConfig(speaker.document.Load())
		must(t, err)
		return config.Addresses[address].Decision
	}
	checkDecision := func(holder string, yield ...string) error {
		got := decisionFor(first)
		if got.Holder != holder || !slices.Equal(got.Yield, yield) {
			return fmt.Errorf("the decision is %+v, want the holder %q and %v to yield", got, holder, yield)
		}
		return nil
	}
	awaitStatus := func(reason string, holders ...string) {
		t.Helper()
		eventually(t, func() error {
			var balancers berthv1.LoadBalancerList
			must(t, c.List(t.Context(), &balancers))
			got := balancers.Items[0].Status
			condition := meta.FindStatusCondition(got.Conditions, berthv1.ConditionHighlyAvailable)
			isOn := func(holder berthv1.Holder, node string) bool { return holder.Node == node }
			if condition == nil || condition.Reason != reason || !slices.EqualFunc(got.Holders, holders, isOn) {
				return fmt.Errorf("the holders are %+v and the condition is %+v, want %v and %s", got.Holders, condition, holders, reason)
			}
			return nil
		})
	}

	report(first, speakerapi.AddressState{Holding: true, Term: 1}, "node2")
	report(second, speakerapi.AddressState{Holding: true, Term: 2}, "node1")
	awaitStatus(status.ReasonSeveralHolders, "node2", "node1")
	eventually(t, func() error { return checkDecision("node2") })

	// The first node is told to yield only while the second shows that it is alive.
	eventually(t, func() error {
		report(second, speakerapi.AddressState{Holding: true, Term: 2, DecisionRound: decisionFor(second).Round}, "node1")
		return checkDecision("node2", "node1")
	})
	report(first, speakerapi.AddressState{YieldsTo: "node2"}, "node2")
	awaitStatus(status.ReasonBlocked, "node2")
	eventually(t, func() error { return checkDecision("node2") })

	report(first, speakerapi.AddressState{})
	report(second, speakerapi.AddressState{Holding: true, Term: 2})
	awaitStatus("Redundant", "node2")
	eventually(t, func() error { return checkDecision("") })
}
