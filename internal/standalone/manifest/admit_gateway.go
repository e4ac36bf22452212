package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

const gatewayAPIVersion = gatewayv1.GroupName + "/v1"

func gatewayKinds() []kind {
	return []kind{
		{gatewayAPIVersion, "GatewayClass", false, reads(admitGatewayAPI[*gatewayv1.GatewayClass])},
		{gatewayAPIVersion, berthv1.KindGateway, true, reads(admitGatewayAPI[*gatewayv1.Gateway])},
		{gatewayAPIVersion, "ListenerSet", true, reads(admitGatewayAPI[*gatewayv1.ListenerSet])},
		{gatewayAPIVersion, "HTTPRoute", true, reads(admitGatewayAPI[*gatewayv1.HTTPRoute])},
		{gatewayAPIVersion, "GRPCRoute", true, reads(admitGatewayAPI[*gatewayv1.GRPCRoute])},
		{gatewayAPIVersion, "TLSRoute", true, reads(admitGatewayAPI[*gatewayv1.TLSRoute])},
		{gatewayAPIVersion, "TCPRoute", true, reads(admitGatewayAPI[*gatewayv1.TCPRoute])},
		{gatewayAPIVersion, "UDPRoute", true, reads(admitGatewayAPI[*gatewayv1.UDPRoute])},
		{gatewayAPIVersion, "ReferenceGrant", true, reads(admitGatewayAPI[*gatewayv1.ReferenceGrant])},
		{gatewayAPIVersion, "BackendTLSPolicy", true, reads(admitGatewayAPI[*gatewayv1.BackendTLSPolicy])},
	}
}

// isOlderVersion is true of the earlier versions of a kind that have the fields of v1.
func isOlderVersion(apiVersion, kind string) bool {
	switch version, inGroup := strings.CutPrefix(apiVersion, gatewayv1.GroupName+"/"); {
	case !inGroup:
	case version == "v1beta1":
		return slices.Contains([]string{"GatewayClass", berthv1.KindGateway, "HTTPRoute", "ReferenceGrant"}, kind)
	case version == "v1alpha2":
		return slices.Contains([]string{"GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute", "ReferenceGrant"}, kind)
	case version == "v1alpha3":
		return kind == "TLSRoute" || kind == "BackendTLSPolicy"
	}
	return false
}

// onceOptional is true of a field that v1 requires and the object's own version does not.
func (d *decoder) onceOptional(path string) bool {
	return path == "spec.hostnames" && strings.HasSuffix(d.kind.apiVersion, "/v1alpha2")
}

func admitGatewayAPI[P metav1.Object](d *decoder, object P) {
	schema, err := d.schemaOf(d.kind.name)
	if err != nil {
		d.fail("spec", "cannot be checked: "+err.Error())
	} else if d.require("spec") {
		d.conform("spec", schema, reflect.ValueOf(object).Elem().FieldByName("Spec"))
	}
}

// gatewayRules stands in for the CRDs' CEL rules. The value has its defaults and meets its schema.
func (d *decoder) gatewayRules(path string, value reflect.Value) {
	switch v := value.Interface().(type) {
	case []gatewayv1.Listener:
		d.gatewayListeners(path, v)
	case []gatewayv1.ListenerEntry:
		var listeners []gatewayv1.Listener
		for _, entry := range v {
			listeners = append(listeners, gatewayv1.Listener(entry))
		}
		d.gatewayListeners(path, listeners)
	case []gatewayv1.GatewaySpecAddress:
		d.gatewayAddresses(path, v)
	case gatewayv1.GatewayInfrastructure:
		qualifiedKeys(d, path+".labels", v.Labels)
		qualifiedKeys(d, path+".annotations", v.Annotations)
	case gatewayv1.BackendTLSPolicySpec:
		var targets []section
		for _, ref := range v.TargetRefs {
			targets = append(targets, section{fmt.Sprint(ref.Group, "/", ref.Kind, "/", ref.Name), string(ref.Name), orZero(ref.SectionName)})
		}
		d.sections(path+".targetRefs", targets)
		if (len(v.Validation.CACertificateRefs) > 0) == (v.Validation.WellKnownCACertificates != nil) {
			d.fail(path+".validation", "set exactly one of caCertificateRefs and wellKnownCACertificates")
		}
	case gatewayv1.SubjectAltName:
		d.union(path, string(v.Type), map[string]string{"Hostname": "hostname", "URI": "uri"})
	default:
		d.routeRules(path, value)
	}
}

func orZero[T any](pointer *T) T { return *cmp.Or(pointer, new(T)) }

func (d *decoder) gatewayListeners(path string, listeners []gatewayv1.Listener) {
	first := map[string]gatewayv1.SectionName{}
	for i, l := range listeners {
		at, mode := index(path, i), orZero(orZero(l.TLS).Mode)
		stream := l.Protocol == gatewayv1.TCPProtocolType || l.Protocol == gatewayv1.UDPProtocolType
		switch {
		case l.TLS != nil && (stream || l.Protocol == gatewayv1.HTTPProtocolType):
			d.fail(at+".tls", fmt.Sprintf("protocol %s takes no tls; remove it, or use protocol HTTPS or TLS", l.Protocol))
		case l.TLS == nil && l.Protocol == gatewayv1.TLSProtocolType:
			d.fail(at+".tls", "is required for protocol TLS; add tls: {mode: Passthrough}, or mode Terminate with certificateRefs")
		case mode == gatewayv1.TLSModePassthrough && l.Protocol == gatewayv1.HTTPSProtocolType:
			d.fail(at+".tls.mode", "protocol HTTPS cannot pass TLS through; use mode Terminate, or protocol TLS")
		case mode == gatewayv1.TLSModeTerminate && len(l.TLS.CertificateRefs)+len(l.TLS.Options) == 0:
			d.fail(at+".tls.certificateRefs", "is required for mode Terminate; name a Secret")
		}
		if stream && l.Hostname != nil {
			d.refuseValue(at+".hostname", string(*l.Hostname), fmt.Sprintf("protocol %s carries no host name; remove it", l.Protocol))
		}
		key := fmt.Sprint(l.Port, " ", l.Protocol, " ", orZero(l.Hostname))
		if other, taken := first[key]; taken {
			d.fail(at, fmt.Sprintf("has the port, protocol and hostname of listener %s; change one of them, or remove it", other))
		} else {
			first[key] = l.Name
		}
	}
}

func (d *decoder) gatewayAddresses(path string, addresses []gatewayv1.GatewaySpecAddress) {
	seen := map[string]bool{}
	for i, address := range addresses {
		at, kind := index(path, i)+".value", orZero(address.Type)
		switch {
		case !d.has(at) || kind != gatewayv1.IPAddressType && kind != gatewayv1.HostnameAddressType:
			continue
		case seen[address.Value]:
			d.refuseValue(at, address.Value, "is listed twice; remove one")
		case kind == gatewayv1.HostnameAddressType:
			d.host(at, address.Value)
		case !isIP(address.Value):
			d.refuseValue(at, address.Value, "not an IP address; write the bare address, with no port or prefix length")
		}
		seen[address.Value] = true
	}
}

func qualifiedKeys[K ~string, V any](d *decoder, path string, values map[K]V) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if len(validation.IsQualifiedName(string(key))) > 0 {
			d.refuseValue(keyed(path, string(key)), string(key), "not a valid key; write one such as example.com/name")
		}
	}
}

// union checks that of the fields, which are listed by type, only the type's own is set.
func (d *decoder) union(path, chosen string, fields map[string]string) {
	for _, kind := range slices.Sorted(maps.Keys(fields)) {
		if at := path + "." + fields[kind]; kind == chosen && !d.has(at) {
			d.fail(at, "is required for type "+chosen+"; add it")
		} else if kind != chosen && d.has(at) {
			d.fail(at, fmt.Sprintf("belongs to type %s, not %s; remove it, or change the type", kind, chosen))
		}
	}
}

// section is a reference to an object, or to one part of it.
type section struct {
	object, name string
	part         gatewayv1.SectionName
}

func (d *decoder) sections(path string, refs []section) {
	for i, ref := range refs {
		if slices.ContainsFunc(refs[:i], func(other section) bool {
			return other.object == ref.object && (other.part == ref.part || other.part == "" || ref.part == "")
		}) {
			d.refuseValue(index(path, i), ref.name, "is listed twice; remove one, or give each a sectionName of its own")
		}
	}
}
