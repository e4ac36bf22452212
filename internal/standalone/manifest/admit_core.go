package manifest

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Of these kinds, only the fields that decide where traffic goes are defaulted and checked.

func (d *decoder) admitService(spec *corev1.ServiceSpec) {
	spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
	d.oneOf("spec.type", string(spec.Type), "ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
	if spec.Type == corev1.ServiceTypeExternalName {
		d.subdomain("spec.externalName", strings.TrimSuffix(spec.ExternalName, "."))
	}
	names, sockets := sets.New[string](), sets.New[string]()
	for i := range spec.Ports {
		at, port := index("spec.ports", i), &spec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		if port.Name == "" && len(spec.Ports) > 1 {
			d.fail(at+".name", "is required where a Service has several ports", "add it")
		} else {
			d.namedPort(at, port.Name, port.Protocol, names)
		}
		if port.Port == 0 {
			d.fail(at+".port", "is required", "add a number from 1 to 65535")
		} else {
			d.portNumber(at+".port", port.Port)
			d.distinct(at+".port", fmt.Sprintf("%d/%s", port.Port, port.Protocol), sockets)
		}
		switch target := port.TargetPort; {
		case target.StrVal != "":
			d.portName(at+".targetPort", target.StrVal)
		case target.IntVal != 0:
			d.portNumber(at+".targetPort", target.IntVal)
		default:
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
}

// admitEndpointSlice allows loopback addresses, which an API server refuses: here the proxy is on the same host.
func (d *decoder) admitEndpointSlice(slice *discoveryv1.EndpointSlice) {
	if slice.AddressType == "" {
		d.fail("addressType", "is required", "add addressType: IPv4, or IPv6")
		return
	}
	d.oneOf("addressType", string(slice.AddressType), "IPv4", "IPv6", "FQDN")
	if slice.Labels[discoveryv1.LabelServiceName] == "" {
		d.notice("metadata.labels", "no Service uses this slice", "add the label "+discoveryv1.LabelServiceName+" with the Service's name")
	}
	for i, endpoint := range slice.Endpoints {
		at := index("endpoints", i) + ".addresses"
		if count := len(endpoint.Addresses); count < 1 || count > 100 {
			d.fail(at, fmt.Sprintf("has %d entries", count), "give 1 to 100")
		}
		for j, address := range endpoint.Addresses {
			d.endpointAddress(index(at, j), address, slice.AddressType)
		}
	}
	names := sets.New[string]()
	for i := range slice.Ports {
		at, port := index("ports", i), &slice.Ports[i]
		port.Name = cmp.Or(port.Name, new(""))
		port.Protocol = cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
		d.namedPort(at, *port.Name, *port.Protocol, names)
		if port.Port != nil {
			d.portNumber(at+".port", *port.Port)
		}
	}
}

func (d *decoder) endpointAddress(path, text string, addressType discoveryv1.AddressType) {
	switch addressType {
	case discoveryv1.AddressTypeFQDN:
		if len(validation.IsDNS1123Subdomain(strings.TrimSuffix(text, "."))) > 0 {
			d.refuseValue(path, text, "not a DNS name", "write one such as cp1.example.com, in lower case, and its port under ports")
		}
	case discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6:
		address, err := netip.ParseAddr(text)
		if err != nil || address.Zone() != "" || address.Is4In6() || address.Is6() != (addressType == discoveryv1.AddressTypeIPv6) {
			d.refuseValue(path, text, fmt.Sprintf("not an %s address", addressType), "write the bare address, and its port under ports")
		}
	}
}

// namedPort checks what the ports of a Service and of an EndpointSlice have in common.
func (d *decoder) namedPort(at, name string, protocol corev1.Protocol, names sets.Set[string]) {
	if name != "" {
		d.label(at+".name", name)
	}
	d.distinct(at+".name", name, names)
	d.oneOf(at+".protocol", string(protocol), "TCP", "UDP", "SCTP")
}

func (d *decoder) distinct(path, value string, seen sets.Set[string]) {
	if seen.Has(value) {
		d.refuseValue(path, value, "is listed twice", "remove or change one")
	}
	seen.Insert(value)
}

func (d *decoder) portNumber(path string, port int32) {
	if len(validation.IsValidPortNum(int(port))) > 0 {
		d.fail(path, fmt.Sprintf("%d is out of range", port), "write a number from 1 to 65535")
	}
}

func (d *decoder) portName(path, name string) {
	if len(validation.IsValidPortName(name)) > 0 {
		d.refuseValue(path, name, "not a port's name", "use at most 15 lower-case letters, digits and dashes, or write a number with no quotes")
	}
}

func admitSecret(secret *corev1.Secret) {
	secret.Type = cmp.Or(secret.Type, corev1.SecretTypeOpaque)
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for key, value := range secret.StringData {
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
}
