package ingress

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	// maxUpdatedEndpoints bounds an EndpointUpdate's work for one Service in one table.
	// That work is the number of the Service's endpoints, times the number of backends that list them.
	maxUpdatedEndpoints = 2000
	// maxAddedEndpoints is how far an EndpointUpdate lets a backend grow. Only a translation checks that a larger table fits in memory.
	maxAddedEndpoints = 8
)

// EndpointUpdate has the endpoints that have changed since some tables were translated.
// The operator uses it to send new endpoints to proxies without waiting for a translation.
// It shares no state with a Translator, so it can be used while a translation is running.
type EndpointUpdate struct {
	// services has only the Services whose EndpointSlices have changed.
	services *serviceIndex
}

// NewEndpointUpdate finds the Services whose EndpointSlices in the input differ from the earlier ones.
// The only other fields of the input that it reads are Services, Network and UnreachableNodes.
func NewEndpointUpdate(earlier []*discoveryv1.EndpointSlice, in Input) EndpointUpdate {
	changed := map[types.NamespacedName]bool{}
	changedNamespaces := map[string]bool{}
	removed, added := diffLists(earlier, in.EndpointSlices)
	for _, slice := range slices.Concat(removed, added) {
		changed[endpoints.ServiceOf(slice)] = true
		changedNamespaces[slice.Namespace] = true
	}

	index := newResolver().services
	index.unreachableNodes = in.UnreachableNodes
	index.addresses.network.NodeAddresses = in.Network.NodeAddresses
	for _, slice := range in.EndpointSlices {
		if !changedNamespaces[slice.Namespace] {
			continue
		}
		if service := endpoints.ServiceOf(slice); changed[service] {
			index.slices[service] = append(index.slices[service], slice)
		}
	}
	listed := map[netip.Addr]bool{}
	for service := range changed {
		if index.countAddresses(service) > maxUpdatedEndpoints {
			delete(changed, service)
			continue
		}
		for _, slice := range index.slices[service] {
			for _, address := range listedAddresses(slice) {
				listed[address] = true
			}
		}
	}
	for _, service := range in.Services {
		if changed[nameOf(service)] {
			index.services[nameOf(service)] = service
		}
	}
	// The index learns who has each listed address, but learns no grants.
	// So it may refuse more endpoints than a translation would, but never fewer.
	index.addresses.indexUsersOf(listed, in)
	return EndpointUpdate{index}
}

// indexUsersOf adds to the index only those of the input's Services and pods that have one of the addresses.
func (x *addressIndex) indexUsersOf(addresses map[netip.Addr]bool, in Input) {
	isWanted := func(text string) bool {
		address, err := netip.ParseAddr(text)
		return err == nil && addresses[address.Unmap()]
	}
	var services []*corev1.Service
	for _, service := range in.Services {
		if isWanted(service.Spec.ClusterIP) || slices.ContainsFunc(service.Spec.ClusterIPs, isWanted) {
			services = append(services, service)
		}
	}
	var pods []*corev1.Pod
	for _, pod := range in.Network.Pods {
		if isWanted(pod.Status.PodIP) || slices.ContainsFunc(pod.Status.PodIPs, func(ip corev1.PodIP) bool { return isWanted(ip.IP) }) {
			pods = append(pods, pod)
		}
	}
	reindexByAddress(x.clusterIPs, nil, services, clusterIPsOf)
	reindexByAddress(x.pods, nil, pods, podAddresses)
}

// ChangedBackends returns, by name, the table's backends of the changed Services, with their new endpoints.
// The table's endpoints must be pods, and not node ports.
//
// It leaves these Services for the next translation:
//   - a Service with so many endpoints that it would delay all the others
//   - a Service that lists the IP of a node or of another namespace, which needs a grant
//   - an ExternalName Service, and a Service that no longer has the backend's port
func (u EndpointUpdate) ChangedBackends(table *routing.Table) map[string]routing.Backend {
	if len(u.services.services) == 0 {
		return nil
	}
	backendNames := map[*corev1.Service][]string{}
	for name, backend := range table.Backends {
		if service := u.services.services[backend.Service.Key()]; service != nil && backend.FromSlices {
			backendNames[service] = append(backendNames[service], name)
		}
	}
	backends := map[string]routing.Backend{}
	for service, names := range backendNames {
		work := len(names) * max(u.services.countAddresses(nameOf(service)), 1)
		if isExternalName(service) || work > maxUpdatedEndpoints {
			continue
		}
		for _, name := range names {
			backend := table.Backends[name]
			number := networkingv1.ServiceBackendPort{Number: int32(backend.Service.Port)}
			port, problem := findPort(service, number, streamTraffic(backend.Service.UDP).protocol())
			if problem != nil {
				continue
			}
			current, _ := u.services.endpointsOf(service, port)
			current, problem = u.services.allowedEndpoints(service, current, backend.Service.UDP)
			if problem != nil {
				continue
			}
			backend.Endpoints = truncateEndpoints(current, len(backend.Endpoints)+maxAddedEndpoints)
			backends[name] = backend
		}
	}
	return backends
}

// truncateEndpoints cuts a list down to the limit. If the list is too long and some endpoints are ready, only ready ones are kept.
func truncateEndpoints(all []routing.Endpoint, limit int) []routing.Endpoint {
	if len(all) <= limit {
		return all
	}
	ready := slices.DeleteFunc(slices.Clone(all), func(e routing.Endpoint) bool { return e.LastResort })
	if len(ready) == 0 {
		return all[:limit]
	}
	return ready[:min(len(ready), limit)]
}

// countAddresses counts the addresses in a Service's EndpointSlices. No port of the Service has more endpoints than that.
func (x *serviceIndex) countAddresses(service types.NamespacedName) (count int) {
	for _, slice := range x.slices[service] {
		for i := range slice.Endpoints {
			count += len(slice.Endpoints[i].Addresses)
		}
	}
	return count
}
