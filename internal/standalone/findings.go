package standalone

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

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
		add := func(why error, notice bool) { status.Findings = append(status.Findings, claim.finding(why, notice)) }
		if serving := servingOf(planned); serving != nil {
			claim.IngressClass, claim.Addresses, claim.Table = serving.IngressClassName, planned.Balancer.Addresses(), r.Routes.Tables[claim.Key]
			if serving.Remote != nil {
				add(fault.Errorf("provider %s is driven from a cluster, so `berth run` does nothing for it", serving.Remote.Provider).
					WithRemedy("`berth dry-run` shows what would be sent"), true)
			} else if serving.Direct != nil {
				add(fault.Errorf("exposure %s needs a cluster, so `berth run` opens no port for it", serving.Settings.Exposure).
					WithRemedy("to serve it from files, use exposure VirtualIP"), true)
			}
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
			add(&shown, false)
		}
		if planned.Balancer != nil && planned.Balancer.Unusable != nil {
			// Its proxy keeps running for whoever can reach it, but the claim is not shown as serving.
			claim.Addresses = nil
			add(planned.Balancer.Unusable, false)
		}
		if planned.Balancer != nil && planned.Balancer.OutsidePools != nil {
			add(planned.Balancer.OutsidePools, true)
		}
		status.Claims = append(status.Claims, claim)
	}
	status.Findings = slices.Concat(status.Findings, r.clusterProblems(), r.faults(), r.unserved(), r.gatewayFindings(status.Findings), r.emptyBackends())
	slices.SortStableFunc(status.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.At.File, b.At.File), cmp.Compare(a.At.Line, b.At.Line))
	})
	return status
}

// claimOf names a claim as its author knows it.
func (r *resolution) claimOf(planned *plan.Claim) Claim {
	owner := planned.Owner()
	claim := Claim{
		Key: planned.Key(), Title: planned.Title(), StandIn: planned.Gateway != nil, ClassName: planned.ClassName,
		At: r.at(objectref.Ref{Kind: owner.Kind, Namespace: owner.Namespace, Name: owner.Name}),
	}
	for _, g := range planned.Gateways {
		if !claim.StandIn {
			claim.Gateways = append(claim.Gateways, "Gateway "+g.Key().String())
		}
	}
	return claim
}

// at is where an object is defined. One that no file defines is known only from the state.
func (r *resolution) at(object objectref.Ref) manifest.Position {
	return cmp.Or(r.positions[object], manifest.Position{File: "(state)"})
}

func (r *resolution) clusterProblems() []Finding {
	var findings []Finding
	add := func(kind, word, name string, problem *fault.Fault, notice bool) {
		if problem != nil {
			at := r.at(objectref.Ref{Kind: kind, Name: name})
			findings = append(findings, Finding{Subject: word + " " + name, Finding: findingAt(at, problem, notice)})
		}
	}
	for _, pool := range r.Plan.Pools {
		add(berthv1.KindAddressPool, "pool", pool.Stored.Name, pool.Problem, false)
		add(berthv1.KindAddressPool, "pool", pool.Stored.Name, pool.OutsidePools, true)
	}
	for _, class := range r.Plan.Classes {
		add(berthv1.KindLoadBalancerClass, "class", class.Stored.Name, class.Problem, false)
	}
	for _, balancer := range r.Plan.Balancers {
		add(berthv1.KindLoadBalancer, "load balancer", balancer.Object.Name, balancer.Problem, false)
	}
	return findings
}

func (r *resolution) faults() []Finding {
	var findings []Finding
	for _, each := range r.Routes.Faults {
		if each.Object.Kind == objectref.Ingress {
			findings = append(findings, r.about(each.Object, &each, false))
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
	explained := map[objectref.Ref]bool{}
	for _, fault := range r.Routes.Faults {
		explained[fault.Object] = true
	}
	foreign := map[string]bool{}
	for _, class := range r.world.IngressClasses {
		foreign[class.Name] = class.Spec.Controller != berthv1.IngressController
	}
	var findings []Finding
	for _, object := range r.world.Ingresses {
		name := objectref.Of(objectref.Ingress, object)
		class := ingress.ClassOf(object)
		if _, bound := r.Routes.Bindings[name.Key()]; bound || explained[name] || foreign[class] || slices.Contains(classNames, class) {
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
		findings = append(findings, r.about(name, fault.Errorf("%s", cause).WithRemedy("%s", remedy), !strings.Contains(class, ".")))
	}
	return findings
}

func (r *resolution) about(key objectref.Ref, why error, notice bool) Finding {
	return Finding{Subject: key.String(), Finding: findingAt(r.at(key), why, notice)}
}

func (r *runner) status() Status {
	status := r.current.status()
	status.Findings = slices.Concat(status.Findings, r.certifier.findings, r.announcer.findings(), r.resolver.findings(r.current, r.store.Names))
	for i := range status.Claims {
		for _, address := range status.Claims[i].Addresses {
			status.Findings = append(status.Findings, r.describe(&status.Claims[i], address)...)
		}
	}
	if r.saveError != nil {
		status.Findings = append(status.Findings, fileProblem(r.file.path, r.saveError))
	}
	return status
}

// describe adds to a claim how one of its addresses is served, and returns what is wrong with that.
func (r *runner) describe(claim *Claim, address netip.Addr) []Finding {
	front, standing := r.frontends[frontendKey{claim.Key, address}], r.announcer.standing(address)
	findings := front.findings(*claim)
	if claim.Holders == nil {
		claim.Holders, claim.Ports, claim.Failing = map[netip.Addr]string{}, map[string]uint16{}, front.failing
	}
	for _, listener := range front.table.Listeners {
		claim.Ports[listener.Name] = listener.Port
	}
	switch {
	case standing.problem != nil:
		findings = append(findings, claim.finding(standing.problem, false))
	case standing.held:
		claim.Holders[address] = ThisHost
		claim.URLs = append(claim.URLs, front.urls()...)
	case r.Group.exists() && r.announcer.node != "" && len(front.failures) > 0:
		// It takes no part in the election until a person frees the port.
	case standing.Holder != "":
		claim.Holders[address] = standing.Holder
		claim.Elsewhere = append(claim.Elsewhere, standing.Holder+" holds "+address.String())
	default:
		claim.Waiting = true
	}
	for _, peer := range standing.Without {
		findings = append(findings, claim.finding(fault.Errorf("peer %s does not serve address %s", peer, address).
			WithRemedy("give every host the same files, and read that host's output"), false))
	}
	return findings
}
