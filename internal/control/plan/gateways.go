package plan

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
)

// A Gateway either shares a real claim that it names, or has a load balancer of its own. In the second case the plan
// makes a synthetic claim for it, so that the Gateway meets the same pools, classes and limits as a claim does.
//
// A Gateway's Placement has two kinds of fault. Refusal makes the Gateway's condition Accepted false, and Obstacle makes
// its condition Programmed false.

// Gateway is the plan for one of Berth's Gateways.
type Gateway struct {
	gateway.Request
	// ServedBy is the claim that the Gateway shares, or else its synthetic claim. It is nil if the Gateway has neither.
	ServedBy *Claim
	// Placement tells the Gateway API translator which load balancer serves the Gateway, or why none does.
	Placement gateway.Placement
}

// SyntheticClaimKey returns the namespace and name of a Gateway's synthetic claim. The name is gateway.NAME, shortened
// if needed to fit a label value. It cannot clash with a real claim, whose name never has a dot.
func SyntheticClaimKey(gateway types.NamespacedName) types.NamespacedName {
	name := "gateway." + gateway.Name
	if len(name) > maxBalancerName {
		name = withHashSuffix(name, name, maxBalancerName)
	}
	return types.NamespacedName{Namespace: gateway.Namespace, Name: name}
}

// ProvisionedGateways returns the set of Gateways that are bound to a LoadBalancer of their own.
func ProvisionedGateways(balancers []*berthv1.LoadBalancer) map[types.NamespacedName]bool {
	gateways := map[types.NamespacedName]bool{}
	for _, balancer := range balancers {
		if gateway, found := boundGateway(balancer); found {
			gateways[gateway] = true
		}
	}
	return gateways
}

// readGateways decides which claim serves each Gateway, given the real claims. It returns the synthetic claims it made.
func (b *builder) readGateways(claims []*Claim) (synthetic []*Claim) {
	liveClaims := map[types.NamespacedName]*Claim{}
	for _, claim := range claims {
		if claim.Stored.DeletionTimestamp == nil {
			liveClaims[claim.Key()] = claim
		}
	}
	for _, request := range b.Gateways {
		g := &Gateway{
			Request:   request,
			Placement: gateway.Placement{Refusal: request.Refusal, ClosedPorts: map[gateway.Port]*fault.Fault{}},
		}
		b.gateways = append(b.gateways, g)
		g.ServedBy = b.chooseGatewayClaim(g, liveClaims)
		if g.ServedBy == nil {
			continue
		}
		g.ServedBy.Gateways = append(g.ServedBy.Gateways, g)
		if g.ServedBy.Gateway != nil {
			synthetic = append(synthetic, g.ServedBy)
		}
	}
	return synthetic
}

// chooseGatewayClaim returns the real claim that a Gateway shares, or a new synthetic claim.
// It returns nil if the Gateway is not to be served. It records any fault in the Gateway's Placement.
func (b *builder) chooseGatewayClaim(g *Gateway, liveClaims map[types.NamespacedName]*Claim) *Claim {
	syntheticKey := SyntheticClaimKey(g.Key()).String()
	for _, reserved := range b.reservedBalancers[syntheticKey] {
		if reserved.isUninstalling() {
			g.Placement.Obstacle = fault.New(gatewayv1.GatewayReasonPending, "Berth is being removed").
				WithRemedy("to keep this Gateway, ask an admin to remove the annotation %s from LoadBalancer %s",
					berthv1.AnnotationUninstalling, reserved.Object.Name)
			return nil
		}
	}
	wantsToShare := g.Claim != ""
	shared := liveClaims[types.NamespacedName{Namespace: g.Gateway.Namespace, Name: g.Claim}]
	if wantsToShare && shared == nil {
		missing := fault.New(gatewayv1.GatewayReasonInvalidParameters,
			"spec.infrastructure.parametersRef names claim %s, which is not in namespace %s", g.Claim, g.Gateway.Namespace).
			WithRemedy("create it, or remove the reference to get a load balancer of the Gateway's own")
		g.Placement.Refusal = cmp.Or(g.Placement.Refusal, missing)
	}
	refused := g.Placement.Refusal != nil

	// A Gateway keeps its own load balancer after a refused edit, and until the claim that it wants to share is bound.
	own := b.boundBalancers[syntheticKey]
	canMoveToShared := shared != nil && !refused && b.boundBalancers[shared.Key().String()] != nil
	keepsOwn := own != nil && !canMoveToShared
	wantsOwn := !wantsToShare && !refused
	if keepsOwn || wantsOwn {
		return &Claim{Stored: newSyntheticClaim(g.Request, own), Gateway: g.Gateway, gatewayRefusal: g.Placement.Refusal}
	}
	// A refused Gateway stays on the shared claim if it is already served there.
	alreadyServed := len(g.Gateway.Status.Addresses) > 0
	if shared != nil && (!refused || alreadyServed) {
		return shared
	}
	return nil
}

// isUninstalling reports whether `berth uninstall` has marked the LoadBalancer, so that its Gateway must unbind.
// The plan does not delete that LoadBalancer. The mark would go with it, and the Gateway would get a new LoadBalancer.
func (b *Balancer) isUninstalling() bool {
	return b.Object.Annotations[berthv1.AnnotationUninstalling] == "true"
}

// newSyntheticClaim returns the claim that stands for a Gateway. The claim is never stored, so its status is rebuilt
// from Berth's conditions on the Gateway, and from the Gateway's own load balancer. The argument own is that load
// balancer, or nil.
func newSyntheticClaim(request gateway.Request, own *Balancer) *berthv1.LoadBalancerClaim {
	key := SyntheticClaimKey(request.Key())
	stored := request.Gateway
	claim := &berthv1.LoadBalancerClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:         key.Namespace,
			Name:              key.Name,
			UID:               stored.UID,
			Generation:        stored.Generation,
			CreationTimestamp: stored.CreationTimestamp,
		},
		Spec: berthv1.LoadBalancerClaimSpec{ClassName: request.ClassName, Addresses: request.Addresses},
	}
	status := &claim.Status
	for _, condition := range stored.Status.Conditions {
		if unprefixed, isBerths := strings.CutPrefix(condition.Type, berthv1.AnnotationPrefix); isBerths {
			condition.Type = unprefixed
			status.Conditions = append(status.Conditions, condition)
			status.ObservedGeneration = condition.ObservedGeneration
		}
	}
	if own != nil {
		status.ClassName = own.Stored.Spec.ClassName
		status.LoadBalancerName = own.Stored.Name
		status.Addresses = own.Stored.Status.Addresses
		status.Placement = own.Stored.Status.Placement
	}
	return claim
}

// finishGateways completes each Gateway's Placement once the claims are planned. It returns the Gateways sorted by name.
func (b *builder) finishGateways() []*Gateway {
	for _, g := range b.gateways {
		claim := g.ServedBy
		if claim == nil {
			continue
		}
		if claim.Balancer != nil && claim.Balancer.Serving != nil {
			g.Placement.Target = claim.Key()
		}
		isSynthetic := claim.Gateway != nil
		if isSynthetic && claim.gatewayRefusal == nil && claim.Problem != nil {
			g.recordClaimProblem(claim.Problem)
		}
	}
	return slices.SortedFunc(slices.Values(b.gateways), func(x, y *Gateway) int { return byName(x.Gateway, y.Gateway) })
}

// recordClaimProblem copies the fault of a Gateway's synthetic claim to its Placement, with a reason from Gateway API.
func (g *Gateway) recordClaimProblem(problem *fault.Fault) {
	withReason := func(reason gatewayv1.GatewayConditionReason) *fault.Fault {
		return fault.New(reason, "%w", problem)
	}
	addressReasons := []string{ReasonAddressInvalid, ReasonBalancerMismatch, ReasonBalancerTaken, ReasonRecycling}
	isAboutAddress := g.ServedBy.addressFailed || slices.Contains(addressReasons, problem.Reason)
	switch {
	case isAboutAddress && len(g.Addresses) > 0:
		g.Placement.Obstacle = withReason(gatewayv1.GatewayReasonAddressNotUsable)
	case isAboutAddress:
		g.Placement.Obstacle = withReason(gatewayv1.GatewayReasonAddressNotAssigned)
	case problem.Reason == ReasonLimitExceeded:
		g.Placement.Obstacle = withReason(gatewayv1.GatewayReasonNoResources)
	default:
		g.Placement.Refusal = withReason(gatewayv1.GatewayReasonInvalidParameters)
	}
}

// Placements returns each Gateway's Placement, by the Gateway's namespace and name.
func (p Plan) Placements() map[types.NamespacedName]gateway.Placement {
	placements := map[types.NamespacedName]gateway.Placement{}
	for _, g := range p.Gateways {
		placements[g.Key()] = g.Placement
	}
	return placements
}

// withoutIngressDefaults returns a copy of a class for a Gateway to use. It leaves out the defaults that only Ingresses
// need, so that none of them can get the Gateway refused or serve traffic on its ports.
func withoutIngressDefaults(class *berthv1.LoadBalancerClass) *berthv1.LoadBalancerClass {
	trimmed := *class
	defaults := &trimmed.Spec.Defaults
	defaults.Listeners = nil
	defaults.DefaultBackend = nil
	defaults.DefaultCertificate = nil
	defaults.IngressNamespaces = nil
	defaults.Compatibility = ""
	defaults.AnnotationDefaults = nil
	return &trimmed
}
