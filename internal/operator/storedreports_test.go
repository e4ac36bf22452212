package operator_test

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/lan"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/internal/operator/reports"
	"github.com/berth-lb/berth/internal/operator/status"
	"github.com/berth-lb/berth/internal/plan"
	"github.com/berth-lb/berth/internal/provider/pods"
)

// podNetwork carries connections between replicas, and can be cut. Receivers do not go through it.
type podNetwork struct {
	mu    sync.Mutex
	isCut bool
	open  []net.Conn
}

// podListener is a replica's listener, which gives the replica's address on the pod network as its own.
type podListener struct {
	net.Listener
	podAddress net.Addr
}

func (l podListener) Addr() net.Addr { return l.podAddress }

// attach returns a replica's listener, and the address at which receivers reach it.
func (n *podNetwork) attach(t *testing.T, podAddress string) (net.Listener, string) {
	front, back := listen(t, podAddress), listen(t, "127.0.0.1:0")
	background(t, func(ctx context.Context) {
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

func TestStatusFollowsPodsWhoseReplicaCannotReachTheLeader(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	// The test holds the lease for the leader, so that a slow machine cannot move it.
	c.apply(t, `
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {namespace: berth-system, name: berth-operator}
spec: {holderIdentity: leader, leaseDurationSeconds: 86400}`)
	var network podNetwork
	leaderListener, _ := network.attach(t, "127.0.0.1:0")
	_, port, _ := net.SplitHostPort(leaderListener.Addr().String())
	followerListener, follower := network.attach(t, net.JoinHostPort(secondLoopback(), port))
	c.startOperator(t, operator.Options{Name: "leader", FeedListener: leaderListener, Lead: alwaysLead}, nil)
	c.startOperator(t, operator.Options{Name: "follower", FeedListener: followerListener}, nil)
	for name, ip := range map[string]string{"leader": "127.0.0.1", "follower": secondLoopback()} {
		c.runPod(t, name, "berth-operator", ip, map[string]string{pods.LabelComponent: "operator"})
	}

	c.team(t, "shop", "192.0.2.1")
	c.claim(t, "shop", "web", "{}")
	child := plan.ChildName(c.awaitReason(t, "shop", "web", provisioned).Status.LoadBalancerName)
	proxyPod := c.runPod(t, "proxy", pods.ServiceAccount, "10.244.1.5", map[string]string{berthv1.LabelLoadBalancer: child})
	proxy := receiveWith(t, c.sourceFor(t, proxyPod, feed.Audience, follower), true)
	speaker := receive(t, c.sourceFor(t, c.runPod(t, "speaker", "berth-speaker", "192.0.2.111", nil), feed.Audience, follower))
	// The cause in the claim's status shows which of the speaker's reports the leader has.
	reportAndAwaitReady := func(cause string) {
		t.Helper()
		state := lan.AddressState{Holding: true, Term: 1, Cause: cause}
		speaker.ReportSpeaker(lan.Report{Addresses: map[netip.Addr]lan.AddressState{netip.MustParseAddr("192.0.2.1"): state}})
		await(t, c, "shop", "web", func(claim *berthv1.LoadBalancerClaim) bool {
			holders := claim.Status.Holders
			return len(holders) == 1 && holders[0].Reason == cause && status.IsReady(claim.Status.Observed, claim.Generation)
		})
	}
	reportAndAwaitReady("before the cut")

	network.setCut(true)
	reportAndAwaitReady("during the cut")

	// The follower still feeds the proxy, and the leader learns both that it lags and that it has caught up.
	proxy.stuck.Store(true)
	c.ingress(t, "shop", "store", "shop.web", "new.test")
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
