package plan

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

// This file collects every limit that a refused claim exceeds, so that an admin can raise them all at once. A
// namespace's allowance is its ResourceQuotas and its totals, which are annotations on the Namespace. A ceiling is one
// limit of either kind.

// Excess is what a claim asks for beyond its limits, and what an admin would have to allow to admit the claim.
// Claim.Problem has only the first cause. The doctor and `berth migrate` use Excess to show all of them.
type Excess struct {
	// Causes has a message for each limit that the claim exceeds. It is empty for a claim that is within its limits.
	Causes []string
	// Class names the class that the claim asks for.
	Class string
	// Tolerations are the claim's tolerations that the class does not allow.
	Tolerations []corev1.Toleration
	// DrainTimeout is the value that the class's limits.drainTimeout would need, or "" if that limit is met.
	DrainTimeout string
	// SharedLimits is true if the claim exceeds only a limit that its class takes from the class builtin.
	SharedLimits bool
	// Annotations are what an admin could set on the Namespace so that all of its claims fit.
	Annotations map[string]string
}

// recordExcess adds a fault to the claim's Excess, and makes it the claim's Problem if the claim has none yet.
// A fault with Waiting set clears by itself and needs no admin, so it is not added to the Excess. A nil fault is ignored.
func (c *Claim) recordExcess(problem *fault.Fault) {
	if problem == nil {
		return
	}
	c.Problem = cmp.Or(c.Problem, problem)
	if !problem.Waiting {
		c.Excess.Causes = append(c.Excess.Causes, problem.Message())
	}
}

// recordExcessOverClass checks a claim's tolerations and drainTimeout against its class, and records each fault.
// Both settings affect the cluster's nodes, so they are not checked under `berth run` or for a remote provider.
func (b *builder) recordExcessOverClass(claim *Claim, settings *berthv1.Settings, class *berthv1.LoadBalancerClass) {
	if b.Standalone || isRemoteClass(class) {
		return
	}
	allowed := slices.Concat(class.Spec.AllowedTolerations, class.Spec.Defaults.Tolerations)
	for _, requested := range settings.Tolerations {
		if !slices.ContainsFunc(allowed, func(each corev1.Toleration) bool { return tolerationCovers(each, requested) }) {
			claim.Excess.Tolerations = append(claim.Excess.Tolerations, requested)
		}
	}
	if len(claim.Excess.Tolerations) > 0 {
		encoded, _ := json.Marshal(claim.Excess.Tolerations) // API types always encode.
		claim.recordExcess(fault.New(ReasonNotAllowed, "class %s does not allow the tolerations %s", class.Name, encoded).
			WithRemedy("remove them, or ask an admin to add them to allowedTolerations"))
	}
	if problem := checkDrainLimit(settings.DrainTimeout, class); problem != nil {
		claim.Excess.DrainTimeout = settings.DrainTimeout
		claim.recordExcess(problem)
	}
}

// tolerationCovers reports whether the allowed toleration is at least as wide as the requested one.
// It must tolerate every taint that the requested one does, and for at least as long.
func tolerationCovers(allowed, requested corev1.Toleration) bool {
	anyValue := allowed.Operator == corev1.TolerationOpExists
	anyKey := anyValue && allowed.Key == ""
	coversKey := anyKey || allowed.Key == requested.Key
	coversEffect := allowed.Effect == "" || allowed.Effect == requested.Effect
	coversTime := allowed.TolerationSeconds == nil ||
		requested.TolerationSeconds != nil && *requested.TolerationSeconds <= *allowed.TolerationSeconds
	sameOperator := cmp.Or(allowed.Operator, corev1.TolerationOpEqual) == cmp.Or(requested.Operator, corev1.TolerationOpEqual)
	coversValue := anyValue || sameOperator && allowed.Value == requested.Value
	return coversKey && coversEffect && coversTime && coversValue
}

// suggestAnnotations works out the annotations that would let all of a namespace's claims fit its allowance.
// It stores them in the Excess of each claim that does not fit now.
func (b *builder) suggestAnnotations(namespace string, claims []*Claim) {
	if !slices.ContainsFunc(claims, func(claim *Claim) bool { return claim.demand.overAllowance }) {
		return
	}
	var accepted, needed Usage
	balancers := b.countProvisioned(namespace)
	for _, claim := range claims {
		accepted = accepted.Plus(claim.demand.accepted)
		needed = needed.Plus(claim.demand.accepted.atLeast(claim.demand.wanted))
		if claim.Balancer == nil && claim.demand.overAllowance {
			balancers++
		}
	}
	allowance := b.allowanceOf(namespace)
	annotations := map[string]string{}
	for _, each := range allowance.ceilings() {
		amount := needed[each.dimension]
		overLimit := amount > each.limit
		// As in checkGrowth, the pods that run in the namespace itself count only if the proxies would use more than now.
		blockedByPods := amount > accepted[each.dimension] && amount+each.usedByPods > each.limit
		switch {
		// An annotation can raise a total. It cannot raise a ResourceQuota, but can exempt the proxies from all quotas.
		case each.quota == "" && overLimit:
			annotations[each.annotation] = each.dimension.format(amount)
		case overLimit || blockedByPods:
			annotations[berthv1.AnnotationIgnoreQuota] = "true"
		}
	}
	if balancers > allowance.maxBalancers() {
		annotations[berthv1.AnnotationMaxLoadBalancers] = strconv.FormatInt(balancers, 10)
	}
	for _, claim := range claims {
		if claim.demand.overAllowance {
			claim.Excess.Annotations = annotations
		}
	}
}
