package operator

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// mostServiceEndpoints bounds what one Service adds to every speaker's config, and the probes that a change of it costs.
const mostServiceEndpoints = 32

// Each speaker keeps trying at most this many of one Service's pods and ports.
const (
	podsToCheck = 8
	mostPorts   = 4
)

// labelServiceProxyName makes kube-proxy leave a Service to another program.
const labelServiceProxyName = "service.kubernetes.io/service-proxy-name"

// addForwarding tells the speakers what kube-proxy should do with each address.
func (v *view) addForwarding(addresses map[netip.Addr]speakerapi.Address) {
	reference := firstPort(v.ownServices[children.FeedName])
	if !reference.IsValid() {
		return
	}
	slicesOf := v.slicesOfBalancers()
	for _, balancer := range v.Plan.Balancers {
		service := v.forwardingService(balancer)
		if service == nil || metav1.HasLabel(service.ObjectMeta, labelServiceProxyName) {
			continue
		}
		endpointSlices := slicesOf[types.NamespacedName{Namespace: service.Namespace, Name: service.Name}]
		for _, address := range balancer.Announced {
			entry := addresses[address.IP]
			switch {
			case balancer.Claim != nil:
				entry.Forwarding = claimForwarding(service, endpointSlices, address.IP)
			case slices.Contains(balancer.Services[0].Addresses, address.IP):
				entry.Forwarding = serviceForwarding(service, endpointSlices, address.IP)
			}
			if entry.Forwarding.To.IsValid() {
				entry.Forwarding.Reference = reference
			}
			addresses[address.IP] = entry
		}
	}
}

// forwardingService is the Service whose rules carry a load balancer's traffic, or nil.
func (v *view) forwardingService(balancer *plan.Balancer) *corev1.Service {
	switch {
	case len(balancer.Announced) == 0:
		return nil
	case balancer.Claim != nil:
		return v.ownServices[plan.ChildName(balancer.Object.Name)]
	}
	return balancer.Services[0].Stored
}

// slicesOfBalancers has the EndpointSlices of each load balancer's Service.
func (v *view) slicesOfBalancers() map[types.NamespacedName][]*discoveryv1.EndpointSlice {
	found := map[types.NamespacedName][]*discoveryv1.EndpointSlice{}
	namespaces := map[string]bool{}
	for _, balancer := range v.Plan.Balancers {
		if service := v.forwardingService(balancer); service != nil {
			namespaces[service.Namespace] = true
			found[types.NamespacedName{Namespace: service.Namespace, Name: service.Name}] = nil
		}
	}
	for _, slice := range v.EndpointSlices {
		// This runs before every change is sent to the proxies, and reading the labels of thousands of slices takes milliseconds.
		if !namespaces[slice.Namespace] {
			continue
		}
		service := endpoints.ServiceOf(slice)
		if earlier, wanted := found[service]; wanted {
			found[service] = append(earlier, slice)
		}
	}
	return found
}

// firstPort is a Service's first port at its ClusterIP, or the zero value.
func firstPort(service *corev1.Service) netip.AddrPort {
	if service == nil || len(service.Spec.Ports) == 0 {
		return netip.AddrPort{}
	}
	ip, _ := netip.ParseAddr(service.Spec.ClusterIP) // A headless Service gives the zero address.
	return netip.AddrPortFrom(ip, uint16(service.Spec.Ports[0].Port))
}

// claimForwarding marks an address as withheld until the Service lists it. An address that was asked for by name is listed
// only after a speaker has taken it. So the speaker must not wait for its rules, but Ready must.
func claimForwarding(service *corev1.Service, endpointSlices []*discoveryv1.EndpointSlice, address netip.Addr) speakerapi.Forwarding {
	listed := slices.ContainsFunc(service.Status.LoadBalancer.Ingress, func(point corev1.LoadBalancerIngress) bool {
		return point.IP == address.String()
	})
	if !listed || len(service.Spec.Ports) == 0 {
		return speakerapi.Forwarding{Withheld: !listed}
	}
	port := service.Spec.Ports[0]
	return speakerapi.Forwarding{
		To:        netip.AddrPortFrom(address, uint16(port.Port)),
		UDP:       port.Protocol == corev1.ProtocolUDP,
		Endpoints: servingEndpoints(endpointSlices, address),
	}
}

// serviceForwarding is the zero value for a Service with no endpoints, since kube-proxy then has nowhere to forward to.
func serviceForwarding(service *corev1.Service, endpointSlices []*discoveryv1.EndpointSlice, address netip.Addr) speakerapi.Forwarding {
	to := addressOpenToNodes(service, address)
	port, found := portToCheck(service)
	if !to.IsValid() || !found {
		return speakerapi.Forwarding{}
	}
	withPort := slices.DeleteFunc(slices.Clone(endpointSlices), func(slice *discoveryv1.EndpointSlice) bool {
		return !slices.ContainsFunc(slice.Ports, func(has discoveryv1.EndpointPort) bool { return ptr.Deref(has.Name, "") == port.Name })
	})
	endpoints := servingEndpoints(withPort, address)
	if len(endpoints) == 0 {
		return speakerapi.Forwarding{}
	}
	if len(endpoints) > mostServiceEndpoints {
		endpoints = nil
	}
	local := service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	for i := range endpoints {
		// Only a proxy says when it stops serving. Any other pod counts for as long as it is listed.
		endpoints[i].Terminating = false
		if !local {
			endpoints[i].Node = ""
		}
	}
	forwarding := speakerapi.Forwarding{To: netip.AddrPortFrom(to, uint16(port.Port)), UDP: port.Protocol == corev1.ProtocolUDP, Endpoints: endpoints}
	if hasHints(endpointSlices) {
		// Each node has pods of its own, so the nodes cannot be compared.
		return forwarding
	}
	forwarding.NodePorts = nodePortsToCheck(service)
	samples := samplePods(endpointSlices, port.Protocol, address, local)
	if local {
		forwarding.LocalPods = samples
	} else {
		forwarding.Pods = samples[""]
	}
	return forwarding
}

func hasHints(endpointSlices []*discoveryv1.EndpointSlice) bool {
	return slices.ContainsFunc(endpointSlices, func(slice *discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(endpoint discoveryv1.Endpoint) bool { return endpoint.Hints != nil })
	})
}

// nodePortsToCheck lists none for a Service with session affinity. A node would send all checks to one pod, and be blamed if that pod failed.
func nodePortsToCheck(service *corev1.Service) []uint16 {
	if service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		return nil
	}
	var ports []uint16
	for _, port := range service.Spec.Ports {
		if port.Protocol == corev1.ProtocolTCP && port.NodePort != 0 && len(ports) < mostPorts {
			ports = append(ports, uint16(port.NodePort))
		}
	}
	return ports
}

// portToCheck prefers a TCP port, since only TCP shows whether a pod answers.
func portToCheck(service *corev1.Service) (corev1.ServicePort, bool) {
	for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
		for _, port := range service.Spec.Ports {
			if port.Protocol == protocol {
				return port, true
			}
		}
	}
	return corev1.ServicePort{}, false
}

// samplePods draws ready pods of the address's family. It draws from all their ports of the protocol, since a NetworkPolicy may close some.
// It returns a sample for each node, or else a single one under the empty name.
func samplePods(
	endpointSlices []*discoveryv1.EndpointSlice, protocol corev1.Protocol, address netip.Addr, byNode bool,
) map[string][]netip.AddrPort {
	samples := map[string]*reachapi.Lowest[netip.AddrPort]{}
	var buffer [64]byte
	for _, slice := range endpointSlices {
		ports := slices.DeleteFunc(slices.Clone(slice.Ports), func(port discoveryv1.EndpointPort) bool {
			return port.Port == nil || ptr.Deref(port.Protocol, corev1.ProtocolTCP) != protocol
		})
		for _, endpoint := range slice.Endpoints {
			ip, pod := ipOf(endpoint, address), endpoints.Read(&endpoint)
			if !ip.IsValid() || !pod.Ready {
				continue
			}
			var node string
			if byNode {
				node = pod.Node
			}
			if samples[node] == nil {
				samples[node] = &reachapi.Lowest[netip.AddrPort]{Limit: podsToCheck}
			}
			for _, port := range ports[:min(len(ports), mostPorts)] {
				place := netip.AddrPortFrom(ip, uint16(*port.Port))
				samples[node].Offer(place, place.AppendTo(buffer[:0]))
			}
		}
	}
	drawn := map[string][]netip.AddrPort{}
	for node, sample := range samples {
		drawn[node] = sample.Values()
	}
	return drawn
}

// ipOf is an endpoint's IP if that is of the address's family, or else the zero address.
func ipOf(endpoint discoveryv1.Endpoint, address netip.Addr) netip.Addr {
	if len(endpoint.Addresses) == 0 {
		return netip.Addr{}
	}
	ip, err := netip.ParseAddr(endpoint.Addresses[0])
	if err != nil || ip.Is4() != address.Is4() {
		return netip.Addr{}
	}
	return ip
}

// addressOpenToNodes is where every node's own packets reach a Service, or the zero address. Source ranges may close
// the load balancer's address to a node, and the internal policy Local may close the ClusterIP.
func addressOpenToNodes(service *corev1.Service, address netip.Addr) netip.Addr {
	if len(service.Spec.LoadBalancerSourceRanges) == 0 {
		return address
	}
	if ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
		return netip.Addr{}
	}
	for _, text := range service.Spec.ClusterIPs {
		ip, err := netip.ParseAddr(text)
		if err == nil && ip.Is4() == address.Is4() {
			return ip
		}
	}
	return netip.Addr{}
}

// servingEndpoints lists the endpoints of the address's family that kube-proxy may use, sorted.
func servingEndpoints(endpointSlices []*discoveryv1.EndpointSlice, address netip.Addr) []speakerapi.Endpoint {
	var serving []speakerapi.Endpoint
	for _, slice := range endpointSlices {
		for _, endpoint := range slice.Endpoints {
			ip, pod := ipOf(endpoint, address), endpoints.Read(&endpoint)
			if ip.IsValid() && (pod.Ready || pod.Draining) {
				serving = append(serving, speakerapi.Endpoint{IP: ip, Node: pod.Node, Terminating: pod.Terminating})
			}
		}
	}
	slices.SortFunc(serving, func(x, y speakerapi.Endpoint) int { return cmp.Or(x.IP.Compare(y.IP), cmp.Compare(x.Node, y.Node)) })
	return serving
}
