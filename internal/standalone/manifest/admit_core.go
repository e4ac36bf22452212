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

// This file defaults and validates Services, EndpointSlices and Secrets.
// It covers only the fields that decide where traffic goes.

func (d *decoder) admitService(spec *corev1.ServiceSpec) {
	spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
	d.checkOneOf("spec.type", string(spec.Type), "ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
	if spec.Type == corev1.ServiceTypeExternalName {
		d.checkSubdomain("spec.externalName", strings.TrimSuffix(spec.ExternalName, "."))
	}
	names := sets.New[string]()
	numbersWithProtocol := sets.New[string]()
	for i := range spec.Ports {
		fieldPath := indexPath("spec.ports", i)
		port := &spec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		if port.Name == "" && len(spec.Ports) > 1 {
			d.refuseField(fieldPath+".name", "is required where a Service has several ports", "add it")
		} else {
			d.checkPortNameAndProtocol(fieldPath, port.Name, port.Protocol, names)
		}
		if port.Port == 0 {
			d.refuseField(fieldPath+".port", "is required", "add a number from 1 to 65535")
		} else {
			d.checkPortNumber(fieldPath+".port", port.Port)
			d.checkUnique(fieldPath+".port", fmt.Sprintf("%d/%s", port.Port, port.Protocol), numbersWithProtocol)
		}
		switch target := port.TargetPort; {
		case target.StrVal != "":
			d.checkPortName(fieldPath+".targetPort", target.StrVal)
		case target.IntVal != 0:
			d.checkPortNumber(fieldPath+".targetPort", target.IntVal)
		default:
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
}

// admitEndpointSlice defaults and validates an EndpointSlice. Unlike an API server, it allows loopback addresses,
// because a backend may run on the same host as `berth run`.
func (d *decoder) admitEndpointSlice(slice *discoveryv1.EndpointSlice) {
	if slice.AddressType == "" {
		d.refuseField("addressType", "is required", "add addressType: IPv4, or IPv6")
		return
	}
	d.checkOneOf("addressType", string(slice.AddressType), "IPv4", "IPv6", "FQDN")
	if slice.Labels[discoveryv1.LabelServiceName] == "" {
		d.notice("metadata.labels", "no Service uses this EndpointSlice",
			"add the label "+discoveryv1.LabelServiceName+" with the Service's name")
	}
	for i, endpoint := range slice.Endpoints {
		fieldPath := indexPath("endpoints", i) + ".addresses"
		if count := len(endpoint.Addresses); count < 1 || count > 100 { // These are Kubernetes' limits.
			d.refuseField(fieldPath, fmt.Sprintf("has %d entries", count), "give 1 to 100")
		}
		for j, address := range endpoint.Addresses {
			d.checkEndpointAddress(indexPath(fieldPath, j), address, slice.AddressType)
		}
	}
	names := sets.New[string]()
	for i := range slice.Ports {
		fieldPath := indexPath("ports", i)
		port := &slice.Ports[i]
		port.Name = cmp.Or(port.Name, new(""))
		port.Protocol = cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
		d.checkPortNameAndProtocol(fieldPath, *port.Name, *port.Protocol, names)
		if port.Port != nil {
			d.checkPortNumber(fieldPath+".port", *port.Port)
		}
	}
}

// checkEndpointAddress refuses an address that does not match its slice's addressType.
func (d *decoder) checkEndpointAddress(path, text string, addressType discoveryv1.AddressType) {
	switch addressType {
	case discoveryv1.AddressTypeFQDN:
		if len(validation.IsDNS1123Subdomain(strings.TrimSuffix(text, "."))) > 0 {
			d.refuseValue(path, text, "not a DNS name", "write one such as cp1.example.com, in lower case, and its port under ports")
		}
	case discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6:
		address, err := netip.ParseAddr(text)
		isPlainAddress := err == nil && address.Zone() == "" && !address.Is4In6()
		wantsIPv6 := addressType == discoveryv1.AddressTypeIPv6
		if !isPlainAddress || address.Is6() != wantsIPv6 {
			d.refuseValue(path, text, fmt.Sprintf("not an %s address", addressType), "write only the IP address here, and put the port under ports")
		}
	}
}

// checkPortNameAndProtocol checks one port of a Service or an EndpointSlice. The set has the names of the earlier ports.
func (d *decoder) checkPortNameAndProtocol(fieldPath, name string, protocol corev1.Protocol, names sets.Set[string]) {
	if name != "" {
		d.checkDNSLabel(fieldPath+".name", name)
	}
	d.checkUnique(fieldPath+".name", name, names)
	d.checkOneOf(fieldPath+".protocol", string(protocol), "TCP", "UDP", "SCTP")
}

// checkUnique refuses a value that is already in the set, and then adds the value to the set.
func (d *decoder) checkUnique(path, value string, seen sets.Set[string]) {
	if seen.Has(value) {
		d.refuseValue(path, value, "is listed twice", "remove or change one")
	}
	seen.Insert(value)
}

func (d *decoder) checkPortNumber(path string, port int32) {
	if len(validation.IsValidPortNum(int(port))) > 0 {
		d.refuseField(path, fmt.Sprintf("%d is out of range", port), "write a number from 1 to 65535")
	}
}

func (d *decoder) checkPortName(path, name string) {
	if len(validation.IsValidPortName(name)) > 0 {
		d.refuseValue(path, name, "not a port's name",
			"use at most 15 lower-case letters, digits and dashes, or write a number with no quotes")
	}
}

// admitSecret defaults a Secret's type and moves its stringData into its data, as an API server does.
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
