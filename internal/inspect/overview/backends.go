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
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
)

// index wraps a snapshot, and finds its Services and EndpointSlices by name. Its methods build the parts of an overview.
type index struct {
	objects        *snapshot.Snapshot
	services       map[types.NamespacedName]*corev1.Service
	endpointSlices endpoints.Index
}

func newIndex(objects *snapshot.Snapshot) *index {
	x := &index{
		objects:        objects,
		services:       map[types.NamespacedName]*corev1.Service{},
		endpointSlices: endpoints.NewIndex(objects.EndpointSlices),
	}
	for _, service := range objects.Services {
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

// describeBackend describes a backend of a route table. It lists the endpoints that the proxies were given, and also the
// Service's endpoints that are not ready.
func (x *index) describeBackend(name string, spec routing.Backend, judge *routehealth.Judge) Backend {
	backend := x.describeEndpoints(name, spec, judge)
	// Ready endpoints do not make a backend healthy. Only what the proxies have seen does.
	switch observed := judge.Backend(name); {
	case backend.Health == Healthy:
		backend.Health = observed.Health
	case backend.Health == Degraded && observed.Health == Down:
		backend.Health = Down
	}
	return backend
}

func (x *index) describeEndpoints(name string, spec routing.Backend, judge *routehealth.Judge) Backend {
	if external := spec.External; external != nil {
		backend := newBackend(name, Unknown)
		backend.External = net.JoinHostPort(external.Host, strconv.Itoa(int(external.Port)))
		return backend
	}
	serviceKey := spec.Service.Key()
	service := x.services[serviceKey]
	var sliceEndpoints map[netip.AddrPort]Endpoint
	if port, found := endpoints.FindPort(service, spec.Service); found {
		sliceEndpoints = x.endpointsInSlices(service, port)
	}
	// With the annotation service-upstream, the proxies know only the ClusterIP, and kube-proxy forwards to the pods in the EndpointSlices.
	// So those pods are shown. Manifest files may have no EndpointSlice, and then the ClusterIP is shown.
	if !spec.FromSlices && len(x.endpointSlices[serviceKey]) > 0 {
		return backendWithEndpoints(name, serviceKey, sliceEndpoints)
	}
	shown := map[netip.AddrPort]Endpoint{}
	for address, endpoint := range sliceEndpoints {
		if endpoint.State != Ready {
			shown[address] = endpoint
		}
	}
	for _, tableEndpoint := range spec.Endpoints {
		endpoint := sliceEndpoints[tableEndpoint.Address]
		endpoint.Address = tableEndpoint.Address.String()
		observed := judge.Endpoint(name, tableEndpoint.Address)
		switch {
		case tableEndpoint.LastResort:
			endpoint.State = LastResort
		case judge.FailsHealthCheck(name, tableEndpoint.Address):
			endpoint.State, endpoint.Cause = FailingCheck, faultOf(observed.Cause)
		case observed.Health == Down:
			endpoint.State, endpoint.Cause = Failing, faultOf(observed.Cause)
		default:
			endpoint.State = Ready
		}
		shown[tableEndpoint.Address] = endpoint
	}
	return backendWithEndpoints(name, serviceKey, shown)
}

// endpointsInSlices returns the endpoints that the EndpointSlices have for a Service's port. It skips endpoints that are DNS names.
func (x *index) endpointsInSlices(service *corev1.Service, port corev1.ServicePort) map[netip.AddrPort]Endpoint {
	found := map[netip.AddrPort]Endpoint{}
	for _, each := range x.endpointSlices.List(service, port) {
		endpoint := Endpoint{Address: each.Address.String(), Pod: each.Pod, Node: each.Node, State: NotReady}
		if each.Ready {
			endpoint.State = Ready
		}
		if each.Address.IsValid() {
			found[each.Address] = endpoint
		}
	}
	return found
}

// backendWithEndpoints makes a backend from its endpoints. The backend is healthy if all of them are ready, and down if none is.
func backendWithEndpoints(name string, service types.NamespacedName, byAddress map[netip.AddrPort]Endpoint) Backend {
	backend := newBackend(name, Degraded)
	ready, failing := 0, 0
	for _, address := range slices.SortedFunc(maps.Keys(byAddress), netip.AddrPort.Compare) {
		backend.Endpoints = append(backend.Endpoints, byAddress[address])
		switch byAddress[address].State {
		case Ready:
			ready++
		case Failing:
			failing++
		default:
		}
	}
	switch {
	case len(byAddress) == 0:
		backend.Health = Down
		backend.Faults = faultList(fault.New("NoEndpoint", "Service %s has no endpoint for this port", service).
			WithRemedy("start its pods, or correct its selector, targetPort or EndpointSlices"))
	case ready == 0 && failing > 0:
		backend.Health = Down // Each endpoint has its own cause.
	case ready == 0:
		backend.Health = Down
		backend.Faults = faultList(fault.New("NoReadyEndpoint", "no endpoint of Service %s is ready", service).
			WithRemedy("see why they fail their readiness probe or health check"))
	case ready == len(byAddress):
		backend.Health = Healthy
	}
	return backend
}
