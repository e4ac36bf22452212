//go:build e2e && verify

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/test/onlab"
)

// Each step shows that service returns while the fault lasts, then undoes the fault. How soon it returns is for the benchmark.
func TestServiceReturnsAfter(t *testing.T) {
	b := withBerth(t).newAppUnderLoad("faults", 60)
	b.repairAtEnd()
	b.step("a killed proxy", killedProxy)
	b.step("a killed speaker", killedSpeaker)
	b.step("a pulled cable", pulledCable)
	b.step("blocked heartbeats", blockedHeartbeats)
	b.step("a partition", partition)
	b.step("a power cut", powerCut)
	b.step("the leader losing its node", leaderLosesItsNode)
	b.step("a power cut with no API server or operator", powerCutWithNoControlPlane)
	b.step("a deleted Node", deletedNode)
	b.step("a new IP", newNodeIP)
	b.step("the whole cluster losing power", powerCutOfAllHosts)
}

// The address stays if the speaker restarts in time, and otherwise moves. The test accepts both.
func killedSpeaker(b *appUnderLoad) {
	holder, began := b.holder(), time.Now()
	b.kill(b.podOn(holder, b.component("speaker")))
	// The node still forwards traffic, so a client needs a speaker only when it has to repeat its ARP or NDP query.
	for _, address := range b.addresses {
		b.run("ip", "neighbour", "flush", "to", address.String())
	}
	b.awaitService()
	b.awaitRestart(holder, began, func() []corev1.Pod { return b.component("speaker") })
	b.awaitHealthy()
}

func blockedHeartbeats(b *appUnderLoad) {
	b.expectUnnoticed(func() {
		b.block(fmt.Sprint("udp dport ", speakerapi.HeartbeatPort))
		eventually(b.t, "the blockage to be reported", func() error {
			b.team.refresh(b.web)
			got := meta.FindStatusCondition(b.web.Status.Conditions, berthv1.ConditionHighlyAvailable)
			if got.Status != metav1.ConditionFalse || got.Reason != "HeartbeatsBlocked" ||
				!strings.Contains(got.Message, fmt.Sprint(speakerapi.HeartbeatPort)) {
				return fmt.Errorf("the condition is %+v", got)
			}
			return nil
		})
		// The fault has to outlast every timeout of the election.
		time.Sleep(5 * time.Second)
		b.team.refresh(b.web)
		if !meta.IsStatusConditionTrue(b.web.Status.Conditions, berthv1.ConditionReady) {
			b.t.Errorf("the claim serves, but its conditions are %+v", b.web.Status.Conditions)
		}
		b.unblock()
		b.awaitHealthy()
	})
}

// The client is on the old holder's side of the partition. If the other side's holder wins, it must announce that to
// the client.
func partition(b *appUnderLoad) {
	holder := b.holder()
	b.block(onlab.Between(otherProxyNode(holder), holder, "client")...)
	eventually(b.t, "each side to have a holder", func() error {
		for _, address := range b.addresses {
			if hosts := responders(b.t, "cp", address); len(hosts) != 2 {
				return fmt.Errorf("%v answer for %s", hosts, address)
			}
		}
		return nil
	})
	b.awaitServiceFrom(holder)
	b.unblock()
	// Query from another host, because a query from the client would update the client's neighbour table.
	eventually(b.t, "one holder, which the client uses", func() error {
		for _, address := range b.addresses {
			if hosts, used := responders(b.t, "cp", address), nextHop(b.t, address); !slices.Equal(hosts, []string{used}) {
				return fmt.Errorf("%v answer for %s, and the client sends to %q", hosts, address, used)
			}
		}
		return nil
	})
	b.awaitService()
	b.awaitHealthy()
}

func leaderLosesItsNode(b *appUnderLoad) {
	b.spreadOperators()
	leader := b.leader()
	lost := leader.Spec.NodeName
	left := slices.DeleteFunc(labHosts()[1:], func(node string) bool { return node == lost })
	b.useBackendsOn(left[0])

	b.lab("poweroff", lost)
	allowElection := b.delayElection()
	b.awaitService()
	b.useBackendsOn(left[1])
	if now := b.leader(); now.Name != leader.Name {
		b.t.Fatalf("%s was elected before the endpoints were seen to change", now.Name)
	}
	allowElection()

	// Only a leader writes status, so this step needs a new leader.
	b.team.edit(b.web, func() { b.web.Spec.TrustedProxies = []string{"192.0.2.0/24"} })
	b.team.awaitReady(b.web)
	for i, address := range b.addresses {
		if got, want := b.web.Status.Holders[i].Node, b.holderOf(address); got != want {
			b.t.Errorf("the new leader says that %s holds %s, but %s does", got, address, want)
		}
	}
	b.awaitHealthyAfterBoot(b.powerOn(lost), lost)
	b.useBackendsOn("node1")
}

// spreadOperators puts the operators on different nodes. The scheduler prefers that, but does not guarantee it.
func (b *appUnderLoad) spreadOperators() {
	b.t.Helper()
	eventually(b.t, "the operators to be on two nodes", func() error {
		operators := b.component("operator")
		if operators[0].Spec.NodeName != operators[1].Spec.NodeName {
			return nil
		}
		b.kubectl("delete", "pod", "--namespace", systemNamespace, operators[0].Name)
		b.awaitHealthy()
		return errors.New("they were on one")
	})
}

// delayElection renews the lease in its holder's name, so that the next steps do not race the lease's expiry.
func (c *cluster) delayElection() (allow func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var renewer sync.WaitGroup
	renewer.Go(func() {
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: systemNamespace, Name: "berth-operator"}}
		for ctx.Err() == nil {
			patch := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))
			if err := c.Patch(ctx, lease, client.RawPatch(types.MergePatchType, patch)); err != nil && ctx.Err() == nil {
				c.t.Errorf("renewing the lease: %v", err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(5 * time.Second):
			}
		}
	})
	allow = func() {
		cancel()
		renewer.Wait()
	}
	c.t.Cleanup(allow)
	return allow
}

func powerCutWithNoControlPlane(b *appUnderLoad) {
	const operator = "deployment/berth-operator"
	holder := b.holder()
	b.expectUnnoticed(func() {
		b.kubectl("scale", "--namespace", systemNamespace, operator, "--replicas", "0")
		b.kubectl("wait", "--namespace", systemNamespace, "--for", "delete", "pods", "--selector",
			"app.kubernetes.io/component=operator", "--timeout", patience.String())
		b.lab("poweroff", "cp")
	})
	b.lab("poweroff", holder)
	b.awaitServiceFrom(otherProxyNode(holder))
	b.expectUnnoticed(func() {
		booted := b.powerOn("cp", holder)
		b.kubectl("scale", "--namespace", systemNamespace, operator, "--replicas", "2")
		b.awaitHealthyAfterBoot(booted, holder)
	})
}

func deletedNode(b *appUnderLoad) {
	holder := b.holder()
	survivor := b.podOn(otherProxyNode(holder), b.proxies(b.web))
	b.kubectl("delete", "node", holder)
	b.awaitServiceFrom(otherProxyNode(holder))
	if now := b.podOn(survivor.Spec.NodeName, b.proxies(b.web)); now.UID != survivor.UID {
		b.t.Errorf("losing %s replaced the proxy on the other node", holder)
	}
	b.expectUnnoticed(func() {
		// A kubelet registers only when it starts.
		b.lab("restart", holder, "kubelet")
		b.awaitHealthy()
	})
	b.expectCanHold(holder)
}

// expectCanHold leaves a node as the only one that can hold the addresses, for as long as it takes to serve them.
func (b *appUnderLoad) expectCanHold(node string) {
	b.t.Helper()
	b.setCable(otherProxyNode(node), "down")
	b.awaitServiceFrom(node)
	b.setCable(otherProxyNode(node), "up")
	b.awaitHealthy()
}

func newNodeIP(b *appUnderLoad) {
	holder := b.holder()
	// A claim on the host network must drop the node's old address, and list its new one.
	class := b.newClass("hosts", berthv1.LoadBalancerClassSpec{AllowedExposures: []berthv1.Exposure{berthv1.ExposureHostNetwork}})
	hosts := webApp{
		team: b.team,
		web:  b.team.claimOf(class, "hosts", berthv1.Settings{Listeners: httpOn(8400), NodeAffinity: onNodes(holder, "node1")}),
	}
	b.deleteAtEnd(hosts.web)
	hosts.awaitClaimAddresses("198.18.0.11", "198.18.0.1"+strings.TrimPrefix(holder, "node"))
	b.lab("poweroff", holder)
	b.awaitServiceFrom(otherProxyNode(holder))
	hosts.awaitClaimAddresses("198.18.0.11")
	b.expectUnnoticed(func() {
		booted := time.Now()
		b.lab("poweron", holder, "42")
		b.awaitHealthyAfterBoot(booted, holder)
	})
	node := &corev1.Node{}
	b.exists(node, "", holder)
	if !slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: "198.18.0.42"}) {
		b.t.Fatalf("%s came back with the addresses %v", holder, node.Status.Addresses)
	}
	hosts.awaitClaimAddresses("198.18.0.11", "198.18.0.42")
	request{to: netip.MustParseAddrPort("198.18.0.42:8400"), url: "http://unknown.test/"}.expectNotFound(b.t)
	b.expectCanHold(holder)
}

// This also gives the last step's node its usual IP back, as a DHCP server that lost power too might.
func powerCutOfAllHosts(b *appUnderLoad) {
	for _, host := range labHosts() {
		b.lab("poweroff", host)
	}
	booted := b.powerOn(labHosts()...)
	b.awaitService()
	b.awaitHealthyAfterBoot(booted, labHosts()...)
	b.awaitService()
	// kube-proxy may have read its node's previous IP. In nftables mode it opens node ports only on that IP until it
	// restarts.
	b.expectUnnoticed(func() {
		for _, node := range labHosts()[1:] {
			b.lab("restart", node, "kube-proxy")
		}
		b.awaitKubeProxies()
	})
}
