package manifest

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Of Kubernetes' own kinds, only the fields that decide where traffic goes are defaulted and checked.

func admitIngress(d *decoder, ingress *networkingv1.Ingress) {
	spec := &ingress.Spec
	if len(spec.Rules) == 0 && spec.DefaultBackend == nil {
		d.fail("spec", "has no rules and no defaultBackend; add one, or check their indentation")
	}
	if spec.DefaultBackend != nil {
		d.ingressBackend("spec.defaultBackend", spec.DefaultBackend)
	}
	for i, tls := range spec.TLS {
		for j, host := range tls.Hosts {
			d.host(index(index("spec.tls", i)+".hosts", j), host)
		}
	}
	for i, rule := range spec.Rules {
		at := index("spec.rules", i)
		if isIP(rule.Host) {
			d.refuseValue(at+".host", rule.Host, "is an address, not a host name; leave host out to match every request")
		} else if rule.Host != "" {
			d.host(at+".host", rule.Host)
		}
		if rule.HTTP == nil {
			continue
		}
		if len(rule.HTTP.Paths) == 0 {
			d.fail(at+".http.paths", "is empty; add a path")
		}
		for j, path := range rule.HTTP.Paths {
			d.ingressPath(index(at+".http.paths", j), path)
		}
	}
}

func (d *decoder) ingressPath(at string, path networkingv1.HTTPIngressPath) {
	if path.PathType == nil {
		d.fail(at+".pathType", "is required; add pathType: Prefix, or Exact")
	} else {
		oneOf(d, at+".pathType", *path.PathType, "Exact", "Prefix", "ImplementationSpecific")
		mayBeEmpty := *path.PathType == networkingv1.PathTypeImplementationSpecific
		if !strings.HasPrefix(path.Path, "/") && (path.Path != "" || !mayBeEmpty) {
			d.refuseValue(at+".path", path.Path, "not an absolute path; start it with /")
		}
	}
	d.ingressBackend(at+".backend", &path.Backend)
}

func (d *decoder) ingressBackend(path string, backend *networkingv1.IngressBackend) {
	if (backend.Service == nil) == (backend.Resource == nil) {
		d.fail(path, "needs one Service; write service: {name: NAME, port: {number: 80}}")
	} else if service := backend.Service; service != nil && d.require(path+".service.name") {
		// Generated manifests spell out the half of the port that is unused.
		if service.Port.Name == "" {
			delete(d.fields, path+".service.port.name")
		} else if service.Port.Number == 0 {
			delete(d.fields, path+".service.port.number")
		}
		d.serviceBackend(path+".service", service.Name, service.Port.Name, service.Port.Number)
	}
}

func admitService(d *decoder, service *corev1.Service) {
	spec := &service.Spec
	spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
	oneOf(d, "spec.type", spec.Type, "ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
	var names []string
	for i := range spec.Ports {
		at, port := index("spec.ports", i), &spec.Ports[i]
		d.require(at + ".port")
		d.port(at+".port", &port.Port)
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		oneOf(d, at+".protocol", port.Protocol, "TCP", "UDP", "SCTP")
		if port.TargetPort == intstr.FromInt32(0) || port.TargetPort == intstr.FromString("") {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
		if port.Name != "" {
			names = append(names, port.Name)
		} else if len(spec.Ports) > 1 {
			d.fail(at+".name", "is required where a Service has several ports; add it")
		}
	}
	distinct(d, "spec.ports", names)
}

// admitEndpointSlice allows loopback addresses, which an API server refuses: here the proxy is on the same host.
func admitEndpointSlice(d *decoder, slice *discoveryv1.EndpointSlice) {
	if slice.AddressType == "" {
		d.fail("addressType", "is required; add addressType: IPv4, or IPv6")
		return
	}
	oneOf(d, "addressType", slice.AddressType, "IPv4", "IPv6", "FQDN")
	if slice.Labels[discoveryv1.LabelServiceName] == "" {
		d.notice("metadata.labels", "no Service uses this slice; add the label "+discoveryv1.LabelServiceName+" with the Service's name")
	}
	ipv6 := slice.AddressType == discoveryv1.AddressTypeIPv6
	for i, endpoint := range slice.Endpoints {
		at := index("endpoints", i) + ".addresses"
		d.require(at)
		d.count(at, len(endpoint.Addresses), 1, 100)
		for j, address := range endpoint.Addresses {
			if (ipv6 || slice.AddressType == discoveryv1.AddressTypeIPv4) && (!isIP(address) || strings.Contains(address, ":") != ipv6) {
				d.refuseValue(index(at, j), address, fmt.Sprintf("not an %s address; write the bare address, and its port under ports", slice.AddressType))
			}
			if slice.AddressType == discoveryv1.AddressTypeFQDN && len(validation.IsDNS1123Subdomain(strings.TrimSuffix(address, "."))) > 0 {
				d.refuseValue(index(at, j), address, "not a DNS name; write one such as cp1.example.com, in lower case, and its port under ports")
			}
		}
	}
	var names []string
	for i := range slice.Ports {
		at, port := index("ports", i), &slice.Ports[i]
		port.Name = cmp.Or(port.Name, new(""))
		port.Protocol = cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
		oneOf(d, at+".protocol", *port.Protocol, "TCP", "UDP", "SCTP")
		d.port(at+".port", port.Port)
		names = append(names, *port.Name)
	}
	distinct(d, "ports", names)
}

func admitSecret(_ *decoder, secret *corev1.Secret) {
	secret.Type = cmp.Or(secret.Type, corev1.SecretTypeOpaque)
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for key, value := range secret.StringData {
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
}

func admitNamespace(_ *decoder, namespace *corev1.Namespace) {
	if namespace.Labels == nil {
		namespace.Labels = map[string]string{}
	}
	namespace.Labels[corev1.LabelMetadataName] = namespace.Name
}
