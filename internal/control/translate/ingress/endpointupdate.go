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

// Newer reads the endpoints that have changed since some tables were translated. It shares nothing with a Translator,
// so it can work while one is busy.
type Newer struct {
	services *serviceIndex
}

// NewerEndpoints compares an input's EndpointSlices with earlier ones. Of the input it also reads Services, Network and OutOfTouch.
func NewerEndpoints(earlier []*discoveryv1.EndpointSlice, in Input) Newer {
	changed, namespaces := map[types.NamespacedName]bool{}, map[string]bool{}
	gone, come := difference(earlier, in.EndpointSlices)
	for _, slice := range slices.Concat(gone, come) {
		changed[endpoints.ServiceOf(slice)], namespaces[slice.Namespace] = true, true
	}
	x := newResolver().services
	x.outOfTouch, x.addresses.network.NodeAddresses = in.OutOfTouch, in.Network.NodeAddresses
	for _, slice := range in.EndpointSlices {
		if namespaces[slice.Namespace] && changed[endpoints.ServiceOf(slice)] {
			x.slices[endpoints.ServiceOf(slice)] = append(x.slices[endpoints.ServiceOf(slice)], slice)
		}
	}
	listed := map[netip.Addr]bool{}
	for service := range changed {
		if x.countAddresses(service) > mostNewerEndpoints {
			delete(changed, service)
			continue
		}
		for _, slice := range x.slices[service] {
			for _, address := range listedAddresses(slice) {
				listed[address] = true
			}
		}
	}
	isListed := func(text string) bool {
		address, err := netip.ParseAddr(text)
		return err == nil && listed[address.Unmap()]
	}
	// The index gets who holds the listed addresses, and no grants. So it refuses all that a translation would, and more.
	var holders Input
	for _, service := range in.Services {
		if changed[nameOf(service)] {
			x.services[nameOf(service)] = service
		}
		if isListed(service.Spec.ClusterIP) || slices.ContainsFunc(service.Spec.ClusterIPs, isListed) {
			holders.Services = append(holders.Services, service)
		}
	}
	for _, pod := range in.Network.Pods {
		if isListed(pod.Status.PodIP) || slices.ContainsFunc(pod.Status.PodIPs, func(ip corev1.PodIP) bool { return isListed(ip.IP) }) {
			holders.Network.Pods = append(holders.Network.Pods, pod)
		}
	}
	reindexByAddress(x.addresses.clusterIPs, nil, holders.Services, clusterIPsOf)
	reindexByAddress(x.addresses.pods, nil, holders.Network.Pods, podAddresses)
	return Newer{x}
}

const (
	// mostNewerEndpoints bounds the work for one Service in one table: its endpoints, times the backends that list them.
	mostNewerEndpoints = 2000
	// mostAddedEndpoints is how far a backend may grow before a translation has checked that the table still fits.
	mostAddedEndpoints = 8
)

// Backends are those of a table whose endpoints have changed, by name. The table must be one whose endpoints are pods.
// It leaves a Service that would take long to the next translation, since every other Service would wait for it.
// It also leaves one that lists an address of another namespace or of a node, which needs a grant.
func (n Newer) Backends(table *routing.Table) map[string]routing.Backend {
	if len(n.services.services) == 0 {
		return nil
	}
	names := map[*corev1.Service][]string{}
	for name, backend := range table.Backends {
		if service := n.services.services[backend.Service.Key()]; service != nil && backend.FromSlices {
			names[service] = append(names[service], name)
		}
	}
	backends := map[string]routing.Backend{}
	for service, users := range names {
		if isExternal(service) || len(users)*max(n.services.countAddresses(nameOf(service)), 1) > mostNewerEndpoints {
			continue
		}
		for _, name := range users {
			backend := table.Backends[name]
			number := networkingv1.ServiceBackendPort{Number: int32(backend.Service.Port)}
			port, problem := findPort(service, number, streams(backend.Service.UDP).protocol())
			if problem != nil {
				continue
			}
			endpoints, _ := n.services.endpoints(service, port)
			endpoints, problem = n.services.allowedEndpoints(service, endpoints, backend.Service.UDP)
			if problem != nil {
				continue
			}
			if most := len(backend.Endpoints) + mostAddedEndpoints; len(endpoints) > most {
				ready := slices.DeleteFunc(slices.Clone(endpoints), func(e routing.Endpoint) bool { return e.LastResort })
				if len(ready) > 0 {
					endpoints = ready
				}
				endpoints = endpoints[:min(len(endpoints), most)]
			}
			backend.Endpoints = endpoints
			backends[name] = backend
		}
	}
	return backends
}

// countAddresses is at least the number of endpoints that any one port of a Service has.
func (x *serviceIndex) countAddresses(service types.NamespacedName) (count int) {
	for _, slice := range x.slices[service] {
		for i := range slice.Endpoints {
			count += len(slice.Endpoints[i].Addresses)
		}
	}
	return count
}
