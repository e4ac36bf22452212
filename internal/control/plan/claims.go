package plan

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

// This file admits each claim: it checks the claim's spec, binds the claim to a load balancer, and records the settings
// as accepted. A refused claim goes on serving with the settings that were last accepted.
//
// A synthetic claim stands for a Gateway: see gateways.go. A provisioned LoadBalancer is one that Berth creates, and
// not an admin.

// planClaims admits or refuses every claim, including the synthetic claims of Gateways. It returns them sorted by name.
func (b *builder) planClaims() []*Claim {
	var claims []*Claim
	for _, stored := range oldestFirst(b.Claims) {
		claims = append(claims, &Claim{Stored: stored})
	}
	claims = append(claims, b.readGateways(claims)...)
	slices.SortStableFunc(claims, func(x, y *Claim) int {
		return x.Stored.CreationTimestamp.Compare(y.Stored.CreationTimestamp.Time)
	})
	live := filter(claims, func(claim *Claim) bool { return claim.Stored.DeletionTimestamp == nil })

	// A claim that is bound stays bound, and counts against the limits before any new claim does.
	b.claimCounts = map[claimCountKey]int32{}
	defaultClass := DefaultClass(b.Classes)
	accepted := acceptedUsage{}
	for _, claim := range live {
		current := b.boundBalancers[claim.Key().String()]
		if current == nil {
			continue
		}
		claim.Balancer = current
		current.Claim = claim
		claim.ClassName = cmp.Or(current.Object.Spec.ClassName, claim.Stored.Status.ClassName, defaultClass)
		b.claimCounts[b.countKey(claim.ClassName, claim.Stored.Namespace)]++
		accepted.set(claim, b.acceptedUsageOf(current))
	}
	b.reserveAcceptedCertificateNames(live)

	// Claims that name an address or a LoadBalancer go first, so that another claim is not given that one by chance.
	specific := filter(live, (*Claim).namesAddressOrBalancer)
	others := filter(live, func(claim *Claim) bool { return !claim.namesAddressOrBalancer() })
	for _, claim := range slices.Concat(specific, others) {
		claim.Problem = b.admitClaim(claim, defaultClass, accepted)
		if balancer := claim.Balancer; balancer != nil {
			balancer.Object.Status.Phase = berthv1.PhaseBound
			balancer.Object.Status.Owner = claim.Stored.Namespace + "/" + claim.Owner().Name
			balancer.Serving = b.buildServing(balancer)
		}
	}
	b.stallClaimsOverAllowance(live)
	slices.SortFunc(claims, func(x, y *Claim) int { return byName(x.Stored, y.Stored) })
	return claims
}

// namesAddressOrBalancer reports whether the claim asks for a specific IP address or a specific LoadBalancer.
func (c *Claim) namesAddressOrBalancer() bool {
	spec := &c.Stored.Spec
	return len(spec.Addresses) > 0 || spec.LoadBalancerName != "" || c.Stored.Annotations[berthv1.AnnotationVIP] != ""
}

// admitClaim checks a claim's current spec. If every check passes, it binds the claim and records the settings as
// accepted. Otherwise it returns the fault, and the claim keeps the load balancer and the settings that it had.
func (b *builder) admitClaim(claim *Claim, defaultClass string, accepted acceptedUsage) *fault.Fault {
	namespace := claim.Stored.Namespace
	// current and currentClass are empty for a claim that is not bound yet.
	current, currentClass := claim.Balancer, claim.ClassName

	// Find the load balancer, the class and the settings that the claim asks for.
	request, problem := readClaimRequest(claim)
	claim.ClassName = cmp.Or(currentClass, request.ClassName, defaultClass)
	if problem != nil {
		return problem
	}
	chosen, problem := b.findBalancer(claim, request)
	if problem != nil {
		return problem
	}
	className := cmp.Or(request.ClassName, chosen.Object.Spec.ClassName, claim.ClassName)
	class, problem := b.findUsableClass(className, claim)
	if problem != nil {
		return problem
	}
	request.Exposure = cmp.Or(request.Exposure, exposureToKeep(chosen, class))
	if claim.Gateway != nil {
		class = withoutIngressDefaults(class)
	}
	claim.Excess.Class = className
	class, settings, problem := b.applyClass(claim, request.Settings, class, currentClass)
	problem = cmp.Or(
		problem,
		b.checkIngressClassName(claim),
		b.checkCertificateNames(settings.CertificateNames, namespace, class),
	)
	if problem != nil {
		return problem
	}

	// Check all of these limits, even after one fails, so that claim.Excess has everything that an admin must allow.
	b.recordExcessOverClass(claim, &settings, class)
	claim.recordExcess(b.checkDemand(claim, &settings, class, accepted))
	if isNew := b.balancers[chosen.Object.Name] == nil; isNew {
		if problem := b.checkNamespaceBalancerLimit(namespace); problem != nil {
			claim.recordExcess(problem)
			claim.demand.overAllowance = true
		}
	}
	if claim.Problem != nil {
		return claim.Problem
	}

	// Give the claim its addresses. A LoadBalancer that an admin created has them already.
	switch {
	case chosen.IsCreatedByBerth():
		problem = b.provision(chosen, request, settings, class)
	case settings.Exposure != berthv1.ExposureVirtualIP:
		problem = fault.New(ReasonBalancerMismatch, "LoadBalancer %s has exposure VirtualIP, but the claim asks for exposure %s",
			chosen.Object.Name, settings.Exposure).WithRemedy("remove spec.exposure")
	default:
		problem = checkBalancerValid(chosen)
	}
	if problem != nil {
		claim.addressFailed = true
		return problem
	}

	// The claim is admitted. Move it from its current load balancer and class, which may be the same, to the new ones.
	if current != nil {
		current.Claim = nil
		b.claimCounts[b.countKey(currentClass, namespace)]--
	}
	b.claimCounts[b.countKey(className, namespace)]++
	b.addBalancer(chosen)
	claim.Balancer = chosen
	claim.ClassName = className
	chosen.Claim = claim
	chosen.Object.Status.Settings = settings.DeepCopy()
	chosen.Object.Status.Engine = engineOf(class, chosen.Object.Status.Access)
	accepted.set(claim, claim.demand.wanted)
	return nil
}

// applyClass fills in a claim's settings from its class, and checks the claim against the class's limits.
// It also returns the class with the limits that are in force, which WithSharedLimits may have lowered.
func (b *builder) applyClass(
	claim *Claim, requested berthv1.Settings, stored *berthv1.LoadBalancerClass, currentClass string,
) (*berthv1.LoadBalancerClass, berthv1.Settings, *fault.Fault) {
	resolve := func(class *berthv1.LoadBalancerClass) (berthv1.Settings, *fault.Fault) {
		settings, problem := resolveSettings(requested, class, b.resourceConstraintsOf(claim, class))
		if claim.Gateway != nil {
			settings.Listeners = nil // openGatewayPorts adds a Gateway's listeners later.
		}
		return settings, cmp.Or(problem, b.checkClaimCount(claim, class, currentClass))
	}
	class, lowered := WithSharedLimits(stored, b.Classes)
	if b.Standalone {
		class, lowered = stored, false
	}
	settings, problem := resolve(class)
	if problem == nil || !lowered {
		return class, settings, problem
	}
	// If the class's own limits would admit the claim, an admin who reads that class cannot see the cause.
	// So the remedy names the class that the lower limits come from.
	if _, ownProblem := resolve(stored); ownProblem == nil {
		problem.Remedy += fmt.Sprintf(" (class %s takes the lower limits of class %s)", class.Name, berthv1.DefaultClassName)
		claim.Excess.SharedLimits = true
		claim.recordExcess(problem)
	}
	return class, settings, problem
}

// checkClaimCount enforces the class's claimsPerNamespace. It never refuses a claim that already has the class.
func (b *builder) checkClaimCount(claim *Claim, class *berthv1.LoadBalancerClass, currentClass string) *fault.Fault {
	namespace := claim.Stored.Namespace
	limit := class.Spec.Limits.ClaimsPerNamespace
	key := b.countKey(class.Name, namespace)
	count := b.claimCounts[key]
	// The shipped classes have one count between them. A claim that moves from one to another is already in that count.
	if currentClass != "" && b.countKey(currentClass, namespace) == key {
		count--
	}
	if limit == nil || class.Name == currentClass || count < *limit {
		return nil
	}
	problem := fault.New(ReasonLimitExceeded, "namespace %s has reached its limit of %d claims of class %s",
		namespace, *limit, class.Name)
	if claim.Gateway != nil {
		problem.Cause += ", and each Gateway counts as a claim"
	}
	return problem.WithRemedy("delete one, or ask an admin to raise limits.claimsPerNamespace")
}

// provision fills in the spec of a LoadBalancer that Berth creates for a claim, including its addresses.
func (b *builder) provision(
	balancer *Balancer, request claimRequest, settings berthv1.Settings, class *berthv1.LoadBalancerClass,
) *fault.Fault {
	spec := &balancer.Object.Spec
	if settings.Exposure == berthv1.ExposureVirtualIP {
		problem := b.assignAddresses(balancer, addressRequest{
			balancer:      balancer.Object.Name,
			namespace:     spec.ClaimRef.Namespace,
			current:       b.addressesToKeep(balancer, request.PoolName),
			named:         request.addresses,
			addressSource: request.addressSource,
			families:      settings.IPFamilies,
			poolName:      settings.PoolName,
			requirePool:   request.PoolName != "",
			remote:        isRemoteClass(class),
		})
		if problem != nil {
			return problem
		}
		spec.Exposure = ""
		spec.ReclaimPolicy = cmp.Or(class.Spec.ReclaimPolicy, berthv1.ReclaimDelete)
		balancer.Object.Status.Access = nil
	} else {
		if problem := b.exposeDirectly(balancer, request, settings, class); problem != nil {
			return problem
		}
		spec.Exposure = settings.Exposure
		spec.ReclaimPolicy = berthv1.ReclaimDelete // There is no address to retain.
	}
	spec.ClassName = class.Name
	spec.Provider = providerOf(class)
	spec.NamespaceSelector = nil
	return nil
}

// newBalancer returns a load balancer for an owner. It has no address yet, and is not in the plan until addBalancer.
func newBalancer(owner berthv1.ClaimRef) *Balancer {
	return &Balancer{Object: &berthv1.LoadBalancer{
		TypeMeta: metav1.TypeMeta{APIVersion: berthv1.APIVersion, Kind: berthv1.KindLoadBalancer},
		ObjectMeta: metav1.ObjectMeta{
			Name:   BalancerName(owner),
			Labels: map[string]string{berthv1.LabelManagedBy: berthv1.ManagedByBerth},
		},
		Spec: berthv1.LoadBalancerSpec{ClaimRef: &owner},
	}}
}
