package doctor

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// This file lists the Service ports that get traffic, with their pods and endpoints. The list is made once, before the
// probes. The probes and the checks of endpoints, NetworkPolicies and reachability all read it.

// backend is a port of a Service that gets traffic. A port that several claims use is one backend for each claim.
type backend struct {
	service *corev1.Service
	port    corev1.ServicePort
	// claim is the claim whose proxies send to the port. It is zero if the traffic passes no proxy of Berth's.
	claim types.NamespacedName
	// selectedPods are the pods that the Service selects. Terminating pods are left out.
	selectedPods []*corev1.Pod
	// endpoints has only the ready endpoints.
	endpoints []endpoint
}

// endpoint is one IP address and port of a backend. The pod is nil if no pod of the Service has that IP address.
type endpoint struct {
	address netip.AddrPort
	pod     *corev1.Pod
}

func (b backend) protocol() corev1.Protocol { return cmp.Or(b.port.Protocol, corev1.ProtocolTCP) }

// targetPort returns the port's targetPort, which defaults to the port itself.
func (b backend) targetPort() intstr.IntOrString {
	if b.port.TargetPort.IntVal == 0 && b.port.TargetPort.StrVal == "" {
		return intstr.FromInt32(b.port.Port)
	}
	return b.port.TargetPort
}

// findBackends lists the backends of Berth's routes and of its Services of type LoadBalancer.
// Before Berth is installed, it lists the backends of every Ingress too.
func (e *examination) findBackends() []backend {
	podsByNamespace := map[string][]*corev1.Pod{}
	for _, pod := range e.allPods {
		if !children.HasEnded(pod) {
			podsByNamespace[pod.Namespace] = append(podsByNamespace[pod.Namespace], pod)
		}
	}
	index := endpoints.NewIndex(e.EndpointSlices)
	claimsByPort := e.proxiedPorts()
	direct := e.directPorts()
	var all []backend
	for _, service := range e.Services {
		key := keyOf(service)
		for _, port := range service.Spec.Ports {
			servicePort := endpoints.PortOf(service, port)
			claims := slices.Compact(claimsByPort[servicePort])
			// A Service of type LoadBalancer uses all its ports. An Ingress uses one port, by name or by TCP port number.
			isDirect := direct[portReference{service: key}] ||
				direct[portReference{service: key, name: port.Name}] ||
				!servicePort.UDP && direct[portReference{service: key, number: port.Port}]
			if len(claims) == 0 && isDirect {
				claims = []types.NamespacedName{{}} // One backend, with no claim.
			}
			if len(claims) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
				continue
			}
			b := newBackend(service, port, podsByNamespace[service.Namespace], index)
			for _, claim := range claims {
				b.claim = claim
				all = append(all, b)
			}
		}
	}
	return all
}

// proxiedPorts maps each Service port to the claims whose proxies send to it.
// A claim is repeated if its route table has several backends for the port.
func (e *examination) proxiedPorts() map[routing.ServicePort][]types.NamespacedName {
	claims := map[routing.ServicePort][]types.NamespacedName{}
	for _, claim := range e.Plan.Claims {
		table := cmp.Or(e.Routes.Tables[claim.Key()], &routing.Table{})
		used := table.UsedBackends()
		for name, each := range table.Backends {
			// FromSlices is false with the annotation service-upstream, which makes proxies send to the ClusterIP.
			// Manifest files need no EndpointSlice for such a backend, so it is listed only for a cluster.
			if used[name] && (each.FromSlices || e.isCluster) {
				claims[each.Service] = append(claims[each.Service], claim.Key())
			}
		}
	}
	return claims
}

// portReference refers to a port of a Service, by name or by number. With neither, it refers to all ports of the Service.
type portReference struct {
	service types.NamespacedName
	name    string
	number  int32
}

// directPorts returns the Service ports whose traffic passes no proxy of Berth's.
// They are the ports of Berth's Services of type LoadBalancer and, before Berth is installed, the backends of all
// Ingresses.
func (e *examination) directPorts() map[portReference]bool {
	direct := map[portReference]bool{}
	for _, service := range e.Plan.Services {
		direct[portReference{service: service.Key()}] = true
	}
	if e.isInstalled {
		return direct
	}
	for _, each := range e.Ingresses {
		for _, to := range ingress.ServicesOf(each) {
			service := types.NamespacedName{Namespace: each.Namespace, Name: to.Name}
			direct[portReference{service: service, name: to.Port.Name, number: to.Port.Number}] = true
		}
	}
	return direct
}

// newBackend collects the pods and the ready endpoints of a Service's port. The caller sets the claim.
func newBackend(service *corev1.Service, port corev1.ServicePort, namespacePods []*corev1.Pod, index endpoints.Index) backend {
	b := backend{service: service, port: port}
	podsByIP := map[netip.Addr]*corev1.Pod{}
	selector := labels.SelectorFromValidatedSet(service.Spec.Selector)
	for _, pod := range namespacePods {
		if !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		for _, ip := range children.IPs(pod) {
			podsByIP[ip] = pod
		}
		// An empty selector has matched every pod above, but a Service with no selector selects none.
		if len(service.Spec.Selector) > 0 && pod.DeletionTimestamp == nil {
			b.selectedPods = append(b.selectedPods, pod)
		}
	}
	for _, each := range index.List(service, port) {
		// In manifest files, an endpoint may be a DNS name with no address. It still counts as an endpoint.
		if each.Ready {
			b.endpoints = append(b.endpoints, endpoint{address: each.Address, pod: podsByIP[each.Address.Addr()]})
		}
	}
	return b
}

// containerPorts lists the ports that a pod's containers and init containers declare.
func containerPorts(pod *corev1.Pod) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		ports = append(ports, container.Ports...)
	}
	return ports
}

// resolvePort turns a port's name or number into a number. It returns zero if the pod declares no port of that name.
func resolvePort(pod *corev1.Pod, port intstr.IntOrString, protocol corev1.Protocol) int32 {
	if port.Type == intstr.Int {
		return port.IntVal
	}
	for _, each := range containerPorts(pod) {
		if each.Name == port.StrVal && cmp.Or(each.Protocol, corev1.ProtocolTCP) == protocol {
			return each.ContainerPort
		}
	}
	return 0
}
