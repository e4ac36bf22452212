package migrate

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// This file runs the operator's own code in memory, as if the manifests had been applied. That shows whether the claim
// would be served, and which faults its Ingresses would have.

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// withApplied returns a copy of a list of stored objects, with more objects added. Each added object replaces a stored
// object of the same name.
func withApplied[T metav1.Object](stored []T, objects ...T) []T {
	return append(slices.DeleteFunc(slices.Clone(stored), func(old T) bool {
		return slices.ContainsFunc(objects, func(object T) bool { return nameOf(old) == nameOf(object) })
	}), objects...)
}

// simulate applies the manifests in memory, and plans and translates as the operator would. It adds a finding for
// each problem of the claim or the class, and returns the translated routes.
func (t *takeover) simulate() ingress.Result {
	t.allowExternalNames()
	in := t.in.Plan
	m := t.Manifests
	in.NamespaceLabels = map[string]labels.Set{m.Claim.Namespace: {corev1.LabelMetadataName: m.Claim.Namespace}}
	maps.Copy(in.NamespaceLabels, t.in.Plan.NamespaceLabels)
	class, claim := m.Class.DeepCopy(), m.Claim.DeepCopy()
	// The class and the claim count as the newest objects, so they lose any conflict.
	class.CreationTimestamp, claim.CreationTimestamp = metav1.NewTime(in.Now), metav1.NewTime(in.Now)
	for _, stored := range in.Claims {
		if nameOf(stored) == nameOf(claim) {
			claim.ObjectMeta, claim.Status = stored.ObjectMeta, stored.Status
		}
	}
	in.Classes = withApplied(in.Classes, class)
	in.Claims = withApplied(in.Claims, claim)
	if m.Pool != nil {
		in.Pools = withApplied(in.Pools, m.Pool)
	}
	built, planned := planRepeatedly(in, claim)
	// The claim is over its namespace's limits. Add the annotations that raise them, and plan again.
	if len(planned.Excess.Annotations) > 0 {
		in.Allowances = t.grantTotals(in, planned.Excess.Annotations)
		built, planned = planRepeatedly(in, claim)
	}
	problem := planned.Problem
	switch {
	case problem == nil:
	case problem.Waiting || problem.Reason == plan.ReasonPoolNotFound:
		t.addFinding(Same, problem.Reason, "the claim would wait: %s", problem.Message())
	default:
		t.addFinding(Blocked, problem.Reason, "the claim would stall: %s", problem.ForAdmins())
	}
	for _, each := range built.Classes {
		if each.Stored == class && each.Problem != nil {
			t.addFinding(Blocked, each.Problem.Reason, "class %s: %s", class.Name, each.Problem.Message())
		}
	}
	if planned.Problem != nil {
		// The claim has no load balancer, but its routes must still be checked. Routes do not depend on the address, so
		// the claim is planned again with a loopback address, which needs no pool.
		claim.Spec.Addresses = berthv1.Addresses{"127.0.0.1"}
		claim.Spec.Exposure = ""
		class.Spec.AllowedExposures = nil
		built, _ = planRepeatedly(plan.Input{
			Claims:          []*berthv1.LoadBalancerClaim{claim},
			Classes:         []*berthv1.LoadBalancerClass{class},
			NamespaceLabels: in.NamespaceLabels,
			Standalone:      true,
			Now:             in.Now,
		}, claim)
	}
	routes := t.in.Routes
	routes.Targets = built.Targets()
	routes.NamespaceLabels = in.NamespaceLabels
	routes.Services = withApplied(routes.Services, m.Services...)
	return t.grantSharedHosts(routes)
}

// planRepeatedly builds the plan three times, and feeds each result into the next as a reconcile would. One plan
// is not enough, because a claim is served only once its address is stored. It returns the last plan and its entry
// for the claim.
func planRepeatedly(in plan.Input, claim *berthv1.LoadBalancerClaim) (plan.Plan, *plan.Claim) {
	var built plan.Plan
	for range 3 {
		built = plan.Build(in)
		in.Ledger = built.Ledger
		in.LoadBalancers = nil
		for _, balancer := range built.Balancers {
			// Recycle means that the operator would delete the LoadBalancer.
			if !balancer.Recycle {
				in.LoadBalancers = append(in.LoadBalancers, balancer.Object)
			}
		}
	}
	i := slices.IndexFunc(built.Claims, func(each *plan.Claim) bool { return each.Key() == nameOf(claim) })
	return built, built.Claims[i]
}

// allowExternalNames sets allowExternalName in the class if an Ingress uses an ExternalName Service and the
// controller allows that.
func (t *takeover) allowExternalNames() {
	external := map[types.NamespacedName]bool{}
	for _, service := range t.in.Routes.Services {
		external[nameOf(service)] = service.Spec.Type == corev1.ServiceTypeExternalName
	}
	refused := t.Controller.isEnabled("disable-svc-external-name")
	for _, each := range t.coveredIngresses() {
		for _, backend := range ingress.ServicesOf(each) {
			if !refused && external[types.NamespacedName{Namespace: each.Namespace, Name: backend.Name}] {
				t.class.AllowExternalName = true
			}
		}
	}
	if refused && t.class.AllowExternalName {
		t.addFinding(Different, "ExternalName",
			"the claim's own backends need allowExternalName, which lets Ingresses use ExternalName Services too; "+
				"the controller did not allow ExternalName Services")
	}
}
