package ingress

import (
	"math"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth-lb/berth/internal/routing"
)

// endpoints lists where a port of a Service is served, sorted, each place once.
// It leaves out those on the admin port, and says whether there were any.
func (x *serviceIndex) endpoints(service *corev1.Service, servicePort corev1.ServicePort) (endpoints []routing.Endpoint, onAdminPort bool) {
	// An endpoint on its way between slices is in both; if either calls it ready, it is.
	ready := map[netip.AddrPort]bool{}
	for _, slice := range x.slices[nameOf(service)] {
		port, ok := slicePort(slice, servicePort)
		if !ok {
			continue
		}
		if isAdminPort(int32(port), servicePort.Protocol) {
			onAdminPort = true
			continue
		}
		for _, endpoint := range slice.Endpoints {
			isReady := ptr.Deref(endpoint.Conditions.Ready, true)
			if !isReady && !x.mayStillServe(endpoint) {
				continue
			}
			for _, text := range endpoint.Addresses {
				if address, err := netip.ParseAddr(text); err == nil {
					place := netip.AddrPortFrom(address.Unmap(), port)
					ready[place] = ready[place] || isReady
				}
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

func isDraining(endpoint discoveryv1.Endpoint) bool {
	return ptr.Deref(endpoint.Conditions.Terminating, false) && ptr.Deref(endpoint.Conditions.Serving, true)
}

func (x *serviceIndex) mayStillServe(endpoint discoveryv1.Endpoint) bool {
	draining := isDraining(endpoint)
	if draining || endpoint.NodeName == nil {
		return draining
	}
	x.note(onNode, types.NamespacedName{Name: *endpoint.NodeName})
	return x.outOfTouch[*endpoint.NodeName]
}

// slicePort is looked up in each slice, since a named target port can differ from pod to pod.
func slicePort(slice *discoveryv1.EndpointSlice, want corev1.ServicePort) (uint16, bool) {
	for _, port := range slice.Ports {
		number := ptr.Deref(port.Port, 0)
		if ptr.Deref(port.Name, "") == want.Name && orTCP(ptr.Deref(port.Protocol, "")) == orTCP(want.Protocol) && number > 0 && number <= math.MaxUint16 {
			return uint16(number), true
		}
	}
	return 0, false
}

func prefersIPv6(service *corev1.Service) bool {
	if families := service.Spec.IPFamilies; len(families) > 0 {
		return families[0] == corev1.IPv6Protocol
	}
	return strings.Contains(service.Spec.ClusterIP, ":")
}
