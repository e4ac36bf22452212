package migrate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/control/plan"
)

// grantTotals writes the annotations with which the claim's namespace has room for it, and returns the allowances that follow.
// A Namespace that exists is printed with all its labels and annotations, since kubectl apply may remove those that are left out.
func (t *takeover) grantTotals(in plan.Input, grants map[string]string) map[string]plan.Allowance {
	name := t.Manifests.Claim.Namespace
	allowance := in.Allowances[name]
	if t.Manifests.Namespace == nil {
		t.Manifests.Namespace = &corev1.Namespace{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: in.NamespaceLabels[name], Annotations: maps.Clone(allowance.Annotations)},
		}
	}
	namespace := &t.Manifests.Namespace.ObjectMeta
	delete(namespace.Annotations, corev1.LastAppliedConfigAnnotation)
	var written []string
	for _, key := range slices.Sorted(maps.Keys(grants)) {
		metav1.SetMetaDataAnnotation(namespace, key, grants[key])
		written = append(written, key+"="+grants[key])
	}
	t.tell(Same, "TotalsRaised", "namespace %s has no room for the claim's proxies, so the manifests annotate it with %s",
		name, strings.Join(written, " and "))

	allowances := map[string]plan.Allowance{}
	maps.Copy(allowances, in.Allowances)
	allowance.Annotations = namespace.Annotations
	allowances[name] = allowance
	return allowances
}
