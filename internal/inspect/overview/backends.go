package overview

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/routing"
)

// index finds the objects behind a backend.
type index struct {
	world    *snapshot.World
	services map[types.NamespacedName]*corev1.Service
	slices   endpoints.Index
}

func newIndex(world *snapshot.World) *index {
	x := &index{world: world, services: map[types.NamespacedName]*corev1.Service{}, slices: endpoints.NewIndex(world.EndpointSlices)}
	for _, service := range world.Services {
		x.services[keyOf(service)] = service
	}
	return x
}

func keyOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func newBackend(name string, health Health) Backend {
	return Backend{Name: name, Health: health, Endpoints: []Endpoint{}, Faults: []Fault{}}
}

// backend has the endpoints that the proxies were given, and those that were kept from them for not being ready.
func (x *index) backend(name string, served routing.Backend, failing []string) Backend {
	if external := served.External; external != nil {
		backend := newBackend(name, Unknown)
		backend.External = net.JoinHostPort(external.Host, strconv.Itoa(int(external.Port)))
		return backend
	}
	service := x.services[served.Service.Key()]
	var listed map[netip.AddrPort]Endpoint
	if port, found := endpoints.FindPort(service, served.Service); found {
		listed = x.listed(service, port)
	}
	// With service-upstream the proxies have only the ClusterIP, and kube-proxy takes that to the listed pods. Files may list none.
	if !served.FromSlices && len(x.slices[served.Service.Key()]) > 0 {
		return judged(name, served.Service.Key(), listed)
	}
	shown := map[netip.AddrPort]Endpoint{}
	for place, endpoint := range listed {
		if endpoint.State != Ready {
			shown[place] = endpoint
		}
	}
	for _, given := range served.Endpoints {
		endpoint := listed[given.Address]
		endpoint.Address, endpoint.State = given.Address.String(), Ready
		if given.LastResort {
			endpoint.State = LastResort
		} else if slices.Contains(failing, endpoint.Address) {
			endpoint.State = FailingCheck
		}
		shown[given.Address] = endpoint
	}
	return judged(name, served.Service.Key(), shown)
}

// listed is what the EndpointSlices have for a Service's port, without DNS names.
func (x *index) listed(service *corev1.Service, port corev1.ServicePort) map[netip.AddrPort]Endpoint {
	listed := map[netip.AddrPort]Endpoint{}
	for _, each := range x.slices.List(service, port) {
		endpoint := Endpoint{Address: each.Address.String(), Pod: each.Pod, Node: each.Node, State: NotReady}
		if each.Ready {
			endpoint.State = Ready
		}
		if each.Address.IsValid() {
			listed[each.Address] = endpoint
		}
	}
	return listed
}

func judged(name string, service types.NamespacedName, shown map[netip.AddrPort]Endpoint) Backend {
	backend, ready := newBackend(name, Degraded), 0
	for _, place := range slices.SortedFunc(maps.Keys(shown), netip.AddrPort.Compare) {
		backend.Endpoints = append(backend.Endpoints, shown[place])
		if shown[place].State == Ready {
			ready++
		}
	}
	switch {
	case len(shown) == 0:
		backend.Health = Down
		backend.Faults = faultsOf(fault.New("NoEndpoint", "Service %s has no endpoint for this port", service).
			WithRemedy("start its pods, or correct its selector, targetPort or EndpointSlices"))
	case ready == 0:
		backend.Health = Down
		backend.Faults = faultsOf(fault.New("NoReadyEndpoint", "no endpoint of Service %s is ready", service).
			WithRemedy("see why they fail their readiness probe or health check"))
	case ready == len(shown):
		backend.Health = Healthy
	}
	return backend
}
