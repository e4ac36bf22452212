package migrate

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// startManifests creates the class and the claim, and the Namespace if it does not exist. It adds a blocking
// finding if the manifests would overwrite an unrelated class or claim.
func (t *takeover) startManifests() {
	c := t.Controller
	// The claim and the class are named after the IngressClass. The name is made a short DNS label, as a claim's name
	// must be.
	label := strings.ReplaceAll(c.IngressClass, ".", "-")
	label = strings.TrimRight(label[:min(len(label), 50)], "-")
	ref := berthv1.ClaimRef{Namespace: cmp.Or(t.options.Claim.Namespace, c.namespace()), Name: cmp.Or(t.options.Claim.Name, label)}
	t.Manifests.Class = &berthv1.LoadBalancerClass{
		TypeMeta:   metav1.TypeMeta{APIVersion: berthv1.APIVersion, Kind: berthv1.KindLoadBalancerClass},
		ObjectMeta: metav1.ObjectMeta{Name: "ingress-" + label},
		Spec: berthv1.LoadBalancerClassSpec{
			Provider: berthv1.ProviderBuiltin, ReclaimPolicy: berthv1.ReclaimDelete, AllowSharing: true,
			// Only the claim's namespace may use the class, because the class has no limits and lets a claim serve other
			// teams' Ingresses.
			NamespaceSelector: onlyNamespace(ref.Namespace),
			IngressClassGrants: []berthv1.IngressClassGrant{
				{Name: c.IngressClass, Default: c.isDefault || c.isEnabled(ArgWithoutClass), ClaimRef: ref},
			},
		},
	}
	t.Manifests.Claim = &berthv1.LoadBalancerClaim{
		TypeMeta:   metav1.TypeMeta{APIVersion: berthv1.APIVersion, Kind: berthv1.KindLoadBalancerClaim},
		ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name},
		Spec:       berthv1.LoadBalancerClaimSpec{ClassName: t.Manifests.Class.Name},
	}
	t.class = &t.Manifests.Class.Spec
	t.claim = &t.Manifests.Claim.Spec
	t.claim.Compatibility = "IngressNginx"
	t.claim.IngressNamespaces = t.watchedNamespaces()
	if _, exists := t.in.Plan.NamespaceLabels[ref.Namespace]; !exists {
		t.Manifests.Namespace = &corev1.Namespace{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
			ObjectMeta: metav1.ObjectMeta{Name: ref.Namespace},
		}
	}
	grantsIngressClass := func(grant berthv1.IngressClassGrant) bool { return grant.Name == c.IngressClass }
	for _, other := range t.in.Plan.Classes {
		if other.Name == t.Manifests.Class.Name && !slices.ContainsFunc(other.Spec.IngressClassGrants, grantsIngressClass) {
			t.addFinding(Blocked, "ClassExists",
				"LoadBalancerClass %s exists for another purpose, and these manifests would change it; "+
					"give the class another name in them", other.Name)
		}
	}
	for _, other := range t.in.Plan.Claims {
		if nameOf(other) == nameOf(t.Manifests.Claim) && other.Spec.ClassName != t.claim.ClassName {
			t.addFinding(Blocked, "ClaimExists",
				"claim %s/%s exists, and these manifests would change it; name another with --claim",
				ref.Namespace, ref.Name)
		}
	}
}

func onlyNamespace(namespace string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}
}

// watchedNamespaces returns a selector for the namespaces whose Ingresses the controller serves.
func (t *takeover) watchedNamespaces() *metav1.LabelSelector {
	if namespace := t.Controller.Arguments["watch-namespace"]; namespace != "" {
		return onlyNamespace(namespace)
	}
	text := t.Controller.Arguments["watch-namespace-selector"]
	selector, err := metav1.ParseToLabelSelector(text)
	if err != nil {
		t.addFinding(Blocked, "WatchedNamespaces",
			"the controller's --watch-namespace-selector %q cannot be converted to a claim's selector; "+
				"write spec.ingressNamespaces yourself", text)
	}
	return selector
}
