package ingress

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/routing"
)

// endpoints lists where a port of a Service is served, sorted, each place once.
// It leaves out those on the admin port, and says whether there were any.
func (x *serviceIndex) endpoints(service *corev1.Service, servicePort corev1.ServicePort) (_ []routing.Endpoint, onAdminPort bool) {
	// An endpoint on its way between slices is in both; if either calls it ready, it is.
	ready := map[netip.AddrPort]bool{}
	for _, slice := range x.slices[nameOf(service)] {
		port, served := endpoints.TargetPort(slice, servicePort)
		if !served {
			continue
		}
		if isAdminPort(int32(port), servicePort.Protocol) {
			onAdminPort = true
			continue
		}
		for endpoint := range endpoints.In(slice, port) {
			if endpoint.Address.IsValid() && (endpoint.Ready || x.mayStillServe(endpoint)) {
				ready[endpoint.Address] = ready[endpoint.Address] || endpoint.Ready
			}
		}
	}
	// Each pod of a dual-stack Service is listed in both families. The other family is
	// still needed: a headless Service with no selector claims both, whatever its slices hold.
	var primary, other []routing.Endpoint
	wantIPv6 := prefersIPv6(service)
	for place, isReady := range ready {
		endpoint := routing.Endpoint{Address: place, LastResort: !isReady}
		if place.Addr().Is6() == wantIPv6 {
			primary = append(primary, endpoint)
		} else {
			other = append(other, endpoint)
		}
	}
	if len(primary) == 0 {
		primary = other
	}
	slices.SortFunc(primary, func(a, b routing.Endpoint) int { return a.Address.Compare(b.Address) })
	return primary, onAdminPort
}

// isAdminPort goes by the number alone: anyone can write an EndpointSlice, and a proxy has more addresses than its pod lists.
func isAdminPort(port int32, protocol corev1.Protocol) bool {
	return port == routing.AdminPort && orTCP(protocol) == corev1.ProtocolTCP
}

// mayStillServe is for an endpoint that is not ready.
func (x *serviceIndex) mayStillServe(endpoint endpoints.Endpoint) bool {
	if endpoint.Draining || endpoint.Node == "" {
		return endpoint.Draining
	}
	x.note(onNode, types.NamespacedName{Name: endpoint.Node})
	return x.outOfTouch[endpoint.Node]
}

func prefersIPv6(service *corev1.Service) bool {
	if families := service.Spec.IPFamilies; len(families) > 0 {
		return families[0] == corev1.IPv6Protocol
	}
	return strings.Contains(service.Spec.ClusterIP, ":")
}

// resolve finds a backend as the target's provider reaches it.
func (b *builder) resolve(namespace string, backend networkingv1.IngressBackend, carried traffic) namedBackend {
	resolved := b.services.resolve(namespace, backend, carried, b.target.AllowExternalName)
	if b.target.NodePorts == nil || resolved.name == "" || resolved.backend.External != nil {
		return resolved
	}
	service := resolved.service
	if resolved.nodePort == 0 && service.Spec.Type != corev1.ServiceTypeNodePort &&
		(service.Spec.Type != corev1.ServiceTypeLoadBalancer || !ptr.Deref(service.Spec.AllocateLoadBalancerNodePorts, true)) {
		return unusable(fault.New(ReasonNoNodePort, "Service %s has no node port, and the claim's class sends traffic to node ports", nameOf(service)).
			WithRemedy("set the Service's type to NodePort, or use a class whose members are Pods"))
	}
	if !b.services.isContained(service) {
		b.services.observeLeaks(service)
		return unusable(fault.New(ReasonCallNotGranted, "Service %s has endpoints in the cluster that are not its own, and its node port would reach them",
			nameOf(service)).WithRemedy("remove them, or use a class whose members are Pods"))
	}
	hasPods := len(resolved.backend.Endpoints) > 0
	if resolved.backend.Endpoints = nil; !hasPods || resolved.nodePort == 0 {
		return resolved
	}
	local := service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	withPods := b.services.nodesOf(service)
	for node, ips := range b.target.NodePorts {
		i := slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Is6() == prefersIPv6(service) })
		if i >= 0 && (!local || withPods[node]) {
			resolved.backend.Endpoints = append(resolved.backend.Endpoints, routing.Endpoint{Address: netip.AddrPortFrom(ips[i], resolved.nodePort)})
		}
	}
	slices.SortFunc(resolved.backend.Endpoints, func(x, y routing.Endpoint) int { return x.Address.Compare(y.Address) })
	if len(resolved.backend.Endpoints) == 0 {
		resolved.problems = append(slices.Clip(resolved.problems), fault.New(ReasonNoNodePort, "no node can take the traffic of Service %s", nameOf(service)).
			WithRemedy("widen the claim's nodeSelector or the class's network, or with externalTrafficPolicy Local run a pod on a selected node"))
	}
	return resolved
}

// nodesOf holds the nodes where a pod of the Service may serve.
func (x *serviceIndex) nodesOf(service *corev1.Service) map[string]bool {
	nodes := map[string]bool{}
	for _, slice := range x.slices[nameOf(service)] {
		for endpoint := range endpoints.In(slice, 0) {
			if endpoint.Node != "" && (endpoint.Ready || x.mayStillServe(endpoint)) {
				nodes[endpoint.Node] = true
			}
		}
	}
	return nodes
}
