package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// readBalancers gives each stored LoadBalancer its addresses before any claim may take one.
func (b *builder) readBalancers() {
	b.balancers, b.boundTo, b.reservedFor = map[string]*Balancer{}, map[string]*Balancer{}, map[string][]*Balancer{}
	b.forService = map[berthv1.ClaimRef]*Balancer{}
	b.hostsIn, b.ownedBy, b.adminPorts = map[string][]*Balancer{}, map[string][]string{}, map[int32][]*Balancer{}
	byAge := oldestFirst(b.LoadBalancers)
	for _, stored := range byAge {
		balancer := &Balancer{Stored: stored, Object: stored.DeepCopy()}
		b.add(balancer)
		if stored.Spec.ClaimRef == nil {
			b.unreserved = append(b.unreserved, balancer)
		}
		if owner := boundOwner(stored); owner != "" && b.boundTo[owner] == nil {
			b.boundTo[owner] = balancer
		}
		if balancer.ForServices() && b.forService[*stored.Spec.ClaimRef] == nil {
			b.forService[*stored.Spec.ClaimRef] = balancer
		}
		if owner := claimKey(stored.Spec.ClaimRef); owner != "" {
			b.reservedFor[owner] = append(b.reservedFor[owner], balancer)
		}
	}
	slices.SortFunc(b.unreserved, func(x, y *Balancer) int { return byName(x.Object, y.Object) })
	for _, stored := range byAge {
		b.holdAddresses(b.balancers[stored.Name])
	}
}

// add puts a balancer in the plan and its indexes, if it is not there yet.
func (b *builder) add(balancer *Balancer) {
	name := balancer.Object.Name
	if ref := balancer.Object.Spec.ClaimRef; ref != nil && b.balancers[name] == nil {
		b.ownedBy[ref.Namespace] = append(b.ownedBy[ref.Namespace], name)
	}
	if access := balancer.Object.Status.Access; access != nil && access.AdminPort != 0 {
		b.adminPorts[access.AdminPort] = append(b.adminPorts[access.AdminPort], balancer)
	}
	b.balancers[name] = balancer
}

// holdAddresses takes the spec at its word, since that is how a backup brings
// an address back. A spec that cannot be honoured leaves the earlier addresses in place.
func (b *builder) holdAddresses(balancer *Balancer) {
	if !balancer.Pooled() && len(balancer.Object.Spec.Addresses) == 0 {
		return
	}
	name := balancer.Object.Name
	listed, problem := parseAddresses("spec.addresses", balancer.Object.Spec.Addresses)
	if problem == nil && len(listed) == 0 {
		problem = fault.New(ReasonAddressInvalid, "spec.addresses is empty").WithRemedy("list the address that this load balancer should have")
	}
	for _, address := range listed {
		switch owner := b.allocator.Owner(address); owner {
		case name:
		case "":
			problem = cmp.Or(problem, b.checkUsable(address))
		default:
			holder := b.describeOwner(owner, balancer.namespace())
			problem = cmp.Or(problem, holder.in(fault.New(ReasonAddressTaken, "address %s is held by %s", address, holder.text).
				WithRemedy("delete that one, or give this one another address")))
		}
	}
	if problem == nil {
		for _, address := range listed {
			b.allocator.Assign(address, name)
		}
		balancer.held = listed
		balancer.Problem = checkSelector("spec.namespaceSelector", balancer.Object.Spec.NamespaceSelector)
		return
	}
	for _, ipv4 := range []bool{true, false} {
		if address := ofFamily(b.allocator.Owned(name), ipv4); address.IsValid() {
			balancer.held = append(balancer.held, address)
		}
	}
	if balancer.Provisioned() && len(balancer.held) > 0 {
		balancer.Object.Spec.Addresses = FormatAddresses(balancer.held)
		return
	}
	balancer.Problem = problem
}

// planUnbound decides what becomes of the load balancers that nothing uses.
func (b *builder) planUnbound(claims []*Claim) {
	leaving := map[string]*Claim{}
	for _, claim := range claims {
		if claim.Stored.DeletionTimestamp != nil {
			claim.Finished = true
			leaving[claim.Key().String()] = claim
		}
	}
	for _, balancer := range b.balancers {
		if balancer.Bound() {
			continue
		}
		spec, status := balancer.Object.Spec, &balancer.Object.Status
		wasBoundTo, reservedFor := boundOwner(balancer.Stored), claimKey(spec.ClaimRef)
		// It stays as it is until the provider has let go.
		if len(balancer.Leftovers) > 0 {
			if claim := leaving[cmp.Or(wasBoundTo, reservedFor)]; claim != nil {
				claim.Finished, claim.Awaits = false, balancer
			}
			continue
		}
		// One that was never bound may have been restored ahead of its claim, so it waits.
		balancer.Recycle = !balancer.uninstalling() && spec.ReclaimPolicy == berthv1.ReclaimDelete && (status.Phase == berthv1.PhaseBound || leaving[reservedFor] != nil)
		if claim := leaving[cmp.Or(wasBoundTo, reservedFor)]; claim != nil && (balancer.Recycle || wasBoundTo != "") {
			claim.Finished = false
		}
		if balancer.Recycle {
			continue
		}
		status.Phase, status.Owner = berthv1.PhaseAvailable, ""
		status.Settings, status.Access, status.Engine, status.GatewayPorts = nil, nil, nil, nil
		if ref := spec.ClaimRef; ref != nil {
			status.Phase, status.Owner = berthv1.PhaseReserved, ref.Namespace+"/"+ref.Name
		}
	}
}

// deferNewcomers keeps two LoadBalancers from listing one address even while it passes from one to the other.
func (b *builder) deferNewcomers() {
	listed := map[string]bool{}
	for _, stored := range b.LoadBalancers {
		if stored.Spec.ClaimRef != nil && stored.Spec.ClaimRef.Kind == berthv1.KindService && stored.Status.Phase == berthv1.PhaseBound {
			for _, address := range stored.Spec.Addresses {
				listed[address] = true
			}
		}
	}
	for _, balancer := range b.balancers {
		balancer.Deferred = balancer.Stored == nil && slices.ContainsFunc(balancer.Object.Spec.Addresses, func(address string) bool { return listed[address] })
	}
}

// Bound says that a claim or a Service uses the load balancer.
func (b *Balancer) Bound() bool { return b.Claim != nil || len(b.Services) > 0 }

// ForServices says that its owner is a Service.
func (b *Balancer) ForServices() bool {
	return b.Object.Spec.ClaimRef != nil && b.Object.Spec.ClaimRef.Kind == berthv1.KindService
}

func (b *Balancer) lists(address netip.Addr) bool {
	return slices.Contains(b.Object.Spec.Addresses, address.String())
}

// Provisioned tells a LoadBalancer that Berth made, and may edit, from an admin's.
func (b *Balancer) Provisioned() bool {
	ref := b.Object.Spec.ClaimRef
	return b.Object.Labels[berthv1.LabelManagedBy] == berthv1.ManagedByBerth && ref != nil && b.Object.Name == BalancerName(*ref)
}

// Named says that a person chose the addresses of a claim's load balancer, and no pool.
func (b *Balancer) Named() bool { return !b.Provisioned() || vagueness(b.Claim) == 0 }

// Addresses are those that the load balancer has for certain, sorted.
func (b *Balancer) Addresses() []netip.Addr {
	return slices.SortedFunc(slices.Values(b.held), netip.Addr.Compare)
}

// Renumbering says that the load balancer is about to be stored with other addresses than it serves.
func (b *Balancer) Renumbering() bool {
	return b.Provisioned() && b.Pooled() && b.Problem == nil && !slices.Equal(FormatAddresses(b.held), b.Object.Spec.Addresses)
}

// boundOwner is the NAMESPACE/NAME of the claim that a LoadBalancer was last seen bound to, or empty.
func boundOwner(stored *berthv1.LoadBalancer) string {
	if stored == nil || stored.Status.Phase != berthv1.PhaseBound || stored.Spec.ClaimRef != nil && claimKey(stored.Spec.ClaimRef) == "" {
		return ""
	}
	if gateway, is := boundGateway(stored); is {
		return StandInKey(gateway).String()
	}
	return stored.Status.Owner
}

// boundGateway is the Gateway that a LoadBalancer was last seen bound to. It goes by the status, since an admin may have edited
// the claimRef since. The owner there has no kind, but a claim's settings always have listeners, and a Gateway's none.
func boundGateway(stored *berthv1.LoadBalancer) (_ types.NamespacedName, is bool) {
	ref := stored.Spec.ClaimRef
	if settings := stored.Status.Settings; settings != nil && (ref == nil || ref.Kind != berthv1.KindService) {
		is = len(settings.Listeners) == 0
	} else if ref != nil {
		is = ref.Kind == berthv1.KindGateway
	}
	namespace, name, _ := strings.Cut(stored.Status.Owner, "/")
	return types.NamespacedName{Namespace: namespace, Name: name}, is && stored.Status.Phase == berthv1.PhaseBound
}
