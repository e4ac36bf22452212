package plan

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// This file reads what a claim or a Service asks for, before any class or pool is consulted. The legacy annotations are
// those with the prefix ingress.alpha.k8s.io, which a claim can use in place of its spec.

// claimRequest is what a claim asks for: its spec, merged with the legacy annotations. The spec wins.
type claimRequest struct {
	berthv1.LoadBalancerClaimSpec
	// addresses are the specific IPs that the claim asks for. addressSource is the field or annotation that has them.
	addresses     []netip.Addr
	addressSource string
	// mayProvision is false for a claim that waits for an existing LoadBalancer, and must not get a new one.
	mayProvision bool
}

// readClaimRequest parses a claim's spec and annotations. The result has its ClassName even if there is a fault.
func readClaimRequest(plannedClaim *Claim) (claimRequest, *fault.Fault) {
	claim := plannedClaim.Stored
	annotation := func(key string) string { return strings.TrimSpace(claim.Annotations[key]) }
	provisioning, hasProvisioning := claim.Annotations[berthv1.AnnotationProvisioning]
	r := claimRequest{
		LoadBalancerClaimSpec: *claim.Spec.DeepCopy(),
		addressSource:         "spec.addresses",
		mayProvision:          !hasProvisioning || provisioning == "required",
	}
	if r.ClassName == "" {
		r.ClassName = annotation(berthv1.AnnotationClass)
		// This is the legacy annotation's name for the class nginx.
		if r.ClassName == berthv1.LegacyPrefix+"ingress-nginx" {
			r.ClassName = "nginx"
		}
	}
	if vip := annotation(berthv1.AnnotationVIP); len(r.Addresses) == 0 && vip != "" {
		r.Addresses = []string{vip}
		r.addressSource = "annotation " + berthv1.AnnotationVIP
	}

	if refusal := plannedClaim.gatewayRefusal; refusal != nil {
		return r, fault.New(refusal.Reason, "%w", refusal)
	}
	var problem *fault.Fault
	r.addresses, problem = parseAddresses(r.addressSource, r.Addresses)
	if problem != nil {
		return r, problem
	}
	if plannedClaim.Gateway == nil && len(validation.IsDNS1123Label(claim.Name)) > 0 {
		return r, fault.New(ReasonInvalidValue, "name %q is not a DNS label", claim.Name).
			WithRemedy("use at most 63 lower-case letters, digits and dashes")
	}
	for _, address := range r.addresses {
		if len(r.IPFamilies) > 0 && !hasFamilyOf(r.IPFamilies, address) {
			return r, fault.New(ReasonAddressInvalid, "address %s is %s, which spec.ipFamilies does not list",
				address, familyName(address.Is4())).WithRemedy("add the family or remove the address")
		}
	}
	problem = r.readResourceAnnotation(corev1.ResourceCPU, berthv1.AnnotationCPU, annotation(berthv1.AnnotationCPU), "50m")
	if problem != nil {
		return r, problem
	}
	problem = r.readResourceAnnotation(corev1.ResourceMemory, berthv1.AnnotationMemory, annotation(berthv1.AnnotationMemory), "50Mi")
	return r, problem
}

// readResourceAnnotation sets both the request and the limit of a resource from a legacy annotation, given by its key
// and value. It does nothing if the spec sets that resource. The argument example is a valid amount, for the remedy.
func (r *claimRequest) readResourceAnnotation(name corev1.ResourceName, key, value, example string) *fault.Fault {
	if value == "" || setsResource(r.Resources, name) {
		return nil
	}
	amount, valid := ParseAmount(value)
	if !valid {
		return fault.New(ReasonInvalidValue, "annotation %s is %q, which is not an amount of %s", key, value, name).
			WithRemedy("write one such as %s", example)
	}
	if r.Resources == nil {
		r.Resources = &berthv1.Resources{}
	}
	r.Resources.Requests = setAmount(r.Resources.Requests, name, amount)
	r.Resources.Limits = setAmount(r.Resources.Limits, name, amount)
	return nil
}

// serviceRequest is what a Service asks for, in its spec and in Berth's or MetalLB's annotations.
type serviceRequest struct {
	// addresses are the specific IPs that the Service asks for. addressSource is the field or annotation that has them.
	addresses     []netip.Addr
	addressSource string
	poolName      string
	sharingKey    string
}

// readServiceRequest parses a Service's request. The result has its poolName and sharingKey even if there is a fault.
func readServiceRequest(service *corev1.Service) (serviceRequest, *fault.Fault) {
	r := serviceRequest{addressSource: "spec.loadBalancerIP"}
	_, r.poolName = serviceAnnotation(service, berthv1.AnnotationPool, "address-pool")
	_, r.sharingKey = serviceAnnotation(service, berthv1.AnnotationSharingKey, "allow-shared-ip")

	var problem *fault.Fault
	if service.Spec.LoadBalancerIP != "" {
		r.addresses, problem = parseAddresses(r.addressSource, []string{service.Spec.LoadBalancerIP})
		if problem != nil {
			return r, problem
		}
	}
	if key, value := serviceAnnotation(service, berthv1.AnnotationAddresses, "loadBalancerIPs"); key != "" {
		inSpec := r.addresses
		r.addressSource = "annotation " + key
		r.addresses, problem = parseAddresses(r.addressSource, strings.Split(value, ","))
		if problem != nil {
			return r, problem
		}
		if len(inSpec) > 0 && !slices.Contains(r.addresses, inSpec[0]) {
			return r, fault.New(ReasonAddressInvalid, "spec.loadBalancerIP is %s but %s is %q", inSpec[0], r.addressSource, value).
				WithRemedy("remove one of them")
		}
	}
	for _, address := range r.addresses {
		if !hasFamilyOf(service.Spec.IPFamilies, address) {
			return r, fault.New(ReasonAddressInvalid, "address %s is %s, which the Service's spec.ipFamilies does not list",
				address, familyName(address.Is4())).WithRemedy("add the family or change %s", r.addressSource)
		}
	}
	if key := UnenforcedAccessRule(service); key != "" {
		return r, fault.New(ReasonUnsupported, "annotation %.100q is not enforced on a Service", key).
			WithRemedy("list the clients in spec.loadBalancerSourceRanges, and remove the annotation")
	}
	return r, nil
}

// serviceAnnotation returns Berth's annotation, or else MetalLB's annotation of the same meaning.
// MetalLB has two prefixes, and the newer one wins. The key is "" if the Service has none of the three.
func serviceAnnotation(service *corev1.Service, berthKey, metalLBName string) (key, value string) {
	for _, key := range []string{berthKey, "metallb.io/" + metalLBName, "metallb.universe.tf/" + metalLBName} {
		if value := strings.TrimSpace(service.Annotations[key]); value != "" {
			return key, value
		}
	}
	return "", ""
}

// UnenforcedAccessRule returns the key of an annotation that asks for an access rule on a Service, such as a list of
// allowed clients. It returns "" if there is none. A Service's traffic passes no proxy, and kube-proxy ignores these
// annotations. So if Berth served the Service, every client could reach it.
func UnenforcedAccessRule(service *corev1.Service) (key string) {
	for _, key := range ingress.ReadAccess(service.Annotations).Keys {
		// Kubernetes' own annotation has no effect if it is empty, or if the Service sets the field that replaces it.
		superseded := len(service.Spec.LoadBalancerSourceRanges) > 0 || service.Annotations[key] == ""
		if key == corev1.AnnotationLoadBalancerSourceRangesKey && superseded {
			continue
		}
		return key
	}
	return ""
}
