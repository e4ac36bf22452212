package plan

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

// This file checks that a namespace has room for the proxies that its claims ask for. admitClaim calls checkDemand for
// each claim, and stallClaimsOverAllowance runs once all claims are admitted.
//
// Two things limit a namespace's proxies: its totals, which are annotations such as berth.dev/max-proxies, and its
// quotas, which are ResourceQuotas. Together they are its allowance. A ceiling is one limit of either kind, in one
// dimension, such as the number of proxies or their CPU requests. A claim's accepted usage is what its last accepted
// settings use.

// demand is what one claim's proxies need from their namespace's allowance.
type demand struct {
	// accepted is what the claim's accepted settings use. It becomes equal to wanted if this plan admits the claim.
	accepted Usage
	// wanted is what the claim's current spec would use.
	wanted Usage
	// overAllowance is true if the claim does not fit the namespace's totals or quotas.
	overAllowance bool

	// The fields below are inputs and the result of checkGrowth. They are saved so that Plan.IsValidWith can repeat the
	// call with another allowance. They are zero if the claim asks for no change, because checkGrowth is not called then.

	// acceptedBefore is the claim's accepted usage before this plan.
	acceptedBefore Usage
	// otherClaims has the accepted usage of the namespace's other claims at the time of the call, by claim name. It is
	// non-nil, even if empty, exactly when checkGrowth was called.
	otherClaims map[string]Usage
	// refusal is the fault that checkGrowth returned, or the zero Fault if it returned nil.
	refusal fault.Fault
}

// acceptedUsage has what each claim's accepted settings use, by namespace and then by claim name.
type acceptedUsage map[string]map[string]Usage

// set records a claim's accepted usage, both in the map and in the claim's demand.
func (a acceptedUsage) set(claim *Claim, usage Usage) {
	namespace := claim.Stored.Namespace
	if a[namespace] == nil {
		a[namespace] = map[string]Usage{}
	}
	a[namespace][claim.Stored.Name] = usage
	claim.demand.accepted = usage
}

// acceptedUsageOf returns what a load balancer's last accepted settings use. A remote provider has no proxies to count.
func (b *builder) acceptedUsageOf(balancer *Balancer) Usage {
	status := balancer.Object.Status
	if status.Settings == nil || hasRemoteProvider(status.Engine) {
		return Usage{}
	}
	return b.usageOfSettings(status.Settings, ptr.Deref(status.Access, berthv1.Access{}).MaxNodes)
}

// usageOfSettings returns what all the proxies of a claim with these settings use.
// The argument maxNodes matters only for exposure HostNetwork.
func (b *builder) usageOfSettings(settings *berthv1.Settings, maxNodes int32) Usage {
	if settings.Replicas == nil || settings.Resources == nil {
		return Usage{}
	}
	proxies := *settings.Replicas
	if settings.Exposure == berthv1.ExposureHostNetwork {
		proxies = b.countHostNetworkProxies(settings, maxNodes)
	}
	return UsageOf(proxies, Requirements(settings.Resources))
}

// countHostNetworkProxies returns how many proxies a claim with exposure HostNetwork is charged for. That is one for
// each node that the claim selects, at least one, and at most maxNodes. A maxNodes of zero means no limit.
// A tainted node counts too, because a proxy that already runs on it stays.
func (b *builder) countHostNetworkProxies(settings *berthv1.Settings, maxNodes int32) int32 {
	count := int32(countIf(b.Nodes, NodeFilter(settings)))
	if maxNodes != 0 {
		count = min(count, maxNodes)
	}
	return max(count, 1)
}

// checkDemand checks a claim's new or changed settings against its namespace's allowance.
// It does not check unchanged settings, so a rolling update of the team's own pods cannot stall a claim that serves.
func (b *builder) checkDemand(
	claim *Claim, settings *berthv1.Settings, class *berthv1.LoadBalancerClass, accepted acceptedUsage,
) *fault.Fault {
	if isRemoteClass(class) {
		return nil
	}
	d := &claim.demand
	// With exposure HostNetwork each node runs one proxy, so the class's limit on replicas also limits the nodes.
	d.wanted = b.usageOfSettings(settings, ptr.Deref(class.Spec.Limits.Replicas, 0))
	sameUsage := claim.Balancer != nil && d.wanted == d.accepted
	if sameUsage && equality.Semantic.DeepEqual(settings, claim.Balancer.Object.Status.Settings) {
		return nil
	}
	d.acceptedBefore = d.accepted
	// The map must not be nil, because IsValidWith takes nil to mean that checkGrowth was not called.
	d.otherClaims = map[string]Usage{}
	maps.Copy(d.otherClaims, accepted[claim.Stored.Namespace])
	delete(d.otherClaims, claim.Stored.Name)

	problem := claim.checkGrowth(b.allowanceOf(claim.Stored.Namespace))
	if problem != nil {
		d.refusal = *problem
		d.overAllowance = !problem.Waiting
	}
	return problem
}

// checkGrowth checks that the allowance has capacity for each dimension in which the claim grows. A claim may shrink
// even in a namespace that is over its limits. But every edit, including one that shrinks the claim, waits while the
// namespace's stopping proxies alone exceed a ceiling.
//
// No message has an amount that changes as pods come and go, because each new message costs a write of the claim's
// status.
func (c *Claim) checkGrowth(allowance Allowance) *fault.Fault {
	d := c.demand
	namespace := c.Stored.Namespace

	// planned is what the namespace's proxies will use once every rollout has finished.
	// occupied also counts the old proxies of other claims, including deleted claims, that still run.
	planned, occupied := d.wanted, d.wanted
	for name, accepted := range d.otherClaims {
		planned = planned.Plus(accepted)
		occupied = occupied.Plus(accepted.atLeast(allowance.Running[name]))
	}
	for name, running := range allowance.Running {
		_, counted := d.otherClaims[name]
		if !counted && name != c.Stored.Name {
			occupied = occupied.Plus(running)
		}
	}

	ceilings := allowance.ceilings()
	growing := filter(ceilings, func(each ceiling) bool { return d.wanted[each.dimension] > d.acceptedBefore[each.dimension] })
	for _, each := range growing {
		if amount := planned[each.dimension]; amount > each.limit {
			return fault.New(ReasonLimitExceeded, "with this load balancer, namespace %s would have %s, which is above %s",
				namespace, each.dimension.describe(amount), each.title()).WithRemedy("%s", each.remedy(c))
		}
	}
	// The proxies fit each ceiling by themselves. But a quota also counts the pods that run in the namespace itself.
	for _, each := range growing {
		if amount := planned[each.dimension]; amount+each.usedByPods > each.limit {
			return fault.New(ReasonLimitExceeded,
				"with this load balancer, namespace %s would have %s, which together with the namespace's own pods is above %s",
				namespace, each.dimension.describe(amount), each.title()).WithRemedy("%s", each.remedy(c))
		}
	}

	// Each edit leaves old proxies, which may take their whole drainTimeout to stop. So that quick edits cannot pile
	// them up, even an edit that does not grow the claim waits while the stopping proxies alone exceed a ceiling.
	tooManyStopping := slices.ContainsFunc(ceilings, func(each ceiling) bool {
		return allowance.Stopping[each.dimension] > each.limit
	})
	blockedByOldProxies := slices.ContainsFunc(growing, func(each ceiling) bool {
		return occupied[each.dimension]+each.usedByPods > each.limit
	})
	if tooManyStopping || blockedByOldProxies {
		return fault.Waitingf(ReasonLimitExceeded,
			"old proxies of namespace %s are still running, and leave no room within the namespace's limits or ResourceQuotas", namespace).
			WithRemedy("wait until those proxies have stopped, or fix the claim whose rollout is stuck")
	}
	return nil
}

// IsValidWith reports whether a plan that was built with oldAllowances would be the same with newAllowances. The caller
// can then skip Build, which would otherwise run each time that a namespace's pods change. What pods use matters only
// if it changes whether a new or edited claim is admitted.
func (p Plan) IsValidWith(oldAllowances, newAllowances map[string]Allowance) bool {
	sameLimit := func(x, y ceiling) bool {
		x.usedByPods, y.usedByPods = 0, 0
		return x == y
	}
	comparedNamespaces := map[string]bool{}
	for _, claim := range p.Claims {
		namespace := claim.Stored.Namespace
		old, next := oldAllowances[namespace], newAllowances[namespace]
		// A changed ceiling always needs a new plan. Listing the ceilings is skipped if the ResourceQuotas and the
		// annotations are unchanged, or if an earlier claim of the namespace has had them compared.
		sameQuotasAndTotals := slices.Equal(old.Quotas, next.Quotas) && maps.Equal(old.Annotations, next.Annotations)
		if !sameQuotasAndTotals && !comparedNamespaces[namespace] && !slices.EqualFunc(old.ceilings(), next.ceilings(), sameLimit) {
			return false
		}
		comparedNamespaces[namespace] = true

		// The ceilings are the same. If checkGrowth ran for this claim, it must give the same result with the new
		// usage.
		if asksForChange := claim.demand.otherClaims != nil; !asksForChange {
			continue
		}
		if sameQuotasAndTotals && old.Stopping == next.Stopping && maps.Equal(old.Running, next.Running) {
			continue
		}
		if ptr.Deref(claim.checkGrowth(next), fault.Fault{}) != claim.demand.refusal {
			return false
		}
	}
	return true
}

// stallClaimsOverAllowance handles a namespace whose totals or quotas have been lowered below what its claims already
// use. The newest claims get a fault, but keep serving. Every claim that does not fit also gets Excess.Annotations,
// which tell an admin how to raise the namespace's limits. The claims must be sorted oldest first.
func (b *builder) stallClaimsOverAllowance(claims []*Claim) {
	byNamespace := map[string][]*Claim{}
	for _, claim := range claims {
		byNamespace[claim.Stored.Namespace] = append(byNamespace[claim.Stored.Namespace], claim)
	}
	for namespace, namespaceClaims := range byNamespace {
		ceilings := b.allowanceOf(namespace).ceilings()
		var fitting Usage // This is the sum of the older claims that fit.
		for _, claim := range namespaceClaims {
			sum := fitting.Plus(claim.demand.accepted)
			i := slices.IndexFunc(ceilings, func(each ceiling) bool { return sum[each.dimension] > each.limit })
			if i < 0 {
				fitting = sum
				continue
			}
			if !claim.demand.overAllowance {
				exceeded := ceilings[i]
				amount := exceeded.dimension.describe(sum[exceeded.dimension])
				claim.recordExcess(fault.New(ReasonLimitExceeded, "with this load balancer, namespace %s has %s, which is above %s",
					namespace, amount, exceeded.title()).WithRemedy("%s", exceeded.remedy(claim)))
				claim.demand.overAllowance = true
			}
		}
		b.suggestAnnotations(namespace, namespaceClaims)
	}
}
