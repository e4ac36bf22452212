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

// checkRouteLimits names each object that the limits on routes leave out, and gives the limit that would let it be served.
func checkRouteLimits(e *evidence, r *Report) {
	for key, refusal := range e.Routes.Refused {
		finding := Finding{Check: RoutesOverLimit, Severity: Problem, Object: key.Object.String()}
		if refusal.NamespaceLimit != 0 {
			needed := e.Routes.Needs.Namespaces[key.Object.Namespace]
			finding.Summary = "it is not served, since its namespace's routes need more memory than their limit"
			finding.Evidence = []string{fmt.Sprintf("the routes of namespace %s need %s, and the limit is %s",
				key.Object.Namespace, mebibytes(needed), cost.Quantity(refusal.NamespaceLimit))}
			finding.Remedy = fmt.Sprintf("Delete or simplify routes. Or raise the limit, which costs each operator and proxy that memory, "+
				"and run the doctor again to see whether the proxies have room:\nkubectl annotate --overwrite namespace %s %s=%s",
				key.Object.Namespace, berthv1.AnnotationRouteMemory, mebibytes(withHeadroom(needed)))
		} else {
			finding.Summary = "it is not served, since its load balancer's routes do not fit in the proxies"
			finding.Evidence = []string{fmt.Sprintf("the routes of %s need %s, and a memory limit of %s leaves less than that for routes",
				e.titleOf(key.Claim), mebibytes(e.Routes.Needs.Rooms[key.Claim]), cost.Quantity(refusal.ProxyLimit))}
			finding.Remedy = e.proxyMemoryRemedy(key.Claim)
		}
		if refusal.ClosesHosts {
			finding.Evidence = append(finding.Evidence, "it has an access rule, so every route on its hosts is closed")
		}
		r.add(finding)
	}
	for _, namespace := range e.Namespaces {
		text, set := namespace.Annotations[berthv1.AnnotationRouteMemory]
		if _, usable := resolve.RouteLimit(namespace); set && !usable {
			r.add(Finding{
				Check: RoutesOverLimit, Severity: Warning, Object: "Namespace " + namespace.Name,
				Summary:  "its limit on routes is unusable, so it has the default of " + cost.Quantity(cost.DefaultLimit),
				Evidence: []string{fmt.Sprintf("annotation %s is %.40q", berthv1.AnnotationRouteMemory, text)},
				Remedy:   "Write an amount from 1Mi to 1Ti, such as 256Mi.",
			})
		}
	}
}

// isPastLimit tells the limits on routes from those on load balancers, whose faults have the same reason.
func (e *evidence) isPastLimit(fault fault.Fault) bool {
	if fault.Reason != cost.Reason {
		return false
	}
	claim := e.Plan.Placements()[fault.Parent.Key()].Target
	key := cost.Key{Claim: claim, Object: fault.Object}
	return e.Routes.Refused[key].Refuses()
}

func (e *evidence) proxyMemoryRemedy(key types.NamespacedName) string {
	// Only a load balancer that serves has routes to refuse.
	balancer := e.Plan.Balancers[slices.IndexFunc(e.Plan.Balancers, func(each *plan.Balancer) bool {
		return each.Serving != nil && each.Claim.Key() == key
	})]
	limit := mebibytes(cost.MemoryLimitFor(balancer.Serving.Target.Provider, withHeadroom(e.Routes.Needs.Rooms[key])))
	if balancer.Claim.Gateway != nil {
		return fmt.Sprintf("Move routes to another Gateway, or set defaults.resources.limits.memory to %s in LoadBalancerClass %s.",
			limit, balancer.Claim.ClassName)
	}
	return fmt.Sprintf("Move routes to another claim, or raise the proxies' memory limit. The class's limits must allow it, and so must "+
		"the namespace's totals if the claim sets no request; otherwise the claim stalls:\n"+
		`kubectl patch loadbalancerclaim %s --namespace %s --type merge --patch '{"spec":{"resources":{"limits":{"memory":"%s"}}}}'`,
		key.Name, key.Namespace, limit)
}

// withHeadroom adds a quarter, so that the next route or pod fits too.
func withHeadroom(bytes int64) int64 { return bytes + bytes/4 }

// mebibytes rounds up.
func mebibytes(bytes int64) string { return fmt.Sprintf("%dMi", (bytes+1<<20-1)>>20) }
