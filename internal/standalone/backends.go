package standalone

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// emptyBackends names the Services that a route or a listener uses and that have no endpoint.
// On a cluster that passes when pods start; here only an edit can end it.
func (r *resolution) emptyBackends() []Finding {
	empty := map[string]bool{}
	for _, table := range r.Routes.Tables {
		for name, backend := range table.Backends {
			empty[name] = len(backend.Endpoints) == 0 && backend.External == nil
		}
	}
	portNames := map[types.NamespacedName][]string{}
	// A name that does not resolve is reported as that.
	byName := map[types.NamespacedName]bool{}
	for _, slice := range manifest.All[*discoveryv1.EndpointSlice](r.set) {
		service := types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		byName[service] = byName[service] || slice.AddressType == discoveryv1.AddressTypeFQDN && len(slice.Endpoints) > 0
		for _, port := range slice.Ports {
			portNames[service] = append(portNames[service], *port.Name)
		}
	}
	var findings []Finding
	for _, service := range manifest.All[*corev1.Service](r.set) {
		name := types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
		for _, port := range service.Spec.Ports {
			backend, effect := fmt.Sprintf("%s:%d", name, port.Port), "its routes answer 503"
			if port.Protocol != corev1.ProtocolTCP || !empty[backend] {
				backend, effect = backend+"/"+string(port.Protocol), "its clients are turned away"
			}
			if !empty[backend] {
				continue
			}
			finding := manifest.Finding{At: r.at("Service", name), Notice: true, Message: fmt.Sprintf(
				"%s port %d has no ready endpoint in these files, so %s; list one in an EndpointSlice labelled %s: %s",
				port.Protocol, port.Port, effect, discoveryv1.LabelServiceName, service.Name)}
			if offered := portNames[name]; len(offered) > 0 && !slices.Contains(offered, port.Name) {
				finding.Notice = false
				finding.Message = fmt.Sprintf("port %d is named %q, and its EndpointSlices have only %q; give both ports the same name", port.Port, port.Name, offered)
			} else if byName[name] && len(offered) > 0 {
				continue
			}
			findings = append(findings, Finding{Finding: finding, Subject: "Service " + name.String()})
		}
	}
	return findings
}
