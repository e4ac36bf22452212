package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/routing"
)

// This file repeats the CRDs' schema, whose own validator would bring in most
// of the API server. A test holds it to the markers in api/v1.

func admitClaim(d *decoder, claim *berthv1.LoadBalancerClaim) {
	d.length("spec.className", claim.Spec.ClassName, 0, 253)
	d.length("spec.loadBalancerName", claim.Spec.LoadBalancerName, 0, 253)
	d.addresses("spec.addresses", claim.Spec.Addresses)
	d.settings("spec", &claim.Spec.Settings)
}

func admitClass(d *decoder, class *berthv1.LoadBalancerClass) {
	spec := &class.Spec
	d.provider(spec.Provider, spec.ReclaimPolicy)
	spec.Provider = cmp.Or(spec.Provider, berthv1.ProviderBuiltin)
	spec.ReclaimPolicy = cmp.Or(spec.ReclaimPolicy, berthv1.ReclaimDelete)
	d.engines(spec.Engines)
	d.settings("spec.defaults", &spec.Defaults)
	d.between("spec.limits.claimsPerNamespace", spec.Limits.ClaimsPerNamespace, 0, math.MaxInt32)
	d.between("spec.limits.replicas", spec.Limits.Replicas, 1, math.MaxInt32)
	d.resources("spec.limits.resources", spec.Limits.Resources)
	_, err := plan.ParseDrainTimeout(spec.Limits.DrainTimeout)
	if err != nil && d.has("spec.limits.drainTimeout") {
		d.refuseValue("spec.limits.drainTimeout", spec.Limits.DrainTimeout, err.Error())
	}
	d.count("spec.allowedTolerations", len(spec.AllowedTolerations), 0, 64)
	distinct(d, "spec.allowedExposures", spec.AllowedExposures)
	for i, exposure := range spec.AllowedExposures {
		d.exposure(index("spec.allowedExposures", i), exposure)
	}
	d.length("spec.caSecretName", spec.CASecretName, 0, 253)
	d.namePatterns("spec.allowedCertificateNames", spec.AllowedCertificateNames)
	d.count("spec.ingressClassGrants", len(spec.IngressClassGrants), 0, 64)
	for i := range spec.IngressClassGrants {
		path, grant := index("spec.ingressClassGrants", i), &spec.IngressClassGrants[i]
		if !d.has(path+".name") && !grant.Default {
			d.fail(path, "this grants nothing; set name, or default: true, or both")
		}
		d.length(path+".name", grant.Name, 1, 253)
		d.claimRef(path+".claimRef", &grant.ClaimRef)
	}
	d.hostGrants(spec.HostGrants)
	d.network(spec.Network)
	distinct(d, "spec.addressTypes", spec.AddressTypes)
	for i, kind := range spec.AddressTypes {
		oneOf(d, index("spec.addressTypes", i), kind, "InternalIP", "Hostname", "InternalDNS", "ExternalDNS", "ExternalIP")
	}
	d.length("spec.service.loadBalancerClass", spec.Service.LoadBalancerClass, 0, 317)
	d.count("spec.service.annotations", len(spec.Service.Annotations), 0, 64)
}

func admitPool(d *decoder, pool *berthv1.AddressPool) {
	d.count("spec.addresses", len(pool.Spec.Addresses), 1, 256)
	isRange := regexp.MustCompile(`^[0-9a-fA-F:.]+ *- *[0-9a-fA-F:.]+$`).MatchString
	for i, text := range pool.Spec.Addresses {
		d.length(index("spec.addresses", i), text, 0, 100)
		if !isIP(text) && !isCIDR(text) && !isRange(text) {
			d.refuseValue(index("spec.addresses", i), text, "not an address, CIDR or range; write 192.0.2.10, 192.0.2.64/28 or 192.0.2.100-192.0.2.199")
		}
	}
	d.between("spec.addressesPerNamespace", pool.Spec.AddressesPerNamespace, 0, math.MaxInt32)
	d.network(pool.Spec.Network)
	_, err := plan.ParseKeepReleasedFor(pool.Spec.KeepReleasedFor)
	if err != nil && d.has("spec.keepReleasedFor") {
		d.refuseValue("spec.keepReleasedFor", pool.Spec.KeepReleasedFor, err.Error())
	}
}

func admitLoadBalancer(d *decoder, balancer *berthv1.LoadBalancer) {
	d.addresses("spec.addresses", balancer.Spec.Addresses)
	d.exposure("spec.exposure", balancer.Spec.Exposure)
	d.length("spec.className", balancer.Spec.ClassName, 0, 253)
	d.provider(balancer.Spec.Provider, balancer.Spec.ReclaimPolicy)
	if balancer.Spec.ClaimRef != nil {
		d.claimRef("spec.claimRef", balancer.Spec.ClaimRef)
	}
}

func (d *decoder) provider(provider berthv1.Provider, policy berthv1.ReclaimPolicy) {
	oneOf(d, "spec.provider", provider, "builtin", "nginx", "traefik", "f5", "gcp")
	oneOf(d, "spec.reclaimPolicy", policy, "Delete", "Retain")
}

func (d *decoder) exposure(path string, exposure berthv1.Exposure) {
	oneOf(d, path, exposure, "VirtualIP", "HostNetwork", "NodePort", "ClusterLoadBalancer", "Provider")
}

func (d *decoder) claimRef(path string, ref *berthv1.ClaimRef) {
	oneOf(d, path+".kind", ref.Kind, berthv1.KindLoadBalancerClaim, "Service", "Gateway")
	ref.Kind = cmp.Or(ref.Kind, berthv1.KindLoadBalancerClaim)
	d.length(path+".namespace", ref.Namespace, 1, 63)
	d.length(path+".name", ref.Name, 1, 253)
}

func (d *decoder) network(network *berthv1.Network) {
	if network == nil {
		return
	}
	d.exactlyOne("spec.network", "interface", "cidrs")
	d.length("spec.network.interface", network.Interface, 1, 15)
	d.count("spec.network.cidrs", len(network.CIDRs), 1, 16)
	for i, cidr := range network.CIDRs {
		if !isCIDR(cidr) {
			d.refuseValue(index("spec.network.cidrs", i), cidr, "not a CIDR; write one such as 10.20.0.0/24")
		}
	}
}

func (d *decoder) addresses(path string, addresses berthv1.Addresses) {
	d.count(path, len(addresses), 0, 2)
	for i, text := range addresses {
		if !isIP(text) {
			d.refuseValue(index(path, i), text, "not an IP address; write one such as 192.0.2.10 or 2001:db8::10, with no prefix length")
		}
	}
	if len(addresses) == 2 && strings.Contains(addresses[0], ":") == strings.Contains(addresses[1], ":") {
		d.refuseValue(path, strings.Join(addresses, ", "), "two addresses of one family; give at most one IPv4 and one IPv6 address")
	}
}

func (d *decoder) settings(path string, s *berthv1.Settings) {
	d.exposure(path+".exposure", s.Exposure)
	d.length(path+".poolName", s.PoolName, 0, 253)
	distinct(d, path+".ipFamilies", s.IPFamilies)
	for i, family := range s.IPFamilies {
		oneOf(d, index(path+".ipFamilies", i), family, "IPv4", "IPv6")
	}
	d.between(path+".replicas", s.Replicas, 1, 1000)
	if s.Resources != nil {
		d.resources(path+".resources.requests", s.Resources.Requests)
		d.resources(path+".resources.limits", s.Resources.Limits)
	}
	d.count(path+".nodeSelector", len(s.NodeSelector), 0, 32)
	d.count(path+".annotationDefaults", len(s.AnnotationDefaults), 0, 64)
	d.count(path+".tolerations", len(s.Tolerations), 0, 32)
	d.count(path+".certificateNames", len(s.CertificateNames), 0, 64)
	distinct(d, path+".certificateNames", s.CertificateNames)
	for i, name := range s.CertificateNames {
		d.host(index(path+".certificateNames", i), name)
	}
	if s.DefaultCertificate != nil {
		d.length(path+".defaultCertificate.secretName", s.DefaultCertificate.SecretName, 1, 253)
	}
	d.backend(path+".defaultBackend", s.DefaultBackend)
	oneOf(d, path+".compatibility", s.Compatibility, "IngressNginx")
	d.listeners(path+".listeners", s.Listeners)
	d.count(path+".trustedProxies", len(s.TrustedProxies), 0, 64)
	for i, cidr := range s.TrustedProxies {
		if _, err := routing.ParseNetwork(cidr); err != nil {
			d.refuseValue(index(path+".trustedProxies", i), cidr, err.Error())
		}
	}
	if _, err := plan.ParseDrainTimeout(s.DrainTimeout); err != nil && d.has(path+".drainTimeout") {
		d.refuseValue(path+".drainTimeout", s.DrainTimeout, err.Error())
	}
}

func (d *decoder) namePatterns(path string, patterns []string) {
	const label = `\{namespace\}|[a-z0-9]([-a-z0-9]*[a-z0-9])?`
	isPattern := regexp.MustCompile(`^(\*|` + label + `)(\.(` + label + `))*$`).MatchString
	d.count(path, len(patterns), 0, 64)
	distinct(d, path, patterns)
	for i, pattern := range patterns {
		if len(pattern) > 253 || !isPattern(pattern) {
			d.refuseValue(index(path, i), pattern, "not a name or a pattern; write one such as shop.example.com, *.example.com or *.{namespace}.example.com, in lower case")
		}
	}
}

func (d *decoder) resources(path string, amounts berthv1.ComputeResources) {
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		if name != corev1.ResourceCPU && name != corev1.ResourceMemory {
			d.fail(keyed(path, string(name)), "only cpu and memory can be set; remove the others")
		}
	}
}

func (d *decoder) listeners(path string, listeners []berthv1.Listener) {
	type socket struct {
		port int32
		udp  bool
	}
	d.count(path, len(listeners), 0, 64)
	taken := map[socket]bool{}
	var names []string
	for i, listener := range listeners {
		at := index(path, i)
		names = append(names, listener.Name)
		d.label(at+".name", listener.Name)
		oneOf(d, at+".protocol", listener.Protocol, "HTTP", "HTTPS", "TCP", "UDP")
		d.port(at+".port", &listener.Port)
		d.port(at+".nodePort", &listener.NodePort)
		if listener.Port == routing.AdminPort {
			d.fail(at+".port", fmt.Sprintf("port %d is the proxy's admin port; choose another", routing.AdminPort))
		}
		s := socket{listener.Port, listener.Protocol == berthv1.ProtocolUDP}
		if taken[s] {
			d.fail(at+".port", fmt.Sprintf("%d: two listeners have the same port; give each its own", listener.Port))
		}
		taken[s] = true
		if (s.udp || listener.Protocol == berthv1.ProtocolTCP) != (listener.Backend != nil) {
			d.fail(at+".backend", "a TCP or UDP listener needs a backend; an HTTP or HTTPS listener takes its backends from Ingresses, so remove it there")
		}
		d.backend(at+".backend", listener.Backend)
		if s.udp && listener.ProxyProtocol {
			d.fail(at+".proxyProtocol", "a UDP listener cannot take the PROXY protocol; remove proxyProtocol")
		}
	}
	distinct(d, path, names)
}

func (d *decoder) backend(path string, backend *berthv1.Backend) {
	if backend != nil {
		d.serviceBackend(path+".service", backend.Service.Name, backend.Service.Port.Name, backend.Service.Port.Number)
	}
}

func (d *decoder) serviceBackend(path, service, portName string, portNumber int32) {
	d.length(path+".name", service, 1, 63)
	d.exactlyOne(path+".port", "name", "number")
	d.length(path+".port.name", portName, 1, 63)
	d.port(path+".port.number", &portNumber)
}

// isIP and isCIDR are the functions of those names in Kubernetes' CEL.
func isIP(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && address.Zone() == "" && !address.Is4In6()
}

func isCIDR(text string) bool {
	prefix, err := netip.ParsePrefix(text)
	return err == nil && !prefix.Addr().Is4In6()
}
