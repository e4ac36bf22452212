package doctor

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

// This file reports what is over the limits on load balancers and proxies. Three things set such limits: a claim's class,
// the namespace's ResourceQuotas, and the namespace's totals. A total is an annotation on the Namespace, such as
// berth.dev/max-proxies, that limits all the namespace's load balancers together. routelimits.go has the limits on
// routes.

// checkQuotas reports the claims and namespaces that are over a limit. Each remedy includes the command that raises the
// limit. It reads the plan and not the status, so it gives the same answer before an upgrade as after.
func checkQuotas(e *examination, r *Report) {
	for _, claim := range e.Plan.Claims {
		if len(claim.Excess.Causes) > 0 {
			r.add(e.overLimitFinding(claim))
		}
	}
	for _, class := range e.Classes {
		e.checkSharedLimits(r, class)
	}
	for _, surplus := range plan.FindSurpluses(e.Input, e.Plan) {
		r.add(surplusFinding(surplus))
	}
	e.checkTotalAnnotations(r)
}

// overLimitFinding describes a claim that is over its limits. The remedy has a command for each kind of limit that the claim exceeds.
func (e *examination) overLimitFinding(claim *plan.Claim) Finding {
	excess := claim.Excess
	finding := Finding{
		Check: ClaimOverLimit, Severity: Problem, Object: objectOf(claim),
		Summary:  "it asks for more than its limits allow, so it is not served",
		Evidence: excess.Causes,
	}
	if claim.Balancer != nil {
		finding.Summary = "it asks for more than its limits allow, so it is stalled and serves with its last accepted settings"
	}
	lines := []string{"Ask for less, or have an admin grant it:"}
	if _, exceedsQuota := excess.Annotations[berthv1.AnnotationIgnoreQuota]; exceedsQuota {
		lines = append(lines, "Prefer raising the ResourceQuota. This command exempts all of the namespace's proxies from it:")
	}
	if len(excess.Annotations) > 0 {
		command := "kubectl annotate --overwrite namespace " + claim.Stored.Namespace
		for _, key := range sortedKeys(excess.Annotations) {
			command += " " + key + "=" + excess.Annotations[key]
		}
		lines = append(lines, command)
	}
	if excess.SharedLimits {
		lines = append(lines, "This command frees the class from every limit of class builtin:", ownLimitsCommand(excess.Class))
	}
	if len(excess.Tolerations) > 0 || excess.DrainTimeout != "" {
		lines = append(lines,
			"This patch has what all claims of the class ask for, and grants it to every namespace that may use the class.",
			"Read its tolerations first: {\"operator\":\"Exists\"} allows proxies on every tainted node. It needs this version's CRDs.",
			e.classPatchCommand(excess.Class))
	}
	finding.Remedy = strings.Join(lines, "\n")
	return finding
}

// classPatchCommand returns a kubectl command that grants the tolerations and the drainTimeout which the claims of a class ask for.
// One patch covers all the claims, because a second patch would replace the first patch's list of tolerations.
func (e *examination) classPatchCommand(name string) string {
	var stored, patch berthv1.LoadBalancerClassSpec
	for _, class := range e.Classes {
		if class.Name == name {
			stored = class.Spec
		}
	}
	for _, claim := range e.Plan.Claims {
		if claim.Excess.Class != name {
			continue
		}
		for _, toleration := range claim.Excess.Tolerations {
			if patch.AllowedTolerations == nil {
				patch.AllowedTolerations = slices.Clone(stored.AllowedTolerations)
			}
			if !slices.Contains(patch.AllowedTolerations, toleration) {
				patch.AllowedTolerations = append(patch.AllowedTolerations, toleration)
			}
		}
		// An empty drainTimeout parses as zero.
		asked, _ := plan.ParseDrainTimeout(claim.Excess.DrainTimeout)
		longest, _ := plan.ParseDrainTimeout(patch.Limits.DrainTimeout)
		if asked > longest {
			patch.Limits.DrainTimeout = claim.Excess.DrainTimeout
		}
	}
	encoded, _ := json.Marshal(patch) // API types always encode.
	// A tenant wrote the tolerations, and an admin will paste the command into a shell. A single quote would end the
	// quoted argument and let the tenant's text run as a command, so it is written as a JSON escape.
	quoted := strings.ReplaceAll(string(encoded), "'", `\u0027`)
	return fmt.Sprintf(`kubectl patch loadbalancerclass %s --type merge --patch '{"spec":%s}'`, name, quoted)
}

func ownLimitsCommand(class string) string {
	return fmt.Sprintf("kubectl annotate --overwrite loadbalancerclass %s %s=true", class, berthv1.AnnotationOwnLimits)
}

// checkSharedLimits warns that the class nginx or traefik inherits a limit that an admin has lowered in the class
// builtin. It warns only where that may be a surprise: if the class is the default class, or if the proxies of one of its
// claims are about to change.
func (e *examination) checkSharedLimits(r *Report, class *berthv1.LoadBalancerClass) {
	shared, lowered := plan.WithSharedLimits(class, e.Classes)
	if !lowered || !e.isCluster {
		return
	}
	var evidence []string
	if class.Name == plan.DefaultClass(e.Classes) {
		evidence = append(evidence, "it is the default class")
	}
	for _, claim := range e.Plan.Claims {
		if claim.ClassName == class.Name && claim.Balancer != nil && isAboutToResize(claim.Balancer) {
			evidence = append(evidence, "the proxies of "+claim.Title()+" are about to get other replicas, resources or drainTimeout")
		}
	}
	if len(evidence) == 0 {
		return
	}
	limits, _ := json.Marshal(shared.Spec.Limits) // API types always encode.
	r.add(Finding{
		Check: ClaimOverLimit, Severity: Warning, Object: "LoadBalancerClass " + class.Name,
		Summary:  "it takes the lower limits of class " + berthv1.DefaultClassName,
		Evidence: append(evidence, "the limits in force are "+string(limits)),
		Remedy:   "Write those limits in this class too, or let it keep its own:\n" + ownLimitsCommand(class.Name),
	})
}

// isAboutToResize reports whether the plan changes a load balancer's resources, replicas or drainTimeout.
func isAboutToResize(balancer *plan.Balancer) bool {
	if balancer.Stored == nil || balancer.Stored.Status.Settings == nil {
		return false
	}
	stored, next := balancer.Stored.Status.Settings, balancer.Object.Status.Settings
	return !equality.Semantic.DeepEqual(stored.Resources, next.Resources) ||
		!equality.Semantic.DeepEqual(stored.Replicas, next.Replicas) ||
		stored.DrainTimeout != next.DrainTimeout
}

// surplusFinding describes a namespace that already has more load balancers, or more addresses of a pool, than its limit allows.
func surplusFinding(surplus plan.Surplus) Finding {
	finding := Finding{Check: ClaimOverLimit, Severity: Warning, Object: "Namespace " + surplus.Namespace}
	if surplus.Pool == "" {
		finding.Summary = "it has more load balancers than its total, so it keeps them and gets no more"
		finding.Evidence = []string{fmt.Sprintf("it has %d, and its total is %d", surplus.Has, surplus.Limit)}
		finding.Remedy = fmt.Sprintf("Raise its total to this number or more:\nkubectl annotate --overwrite namespace %s %s=%d",
			surplus.Namespace, berthv1.AnnotationMaxLoadBalancers, surplus.Has)
		return finding
	}
	finding.Summary = "it has more than half of pool " + surplus.Pool + ", so it keeps those addresses and gets no more"
	finding.Evidence = []string{fmt.Sprintf("it has %d addresses of one family, and its share is %d", surplus.Has, surplus.Limit)}
	finding.Remedy = fmt.Sprintf("Set the pool's limit to this number or more:\n"+
		`kubectl patch addresspool %s --type merge --patch '{"spec":{"addressesPerNamespace":%d}}'`, surplus.Pool, surplus.PoolTotal)
	return finding
}

// checkTotalAnnotations reports the malformed values in the annotations that set a namespace's totals.
func (e *examination) checkTotalAnnotations(r *Report) {
	defaults := plan.DefaultTotals()
	for _, namespace := range e.Namespaces {
		for _, key := range sortedKeys(defaults) {
			value, isSet := namespace.Annotations[key]
			_, isValid := plan.ParseTotal(value)
			if !isSet || isValid {
				continue
			}
			r.add(Finding{
				Check: ClaimOverLimit, Severity: Warning, Object: "Namespace " + namespace.Name,
				Summary:  "an annotation for one of its totals is malformed, so the default applies",
				Evidence: []string{fmt.Sprintf("%s is %.60q, and the default is %s", key, value, defaults[key])},
				Remedy:   "Write an amount that is not negative, such as 50 or 8Gi.",
			})
		}
	}
}
