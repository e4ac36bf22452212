// Package scope cuts a cluster's objects, plan and route tables down to what one namespace may see. The operator
// computes a team's status and explanations from the result, so this package alone keeps other teams' objects out of them.
// It does no I/O.
//
// Start with Of in scope.go. table.go cuts down a route table.
//
// A namespace is a guest of a load balancer that belongs to another namespace, and serves some of its routes.
package scope

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// View is what one namespace may see.
type View struct {
	Objects  *snapshot.Snapshot
	Resolved resolve.Resolution
}

// Of returns a namespace's own objects, and the load balancers that it owns or is a guest of, with only its own routes.
// It builds the view up from nothing, so a field that is added to a snapshot or a plan stays hidden until it is copied here.
func Of(objects *snapshot.Snapshot, resolved resolve.Resolution, namespace string) View {
	own := &snapshot.Snapshot{
		Claims:         inNamespace(objects.Claims, namespace),
		Ingresses:      inNamespace(objects.Ingresses, namespace),
		Services:       inNamespace(objects.Services, namespace),
		EndpointSlices: inNamespace(objects.EndpointSlices, namespace),
		GatewayAPI: gateway.Objects{
			Classes:    objects.GatewayAPI.Classes,
			Gateways:   inNamespace(objects.GatewayAPI.Gateways, namespace),
			HTTPRoutes: inNamespace(objects.GatewayAPI.HTTPRoutes, namespace),
			GRPCRoutes: inNamespace(objects.GatewayAPI.GRPCRoutes, namespace),
			TLSRoutes:  inNamespace(objects.GatewayAPI.TLSRoutes, namespace),
			TCPRoutes:  inNamespace(objects.GatewayAPI.TCPRoutes, namespace),
			UDPRoutes:  inNamespace(objects.GatewayAPI.UDPRoutes, namespace),
		},
	}
	s := scoper{namespace: namespace, whole: resolved, ownSecrets: map[string]bool{}, listeners: map[listenerKey]bool{}}
	for _, secret := range inNamespace(objects.Secrets, namespace) {
		s.ownSecrets[types.NamespacedName{Namespace: namespace, Name: secret.Name}.String()] = true
	}
	s.addRoutes()
	s.addClaims()
	for _, service := range resolved.Plan.Services {
		if service.Key().Namespace == namespace {
			s.Plan.Services = append(s.Plan.Services, service)
		}
	}
	for _, service := range resolved.Plan.IgnoredServices {
		if service.Stored.Namespace == namespace {
			s.Plan.IgnoredServices = append(s.Plan.IgnoredServices, service)
		}
	}
	for _, set := range objects.GatewayAPI.ListenerSets {
		if set.Namespace == namespace || s.usesListenerOf(objectref.Of(objectref.ListenerSet, set)) {
			own.GatewayAPI.ListenerSets = append(own.GatewayAPI.ListenerSets, set)
		}
	}
	return View{own, s.Resolution}
}

func inNamespace[P metav1.Object](objects []P, namespace string) (own []P) {
	for _, object := range objects {
		if object.GetNamespace() == namespace {
			own = append(own, object)
		}
	}
	return own
}

// scoper builds the namespace's Resolution from the whole cluster's.
type scoper struct {
	resolve.Resolution
	namespace string
	whole     resolve.Resolution
	// ownSecrets has the namespace's Secrets, by the name that a route table gives their certificates.
	ownSecrets map[string]bool
	// listeners has the listeners of Gateways and ListenerSets that are in the namespace's route tables.
	listeners map[listenerKey]bool
}

type listenerKey struct {
	source objectref.Ref
	name   string
}

func (s *scoper) usesListenerOf(source objectref.Ref) bool {
	for listener := range s.listeners {
		if listener.source == source {
			return true
		}
	}
	return false
}

// addRoutes copies the faults of the namespace's objects, and what says where its Ingresses and routes are served.
func (s *scoper) addRoutes() {
	ownFaults := func(all []fault.Fault) (own []fault.Fault) {
		for _, each := range all {
			if each.Object.Namespace == s.namespace {
				each.Other = ""
				own = append(own, each)
			}
		}
		return own
	}
	s.Routes = ingress.Result{
		Tables:   map[types.NamespacedName]*routing.Table{},
		Bindings: map[types.NamespacedName]types.NamespacedName{},
		Faults:   ownFaults(s.whole.Routes.Faults),
		// These two are only ever asked about the namespace's own objects.
		HostOwners: s.whole.Routes.HostOwners,
		Refused:    s.whole.Routes.Refused,
	}
	for name, claim := range s.whole.Routes.Bindings {
		if name.Namespace == s.namespace {
			s.Routes.Bindings[name] = claim
		}
	}
	s.Gateways = gateway.Result{Attached: map[types.NamespacedName][]objectref.Ref{}, Faults: ownFaults(s.whole.Gateways.Faults)}
	for key, routes := range s.whole.Gateways.Attached {
		for _, route := range routes {
			if route.Namespace == s.namespace {
				s.Gateways.Attached[key] = append(s.Gateways.Attached[key], route)
			}
		}
	}
}

// addClaims copies the claims that the namespace owns or is a guest of, with their Gateways and route tables.
func (s *scoper) addClaims() {
	hasOwnIngress := map[types.NamespacedName]bool{}
	for _, claim := range s.Routes.Bindings {
		hasOwnIngress[claim] = true
	}
	for _, planned := range s.whole.Plan.Gateways {
		if planned.ServedBy == nil && planned.Key().Namespace == s.namespace {
			s.Plan.Gateways = append(s.Plan.Gateways, planned)
		}
	}
	for _, whole := range s.whole.Plan.Claims {
		isOwn := whole.Stored.Namespace == s.namespace
		gateways := slices.DeleteFunc(slices.Clone(whole.Gateways), func(g *plan.Gateway) bool {
			return g.Key().Namespace != s.namespace && len(s.Gateways.Attached[g.Key()]) == 0
		})
		if !isOwn && !hasOwnIngress[whole.Key()] && len(gateways) == 0 {
			continue
		}
		if table := s.whole.Routes.Tables[whole.Key()]; table != nil {
			s.Routes.Tables[whole.Key()] = s.table(table, isOwn)
		}
		claim := new(*whole)
		if !isOwn {
			claim = &plan.Claim{Stored: forGuest(whole.Stored), Gateway: whole.Gateway, ClassName: whole.ClassName, Balancer: whole.Balancer}
		}
		claim.Gateways = nil
		for _, each := range gateways {
			claim.Gateways = append(claim.Gateways, s.gateway(each, claim))
		}
		s.Plan.Claims = append(s.Plan.Claims, claim)
		s.Plan.Gateways = append(s.Plan.Gateways, claim.Gateways...)
	}
}

// gateway copies a planned Gateway. Of another namespace's Gateway, it keeps only the name, the class and the listeners
// that the namespace's routes use.
func (s *scoper) gateway(whole *plan.Gateway, servedBy *plan.Claim) *plan.Gateway {
	if whole.Key().Namespace == s.namespace {
		own := *whole
		own.ServedBy = servedBy
		return &own
	}
	stored := &gatewayv1.Gateway{ObjectMeta: metav1.ObjectMeta{Namespace: whole.Gateway.Namespace, Name: whole.Gateway.Name}}
	stored.Spec.GatewayClassName = whole.Gateway.Spec.GatewayClassName
	for _, listener := range whole.Gateway.Spec.Listeners {
		if s.listeners[listenerKey{objectref.Of(objectref.Gateway, stored), string(listener.Name)}] {
			stored.Spec.Listeners = append(stored.Spec.Listeners, listener)
		}
	}
	return &plan.Gateway{Request: gateway.Request{Gateway: stored}, ServedBy: servedBy}
}

// forGuest returns what a guest may see of a claim: where it runs, and whether it is ready. The messages of a claim's
// status may name other teams' objects, so a guest gets none of them.
func forGuest(claim *berthv1.LoadBalancerClaim) *berthv1.LoadBalancerClaim {
	shown := &berthv1.LoadBalancerClaim{ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name}}
	shown.Status.ClassName = claim.Status.ClassName
	shown.Status.IngressClassName = claim.Status.IngressClassName
	shown.Status.Addresses = claim.Status.Addresses
	shown.Status.Proxies = claim.Status.Proxies
	shown.Status.NodePorts = claim.Status.NodePorts
	for _, holder := range claim.Status.Holders {
		shown.Status.Holders = append(shown.Status.Holders, berthv1.Holder{Address: holder.Address, Node: holder.Node})
	}
	if ready := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionReady); ready != nil {
		message := "the load balancer is not ready; ask its owners, in namespace " + claim.Namespace
		shownReady := metav1.Condition{Type: ready.Type, Status: ready.Status, Reason: ready.Reason, Message: message}
		// While the load balancer serves, only these two faults affect a guest. A refused edit concerns only the owners.
		affectsGuests := ready.Reason == status.ReasonRoutesPending || ready.Reason == status.ReasonBackendsUnreachable
		if meta.IsStatusConditionTrue(claim.Status.Conditions, berthv1.ConditionServing) && !affectsGuests {
			shownReady = metav1.Condition{Type: ready.Type, Status: metav1.ConditionTrue, Reason: status.ReasonServing}
		}
		shown.Status.Conditions = []metav1.Condition{shownReady}
	}
	if serving := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionServing); serving != nil {
		message := serving.Reason + "; ask its owners, in namespace " + claim.Namespace
		shownServing := metav1.Condition{Type: serving.Type, Status: serving.Status, Reason: serving.Reason, Message: message}
		shown.Status.Conditions = append(shown.Status.Conditions, shownServing)
	}
	return shown
}
