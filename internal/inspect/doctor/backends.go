package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-lb/berth/internal/control/children"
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
	podsIn, slicesOf := map[string][]*corev1.Pod{}, map[types.NamespacedName][]*discoveryv1.EndpointSlice{}
	for _, pod := range e.allPods {
		if !children.Ended(pod) {
			podsIn[pod.Namespace] = append(podsIn[pod.Namespace], pod)
		}
	}
	for _, slice := range e.EndpointSlices {
		service := types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		slicesOf[service] = append(slicesOf[service], slice)
	}
	claims, plain := map[string][]types.NamespacedName{}, map[string]bool{}
	for _, claim := range e.Plan.Claims {
		if table := e.Routes.Tables[claim.Key()]; table != nil {
			for name := range table.Backends {
				name = strings.TrimSuffix(name, "/TCP")
				claims[name] = append(claims[name], claim.Key())
			}
		}
	}
	for _, service := range e.Plan.Services {
		plain[service.Key().String()] = true
	}
	if !e.installed {
		for _, each := range e.Ingresses {
			for _, to := range servicesOf(each) {
				plain[fmt.Sprintf("%s/%s:%s", each.Namespace, to.Name, cmp.Or(to.Port.Name, fmt.Sprint(to.Port.Number)))] = true
			}
		}
	}
	var all []backend
	for _, service := range e.Services {
		for _, port := range service.Spec.Ports {
			key := keyOf(service)
			name := fmt.Sprintf("%s:%d", key, port.Port)
			if port.Protocol == corev1.ProtocolUDP {
				name += "/UDP"
			}
			users := slices.Compact(slices.Clone(claims[name]))
			if len(users) == 0 && (plain[key.String()] || plain[name] || plain[key.String()+":"+port.Name]) {
				users = []types.NamespacedName{{}}
			}
			if len(users) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
				continue
			}
			each := newBackend(service, port, podsIn[service.Namespace], slicesOf[key])
			for _, each.claim = range users {
				all = append(all, each)
			}
		}
	}
	return all
}

func newBackend(service *corev1.Service, port corev1.ServicePort, neighbours []*corev1.Pod, endpointSlices []*discoveryv1.EndpointSlice) backend {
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
	for _, slice := range endpointSlices {
		i := slices.IndexFunc(slice.Ports, func(each discoveryv1.EndpointPort) bool {
			return each.Port != nil && *cmp.Or(each.Name, new("")) == port.Name
		})
		for _, each := range slice.Endpoints {
			if i < 0 || each.Conditions.Ready != nil && !*each.Conditions.Ready {
				continue
			}
			for _, text := range each.Addresses {
				ip, _ := netip.ParseAddr(text) // In files it may be a name, which still counts as an endpoint.
				b.endpoints = append(b.endpoints, endpoint{netip.AddrPortFrom(ip, uint16(*slice.Ports[i].Port)), byIP[ip]})
			}
		}
	}
	return b
}

func servicesOf(each *networkingv1.Ingress) []*networkingv1.IngressServiceBackend {
	var all []*networkingv1.IngressServiceBackend
	if each.Spec.DefaultBackend != nil {
		all = append(all, each.Spec.DefaultBackend.Service)
	}
	for _, rule := range each.Spec.Rules {
		if rule.HTTP != nil {
			for _, path := range rule.HTTP.Paths {
				all = append(all, path.Backend.Service)
			}
		}
	}
	return slices.DeleteFunc(all, func(to *networkingv1.IngressServiceBackend) bool { return to == nil })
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
