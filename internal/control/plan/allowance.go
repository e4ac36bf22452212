package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// This file reads the limits on a namespace's proxies, and lists them in one form, the ceiling. demand.go compares
// claims with the ceilings. A dimension is what a ceiling measures, such as the number of proxies or their CPU
// requests.

// Allowance has the limits on one namespace's load balancers and proxies, and what its proxy pods use now.
//
// There are two kinds of limit. A total is set by an annotation on the Namespace, such as berth.dev/max-proxies.
// A quota is one of the namespace's ResourceQuotas. Quotas apply even though the proxies run in Berth's namespace.
// The zero value has the default totals and no quota.
type Allowance struct {
	// Annotations are the annotations of the Namespace object.
	Annotations map[string]string
	Quotas      []*corev1.ResourceQuota
	// Running maps a claim's name to what its scheduled proxy pods use now. During a rollout, that is more than the
	// claim's settings ask for. A deleted claim has an entry until its proxies have stopped.
	Running map[string]Usage
	// Stopping is the part of Running that belongs to terminating pods.
	Stopping Usage
	// Exempt turns every limit off. It is set for Berth's own namespace, which belongs to no tenant.
	Exempt bool
}

// DefaultTotals maps the annotation of each total to the value that applies if a Namespace lacks the annotation.
func DefaultTotals() map[string]string {
	return map[string]string{
		berthv1.AnnotationMaxLoadBalancers: "32",
		berthv1.AnnotationMaxProxies:       "20",
		berthv1.AnnotationMaxProxyCPU:      "2",
		berthv1.AnnotationMaxProxyMemory:   "4Gi",
	}
}

// ParseTotal parses the value of an annotation that DefaultTotals lists. It reports whether the value is valid.
func ParseTotal(text string) (resource.Quantity, bool) {
	amount, valid := ParseAmount(text)
	return amount, valid && amount.Sign() >= 0
}

// allowanceOf returns a namespace's allowance. Under `berth run`, every namespace is exempt.
func (b *builder) allowanceOf(namespace string) Allowance {
	allowance := b.Allowances[namespace]
	allowance.Exempt = allowance.Exempt || b.Standalone
	return allowance
}

// total returns the total that an annotation sets, in thousandths of a unit.
// If the annotation is missing or malformed, it returns the default. The doctor reports a malformed annotation.
func (a Allowance) total(annotation string) float64 {
	amount, valid := ParseTotal(a.Annotations[annotation])
	if !valid {
		amount = resource.MustParse(DefaultTotals()[annotation])
	}
	return thousandths(amount)
}

// ceiling is one limit on what all of a namespace's proxies use together.
// It is either one of the namespace's totals, or one entry of a ResourceQuota. Amounts are in thousandths of a unit.
type ceiling struct {
	dimension dimension
	limit     float64

	// annotation is the key of the total's annotation. It is empty for a quota.
	annotation string

	// quota is the ResourceQuota's name. It is empty for a total.
	quota string
	// entry is the key in the ResourceQuota's spec.hard. It is empty for a total.
	entry corev1.ResourceName
	// usedByPods is how much of the quota the namespace's own pods use.
	usedByPods float64
}

// ceilings lists the limits on the namespace's proxies: first the quotas, and then the totals.
// The order is fixed, so that a claim that exceeds several always gets the same message.
func (a Allowance) ceilings() []ceiling {
	if a.Exempt {
		return nil
	}
	var ceilings []ceiling
	for _, quota := range a.Quotas {
		if a.Annotations[berthv1.AnnotationIgnoreQuota] == "true" || !quotaAppliesToProxies(quota.Spec) {
			continue
		}
		for entry, limit := range quota.Spec.Hard {
			if d, applies := quotaDimension(entry); applies {
				ceilings = append(ceilings, ceiling{
					dimension:  d,
					limit:      thousandths(limit),
					quota:      quota.Name,
					entry:      entry,
					usedByPods: thousandths(quota.Status.Used[entry]),
				})
			}
		}
	}
	slices.SortFunc(ceilings, func(x, y ceiling) int {
		return cmp.Or(cmp.Compare(x.quota, y.quota), cmp.Compare(x.dimension, y.dimension), cmp.Compare(x.entry, y.entry))
	})
	total := func(d dimension, annotation string) ceiling {
		return ceiling{dimension: d, limit: a.total(annotation), annotation: annotation}
	}
	return append(ceilings,
		total(proxyCount, berthv1.AnnotationMaxProxies),
		total(cpuRequests, berthv1.AnnotationMaxProxyCPU),
		total(memoryRequests, berthv1.AnnotationMaxProxyMemory),
	)
}

// quotaDimension returns the dimension that a ResourceQuota's entry limits.
// It reports false for an entry that proxies do not count against, such as secrets.
func quotaDimension(entry corev1.ResourceName) (dimension, bool) {
	switch entry {
	case corev1.ResourcePods, "count/pods":
		return proxyCount, true
	case corev1.ResourceCPU, corev1.ResourceRequestsCPU:
		return cpuRequests, true
	case corev1.ResourceMemory, corev1.ResourceRequestsMemory:
		return memoryRequests, true
	case corev1.ResourceLimitsCPU:
		return cpuLimits, true
	case corev1.ResourceLimitsMemory:
		return memoryLimits, true
	default:
		return 0, false
	}
}

// quotaAppliesToProxies reports whether a quota's scopes match a proxy. A proxy counts as a long-running pod that has
// requests and no priority class. The install may give proxies a priority class, but the tenant did not choose that.
func quotaAppliesToProxies(spec corev1.ResourceQuotaSpec) bool {
	var rules []corev1.ScopedResourceSelectorRequirement
	for _, scope := range spec.Scopes {
		rules = append(rules, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if spec.ScopeSelector != nil {
		rules = append(rules, spec.ScopeSelector.MatchExpressions...)
	}
	// Every rule must match. A rule asks for pods that are in a scope or, with DoesNotExist or NotIn, for pods that are
	// not.
	for _, rule := range rules {
		proxyIsInScope := rule.ScopeName == corev1.ResourceQuotaScopeNotTerminating ||
			rule.ScopeName == corev1.ResourceQuotaScopeNotBestEffort
		mustBeInScope := rule.Operator != corev1.ScopeSelectorOpDoesNotExist && rule.Operator != corev1.ScopeSelectorOpNotIn
		if proxyIsInScope != mustBeInScope {
			return false
		}
	}
	return true
}

// title names the ceiling and its value for a message, such as "the namespace's limit of 20".
func (c ceiling) title() string {
	if c.quota != "" {
		return fmt.Sprintf("the limit of %s on %s in ResourceQuota %s", c.dimension.format(c.limit), c.entry, c.quota)
	}
	return "the namespace's limit of " + c.dimension.format(c.limit)
}

// remedy says what the team, or else an admin, can do about a claim that exceeds the ceiling.
func (c ceiling) remedy(claim *Claim) string {
	byTeam := "ask for fewer replicas or smaller requests"
	switch {
	case claim.Gateway != nil: // A Gateway cannot set its replicas or resources.
		byTeam = "share a claim by naming it in spec.infrastructure.parametersRef"
	case c.dimension == proxyCount:
		byTeam = "ask for fewer replicas or nodes, share a claim"
	case c.dimension == cpuLimits || c.dimension == memoryLimits:
		byTeam = "set lower resources.limits"
	}
	if c.quota != "" {
		return byTeam + ", or ask an admin to raise the quota"
	}
	return byTeam + ", or ask an admin to raise the namespace's annotation " + c.annotation
}
