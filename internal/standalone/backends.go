package standalone

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/routing"
)

// emptyBackendFindings reports each Service port that a route or a listener uses and that has no endpoint.
// On a cluster, endpoints appear when pods start. With files, only an edit can add one.
func (r *resolution) emptyBackendFindings() []Finding {
	emptyPorts := map[routing.ServicePort]bool{}
	portsWithHTTPRoutes := map[routing.ServicePort]bool{}
	for _, table := range r.Routes.Tables {
		for _, backend := range table.Backends {
			if backend.FromSlices && len(backend.Endpoints) == 0 {
				emptyPorts[backend.Service] = true
			}
		}
		for _, route := range table.Routes {
			if route.Path.Type == routing.PathStream || route.Path.Type == routing.PathPassthrough {
				continue
			}
			for _, backend := range route.Backends {
				portsWithHTTPRoutes[table.Backends[backend.Name].Service] = true
			}
		}
	}

	slicesByService := endpoints.NewIndex(r.objects.EndpointSlices)
	isDNSName := func(endpoint endpoints.Endpoint) bool { return endpoint.Name != "" }
	var findings []Finding
	for _, service := range r.objects.Services {
		for _, port := range service.Spec.Ports {
			key := endpoints.PortOf(service, port)
			// A DNS name that does not resolve gets its own finding.
			if !emptyPorts[key] || slices.ContainsFunc(slicesByService.List(service, port), isDNSName) {
				continue
			}
			why, level := whyEmpty(service, port, slicesByService[nameOf(service)], portsWithHTTPRoutes[key])
			findings = append(findings, r.objectFinding(objectref.Of(objectref.Service, service), why, level))
		}
	}
	return findings
}

// whyEmpty explains why a Service's port has no endpoint. It is a problem if the Service's EndpointSlices give their
// ports other names. Otherwise no ready endpoint is listed, which may be intended and is only a notice.
func whyEmpty(
	service *corev1.Service, port corev1.ServicePort, endpointSlices []*discoveryv1.EndpointSlice, hasHTTPRoute bool,
) (*fault.Fault, severity) {
	var quotedNames []string
	for _, slice := range endpointSlices {
		for _, slicePort := range slice.Ports {
			quotedNames = append(quotedNames, strconv.Quote(*slicePort.Name))
		}
	}
	if len(quotedNames) > 0 && !slices.Contains(quotedNames, strconv.Quote(port.Name)) {
		names := joinFirst(quotedNames, " ")
		why := fault.Errorf("port %d is named %q, but the ports of the Service's EndpointSlices are named [%s]", port.Port, port.Name, names).
			WithRemedy("give both ports the same name")
		return why, asProblem
	}
	effect := "its clients are refused"
	if hasHTTPRoute {
		effect = "its routes answer 503"
	}
	why := fault.Errorf("%s port %d has no ready endpoint in these files, so %s", port.Protocol, port.Port, effect).
		WithRemedy("list an endpoint in an EndpointSlice labelled %s: %s", discoveryv1.LabelServiceName, service.Name)
	return why, asNotice
}
