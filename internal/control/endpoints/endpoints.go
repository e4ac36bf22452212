// Package endpoints reads a Service's endpoints from its EndpointSlices.
// The translator, the operator and the diagnostic commands share it, so they agree on which pods are behind a port.
package endpoints

import (
	"cmp"
	"iter"
	"math"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth-lb/berth/internal/routing"
)

// Endpoint is one address of an EndpointSlice, with the port that the slice gives it.
type Endpoint struct {
	// Address is the endpoint's IP and port. If the slice lists a DNS name, Name has the DNS name,
	// and Address has only a port.
	Address netip.AddrPort
	Name    string
	// Pod and Node are empty if the slice does not name them.
	Pod, Node          string
	Ready, Terminating bool
	// Draining is true if the pod is terminating but still serves.
	Draining bool
}

// Index maps each Service to its EndpointSlices.
type Index map[types.NamespacedName][]*discoveryv1.EndpointSlice

// NewIndex groups slices by their Service.
func NewIndex(all []*discoveryv1.EndpointSlice) Index {
	index := Index{}
	for _, slice := range all {
		index[ServiceOf(slice)] = append(index[ServiceOf(slice)], slice)
	}
	return index
}

// ServiceOf returns the name of the Service that a slice belongs to.
func ServiceOf(slice *discoveryv1.EndpointSlice) types.NamespacedName {
	return types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
}

// PortOf converts a Service's port to the form in which a route table's backend refers to it.
func PortOf(service *corev1.Service, port corev1.ServicePort) routing.ServicePort {
	number := uint16(port.Port) //nolint:gosec // A port fits.
	return routing.ServicePort{Namespace: service.Namespace, Name: service.Name, Port: number, UDP: port.Protocol == corev1.ProtocolUDP}
}

// FindPort finds the port of a Service that a backend refers to. It is the inverse of PortOf.
// The Service may be nil, as it is for a backend that was made from a URL.
func FindPort(service *corev1.Service, want routing.ServicePort) (port corev1.ServicePort, found bool) {
	if service == nil {
		return port, false
	}
	for _, each := range service.Spec.Ports {
		if PortOf(service, each) == want && each.Protocol != corev1.ProtocolSCTP {
			return each, true
		}
	}
	return port, false
}

// List returns the endpoints of a Service's port, sorted and with no duplicates.
// An endpoint that is in two slices is ready if either slice says so.
func (x Index) List(service *corev1.Service, port corev1.ServicePort) []Endpoint {
	var all []Endpoint
	for _, slice := range x[types.NamespacedName{Namespace: service.Namespace, Name: service.Name}] {
		if number, served := TargetPort(slice, port); served {
			all = slices.AppendSeq(all, InSlice(slice, number))
		}
	}
	slices.SortStableFunc(all, func(a, b Endpoint) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.Name, b.Name), a.sortOrder()-b.sortOrder())
	})
	return slices.CompactFunc(all, func(a, b Endpoint) bool { return a.Address == b.Address && a.Name == b.Name })
}

// sortOrder puts a ready endpoint before a duplicate that is not ready, so that List keeps the ready one.
func (e Endpoint) sortOrder() int {
	if e.Ready {
		return 0
	}
	return 1
}

// TargetPort returns the port number on which a slice's endpoints serve a Service's port.
// A named target port can have a different number in each slice.
func TargetPort(slice *discoveryv1.EndpointSlice, want corev1.ServicePort) (number uint16, served bool) {
	for _, port := range slice.Ports {
		number := ptr.Deref(port.Port, 0)
		sameProtocol := cmp.Or(ptr.Deref(port.Protocol, ""), corev1.ProtocolTCP) == cmp.Or(want.Protocol, corev1.ProtocolTCP)
		if ptr.Deref(port.Name, "") == want.Name && sameProtocol && number > 0 && number <= math.MaxUint16 {
			return uint16(number), true
		}
	}
	return 0, false
}

// Read converts one entry of a slice to an Endpoint. It leaves Address and Name empty, because an entry can list several addresses.
func Read(listed *discoveryv1.Endpoint) Endpoint {
	state := listed.Conditions
	endpoint := Endpoint{
		Node:        ptr.Deref(listed.NodeName, ""),
		Ready:       ptr.Deref(state.Ready, true),
		Terminating: ptr.Deref(state.Terminating, false),
	}
	endpoint.Draining = endpoint.Terminating && ptr.Deref(state.Serving, true)
	if target := listed.TargetRef; target != nil && target.Kind == "Pod" {
		endpoint.Pod = target.Name
	}
	return endpoint
}

// InSlice yields an Endpoint with the given port for each address in a slice.
// It allocates nothing for IP addresses, because the operator calls it for every change of a slice.
func InSlice(slice *discoveryv1.EndpointSlice, port uint16) iter.Seq[Endpoint] {
	return func(yield func(Endpoint) bool) {
		for i := range slice.Endpoints {
			listed := &slice.Endpoints[i]
			endpoint := Read(listed)
			for _, text := range listed.Addresses {
				ip, err := netip.ParseAddr(text)
				endpoint.Address = netip.AddrPortFrom(ip.Unmap(), port)
				endpoint.Name = ""
				if err != nil {
					endpoint.Name = text
				}
				if !yield(endpoint) {
					return
				}
			}
		}
	}
}
