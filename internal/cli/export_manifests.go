package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// exportManifests keeps each LoadBalancer's name, labels and spec, and nothing that changes by itself, so it suits Git.
func exportManifests(balancers []berthv1.LoadBalancer) (string, error) {
	var documents []string
	for _, stored := range slices.SortedFunc(slices.Values(balancers), func(x, y berthv1.LoadBalancer) int { return cmp.Compare(x.Name, y.Name) }) {
		bound := stored.Status.Phase == berthv1.PhaseBound
		if stored.DeletionTimestamp != nil && !bound || len(stored.Spec.Addresses) == 0 {
			continue
		}
		kept := berthv1.LoadBalancer{
			TypeMeta:   metav1.TypeMeta{APIVersion: berthv1.APIVersion, Kind: berthv1.KindLoadBalancer},
			ObjectMeta: metav1.ObjectMeta{Name: stored.Name, Labels: stored.Labels},
			Spec:       stored.Spec,
		}
		// Who took one that is open to many is only in its status, which a restore loses.
		if namespace, name, _ := strings.Cut(stored.Status.Owner, "/"); bound && kept.Spec.ClaimRef == nil {
			kept.Spec.ClaimRef = &berthv1.ClaimRef{Kind: berthv1.KindLoadBalancerClaim, Namespace: namespace, Name: name}
		}
		document, err := yaml.Marshal(kept)
		if err != nil {
			return "", fmt.Errorf("LoadBalancer %s: %w", stored.Name, err)
		}
		documents = append(documents, string(document))
	}
	return strings.Join(documents, "---\n"), nil
}
