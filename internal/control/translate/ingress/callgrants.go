package ingress

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/routing"
)

// This file works out which IPs and ports inside the cluster each namespace may make a proxy call. That namespace is the
// caller. A caller may call its own pods and Services. A Service's owner can grant the Service to other namespaces, and
// an admin can grant the nodes. calls.go turns a missing grant into a fault.

// maxCallers is the most namespaces that are read from one Service's grant. It bounds the cost of indexing the grant.
const maxCallers = 256

// grantIndex records what each namespace may call inside the cluster.
type grantIndex struct {
	// callable has, for each namespace, its own Services and the Services that are granted to it.
	// The Services that are granted to every namespace are under the key routing.AnyCaller.
	callable map[string][]*corev1.Service
	// destinations caches the results of grantedDestinations, by caller and port.
	destinations map[string]map[protocolPort][]netip.AddrPort
	// contained caches the results of isContained.
	contained map[types.NamespacedName]bool
}

// protocolPort is a TCP or UDP port.
type protocolPort struct {
	number uint16
	udp    bool
}

func newGrantIndex() *grantIndex {
	return &grantIndex{
		callable:     map[string][]*corev1.Service{},
		destinations: map[string]map[protocolPort][]netip.AddrPort{},
		contained:    map[types.NamespacedName]bool{},
	}
}

// splitGrant splits the value of a grant's annotation at commas and white space.
func splitGrant(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r <= ' ' })
}

// grantees returns the namespaces that a Service's annotation allows to call it.
// If the Service is the one in front of a claim's proxies, the claim's namespace is included too.
func grantees(service *corev1.Service) []string {
	names := splitGrant(service.Annotations[berthv1.AnnotationAllowCallsFrom])
	names = names[:min(len(names), maxCallers)]
	if owner := service.Labels[berthv1.LabelClaimNamespace]; owner != "" {
		names = append(names, owner)
	}
	return names
}

// callersOf lists a Service's own namespace and its grantees, without duplicates.
func callersOf(service *corev1.Service) []string {
	callers := append(grantees(service), service.Namespace)
	slices.Sort(callers)
	return slices.Compact(callers)
}

func mayCallService(caller string, service *corev1.Service) bool {
	callers := callersOf(service)
	return slices.Contains(callers, caller) || slices.Contains(callers, routing.AnyCaller)
}

// updateGrants updates the grant index from one list of Services to the next, and drops the cached results that are now stale.
// It takes the dependencies that have changed, and returns them with the resulting onGrants and onContainment changes added.
func (x *serviceIndex) updateGrants(before, after []*corev1.Service, changed []dependency) []dependency {
	staleCallers := map[string]bool{}
	removed, added := diffLists(before, after)
	for _, service := range removed {
		for _, caller := range callersOf(service) {
			removeFromList(x.grants.callable, caller, service)
			staleCallers[caller] = true
		}
	}
	for _, service := range added {
		for _, caller := range callersOf(service) {
			x.grants.callable[caller] = append(x.grants.callable[caller], service)
		}
	}

	handled := map[types.NamespacedName]bool{}
	for _, each := range changed {
		if each.kind == onNetwork {
			clear(x.grants.destinations)
			clear(x.grants.contained)
		}
		concernsService := each.kind == onService || each.kind == onEndpoints
		if !concernsService || handled[each.name] {
			continue
		}
		handled[each.name] = true
		wasContained, wasCached := x.grants.contained[each.name]
		delete(x.grants.contained, each.name)
		service := x.services[each.name]
		if service == nil {
			continue
		}
		for _, caller := range callersOf(service) {
			staleCallers[caller] = true
		}
		// Some group may depend on the cached result. It is computed again now, so that the group is outdated only if the result differs.
		if wasCached {
			x.grants.contained[each.name] = x.computeContained(service)
			if x.grants.contained[each.name] != wasContained {
				changed = append(changed, dependency{onContainment, each.name})
			}
		}
	}
	for caller := range staleCallers {
		delete(x.grants.destinations, caller)
		changed = append(changed, dependency{onGrants, types.NamespacedName{Namespace: caller}})
	}
	return changed
}

// mayCallNodes reports whether an admin allows a namespace to call the nodes on a port.
// Each entry of the admin's grant is a namespace or *. An entry may end in :PORT, which limits it to that port.
func (x *serviceIndex) mayCallNodes(caller string, port uint16) bool {
	portSuffix := fmt.Sprintf(":%d", port)
	return slices.ContainsFunc(splitGrant(x.addresses.network.NodeCallers), func(entry string) bool {
		namespace := strings.TrimSuffix(entry, portSuffix)
		return namespace == caller || namespace == routing.AnyCaller
	})
}

// mayListEndpoint reports whether a namespace may list an address as an endpoint of its Service.
// An address that no pod, Service or node has is allowed, because a new pod can be seen later than its EndpointSlice.
// The Service is checked again when a pod takes that address.
func (x *serviceIndex) mayListEndpoint(namespace string, endpoint netip.AddrPort, udp bool) bool {
	address := endpoint.Addr()
	// No grant allows a cloud's metadata service.
	if routing.IsRoutedMetadata(address) {
		return false
	}
	return !x.addresses.isInUse(address) || x.addresses.hasPodOf(namespace, address) || x.isGranted(namespace, endpoint, udp)
}

// mayCallAddress reports whether a namespace may write an address in a URL or as an external name.
// It is stricter than mayListEndpoint: an unused address inside the pod ranges is refused too.
func (x *serviceIndex) mayCallAddress(caller string, destination netip.AddrPort, udp bool) bool {
	address := destination.Addr()
	x.recordRead(onAddress, addressKey(address))
	x.recordRead(onNetwork, types.NamespacedName{})
	return !x.addresses.cluster.Contains(address) || x.addresses.hasPodOf(caller, address) || x.isGranted(caller, destination, udp)
}

// isGranted reports whether the admin's grant for nodes, or some Service that the namespace may call, covers a destination.
func (x *serviceIndex) isGranted(caller string, destination netip.AddrPort, udp bool) bool {
	x.recordRead(onNetwork, types.NamespacedName{})
	if x.addresses.isNode(destination.Addr()) && x.mayCallNodes(caller, destination.Port()) {
		return true
	}
	for _, grantee := range []string{caller, routing.AnyCaller} {
		x.recordRead(onGrants, types.NamespacedName{Namespace: grantee})
		granted := x.grantedDestinations(grantee, protocolPort{destination.Port(), udp})
		if _, found := slices.BinarySearchFunc(granted, destination, netip.AddrPort.Compare); found {
			return true
		}
	}
	return false
}

// grantedDestinations returns, sorted, the cluster IPs and pod addresses that a namespace may call on one port.
// They belong to the namespace's own Services, and to the Services that are granted to it.
func (x *serviceIndex) grantedDestinations(caller string, port protocolPort) []netip.AddrPort {
	byPort, known := x.grants.destinations[caller]
	if known {
		return byPort[port]
	}
	byPort = map[protocolPort][]netip.AddrPort{}
	add := func(address netip.Addr, number int32, protocol corev1.Protocol) {
		if protocol != corev1.ProtocolSCTP {
			port := protocolPort{uint16(number), protocol == corev1.ProtocolUDP} //nolint:gosec // A port fits.
			byPort[port] = append(byPort[port], netip.AddrPortFrom(address, port.number))
		}
	}
	for _, service := range x.grants.callable[caller] {
		clusterIPs := clusterIPsOf(service)
		if x.isContained(service) {
			// A cluster IP is granted only on the Service's ports. On any other port, kube-proxy's IPVS mode would reach the node itself.
			for _, address := range clusterIPs {
				for _, servicePort := range service.Spec.Ports {
					add(address, servicePort.Port, servicePort.Protocol)
				}
			}
		}
		// Pods are listed only for a headless Service, whose DNS name resolves to them, and for a Service with an explicit grant.
		// Listing the pods of all the caller's own Services would change the proxies' tables with every new pod.
		if len(clusterIPs) == 0 || slices.Contains(grantees(service), caller) {
			x.forEachPodPort(service, add)
		}
	}
	for port, destinations := range byPort {
		slices.SortFunc(destinations, netip.AddrPort.Compare)
		byPort[port] = slices.Compact(destinations)
	}
	x.grants.destinations[caller] = byPort
	return byPort[port]
}

// forEachPodPort calls visit for each port of each pod that a Service's EndpointSlices list.
// It skips the pods of other namespaces. Otherwise a tenant could grant itself any pod by listing it.
func (x *serviceIndex) forEachPodPort(service *corev1.Service, visit func(netip.Addr, int32, corev1.Protocol)) {
	for _, slice := range x.slices[nameOf(service)] {
		for _, address := range listedAddresses(slice) {
			if !x.addresses.hasPodOf(service.Namespace, address) {
				continue
			}
			for _, port := range slice.Ports {
				visit(address, ptr.Deref(port.Port, 0), ptr.Deref(port.Protocol, ""))
			}
		}
	}
}

// isContained reports whether every endpoint of a Service is a pod of the Service's namespace, a granted node, or outside
// the cluster.
// kube-proxy forwards a Service's cluster IP and node ports to any endpoint, with no check for a grant. So a proxy may
// use the cluster IP or a node port only if the Service is contained.
func (x *serviceIndex) isContained(service *corev1.Service) bool {
	x.recordRead(onNetwork, types.NamespacedName{})
	x.recordRead(onContainment, nameOf(service))
	contained, known := x.grants.contained[nameOf(service)]
	if !known {
		contained = x.computeContained(service)
		x.grants.contained[nameOf(service)] = contained
	}
	return contained
}

// computeContained is isContained without the cache.
func (x *serviceIndex) computeContained(service *corev1.Service) bool {
	for _, slice := range x.slices[nameOf(service)] {
		nodesGranted := true
		for _, port := range slice.Ports {
			number := uint16(ptr.Deref(port.Port, 0)) //nolint:gosec // A port fits.
			nodesGranted = nodesGranted && x.mayCallNodes(service.Namespace, number)
		}
		// Only the IPs matter in this loop, so the port is 0.
		for endpoint := range endpoints.InSlice(slice, 0) {
			address := endpoint.Address.Addr()
			getsTraffic := endpoint.Ready || endpoint.Draining
			if !address.IsValid() || !getsTraffic {
				continue
			}
			belongsToOthers := x.addresses.isInUse(address) && !x.addresses.hasPodOf(service.Namespace, address)
			isGrantedNode := nodesGranted && x.addresses.isNode(address)
			if routing.IsRoutedMetadata(address) || belongsToOthers && !isGrantedNode {
				return false
			}
		}
	}
	return true
}
