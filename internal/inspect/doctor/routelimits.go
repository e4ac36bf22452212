package doctor

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/translate/cost"
)

// The memory that routes may take has two limits. One is for each namespace, and an annotation on the Namespace sets it.
// The other is for each load balancer, and follows from its proxies' memory limit. An Ingress or a route that does not
// fit is not served.

// checkRouteLimits reports each object that is not served because of a memory limit on routes.
// Each remedy gives a limit under which the object would be served.
func checkRouteLimits(e *examination, r *Report) {
	for key, refusal := range e.Routes.Refused {
		finding := Finding{Check: RoutesOverLimit, Severity: Problem, Object: key.Object.String()}
		if refusal.NamespaceLimit != 0 {
			needed := e.Routes.Needs.Namespaces[key.Object.Namespace]
			finding.Summary = "it is not served, since its namespace's routes need more memory than their limit"
			finding.Evidence = []string{fmt.Sprintf("the routes of namespace %s need %s, and the limit is %s",
				key.Object.Namespace, formatMebibytes(needed), cost.FormatBytes(refusal.NamespaceLimit))}
			finding.Remedy = fmt.Sprintf("Delete or simplify routes. Or raise the limit, which costs each operator and proxy that memory, "+
				"and run the doctor again to see whether the proxies have enough:\nkubectl annotate --overwrite namespace %s %s=%s",
				key.Object.Namespace, berthv1.AnnotationRouteMemory, formatMebibytes(withHeadroom(needed)))
		} else {
			needed := e.Routes.Needs.Capacities[key.Claim]
			finding.Summary = "it is not served, since its load balancer's routes do not fit in the proxies"
			finding.Evidence = []string{fmt.Sprintf("the routes of %s need %s, and a memory limit of %s leaves less than that for routes",
				e.claimTitle(key.Claim), formatMebibytes(needed), cost.FormatBytes(refusal.ProxyLimit))}
			finding.Remedy = e.proxyMemoryRemedy(key.Claim, needed)
		}
		if refusal.ClosesHosts {
			finding.Evidence = append(finding.Evidence, "it has an access rule, so every route on its hosts is closed")
		}
		r.add(finding)
	}
	for _, namespace := range e.Namespaces {
		text, isSet := namespace.Annotations[berthv1.AnnotationRouteMemory]
		_, isValid := resolve.RouteLimit(namespace)
		if isSet && !isValid {
			r.add(Finding{
				Check: RoutesOverLimit, Severity: Warning, Object: "Namespace " + namespace.Name,
				Summary:  "its memory limit for routes is not valid, so it has the default of " + cost.FormatBytes(cost.DefaultLimit),
				Evidence: []string{fmt.Sprintf("annotation %s is %.40q", berthv1.AnnotationRouteMemory, text)},
				Remedy:   "Write an amount from 1Mi to 1Ti, such as 256Mi.",
			})
		}
	}
}

// isRouteLimitFault reports whether a fault of a Gateway API object comes from a memory limit on routes.
// The reason alone does not tell, because the limits on load balancers use the same reason.
func (e *examination) isRouteLimitFault(fault fault.Fault) bool {
	if fault.Reason != cost.Reason {
		return false
	}
	claim := e.Plan.Placements()[fault.Parent.Key()].Target
	key := cost.Key{Claim: claim, Object: fault.Object}
	return e.Routes.Refused[key].IsRefused()
}

// proxyMemoryRemedy says how to give a claim's proxies a memory limit under which routes of the needed size fit.
func (e *examination) proxyMemoryRemedy(claim types.NamespacedName, needed int64) string {
	// The search always succeeds, because routes are refused only on a load balancer that serves.
	index := slices.IndexFunc(e.Plan.Balancers, func(each *plan.Balancer) bool {
		return each.Serving != nil && each.Claim.Key() == claim
	})
	balancer := e.Plan.Balancers[index]
	limit := formatMebibytes(cost.MemoryLimitFor(balancer.Serving.Target.Provider, withHeadroom(needed)))
	if balancer.Claim.Gateway != nil {
		return fmt.Sprintf("Move routes to another Gateway, or set defaults.resources.limits.memory to %s in LoadBalancerClass %s.",
			limit, balancer.Claim.ClassName)
	}
	return fmt.Sprintf("Move routes to another claim, or raise the proxies' memory limit. The claim stalls if the class's limits "+
		"do not allow the new value. If the claim sets no memory request, the namespace's totals must allow it too:\n"+
		`kubectl patch loadbalancerclaim %s --namespace %s --type merge --patch '{"spec":{"resources":{"limits":{"memory":"%s"}}}}'`,
		claim.Name, claim.Namespace, limit)
}

// withHeadroom adds a quarter, so that the next route or pod fits too.
func withHeadroom(bytes int64) int64 { return bytes + bytes/4 }

// formatMebibytes rounds a size up to a quantity such as 256Mi.
func formatMebibytes(bytes int64) string {
	const mebibyte = 1 << 20
	return fmt.Sprintf("%dMi", (bytes+mebibyte-1)/mebibyte)
}
