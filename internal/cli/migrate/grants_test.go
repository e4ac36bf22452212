package migrate

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

func TestTheManifestsGrantWhatTheirClaimNeeds(t *testing.T) {
	tolerations := []corev1.Toleration{{Key: "edge", Operator: corev1.TolerationOpExists}}
	controller := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "edge", Name: "controller"},
		Spec: corev1.PodSpec{
			HostNetwork: true, Tolerations: tolerations,
			Containers: []corev1.Container{{Args: []string{"/nginx-ingress-controller", "--ingress-class=nginx"}}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}
	quota := &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: "edge", Name: "compute"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("30")}},
	}
	in := Input{Pods: []*corev1.Pod{controller}, Plan: plan.Input{
		IngressClasses: []*networkingv1.IngressClass{
			{ObjectMeta: metav1.ObjectMeta{Name: "nginx"}, Spec: networkingv1.IngressClassSpec{Controller: stockController}},
		},
		NamespaceLabels: map[string]labels.Set{"edge": {"team": "platform", corev1.LabelMetadataName: "edge"}},
		Allowances: map[string]plan.Allowance{"edge": {
			Annotations: map[string]string{"owner": "platform", corev1.LastAppliedConfigAnnotation: "{}"}, Quotas: []*corev1.ResourceQuota{quota},
		}},
	}}
	for i := range 50 {
		in.Plan.Nodes = append(in.Plan.Nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node", i)}})
	}
	options := Options{IngressClass: "nginx"}
	found, err := Find(in, options)
	if err != nil {
		t.Fatal(err)
	}
	report := Assess(in, found, nil, options)
	if report.Blocks() {
		t.Fatalf("the migration is blocked: %+v", report.Findings)
	}
	manifests := report.Manifests
	if !slices.Equal(manifests.Claim.Spec.Tolerations, tolerations) || !slices.Equal(manifests.Class.Spec.AllowedTolerations, tolerations) {
		t.Errorf("the claim tolerates %v, and the class allows %v", manifests.Claim.Spec.Tolerations, manifests.Class.Spec.AllowedTolerations)
	}
	want := map[string]string{
		"owner": "platform", berthv1.AnnotationMaxProxies: "50", berthv1.AnnotationMaxProxyCPU: "2500m", berthv1.AnnotationIgnoreQuota: "true",
	}
	if manifests.Namespace == nil || !maps.Equal(manifests.Namespace.Annotations, want) || manifests.Namespace.Labels["team"] != "platform" {
		t.Errorf("the Namespace is %+v", manifests.Namespace)
	}
}
