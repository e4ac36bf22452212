package doctor

import (
	"fmt"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/translate/ingress"
)

// checkRoutes finds faults of routes, and Ingresses that nobody serves.
func checkRoutes(e *evidence, r *Report) {
	checkGateways(e, r)
	refused := map[string]bool{}
	for _, fault := range e.Routes.Faults {
		object := "Ingress " + fault.Ingress.String()
		if fault.Ingress.Name == "" {
			object = "LoadBalancerClaim " + fault.Claim.String()
		}
		finding := Finding{
			Check: RouteFault, Severity: Problem, Object: object, Summary: "it is not served as written: " + fault.Reason,
			Evidence: []string{fault.Message}, Remedy: remedyIn(fault.Message, object),
		}
		switch fault.Reason {
		case ingress.ReasonNamespaceNotAllowed:
			finding.Check, finding.Summary, refused[object] = IngressUnserved, "claim "+fault.Claim.String()+" does not take its namespace", true
		case ingress.ReasonServicePortNotFound:
			finding.Check, finding.Summary = WrongPort, "it names a port that its Service lacks"
		case ingress.ReasonCertificateHostMismatch:
			continue // checkCertificates adds the names that it does cover.
		case ingress.ReasonUnknownAnnotation:
			finding.Severity = Warning
		case ingress.ReasonSecretNotFound, ingress.ReasonInvalidBackendSetting:
			if e.secretsHidden && strings.Contains(fault.Message, "Secret") {
				continue
			}
		}
		r.add(finding)
	}
	for _, each := range e.Ingresses {
		object := "Ingress " + keyOf(each).String()
		if _, bound := e.Routes.Bindings[keyOf(each)]; bound || refused[object] || each.DeletionTimestamp != nil {
			continue
		}
		if why := e.whyUnserved(each); why != "" {
			r.add(Finding{Check: IngressUnserved, Severity: Problem, Object: object, Summary: "no controller serves it", Evidence: []string{why}, Remedy: e.classRemedy()})
		}
	}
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
