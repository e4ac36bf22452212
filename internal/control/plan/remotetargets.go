package plan

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// A remote target is an F5 device or a Google Cloud project where a load balancer may have objects. A LoadBalancer lists
// its targets in status.footprints: first the old targets that still need cleaning up, and last the current target.
// So the operator can clean up even after the claim or the class has been deleted.

// answeredAddresses returns the addresses that a speaker answers for, or that a remote target may answer for.
func answeredAddresses(in Input) map[netip.Addr]bool {
	answered := map[netip.Addr]bool{}
	maps.Copy(answered, in.StillAnswered)
	for _, stored := range in.LoadBalancers {
		for _, target := range stored.Status.Footprints {
			for _, text := range target.Addresses {
				if address, err := netip.ParseAddr(text); err == nil {
					answered[address] = true
				}
			}
		}
	}
	return answered
}

// trackRemoteTargets updates each load balancer's status.footprints, and finds the targets that need cleaning up.
func (b *builder) trackRemoteTargets() {
	if b.Standalone {
		return
	}
	for _, balancer := range b.balancers {
		status := &balancer.Object.Status
		current := currentRemoteTarget(balancer)
		// An admin sets this annotation to leave the objects of old targets where they are, so that nothing waits for
		// them.
		abandoned := balancer.Object.Annotations[berthv1.AnnotationAbandon] == "true"
		for _, stored := range status.Footprints {
			switch {
			case current != nil && isSameTarget(stored, *current):
				// The device may answer for an old address until the operator calls ForgetOldAddresses.
				merged := slices.Concat(current.Addresses, stored.Addresses)
				slices.Sort(merged)
				current.Addresses = slices.Compact(merged)
			case !abandoned:
				balancer.PendingCleanups = append(balancer.PendingCleanups, b.withCurrentSettings(stored))
			}
		}
		status.Footprints = slices.Clone(balancer.PendingCleanups)
		if current != nil {
			balancer.recordCurrentTarget(*current)
		}
		// No speaker may announce the addresses while an old device may still answer for any of them.
		hasAddresses := func(target berthv1.RemoteTarget) bool { return len(target.Addresses) > 0 }
		if slices.ContainsFunc(balancer.PendingCleanups, hasAddresses) {
			balancer.Announced = nil
		}
	}
}

// currentRemoteTarget returns the target that should serve a load balancer.
// It returns nil if the load balancer has no claim, or if its provider is not remote.
func currentRemoteTarget(balancer *Balancer) *berthv1.RemoteTarget {
	engine := balancer.Object.Status.Engine
	if balancer.Claim == nil || !hasRemoteProvider(engine) {
		return nil
	}
	return &berthv1.RemoteTarget{
		Engine:    *engine,
		ClassName: balancer.Claim.ClassName,
		Addresses: FormatAddresses(balancer.Addresses()),
	}
}

// recordCurrentTarget appends the current target to status.footprints, if it is in use or is about to be used.
// An unused target is left out, because a deletion would then wait for a provider that has nothing to clean up.
func (b *Balancer) recordCurrentTarget(current berthv1.RemoteTarget) {
	isCurrent := func(target berthv1.RemoteTarget) bool { return isSameTarget(target, current) }
	alreadyStored := b.Stored != nil && slices.ContainsFunc(b.Stored.Status.Footprints, isCurrent)
	readyToUse := b.Serving != nil && len(b.PendingCleanups) == 0
	if !alreadyStored && !readyToUse {
		return
	}
	status := &b.Object.Status
	slices.Sort(current.Addresses)
	status.Footprints = append(status.Footprints, current)
	if b.Serving != nil {
		hasFinalizer := slices.Contains(b.Stored.Finalizers, berthv1.Finalizer)
		b.Serving.Remote.Recorded = hasFinalizer && equality.Semantic.DeepEqual(b.Stored.Status.Footprints, status.Footprints)
	}
}

// withCurrentSettings returns an old target with its class's current settings, if the class still names that target.
// That lets an admin unblock a clean-up by fixing the URL or the credentials in the class.
func (b *builder) withCurrentSettings(target berthv1.RemoteTarget) berthv1.RemoteTarget {
	class := b.classes[target.ClassName]
	if class == nil || class.Problem != nil {
		return target
	}
	engine := engineOf(class.Stored, nil)
	if engine != nil && isSameTarget(target, berthv1.RemoteTarget{Engine: *engine, ClassName: target.ClassName}) {
		target.Engine = *engine
	}
	return target
}

// isSameTarget reports whether two targets refer to the same remote objects.
func isSameTarget(x, y berthv1.RemoteTarget) bool {
	switch {
	case x.F5 != nil && y.F5 != nil:
		// A new URL in the same class means that the same device has moved.
		sameDevice := x.ClassName == y.ClassName || strings.TrimSuffix(x.F5.URL, "/") == strings.TrimSuffix(y.F5.URL, "/")
		return sameDevice && x.F5.ClusterName == y.F5.ClusterName
	case x.GCP != nil && y.GCP != nil:
		return x.GCP.Project == y.GCP.Project && x.GCP.ClusterName == y.GCP.ClusterName
	}
	return false
}

// ForgetOldAddresses records that the current remote target answers only for the load balancer's current addresses.
// The operator calls it once the provider has been programmed. The old addresses can then go to other owners.
func (b *Balancer) ForgetOldAddresses() {
	targets := b.Object.Status.Footprints
	targets[len(targets)-1].Addresses = slices.Sorted(slices.Values(FormatAddresses(b.storedAddresses)))
}
