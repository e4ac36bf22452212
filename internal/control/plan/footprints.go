package plan

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// answered adds the addresses that a device may answer for to those that speakers do.
func answered(in Input) map[netip.Addr]bool {
	all := map[netip.Addr]bool{}
	maps.Copy(all, in.Answered)
	for _, stored := range in.LoadBalancers {
		for _, footprint := range stored.Status.Footprints {
			for _, text := range footprint.Addresses {
				if address, err := netip.ParseAddr(text); err == nil {
					all[address] = true
				}
			}
		}
	}
	return all
}

// trackFootprints notes where each load balancer is served, and finds what it has left behind elsewhere.
func (b *builder) trackFootprints() {
	if b.Standalone {
		return
	}
	for _, balancer := range b.balancers {
		status := &balancer.Object.Status
		var current *berthv1.Footprint
		if balancer.Claim != nil && status.Engine != nil && RemoteSettings(status.Engine.Engines) != nil {
			current = &berthv1.Footprint{Engine: *status.Engine, ClassName: balancer.Claim.ClassName, Addresses: FormatAddresses(balancer.Addresses())}
		}
		for _, footprint := range status.Footprints {
			switch {
			case current != nil && samePlace(footprint, *current):
				current.Addresses = slices.Compact(slices.Sorted(slices.Values(slices.Concat(current.Addresses, footprint.Addresses))))
			case balancer.Object.Annotations[berthv1.AnnotationAbandon] != "true":
				balancer.Leftovers = append(balancer.Leftovers, b.withCurrentSettings(footprint))
			}
		}
		status.Footprints = slices.Clone(balancer.Leftovers)
		// One that is yet to be used is not noted, or giving it up would wait for that provider too.
		if serving := balancer.Serving; current != nil && (len(balancer.Leftovers) == 0 && serving != nil || hasPlace(balancer.Stored, *current)) {
			slices.Sort(current.Addresses)
			status.Footprints = append(status.Footprints, *current)
			if serving != nil {
				serving.Remote.Recorded = slices.Contains(balancer.Stored.Finalizers, berthv1.Finalizer) &&
					equality.Semantic.DeepEqual(balancer.Stored.Status.Footprints, status.Footprints)
			}
		}
		// A speaker waits until the device has let go.
		if slices.ContainsFunc(balancer.Leftovers, func(footprint berthv1.Footprint) bool { return len(footprint.Addresses) > 0 }) {
			balancer.Announced = nil
		}
	}
}

func hasPlace(stored *berthv1.LoadBalancer, place berthv1.Footprint) bool {
	return stored != nil && slices.ContainsFunc(stored.Status.Footprints, func(footprint berthv1.Footprint) bool { return samePlace(footprint, place) })
}

// withCurrentSettings lets an admin mend the URL or the credentials that a clean-up waits for.
func (b *builder) withCurrentSettings(footprint berthv1.Footprint) berthv1.Footprint {
	if class := b.classes[footprint.ClassName]; class != nil && class.Problem == nil {
		if engine := engineOf(class.Stored, nil); engine != nil && samePlace(footprint, berthv1.Footprint{Engine: *engine, ClassName: footprint.ClassName}) {
			footprint.Engine = *engine
		}
	}
	return footprint
}

// samePlace says that both mean the same remote objects.
func samePlace(x, y berthv1.Footprint) bool {
	switch {
	case x.F5 != nil && y.F5 != nil:
		return x.F5.ClusterName == y.F5.ClusterName && (x.ClassName == y.ClassName || strings.TrimSuffix(x.F5.URL, "/") == strings.TrimSuffix(y.F5.URL, "/"))
	case x.GCP != nil && y.GCP != nil:
		return x.GCP.ClusterName == y.GCP.ClusterName && x.GCP.Project == y.GCP.Project
	}
	return false
}

// ForgetOldAddresses notes that the provider answers for no address but the current ones.
func (b *Balancer) ForgetOldAddresses() {
	footprints := b.Object.Status.Footprints
	footprints[len(footprints)-1].Addresses = slices.Sorted(slices.Values(FormatAddresses(b.held)))
}
