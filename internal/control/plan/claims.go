package plan

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

func (b *builder) planClaims() []*Claim {
	var claims []*Claim
	for _, stored := range oldestFirst(b.Claims) {
		claims = append(claims, &Claim{Stored: stored})
	}
	claims = append(claims, b.readGateways(claims)...)
	slices.SortStableFunc(claims, func(x, y *Claim) int { return x.Stored.CreationTimestamp.Compare(y.Stored.CreationTimestamp.Time) })
	live := slices.DeleteFunc(slices.Clone(claims), func(claim *Claim) bool { return claim.Stored.DeletionTimestamp != nil })

	// What is bound stays bound, and counts against the limits before anything new does.
	b.served = map[classInNamespace]int32{}
	defaultClass, held := DefaultClass(b.Classes), holdings{}
	for _, claim := range live {
		if current := b.boundTo[claim.Key().String()]; current != nil {
			claim.Balancer, current.Claim = current, claim
			claim.ClassName = cmp.Or(current.Object.Spec.ClassName, claim.Stored.Status.ClassName, defaultClass)
			b.served[b.countedIn(claim.ClassName, claim.Stored.Namespace)]++
			held.set(claim, b.heldBy(current))
		}
	}
	b.holdAcceptedNames(live)
	// Those who name what they want go first, so that chance does not give it to another.
	inTurn := slices.SortedStableFunc(slices.Values(live), func(x, y *Claim) int { return cmp.Compare(vagueness(x), vagueness(y)) })
	for _, claim := range inTurn {
		claim.Problem = b.admit(claim, defaultClass, held)
		if balancer := claim.Balancer; balancer != nil {
			balancer.Object.Status.Phase, balancer.Object.Status.Owner = berthv1.PhaseBound, claim.Stored.Namespace+"/"+claim.Owner().Name
			balancer.Serving = b.serve(balancer)
		}
	}
	b.reportOverTotal(live)
	slices.SortFunc(claims, func(x, y *Claim) int { return byName(x.Stored, y.Stored) })
	return claims
}

func vagueness(claim *Claim) int {
	stored := claim.Stored
	if len(stored.Spec.Addresses) > 0 || stored.Spec.LoadBalancerName != "" || stored.Annotations[berthv1.AnnotationVIP] != "" {
		return 0
	}
	return 1
}

// admit applies a claim's request whole, or changes nothing and says why.
func (b *builder) admit(claim *Claim, defaultClass string, held holdings) *fault.Fault {
	namespace, current, currentClass := claim.Stored.Namespace, claim.Balancer, claim.ClassName
	asked, problem := readRequest(claim)
	claim.ClassName = cmp.Or(currentClass, asked.ClassName, defaultClass)
	if problem != nil {
		return problem
	}
	target, problem := b.findBalancer(claim, asked)
	if problem != nil {
		return problem
	}
	className := cmp.Or(asked.ClassName, target.Object.Spec.ClassName, claim.ClassName)
	class, problem := b.classFor(className, namespace)
	if problem != nil {
		return problem
	}
	asked.Exposure = cmp.Or(asked.Exposure, keptExposure(target, class))
	if claim.Gateway != nil {
		class = forGateways(class)
	}
	claim.Excess.Class = className
	class, settings, problem := b.fitClass(claim, asked.Settings, class, currentClass)
	if problem = cmp.Or(problem, b.checkIngressClassName(claim), b.checkNames(settings.CertificateNames, namespace, class)); problem != nil {
		return problem
	}
	b.checkClassGrants(claim, &settings, class)
	claim.exceed(b.checkDemand(claim, &settings, class, held))
	if b.balancers[target.Object.Name] == nil {
		problem = b.checkBalancerTotal(namespace)
		claim.exceed(problem)
		claim.demand.overTotal = claim.demand.overTotal || problem != nil
	}
	if claim.Problem != nil {
		return claim.Problem
	}
	switch {
	case target.Provisioned():
		problem = b.provision(target, asked, settings, class)
	case settings.Exposure != berthv1.ExposureVirtualIP:
		problem = fault.New(ReasonBalancerMismatch, "LoadBalancer %s is a virtual IP, not exposure %s", target.Object.Name, settings.Exposure).
			WithRemedy("remove spec.exposure")
	default:
		problem = checkSound(target)
	}
	if problem != nil {
		claim.unaddressed = true
		return problem
	}

	if current != nil {
		current.Claim = nil
		b.served[b.countedIn(currentClass, namespace)]--
	}
	b.served[b.countedIn(className, namespace)]++
	b.add(target)
	claim.Balancer, claim.ClassName, target.Claim = target, className, claim
	target.Object.Status.Settings, target.Object.Status.Engine = settings.DeepCopy(), engineOf(class, target.Object.Status.Access)
	held.set(claim, claim.demand.wanted)
	return nil
}

// fitClass resolves a claim's settings under the limits that are in force for its class, and returns the class with those limits.
func (b *builder) fitClass(
	claim *Claim, asked berthv1.Settings, stored *berthv1.LoadBalancerClass, currentClass string,
) (*berthv1.LoadBalancerClass, berthv1.Settings, *fault.Fault) {
	fit := func(class *berthv1.LoadBalancerClass) (berthv1.Settings, *fault.Fault) {
		settings, problem := resolveSettings(asked, class, b.surroundingsOf(claim, class))
		if claim.Gateway != nil {
			settings.Listeners = nil
		}
		return settings, cmp.Or(problem, b.checkClaimCount(claim, class, currentClass))
	}
	class, lowered := WithSharedLimits(stored, b.Classes)
	if b.Standalone {
		class, lowered = stored, false
	}
	settings, problem := fit(class)
	if problem == nil || !lowered {
		return class, settings, problem
	}
	_, ownProblem := fit(stored)
	if ownProblem == nil {
		problem.Remedy += fmt.Sprintf(" (class %s takes the lower limits of class %s)", class.Name, berthv1.DefaultClassName)
		claim.Excess.SharedLimits = true
		claim.exceed(problem)
	}
	return class, settings, problem
}

// checkClaimCount refuses only a claim that does not count against the class yet.
func (b *builder) checkClaimCount(claim *Claim, class *berthv1.LoadBalancerClass, currentClass string) *fault.Fault {
	namespace, limit := claim.Stored.Namespace, class.Spec.Limits.ClaimsPerNamespace
	counted := b.countedIn(class.Name, namespace)
	served := b.served[counted]
	if currentClass != "" && b.countedIn(currentClass, namespace) == counted {
		served--
	}
	if limit == nil || class.Name == currentClass || served < *limit {
		return nil
	}
	problem := fault.New(ReasonLimitExceeded, "namespace %s has reached its limit of %d claims of class %s", namespace, *limit, class.Name)
	if claim.Gateway != nil {
		problem.Cause += ", among which Gateways count"
	}
	return problem.WithRemedy("delete one, or ask an admin to raise limits.claimsPerNamespace")
}

// provision fills in the spec of a LoadBalancer that Berth makes for a claim.
func (b *builder) provision(balancer *Balancer, asked request, settings berthv1.Settings, class *berthv1.LoadBalancerClass) *fault.Fault {
	spec := &balancer.Object.Spec
	if settings.Exposure == berthv1.ExposureVirtualIP {
		if problem := b.assign(balancer, need{
			balancer: balancer.Object.Name, namespace: spec.ClaimRef.Namespace,
			have: b.keptAfterEdit(balancer, asked.PoolName), asked: asked.addresses, askedIn: asked.addressesIn,
			families: settings.IPFamilies, poolName: settings.PoolName, insist: asked.PoolName != "",
			remote: RemoteSettings(class.Spec.Engines) != nil,
		}); problem != nil {
			return problem
		}
		spec.Exposure, spec.ReclaimPolicy = "", cmp.Or(class.Spec.ReclaimPolicy, berthv1.ReclaimDelete)
		balancer.Object.Status.Access = nil
	} else {
		if problem := b.exposeDirectly(balancer, asked, settings, class); problem != nil {
			return problem
		}
		// There is no address to retain.
		spec.Exposure, spec.ReclaimPolicy = settings.Exposure, berthv1.ReclaimDelete
	}
	spec.ClassName, spec.Provider, spec.NamespaceSelector = class.Name, providerOf(class), nil
	return nil
}

func newBalancer(owner berthv1.ClaimRef) *Balancer {
	return &Balancer{Object: &berthv1.LoadBalancer{
		TypeMeta:   metav1.TypeMeta{APIVersion: berthv1.APIVersion, Kind: berthv1.KindLoadBalancer},
		ObjectMeta: metav1.ObjectMeta{Name: BalancerName(owner), Labels: map[string]string{berthv1.LabelManagedBy: berthv1.ManagedByBerth}},
		Spec:       berthv1.LoadBalancerSpec{ClaimRef: &owner},
	}}
}
