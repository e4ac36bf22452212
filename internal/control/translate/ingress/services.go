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
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/routing"
)

// This file makes a backend of a Service's port. backends.go reads the backend's settings, and endpoints.go finds its
// endpoints. calls.go checks that the namespace may call them, which means make a proxy connect to them.

// serviceIndex turns the ports of Services into backends, and checks what each namespace may call.
type serviceIndex struct {
	*readRecorder
	services  map[types.NamespacedName]*corev1.Service
	slices    endpoints.Index
	secrets   *secretIndex
	addresses *addressIndex
	grants    *grantIndex
	// backends caches backends by name, so that each is built once however many routes of a group use it.
	backends map[string]namedBackend

	// These fields are copies of the Input's UnreachableNodes, OneNamespace and Observe.
	unreachableNodes map[string]bool
	oneNamespace     bool
	observer         func(Call)
}

// trafficKind is the kind of traffic that a backend carries.
// Each kind needs different settings, and so a separate backend. The value is the suffix of that backend's name.
type trafficKind string

const (
	httpTraffic trafficKind = ""
	tcpTraffic  trafficKind = "/TCP"
	udpTraffic  trafficKind = "/UDP"
)

func streamTraffic(udp bool) trafficKind {
	if udp {
		return udpTraffic
	}
	return tcpTraffic
}

// protocol returns the protocol that a Service's port must have to carry this kind of traffic.
func (k trafficKind) protocol() corev1.Protocol {
	if k == udpTraffic {
		return corev1.ProtocolUDP
	}
	return corev1.ProtocolTCP
}

// namedBackend is the result of resolving a backend. It has the backend, its name in the route table, and its faults.
type namedBackend struct {
	// name is empty if the backend cannot be used.
	name     string
	backend  routing.Backend
	problems []*fault.Fault
	// service is nil for a URL's backend, unless the URL names a Service of the caller's own namespace.
	service        *corev1.Service
	port, nodePort uint16
	// servicePort identifies the port whose endpoints the backend depends on. It is zero for an ExternalName Service.
	// It is set even if the backend cannot be used, because new endpoints may make the backend usable.
	servicePort routing.ServicePort
	// caller is set for a URL whose host the proxy looks up in DNS. It is the namespace whose grants the proxy then checks.
	caller string
}

func (n namedBackend) isUsable() bool { return n.name != "" }

// unusable returns a backend that cannot be used. If none of its faults is marked as closing the route, the last one is marked.
func unusable(problems ...*fault.Fault) namedBackend {
	if !slices.ContainsFunc(problems, closesRoute) {
		last := len(problems) - 1
		problems[last] = problems[last].Closing()
	}
	return namedBackend{problems: problems}
}

// find returns a Service, or nil if it does not exist.
func (x *serviceIndex) find(name types.NamespacedName) *corev1.Service {
	x.recordRead(onService, name)
	return x.services[name]
}

// resolve returns the backend for the Service port that a reference names. The backend's endpoints are the Service's pods.
func (x *serviceIndex) resolve(namespace string, ref networkingv1.IngressBackend, kind trafficKind, allowExternalName bool) namedBackend {
	service, problem := x.findService(namespace, ref, kind)
	if problem != nil {
		return unusable(problem)
	}
	if isExternalName(service) && !allowExternalName {
		return unusable(fault.New(ReasonExternalNameNotAllowed,
			"Service %s is of type ExternalName, which the claim's class does not allow", nameOf(service)).
			WithRemedy("use a Service with a selector or with EndpointSlices, or ask an admin to set allowExternalName on the class"))
	}
	port, problem := findPort(service, ref.Service.Port, kind.protocol())
	if problem != nil {
		return unusable(problem)
	}
	name := fmt.Sprintf("%s:%d%s", nameOf(service), port.Port, kind)
	if _, known := x.backends[name]; !known {
		built := x.buildBackend(name, service, port, kind)
		if !isExternalName(service) {
			built.servicePort = endpoints.PortOf(service, port)
		}
		x.backends[name] = built
	}
	return x.backends[name]
}

// findService returns the Service that a reference names, or a fault if it names none that exists.
func (x *serviceIndex) findService(namespace string, ref networkingv1.IngressBackend, kind trafficKind) (*corev1.Service, *fault.Fault) {
	if resource := ref.Resource; resource != nil {
		return nil, fault.New(ReasonUnsupportedBackend, "the backend of kind %.64q named %.253q is a resource, which Berth does not serve",
			resource.Kind, resource.Name).WithRemedy("name a Service instead")
	}
	if ref.Service == nil || ref.Service.Name == "" {
		return nil, fault.New(ReasonInvalidBackend, "a backend names no Service").WithRemedy("set its service.name and service.port")
	}
	name := types.NamespacedName{Namespace: namespace, Name: ref.Service.Name}
	service := x.find(name)
	if service == nil && x.secrets.assumptions.covers(objectref.Service, name) {
		// The assumed Service has just the port that the reference names. A named port gets an arbitrary number.
		port := corev1.ServicePort{Name: ref.Service.Port.Name, Port: cmp.Or(ref.Service.Port.Number, 80), Protocol: kind.protocol()}
		service = &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{port}}}
		service.Namespace, service.Name = name.Namespace, name.Name
	}
	if service == nil {
		return nil, fault.New(ReasonServiceNotFound, "Service %.253q does not exist in namespace %s", ref.Service.Name, namespace).
			WithRemedy("create it or correct the backend's name")
	}
	return service, nil
}

// buildBackend builds the backend for a Service's port from the Service's annotations, and from its endpoints or its external name.
func (x *serviceIndex) buildBackend(name string, service *corev1.Service, port corev1.ServicePort, kind trafficKind) namedBackend {
	backend, reader := readBackendSettings(service, port, kind, x.secrets)
	problems := prependSubject("Service "+nameOf(service).String(), reader.problems)
	if reader.closed {
		return unusable(problems...)
	}
	backend.Service = endpoints.PortOf(service, port)
	var onAdminPort bool
	if isExternalName(service) {
		external, problem := x.checkExternalName(service, port, kind)
		if problem != nil {
			return unusable(append(problems, problem)...)
		}
		onAdminPort = isAdminPort(port.Port, port.Protocol)
		if !onAdminPort {
			backend.External = &external
			call := externalNameCall(service, external)
			call.LookedUp = true
			x.observe(call)
			x.observeIfVerifiedByDefault(service, backend)
		}
	} else {
		var refusal *fault.Fault
		backend.FromSlices = true
		backend.Endpoints, onAdminPort = x.endpointsOf(service, port)
		backend.Endpoints, refusal = x.allowedEndpoints(service, backend.Endpoints, kind == udpTraffic)
		if refusal != nil {
			problems = append(problems, refusal)
			if len(backend.Endpoints) == 0 {
				return unusable(problems...)
			}
		}
	}
	if onAdminPort {
		problems = append(problems, fault.New(ReasonAdminPort,
			"Service %s has endpoints on port %d, which are left out since that is the proxies' admin port",
			nameOf(service), routing.AdminPort).WithRemedy("serve them on another port"))
	}
	return namedBackend{
		name:     name,
		backend:  backend,
		problems: problems,
		service:  service,
		port:     uint16(port.Port),
		nodePort: uint16(port.NodePort),
	}
}

// checkExternalName returns where an ExternalName Service leads, or a fault if the name is invalid or may not be called.
func (x *serviceIndex) checkExternalName(
	service *corev1.Service, port corev1.ServicePort, kind trafficKind,
) (routing.ExternalName, *fault.Fault) {
	host, valid := parseDNSName(service.Spec.ExternalName)
	if !valid {
		return routing.ExternalName{}, fault.New(ReasonInvalidBackend, "Service %s has the externalName %.300q, which is not a DNS name",
			nameOf(service), service.Spec.ExternalName).WithRemedy("write it like api.example.com, with no scheme or port")
	}
	external := routing.ExternalName{Host: host, Port: uint16(port.Port), Caller: service.Namespace, UDP: kind == udpTraffic}
	if refusal := x.checkCall(externalNameCall(service, external)); refusal != nil {
		return routing.ExternalName{}, fault.New(refusal.Reason, "Service %s: %w", nameOf(service), refusal)
	}
	return external, nil
}

func isExternalName(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeExternalName
}

// parseDNSName returns a name in lower case and without a final dot. Unlike parseHost, it does not accept a wildcard.
func parseDNSName(written string) (name string, valid bool) {
	name = strings.TrimSuffix(strings.ToLower(written), ".")
	return name, len(validation.IsDNS1123Subdomain(name)) == 0
}

// findPort returns the Service's port that has the protocol, and the wanted name or number.
func findPort(service *corev1.Service, want networkingv1.ServiceBackendPort, protocol corev1.Protocol) (corev1.ServicePort, *fault.Fault) {
	byName, byNumber := want.Name != "", want.Number != 0
	if byName == byNumber {
		return corev1.ServicePort{}, fault.New(ReasonInvalidBackend,
			"the backend for Service %s must have exactly one of port.name and port.number", nameOf(service)).
			WithRemedy("set only one of the fields (the Service has %s)", describePorts(service))
	}
	for _, port := range service.Spec.Ports {
		matches := byName && port.Name == want.Name || byNumber && port.Port == want.Number
		if matches && protocolOrTCP(port.Protocol) == protocol {
			return port, nil
		}
	}
	// An ExternalName Service is only a DNS alias, and need not list any ports.
	if isExternalName(service) && len(service.Spec.Ports) == 0 && want.Number > 0 && want.Number <= math.MaxUint16 {
		return corev1.ServicePort{Port: want.Number, Protocol: protocol}, nil
	}
	wanted := strconv.Itoa(int(want.Number))
	if byName {
		wanted = fmt.Sprintf("%.64q", want.Name)
	}
	return corev1.ServicePort{}, fault.New(ReasonServicePortNotFound, "Service %s has no %s port %s (it has %s)",
		nameOf(service), protocol, wanted, describePorts(service)).WithRemedy("correct the backend's port or add it to the Service")
}

// describePorts lists a Service's ports for a message.
func describePorts(service *corev1.Service) string {
	const maxListed = 16
	var ports []string
	for i, port := range service.Spec.Ports {
		if i == maxListed {
			ports = append(ports, fmt.Sprintf("and %d more", len(service.Spec.Ports)-maxListed))
			break
		}
		ports = append(ports, strings.TrimSpace(fmt.Sprintf("%s %d/%s", port.Name, port.Port, protocolOrTCP(port.Protocol))))
	}
	return cmp.Or(strings.Join(ports, ", "), "no ports")
}

// protocolOrTCP applies Kubernetes's default protocol, which a Service from a manifest file may lack.
func protocolOrTCP(protocol corev1.Protocol) corev1.Protocol {
	return cmp.Or(protocol, corev1.ProtocolTCP)
}
