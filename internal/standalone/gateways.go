package standalone

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// This file does for Gateway API's objects what a cluster would. It gives them statuses, which files lack, and turns
// their faults into findings. A resolution is the plan and the route tables of the files, and the store keeps data from
// one resolution to the next.

// gatewayObjects returns the Gateway API objects of a set of files.
func gatewayObjects(set *manifest.Set) gateway.Objects {
	return gateway.Objects{
		Classes:      manifest.All[*gatewayv1.GatewayClass](set),
		Gateways:     manifest.All[*gatewayv1.Gateway](set),
		ListenerSets: manifest.All[*gatewayv1.ListenerSet](set),
		HTTPRoutes:   manifest.All[*gatewayv1.HTTPRoute](set),
		GRPCRoutes:   manifest.All[*gatewayv1.GRPCRoute](set),
		TLSRoutes:    manifest.All[*gatewayv1.TLSRoute](set),
		TCPRoutes:    manifest.All[*gatewayv1.TCPRoute](set),
		UDPRoutes:    manifest.All[*gatewayv1.UDPRoute](set),
		Grants:       manifest.All[*gatewayv1.ReferenceGrant](set),
		Policies:     manifest.All[*gatewayv1.BackendTLSPolicy](set),
	}
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// withLastGatewayStatuses returns the objects with each Gateway's status from the last resolution. Files have no
// statuses, but the plan needs the last status to keep a Gateway on a shared claim while an edit is refused.
func (s *store) withLastGatewayStatuses(objects gateway.Objects) gateway.Objects {
	objects.Gateways = slices.Clone(objects.Gateways)
	for i, current := range objects.Gateways {
		hasSameName := func(last *gatewayv1.Gateway) bool { return nameOf(last) == nameOf(current) }
		if last := slices.IndexFunc(s.lastGateways, hasSameName); last >= 0 {
			copied := *current
			copied.Status = s.lastGateways[last].Status
			objects.Gateways[i] = &copied
		}
	}
	return objects
}

// withNewStatuses returns the Gateway API objects with the statuses that the operator would write once the proxies
// were running. It does not change the objects of the files.
func (r *resolution) withNewStatuses(input gateway.Objects) gateway.Objects {
	balancerStatuses := map[types.NamespacedName]gateway.BalancerStatus{}
	for _, planned := range r.Plan.Gateways {
		if planned.ServedBy != nil {
			balancerStatuses[planned.Key()] = balancerStatusOf(planned.ServedBy)
		}
	}
	// A Gateway that gets no update keeps the status that it has in the input.
	updated := map[objectref.Ref]metav1.Object{}
	for _, object := range input.Gateways {
		updated[objectref.Of(objectref.Gateway, object)] = object
	}
	for _, update := range r.Gateways.StatusUpdates(balancerStatuses, r.Input.Now) {
		updated[update.Key] = update.Next
	}
	objects := slices.Clone(r.set.Objects)
	for i, object := range objects {
		if value := updated[object.Key]; value != nil {
			objects[i].Value = value
		}
	}
	return gatewayObjects(&manifest.Set{Objects: objects})
}

// balancerStatusOf returns the addresses and the Ready condition of the claim that serves a Gateway.
func balancerStatusOf(claim *plan.Claim) gateway.BalancerStatus {
	ready := metav1.Condition{Type: berthv1.ConditionReady, Status: metav1.ConditionFalse}
	var addresses []string
	switch {
	case servingOf(claim) != nil:
		ready.Status = metav1.ConditionTrue
		ready.Reason = "Serving"
		ready.Message = "it is served from files"
		for _, address := range claim.Balancer.Addresses() {
			addresses = append(addresses, address.String())
		}
	case claim.Problem != nil:
		ready.Reason = claim.Problem.Reason
		ready.Message = claim.Problem.Message()
	default:
		ready.Reason = "NotServing"
		ready.Message = "it has no load balancer"
	}
	return gateway.BalancerStatus{Ready: ready, Addresses: addresses}
}

// gatewayFindings returns the findings about Gateway API objects, except any that are in earlierFindings.
// The plan can list one refusal twice: as the problem of a Gateway's claim, and as a fault of the Gateway.
func (r *resolution) gatewayFindings(earlierFindings []Finding) []Finding {
	reported := identitiesOf(earlierFindings)
	var findings []Finding
	add := func(object objectref.Ref, why error, level severity) {
		finding := r.objectFinding(object, why, level)
		if !reported[finding.identity()] {
			reported[finding.identity()] = true
			findings = append(findings, finding)
		}
	}
	plannedGateways := map[types.NamespacedName]bool{}
	for _, planned := range r.Plan.Gateways {
		plannedGateways[planned.Key()] = true
		ref := objectref.Of(objectref.Gateway, planned.Gateway)
		// The plan makes up a claim for a Gateway that has its own load balancer. Only that claim has a Gateway field.
		hasOwnClaim := planned.ServedBy != nil && planned.ServedBy.Gateway != nil
		if hasOwnClaim && planned.ServedBy.Problem != nil {
			// claimStatus has reported this problem. It may have extended the remedy, so the text could differ.
			reported[r.objectFinding(ref, planned.ServedBy.Problem, asProblem).identity()] = true
		}
		if refusal := planned.Placement.Refusal; refusal != nil {
			add(ref, refusal, asProblem)
		}
	}
	for _, gatewayFault := range r.Gateways.Faults {
		add(gatewayFault.Object, &gatewayFault, asProblem)
	}
	for _, object := range r.set.Objects {
		if value, isGateway := object.Value.(*gatewayv1.Gateway); isGateway && !plannedGateways[nameOf(value)] {
			why, level := r.whyClassIsNotServed(string(value.Spec.GatewayClassName))
			add(object.Key, why, level)
		}
		for _, why := range r.missingParentFaults(object) {
			add(object.Key, why, asProblem)
		}
	}
	return findings
}

// whyClassIsNotServed explains why Berth ignores the Gateways of a GatewayClass.
// Another controller's class gives a notice, and a class that no file defines gives a problem.
func (r *resolution) whyClassIsNotServed(className string) (*fault.Fault, severity) {
	var berthClasses []string
	for _, class := range r.objects.GatewayAPI.Classes {
		controller := class.Spec.ControllerName
		if class.Name == className {
			why := fault.Errorf("GatewayClass %s belongs to controller %s, so Berth ignores this Gateway", className, controller).
				WithRemedy("to have Berth serve the Gateway, use a class with controllerName: %s", berthv1.GatewayController)
			return why, asNotice
		}
		if controller == berthv1.GatewayController {
			berthClasses = append(berthClasses, class.Name)
		}
	}
	remedy := fmt.Sprintf("add {apiVersion: %s, kind: GatewayClass, metadata: {name: %q}, spec: {controllerName: %s}}",
		gatewayv1.GroupVersion, className, berthv1.GatewayController)
	if len(berthClasses) > 0 {
		remedy = "set spec.gatewayClassName to " + joinFirst(berthClasses, " or ") + ", or " + remedy
	}
	return fault.Errorf("GatewayClass %q is not in these files", className).WithRemedy("%s", remedy), asProblem
}

// missingParentFaults returns a fault for each parent of a route or a ListenerSet that no file defines.
// On a cluster no controller reports a missing parent, but in these files it is a mistake.
func (r *resolution) missingParentFaults(object manifest.Object) []error {
	parents, needsParent := parentsOf(object.Value)
	if needsParent && len(parents) == 0 {
		return []error{fault.Errorf("no parent is named, so no Gateway serves this route").WithRemedy("name a Gateway in spec.parentRefs")}
	}
	var faults []error
	for _, parent := range parents {
		ref := objectref.Ref{Kind: string(*parent.Kind), Namespace: object.Key.Namespace, Name: string(parent.Name)}
		if parent.Namespace != nil {
			ref.Namespace = string(*parent.Namespace)
		}
		if _, isDefined := r.positions[ref]; !isDefined && *parent.Group == gatewayv1.GroupName {
			faults = append(faults, fault.Errorf("its parent %q is not in these files", ref).
				WithRemedy("add it, or correct the reference's name and namespace"))
		}
	}
	return faults
}

// parentsOf returns an object's parent references, and whether objects of its kind need a parent.
// The group and the kind of a reference are never nil, because package manifest applies the CRD's defaults.
func parentsOf(object metav1.Object) (parents []gatewayv1.ParentReference, needsParent bool) {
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
