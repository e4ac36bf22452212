package operator_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/internal/operator/reports"
)

// podNetwork carries connections between replicas, and can be cut. Receivers do not go through it.
type podNetwork struct {
	mu    sync.Mutex
	isCut bool
	open  []net.Conn
}

// podListener is a replica's real listener. Addr returns the replica's address on the simulated pod network instead of the real one.
type podListener struct {
	net.Listener
	podAddress net.Addr
}

func (l podListener) Addr() net.Addr { return l.podAddress }

// attach returns a replica's listener, and the address at which receivers reach it.
func (n *podNetwork) attach(t *testing.T, podAddress string) (net.Listener, string) {
	front, back := listen(t, podAddress), listen(t, "127.0.0.1:0")
	runInBackground(t, func(ctx context.Context) {
		var carrying sync.WaitGroup
		defer carrying.Wait()
		defer n.setCut(true)
		context.AfterFunc(ctx, func() { _ = front.Close() })
		for {
			from, err := front.Accept()
			if err != nil {
				return
			}
			carrying.Go(func() { n.carry(from, back.Addr().String()) })
		}
	})
	return podListener{back, front.Addr()}, back.Addr().String()
}

func (n *podNetwork) carry(from net.Conn, address string) {
	defer from.Close()
	n.mu.Lock()
	isCut := n.isCut
	n.open = append(n.open, from)
	n.mu.Unlock()
	if isCut {
		return
	}
	to, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	var copying sync.WaitGroup
	copying.Go(func() {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	})
	_, _ = io.Copy(from, to)
	_ = from.Close()
	copying.Wait()
}

func (n *podNetwork) setCut(cut bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isCut = cut
	if cut {
		for _, conn := range n.open {
			_ = conn.Close()
		}
		n.open = nil
	}
}

// startReplicasOnAPodNetwork returns the addresses at which receivers reach the leader and the follower.
func (c *cluster) startReplicasOnAPodNetwork(t *testing.T) (network *podNetwork, leader, follower string) {
	t.Helper()
	// The test holds the lease for the leader, so that a slow machine cannot move it.
	c.apply(t, `
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {namespace: berth-system, name: berth-operator}
spec: {holderIdentity: leader, leaseDurationSeconds: 86400}`)
	network = &podNetwork{}
	leaderListener, leader := network.attach(t, "127.0.0.1:0")
	_, port, _ := net.SplitHostPort(leaderListener.Addr().String())
	followerListener, follower := network.attach(t, net.JoinHostPort(secondLoopback(), port))
	c.startOperator(t, operator.Options{Name: "leader", FeedListener: leaderListener, Lead: alwaysLead}, nil)
	c.startOperator(t, operator.Options{Name: "follower", FeedListener: followerListener}, nil)
	for name, ip := range map[string]string{"leader": "127.0.0.1", "follower": secondLoopback()} {
		c.runPod(t, name, "berth-operator", ip, map[string]string{children.LabelComponent: "operator"})
	}
	return network, leader, follower
}

func TestStatusFollowsPodsWhoseReplicaCannotReachTheLeader(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	network, _, follower := c.startReplicasOnAPodNetwork(t)

	c.addTeam(t, "shop", "192.0.2.1")
	c.applyClaim(t, "shop", "web", "{}")
	child := plan.ChildName(c.awaitReason(t, "shop", "web", provisioned).Status.LoadBalancerName)
	proxyPod := c.runPod(t, "proxy", children.ServiceAccount, "10.244.1.5", map[string]string{berthv1.LabelLoadBalancer: child})
	proxy := startReceiver(t, c.sourceFor(t, proxyPod, mount.Audience, follower))
	speaker := c.connectSpeaker(t, follower)
	// The cause in the claim's status shows which of the speaker's reports the leader has.
	reportAndAwaitReady := func(cause string) {
		t.Helper()
		state := speakerapi.AddressState{Holding: true, Term: 1, Cause: cause}
		speaker.reportAddress("192.0.2.1", state)
		await(t, c, "shop", "web", func(claim *berthv1.LoadBalancerClaim) bool {
			holders := claim.Status.Holders
			return len(holders) == 1 && holders[0].Reason == cause && status.IsReady(claim.Status.CommonStatus, claim.Generation)
		})
	}
	reportAndAwaitReady("before the cut")

	network.setCut(true)
	reportAndAwaitReady("during the cut")

	// The follower still feeds the proxy, and the leader learns both that it lags and that it has caught up.
	proxy.stuck.Store(true)
	c.applyIngress(t, "shop", "store", "shop.web", "new.test")
	c.awaitReason(t, "shop", "web", status.ReasonRoutesPending)
	proxy.stuck.Store(false)
	proxy.awaitText(t, "new.test")
	c.awaitReason(t, "shop", "web", status.ReasonServing)
	await[corev1.ConfigMap](t, c, berthSystem, reports.ConfigMapName, nil)

	network.setCut(false)
	awaitGone[corev1.ConfigMap](t, c, berthSystem, reports.ConfigMapName)
	reportAndAwaitReady("after the cut")
	lease := await[coordinationv1.Lease](t, c, berthSystem, "berth-operator", nil)
	if holder := ptr.Deref(lease.Spec.HolderIdentity, ""); holder != "leader" {
		t.Errorf("the lease moved to %q", holder)
	}
}

// Each replica runs on one of two nodes that cannot reach each other, so each speaker reaches only its own node's replica.
func TestReplicasThatCannotReachEachOtherChooseTheSameHolder(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	network, leader, follower := c.startReplicasOnAPodNetwork(t)
	network.setCut(true)
	speakerOn := func(node, replica string) *receiver {
		c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: %s}", node)
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: berthSystem, Name: "speaker-" + node},
			Spec: corev1.PodSpec{
				NodeName: node, ServiceAccountName: "berth-speaker", Containers: []corev1.Container{{Name: "main", Image: "image:1"}},
			},
		}
		must(t, c.Create(t.Context(), pod))
		return startReceiver(t, c.sourceFor(t, pod, mount.Audience, replica))
	}
	speakers := map[string]*receiver{"node1": speakerOn("node1", leader), "node2": speakerOn("node2", follower)}
	c.apply(t, `
kind: AddressPool
metadata: {name: lan}
spec: {addresses: [192.0.2.1]}
---
apiVersion: v1
kind: Service
metadata: {namespace: default, name: dns}
spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth, ports: [{port: 53}]}`)
	for _, speaker := range speakers {
		speaker.awaitText(t, "192.0.2.1")
	}

	address := netip.MustParseAddr("192.0.2.1")
	report := func(node, silent string, state speakerapi.AddressState) {
		speakers[node].ReportSpeaker(speakerapi.Report{
			Addresses: map[netip.Addr]speakerapi.AddressState{address: state},
			Silent:    []string{silent},
		})
	}
	decisionFor := func(node string) speakerapi.Decision {
		config, err := feed.DecodeConfig(speakers[node].document.Load())
		must(t, err)
		return config.Addresses[address].Decision
	}
	awaitYield := func(earlier, later string) {
		t.Helper()
		report(earlier, later, speakerapi.AddressState{Holding: true, Term: 1})
		eventually(t, func() error {
			report(later, earlier, speakerapi.AddressState{Holding: true, Term: 2, DecisionRound: decisionFor(later).Round})
			got := decisionFor(earlier)
			if got.Holder != later || !slices.Equal(got.Yield, []string{earlier}) {
				return fmt.Errorf("%s has the decision %+v, want it to yield to %s", earlier, got, later)
			}
			return nil
		})
	}
	awaitYield("node1", "node2")
	awaitYield("node2", "node1")

	// Once the network is back, neither replica goes on writing just because the other does.
	network.setCut(false)
	awaitGone[corev1.ConfigMap](t, c, berthSystem, reports.ConfigMapName)
}
