package plan

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/limitrange"
)

// This file works out the CPU and memory of each proxy, as a step of resolveSettings. The amounts come from the claim,
// the class or Berth's defaults. The defaults are then fitted to the quotas of the claim's namespace, and to the
// LimitRanges of Berth's namespace.

// proxiesPerQuota sizes a proxy's default limits, so that this many proxies fill a ResourceQuota on limits.
// A default claim has two proxies, and so takes a quarter of the quota.
const proxiesPerQuota = 8

// resourceConstraints has what affects a proxy's resources, other than its claim and its class.
// The zero value has no effect.
type resourceConstraints struct {
	// limitRanges are the LimitRanges of Berth's namespace.
	limitRanges []*corev1.LimitRange
	// ceilings are the limits on all proxies of the claim's namespace together, from its ResourceQuotas and
	// annotations.
	ceilings []ceiling
	// accepted has the resources of the claim's current proxies. It is nil for a new claim.
	accepted *berthv1.Resources
}

func (b *builder) resourceConstraintsOf(claim *Claim, class *berthv1.LoadBalancerClass) resourceConstraints {
	if isRemoteClass(class) {
		return resourceConstraints{}
	}
	constraints := resourceConstraints{
		limitRanges: b.LimitRanges,
		ceilings:    b.allowanceOf(claim.Stored.Namespace).ceilings(),
	}
	if claim.Balancer != nil && claim.Balancer.Object.Status.Settings != nil {
		constraints.accepted = claim.Balancer.Object.Status.Settings.Resources
	}
	return constraints
}

// maxDefaultLimit returns the highest limit that a proxy may get by default, given the namespace's ResourceQuotas.
// It returns nil if no quota restricts the limits of this resource.
//
// Running proxies keep the limit that they have, or keep having none. A lower limit could cost them routes and
// connections. A higher limit would use up the capacity that an admin has added to the quota for another claim.
func (c resourceConstraints) maxDefaultLimit(name corev1.ResourceName) *resource.Quantity {
	var perProxy *resource.Quantity
	for _, each := range c.ceilings {
		milliUnits := int64(each.limit / proxiesPerQuota)
		switch {
		case each.dimension == cpuLimits && name == corev1.ResourceCPU:
			perProxy = limitrange.Lowest(perProxy, resource.NewMilliQuantity(milliUnits, resource.DecimalSI))
		case each.dimension == memoryLimits && name == corev1.ResourceMemory:
			const mebibyte = 1 << 20
			wholeMebibytes := milliUnits / 1000 / mebibyte
			perProxy = limitrange.Lowest(perProxy, resource.NewQuantity(wholeMebibytes*mebibyte, resource.BinarySI))
		}
	}
	if perProxy == nil || c.accepted == nil {
		return perProxy
	}
	return amountOf(c.accepted.Limits, name)
}

// resourceRule has Berth's default and minimum for either cpu or memory.
type resourceRule struct {
	name           corev1.ResourceName
	defaultRequest string
	// minLimit catches a missing or mistaken unit. For example, memory 50 is 50 bytes, and 50m is less than one byte.
	minLimit string
}

// resolveResources returns the requests and limits of each of a claim's proxies.
// The result is what the pod really gets, so a LimitRange has nothing left to add at admission.
func resolveResources(
	requested *berthv1.Resources, class *berthv1.LoadBalancerClass, constraints resourceConstraints,
) (*berthv1.Resources, *fault.Fault) {
	defaultMemory := "50Mi"
	if providerOf(class) == berthv1.ProviderTraefik {
		defaultMemory = "160Mi"
	}
	rules := []resourceRule{
		{name: corev1.ResourceCPU, defaultRequest: "50m", minLimit: "1m"},
		{name: corev1.ResourceMemory, defaultRequest: defaultMemory, minLimit: "16Mi"},
	}
	resolved := &berthv1.Resources{}
	for _, rule := range rules {
		allowed := limitrange.Of(constraints.limitRanges, rule.name)
		amounts := rule.initialAmounts(requested, class)
		maxDefault := constraints.maxDefaultLimit(rule.name)
		if !amounts.LimitStated && maxDefault != nil {
			amounts.Limit = limitrange.Lowest(cmp.Or(amounts.Limit, allowed.Default()), maxDefault)
		}
		amounts = allowed.Fit(amounts)
		if problem := rule.check(amounts, class); problem != nil {
			return nil, problem
		}
		// The error ends with the LimitRange's name, so the message reads "LimitRange NAME of Berth's namespace".
		if err := allowed.Check(amounts); err != nil {
			return nil, fault.New(ReasonLimitExceeded, "%v of Berth's namespace", err).
				WithRemedy("change resources, or ask an admin to change that LimitRange")
		}
		resolved.Requests = setAmount(resolved.Requests, rule.name, amounts.Request)
		if amounts.Limit != nil {
			resolved.Limits = setAmount(resolved.Limits, rule.name, *amounts.Limit)
		}
	}
	return resolved, nil
}

// initialAmounts returns the request and the limit of one resource, before quotas and LimitRanges are applied.
// Both come from the claim, or both come from the class's defaults. So a class's default limit is never combined with
// a claim's higher request. If neither sets a limit, the limit is the class's maximum.
func (r resourceRule) initialAmounts(requested *berthv1.Resources, class *berthv1.LoadBalancerClass) limitrange.Amounts {
	source := &berthv1.Resources{}
	if setsResource(requested, r.name) {
		source = requested
	} else if setsResource(class.Spec.Defaults.Resources, r.name) {
		source = class.Spec.Defaults.Resources
	}
	limit := amountOf(source.Limits, r.name)
	// As in a pod, a limit with no request sets the request too.
	request := cmp.Or(amountOf(source.Requests, r.name), limit)
	classMax := amountOf(class.Spec.Limits.Resources, r.name)
	defaultRequest := limitrange.Lowest(new(resource.MustParse(r.defaultRequest)), classMax)
	return limitrange.Amounts{
		Request:       *cmp.Or(request, defaultRequest),
		RequestStated: request != nil,
		Limit:         cmp.Or(limit, classMax),
		LimitStated:   limit != nil,
	}
}

// check refuses amounts that are above the class's maximum, or that a proxy could not run with.
func (r resourceRule) check(amounts limitrange.Amounts, class *berthv1.LoadBalancerClass) *fault.Fault {
	request, limit := &amounts.Request, amounts.Limit
	classMax := amountOf(class.Spec.Limits.Resources, r.name)
	for _, amount := range []*resource.Quantity{request, limit} {
		// The limit is never nil if the class has a maximum, because that maximum is the default limit.
		if classMax != nil && amount.Cmp(*classMax) > 0 {
			return fault.New(ReasonLimitExceeded, "%s %s is above the limit of %s in class %s", r.name, amount, classMax, class.Name).
				WithRemedy("ask for less, or ask an admin to raise limits.resources")
		}
	}
	minLimit := resource.MustParse(r.minLimit)
	switch {
	case request.Sign() < 0:
		return fault.New(ReasonInvalidValue, "the %s request is %s", r.name, request).
			WithRemedy("ask for an amount such as %s", r.defaultRequest)
	case limit != nil && limit.Cmp(minLimit) < 0:
		return fault.New(ReasonInvalidValue, "the %s limit is %s, too little for a proxy to start", r.name, limit).
			WithRemedy("ask for at least %s, such as %s", &minLimit, r.defaultRequest)
	case limit != nil && request.Cmp(*limit) > 0:
		return fault.New(ReasonInvalidValue, "the %s request %s is above its limit %s", r.name, request, limit).
			WithRemedy("lower the request or raise the limit")
	}
	return nil
}

// Requirements converts a claim's resources to the type that a container uses.
func Requirements(resources *berthv1.Resources) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{
		Requests: corev1.ResourceList(resources.Requests),
		Limits:   corev1.ResourceList(resources.Limits),
	}
}

// ParseAmount parses a Kubernetes quantity, and reports whether it is valid. Like the CRDs, it refuses long text and
// long exponents, because a value such as 1e999999999 would take hours to compare.
func ParseAmount(text string) (resource.Quantity, bool) {
	_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
	if len(exponent) > 3 || len(text) > 32 || !strings.ContainsAny(text, "0123456789") {
		return resource.Quantity{}, false
	}
	amount, err := resource.ParseQuantity(text)
	return amount, err == nil
}

// amountOf returns a copy of the amount of one resource, or nil if that resource is not set.
func amountOf(amounts berthv1.ComputeResources, name corev1.ResourceName) *resource.Quantity {
	amount, isSet := amounts[name]
	if !isSet {
		return nil
	}
	return &amount
}

// setsResource reports whether the resources, which may be nil, have a request or a limit for the named resource.
func setsResource(resources *berthv1.Resources, name corev1.ResourceName) bool {
	return resources != nil && (amountOf(resources.Requests, name) != nil || amountOf(resources.Limits, name) != nil)
}

// setAmount sets the amount of one resource, and returns the map. It makes a new map if the map is nil.
func setAmount(amounts berthv1.ComputeResources, name corev1.ResourceName, amount resource.Quantity) berthv1.ComputeResources {
	if amounts == nil {
		amounts = berthv1.ComputeResources{}
	}
	amounts[name] = amount
	return amounts
}
