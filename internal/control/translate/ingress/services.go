package ingress

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/routing"
)

// serviceIndex resolves backends, each once however many routes of a group use it.
type serviceIndex struct {
	*reads
	services     map[types.NamespacedName]*corev1.Service
	slices       endpoints.Index
	outOfTouch   map[string]bool
	secrets      *secretIndex
	backends     map[string]namedBackend
	addresses    *addressIndex
	grants       *grantIndex
	oneNamespace bool
	observer     func(Call)
}

// traffic is what a backend is asked to carry. Each needs other settings, so its value ends the backend's name.
type traffic string

const (
	requests   traffic = ""
	tcpStreams traffic = "/TCP"
	udpStreams traffic = "/UDP"
)

func streams(udp bool) traffic {
	if udp {
		return udpStreams
	}
	return tcpStreams
}

func (t traffic) protocol() corev1.Protocol {
	if t == udpStreams {
		return corev1.ProtocolUDP
	}
	return corev1.ProtocolTCP
}

// namedBackend has no name if its problems keep it from being used.
type namedBackend struct {
	name           string
	backend        routing.Backend
	problems       []*fault.Fault
	service        *corev1.Service
	port, nodePort uint16
	// origin is set even if the backend is unusable, since other endpoints may mend it. It is zero for an ExternalName Service.
	origin routing.ServicePort
	// caller is set for a URL whose host the proxy resolves; see routing.ExternalName.
	caller string
}

// unusable takes the last problem for the cause, unless one says that it is.
func unusable(problems ...*fault.Fault) namedBackend {
	if !slices.ContainsFunc(problems, func(p *fault.Fault) bool { return p.Closes }) {
		problems[len(problems)-1] = problems[len(problems)-1].Closing()
	}
	return namedBackend{problems: problems}
}

func (x *serviceIndex) find(name types.NamespacedName) *corev1.Service {
	x.note(onService, name)
	return x.services[name]
}

func (x *serviceIndex) resolve(namespace string, backend networkingv1.IngressBackend, carried traffic, allowExternalName bool) namedBackend {
	service, problem := x.findService(namespace, backend)
	if problem != nil {
		return unusable(problem)
	}
	if isExternal(service) && !allowExternalName {
		return unusable(fault.New(ReasonExternalNameNotAllowed, "Service %s is of type ExternalName, which the claim's class does not allow", nameOf(service)).
			WithRemedy("use a Service with a selector or with EndpointSlices, or ask an admin to set allowExternalName on the class"))
	}
	port, problem := findPort(service, backend.Service.Port, carried.protocol())
	if problem != nil {
		return unusable(problem)
	}
	name := fmt.Sprintf("%s:%d%s", nameOf(service), port.Port, carried)
	if _, known := x.backends[name]; !known {
		built := x.build(name, service, port, carried)
		if !isExternal(service) {
			built.origin = endpoints.PortOf(service, port)
		}
		x.backends[name] = built
	}
	return x.backends[name]
}

func (x *serviceIndex) findService(namespace string, backend networkingv1.IngressBackend) (*corev1.Service, *fault.Fault) {
	if resource := backend.Resource; resource != nil {
		return nil, fault.New(ReasonUnsupportedBackend, "the backend of kind %.64q named %.253q is a resource, which Berth does not serve",
			resource.Kind, resource.Name).WithRemedy("name a Service instead")
	}
	if backend.Service == nil || backend.Service.Name == "" {
		return nil, fault.New(ReasonInvalidBackend, "a backend names no Service").WithRemedy("set its service.name and service.port")
	}
	service := x.find(types.NamespacedName{Namespace: namespace, Name: backend.Service.Name})
	if service == nil {
		return nil, fault.New(ReasonServiceNotFound, "Service %.253q does not exist in namespace %s", backend.Service.Name, namespace).
			WithRemedy("create it or correct the backend's name")
	}
	return service, nil
}

func (x *serviceIndex) build(name string, service *corev1.Service, port corev1.ServicePort, carried traffic) namedBackend {
	backend, settings := readBackend(service, port, carried, x.secrets)
	problems := about("Service "+nameOf(service).String(), settings.problems)
	if settings.closed {
		return unusable(problems...)
	}
	backend.Service = endpoints.PortOf(service, port)
	var onAdminPort bool
	if isExternal(service) {
		host, valid := dnsName(service.Spec.ExternalName)
		if !valid {
			problem := fault.New(ReasonInvalidBackend, "Service %s has the externalName %.300q, which is not a DNS name",
				nameOf(service), service.Spec.ExternalName).WithRemedy("write it like api.example.com, with no scheme or port")
			return unusable(append(problems, problem)...)
		}
		name := routing.ExternalName{Host: host, Port: uint16(port.Port), Caller: service.Namespace, UDP: carried == udpStreams}
		call := externalCall(service, name)
		if refusal := x.checkHost(call); refusal != nil {
			return unusable(append(problems, fault.New(refusal.Reason, "Service %s: %w", nameOf(service), refusal))...)
		}
		onAdminPort = isAdminPort(port.Port, port.Protocol)
		if !onAdminPort {
			backend.External, call.LookedUp = &name, true
			x.observe(call)
			x.observeExternalTLS(service, backend)
		}
	} else {
		var refusal *fault.Fault
		backend.Endpoints, onAdminPort = x.endpoints(service, port)
		backend.FromSlices = true
		backend.Endpoints, refusal = x.allowedEndpoints(service, backend.Endpoints, carried == udpStreams)
		if refusal != nil && len(backend.Endpoints) == 0 {
			return unusable(append(problems, refusal)...)
		}
		if refusal != nil {
			problems = append(problems, refusal)
		}
	}
	if onAdminPort {
		problems = append(problems, fault.New(ReasonAdminPort, "Service %s has endpoints on port %d, which are left out since that is the proxies' admin port",
			nameOf(service), routing.AdminPort).WithRemedy("serve them on another port"))
	}
	return namedBackend{name: name, backend: backend, problems: problems, service: service, port: uint16(port.Port), nodePort: uint16(port.NodePort)}
}

func isExternal(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeExternalName
}

func dnsName(written string) (name string, valid bool) {
	name = strings.TrimSuffix(strings.ToLower(written), ".")
	return name, len(validation.IsDNS1123Subdomain(name)) == 0
}

func findPort(service *corev1.Service, want networkingv1.ServiceBackendPort, protocol corev1.Protocol) (corev1.ServicePort, *fault.Fault) {
	if (want.Name == "") == (want.Number == 0) {
		return corev1.ServicePort{}, fault.New(ReasonInvalidBackend, "the backend for Service %s must have exactly one of port.name and port.number",
			nameOf(service)).WithRemedy("the Service has %s", listPorts(service))
	}
	for _, port := range service.Spec.Ports {
		if orTCP(port.Protocol) == protocol && (want.Name != "" && port.Name == want.Name || want.Name == "" && port.Port == want.Number) {
			return port, nil
		}
	}
	// An ExternalName Service is only an alias, and need list no ports.
	if isExternal(service) && len(service.Spec.Ports) == 0 && want.Number > 0 && want.Number <= math.MaxUint16 {
		return corev1.ServicePort{Port: want.Number, Protocol: protocol}, nil
	}
	wanted := strconv.Itoa(int(want.Number))
	if want.Name != "" {
		wanted = fmt.Sprintf("%.64q", want.Name)
	}
	return corev1.ServicePort{}, fault.New(ReasonServicePortNotFound, "Service %s has no %s port %s (it has %s)",
		nameOf(service), protocol, wanted, listPorts(service)).WithRemedy("correct the backend's port or add it to the Service")
}

func listPorts(service *corev1.Service) string {
	const most = 16
	var ports []string
	for i, port := range service.Spec.Ports {
		if i == most {
			ports = append(ports, fmt.Sprintf("and %d more", len(service.Spec.Ports)-most))
			break
		}
		ports = append(ports, strings.TrimSpace(fmt.Sprintf("%s %d/%s", port.Name, port.Port, orTCP(port.Protocol))))
	}
	return cmp.Or(strings.Join(ports, ", "), "no ports")
}

func orTCP(protocol corev1.Protocol) corev1.Protocol { return cmp.Or(protocol, corev1.ProtocolTCP) }
