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

// This file adds to the speakers' config what they need to check kube-proxy. For each address, a speakerapi.Forwarding
// names one port of the Service, the endpoints that kube-proxy's rules should lead to, and a sample of pods and node
// ports to connect to. An address is withheld while the operator keeps it out of the Service's status, so that
// kube-proxy has no rules for it.

// maxServiceEndpoints is the most endpoints that the speakers' config lists for a Service. A Service with more has none listed.
// The limit bounds the size of the config, and the number of probes that the speakers send after a change.
const maxServiceEndpoints = 32

// These limit how many pods and ports of one Service each speaker checks.
const (
	maxPodsToCheck  = 8
	maxPortsToCheck = 4
)

// labelServiceProxyName tells kube-proxy to ignore a Service, because another program handles it.
const labelServiceProxyName = "service.kubernetes.io/service-proxy-name"

// addForwarding sets each address's Forwarding, which describes the rules that kube-proxy should have for the address.
// A speaker uses that description to check whether its node gets clients to the pods.
func (v *view) addForwarding(addresses map[netip.Addr]speakerapi.Address) {
	// Every speaker connects to the feed's Service, so that connection shows whether netfilter forwards Services on its node.
	reference := clusterIPAndFirstPort(v.ownServices[children.FeedName])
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

// forwardingService returns the Service whose kube-proxy rules carry a load balancer's traffic.
// It returns nil if that Service does not exist yet, or if the load balancer has no announced address.
func (v *view) forwardingService(balancer *plan.Balancer) *corev1.Service {
	switch {
	case len(balancer.Announced) == 0:
		return nil
	case balancer.Claim != nil:
		return v.ownServices[plan.ChildName(balancer.Object.Name)]
	}
	return balancer.Services[0].Stored
}

// slicesOfBalancers returns the EndpointSlices of each load balancer's Service, by the Service's name.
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
		// The namespace is checked first for speed. This loop delays every change on its way to the proxies,
		// and reading the labels of thousands of slices takes milliseconds.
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

// clusterIPAndFirstPort returns a Service's cluster IP and first port. The result is not valid if the Service lacks either.
func clusterIPAndFirstPort(service *corev1.Service) netip.AddrPort {
	if service == nil || len(service.Spec.Ports) == 0 {
		return netip.AddrPort{}
	}
	ip, _ := netip.ParseAddr(service.Spec.ClusterIP) // A headless Service gives the zero address.
	return netip.AddrPortFrom(ip, uint16(service.Spec.Ports[0].Port))
}

// claimForwarding returns the forwarding for a claim's address, given the Service in front of the claim's proxies.
//
// The address is marked as withheld until the Service's status lists it. An address that a person chose is listed only after a
// speaker holds it. So the speaker must take that address without waiting for kube-proxy's rules, but Ready must wait for them.
func claimForwarding(service *corev1.Service, endpointSlices []*discoveryv1.EndpointSlice, address netip.Addr) speakerapi.Forwarding {
	listed := slices.ContainsFunc(service.Status.LoadBalancer.Ingress, func(ingress corev1.LoadBalancerIngress) bool {
		return ingress.IP == address.String()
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

// serviceForwarding returns the forwarding for the address of a user's Service. It returns the zero value if there is nothing to check:
// the Service has no TCP or UDP port, has no endpoints, or cannot be reached from the nodes themselves.
func serviceForwarding(service *corev1.Service, endpointSlices []*discoveryv1.EndpointSlice, address netip.Addr) speakerapi.Forwarding {
	to := addressOpenToNodes(service, address)
	port, found := portToCheck(service)
	if !to.IsValid() || !found {
		return speakerapi.Forwarding{}
	}
	hasCheckedPort := func(slicePort discoveryv1.EndpointPort) bool { return ptr.Deref(slicePort.Name, "") == port.Name }
	withPort := slices.DeleteFunc(slices.Clone(endpointSlices), func(slice *discoveryv1.EndpointSlice) bool {
		return !slices.ContainsFunc(slice.Ports, hasCheckedPort)
	})
	endpoints := servingEndpoints(withPort, address)
	if len(endpoints) == 0 {
		return speakerapi.Forwarding{}
	}
	if len(endpoints) > maxServiceEndpoints {
		endpoints = nil
	}
	local := service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	for i := range endpoints {
		// Only a proxy tells the speaker when it stops serving. A user's pod counts as serving for as long as it is listed.
		endpoints[i].Terminating = false
		// An endpoint with no node is one that every node's rules may lead to.
		if !local {
			endpoints[i].Node = ""
		}
	}
	forwarding := speakerapi.Forwarding{
		To:        netip.AddrPortFrom(to, uint16(port.Port)),
		UDP:       port.Protocol == corev1.ProtocolUDP,
		Endpoints: endpoints,
	}
	if hasHints(endpointSlices) {
		// With topology hints, each node forwards to different pods. The nodes' checks of pods would not be comparable, so none are set.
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

// hasHints reports whether any endpoint has topology hints.
func hasHints(endpointSlices []*discoveryv1.EndpointSlice) bool {
	return slices.ContainsFunc(endpointSlices, func(slice *discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(endpoint discoveryv1.Endpoint) bool { return endpoint.Hints != nil })
	})
}

// nodePortsToCheck returns some of a Service's TCP node ports, through which speakers check each other's nodes.
// It returns none if the Service has session affinity. A node would then send every check to one pod, and be blamed if that pod failed.
func nodePortsToCheck(service *corev1.Service) []uint16 {
	if service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		return nil
	}
	var ports []uint16
	for _, port := range service.Spec.Ports {
		if port.Protocol == corev1.ProtocolTCP && port.NodePort != 0 && len(ports) < maxPortsToCheck {
			ports = append(ports, uint16(port.NodePort))
		}
	}
	return ports
}

// portToCheck returns the Service's first TCP port, or else its first UDP port. Only TCP shows whether a pod answers.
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

// samplePods picks a few ready pods of the address's IP family for the speakers to check.
// It picks among several of their ports with the given protocol, because a NetworkPolicy may close some ports.
// If byNode is true, it returns one sample for each node. Otherwise it returns a single sample, under the key "".
func samplePods(
	endpointSlices []*discoveryv1.EndpointSlice, protocol corev1.Protocol, address netip.Addr, byNode bool,
) map[string][]netip.AddrPort {
	samples := map[string]*reachapi.Sampler[netip.AddrPort]{}
	// The buffer is reused for the text of each IP and port, by which the sampler picks.
	var buffer [64]byte
	for _, slice := range endpointSlices {
		ports := slices.DeleteFunc(slices.Clone(slice.Ports), func(port discoveryv1.EndpointPort) bool {
			return port.Port == nil || ptr.Deref(port.Protocol, corev1.ProtocolTCP) != protocol
		})
		for _, endpoint := range slice.Endpoints {
			ip := endpointIP(endpoint, address)
			pod := endpoints.Read(&endpoint)
			if !ip.IsValid() || !pod.Ready {
				continue
			}
			var node string
			if byNode {
				node = pod.Node
			}
			if samples[node] == nil {
				samples[node] = &reachapi.Sampler[netip.AddrPort]{Limit: maxPodsToCheck}
			}
			for _, port := range ports[:min(len(ports), maxPortsToCheck)] {
				target := netip.AddrPortFrom(ip, uint16(*port.Port))
				samples[node].Add(target, target.AppendTo(buffer[:0]))
			}
		}
	}
	drawn := map[string][]netip.AddrPort{}
	for node, sample := range samples {
		drawn[node] = sample.Values()
	}
	return drawn
}

// endpointIP returns an endpoint's IP if it has the same family as address. Otherwise it returns the zero address.
func endpointIP(endpoint discoveryv1.Endpoint, address netip.Addr) netip.Addr {
	if len(endpoint.Addresses) == 0 {
		return netip.Addr{}
	}
	ip, err := netip.ParseAddr(endpoint.Addresses[0])
	if err != nil || ip.Is4() != address.Is4() {
		return netip.Addr{}
	}
	return ip
}

// addressOpenToNodes returns an IP at which every node can itself reach a Service, or the zero address if there is none.
// It prefers the load balancer's address, but source ranges may close that to a node.
// The second choice is the cluster IP, which internalTrafficPolicy Local may close too.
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
			ip := endpointIP(endpoint, address)
			pod := endpoints.Read(&endpoint)
			if ip.IsValid() && (pod.Ready || pod.Draining) {
				serving = append(serving, speakerapi.Endpoint{IP: ip, Node: pod.Node, Terminating: pod.Terminating})
			}
		}
	}
	slices.SortFunc(serving, func(x, y speakerapi.Endpoint) int {
		return cmp.Or(x.IP.Compare(y.IP), cmp.Compare(x.Node, y.Node))
	})
	return serving
}
