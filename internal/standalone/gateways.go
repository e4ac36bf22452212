package standalone

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

func gatewayObjects(set *manifest.Set) gateway.Objects {
	return gateway.Objects{
		Classes: manifest.All[*gatewayv1.GatewayClass](set), Gateways: manifest.All[*gatewayv1.Gateway](set),
		ListenerSets: manifest.All[*gatewayv1.ListenerSet](set), HTTPRoutes: manifest.All[*gatewayv1.HTTPRoute](set),
		GRPCRoutes: manifest.All[*gatewayv1.GRPCRoute](set), TLSRoutes: manifest.All[*gatewayv1.TLSRoute](set),
		TCPRoutes: manifest.All[*gatewayv1.TCPRoute](set), UDPRoutes: manifest.All[*gatewayv1.UDPRoute](set),
		Grants: manifest.All[*gatewayv1.ReferenceGrant](set), Policies: manifest.All[*gatewayv1.BackendTLSPolicy](set),
	}
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// recall gives the Gateways the status that they had before an edit. By it, one that shares a claim stays there while the edit is refused.
func (s *store) recall(objects gateway.Objects) gateway.Objects {
	objects.Gateways = slices.Clone(objects.Gateways)
	for i, each := range objects.Gateways {
		if at := slices.IndexFunc(s.gateways, func(last *gatewayv1.Gateway) bool { return nameOf(last) == nameOf(each) }); at >= 0 {
			recalled := *each
			recalled.Status = s.gateways[at].Status
			objects.Gateways[i] = &recalled
		}
	}
	return objects
}

// reported gives Gateway API's objects the statuses that the operator would write once the proxies were up.
func (r *resolution) reported(read gateway.Objects) gateway.Objects {
	standings := map[types.NamespacedName]gateway.Standing{}
	for _, g := range r.Plan.Gateways {
		if g.On == nil {
			continue
		}
		standing := gateway.Standing{Ready: metav1.Condition{Type: berthv1.ConditionReady, Status: metav1.ConditionFalse, Reason: "NotServing", Message: "it has no load balancer"}}
		if servingOf(g.On) != nil {
			standing.Ready.Status, standing.Ready.Reason, standing.Ready.Message = metav1.ConditionTrue, "Serving", "it is served from files"
			for _, address := range g.On.Balancer.Addresses() {
				standing.Addresses = append(standing.Addresses, address.String())
			}
		} else if problem := g.On.Problem; problem != nil {
			standing.Ready.Reason, standing.Ready.Message = problem.Reason, problem.Message()
		}
		standings[g.Key()] = standing
	}
	next := map[objectref.Ref]metav1.Object{}
	for _, each := range read.Gateways {
		next[objectref.Of(objectref.Gateway, each)] = each
	}
	for _, update := range r.Gateways.Report(standings, r.Input.Now) {
		next[update.Key] = update.Next
	}
	objects := slices.Clone(r.set.Objects)
	for i, object := range objects {
		if updated := next[object.Key]; updated != nil {
			objects[i].Value = updated
		}
	}
	return gatewayObjects(&manifest.Set{Objects: objects})
}

// gatewayFindings leaves out what has been said: a refusal can be a stand-in's problem and a fault too.
func (r *resolution) gatewayFindings(earlier []Finding) []Finding {
	said := map[string]bool{}
	for _, finding := range earlier {
		said[finding.identity()] = true
	}
	var findings []Finding
	add := func(key objectref.Ref, why error, notice bool) {
		if finding := r.about(key, why, notice); !said[finding.identity()] {
			said[finding.identity()], findings = true, append(findings, finding)
		}
	}
	ours := map[types.NamespacedName]bool{}
	for _, g := range r.Plan.Gateways {
		ours[g.Key()] = true
		key := objectref.Of(objectref.Gateway, g.Gateway)
		if g.On != nil && g.On.Gateway != nil && g.On.Problem != nil {
			said[r.about(key, g.On.Problem, false).identity()] = true // It was said with a longer remedy.
		}
		if refusal := g.Placement.Refusal; refusal != nil {
			add(key, refusal, false)
		}
	}
	for _, fault := range r.Gateways.Faults {
		add(fault.Object, &fault, false)
	}
	for _, object := range r.set.Objects {
		if each, is := object.Value.(*gatewayv1.Gateway); is && !ours[nameOf(each)] {
			why, notice := r.whyNotOurs(string(each.Spec.GatewayClassName))
			add(object.Key, why, notice)
		}
		for _, why := range r.missingParents(object) {
			add(object.Key, why, false)
		}
	}
	return findings
}

func (r *resolution) whyNotOurs(className string) (why *fault.Fault, notice bool) {
	var own []string
	for _, class := range r.world.GatewayAPI.Classes {
		if class.Name == className {
			return fault.Errorf("GatewayClass %s belongs to controller %s, so Berth does not serve it", className, class.Spec.ControllerName).
				WithRemedy("if it should, use a class with controllerName: %s", berthv1.GatewayController), true
		}
		if class.Spec.ControllerName == berthv1.GatewayController {
			own = append(own, class.Name)
		}
	}
	remedy := fmt.Sprintf("add {apiVersion: %s, kind: GatewayClass, metadata: {name: %q}, spec: {controllerName: %s}}", gatewayv1.GroupVersion, className, berthv1.GatewayController)
	if len(own) > 0 {
		remedy = "set spec.gatewayClassName to " + strings.Join(own, " or ") + ", or " + remedy
	}
	return fault.Errorf("GatewayClass %q is not in these files", className).WithRemedy("%s", remedy), false
}

// missingParents names the parents that no file defines. On a cluster no controller speaks for those; here they are a slip.
func (r *resolution) missingParents(object manifest.Object) (missing []error) {
	parents, attaches := parentsOf(object.Value)
	if attaches && len(parents) == 0 {
		return []error{fault.Errorf("it has no parent, so nothing serves it").WithRemedy("name a Gateway in spec.parentRefs")}
	}
	for _, ref := range parents {
		key := objectref.Ref{Kind: string(*ref.Kind), Namespace: string(*cmp.Or(ref.Namespace, new(gatewayv1.Namespace(object.Key.Namespace)))), Name: string(ref.Name)}
		if _, defined := r.positions[key]; !defined && *ref.Group == gatewayv1.GroupName {
			missing = append(missing, fault.Errorf("its parent %q is not in these files", key).WithRemedy("add it, or correct the reference's name and namespace"))
		}
	}
	return missing
}

// parentsOf gives references whose group and kind are set, since files get their defaults.
func parentsOf(object metav1.Object) (parents []gatewayv1.ParentReference, attaches bool) {
	switch typed := object.(type) {
	case *gatewayv1.HTTPRoute:
		return typed.Spec.ParentRefs, true
	case *gatewayv1.GRPCRoute:
		return typed.Spec.ParentRefs, true
	case *gatewayv1.TLSRoute:
		return typed.Spec.ParentRefs, true
	case *gatewayv1.TCPRoute:
		return typed.Spec.ParentRefs, true
	case *gatewayv1.UDPRoute:
		return typed.Spec.ParentRefs, true
	case *gatewayv1.ListenerSet:
		ref := typed.Spec.ParentRef
		return []gatewayv1.ParentReference{{Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name}}, true
	}
	return nil, false
}
