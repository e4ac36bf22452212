package operator

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// view is a snapshot of the cluster with what follows from it. It never changes once shared.
type view struct {
	*snapshot.World
	resolve.Resolution
	ledger storedLedger
	nodes  map[string]*corev1.Node
	// proxyPods are sorted, and keyed by the children's name.
	proxyPods map[string][]*corev1.Pod
	// ownServices are those of Berth's namespace, by name.
	ownServices map[string]*corev1.Service
	// listedAt has the addresses at which the proxies' EndpointSlices list each pod, by its name.
	listedAt map[string][]string
	// digests has the digest of each proxies' topic.
	digests map[string]string
}

// viewer makes the views of one cache, each from the last.
type viewer struct {
	namespace string
	resolver  *resolve.Resolver
	ledger    storedLedger
}

func newViewer(namespace string) *viewer {
	return &viewer{namespace: namespace, resolver: resolve.NewResolver(namespace)}
}

func (w *viewer) view(world *snapshot.World, now time.Time) *view {
	if named(world.ConfigMaps, ledgerName) != w.ledger.object {
		w.ledger = readLedger(world.ConfigMaps)
	}
	v := &view{
		World: world, ledger: w.ledger, listedAt: map[string][]string{},
		nodes: map[string]*corev1.Node{}, proxyPods: map[string][]*corev1.Pod{}, ownServices: map[string]*corev1.Service{},
	}
	for _, node := range world.Nodes {
		v.nodes[node.Name] = node
	}
	for _, pod := range slices.SortedFunc(slices.Values(world.Pods), func(x, y *corev1.Pod) int { return cmp.Compare(x.Name, y.Name) }) {
		if child := pod.Labels[berthv1.LabelLoadBalancer]; child != "" && !children.Ended(pod) {
			v.proxyPods[child] = append(v.proxyPods[child], pod)
		}
	}
	for _, service := range world.Services {
		if service.Namespace == w.namespace {
			v.ownServices[service.Name] = service
		}
	}
	for _, slice := range world.EndpointSlices {
		if slice.Namespace != w.namespace {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			if pod := endpoint.TargetRef; pod != nil {
				v.listedAt[pod.Name] = append(v.listedAt[pod.Name], endpoint.Addresses...)
			}
		}
	}
	v.Resolution = w.resolver.Cluster(world, v.ledger.entries, now)
	return v
}
