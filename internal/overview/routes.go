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
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/translate/gateway"
	"github.com/berth-lb/berth/internal/translate/ingress"
)

// Objects are those that `view` lets a tenant read.
type Objects struct {
	Claims         []*berthv1.LoadBalancerClaim
	Ingresses      []*networkingv1.Ingress
	Services       []*corev1.Service
	EndpointSlices []*discoveryv1.EndpointSlice
	GatewayAPI     gateway.Objects
}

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

func (x *index) addRoutes(b *LoadBalancer, claim types.NamespacedName, result ingress.Result, live Live) {
	table := result.Tables[claim]
	if table == nil {
		return
	}
	for _, l := range table.Listeners {
		listener := Listener{Name: l.Name, Protocol: string(l.Protocol), Port: int32(cmp.Or(live.Ports[l.Name], l.Port)), Backend: l.Backend}
		if i := slices.IndexFunc(live.Status.NodePorts, func(p berthv1.NodePort) bool { return p.Listener == l.Name }); i >= 0 {
			listener.NodePort = live.Status.NodePorts[i].Port
		}
		b.Listeners = append(b.Listeners, listener)
	}
	health := map[string]Health{"": Down}
	for _, name := range slices.Sorted(maps.Keys(table.Backends)) {
		backend := x.backend(name, table.Backends[name], live.Failing[name])
		b.Backends, health[name] = append(b.Backends, backend), backend.Health
	}
	bySource := map[string]*Ingress{}
	entry := func(name types.NamespacedName) *Ingress {
		source := "Ingress " + name.String()
		if bySource[source] == nil {
			bySource[source] = &Ingress{Namespace: name.Namespace, Name: name.Name, Routes: []Route{}, Faults: []Fault{}}
		}
		return bySource[source]
	}
	for name, boundTo := range result.Bindings {
		if boundTo == claim {
			entry(name)
		}
	}
	for _, fault := range result.Faults {
		if fault.Claim == claim && fault.Ingress.Name == "" {
			b.Faults = append(b.Faults, Fault{fault.Reason, fault.Message})
		} else if fault.Claim == claim {
			at := entry(fault.Ingress)
			at.Faults = append(at.Faults, Fault{fault.Reason, fault.Message})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(table.Routes)) {
		route, backend := table.Routes[key], ""
		if route.VirtualHost != "" {
			continue
		}
		if len(route.Backends) > 0 {
			backend = route.Backends[0].Name
		}
		if source := bySource[route.Source]; source != nil {
			path := route.Path.Value
			if route.Path.Type == routing.PathPrefix {
				path = cmp.Or(path, "/")
			}
			source.Routes = append(source.Routes, Route{Host: route.Host, Path: path, PathType: string(route.Path.Type), Backend: backend, Health: health[backend]})
		} else {
			b.DefaultBackend = backend
		}
	}
	for _, source := range slices.Sorted(maps.Keys(bySource)) {
		each := bySource[source]
		each.Health = each.health()
		b.Ingresses = append(b.Ingresses, *each)
	}
}

func (i *Ingress) health() Health {
	troubled := len(i.Faults) > 0 || slices.ContainsFunc(i.Routes, func(r Route) bool { return r.Health == Down || r.Health == Degraded })
	switch {
	case !troubled:
		return Healthy
	case slices.ContainsFunc(i.Routes, func(r Route) bool { return r.Health != Down }):
		return Degraded
	}
	return Down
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
