package plan

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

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
