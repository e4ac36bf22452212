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

// This file reads the stored LoadBalancers at the start of Build. At the end it decides what becomes of those that no
// claim or Service is bound to. Such a LoadBalancer is recycled, which means deleted, or else stays with its addresses:
// Reserved if it has a claimRef, and Available if not.

// readBalancers indexes the stored LoadBalancers, and gives each its addresses before any claim can take them.
func (b *builder) readBalancers() {
	b.balancers = map[string]*Balancer{}
	b.boundBalancers = map[string]*Balancer{}
	b.reservedBalancers = map[string][]*Balancer{}
	b.serviceBalancers = map[berthv1.ClaimRef]*Balancer{}
	b.serviceBalancersByNamespace = map[string][]*Balancer{}
	b.balancerNamesByNamespace = map[string][]string{}
	b.adminPorts = map[int32][]*Balancer{}

	byAge := oldestFirst(b.LoadBalancers)
	for _, stored := range byAge {
		balancer := &Balancer{Stored: stored, Object: stored.DeepCopy()}
		b.addBalancer(balancer)
		if stored.Spec.ClaimRef == nil {
			b.unreserved = append(b.unreserved, balancer)
		}
		if owner := boundClaimKey(stored); owner != "" && b.boundBalancers[owner] == nil {
			b.boundBalancers[owner] = balancer
		}
		if balancer.IsForServices() && b.serviceBalancers[*stored.Spec.ClaimRef] == nil {
			b.serviceBalancers[*stored.Spec.ClaimRef] = balancer
		}
		if owner := claimKey(stored.Spec.ClaimRef); owner != "" {
			b.reservedBalancers[owner] = append(b.reservedBalancers[owner], balancer)
		}
	}
	slices.SortFunc(b.unreserved, func(x, y *Balancer) int { return byName(x.Object, y.Object) })
	for _, stored := range byAge {
		b.assignStoredAddresses(b.balancers[stored.Name])
	}
}

// addBalancer puts a balancer in the plan and in its indexes. It may be called again for the same balancer.
func (b *builder) addBalancer(balancer *Balancer) {
	name := balancer.Object.Name
	if ref := balancer.Object.Spec.ClaimRef; ref != nil && b.balancers[name] == nil {
		b.balancerNamesByNamespace[ref.Namespace] = append(b.balancerNamesByNamespace[ref.Namespace], name)
	}
	if access := balancer.Object.Status.Access; access != nil && access.AdminPort != 0 {
		b.adminPorts[access.AdminPort] = append(b.adminPorts[access.AdminPort], balancer)
	}
	b.balancers[name] = balancer
}

// assignStoredAddresses gives a stored LoadBalancer the addresses in its spec. It does so even if the ledger lacks
// them, because that is how a backup restores an address. If the spec is invalid, or lists another owner's address,
// the LoadBalancer keeps the addresses that the ledger has for it.
func (b *builder) assignStoredAddresses(balancer *Balancer) {
	name := balancer.Object.Name
	spec := &balancer.Object.Spec
	if !balancer.HasVirtualIP() && len(spec.Addresses) == 0 {
		return
	}
	listed, problem := parseAddresses("spec.addresses", spec.Addresses)
	if problem == nil && len(listed) == 0 {
		problem = fault.New(ReasonAddressInvalid, "spec.addresses is empty").
			WithRemedy("list the address that this load balancer should have")
	}
	for _, address := range listed {
		problem = cmp.Or(problem, b.checkStoredAddress(balancer, address))
	}
	if problem == nil {
		for _, address := range listed {
			b.allocator.Assign(address, name)
		}
		balancer.storedAddresses = listed
		balancer.Problem = checkSelector("spec.namespaceSelector", spec.NamespaceSelector)
		return
	}

	// The spec cannot be used, so fall back to the ledger's addresses, one of each family.
	for _, ipv4 := range []bool{true, false} {
		if address := firstOfFamily(b.allocator.Owned(name), ipv4); address.IsValid() {
			balancer.storedAddresses = append(balancer.storedAddresses, address)
		}
	}
	// Berth undoes a bad edit of a LoadBalancer that Berth created. If an admin created it, Berth only reports the fault.
	if balancer.IsCreatedByBerth() && len(balancer.storedAddresses) > 0 {
		spec.Addresses = FormatAddresses(balancer.storedAddresses)
		return
	}
	balancer.Problem = problem
}

// checkStoredAddress checks that a stored LoadBalancer may have an address that its spec lists.
func (b *builder) checkStoredAddress(balancer *Balancer, address netip.Addr) *fault.Fault {
	owner := b.allocator.Owner(address)
	switch owner {
	case balancer.Object.Name:
		return nil
	case "":
		return b.checkNotForbidden(address)
	}
	other := b.describeOwner(owner, balancer.namespace())
	return other.attachTo(fault.New(ReasonAddressTaken, "address %s is held by %s", address, other.text).
		WithRemedy("delete the load balancer that has the address, or put another address in this LoadBalancer's spec"))
}

// planUnbound decides whether each load balancer that nothing uses is deleted, Reserved or Available. It also decides
// which of the claims that are being deleted can lose their finalizer.
func (b *builder) planUnbound(claims []*Claim) {
	deleting := map[string]*Claim{}
	for _, claim := range claims {
		if claim.Stored.DeletionTimestamp != nil {
			claim.CanRemoveFinalizer = true // The loop below undoes this if the claim's load balancer needs more work.
			deleting[claim.Key().String()] = claim
		}
	}
	for _, balancer := range b.balancers {
		if balancer.IsBound() {
			continue
		}
		spec := &balancer.Object.Spec
		status := &balancer.Object.Status
		boundClaim := boundClaimKey(balancer.Stored)
		claimRefKey := claimKey(spec.ClaimRef)
		deletingOwner := deleting[cmp.Or(boundClaim, claimRefKey)]

		// The LoadBalancer stays as it is until the remote provider has removed its objects.
		if len(balancer.PendingCleanups) > 0 {
			if deletingOwner != nil {
				deletingOwner.CanRemoveFinalizer = false
				deletingOwner.AwaitedCleanup = balancer
			}
			continue
		}

		// A missing owner is not enough. A LoadBalancer that was never bound may have been restored before its claim.
		ownerIsGone := status.Phase == berthv1.PhaseBound || deleting[claimRefKey] != nil
		balancer.Recycle = ownerIsGone && spec.ReclaimPolicy == berthv1.ReclaimDelete && !balancer.isUninstalling()
		// The claim keeps its finalizer until the LoadBalancer's deletion or unbinding has been stored.
		if deletingOwner != nil && (balancer.Recycle || boundClaim != "") {
			deletingOwner.CanRemoveFinalizer = false
		}
		if !balancer.Recycle {
			markUnbound(balancer.Object)
		}
	}
}

// markUnbound clears the last owner's settings from a LoadBalancer's status, and makes it Reserved or Available.
func markUnbound(object *berthv1.LoadBalancer) {
	status := &object.Status
	status.Settings = nil
	status.Access = nil
	status.Engine = nil
	status.GatewayPorts = nil
	if ref := object.Spec.ClaimRef; ref != nil {
		status.Phase = berthv1.PhaseReserved
		status.Owner = ref.Namespace + "/" + ref.Name
	} else {
		status.Phase = berthv1.PhaseAvailable
		status.Owner = ""
	}
}

// deferCreations delays each new LoadBalancer whose address is still in the spec of another Service's LoadBalancer.
// That happens when a Service takes over a shared address. Two stored LoadBalancers must never list one address.
func (b *builder) deferCreations() {
	listed := map[string]bool{}
	for _, stored := range b.LoadBalancers {
		ref := stored.Spec.ClaimRef
		if ref != nil && ref.Kind == berthv1.KindService && stored.Status.Phase == berthv1.PhaseBound {
			for _, address := range stored.Spec.Addresses {
				listed[address] = true
			}
		}
	}
	isListed := func(address string) bool { return listed[address] }
	for _, balancer := range b.balancers {
		balancer.DeferCreation = balancer.Stored == nil && slices.ContainsFunc(balancer.Object.Spec.Addresses, isListed)
	}
}

// IsBound reports whether a claim or a Service uses the load balancer.
func (b *Balancer) IsBound() bool { return b.Claim != nil || len(b.Services) > 0 }

// IsForServices reports whether the LoadBalancer's claimRef names a Service.
func (b *Balancer) IsForServices() bool {
	return b.Object.Spec.ClaimRef != nil && b.Object.Spec.ClaimRef.Kind == berthv1.KindService
}

// specLists reports whether the address is in the spec that this plan will store.
func (b *Balancer) specLists(address netip.Addr) bool {
	return slices.Contains(b.Object.Spec.Addresses, address.String())
}

// IsCreatedByBerth reports whether Berth created the LoadBalancer. If not, an admin did, and Berth must not edit its spec.
func (b *Balancer) IsCreatedByBerth() bool {
	ref := b.Object.Spec.ClaimRef
	hasBerthLabel := b.Object.Labels[berthv1.LabelManagedBy] == berthv1.ManagedByBerth
	return hasBerthLabel && ref != nil && b.Object.Name == BalancerName(*ref)
}

// HasNamedAddresses reports whether a person chose the addresses, rather than Berth picking them from a pool.
// The load balancer must be bound to a claim.
func (b *Balancer) HasNamedAddresses() bool {
	return !b.IsCreatedByBerth() || b.Claim.namesAddressOrBalancer()
}

// Addresses returns the load balancer's stored addresses, sorted. It leaves out any that this plan has only just chosen.
func (b *Balancer) Addresses() []netip.Addr {
	return slices.SortedFunc(slices.Values(b.storedAddresses), netip.Addr.Compare)
}

// IsRenumbering reports whether this plan gives the load balancer other addresses than it serves now.
func (b *Balancer) IsRenumbering() bool {
	if !b.IsCreatedByBerth() || !b.HasVirtualIP() || b.Problem != nil {
		return false
	}
	return !slices.Equal(FormatAddresses(b.storedAddresses), b.Object.Spec.Addresses)
}

// boundClaimKey returns the NAMESPACE/NAME of the real or synthetic claim that a LoadBalancer's status is bound to.
// It returns "" if the LoadBalancer is nil, is not bound, or is for a Service.
func boundClaimKey(stored *berthv1.LoadBalancer) string {
	if stored == nil || stored.Status.Phase != berthv1.PhaseBound {
		return ""
	}
	if ref := stored.Spec.ClaimRef; ref != nil && claimKey(ref) == "" {
		return ""
	}
	if gateway, found := boundGateway(stored); found {
		return SyntheticClaimKey(gateway).String()
	}
	return stored.Status.Owner
}

// boundGateway returns the Gateway that a LoadBalancer's status is bound to, if its owner is a Gateway.
//
// The claimRef is only a fallback, because an admin may have edited it since the binding. The owner in the status has no
// kind, so the accepted settings tell the kinds apart: a claim's settings always have listeners, and a Gateway's never do.
func boundGateway(stored *berthv1.LoadBalancer) (_ types.NamespacedName, found bool) {
	ref := stored.Spec.ClaimRef
	settings := stored.Status.Settings
	isForService := ref != nil && ref.Kind == berthv1.KindService
	isForGateway := ref != nil && ref.Kind == berthv1.KindGateway
	if settings != nil && !isForService {
		isForGateway = len(settings.Listeners) == 0
	}
	namespace, name, _ := strings.Cut(stored.Status.Owner, "/")
	return types.NamespacedName{Namespace: namespace, Name: name}, isForGateway && stored.Status.Phase == berthv1.PhaseBound
}
