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

// Gateway is the plan for one of Berth's Gateways.
type Gateway struct {
	gateway.Request
	// On is the claim that it shares, or else its own stand-in. It is nil if there is neither.
	On        *Claim
	Placement gateway.Placement
}

// StandInKey is the key of the claim that stands in for a Gateway. No real claim has a dot in its name, and the name fits a label.
func StandInKey(gateway types.NamespacedName) types.NamespacedName {
	name := "gateway." + gateway.Name
	if len(name) > maxBalancerName {
		name = hashed(name, name, maxBalancerName)
	}
	return types.NamespacedName{Namespace: gateway.Namespace, Name: name}
}

// Provisioned holds the Gateways that have a LoadBalancer.
func Provisioned(balancers []*berthv1.LoadBalancer) map[types.NamespacedName]bool {
	gateways := map[types.NamespacedName]bool{}
	for _, balancer := range balancers {
		if gateway, is := boundGateway(balancer); is {
			gateways[gateway] = true
		}
	}
	return gateways
}

// readGateways gives a stand-in to each Gateway that is to have a load balancer of its own, so that it meets every rule that a claim does.
func (b *builder) readGateways(claims []*Claim) (standIns []*Claim) {
	byKey := map[types.NamespacedName]*Claim{}
	for _, claim := range claims {
		if claim.Stored.DeletionTimestamp == nil {
			byKey[claim.Key()] = claim
		}
	}
	for _, request := range b.Gateways {
		g := &Gateway{Request: request, Placement: gateway.Placement{Refusal: request.Refusal, ClosedPorts: map[gateway.Port]*fault.Fault{}}}
		b.gateways = append(b.gateways, g)
		key := StandInKey(g.Key()).String()
		if i := slices.IndexFunc(b.reservedFor[key], (*Balancer).uninstalling); i >= 0 {
			g.Placement.Obstacle = fault.New(gatewayv1.GatewayReasonPending, "Berth is being removed").
				WithRemedy("to keep it, ask an admin to take annotation %s off LoadBalancer %s", berthv1.AnnotationUninstalling, b.reservedFor[key][i].Object.Name)
			continue
		}
		shared := byKey[types.NamespacedName{Namespace: g.Gateway.Namespace, Name: g.Claim}]
		if g.Claim != "" && shared == nil {
			g.Placement.Refusal = cmp.Or(g.Placement.Refusal, fault.New(gatewayv1.GatewayReasonInvalidParameters,
				"spec.infrastructure.parametersRef names claim %s, which is not in namespace %s", g.Claim, g.Gateway.Namespace).
				WithRemedy("create it, or remove the reference to get a load balancer of the Gateway's own"))
		}
		// A refused edit, or a claim that cannot serve yet, takes nothing down.
		own := b.boundTo[key]
		switch {
		case own != nil && (shared == nil || g.Placement.Refusal != nil || b.boundTo[shared.Key().String()] == nil), g.Claim == "" && g.Placement.Refusal == nil:
			g.On = &Claim{Stored: standIn(request, own), Gateway: g.Gateway, refusal: g.Placement.Refusal}
			standIns = append(standIns, g.On)
		case shared != nil && (g.Placement.Refusal == nil || len(g.Gateway.Status.Addresses) > 0):
			g.On = shared
		default:
			continue
		}
		g.On.Gateways = append(g.On.Gateways, g)
	}
	return standIns
}

// uninstalling says that its Gateway must let go. It is not recycled, or the Gateway would get another.
func (b *Balancer) uninstalling() bool {
	return b.Object.Annotations[berthv1.AnnotationUninstalling] == "true"
}

// standIn is the claim that a Gateway amounts to. Its status is put together from the Gateway's and its LoadBalancer's.
func standIn(request gateway.Request, own *Balancer) *berthv1.LoadBalancerClaim {
	key, stored := StandInKey(request.Key()), request.Gateway
	claim := &berthv1.LoadBalancerClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: key.Namespace, Name: key.Name, UID: stored.UID, Generation: stored.Generation, CreationTimestamp: stored.CreationTimestamp,
		},
		Spec: berthv1.LoadBalancerClaimSpec{ClassName: request.ClassName, Addresses: request.Addresses},
	}
	for _, condition := range stored.Status.Conditions {
		if kind, isOwn := strings.CutPrefix(condition.Type, berthv1.AnnotationPrefix); isOwn {
			condition.Type = kind
			claim.Status.Conditions, claim.Status.ObservedGeneration = append(claim.Status.Conditions, condition), condition.ObservedGeneration
		}
	}
	if own != nil {
		status := &claim.Status
		status.ClassName, status.LoadBalancerName = own.Stored.Spec.ClassName, own.Stored.Name
		status.Addresses, status.Placement = own.Stored.Status.Addresses, own.Stored.Status.Placement
	}
	return claim
}

// placeGateways says what has become of each Gateway, once the claims are planned.
func (b *builder) placeGateways() []*Gateway {
	for _, g := range b.gateways {
		if g.On == nil {
			continue
		}
		if balancer := g.On.Balancer; balancer != nil && balancer.Serving != nil {
			g.Placement.Target = g.On.Key()
		}
		if g.On.Gateway != nil && g.On.refusal == nil && g.On.Problem != nil {
			g.judge(g.On.Problem)
		}
	}
	return slices.SortedFunc(slices.Values(b.gateways), func(x, y *Gateway) int { return byName(x.Gateway, y.Gateway) })
}

// judge puts a stand-in's problem in Gateway API's terms.
func (g *Gateway) judge(problem *fault.Fault) {
	because := func(reason gatewayv1.GatewayConditionReason) *fault.Fault {
		return fault.New(reason, "%w", problem)
	}
	unaddressed := g.On.unaddressed || slices.Contains([]string{ReasonAddressInvalid, ReasonBalancerMismatch, ReasonBalancerTaken, ReasonRecycling}, problem.Reason)
	switch {
	case unaddressed && len(g.Addresses) > 0:
		g.Placement.Obstacle = because(gatewayv1.GatewayReasonAddressNotUsable)
	case unaddressed:
		g.Placement.Obstacle = because(gatewayv1.GatewayReasonAddressNotAssigned)
	case problem.Reason == ReasonLimitExceeded:
		g.Placement.Obstacle = because(gatewayv1.GatewayReasonNoResources)
	default:
		g.Placement.Refusal = because(gatewayv1.GatewayReasonInvalidParameters)
	}
}

// Placements are the Gateways', by their keys.
func (p Plan) Placements() map[types.NamespacedName]gateway.Placement {
	placements := map[types.NamespacedName]gateway.Placement{}
	for _, g := range p.Gateways {
		placements[g.Key()] = g.Placement
	}
	return placements
}

// forGateways leaves out a class's defaults that only Ingresses use, so that none of them can refuse a Gateway or serve on its ports.
func forGateways(class *berthv1.LoadBalancerClass) *berthv1.LoadBalancerClass {
	trimmed := *class
	defaults := &trimmed.Spec.Defaults
	defaults.Listeners, defaults.DefaultBackend, defaults.DefaultCertificate, defaults.IngressNamespaces = nil, nil, nil, nil
	defaults.Compatibility, defaults.AnnotationDefaults = "", nil
	return &trimmed
}
