package ingress

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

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
