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

// This file records who has each IP address in the cluster. In this file an address is any IP, and not a load balancer's.
// calls.go and callgrants.go use the index to check a call, which is a connection that a tenant makes a proxy open.

// Network has the addresses of the cluster's pods and nodes, which the checks of calls need.
// It is the zero value if the input comes from manifest files.
type Network struct {
	// Pods has the pods of every namespace, except for those that have terminated.
	Pods []*corev1.Pod
	// NodeAddresses is sorted.
	NodeAddresses []netip.Addr
	// PodRanges is sorted. It may not cover every pod, because some CNIs publish no ranges, or take addresses from elsewhere.
	PodRanges []netip.Prefix
	// NodeCallers lists the namespaces that may call nodes. It is the value of the annotation
	// berth.dev/allow-node-calls-from on Berth's namespace.
	NodeCallers string
}

// addressIndex records which pods, Services and nodes have each IP address, and which EndpointSlices list it.
type addressIndex struct {
	// pods can have several pods for one address. They may use the host network, or one pod's status may be out of date.
	pods           map[netip.Addr][]*corev1.Pod
	clusterIPs     map[netip.Addr][]*corev1.Service
	endpointSlices map[netip.Addr][]*discoveryv1.EndpointSlice
	network        Network
	// cluster has all of the cluster's ranges and addresses, in the form that proxies get. It has no grants.
	cluster routing.Cluster
	// clusterIsShared is true once a route table refers to cluster.Addresses. The set must then be copied before a
	// change, or that table would change too.
	clusterIsShared bool
}

func newAddressIndex() *addressIndex {
	return &addressIndex{
		pods:           map[netip.Addr][]*corev1.Pod{},
		clusterIPs:     map[netip.Addr][]*corev1.Service{},
		endpointSlices: map[netip.Addr][]*discoveryv1.EndpointSlice{},
		cluster:        routing.Cluster{Addresses: routing.AddressSet{}},
	}
}

func (x *addressIndex) isNode(address netip.Addr) bool {
	_, found := slices.BinarySearchFunc(x.network.NodeAddresses, address, netip.Addr.Compare)
	return found
}

// isInUse reports whether a pod, a Service or a node has the address.
func (x *addressIndex) isInUse(address netip.Addr) bool {
	return len(x.pods[address]) > 0 || len(x.clusterIPs[address]) > 0 || x.isNode(address)
}

// hasPodOf reports whether a pod of the namespace has the address.
func (x *addressIndex) hasPodOf(namespace string, address netip.Addr) bool {
	return slices.ContainsFunc(x.pods[address], func(pod *corev1.Pod) bool { return pod.Namespace == namespace })
}

// update replaces the addresses of one input with those of the next, and returns the dependencies that have changed.
// If an address may have a new owner, the endpoints of each Service that lists the address count as changed too.
func (x *addressIndex) update(before, after Input) (changed []dependency) {
	reindexByAddress(x.endpointSlices, before.EndpointSlices, after.EndpointSlices, listedAddresses)
	podIPs := reindexByAddress(x.pods, before.Network.Pods, after.Network.Pods, podAddresses)
	serviceIPs := reindexByAddress(x.clusterIPs, before.Services, after.Services, ownedClusterIPs)
	removedNodeIPs, addedNodeIPs := diffLists(before.Network.NodeAddresses, after.Network.NodeAddresses)
	affected := slices.Concat(podIPs, serviceIPs, removedNodeIPs, addedNodeIPs)
	for _, address := range affected {
		changed = append(changed, dependency{onAddress, addressKey(address)})
		for _, slice := range x.endpointSlices[address] {
			changed = append(changed, dependency{onEndpoints, endpoints.ServiceOf(slice)})
		}
	}

	x.network = after.Network
	if !slices.Equal(before.Network.PodRanges, after.Network.PodRanges) {
		// The set of addresses depends on the ranges, so it is rebuilt from every address that is in use.
		x.cluster = routing.Cluster{Ranges: after.Network.PodRanges, Addresses: routing.AddressSet{}}
		x.clusterIsShared = false
		affected = slices.Clone(after.Network.NodeAddresses)
		affected = slices.AppendSeq(affected, maps.Keys(x.pods))
		affected = slices.AppendSeq(affected, maps.Keys(x.clusterIPs))
		changed = append(changed, dependency{kind: onNetwork})
	}
	if before.Network.NodeCallers != after.Network.NodeCallers {
		changed = append(changed, dependency{kind: onNetwork})
	}
	for _, address := range affected {
		x.updateClusterAddress(address)
	}
	return changed
}

// updateClusterAddress adds an address to cluster.Addresses or removes it, according to whether the address is in use.
// An address inside the pod ranges is never added. With most CNIs, a new pod therefore changes no route table.
func (x *addressIndex) updateClusterAddress(address netip.Addr) {
	inRange := slices.ContainsFunc(x.cluster.Ranges, func(podRange netip.Prefix) bool { return podRange.Contains(address) })
	belongsInSet := !inRange && x.isInUse(address)
	if belongsInSet == x.cluster.Addresses.Contains(address) {
		return
	}
	if x.clusterIsShared {
		x.cluster.Addresses = maps.Clone(x.cluster.Addresses)
		x.clusterIsShared = false
	}
	x.cluster.Addresses.Set(address, belongsInSet)
}

// reindexByAddress updates an index from one list of objects to the next. It returns the addresses of the removed and added objects.
func reindexByAddress[T comparable](index map[netip.Addr][]T, before, after []T, addressesOf func(T) []netip.Addr) (affected []netip.Addr) {
	removed, added := diffLists(before, after)
	for _, object := range removed {
		for _, address := range addressesOf(object) {
			removeFromList(index, address, object)
			affected = append(affected, address)
		}
	}
	for _, object := range added {
		for _, address := range addressesOf(object) {
			index[address] = append(index[address], object)
			affected = append(affected, address)
		}
	}
	return affected
}

// addressKey returns the name that an address has in an onAddress dependency.
func addressKey(address netip.Addr) types.NamespacedName {
	return types.NamespacedName{Name: address.String()}
}

// parseAddresses returns the valid IP addresses among the texts, sorted and without duplicates.
// An IPv4-mapped IPv6 address becomes the IPv4 address, because that is the address which a connection would reach.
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

// ownedClusterIPs returns a Service's cluster IPs, except for loopback addresses.
// Only a Service from a manifest file can have a loopback address, which every backend on the machine shares.
func ownedClusterIPs(service *corev1.Service) []netip.Addr {
	return slices.DeleteFunc(clusterIPsOf(service), netip.Addr.IsLoopback)
}

// listedAddresses returns the addresses of all of an EndpointSlice's endpoints, whether or not they are ready.
func listedAddresses(slice *discoveryv1.EndpointSlice) []netip.Addr {
	var texts []string
	for _, endpoint := range slice.Endpoints {
		texts = append(texts, endpoint.Addresses...)
	}
	return parseAddresses(texts)
}
