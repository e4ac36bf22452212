package operator_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
)

func (c *cluster) awaitAddress(t *testing.T, namespace, name, address string) *berthv1.LoadBalancerClaim {
	t.Helper()
	return await(t, c, namespace, name, func(claim *berthv1.LoadBalancerClaim) bool {
		return slices.Equal(claim.Status.Addresses, []string{address})
	})
}

func (c *cluster) deleteClaim(t *testing.T, claim *berthv1.LoadBalancerClaim) {
	t.Helper()
	must(t, c.Delete(t.Context(), claim))
	awaitGone[berthv1.LoadBalancerClaim](t, c, claim.Namespace, claim.Name)
}

// applySharedPool gives the namespaces shop and blog one pool.
func (c *cluster) applySharedPool(t *testing.T, keepReleasedFor string) {
	t.Helper()
	c.apply(t, `
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Namespace
metadata: {name: blog}
---
kind: AddressPool
metadata: {name: lan}
spec: {addresses: [192.0.2.1-192.0.2.9], keepReleasedFor: %s}`, keepReleasedFor)
}

func TestAReleasedAddressWaitsForItsOwnerUntilTheTimeHasPassed(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, nil)
	c.applySharedPool(t, "1h")
	c.applyClaim(t, "shop", "web", "{}")
	owner := c.awaitAddress(t, "shop", "web", "192.0.2.1")
	c.applyClaim(t, "blog", "web", "{addresses: [192.0.2.1]}")
	c.awaitReason(t, "blog", "web", plan.ReasonAddressTaken)

	c.deleteClaim(t, owner)
	c.awaitReason(t, "blog", "web", plan.ReasonAddressKept)
	c.applyClaim(t, "shop", "web", "{}")
	owner = c.awaitAddress(t, "shop", "web", "192.0.2.1")

	// No object changes after this release, so only the operator's timer can end the wait.
	c.applySharedPool(t, "5s")
	c.deleteClaim(t, owner)
	c.awaitAddress(t, "blog", "web", "192.0.2.1")
}

func TestAReleasedAddressWaitsForASpeakerThatIsCutOff(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	first := c.startOperator(t, operator.Options{Name: "first", Lead: alwaysLead}, nil)
	c.applySharedPool(t, "0s")
	c.applyClaim(t, "shop", "near", "{addresses: [192.0.2.1]}")
	c.applyClaim(t, "shop", "far", "{addresses: [192.0.2.2]}")
	near, far := c.awaitAddress(t, "shop", "near", "192.0.2.1"), c.awaitAddress(t, "shop", "far", "192.0.2.2")
	// The speaker is only a standby for the first address, but would take it if the holder's heartbeats stopped.
	address := netip.MustParseAddr("192.0.2.1")
	speaker := c.connectSpeaker(t, first.feedAddress)
	speaker.ReportSpeaker(speakerapi.Report{Addresses: map[netip.Addr]speakerapi.AddressState{address: {}}})
	speaker.ReportHost(speakerapi.Host{})
	await(t, c, berthSystem, nodes.ConfigMapName, func(stored *corev1.ConfigMap) bool {
		return nodes.Read([]*corev1.ConfigMap{stored})["node1"].MayAnswerFor(address)
	})

	// The speaker never finds the next operator.
	first.stop()
	c.startOperator(t, operator.Options{Name: "second", Lead: alwaysLead}, nil)
	await(t, c, berthSystem, nodes.ConfigMapName, func(stored *corev1.ConfigMap) bool {
		return !nodes.Read([]*corev1.ConfigMap{stored})["node1"].Reporting
	})
	c.deleteClaim(t, near)
	c.deleteClaim(t, far)
	c.applyClaim(t, "blog", "near", "{addresses: [192.0.2.1]}")
	c.applyClaim(t, "blog", "far", "{addresses: [192.0.2.2]}")
	c.awaitAddress(t, "blog", "far", "192.0.2.2")
	waiting := c.awaitReason(t, "blog", "near", plan.ReasonAddressLingering)
	message := meta.FindStatusCondition(waiting.Status.Conditions, berthv1.ConditionReady).Message
	if !strings.Contains(message, "the speaker on node node1 is cut off") {
		t.Errorf("the claim is told: %s", message)
	}

	c.patch(t, await[corev1.Node](t, c, "", "node1", nil),
		`{"spec":{"taints":[{"key":"node.kubernetes.io/out-of-service","effect":"NoExecute"}]}}`)
	c.awaitAddress(t, "blog", "near", "192.0.2.1")
}

func TestANodeThatIsDownBlocksNoAddressThatWasReleasedBefore(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	first := c.startOperator(t, operator.Options{Name: "first", Lead: alwaysLead}, nil)
	c.applySharedPool(t, "0s")
	c.applyClaim(t, "shop", "early", "{addresses: [192.0.2.1]}")
	c.applyClaim(t, "shop", "late", "{addresses: [192.0.2.2]}")
	early, late := c.awaitAddress(t, "shop", "early", "192.0.2.1"), c.awaitAddress(t, "shop", "late", "192.0.2.2")
	c.deleteClaim(t, early)
	await(t, c, berthSystem, "berth-addresses", func(stored *corev1.ConfigMap) bool {
		return strings.Contains(stored.Data["ledger.v1.json"], `"released"`)
	})
	// The speaker's addresses are too scattered to be recorded one by one, so its record also covers those in between.
	address := netip.MustParseAddr("192.0.2.2")
	addresses := map[netip.Addr]speakerapi.AddressState{address: {}}
	for i := range byte(20) {
		addresses[netip.AddrFrom4([4]byte{192, 0, 0, 2 * i})] = speakerapi.AddressState{}
	}
	speaker := c.connectSpeaker(t, first.feedAddress)
	speaker.ReportSpeaker(speakerapi.Report{Addresses: addresses})
	speaker.ReportHost(speakerapi.Host{})
	await(t, c, berthSystem, nodes.ConfigMapName, func(stored *corev1.ConfigMap) bool {
		return nodes.Read([]*corev1.ConfigMap{stored})["node1"].MayAnswerFor(address)
	})

	first.stop()
	c.startOperator(t, operator.Options{Name: "second", Lead: alwaysLead}, nil)
	c.deleteClaim(t, late)
	c.applyClaim(t, "blog", "early", "{addresses: [192.0.2.1]}")
	c.applyClaim(t, "blog", "late", "{addresses: [192.0.2.2]}")
	c.awaitAddress(t, "blog", "early", "192.0.2.1")
	c.awaitReason(t, "blog", "late", plan.ReasonAddressLingering)
}
