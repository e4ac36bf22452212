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

// quotaShare is how many proxies with default limits fill a ResourceQuota. A default claim has two, and so takes a quarter.
const quotaShare = 8

// surroundings are what bears on a proxy's resources besides its claim and its class. The zero value has no bearing.
type surroundings struct {
	// limitRanges are those of Berth's namespace, and bounds those of the claim's.
	limitRanges []*corev1.LimitRange
	bounds      []bound
	// accepted is what the claim's proxies have now, or nil.
	accepted *berthv1.Resources
}

func (b *builder) surroundingsOf(claim *Claim, class *berthv1.LoadBalancerClass) surroundings {
	if RemoteSettings(class.Spec.Engines) != nil {
		return surroundings{}
	}
	around := surroundings{limitRanges: b.LimitRanges, bounds: b.allowanceOf(claim.Stored.Namespace).bounds()}
	if claim.Balancer != nil && claim.Balancer.Object.Status.Settings != nil {
		around.accepted = claim.Balancer.Object.Status.Settings.Resources
	}
	return around
}

// quotaLimit is the highest default limit that the namespace's ResourceQuotas leave a proxy, or nil.
// Proxies that run keep their limit. A lower one could cost them routes and connections, and a higher one
// would use up the room that an admin adds to the quota for another claim.
func (s surroundings) quotaLimit(name corev1.ResourceName) *resource.Quantity {
	var share *resource.Quantity
	for _, l := range s.bounds {
		thousandths := int64(l.most / quotaShare)
		switch {
		case l.dimension == cpuLimits && name == corev1.ResourceCPU:
			share = limitrange.Lowest(share, resource.NewMilliQuantity(thousandths, resource.DecimalSI))
		case l.dimension == memoryLimits && name == corev1.ResourceMemory:
			const mebibyte = 1 << 20
			share = limitrange.Lowest(share, resource.NewQuantity(thousandths/1000/mebibyte*mebibyte, resource.BinarySI))
		}
	}
	if share == nil || s.accepted == nil {
		return share
	}
	return amountIn(s.accepted.Limits, name)
}

// resourceRule is what holds for cpu or for memory.
type resourceRule struct {
	name           corev1.ResourceName
	defaultRequest string
	// floor catches a missing or mistaken unit: memory 50 is bytes, and 50m is less than one.
	floor string
}

// resolveResources settles cpu and memory one at a time. The result is what the pod really gets, with nothing left for a LimitRange to add.
func resolveResources(asked *berthv1.Resources, class *berthv1.LoadBalancerClass, around surroundings) (*berthv1.Resources, *fault.Fault) {
	resolved, memory := &berthv1.Resources{}, "50Mi"
	if providerOf(class) == berthv1.ProviderTraefik {
		memory = "160Mi"
	}
	for _, rule := range []resourceRule{{corev1.ResourceCPU, "50m", "1m"}, {corev1.ResourceMemory, memory, "16Mi"}} {
		allowed := limitrange.Of(around.limitRanges, rule.name)
		amounts := rule.choose(asked, class)
		quotaLimit := around.quotaLimit(rule.name)
		if !amounts.LimitStated && quotaLimit != nil {
			amounts.Limit = limitrange.Lowest(cmp.Or(amounts.Limit, allowed.Default()), quotaLimit)
		}
		amounts = allowed.Fit(amounts)
		problem := rule.check(amounts, class)
		if problem != nil {
			return nil, problem
		}
		err := allowed.Check(amounts)
		if err != nil {
			return nil, fault.New(ReasonLimitExceeded, "%v of Berth's namespace", err).WithRemedy("change resources, or ask an admin to change that LimitRange")
		}
		resolved.Requests = with(resolved.Requests, rule.name, amounts.Request)
		if amounts.Limit != nil {
			resolved.Limits = with(resolved.Limits, rule.name, *amounts.Limit)
		}
	}
	return resolved, nil
}

// choose takes the request and the limit from the same source, so a class's default limit never undercuts a claim's request.
func (r resourceRule) choose(asked *berthv1.Resources, class *berthv1.LoadBalancerClass) limitrange.Amounts {
	source := &berthv1.Resources{}
	if mentions(asked, r.name) {
		source = asked
	} else if mentions(class.Spec.Defaults.Resources, r.name) {
		source = class.Spec.Defaults.Resources
	}
	ceiling, limit := amountIn(class.Spec.Limits.Resources, r.name), amountIn(source.Limits, r.name)
	// As in a pod, a limit alone states the request too.
	request := cmp.Or(amountIn(source.Requests, r.name), limit)
	return limitrange.Amounts{
		Request: *cmp.Or(request, limitrange.Lowest(new(resource.MustParse(r.defaultRequest)), ceiling)), RequestStated: request != nil,
		Limit: cmp.Or(limit, ceiling), LimitStated: limit != nil,
	}
}

func (r resourceRule) check(amounts limitrange.Amounts, class *berthv1.LoadBalancerClass) *fault.Fault {
	request, limit := &amounts.Request, amounts.Limit
	ceiling, floor := amountIn(class.Spec.Limits.Resources, r.name), resource.MustParse(r.floor)
	for _, amount := range []*resource.Quantity{request, limit} {
		if ceiling != nil && amount.Cmp(*ceiling) > 0 {
			return fault.New(ReasonLimitExceeded, "%s %s is above the limit of %s in class %s", r.name, amount, ceiling, class.Name).
				WithRemedy("ask for less, or ask an admin to raise limits.resources")
		}
	}
	switch {
	case request.Sign() < 0:
		return fault.New(ReasonInvalidValue, "the %s request is %s", r.name, request).WithRemedy("ask for an amount such as %s", r.defaultRequest)
	case limit != nil && limit.Cmp(floor) < 0:
		return fault.New(ReasonInvalidValue, "the %s limit is %s, too little for a proxy to start", r.name, limit).
			WithRemedy("ask for at least %s, such as %s", &floor, r.defaultRequest)
	case limit != nil && request.Cmp(*limit) > 0:
		return fault.New(ReasonInvalidValue, "the %s request %s is above its limit %s", r.name, request, limit).WithRemedy("lower the request or raise the limit")
	}
	return nil
}

// Requirements are resources as a container states them.
func Requirements(resources *berthv1.Resources) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: corev1.ResourceList(resources.Requests), Limits: corev1.ResourceList(resources.Limits)}
}

// amountIn is a copy of one of some amounts, or nil.
func amountIn(amounts berthv1.ComputeResources, name corev1.ResourceName) *resource.Quantity {
	amount, stated := amounts[name]
	if !stated {
		return nil
	}
	return &amount
}

// ParseAmount reads a quantity within the CRDs' bounds. Without them, an exponent such as 1e999999999 would take hours to compare.
func ParseAmount(text string) (resource.Quantity, bool) {
	_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
	if len(exponent) > 3 || len(text) > 32 || !strings.ContainsAny(text, "0123456789") {
		return resource.Quantity{}, false
	}
	amount, err := resource.ParseQuantity(text)
	return amount, err == nil
}

func mentions(resources *berthv1.Resources, name corev1.ResourceName) bool {
	return resources != nil && cmp.Or(amountIn(resources.Requests, name), amountIn(resources.Limits, name)) != nil
}

func with(amounts berthv1.ComputeResources, name corev1.ResourceName, amount resource.Quantity) berthv1.ComputeResources {
	if amounts == nil {
		amounts = berthv1.ComputeResources{}
	}
	amounts[name] = amount
	return amounts
}
