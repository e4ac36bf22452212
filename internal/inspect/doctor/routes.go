package doctor

import (
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// This file reports the translators' faults, which are the faults found while Ingresses and Gateway API objects are
// turned into route tables. An Ingress is bound if a claim serves it, and unbound otherwise.

// checkRoutes reports the faults of Gateway API objects and of Ingresses, and the Ingresses that no controller serves.
func checkRoutes(e *examination, r *Report) {
	checkGateways(e, r)
	isReported := map[objectref.Ref]bool{}
	for _, fault := range e.Routes.Faults {
		finding := routeFaultFinding(fault)
		switch fault.Reason {
		case ingress.ReasonNamespaceNotAllowed:
			isReported[fault.Object] = true
			finding.Check = IngressUnserved
			finding.Summary = fmt.Sprintf("claim %s does not take its namespace", types.NamespacedName(fault.Parent.Key()))
		case ingress.ReasonWrongClass:
			isReported[fault.Object] = true
			finding.Check = IngressUnserved
			finding.Summary = "no controller serves it"
		case ingress.ReasonServicePortNotFound:
			finding.Check = WrongPort
			finding.Summary = "it names a port that its Service lacks"
		case ingress.ReasonHostNotGranted:
			continue // checkHostOwners reports this fault, with the host grant that would fix it.
		case ingress.ReasonCertificateHostMismatch:
			continue // checkCertificates reports this fault, with the names that the certificate does cover.
		case ingress.ReasonCallNotGranted:
			continue // checkCalls reports this fault, with the command that grants the call.
		case ingress.ReasonLimitExceeded:
			continue // checkRouteLimits reports this fault, with the limit that is needed.
		case ingress.ReasonUnknownAnnotation:
			finding.Severity = Warning
		}
		r.add(finding)
	}
	for _, each := range e.Ingresses {
		_, isBound := e.Routes.Bindings[keyOf(each)]
		if !isBound && !isReported[objectref.Of(objectref.Ingress, each)] && each.DeletionTimestamp == nil {
			e.checkUnboundIngress(r, each)
		}
	}
}

// checkUnboundIngress reports an Ingress that no claim serves, unless another controller serves it or its claim is still starting.
func (e *examination) checkUnboundIngress(r *Report, unbound *networkingv1.Ingress) {
	cause := e.explainUnserved(unbound)
	if cause == "" {
		return
	}
	object := objectref.Of(objectref.Ingress, unbound)
	finding := Finding{Check: IngressUnserved, Severity: Problem, Object: object.String()}
	claim := e.findClaimNotServing(ingress.ClassOf(unbound))
	switch {
	case claim == nil:
		finding.Summary = "no controller serves it"
		finding.Evidence = []string{cause}
		finding.Remedy = e.ingressClassRemedy(unbound.Namespace)
	case claim.Problem == nil || claim.Problem.Waiting:
		r.addNotChecked("%s: its %s has no load balancer yet", object, claim.Title())
		return
	default:
		finding.Summary = "its " + claim.Title() + " is stalled"
		finding.Evidence = []string{claim.Problem.Message()}
		finding.Remedy = "Fix " + objectOf(claim) + ", which has a finding of its own. The Ingress can keep its class."
	}
	r.add(finding)
}

// routeFaultFinding turns a translator's fault into a RouteFault finding. Callers may change the check or the severity.
func routeFaultFinding(cause fault.Fault) Finding {
	object := cause.Object.String()
	return Finding{
		Check: RouteFault, Severity: Problem, Object: object,
		Summary:  "it is not served as written: " + cause.Reason,
		Evidence: []string{cause.Message()},
		Remedy:   remedyOf(&cause, object),
	}
}

// findClaimNotServing finds the claim that would serve an IngressClass name if it had a load balancer. It returns nil if there is none.
func (e *examination) findClaimNotServing(className string) *plan.Claim {
	if className == "" {
		return nil
	}
	for _, claim := range e.Plan.Claims {
		isServing := claim.Balancer != nil && claim.Balancer.Serving != nil
		if isServing || claim.Gateway != nil || claim.Stored.DeletionTimestamp != nil {
			continue
		}
		if className == plan.IngressClassName(claim.Key()) || e.isClassGrantedTo(className, claim) {
			return claim
		}
	}
	return nil
}

// isClassGrantedTo reports whether any LoadBalancerClass grants an IngressClass name to a claim.
func (e *examination) isClassGrantedTo(className string, claim *plan.Claim) bool {
	for _, class := range e.Classes {
		for _, grant := range class.Spec.IngressClassGrants {
			if grant.Name == className && grant.ClaimRef.Namespace == claim.Stored.Namespace && grant.ClaimRef.Name == claim.Stored.Name {
				return true
			}
		}
	}
	return false
}

// explainUnserved says why no controller serves an unbound Ingress. It returns "" if the Ingress seems to be another controller's.
func (e *examination) explainUnserved(unbound *networkingv1.Ingress) string {
	name := ingress.ClassOf(unbound)
	i := slices.IndexFunc(e.IngressClasses, func(class *networkingv1.IngressClass) bool {
		isDefault := class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
		return class.Name == name || name == "" && isDefault
	})
	classExists := i >= 0
	switch {
	case classExists && e.IngressClasses[i].Spec.Controller == berthv1.IngressController:
		return fmt.Sprintf("IngressClass %s is Berth's, but no claim serves it", e.IngressClasses[i].Name)
	// The class is another controller's, or some controller has written an address in the status.
	case classExists || len(unbound.Status.LoadBalancer.Ingress) > 0:
		return ""
	case name == "":
		return "it names no class, no class is the default, and its status has no address"
	}
	return fmt.Sprintf("it names class %q, there is no such IngressClass, and its status has no address", name)
}

// ingressClassRemedy lists the classes that Berth serves. The list may be cut off, so the namespace's own come first.
func (e *examination) ingressClassRemedy(namespace string) string {
	var own, others []string
	for _, target := range e.Plan.Targets() {
		if target.Claim.Namespace == namespace {
			own = append(own, target.ClassNames...)
		} else {
			others = append(others, target.ClassNames...)
		}
	}
	slices.Sort(own)
	slices.Sort(others)
	names := slices.Concat(own, others)
	if len(names) == 0 {
		return "Create a claim (berth claim NAME), and set spec.ingressClassName to the class in its status."
	}
	return "Set spec.ingressClassName to the class of a claim. Berth serves " + nounAndNames("class name", names) + "."
}
