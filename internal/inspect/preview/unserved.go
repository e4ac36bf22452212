package preview

import (
	"maps"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// This file explains why Berth would not serve an object of the files, in the cases for which the translators report no
// fault. It also lists what a preview cannot check.

// isPendingClass reports whether an Ingress names the class of a claim that is in the files, and not in the cluster yet.
func (x *excerpt) isPendingClass(object objectref.Ref) bool {
	each, isIngress := x.after[object].(*networkingv1.Ingress)
	if !isIngress {
		return false
	}
	class := ingress.ClassOf(each)
	namespace, name, _ := strings.Cut(class, ".")
	isLive := func(claim *berthv1.LoadBalancerClaim) bool { return claim.Namespace == namespace && claim.Name == name }
	claim := objectref.Ref{Kind: objectref.Claim, Namespace: namespace, Name: name}
	return x.files.has(claim) && !slices.ContainsFunc(x.Objects.Claims, isLive)
}

// explainUnbound says why no claim would serve an Ingress.
func (x *excerpt) explainUnbound(r *Report, object objectref.Ref) {
	unbound := x.after[object].(*networkingv1.Ingress)
	class := ingress.ClassOf(unbound)
	if x.isPendingClass(object) {
		r.addNotChecked("%s: its claim is not in the cluster yet", object)
		return
	}
	for _, each := range x.Objects.IngressClasses {
		if each.Name == class && each.Spec.Controller != berthv1.IngressController {
			r.addNotice(object, otherControllersClass(each))
			return
		}
	}
	var usable []string
	for _, target := range x.trial.Ingress.Targets {
		if target.Accepts(object.Namespace, x.trial.Ingress.NamespaceLabels[object.Namespace]) {
			usable = append(usable, target.ClassNames...)
		}
	}
	problem := ingress.UnservedClass(unbound, usable)
	for _, claim := range x.Resolved.Plan.Claims {
		if claim.Stored.Namespace == object.Namespace && claim.Gateway == nil && plan.IngressClassName(claim.Key()) == class {
			problem = fault.New(ingress.ReasonWrongClass, "its %s has no load balancer", claim.Title()).
				WithRemedy("run `berth status %s`", claim.Stored.Name)
		}
	}
	r.addProblem(object, problem)
}

// checkParents reports each parent of a route or a ListenerSet that Berth does not serve.
func (x *excerpt) checkParents(r *Report, child objectref.Ref) {
	refs := parentRefsOf(x.after[child])
	if len(refs) == 0 {
		r.addProblem(child, noParentNamed())
	}
	for _, ref := range refs {
		parent, isGatewayAPI := parentOf(x.after[child], ref)
		owner := parent
		if set, isSet := x.after[parent].(*gatewayv1.ListenerSet); isSet {
			owner, _ = parentOf(set, parentRefsOf(set)[0])
		}
		placement, isBerths := x.trial.Placements[owner.Key()]
		switch {
		case !isGatewayAPI:
			r.addNotice(child, fault.New(findingOtherController, "its parent %.600q is not a Gateway, so Berth ignores that parent", parent))
		case x.after[owner] == nil && x.files.has(owner):
			r.addNotChecked("%s: its %s is not in the cluster yet", child, owner)
		case x.after[owner] == nil || owner.Kind != objectref.Gateway:
			r.addProblem(child, fault.New(findingNoParent, "its parent %.600q does not exist", parent).
				WithRemedy("correct the reference's name and namespace"))
		case !isBerths:
			r.addNotice(child, fault.New(findingOtherController, "its parent %q is not of Berth's GatewayClass, so Berth ignores it", parent))
		case placement.Target.Name == "":
			r.addProblem(child, fault.New(findingNoParent, "its parent %q has no load balancer", parent).
				WithRemedy("ask the Gateway's owner to read the Gateway's conditions"))
		}
	}
}

// listUnchecked adds to the report what the preview could not check. assumed has the Secrets and ConfigMaps that were taken
// to be valid without being read. A withheld one is in the files, but only its name was sent to the operator. An unread one
// is in the cluster, but no live route uses it, so the operator has not read it. ReferenceGrants are listed for the
// namespaces that the files change (x.own), because routes in any other namespace may depend on them.
func (x *excerpt) listUnchecked(r *Report, assumed map[objectref.Ref]bool) {
	var withheld, unread, planned []string
	for object := range assumed {
		if x.files.Withheld[object] {
			withheld = append(withheld, object.String())
		} else {
			unread = append(unread, object.String())
		}
	}
	for _, object := range slices.AppendSeq(slices.Collect(maps.Keys(x.files.Objects)), maps.Keys(x.files.Withheld)) {
		switch object.Kind {
		case objectref.Claim, objectref.Gateway:
			planned = append(planned, object.String())
		case objectref.ListenerSet:
			r.addNotChecked("%s: whether the load balancer can open a new port", object)
		case kindSlice:
			if x.files.Withheld[object] {
				r.addNotChecked("the files' EndpointSlices")
			}
		}
	}
	if len(withheld) > 0 {
		r.addNotChecked("the new content of these objects, against live routes that are not in the files: %s", listOf(withheld))
	}
	if len(unread) > 0 {
		r.addNotChecked("the content of these objects, which exist but which no route uses yet: %s", listOf(unread))
	}
	if len(planned) > 0 {
		r.addNotChecked("changes to %s; the routes are checked against the load balancers as they are now", listOf(planned))
	}
	for ref := range x.after {
		if ref.Kind == kindGrant && x.own[ref.Namespace] {
			r.addNotChecked("other namespaces' routes that use the ReferenceGrants of namespace %s", ref.Namespace)
		}
	}
}
