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

// view is a snapshot of the cluster, together with the plan and the route tables that follow from it, and some indexes.
// Goroutines share a view, so it must not change once it is published.
type view struct {
	*snapshot.Snapshot
	resolve.Resolution
	ledger storedLedger
	nodes  map[string]*corev1.Node
	// proxyPods has each load balancer's proxies that have not ended, by child name (see plan.ChildName). Each list is
	// sorted by the pod's name.
	proxyPods map[string][]*corev1.Pod
	// ownServices has the Services of Berth's namespace, by name.
	ownServices map[string]*corev1.Service
	// endpointSliceIPs has the IPs that the EndpointSlices of Berth's namespace list for each pod, by the pod's name.
	endpointSliceIPs map[string][]string
	// digests has the hash of each published route table, by its topic on the feed (see proxyTopic). A proxy that
	// reports this hash is up to date. publishTables fills the map, so it is nil in the result of build.
	digests map[string]string
}

// viewBuilder builds the successive views of one cache. It reuses the work for objects that have not changed.
type viewBuilder struct {
	namespace string
	resolver  *resolve.Resolver
	ledger    storedLedger
}

func newViewBuilder(namespace string) *viewBuilder {
	return &viewBuilder{namespace: namespace, resolver: resolve.NewResolver(namespace)}
}

// build returns the view of a snapshot. It decodes the ledger again only if the ledger's ConfigMap has changed.
func (b *viewBuilder) build(snap *snapshot.Snapshot, now time.Time) *view {
	if findByName(snap.ConfigMaps, ledgerName) != b.ledger.object {
		b.ledger = readLedger(snap.ConfigMaps)
	}
	v := &view{
		Snapshot:         snap,
		ledger:           b.ledger,
		nodes:            map[string]*corev1.Node{},
		proxyPods:        map[string][]*corev1.Pod{},
		ownServices:      map[string]*corev1.Service{},
		endpointSliceIPs: map[string][]string{},
	}
	for _, node := range snap.Nodes {
		v.nodes[node.Name] = node
	}
	byName := func(x, y *corev1.Pod) int { return cmp.Compare(x.Name, y.Name) }
	for _, pod := range slices.SortedFunc(slices.Values(snap.Pods), byName) {
		if child := pod.Labels[berthv1.LabelLoadBalancer]; child != "" && !children.HasEnded(pod) {
			v.proxyPods[child] = append(v.proxyPods[child], pod)
		}
	}
	for _, service := range snap.Services {
		if service.Namespace == b.namespace {
			v.ownServices[service.Name] = service
		}
	}
	for _, slice := range snap.EndpointSlices {
		if slice.Namespace != b.namespace {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			if pod := endpoint.TargetRef; pod != nil {
				v.endpointSliceIPs[pod.Name] = append(v.endpointSliceIPs[pod.Name], endpoint.Addresses...)
			}
		}
	}
	v.Resolution = b.resolver.Cluster(snap, v.ledger.entries, now)
	return v
}
