//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/traffic"
)

// appUnderLoad is a dual-stack claim under continuous traffic. Its proxies are on node2 and node3, whose kube-proxies
// use different modes, so each move crosses from one to the other. Every node has a backend, and node1's is in use.
type appUnderLoad struct {
	*cluster
	team      *team
	web       *berthv1.LoadBalancerClaim
	addresses []netip.Addr // IPv4, then IPv6
	clients   []*traffic.Run
}

// steadyRequests is how many requests in a row show that an address serves: a second's worth.
const steadyRequests = 40

func otherProxyNode(node string) string {
	return map[string]string{"node2": "node3", "node3": "node2"}[node]
}

// newAppUnderLoad uses the addresses that end in the given number. Each test passes its own number, so that no test
// waits for another test's addresses.
func (c *cluster) newAppUnderLoad(name string, number int) *appUnderLoad {
	c.t.Helper()
	m := c.newTeam(name, "edit")
	b := &appUnderLoad{cluster: c, team: m, addresses: lanAddresses(number)}
	pool := c.newProxyNodePool(m.namespace, b.addresses)

	// One proxy at first, so that a fault of one node hits both addresses.
	b.web = m.claim("web", berthv1.Settings{PoolName: pool.Name, IPFamilies: bothFamilies(), Replicas: new(int32(1))})
	m.create(m.ingress("app", "web", rule(appHost, prefix("/", "app"))))
	for _, node := range labHosts()[1:] {
		pod := onlab.EchoPod("app")
		pod.Labels["node"] = node
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
		m.create(&appsv1.Deployment{
			ObjectMeta: m.named(node),
			Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod},
		})
	}
	m.expose("app", "app", reply.FirstPort, 3)
	m.awaitReady(b.web)
	m.edit(b.web, func() { b.web.Spec.Replicas = new(int32(2)) })
	b.awaitHealthy()
	b.useBackendsOn("node1")
	for _, address := range b.addresses {
		run := traffic.Start(c.t.Context(), traffic.Options{
			To:        netip.AddrPortFrom(address, 80),
			URL:       "http://" + appHost + "/",
			KeepAlive: 1,
			Limit:     30 * time.Minute,
		})
		c.t.Cleanup(func() { run.Stop() })
		b.clients = append(b.clients, run)
	}
	return b
}

func lanAddresses(number int) []netip.Addr {
	return []netip.Addr{netip.MustParseAddr(fmt.Sprint("198.18.0.", number)), netip.MustParseAddr(fmt.Sprint("fd18::", number))}
}

func bothFamilies() []corev1.IPFamily {
	return []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
}

// newPool makes a pool without autoAssign. The pool does not reserve released addresses, since the next run uses a new
// namespace.
func (c *cluster) newPool(name string, addresses ...string) *berthv1.AddressPool {
	c.t.Helper()
	pool := &berthv1.AddressPool{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: berthv1.AddressPoolSpec{
		Addresses: addresses, AutoAssign: new(false), KeepReleasedFor: "0s",
	}}
	must(c.t, c.Create(c.t.Context(), pool))
	c.deleteAtEnd(pool)
	return pool
}

// newProxyNodePool makes a pool of two addresses that only node2 and node3 may hold.
func (c *cluster) newProxyNodePool(name string, addresses []netip.Addr) *berthv1.AddressPool {
	c.t.Helper()
	pool := c.newPool(name, addresses[0].String(), addresses[1].String())
	before := pool.DeepCopy()
	pool.Spec.NodeSelector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: corev1.LabelHostname, Operator: metav1.LabelSelectorOpIn, Values: []string{"node2", "node3"}},
	}}
	must(c.t, c.Patch(c.t.Context(), pool, client.MergeFrom(before)))
	return pool
}

// step runs a subtest, and ends the test if the subtest fails, since each step starts from the state that the previous
// step left.
func (b *appUnderLoad) step(name string, run func(*appUnderLoad)) {
	b.t.Helper()
	passed := b.t.Run(name, func(t *testing.T) {
		sub := *b
		sub.cluster = &cluster{WithWatch: b.WithWatch, t: t, config: b.config, roleless: b.roleless}
		sub.team = &team{WithWatch: b.team.WithWatch, t: t, namespace: b.team.namespace}
		began := time.Now()
		run(&sub)
		for _, clients := range b.clients {
			t.Log(clients.Since(began))
		}
	})
	if !passed {
		b.t.FailNow()
	}
}

// useBackendsOn points the Service at some nodes' backends, and waits for every address to be served by just those.
func (b *appUnderLoad) useBackendsOn(nodes ...string) {
	b.t.Helper()
	service := &corev1.Service{ObjectMeta: b.team.named("app")}
	b.team.refresh(service)
	b.team.edit(service, func() {
		service.Spec.Selector = map[string]string{"app": "app"}
		if len(nodes) == 1 {
			service.Spec.Selector["node"] = nodes[0]
		}
	})
	eventually(b.t, fmt.Sprint("the backends on ", nodes, " to serve"), func() error {
		for _, address := range b.addresses {
			var seen []string
			for range 20 {
				got, err := get(address, "http://"+appHost+"/").echo()
				if err != nil {
					return err
				}
				node, _, _ := strings.Cut(got.Pod, "-")
				seen = append(seen, node)
			}
			seen = slices.Compact(slices.Sorted(slices.Values(seen)))
			if !slices.Equal(seen, nodes) {
				return fmt.Errorf("%s is served from %v", address, seen)
			}
		}
		return nil
	})
}

// holderOf waits until exactly one host answers for an address and the client sends to it.
func (b *appUnderLoad) holderOf(address netip.Addr) (holder string) {
	b.t.Helper()
	eventually(b.t, "one node to answer for "+address.String(), func() error {
		hosts, used := responders(b.t, "client", address), nextHop(b.t, address)
		if len(hosts) != 1 || hosts[0] != used {
			return fmt.Errorf("%v answer, and the client sends to %q", hosts, used)
		}
		holder = used
		return nil
	})
	return holder
}

// holder returns the node that holds the IPv4 address. That node usually holds the IPv6 address too.
func (b *appUnderLoad) holder() string {
	b.t.Helper()
	return b.holderOf(b.addresses[0])
}

// awaitService waits for a run of successes, at each address, among the requests sent from now on.
func (b *appUnderLoad) awaitService() {
	b.t.Helper()
	from := time.Now()
	eventually(b.t, "both addresses to serve", func() error {
		for _, clients := range b.clients {
			if report := clients.Since(from); report.Streak < steadyRequests {
				return errors.Join(fmt.Errorf("only %d requests in a row succeeded", report.Streak), report.Err())
			}
		}
		return nil
	})
}

// awaitServiceFrom also waits for a node to be the only one that answers for either address.
func (b *appUnderLoad) awaitServiceFrom(node string) {
	b.t.Helper()
	eventually(b.t, node+" to hold both addresses", func() error {
		for _, address := range b.addresses {
			if holder := b.holderOf(address); holder != node {
				return fmt.Errorf("%s holds %s", holder, address)
			}
		}
		return nil
	})
	b.awaitService()
}

// moves lists the messages of the claim's HolderChanged events.
func (b *appUnderLoad) moves(since time.Time) []string {
	b.t.Helper()
	var events corev1.EventList
	must(b.t, b.team.List(b.t.Context(), &events, client.InNamespace(b.team.namespace),
		client.MatchingFields{"reason": "HolderChanged", "involvedObject.name": b.web.Name}))
	var messages []string
	for _, event := range events.Items {
		if !event.LastTimestamp.Time.Before(since.Truncate(time.Second)) {
			messages = append(messages, event.Message)
		}
	}
	return messages
}

// awaitMoveReported waits for the claim's status and an event to say where the IPv4 address went, and why.
func (b *appUnderLoad) awaitMoveReported(since time.Time, node, reason string) {
	b.t.Helper()
	want := berthv1.Holder{Address: b.addresses[0].String(), Node: node, Interface: "eth0", Reason: reason}
	eventually(b.t, "the move to be reported", func() error {
		b.team.refresh(b.web)
		if !slices.Contains(b.web.Status.Holders, want) {
			return fmt.Errorf("the holders are %+v, want %+v", b.web.Status.Holders, want)
		}
		moves := b.moves(since)
		if !slices.Contains(moves, fmt.Sprintf("node %s holds address %s on eth0: %s", node, want.Address, reason)) {
			return fmt.Errorf("the events say %q", moves)
		}
		return nil
	})
}

// awaitHealthy waits until the cluster has recovered from a fault, and the claim's status agrees with the LAN.
func (b *appUnderLoad) awaitHealthy() {
	b.t.Helper()
	b.awaitHealthyAfterBoot(time.Time{})
}

// awaitHealthyAfterBoot is like awaitHealthy, and also waits for the nodes' pods to have started since the given time.
func (b *appUnderLoad) awaitHealthyAfterBoot(booted time.Time, nodes ...string) {
	b.t.Helper()
	eventually(b.t, "the nodes and pods to be ready", func() error { return b.checkPods(booted, nodes) })
	eventually(b.t, "the claim's status to be healthy", func() error {
		b.team.refresh(b.web)
		status := b.web.Status
		if status.ObservedGeneration != b.web.Generation || len(status.Holders) != len(b.addresses) ||
			!meta.IsStatusConditionTrue(status.Conditions, berthv1.ConditionReady) ||
			!meta.IsStatusConditionTrue(status.Conditions, berthv1.ConditionHighlyAvailable) {
			return fmt.Errorf("it is %+v", status)
		}
		for i, address := range b.addresses {
			if status.Addresses[i] != address.String() {
				b.t.Fatalf("the claim's addresses changed from %v to %v", b.addresses, status.Addresses)
			}
			if hosts := responders(b.t, "client", address); !slices.Equal(hosts, []string{status.Holders[i].Node}) {
				return fmt.Errorf("it has the holder %+v, but %v answer", status.Holders[i], hosts)
			}
		}
		return nil
	})
}

func (b *appUnderLoad) checkPods(booted time.Time, rebooted []string) error {
	b.t.Helper()
	if nodes := b.nodes(); len(nodes) != 3 || slices.ContainsFunc(nodes, func(node corev1.Node) bool { return !onlab.NodeIsReady(node) }) {
		return errors.New("a node is missing or not ready")
	}
	var backends corev1.PodList
	must(b.t, b.List(b.t.Context(), &backends, client.InNamespace(b.team.namespace)))
	for kind, group := range map[string]struct {
		pods []corev1.Pod
		want int
	}{
		"backends":  {backends.Items, 3},
		"speakers":  {b.component("speaker"), 3},
		"operators": {b.component("operator"), 2},
		"proxies":   {b.proxies(b.web), 2},
	} {
		if len(group.pods) != group.want {
			return fmt.Errorf("there are %d %s, want %d", len(group.pods), kind, group.want)
		}
		for _, pod := range group.pods {
			var since time.Time
			if slices.Contains(rebooted, pod.Spec.NodeName) {
				since = booted
			}
			if err := onlab.CheckRunning(pod, since); err != nil {
				return err
			}
		}
	}
	return nil
}

// expectUnnoticed fails the test if, during change or just after it, a request fails or a second node claims an address.
func (b *appUnderLoad) expectUnnoticed(change func()) {
	b.t.Helper()
	holders := map[netip.Addr]string{}
	for _, address := range b.addresses {
		holders[address] = b.holderOf(address)
	}
	began, wire := time.Now(), tap(b.t, "client")
	change()
	b.awaitService()
	must(b.t, wire.Query(b.addresses...))
	for i, address := range b.addresses {
		if heard := wire.Claimants(address); !slices.Equal(heard, []string{holders[address]}) {
			b.t.Errorf("%s held %s, and then %v claimed it", holders[address], address, heard)
		}
		if err := b.clients[i].Drained(began).Err(); err != nil {
			b.t.Error(err)
		}
	}
}
