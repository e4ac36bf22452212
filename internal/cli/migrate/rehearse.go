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

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// applied is the list with these objects in place of those of their names.
func applied[T metav1.Object](stored []T, objects ...T) []T {
	return append(slices.DeleteFunc(slices.Clone(stored), func(old T) bool {
		return slices.ContainsFunc(objects, func(object T) bool { return sameName(old, object) })
	}), objects...)
}

// rehearse applies the manifests in memory, and does what the operator would.
func (t *takeover) rehearse() ingress.Result {
	t.allowExternalNames()
	in, m := t.in.Plan, t.Manifests
	in.NamespaceLabels = map[string]labels.Set{m.Claim.Namespace: {corev1.LabelMetadataName: m.Claim.Namespace}}
	maps.Copy(in.NamespaceLabels, t.in.Plan.NamespaceLabels)
	class, claim := m.Class.DeepCopy(), m.Claim.DeepCopy()
	// They are the newest, so they lose any clash.
	class.CreationTimestamp, claim.CreationTimestamp = metav1.NewTime(in.Now), metav1.NewTime(in.Now)
	for _, stored := range in.Claims {
		if sameName(stored, claim) {
			claim.ObjectMeta, claim.Status = stored.ObjectMeta, stored.Status
		}
	}
	in.Classes, in.Claims = applied(in.Classes, class), applied(in.Claims, claim)
	if m.Pool != nil {
		in.Pools = applied(in.Pools, m.Pool)
	}
	built, planned := settle(in, claim)
	if len(planned.Excess.Annotations) > 0 {
		in.Allowances = t.grantTotals(in, planned.Excess.Annotations)
		built, planned = settle(in, claim)
	}
	switch problem := planned.Problem; {
	case problem == nil:
	case problem.Waiting || problem.Reason == plan.ReasonPoolNotFound:
		t.tell(Same, problem.Reason, "the claim would wait: %s", problem.Message())
	default:
		t.tell(Blocked, problem.Reason, "the claim would stall: %s", problem.ForAdmins())
	}
	for _, each := range built.Classes {
		if each.Stored == class && each.Problem != nil {
			t.tell(Blocked, each.Problem.Reason, "class %s: %s", class.Name, each.Problem.Message())
		}
	}
	if planned.Problem != nil {
		// Routes do not depend on the address, so they can be judged on one that needs no pool.
		claim.Spec.Addresses, claim.Spec.Exposure, class.Spec.AllowedExposures = berthv1.Addresses{"127.0.0.1"}, "", nil
		built, _ = settle(plan.Input{
			Claims: []*berthv1.LoadBalancerClaim{claim}, Classes: []*berthv1.LoadBalancerClass{class}, NamespaceLabels: in.NamespaceLabels, Standalone: true, Now: in.Now,
		}, claim)
	}
	routes := t.in.Routes
	routes.Targets, routes.NamespaceLabels, routes.Services = built.Targets(), in.NamespaceLabels, applied(routes.Services, m.Services...)
	return t.grantSharedHosts(routes)
}

// settle stores each plan for the next: a claim is served only from a stored address.
func settle(in plan.Input, claim *berthv1.LoadBalancerClaim) (plan.Plan, *plan.Claim) {
	var built plan.Plan
	for range 3 {
		built = plan.Build(in)
		in.Ledger, in.LoadBalancers = built.Ledger, nil
		for _, balancer := range built.Balancers {
			if !balancer.Recycle {
				in.LoadBalancers = append(in.LoadBalancers, balancer.Object)
			}
		}
	}
	return built, built.Claims[slices.IndexFunc(built.Claims, func(each *plan.Claim) bool { return each.Key() == nameOf(claim) })]
}

// allowExternalNames follows the controller, but only where a backend needs it.
func (t *takeover) allowExternalNames() {
	external := map[types.NamespacedName]bool{}
	for _, service := range t.in.Routes.Services {
		external[nameOf(service)] = service.Spec.Type == corev1.ServiceTypeExternalName
	}
	refused := t.Controller.has("disable-svc-external-name")
	for _, each := range t.ingresses() {
		for _, backend := range ingress.ServicesOf(each) {
			if !refused && external[types.NamespacedName{Namespace: each.Namespace, Name: backend.Name}] {
				t.class.AllowExternalName = true
			}
		}
	}
	if refused && t.class.AllowExternalName {
		t.tell(Different, "ExternalName", "the claim's own backends need allowExternalName, which lets Ingresses use ExternalName Services too; the controller refused those")
	}
}
