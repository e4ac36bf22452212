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

// checkRoutes finds faults of routes, and Ingresses that nobody serves.
func checkRoutes(e *evidence, r *Report) {
	checkGateways(e, r)
	refused := map[objectref.Ref]bool{}
	for _, fault := range e.Routes.Faults {
		finding := notServed(fault)
		switch fault.Reason {
		case ingress.ReasonNamespaceNotAllowed:
			refused[fault.Object], finding.Check = true, IngressUnserved
			finding.Summary = fmt.Sprintf("claim %s does not take its namespace", types.NamespacedName(fault.Parent.Key()))
		case ingress.ReasonServicePortNotFound:
			finding.Check, finding.Summary = WrongPort, "it names a port that its Service lacks"
		case ingress.ReasonHostNotGranted:
			continue // checkHostOwners adds the grant.
		case ingress.ReasonCertificateHostMismatch:
			continue // checkCertificates adds the names that it does cover.
		case ingress.ReasonCallNotGranted:
			continue // checkCalls adds the grant.
		case ingress.ReasonLimitExceeded:
			continue // checkRouteLimits adds the limit that it needs.
		case ingress.ReasonUnknownAnnotation:
			finding.Severity = Warning
		}
		r.add(finding)
	}
	for _, each := range e.Ingresses {
		object := objectref.Of(objectref.Ingress, each)
		if _, bound := e.Routes.Bindings[keyOf(each)]; bound || refused[object] || each.DeletionTimestamp != nil {
			continue
		}
		why := e.whyUnserved(each)
		if why == "" {
			continue
		}
		finding := Finding{Check: IngressUnserved, Severity: Problem, Object: object.String()}
		claim := e.idleClaimFor(ingress.ClassOf(each))
		switch {
		case claim == nil:
			finding.Summary, finding.Evidence, finding.Remedy = "no controller serves it", []string{why}, e.classRemedy()
		case claim.Problem == nil || claim.Problem.Waiting:
			r.omit("%s: its %s has no load balancer yet", object, claim.Title())
			continue
		default:
			finding.Summary, finding.Evidence = "its "+claim.Title()+" is stalled", []string{claim.Problem.Message()}
			finding.Remedy = "Mend " + objectOf(claim) + ", which has a finding of its own. The Ingress can keep its class."
		}
		r.add(finding)
	}
}

func notServed(cause fault.Fault) Finding {
	object := cause.Object.String()
	return Finding{
		Check: RouteFault, Severity: Problem, Object: object, Summary: "it is not served as written: " + cause.Reason,
		Evidence: []string{cause.Message()}, Remedy: remedyOf(&cause, object),
	}
}

// idleClaimFor finds the claim that would serve an IngressClass name if it had a load balancer. It returns nil if there is none.
func (e *evidence) idleClaimFor(className string) *plan.Claim {
	for _, claim := range e.Plan.Claims {
		serves := claim.Balancer != nil && claim.Balancer.Serving != nil
		if className == "" || serves || claim.Gateway != nil || claim.Stored.DeletionTimestamp != nil {
			continue
		}
		if className == plan.IngressClassName(claim.Key()) || e.isGranted(className, claim) {
			return claim
		}
	}
	return nil
}

func (e *evidence) isGranted(className string, claim *plan.Claim) bool {
	for _, class := range e.Classes {
		for _, grant := range class.Spec.IngressClassGrants {
			if grant.Name == className && grant.ClaimRef.Namespace == claim.Stored.Namespace && grant.ClaimRef.Name == claim.Stored.Name {
				return true
			}
		}
	}
	return false
}

func (e *evidence) whyUnserved(each *networkingv1.Ingress) string {
	name := ingress.ClassOf(each)
	i := slices.IndexFunc(e.IngressClasses, func(class *networkingv1.IngressClass) bool {
		return class.Name == name || name == "" && class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
	})
	switch {
	case i >= 0 && e.IngressClasses[i].Spec.Controller == berthv1.IngressController:
		return fmt.Sprintf("IngressClass %s is Berth's, but no claim serves it", e.IngressClasses[i].Name)
	case i >= 0 || len(each.Status.LoadBalancer.Ingress) > 0: // It is another controller's.
		return ""
	case name == "":
		return "it names no class, no class is the default, and its status has no address"
	}
	return fmt.Sprintf("it names class %q, there is no such IngressClass, and its status has no address", name)
}

func (e *evidence) classRemedy() string {
	var names []string
	for _, target := range e.Plan.Targets() {
		names = append(names, target.ClassNames...)
	}
	if len(names) == 0 {
		return "Create a claim (berth claim NAME), and set spec.ingressClassName to the class in its status."
	}
	slices.Sort(names)
	return "Set spec.ingressClassName to the class of a claim. Berth serves " + named("class name", names) + "."
}
