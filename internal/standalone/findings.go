package standalone

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// status has the claims in the order of the plan's, and no URLs yet.
func (r *resolution) status() Status {
	status := Status{Files: r.set.Files, from: r}
	for _, finding := range r.set.Findings {
		status.Findings = append(status.Findings, Finding{Finding: finding})
	}
	for _, planned := range r.Plan.Claims {
		claim := r.claimOf(planned)
		if serving := servingOf(planned); serving != nil {
			claim.IngressClass, claim.Addresses, claim.Table = serving.IngressClassName, planned.Balancer.Addresses(), r.Routes.Tables[claim.Key]
		}
		if serving := servingOf(planned); serving != nil && serving.Remote != nil {
			status.Findings = append(status.Findings, claim.finding(fault.Errorf("provider %s is driven from a cluster, so `berth run` does nothing for it",
				serving.Remote.Provider).WithRemedy("`berth dry-run` shows what would be sent"), true))
		} else if serving != nil && serving.Direct != nil {
			status.Findings = append(status.Findings, claim.finding(fault.Errorf("exposure %s needs a cluster, so `berth run` opens no port for it",
				serving.Settings.Exposure).WithRemedy("to serve it from files, use exposure VirtualIP"), true))
		}
		if problem := planned.Problem; problem != nil {
			claim.Waiting = problem.Waiting
			shown := *problem
			if problem.Reason == plan.ReasonPoolNotFound && len(r.Plan.Pools) == 0 {
				address := "127.0.0.1"
				if claim.StandIn {
					address = "{value: 127.0.0.1}"
				}
				shown.Remedy += ", or serve this machine alone with spec.addresses: [" + address + "]"
			}
			status.Findings = append(status.Findings, claim.finding(&shown, false))
		}
		if planned.Balancer != nil && planned.Balancer.Unusable != nil {
			// Its proxy keeps running for whoever can reach it, but the claim is not shown as serving.
			claim.Addresses = nil
		}
		status.Findings = append(status.Findings, addressFindings(claim, planned.Balancer)...)
		status.Claims = append(status.Claims, claim)
	}
	status.Findings = slices.Concat(status.Findings, r.clusterProblems(), r.faults(), r.unserved(), r.gatewayFindings(status.Findings), r.emptyBackends())
	slices.SortStableFunc(status.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.At.File, b.At.File), cmp.Compare(a.At.Line, b.At.Line))
	})
	return status
}

// addressFindings are about the addresses that a claim has already. The balancer may be nil.
func addressFindings(claim Claim, balancer *plan.Balancer) []Finding {
	var findings []Finding
	if balancer != nil && balancer.Unusable != nil {
		findings = append(findings, claim.finding(balancer.Unusable, false))
	}
	if balancer != nil && balancer.OutsidePools != nil {
		findings = append(findings, claim.finding(balancer.OutsidePools, true))
	}
	return findings
}

// claimOf names a claim as its author knows it.
func (r *resolution) claimOf(planned *plan.Claim) Claim {
	owner := planned.Owner()
	claim := Claim{
		Key: planned.Key(), Title: planned.Title(), StandIn: planned.Gateway != nil, ClassName: planned.ClassName,
		At: r.at(owner.Kind, types.NamespacedName{Namespace: owner.Namespace, Name: owner.Name}),
	}
	for _, g := range planned.Gateways {
		if !claim.StandIn {
			claim.Gateways = append(claim.Gateways, "Gateway "+g.Key().String())
		}
	}
	return claim
}

// at is where an object is defined. One that no file defines is known only from the state.
func (r *resolution) at(kind string, name types.NamespacedName) manifest.Position {
	return cmp.Or(r.positions[manifest.Key{Kind: kind, Namespace: name.Namespace, Name: name.Name}], manifest.Position{File: "(state)"})
}

func (r *resolution) clusterProblems() []Finding {
	var findings []Finding
	add := func(kind, word, name string, problem *fault.Fault) {
		if problem != nil {
			findings = append(findings, Finding{
				Subject: word + " " + name,
				Finding: manifest.Finding{At: r.at(kind, types.NamespacedName{Name: name}), Cause: problem.Cause, Remedy: problem.Remedy},
			})
		}
	}
	for _, pool := range r.Plan.Pools {
		add(berthv1.KindAddressPool, "pool", pool.Stored.Name, pool.Problem)
		if pool.OutsidePools != nil {
			add(berthv1.KindAddressPool, "pool", pool.Stored.Name, pool.OutsidePools)
			findings[len(findings)-1].Notice = true
		}
	}
	for _, class := range r.Plan.Classes {
		add(berthv1.KindLoadBalancerClass, "class", class.Stored.Name, class.Problem)
	}
	for _, balancer := range r.Plan.Balancers {
		add(berthv1.KindLoadBalancer, "load balancer", balancer.Object.Name, balancer.Problem)
	}
	return findings
}

func (r *resolution) faults() []Finding {
	var findings []Finding
	for _, each := range r.Routes.Faults {
		if each.Object.Kind == objectref.Ingress {
			findings = append(findings, r.about(manifest.Key(each.Object), &each, false))
		} else if i := slices.IndexFunc(r.Plan.Claims, func(claim *plan.Claim) bool { return claim.Key() == each.Parent.Key() }); i >= 0 {
			findings = append(findings, r.claimOf(r.Plan.Claims[i]).finding(&each, false))
		}
	}
	return findings
}

// unserved names the Ingresses that nothing takes. On a cluster they may be
// another controller's; here they are more likely a slip. Only a class name of
// Berth's own shape, NAMESPACE.CLAIM, makes that certain enough to be a problem.
func (r *resolution) unserved() []Finding {
	var classNames []string
	for _, claim := range r.Plan.Claims {
		if claim.Gateway == nil {
			classNames = append(classNames, plan.IngressClassName(claim.Key()))
		}
	}
	explained := map[types.NamespacedName]bool{}
	for _, fault := range r.Routes.Faults {
		if fault.Object.Kind == objectref.Ingress {
			explained[fault.Object.Key()] = true
		}
	}
	foreign := map[string]bool{}
	for _, class := range manifest.All[*networkingv1.IngressClass](r.set) {
		foreign[class.Name] = class.Spec.Controller != berthv1.IngressController
	}
	var findings []Finding
	for _, object := range manifest.All[*networkingv1.Ingress](r.set) {
		name := types.NamespacedName{Namespace: object.Namespace, Name: object.Name}
		class := ingress.ClassOf(object)
		if _, bound := r.Routes.Bindings[name]; bound || explained[name] || foreign[class] || slices.Contains(classNames, class) {
			continue
		}
		remedy := "add a claim to namespace " + name.Namespace + ", and set spec.ingressClassName to " + name.Namespace + ".CLAIM"
		if own := slices.DeleteFunc(slices.Clone(classNames), func(class string) bool { return !strings.HasPrefix(class, name.Namespace+".") }); len(own) > 0 {
			remedy = "set spec.ingressClassName to " + strings.Join(own, " or ")
		}
		cause := "it names no class, so no claim serves it"
		if class != "" {
			cause = fmt.Sprintf("no claim serves class %q", class)
		}
		findings = append(findings, r.about(manifest.Key(objectref.Of(objectref.Ingress, object)), fault.Errorf("%s", cause).WithRemedy("%s", remedy), !strings.Contains(class, ".")))
	}
	return findings
}

func (r *resolution) about(key manifest.Key, why error, notice bool) Finding {
	at := r.at(key.Kind, types.NamespacedName{Namespace: key.Namespace, Name: key.Name})
	return Finding{Subject: key.String(), Finding: findingAt(at, why, notice)}
}
