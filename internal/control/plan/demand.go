package plan

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// demand is what one claim's proxies need of their namespace's allowance.
type demand struct {
	// held follows from the settings that were last accepted, and wanted from those that the claim asks for.
	held, wanted Usage
	// earlier is what the claim held when it was judged.
	earlier Usage
	// others has what the namespace's other claims held when this one was judged, by name.
	// It is nil if the claim asks for no change, and so was not judged.
	others map[string]Usage
	// refusal is how it was judged. The zero value admits it.
	refusal fault.Fault
	// overTotal says that the namespace's allowance has no room for the claim.
	overTotal bool
}

// holdings has what the accepted settings of each claim use, by namespace and then by name.
type holdings map[string]map[string]Usage

func (h holdings) set(claim *Claim, held Usage) {
	namespace := claim.Stored.Namespace
	if h[namespace] == nil {
		h[namespace] = map[string]Usage{}
	}
	h[namespace][claim.Stored.Name] = held
	claim.demand.held = held
}

// heldBy is what a load balancer's last accepted settings use.
func (b *builder) heldBy(balancer *Balancer) Usage {
	status := balancer.Object.Status
	if status.Settings == nil || status.Engine != nil && RemoteSettings(status.Engine.Engines) != nil {
		return Usage{}
	}
	return b.usageOf(status.Settings, ptr.Deref(status.Access, berthv1.Access{}).MaxNodes)
}

func (b *builder) usageOf(settings *berthv1.Settings, maxNodes int32) Usage {
	if settings.Replicas == nil || settings.Resources == nil {
		return Usage{}
	}
	proxies := *settings.Replicas
	if settings.Exposure == berthv1.ExposureHostNetwork {
		proxies = b.countHosts(settings, maxNodes)
	}
	return UsageOf(proxies, Requirements(settings.Resources))
}

// countHosts is how many proxies a claim on the host network is charged for: one for each node that it selects, and at least one.
// A tainted node counts, because a proxy that already runs there stays. A maxNodes of zero is no limit.
func (b *builder) countHosts(settings *berthv1.Settings, maxNodes int32) int32 {
	count := int32(countIf(b.Nodes, NodeFilter(settings)))
	if maxNodes != 0 {
		count = min(count, maxNodes)
	}
	return max(count, 1)
}

// checkDemand holds a change of a claim's settings to its namespace's allowance. Settings that stay as they are do not
// depend on what the namespace's pods use, so a team's own rolling update cannot disturb a claim that serves.
func (b *builder) checkDemand(claim *Claim, settings *berthv1.Settings, class *berthv1.LoadBalancerClass, all holdings) *fault.Fault {
	if RemoteSettings(class.Spec.Engines) != nil {
		return nil
	}
	d := &claim.demand
	d.wanted = b.usageOf(settings, ptr.Deref(class.Spec.Limits.Replicas, 0))
	if d.wanted == d.held && claim.Balancer != nil && equality.Semantic.DeepEqual(settings, claim.Balancer.Object.Status.Settings) {
		return nil
	}
	d.earlier, d.others = d.held, map[string]Usage{}
	maps.Copy(d.others, all[claim.Stored.Namespace])
	delete(d.others, claim.Stored.Name)
	problem := claim.judgeDemand(b.allowanceOf(claim.Stored.Namespace))
	if problem != nil {
		d.refusal, d.overTotal = *problem, !problem.Waiting
	}
	return problem
}

// judgeDemand lets a claim grow only into free room. It always lets one shrink, even in a namespace that is over its limits.
// No message has an amount that changes as pods come and go, since each new message is a write of the claim's status.
func (c *Claim) judgeDemand(allowance Allowance) *fault.Fault {
	d, namespace := c.demand, c.Stored.Namespace
	promised, occupied := d.wanted, d.wanted
	for name, held := range d.others {
		promised, occupied = promised.Plus(held), occupied.Plus(held.atLeast(allowance.Running[name]))
	}
	for name, running := range allowance.Running {
		_, counted := d.others[name]
		if !counted && name != c.Stored.Name {
			occupied = occupied.Plus(running)
		}
	}
	bounds := allowance.bounds()
	growing := slices.DeleteFunc(slices.Clone(bounds), func(l bound) bool { return d.wanted[l.dimension] <= d.earlier[l.dimension] })
	for _, l := range growing {
		if promised[l.dimension] > l.most {
			return fault.New(ReasonLimitExceeded, "namespace %s would have %s, which is above %s", namespace, l.dimension.describe(promised[l.dimension]), l.title()).
				WithRemedy("%s", l.remedy())
		}
	}
	for _, l := range growing {
		if promised[l.dimension]+l.used > l.most {
			return fault.New(ReasonLimitExceeded, "namespace %s would have %s, which is more than its own pods leave of %s",
				namespace, l.dimension.describe(promised[l.dimension]), l.title()).WithRemedy("%s", l.remedy())
		}
	}
	// Each edit leaves old proxies that may take their drainTimeout to stop, so edits in quick succession would pile them up.
	piledUp := slices.ContainsFunc(bounds, func(l bound) bool { return allowance.Stopping[l.dimension] > l.most })
	if piledUp || slices.ContainsFunc(growing, func(l bound) bool { return occupied[l.dimension]+l.used > l.most }) {
		return fault.Waitingf(ReasonLimitExceeded, "old proxies of namespace %s still take up its quota or its total", namespace).
			WithRemedy("wait until they have stopped, or mend the claim whose rollout is stuck")
	}
	return nil
}

// StandsWith says whether a plan that was built with some allowances would be the same with others.
// What pods use changes all the time, and matters only if it changes the answer to a claim that asks for a change.
func (p Plan) StandsWith(before, after map[string]Allowance) bool {
	compared := map[string]bool{}
	sameCeiling := func(x, y bound) bool {
		x.used, y.used = 0, 0
		return x == y
	}
	for _, claim := range p.Claims {
		namespace := claim.Stored.Namespace
		old, next := before[namespace], after[namespace]
		sameObjects := slices.Equal(old.Quotas, next.Quotas) && maps.Equal(old.Annotations, next.Annotations)
		if !sameObjects && !compared[namespace] && !slices.EqualFunc(old.bounds(), next.bounds(), sameCeiling) {
			return false
		}
		compared[namespace] = true
		if claim.demand.others == nil || sameObjects && old.Stopping == next.Stopping && maps.Equal(old.Running, next.Running) {
			continue
		}
		if ptr.Deref(claim.judgeDemand(next), fault.Fault{}) != claim.demand.refusal {
			return false
		}
	}
	return true
}

// reportOverTotal stalls the newest claims of a namespace whose totals or quota have been lowered below what it holds.
// They go on serving. The claims are given oldest first.
func (b *builder) reportOverTotal(claims []*Claim) {
	byNamespace := map[string][]*Claim{}
	for _, claim := range claims {
		byNamespace[claim.Stored.Namespace] = append(byNamespace[claim.Stored.Namespace], claim)
	}
	for namespace, own := range byNamespace {
		bounds := b.allowanceOf(namespace).bounds()
		var fitting Usage
		for _, claim := range own {
			sum := fitting.Plus(claim.demand.held)
			i := slices.IndexFunc(bounds, func(l bound) bool { return sum[l.dimension] > l.most })
			if i < 0 {
				fitting = sum
				continue
			}
			if !claim.demand.overTotal {
				l := bounds[i]
				claim.exceed(fault.New(ReasonLimitExceeded, "with these proxies namespace %s has %s, which is above %s",
					namespace, l.dimension.describe(sum[l.dimension]), l.title()).WithRemedy("%s", l.remedy()))
				claim.demand.overTotal = true
			}
		}
		b.grantTotals(namespace, own)
	}
}
