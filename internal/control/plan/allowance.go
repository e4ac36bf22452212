package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// Allowance is what bounds one namespace. The zero value has the default totals and no quota.
type Allowance struct {
	// Annotations are the Namespace's.
	Annotations map[string]string
	Quotas      []*corev1.ResourceQuota
	// Running has what the proxy pods that are on nodes use now, by the name of their claim. That is more than a
	// claim's settings say while a rollout is under way or stuck, and a deleted claim's proxies take time to stop.
	Running map[string]Usage
	// Stopping is the part of Running that has been told to stop.
	Stopping Usage
	// Exempt is set for Berth's own namespace, which is no tenant's.
	Exempt bool
}

// DefaultTotals has the total of a namespace that lacks the annotation, by the annotation's key.
func DefaultTotals() map[string]string {
	return map[string]string{
		berthv1.AnnotationMaxLoadBalancers: "32",
		berthv1.AnnotationMaxProxies:       "20",
		berthv1.AnnotationMaxProxyCPU:      "2",
		berthv1.AnnotationMaxProxyMemory:   "4Gi",
	}
}

// ParseTotal reads the value of one of those annotations.
func ParseTotal(text string) (resource.Quantity, bool) {
	amount, valid := ParseAmount(text)
	return amount, valid && amount.Sign() >= 0
}

func (b *builder) allowanceOf(namespace string) Allowance {
	allowance := b.Allowances[namespace]
	allowance.Exempt = allowance.Exempt || b.Standalone
	return allowance
}

// total is in thousandths. A malformed annotation leaves the default in force, and the doctor reports it.
func (a Allowance) total(annotation string) float64 {
	amount, valid := ParseTotal(a.Annotations[annotation])
	if !valid {
		amount = resource.MustParse(DefaultTotals()[annotation])
	}
	return thousandths(amount)
}

// bound is one ceiling on the sum of a namespace's proxies.
type bound struct {
	dimension dimension
	most      float64
	// annotation is set for one of the namespace's totals.
	annotation string
	// quota and entry name a line of a ResourceQuota, and used is what the namespace's own pods take of it.
	quota string
	entry corev1.ResourceName
	used  float64
}

// bounds has the quotas first, sorted, so that the same cause is always named.
func (a Allowance) bounds() []bound {
	if a.Exempt {
		return nil
	}
	var bounds []bound
	for _, quota := range a.Quotas {
		if a.Annotations[berthv1.AnnotationIgnoreQuota] == "true" || !coversProxies(quota.Spec) {
			continue
		}
		for entry, most := range quota.Spec.Hard {
			d, counts := quotaDimension(entry)
			if counts {
				used := thousandths(quota.Status.Used[entry])
				bounds = append(bounds, bound{dimension: d, most: thousandths(most), quota: quota.Name, entry: entry, used: used})
			}
		}
	}
	slices.SortFunc(bounds, func(x, y bound) int {
		return cmp.Or(cmp.Compare(x.quota, y.quota), cmp.Compare(x.dimension, y.dimension), cmp.Compare(x.entry, y.entry))
	})
	for d, annotation := range []string{
		proxyCount: berthv1.AnnotationMaxProxies, cpuRequests: berthv1.AnnotationMaxProxyCPU, memoryRequests: berthv1.AnnotationMaxProxyMemory,
	} {
		bounds = append(bounds, bound{dimension: dimension(d), most: a.total(annotation), annotation: annotation})
	}
	return bounds
}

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

// coversProxies matches a quota's scopes against a long-running pod that has requests and no priority class.
// The priority class that the install gives to proxies plays no part, since the tenant did not choose it.
func coversProxies(spec corev1.ResourceQuotaSpec) bool {
	var rules []corev1.ScopedResourceSelectorRequirement
	for _, scope := range spec.Scopes {
		rules = append(rules, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if spec.ScopeSelector != nil {
		rules = append(rules, spec.ScopeSelector.MatchExpressions...)
	}
	for _, rule := range rules {
		inScope := rule.ScopeName == corev1.ResourceQuotaScopeNotTerminating || rule.ScopeName == corev1.ResourceQuotaScopeNotBestEffort
		negated := rule.Operator == corev1.ScopeSelectorOpDoesNotExist || rule.Operator == corev1.ScopeSelectorOpNotIn
		if inScope == negated {
			return false
		}
	}
	return true
}

// title names the bound and its value.
func (l bound) title() string {
	if l.quota != "" {
		return fmt.Sprintf("%s %s in ResourceQuota %s", l.entry, l.dimension.format(l.most), l.quota)
	}
	return "its total of " + l.dimension.format(l.most)
}

func (l bound) remedy() string {
	own := "ask for fewer replicas or smaller requests"
	switch l.dimension {
	case proxyCount:
		own = "ask for fewer replicas or nodes, share a claim"
	case cpuLimits, memoryLimits:
		own = "set lower resources.limits"
	default:
	}
	if l.quota != "" {
		return own + ", or ask an admin to raise the quota"
	}
	return own + ", or ask an admin to raise the namespace's annotation " + l.annotation
}
