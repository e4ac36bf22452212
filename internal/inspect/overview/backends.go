package overview

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-lb/berth/internal/routing"
)

// index is keyed by NAMESPACE/NAME.
type index struct {
	services map[string]*corev1.Service
	slices   map[string][]*discoveryv1.EndpointSlice
}

func newIndex(objects Objects) *index {
	x := &index{services: map[string]*corev1.Service{}, slices: map[string][]*discoveryv1.EndpointSlice{}}
	for _, service := range objects.Services {
		x.services[service.Namespace+"/"+service.Name] = service
	}
	for _, slice := range objects.EndpointSlices {
		service := slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
		x.slices[service] = append(x.slices[service], slice)
	}
	return x
}

// backend has the endpoints that the proxies were given, and those that were kept from them for not being ready.
func (x *index) backend(name string, served routing.Backend, failing []string) Backend {
	if external := served.External; external != nil {
		return Backend{Name: name, External: net.JoinHostPort(external.Host, strconv.Itoa(int(external.Port))), Health: Unknown, Endpoints: []Endpoint{}, Faults: []Fault{}}
	}
	listed := x.listed(name)
	endpoints := maps.Clone(listed)
	maps.DeleteFunc(endpoints, func(_ netip.AddrPort, e Endpoint) bool { return e.State == Ready })
	for _, given := range served.Endpoints {
		endpoint := listed[given.Address]
		endpoint.Address, endpoint.State = given.Address.String(), Ready
		if given.LastResort {
			endpoint.State = LastResort
		} else if slices.Contains(failing, endpoint.Address) {
			endpoint.State = FailingCheck
		}
		endpoints[given.Address] = endpoint
	}
	return judged(name, endpoints)
}

// listed is what the EndpointSlices have for a backend, whose name is NAMESPACE/SERVICE:PORT[/PROTOCOL].
func (x *index) listed(backend string) map[netip.AddrPort]Endpoint {
	name, rest, _ := strings.Cut(backend, ":")
	number, suffix, _ := strings.Cut(rest, "/")
	protocol, listed := cmp.Or(corev1.Protocol(suffix), corev1.ProtocolTCP), map[netip.AddrPort]Endpoint{}
	service := x.services[name]
	if service == nil {
		return listed
	}
	at := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return strconv.Itoa(int(p.Port)) == number && cmp.Or(p.Protocol, corev1.ProtocolTCP) == protocol
	})
	for _, slice := range x.slices[name] {
		for _, port := range slice.Ports {
			if at >= 0 && port.Port != nil && ptr.Deref(port.Name, "") == service.Spec.Ports[at].Name {
				addEndpoints(listed, slice, uint16(*port.Port))
			}
		}
	}
	return listed
}

func addEndpoints(listed map[netip.AddrPort]Endpoint, slice *discoveryv1.EndpointSlice, port uint16) {
	for _, each := range slice.Endpoints {
		endpoint := Endpoint{Node: ptr.Deref(each.NodeName, ""), State: NotReady}
		if ptr.Deref(each.Conditions.Ready, true) {
			endpoint.State = Ready
		}
		if each.TargetRef != nil && each.TargetRef.Kind == "Pod" {
			endpoint.Pod = each.TargetRef.Name
		}
		for _, text := range each.Addresses {
			address, err := netip.ParseAddr(text)
			if place := netip.AddrPortFrom(address.Unmap(), port); err == nil && listed[place].State != Ready {
				endpoint.Address = place.String()
				listed[place] = endpoint
			}
		}
	}
}

func judged(name string, endpoints map[netip.AddrPort]Endpoint) Backend {
	backend, ready := Backend{Name: name, Health: Degraded, Endpoints: []Endpoint{}, Faults: []Fault{}}, 0
	for _, place := range slices.SortedFunc(maps.Keys(endpoints), netip.AddrPort.Compare) {
		if backend.Endpoints = append(backend.Endpoints, endpoints[place]); endpoints[place].State == Ready {
			ready++
		}
	}
	service, _, _ := strings.Cut(name, ":")
	switch {
	case len(endpoints) == 0:
		backend.Health = Down
		backend.Faults = append(backend.Faults, Fault{"NoEndpoint", fmt.Sprintf("Service %s has no endpoint for this port; start its pods, or correct its selector, targetPort or EndpointSlices", service)})
	case ready == 0:
		backend.Health = Down
		backend.Faults = append(backend.Faults, Fault{"NoReadyEndpoint", fmt.Sprintf("no endpoint of Service %s is ready; see why they fail their readiness probe or health check", service)})
	case ready == len(endpoints):
		backend.Health = Healthy
	}
	return backend
}
