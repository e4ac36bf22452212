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

// This file finds a backend's endpoints. They are normally the pods in the Service's EndpointSlices. If the claim's class
// sends traffic to node ports, they are the Service's node port on each node.

// endpointsOf returns the endpoints of a Service's port, sorted and without duplicates.
// An endpoint that is not ready, but may still serve, is included as a last resort.
// Endpoints on the proxies' admin port are left out, and onAdminPort reports whether there were any.
func (x *serviceIndex) endpointsOf(service *corev1.Service, servicePort corev1.ServicePort) (_ []routing.Endpoint, onAdminPort bool) {
	// While an endpoint moves from one EndpointSlice to another, both list it. It is ready if either slice says so.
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
		for endpoint := range endpoints.InSlice(slice, port) {
			if endpoint.Address.IsValid() && (endpoint.Ready || x.mayStillServe(endpoint)) {
				ready[endpoint.Address] = ready[endpoint.Address] || endpoint.Ready
			}
		}
	}
	// A dual-stack Service lists each pod in both IP families, so only its primary family is used.
	// The other family is used if the primary one is empty. That can happen because a headless Service
	// with no selector declares both families, whatever its slices contain.
	var primary, other []routing.Endpoint
	primaryIsIPv6 := prefersIPv6(service)
	for address, isReady := range ready {
		endpoint := routing.Endpoint{Address: address, LastResort: !isReady}
		if address.Addr().Is6() == primaryIsIPv6 {
			primary = append(primary, endpoint)
		} else {
			other = append(other, endpoint)
		}
	}
	if len(primary) == 0 {
		primary = other
	}
	slices.SortFunc(primary, compareEndpoints)
	return primary, onAdminPort
}

func compareEndpoints(a, b routing.Endpoint) int { return a.Address.Compare(b.Address) }

// isAdminPort reports whether a port is the TCP port on which proxies serve their admin API. No route may lead there.
// The address is not considered, because a tenant can list any address in an EndpointSlice,
// and a proxy can be reached at more addresses than its pod's status shows.
func isAdminPort(port int32, protocol corev1.Protocol) bool {
	return port == routing.AdminPort && protocolOrTCP(protocol) == corev1.ProtocolTCP
}

// mayStillServe reports whether an endpoint that is not ready may be able to answer anyway.
// That is so if its pod is draining, or if Kubernetes has only lost contact with its node.
func (x *serviceIndex) mayStillServe(endpoint endpoints.Endpoint) bool {
	if endpoint.Draining {
		return true
	}
	if endpoint.Node == "" {
		return false
	}
	x.recordRead(onNode, types.NamespacedName{Name: endpoint.Node})
	return x.unreachableNodes[endpoint.Node]
}

// prefersIPv6 reports whether a Service's primary IP family is IPv6.
func prefersIPv6(service *corev1.Service) bool {
	if families := service.Spec.IPFamilies; len(families) > 0 {
		return families[0] == corev1.IPv6Protocol
	}
	return strings.Contains(service.Spec.ClusterIP, ":")
}

// resolveBackend returns the backend for the Service port that a reference names.
// Its endpoints are the Service's pods, unless the target's provider sends traffic to node ports.
func (b *builder) resolveBackend(namespace string, ref networkingv1.IngressBackend, kind trafficKind) namedBackend {
	resolved := b.services.resolve(namespace, ref, kind, b.target.AllowExternalName)
	if b.target.NodePorts == nil || !resolved.isUsable() || resolved.backend.External != nil {
		return resolved
	}
	return b.useNodePorts(resolved)
}

// useNodePorts replaces a backend's pods with the Service's node port on each of the target's nodes.
func (b *builder) useNodePorts(resolved namedBackend) namedBackend {
	service := resolved.service
	// The Service has no node port, and never will. A node port that is only waiting to be allocated is handled below.
	if resolved.nodePort == 0 && !allocatesNodePorts(service) {
		return unusable(fault.New(ReasonNoNodePort,
			"Service %s has no node port, and the claim's class sends traffic to node ports", nameOf(service)).
			WithRemedy("set the Service's type to NodePort, or use a class with members: Pods"))
	}
	// kube-proxy would forward the node port to endpoints that the Service's namespace has no grant for.
	if !b.services.isContained(service) {
		b.services.observeRefusedEndpoints(service)
		return unusable(fault.New(ReasonCallNotGranted,
			"Service %s has endpoints in the cluster that are not pods of its own namespace, and its node port would reach them", nameOf(service)).
			WithRemedy("remove those endpoints, or use a class with members: Pods"))
	}
	hasPods := len(resolved.backend.Endpoints) > 0
	resolved.backend.Endpoints = nil
	if !hasPods || resolved.nodePort == 0 {
		return resolved // This is not a fault. The Service has no pods yet, or its node port has not been allocated yet.
	}

	localOnly := service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	hasPodOn := b.services.nodesWithPods(service)
	for node, addresses := range b.target.NodePorts {
		i := slices.IndexFunc(addresses, func(address netip.Addr) bool { return address.Is6() == prefersIPv6(service) })
		if i >= 0 && (!localOnly || hasPodOn[node]) {
			endpoint := routing.Endpoint{Address: netip.AddrPortFrom(addresses[i], resolved.nodePort)}
			resolved.backend.Endpoints = append(resolved.backend.Endpoints, endpoint)
		}
	}
	slices.SortFunc(resolved.backend.Endpoints, compareEndpoints)
	if len(resolved.backend.Endpoints) == 0 {
		problem := fault.New(ReasonNoNodePort, "no node can take the traffic of Service %s", nameOf(service)).
			WithRemedy("widen the claim's nodeSelector or the class's network, or run a pod on a selected node if externalTrafficPolicy is Local")
		resolved.problems = append(slices.Clip(resolved.problems), problem)
	}
	return resolved
}

// allocatesNodePorts reports whether Kubernetes gives a Service's ports node ports.
func allocatesNodePorts(service *corev1.Service) bool {
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
		return ptr.Deref(service.Spec.AllocateLoadBalancerNodePorts, true)
	}
	return service.Spec.Type == corev1.ServiceTypeNodePort
}

// nodesWithPods returns the names of the nodes where the Service has a pod that is ready or may still serve.
func (x *serviceIndex) nodesWithPods(service *corev1.Service) map[string]bool {
	nodes := map[string]bool{}
	for _, slice := range x.slices[nameOf(service)] {
		for endpoint := range endpoints.InSlice(slice, 0) {
			if endpoint.Node != "" && (endpoint.Ready || x.mayStillServe(endpoint)) {
				nodes[endpoint.Node] = true
			}
		}
	}
	return nodes
}
