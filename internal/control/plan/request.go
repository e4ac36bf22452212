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

// request is what a claim asks for, whether in its spec or in the older annotations.
type request struct {
	berthv1.LoadBalancerClaimSpec
	addresses   []netip.Addr
	addressesIn string
	// provision is false for a claim that waits for an existing LoadBalancer.
	provision bool
}

func readRequest(planned *Claim) (request, *fault.Fault) {
	claim := planned.Stored
	annotation := func(key string) string { return strings.TrimSpace(claim.Annotations[key]) }
	provisioning, stated := claim.Annotations[berthv1.AnnotationProvisioning]
	r := request{
		LoadBalancerClaimSpec: *claim.Spec.DeepCopy(),
		addressesIn:           "spec.addresses",
		provision:             !stated || provisioning == "required",
	}
	if r.ClassName == "" {
		r.ClassName = annotation(berthv1.AnnotationClass)
		if r.ClassName == berthv1.LegacyPrefix+"ingress-nginx" {
			r.ClassName = "nginx"
		}
	}
	if vip := annotation(berthv1.AnnotationVIP); len(r.Addresses) == 0 && vip != "" {
		r.Addresses, r.addressesIn = []string{vip}, "annotation "+berthv1.AnnotationVIP
	}

	if refusal := planned.refusal; refusal != nil {
		return r, fault.New(refusal.Reason, "%w", refusal)
	}
	var problem *fault.Fault
	if r.addresses, problem = parseAddresses(r.addressesIn, r.Addresses); problem != nil {
		return r, problem
	}
	if planned.Gateway == nil && len(validation.IsDNS1123Label(claim.Name)) > 0 {
		return r, fault.New(ReasonInvalidValue, "name %q is not a DNS label", claim.Name).WithRemedy("use at most 63 lower-case letters, digits and dashes")
	}
	for _, address := range r.addresses {
		if family := familyName(address.Is4()); len(r.IPFamilies) > 0 && !slices.Contains(r.IPFamilies, family) {
			return r, fault.New(ReasonAddressInvalid, "address %s is %s, which spec.ipFamilies leaves out", address, family).
				WithRemedy("add the family or remove the address")
		}
	}
	if problem := r.takeResource(corev1.ResourceCPU, berthv1.AnnotationCPU, annotation(berthv1.AnnotationCPU), "50m"); problem != nil {
		return r, problem
	}
	return r, r.takeResource(corev1.ResourceMemory, berthv1.AnnotationMemory, annotation(berthv1.AnnotationMemory), "50Mi")
}

// takeResource makes an annotation both request and limit, unless the spec speaks of that resource.
func (r *request) takeResource(name corev1.ResourceName, key, value, example string) *fault.Fault {
	if value == "" || mentions(r.Resources, name) {
		return nil
	}
	amount, valid := ParseAmount(value)
	if !valid {
		return fault.New(ReasonInvalidValue, "annotation %s is %q, which is not an amount of %s", key, value, name).WithRemedy("write one such as %s", example)
	}
	if r.Resources == nil {
		r.Resources = &berthv1.Resources{}
	}
	r.Resources.Requests = with(r.Resources.Requests, name, amount)
	r.Resources.Limits = with(r.Resources.Limits, name, amount)
	return nil
}

// serviceRequest is what a Service asks for, in Berth's words or MetalLB's.
type serviceRequest struct {
	addresses   []netip.Addr
	addressesIn string
	poolName    string
	sharingKey  string
}

func readServiceRequest(service *corev1.Service) (serviceRequest, *fault.Fault) {
	// Berth's own annotation wins, then MetalLB's under its newer prefix.
	annotation := func(own, metalLB string) (key, value string) {
		for _, key := range []string{own, "metallb.io/" + metalLB, "metallb.universe.tf/" + metalLB} {
			if value := strings.TrimSpace(service.Annotations[key]); value != "" {
				return key, value
			}
		}
		return "", ""
	}
	r := serviceRequest{addressesIn: "spec.loadBalancerIP"}
	_, r.poolName = annotation(berthv1.AnnotationPool, "address-pool")
	_, r.sharingKey = annotation(berthv1.AnnotationSharingKey, "allow-shared-ip")

	var problem *fault.Fault
	if field := service.Spec.LoadBalancerIP; field != "" {
		if r.addresses, problem = parseAddresses(r.addressesIn, []string{field}); problem != nil {
			return r, problem
		}
	}
	if key, value := annotation(berthv1.AnnotationAddresses, "loadBalancerIPs"); key != "" {
		inField := r.addresses
		r.addressesIn = "annotation " + key
		if r.addresses, problem = parseAddresses(r.addressesIn, strings.Split(value, ",")); problem != nil {
			return r, problem
		}
		if len(inField) > 0 && !slices.Contains(r.addresses, inField[0]) {
			return r, fault.New(ReasonAddressInvalid, "spec.loadBalancerIP is %s but %s is %q", inField[0], r.addressesIn, value).WithRemedy("remove one of them")
		}
	}
	for _, address := range r.addresses {
		if family := familyName(address.Is4()); !slices.Contains(service.Spec.IPFamilies, family) {
			return r, fault.New(ReasonAddressInvalid, "address %s is %s, which the Service's spec.ipFamilies leaves out", address, family).
				WithRemedy("add the family or change %s", r.addressesIn)
		}
	}
	if key := UnenforcedAccessRule(service); key != "" {
		return r, fault.New(ReasonUnsupported, "annotation %.100q is not enforced on a Service", key).
			WithRemedy("list the clients in spec.loadBalancerSourceRanges, and remove the annotation")
	}
	return r, nil
}

// UnenforcedAccessRule names an access annotation of a Service, which kube-proxy ignores. Serving such a Service would serve it open.
func UnenforcedAccessRule(service *corev1.Service) (key string) {
	for _, key := range ingress.ReadAccess(service.Annotations).Keys {
		// Kubernetes has the field win over its own annotation.
		superseded := len(service.Spec.LoadBalancerSourceRanges) > 0 || service.Annotations[key] == ""
		if key != corev1.AnnotationLoadBalancerSourceRangesKey || !superseded {
			return key
		}
	}
	return ""
}
