package ingress

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/routing"
)

// Network says who has the cluster's addresses, apart from the Services. It is the zero value for manifest files.
type Network struct {
	// Pods are those of every namespace that have not ended.
	Pods []*corev1.Pod
	// NodeAddresses and PodRanges are sorted. Some CNIs publish no ranges, or take their pods' addresses from elsewhere.
	NodeAddresses []netip.Addr
	PodRanges     []netip.Prefix
	// NodeCallers is the value of the admin's annotation berth.dev/allow-node-calls-from.
	NodeCallers string
}

// addressIndex says who has each address of the cluster, and which EndpointSlices list it.
type addressIndex struct {
	// An address can have several pods: they share their node's network, or the status of one is out of date.
	pods       map[netip.Addr][]*corev1.Pod
	clusterIPs map[netip.Addr][]*corev1.Service
	listings   map[netip.Addr][]*discoveryv1.EndpointSlice
	network    Network
	// cluster has every address and range, and no grants. lent says that a table has its set, which must be copied before a change.
	cluster routing.Cluster
	lent    bool
}

func newAddressIndex() *addressIndex {
	return &addressIndex{
		pods: map[netip.Addr][]*corev1.Pod{}, clusterIPs: map[netip.Addr][]*corev1.Service{},
		listings: map[netip.Addr][]*discoveryv1.EndpointSlice{}, cluster: routing.Cluster{Addresses: routing.AddressSet{}},
	}
}

func (x *addressIndex) isNode(address netip.Addr) bool {
	_, found := slices.BinarySearchFunc(x.network.NodeAddresses, address, netip.Addr.Compare)
	return found
}

// isHeld says that a pod, a Service or a node has the address.
func (x *addressIndex) isHeld(address netip.Addr) bool {
	return len(x.pods[address]) > 0 || len(x.clusterIPs[address]) > 0 || x.isNode(address)
}

func (x *addressIndex) hasPodOf(namespace string, address netip.Addr) bool {
	return slices.ContainsFunc(x.pods[address], func(pod *corev1.Pod) bool { return pod.Namespace == namespace })
}

// update goes from one input to the next, and says what depends on the addresses that changed hands.
func (x *addressIndex) update(before, after Input) (changed []dependency) {
	reindexByAddress(x.listings, before.EndpointSlices, after.EndpointSlices, listedAddresses)
	moved := slices.Concat(
		reindexByAddress(x.pods, before.Network.Pods, after.Network.Pods, podAddresses),
		reindexByAddress(x.clusterIPs, before.Services, after.Services, heldBy),
	)
	goneNodes, newNodes := difference(before.Network.NodeAddresses, after.Network.NodeAddresses)
	moved = slices.Concat(moved, goneNodes, newNodes)
	for _, address := range moved {
		changed = append(changed, dependency{onAddress, addressKey(address)})
		for _, slice := range x.listings[address] {
			changed = append(changed, dependency{onEndpoints, endpoints.ServiceOf(slice)})
		}
	}

	x.network = after.Network
	if !slices.Equal(before.Network.PodRanges, after.Network.PodRanges) {
		x.cluster, x.lent = routing.Cluster{Ranges: after.Network.PodRanges, Addresses: routing.AddressSet{}}, false
		moved = slices.AppendSeq(slices.AppendSeq(slices.Clone(after.Network.NodeAddresses), maps.Keys(x.pods)), maps.Keys(x.clusterIPs))
		changed = append(changed, dependency{kind: onNetwork})
	}
	if before.Network.NodeCallers != after.Network.NodeCallers {
		changed = append(changed, dependency{kind: onNetwork})
	}
	for _, address := range moved {
		x.updateSet(address)
	}
	return changed
}

// updateSet leaves out what the ranges cover, so that with most CNIs a new pod changes no table.
func (x *addressIndex) updateSet(address netip.Addr) {
	inRange := slices.ContainsFunc(x.cluster.Ranges, func(each netip.Prefix) bool { return each.Contains(address) })
	wanted := !inRange && x.isHeld(address)
	if wanted == x.cluster.Addresses.Contains(address) {
		return
	}
	if x.lent {
		x.cluster.Addresses, x.lent = maps.Clone(x.cluster.Addresses), false
	}
	x.cluster.Addresses.Set(address, wanted)
}

// reindexByAddress returns the addresses of the objects that came or went.
func reindexByAddress[T comparable](index map[netip.Addr][]T, before, after []T, addressesOf func(T) []netip.Addr) (moved []netip.Addr) {
	gone, come := difference(before, after)
	for _, object := range gone {
		for _, address := range addressesOf(object) {
			unlist(index, address, object)
			moved = append(moved, address)
		}
	}
	for _, object := range come {
		for _, address := range addressesOf(object) {
			index[address] = append(index[address], object)
			moved = append(moved, address)
		}
	}
	return moved
}

func addressKey(address netip.Addr) types.NamespacedName {
	return types.NamespacedName{Name: address.String()}
}

// parseAddresses gives each address once, in the form that is dialled. It leaves out what is no address.
func parseAddresses(texts []string) (addresses []netip.Addr) {
	for _, text := range texts {
		address, err := netip.ParseAddr(text)
		if err == nil {
			addresses = append(addresses, address.Unmap())
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

func podAddresses(pod *corev1.Pod) []netip.Addr {
	texts := []string{pod.Status.PodIP}
	for _, each := range pod.Status.PodIPs {
		texts = append(texts, each.IP)
	}
	return parseAddresses(texts)
}

func clusterIPsOf(service *corev1.Service) []netip.Addr {
	return parseAddresses(append([]string{service.Spec.ClusterIP}, service.Spec.ClusterIPs...))
}

// heldBy leaves out a loopback ClusterIP, which only a manifest file can have. All backends on that machine share the address.
func heldBy(service *corev1.Service) []netip.Addr {
	return slices.DeleteFunc(clusterIPsOf(service), netip.Addr.IsLoopback)
}

func listedAddresses(slice *discoveryv1.EndpointSlice) []netip.Addr {
	var texts []string
	for _, endpoint := range slice.Endpoints {
		texts = append(texts, endpoint.Addresses...)
	}
	return parseAddresses(texts)
}
