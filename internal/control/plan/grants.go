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

// Excess is what a claim asks for beyond its limits, with the grants that would admit it.
// A claim's Problem names one cause. This has them all, for the doctor and for `berth migrate`.
type Excess struct {
	// Causes is empty for a claim that is within its limits.
	Causes []string
	// Class is the class that the claim asks for.
	Class string
	// Tolerations are those that the class's allowedTolerations lack.
	Tolerations []corev1.Toleration
	// DrainTimeout is what the class's limits.drainTimeout would have to be.
	DrainTimeout string
	// SharedLimits says that the class refuses the claim only by a limit that it takes from another shipped class.
	SharedLimits bool
	// Annotations, set on the namespace, make room for all of its claims.
	Annotations map[string]string
}

// exceed notes a problem as one of the claim's causes. The first is the claim's Problem.
func (c *Claim) exceed(problem *fault.Fault) {
	if problem == nil {
		return
	}
	c.Problem = cmp.Or(c.Problem, problem)
	if !problem.Waiting {
		c.Excess.Causes = append(c.Excess.Causes, problem.Message())
	}
}

// checkClassGrants holds the settings that affect a cluster's nodes to what the class allows.
func (b *builder) checkClassGrants(claim *Claim, settings *berthv1.Settings, class *berthv1.LoadBalancerClass) {
	if b.Standalone || RemoteSettings(class.Spec.Engines) != nil {
		return
	}
	allowed := slices.Concat(class.Spec.AllowedTolerations, class.Spec.Defaults.Tolerations)
	for _, asked := range settings.Tolerations {
		if !slices.ContainsFunc(allowed, func(each corev1.Toleration) bool { return covers(each, asked) }) {
			claim.Excess.Tolerations = append(claim.Excess.Tolerations, asked)
		}
	}
	if len(claim.Excess.Tolerations) > 0 {
		encoded, _ := json.Marshal(claim.Excess.Tolerations) // API types always encode.
		claim.exceed(fault.New(ReasonNotAllowed, "class %s does not allow the tolerations %s", class.Name, encoded).
			WithRemedy("remove them, or ask an admin to add them to allowedTolerations"))
	}
	problem := checkDrainLimit(settings.DrainTimeout, class)
	if problem != nil {
		claim.Excess.DrainTimeout = settings.DrainTimeout
		claim.exceed(problem)
	}
}

// covers says that the asked toleration tolerates no taint that the allowed one does not, and for no longer.
func covers(allowed, asked corev1.Toleration) bool {
	switch {
	case allowed.Key != asked.Key && (allowed.Key != "" || allowed.Operator != corev1.TolerationOpExists):
		return false
	case allowed.Effect != "" && allowed.Effect != asked.Effect:
		return false
	case allowed.TolerationSeconds != nil && (asked.TolerationSeconds == nil || *asked.TolerationSeconds > *allowed.TolerationSeconds):
		return false
	case allowed.Operator == corev1.TolerationOpExists:
		return true
	}
	sameOperator := cmp.Or(allowed.Operator, corev1.TolerationOpEqual) == cmp.Or(asked.Operator, corev1.TolerationOpEqual)
	return sameOperator && allowed.Value == asked.Value
}

// grantTotals gives each claim that its namespace has no room for the annotations that make room for all of them.
func (b *builder) grantTotals(namespace string, claims []*Claim) {
	if !slices.ContainsFunc(claims, func(claim *Claim) bool { return claim.demand.overTotal }) {
		return
	}
	var held, needed Usage
	balancers := b.countProvisioned(namespace)
	for _, claim := range claims {
		held, needed = held.Plus(claim.demand.held), needed.Plus(claim.demand.held.atLeast(claim.demand.wanted))
		if claim.Balancer == nil && claim.demand.overTotal {
			balancers++
		}
	}
	allowance, annotations := b.allowanceOf(namespace), map[string]string{}
	for _, l := range allowance.bounds() {
		need := needed[l.dimension]
		switch {
		case l.quota == "" && need > l.most:
			annotations[l.annotation] = l.dimension.format(need)
		case need > l.most, need > held[l.dimension] && need+l.used > l.most:
			annotations[berthv1.AnnotationIgnoreQuota] = "true"
		}
	}
	if balancers > allowance.maxBalancers() {
		annotations[berthv1.AnnotationMaxLoadBalancers] = strconv.FormatInt(balancers, 10)
	}
	for _, claim := range claims {
		if claim.demand.overTotal {
			claim.Excess.Annotations = annotations
		}
	}
}
