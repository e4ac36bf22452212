package migrate

import (
	"cmp"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// This file decides the outcome of each Ingress: the same, different or blocked. It combines the faults that Berth's
// translator finds with the findings of differences.go. "The controller" is ingress-nginx.

// coveredIngresses returns the Ingresses that the claim would take over, sorted by namespace and name.
func (t *takeover) coveredIngresses() []*networkingv1.Ingress {
	var covered []*networkingv1.Ingress
	for _, each := range t.in.Routes.Ingresses {
		class := ingress.ClassOf(each)
		isCovered := class == t.Controller.IngressClass || class == "" && t.class.IngressClassGrants[0].Default
		if isCovered && each.DeletionTimestamp == nil {
			covered = append(covered, each)
		}
	}
	slices.SortFunc(covered, func(a, b *networkingv1.Ingress) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return covered
}

// reportIngresses turns the simulation's faults into findings, and adds each Ingress with its outcome to the
// report.
func (t *takeover) reportIngresses(routes ingress.Result) {
	claim := nameOf(t.Manifests.Claim)
	faults := map[types.NamespacedName][]Finding{}
	for _, fault := range routes.Faults {
		switch {
		case fault.Parent.Key() != claim:
		case fault.Object.Kind == objectref.Ingress:
			key := fault.Object.Key()
			faults[key] = append(faults[key], Finding{Outcome: outcomeOf(fault), Reason: fault.Reason, Message: fault.Message()})
		case fault.Reason == ingress.ReasonInvalidAccessRule:
			t.addFinding(Blocked, fault.Reason, "%s", fault.Message())
		default:
			t.addFinding(Different, fault.Reason, "%s", fault.Message())
		}
	}
	covered := t.coveredIngresses()
	hasNoClass := func(each *networkingv1.Ingress) bool { return ingress.ClassOf(each) == "" }
	takesDefaultClass := t.class.IngressClassGrants[0].Default
	if !takesDefaultClass && t.Controller.pod == nil && slices.ContainsFunc(t.in.Routes.Ingresses, hasNoClass) {
		t.addFinding(Same, "NoClass",
			"the Ingresses that name no class are left out; if the controller serves them, give --%s", ArgWithoutClass)
	}
	t.findLeftBehind()
	slices.SortStableFunc(t.Findings, worstFirst)
	// A blocked finding about the whole load balancer blocks every Ingress. A lost TCP or UDP port does not, since no
	// Ingress uses it.
	blockerIndex := slices.IndexFunc(t.Findings, func(each Finding) bool {
		return each.Outcome == Blocked && each.Reason != reasonStreamLeftOut
	})
	hosts := indexHosts(covered, routes.Tables[claim])
	for _, each := range covered {
		ownFaults := faults[nameOf(each)]
		findings := slices.Concat(ownFaults, t.oneSidedDifferences(each), hosts.differences(each), hosts.crossNamespaceCanary(each, ownFaults))
		if blockerIndex >= 0 {
			findings = append(findings, findingf(Blocked, "AllBlocked",
				"the whole load balancer is blocked by %s; fix that first", t.Findings[blockerIndex].Reason))
		}
		slices.SortStableFunc(findings, worstFirst)
		report := Ingress{
			Namespace: each.Namespace,
			Name:      each.Name,
			Outcome:   Same,
			Findings:  append([]Finding{}, slices.Compact(findings)...),
		}
		if len(findings) > 0 {
			report.Outcome = findings[0].Outcome
		}
		switch report.Outcome {
		case Same:
			t.Totals.Same++
		case Different:
			t.Totals.Different++
		case Blocked:
			t.Totals.Blocked++
		}
		t.Ingresses = append(t.Ingresses, report)
	}
}

// findLeftBehind adds a finding about the Ingresses that the controller serves and the claim would not. Their
// class annotation matches the controller's --ingress-class, but not the name of its IngressClass.
func (t *takeover) findLeftBehind() {
	c := t.Controller
	var names []string
	for _, each := range t.in.Routes.Ingresses {
		if class := ingress.ClassOf(each); each.Spec.IngressClassName == nil && class == c.annotatedClass() && class != c.IngressClass {
			names = append(names, nameOf(each).String())
		}
	}
	slices.Sort(names)
	if len(names) > 0 {
		t.addFinding(Different, "LeftBehind",
			"the controller also serves Ingresses annotated with class %s, and the claim does not: %s; set their ingressClassName to %s",
			c.annotatedClass(), joinNames(names), c.IngressClass)
	}
}

func worstFirst(a, b Finding) int {
	order := []Outcome{Blocked, Different, Same}
	return slices.Index(order, a.Outcome) - slices.Index(order, b.Outcome)
}

// outcomeOf says how a fault of an Ingress would change what its clients get from the controller today.
func outcomeOf(fault fault.Fault) Outcome {
	switch fault.Reason {
	// The controller cannot serve these Ingresses either, so nothing changes for clients.
	case ingress.ReasonServiceNotFound, ingress.ReasonServicePortNotFound, ingress.ReasonNoRules,
		ingress.ReasonNamespaceNotAllowed, ingress.ReasonOrphanCanary:
		return Same
	case ingress.ReasonPathConflict:
		// Berth and the controller both let the older of two equal paths win. Only a conflict between two app-root
		// annotations blocks.
		if fault.Part != annotations.AppRoot {
			return Same
		}
		return Blocked
		// Berth leaves these rules out, so their clients would lose service.
	case ingress.ReasonInvalidHost, ingress.ReasonInvalidPath, ingress.ReasonHostRequired,
		ingress.ReasonPassthroughConflict, ingress.ReasonAdminPort:
		return Blocked
	}
	switch {
	case fault.Closes:
		return Blocked
	case fault.Reason == ingress.ReasonSecretNotFound:
		return Same
	}
	return Different
}
