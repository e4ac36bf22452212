package standalone

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/routing"
)

// emptyBackends names the Services that a route or a listener uses and that have no endpoint.
// On a cluster that passes when pods start; here only an edit can end it.
func (r *resolution) emptyBackends() []Finding {
	empty, routed := map[routing.ServicePort]bool{}, map[routing.ServicePort]bool{}
	for _, table := range r.Routes.Tables {
		for _, backend := range table.Backends {
			empty[backend.Service] = empty[backend.Service] || backend.FromSlices && len(backend.Endpoints) == 0
		}
		for _, route := range table.Routes {
			for _, share := range route.Backends {
				if route.Path.Type != routing.PathStream && route.Path.Type != routing.PathPassthrough {
					routed[table.Backends[share.Name].Service] = true
				}
			}
		}
	}
	index := endpoints.NewIndex(r.world.EndpointSlices)
	var findings []Finding
	for _, service := range r.world.Services {
		for _, port := range service.Spec.Ports {
			used := endpoints.PortOf(service, port)
			hasNames := slices.ContainsFunc(index.List(service, port), func(each endpoints.Endpoint) bool { return each.Name != "" })
			if !empty[used] || hasNames { // A name that does not resolve is reported as that.
				continue
			}
			why, notice := whyEmpty(service, port, index[nameOf(service)], routed[used])
			findings = append(findings, r.about(objectref.Of(objectref.Service, service), why, notice))
		}
	}
	return findings
}

func whyEmpty(service *corev1.Service, port corev1.ServicePort, own []*discoveryv1.EndpointSlice, routed bool) (why *fault.Fault, notice bool) {
	var offered []string
	for _, slice := range own {
		for _, each := range slice.Ports {
			offered = append(offered, *each.Name)
		}
	}
	if len(offered) > 0 && !slices.Contains(offered, port.Name) {
		return fault.Errorf("port %d is named %q, and its EndpointSlices have only %q", port.Port, port.Name, offered).
			WithRemedy("give both ports the same name"), false
	}
	effect := "its clients are turned away"
	if routed {
		effect = "its routes answer 503"
	}
	return fault.Errorf("%s port %d has no ready endpoint in these files, so %s", port.Protocol, port.Port, effect).
		WithRemedy("list one in an EndpointSlice labelled %s: %s", discoveryv1.LabelServiceName, service.Name), true
}
