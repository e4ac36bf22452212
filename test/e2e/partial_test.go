//go:build e2e && verify

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/intstr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
)

// observationTime is how long a step watches for what must not happen. It is longer than the 10 s between a holder's
// announcements, the 10 s in which an address follows its backends, and the 10 s that a speaker waits for a health
// check port.
const observationTime = 12 * time.Second

// In each step a node works in part, so that some sign of its health is still good.
func TestPartialFaults(t *testing.T) {
	b := withBerth(t).newAppUnderLoad("partial", 68)
	b.step("a hung kube-proxy and a rollout", hungKubeProxy)
	b.step("no working kube-proxy and a rollout", everyKubeProxyHung)
	b.step("isolated pods", isolatedPods)
	b.step("a Service whose holder does not forward", serviceHolderDoesNotForward)
	b.step("a backend that is down for everyone", backendDownForEveryone)
	b.step("two nodes cut from each other", nodesCutFromEachOther)
	b.step("packet loss", packetLoss)
	b.step("a stale kube-proxy and a new claim", staleKubeProxy)
	b.step("a standby that cannot receive", standbyCannotReceive)
}

// The holder's rules go on leading to the old proxy. Either that proxy stays, or the address moves.
func hungKubeProxy(b *appUnderLoad) {
	// If an old proxy still exists after this long, Berth is keeping it on purpose.
	const kept = 45 * time.Second
	holder := b.holder()
	old := b.podOn(holder, b.proxies(b.web))
	repair := b.inject(onlab.HungKubeProxy(holder))
	began := time.Now()
	b.team.edit(b.web, func() { b.web.Spec.DrainTimeout = "50s" })
	eventually(b.t, "the holder's old proxy to go, or to be kept", func() error {
		if len(onlab.ProcessesOf(old)) > 0 && time.Since(began) < kept {
			return errors.New("it still runs")
		}
		return nil
	})
	b.awaitService()
	repair()
	eventually(b.t, "the rollout to end", func() error {
		if b.exists(&corev1.Pod{}, old.Namespace, old.Name) {
			return fmt.Errorf("pod %s is still there", old.Name)
		}
		return nil
	})
	b.awaitHealthy()
	b.awaitService()
}

// No node learns of a new proxy, so the rollout must keep the last old one.
func everyKubeProxyHung(b *appUnderLoad) {
	old := b.proxies(b.web)
	repairFirst, repairSecond := b.inject(onlab.HungKubeProxy("node2")), b.inject(onlab.HungKubeProxy("node3"))
	b.team.edit(b.web, func() { b.web.Spec.DrainTimeout = "45s" })
	awaitOldProxies := func(want int) {
		eventually(b.t, fmt.Sprint(want, " of the old proxies to be left"), func() error {
			left := 0
			for _, pod := range old {
				var stored corev1.Pod
				if !b.exists(&stored, pod.Namespace, pod.Name) {
					continue
				}
				if stored.DeletionTimestamp != nil {
					return fmt.Errorf("pod %s is stopping", pod.Name)
				}
				left++
			}
			if left != want {
				return fmt.Errorf("%d are left", left)
			}
			return nil
		})
	}
	awaitOldProxies(1)
	b.awaitService()
	repairFirst()
	repairSecond()
	awaitOldProxies(0)
	b.awaitHealthy()
	b.awaitService()
}

// The backend in use is on node1, so only the standby's proxy reaches it.
func isolatedPods(b *appUnderLoad) {
	holder := b.holder()
	repair := b.inject(onlab.IsolatedPods(holder))
	b.awaitServiceFrom(otherProxyNode(holder))
	b.expectUnnoticed(func() {
		repair()
		b.awaitHealthy()
	})
}

// A Service has no proxy, so the nodes must check each other. The claim's traffic takes neither broken path.
func serviceHolderDoesNotForward(b *appUnderLoad) {
	addresses := lanAddresses(69)
	pool := b.newProxyNodePool(b.team.namespace+"-service", addresses)
	service := &corev1.Service{ObjectMeta: b.team.named("direct"), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: new(berthv1.ServiceClass),
		IPFamilyPolicy: new(corev1.IPFamilyPolicyRequireDualStack),
		Selector:       map[string]string{"app": "app", "node": "node1"},
		Ports:          []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt(reply.FirstPort)}},
	}}
	service.Annotations = map[string]string{"berth.dev/pool": pool.Name}
	b.team.create(service)
	b.deleteAtEnd(service)
	b.team.awaitService(service, addresses[0].String(), addresses[1].String())

	b.expectUnnoticed(func() {
		// Each fault breaks one IP family, so the other must not hide it.
		for i, fault := range []func(node string) onlab.Fault{onlab.DropsForwarded, onlab.CannotReachPods} {
			address := addresses[i]
			awaitReply(b.t, address, askTCP)
			holder := b.holderOf(address)
			repair := b.inject(fault(holder))
			awaitReply(b.t, address, askTCP)
			if b.holderOf(address) == holder {
				b.t.Errorf("%s still holds %s, so the fault had no effect", holder, address)
			}
			repair()
		}

		expectUnreachable := func(fault onlab.Fault) {
			repair := b.inject(fault)
			eventually(b.t, "the Service to say that no backend answers", func() error {
				b.team.refresh(service)
				ready := meta.FindStatusCondition(service.Status.Conditions, berthv1.ConditionServiceReady)
				if ready == nil || ready.Reason != "BackendsUnreachable" || len(service.Status.LoadBalancer.Ingress) != len(addresses) {
					return fmt.Errorf("its status is %+v", service.Status)
				}
				return nil
			})
			repair()
			b.team.awaitService(service, addresses[0].String(), addresses[1].String())
		}
		expectUnreachable(onlab.Blocked(fmt.Sprint("oifname node1 ip saddr 198.18.0.0/24 tcp dport ", reply.FirstPort)))

		// With one pod and the policy Local, there is no other node to compare with.
		b.team.edit(service, func() {
			service.Spec.ExternalTrafficPolicy, service.Spec.Selector["node"] = corev1.ServiceExternalTrafficPolicyLocal, "node2"
		})
		expectUnreachable(onlab.SilentBackends("node2"))
	})
}

func backendDownForEveryone(b *appUnderLoad) {
	b.expectNoMove(onlab.Blocked(fmt.Sprint("oifname node1 tcp dport ", reply.FirstPort)))
}

// The standby's link loses nothing, so the holder looks the worse of the two.
func packetLoss(b *appUnderLoad) {
	b.expectNoMove(onlab.PacketLoss(b.holder(), 30))
}

// expectNoMove fails the test if a second node claims an address during a fault, or as it ends. Requests may fail meanwhile.
func (b *appUnderLoad) expectNoMove(fault onlab.Fault) {
	b.t.Helper()
	var holders []string
	for _, address := range b.addresses {
		holders = append(holders, b.holderOf(address))
	}
	wire := tap(b.t, "cp")
	repair := b.inject(fault)
	time.Sleep(observationTime)
	repair()
	b.awaitService()
	b.awaitHealthy()
	must(b.t, wire.Query(b.addresses...))
	for i, address := range b.addresses {
		heard := wire.Claimants(address)
		if !slices.Equal(heard, holders[i:i+1]) {
			b.t.Errorf("%s held %s, and then %v claimed it", holders[i], address, heard)
		}
	}
}

// Neither node can tell that the other lives, so both may hold an address until the operator has settled it.
func nodesCutFromEachOther(b *appUnderLoad) {
	repair := b.inject(onlab.CutPaths(b.component("operator"), onlab.Path{From: "node2", To: "node3"}, onlab.Path{From: "node3", To: "node2"}))
	eventually(b.t, "one holder, and a status that tells of the cut", b.checkOneHolderAndNoStandby)
	b.awaitService()
	b.expectUnnoticed(func() { time.Sleep(observationTime) })
	must(b.t, b.checkOneHolderAndNoStandby())
	repair()
	b.awaitHealthy()
	b.awaitService()
}

func (b *appUnderLoad) checkOneHolderAndNoStandby() error {
	b.t.Helper()
	b.team.refresh(b.web)
	status := b.web.Status
	for _, address := range b.addresses {
		// Query from another host, because a query from the client would update the client's neighbour table.
		hosts, used := responders(b.t, "cp", address), nextHop(b.t, address)
		if !slices.Equal(hosts, []string{used}) {
			return fmt.Errorf("%v answer for %s, and the client sends to %q", hosts, address, used)
		}
		if !slices.ContainsFunc(status.Holders, func(h berthv1.Holder) bool { return h.Address == address.String() && h.Node == used }) {
			return fmt.Errorf("%s holds %s, but the status has the holders %+v", used, address, status.Holders)
		}
	}
	if !meta.IsStatusConditionTrue(status.Conditions, berthv1.ConditionReady) ||
		!meta.IsStatusConditionFalse(status.Conditions, berthv1.ConditionHighlyAvailable) {
		return fmt.Errorf("the conditions are %+v, want Ready but not HighlyAvailable", status.Conditions)
	}
	return nil
}

func standbyCannotReceive(b *appUnderLoad) {
	standby := otherProxyNode(b.holder())
	b.expectUnnoticed(func() {
		repair := b.inject(onlab.CannotReceive(standby))
		time.Sleep(observationTime)
		repair()
		b.awaitHealthy()
	})
}

// No node that may hold the new claim's address learns of its Service, so none has rules for it.
func staleKubeProxy(b *appUnderLoad) {
	nodes := []string{"node2", "node3"}
	b.team.create(b.team.ingress("late", "late", rule(appHost, prefix("/", "app"))))
	late := webApp{team: b.team}
	b.expectUnnoticed(func() {
		repair := b.inject(onlab.StaleKubeProxies(nodes...))
		late.web = b.team.claim("late", berthv1.Settings{Replicas: new(int32(1)), NodeAffinity: onNodes(nodes...)})
		b.deleteAtEnd(late.web)
		eventually(b.t, "the new claim's proxy to run", func() error {
			proxies := b.proxies(late.web)
			if len(proxies) == 0 {
				return errors.New("it has none")
			}
			return onlab.CheckRunning(proxies[0], time.Time{})
		})
		for end := time.Now().Add(observationTime); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
			b.team.refresh(late.web)
			if meta.IsStatusConditionTrue(late.web.Status.Conditions, berthv1.ConditionReady) {
				b.t.Fatalf("the claim is Ready, though no node has rules for it: %+v", late.web.Status)
			}
		}
		repair()
		// TCP has backed off by now, and a new kube-proxy catches up sooner.
		for _, node := range nodes {
			b.lab("restart", node, "kube-proxy")
		}
		late.address = late.awaitReady(late.web)
		must(b.t, late.serves())
	})
}
