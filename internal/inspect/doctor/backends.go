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

// backend is a port of a Service that traffic is sent to.
type backend struct {
	service *corev1.Service
	port    corev1.ServicePort
	// claim is zero where no proxy is in front.
	claim types.NamespacedName
	// selected are the pods that the Service selects, less those on their way out.
	selected []*corev1.Pod
	// endpoints are the ready ones.
	endpoints []endpoint
}

// endpoint has no pod if it is outside the cluster.
type endpoint struct {
	address netip.AddrPort
	pod     *corev1.Pod
}

func (b backend) protocol() corev1.Protocol { return cmp.Or(b.port.Protocol, corev1.ProtocolTCP) }

func (b backend) target() intstr.IntOrString {
	if b.port.TargetPort.IntVal == 0 && b.port.TargetPort.StrVal == "" {
		return intstr.FromInt32(b.port.Port)
	}
	return b.port.TargetPort
}

// findBackends takes those of Berth's routes and Services or, before installation, of every Ingress.
func (e *evidence) findBackends() []backend {
	podsIn := map[string][]*corev1.Pod{}
	for _, pod := range e.allPods {
		if !children.Ended(pod) {
			podsIn[pod.Namespace] = append(podsIn[pod.Namespace], pod)
		}
	}
	index, proxied, direct := endpoints.NewIndex(e.EndpointSlices), e.proxiedPorts(), e.directPorts()
	var all []backend
	for _, service := range e.Services {
		key := keyOf(service)
		for _, port := range service.Spec.Ports {
			served := endpoints.PortOf(service, port)
			users := slices.Compact(proxied[served])
			named := direct[portReference{service: key}] || direct[portReference{service: key, name: port.Name}]
			if len(users) == 0 && (named || !served.UDP && direct[portReference{service: key, number: port.Port}]) {
				users = []types.NamespacedName{{}}
			}
			if len(users) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
				continue
			}
			each := newBackend(service, port, podsIn[service.Namespace], index)
			for _, each.claim = range users {
				all = append(all, each)
			}
		}
	}
	return all
}

// proxiedPorts has the claims whose proxies send to each port, once for each backend.
func (e *evidence) proxiedPorts() map[routing.ServicePort][]types.NamespacedName {
	claims := map[routing.ServicePort][]types.NamespacedName{}
	for _, claim := range e.Plan.Claims {
		table := cmp.Or(e.Routes.Tables[claim.Key()], &routing.Table{})
		used := table.UsedBackends()
		for name, each := range table.Backends {
			// In files, the ClusterIP that service-upstream uses needs no EndpointSlice.
			if used[name] && (each.FromSlices || e.live) {
				claims[each.Service] = append(claims[each.Service], claim.Key())
			}
		}
	}
	return claims
}

// portReference with no name and no number stands for all the ports of the Service.
type portReference struct {
	service types.NamespacedName
	name    string
	number  int32
}

// directPorts get traffic with no proxy of Berth's in front.
func (e *evidence) directPorts() map[portReference]bool {
	direct := map[portReference]bool{}
	for _, service := range e.Plan.Services {
		direct[portReference{service: service.Key()}] = true
	}
	if e.installed {
		return direct
	}
	for _, each := range e.Ingresses {
		for _, to := range ingress.ServicesOf(each) {
			direct[portReference{types.NamespacedName{Namespace: each.Namespace, Name: to.Name}, to.Port.Name, to.Port.Number}] = true
		}
	}
	return direct
}

func newBackend(service *corev1.Service, port corev1.ServicePort, neighbours []*corev1.Pod, index endpoints.Index) backend {
	b, byIP, selector := backend{service: service, port: port}, map[netip.Addr]*corev1.Pod{}, labels.SelectorFromValidatedSet(service.Spec.Selector)
	for _, pod := range neighbours {
		if !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		for _, ip := range children.IPs(pod) {
			byIP[ip] = pod
		}
		if len(service.Spec.Selector) > 0 && pod.DeletionTimestamp == nil {
			b.selected = append(b.selected, pod)
		}
	}
	for _, each := range index.List(service, port) {
		if each.Ready { // In files it may be a DNS name, which still counts as an endpoint.
			b.endpoints = append(b.endpoints, endpoint{each.Address, byIP[each.Address.Addr()]})
		}
	}
	return b
}

func portsOf(pod *corev1.Pod) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		ports = append(ports, container.Ports...)
	}
	return ports
}

// portOf is zero for a name that the pod lacks.
func portOf(pod *corev1.Pod, port intstr.IntOrString, protocol corev1.Protocol) int32 {
	if port.Type == intstr.Int {
		return port.IntVal
	}
	for _, each := range portsOf(pod) {
		if each.Name == port.StrVal && cmp.Or(each.Protocol, corev1.ProtocolTCP) == protocol {
			return each.ContainerPort
		}
	}
	return 0
}
