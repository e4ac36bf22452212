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

// maxCallers bounds what one Service's annotation costs to index.
const maxCallers = 256

// grantIndex says what each namespace may call inside the cluster.
type grantIndex struct {
	// callable has the Services of each namespace, and those that are granted to it or to routing.AnyCaller.
	callable map[string][]*corev1.Service
	// granted and contained keep the answers of grantedPlaces and isContained until something changes them.
	granted   map[string]map[servedPort][]netip.AddrPort
	contained map[types.NamespacedName]bool
}

type servedPort struct {
	number uint16
	udp    bool
}

func newGrantIndex() *grantIndex {
	return &grantIndex{
		callable: map[string][]*corev1.Service{}, granted: map[string]map[servedPort][]netip.AddrPort{},
		contained: map[types.NamespacedName]bool{},
	}
}

func splitGrant(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r <= ' ' })
}

// grantees are the namespaces to which a Service is granted. The Service of a claim's proxies is granted to the claim's namespace.
func grantees(service *corev1.Service) []string {
	names := splitGrant(service.Annotations[berthv1.AnnotationAllowCallsFrom])
	names = names[:min(len(names), maxCallers)]
	if owner := service.Labels[berthv1.LabelClaimNamespace]; owner != "" {
		names = append(names, owner)
	}
	return names
}

// callersOf lists the Service's own namespace and its grantees, each once.
func callersOf(service *corev1.Service) []string {
	callers := append(grantees(service), service.Namespace)
	slices.Sort(callers)
	return slices.Compact(callers)
}

func mayCallService(caller string, service *corev1.Service) bool {
	callers := callersOf(service)
	return slices.Contains(callers, caller) || slices.Contains(callers, routing.AnyCaller)
}

// updateGrants forgets the answers that the changes outdate, and adds what depends on those answers.
func (x *serviceIndex) updateGrants(before, after []*corev1.Service, changed []dependency) []dependency {
	outdated, seen := map[string]bool{}, map[types.NamespacedName]bool{}
	gone, come := difference(before, after)
	for _, service := range gone {
		for _, caller := range callersOf(service) {
			unlist(x.grants.callable, caller, service)
			outdated[caller] = true
		}
	}
	for _, service := range come {
		for _, caller := range callersOf(service) {
			x.grants.callable[caller] = append(x.grants.callable[caller], service)
		}
	}
	for _, each := range changed {
		if each.kind == onNetwork {
			clear(x.grants.granted)
			clear(x.grants.contained)
		}
		if each.kind != onService && each.kind != onEndpoints || seen[each.name] {
			continue
		}
		seen[each.name] = true
		wasContained, asked := x.grants.contained[each.name]
		delete(x.grants.contained, each.name)
		service := x.services[each.name]
		if service == nil {
			continue
		}
		for _, caller := range callersOf(service) {
			outdated[caller] = true
		}
		if asked {
			x.grants.contained[each.name] = x.findContained(service)
			if x.grants.contained[each.name] != wasContained {
				changed = append(changed, dependency{onContainment, each.name})
			}
		}
	}
	for caller := range outdated {
		delete(x.grants.granted, caller)
		changed = append(changed, dependency{onGrants, types.NamespacedName{Namespace: caller}})
	}
	return changed
}

// mayCallNodes reads the admin's grant, whose entries are a namespace or *, with or without a port.
func (x *serviceIndex) mayCallNodes(caller string, port uint16) bool {
	onPort := fmt.Sprintf(":%d", port)
	return slices.ContainsFunc(splitGrant(x.addresses.network.NodeCallers), func(entry string) bool {
		namespace := strings.TrimSuffix(entry, onPort)
		return namespace == caller || namespace == routing.AnyCaller
	})
}

// mayList says whether a namespace may make a place an endpoint of its Service. An address that nothing has yet is allowed,
// because the news of a new pod can arrive after its EndpointSlice. The Service is looked at again when a pod takes the address.
func (x *serviceIndex) mayList(namespace string, place netip.AddrPort, udp bool) bool {
	address := place.Addr()
	if routing.IsRoutedMetadata(address) {
		return false
	}
	return !x.addresses.isHeld(address) || x.addresses.hasPodOf(namespace, address) || x.isGranted(namespace, place, udp)
}

// mayCallAddress says whether a namespace may write a place in a URL or as an external name.
func (x *serviceIndex) mayCallAddress(caller string, place netip.AddrPort, udp bool) bool {
	address := place.Addr()
	x.note(onAddress, addressKey(address))
	x.note(onNetwork, types.NamespacedName{})
	return !x.addresses.cluster.Contains(address) || x.addresses.hasPodOf(caller, address) || x.isGranted(caller, place, udp)
}

func (x *serviceIndex) isGranted(caller string, place netip.AddrPort, udp bool) bool {
	x.note(onNetwork, types.NamespacedName{})
	if x.addresses.isNode(place.Addr()) && x.mayCallNodes(caller, place.Port()) {
		return true
	}
	for _, grantee := range []string{caller, routing.AnyCaller} {
		x.note(onGrants, types.NamespacedName{Namespace: grantee})
		_, found := slices.BinarySearchFunc(x.grantedPlaces(grantee, servedPort{place.Port(), udp}), place, netip.AddrPort.Compare)
		if found {
			return true
		}
	}
	return false
}

// grantedPlaces lists, sorted, where on one port a namespace may call the Services that are its own or are granted to it.
func (x *serviceIndex) grantedPlaces(caller string, port servedPort) []netip.AddrPort {
	byPort, known := x.grants.granted[caller]
	if known {
		return byPort[port]
	}
	byPort = map[servedPort][]netip.AddrPort{}
	add := func(address netip.Addr, number int32, protocol corev1.Protocol) {
		if protocol != corev1.ProtocolSCTP {
			port := servedPort{uint16(number), protocol == corev1.ProtocolUDP} //nolint:gosec // A port fits.
			byPort[port] = append(byPort[port], netip.AddrPortFrom(address, port.number))
		}
	}
	for _, service := range x.grants.callable[caller] {
		// On a port that the Service lacks, kube-proxy's IPVS mode would hand the connection to the node itself.
		clusterIPs := clusterIPsOf(service)
		if x.isContained(service) {
			for _, address := range clusterIPs {
				for _, each := range service.Spec.Ports {
					add(address, each.Port, each.Protocol)
				}
			}
		}
		// DNS gives out no pod of any other Service. Listing them all would change proxies' tables with every pod.
		if len(clusterIPs) == 0 || slices.Contains(grantees(service), caller) {
			x.eachPodPort(service, add)
		}
	}
	for port, places := range byPort {
		slices.SortFunc(places, netip.AddrPort.Compare)
		byPort[port] = slices.Compact(places)
	}
	x.grants.granted[caller] = byPort
	return byPort[port]
}

// eachPodPort visits only pods of the Service's own namespace, or a tenant could grant itself any pod by listing it.
func (x *serviceIndex) eachPodPort(service *corev1.Service, visit func(netip.Addr, int32, corev1.Protocol)) {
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

// isContained says that kube-proxy takes a Service's traffic only to its own namespace's pods, to granted nodes, or out of
// the cluster. Otherwise the Service's ClusterIP and node ports would be a way around the check of its endpoints.
func (x *serviceIndex) isContained(service *corev1.Service) bool {
	x.note(onNetwork, types.NamespacedName{})
	x.note(onContainment, nameOf(service))
	contained, known := x.grants.contained[nameOf(service)]
	if !known {
		contained = x.findContained(service)
		x.grants.contained[nameOf(service)] = contained
	}
	return contained
}

func (x *serviceIndex) findContained(service *corev1.Service) bool {
	for _, slice := range x.slices[nameOf(service)] {
		nodesGranted := true
		for _, port := range slice.Ports {
			nodesGranted = nodesGranted && x.mayCallNodes(service.Namespace, uint16(ptr.Deref(port.Port, 0))) //nolint:gosec // A port fits.
		}
		for endpoint := range endpoints.In(slice, 0) {
			address := endpoint.Address.Addr()
			if !address.IsValid() || !endpoint.Ready && !endpoint.Draining {
				continue
			}
			foreign := x.addresses.isHeld(address) && !x.addresses.hasPodOf(service.Namespace, address)
			if routing.IsRoutedMetadata(address) || foreign && (!x.addresses.isNode(address) || !nodesGranted) {
				return false
			}
		}
	}
	return true
}
