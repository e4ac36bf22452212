package operator_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/operator"
)

// The pod is in no Service and in no node's pod range, so only the watch of pods shows which namespace its IP belongs to.
func TestMirroringToAnotherTeamsPodIsRefusedWhileThePodRuns(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.addTeam(t, "shop", "192.0.2.1")
	c.addTeam(t, "bank", "192.0.2.2")
	c.applyClaim(t, "shop", "web", "{}")
	only := c.startOperator(t, operator.Options{Name: "only"}, nil)
	claim := c.awaitReason(t, "shop", "web", provisioned)
	labels := map[string]string{children.LabelComponent: "proxy", berthv1.LabelLoadBalancer: plan.ChildName(claim.Status.LoadBalancerName)}
	proxyPod := c.runPod(t, "proxy", children.ServiceAccount, "10.244.0.9", labels)
	proxy := startReceiver(t, c.sourceFor(t, proxyPod, mount.Audience, only.feedAddress))
	c.apply(t, `
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: store}
spec: {ports: [{port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  namespace: shop
  name: store
  annotations:
    nginx.ingress.kubernetes.io/auth-url: http://auth.example.com/
    nginx.ingress.kubernetes.io/mirror-target: http://198.51.100.3/
spec:
  ingressClassName: shop.web
  defaultBackend: {service: {name: store, port: {number: 80}}}`)
	const (
		mirrored = `"address":"198.51.100.3:80"`
		// block is how the route table encodes that 198.51.100.3 is an address inside the cluster.
		block = `"198.51.100.0":[8,0,0,0]`
	)
	proxy.awaitText(t, mirrored)

	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "bank", Name: "job"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "image:1"}}},
	}
	must(t, c.Create(t.Context(), pod))
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "198.51.100.3", PodIPs: []corev1.PodIP{{IP: "198.51.100.3"}}}
	must(t, c.Status().Update(t.Context(), pod))
	c.awaitEvent(t, "shop", "store", ingress.ReasonCallNotGranted, "namespace shop may not call 198.51.100.3:80")
	if table := proxy.awaitText(t, block); strings.Contains(table, mirrored) {
		t.Errorf("the proxy still mirrors to the pod: %s", table)
	}

	pod.Status.Phase = corev1.PodSucceeded
	must(t, c.Status().Update(t.Context(), pod))
	if table := proxy.awaitText(t, mirrored); strings.Contains(table, block) {
		t.Errorf("the address of a pod that has ended is still in the cluster: %s", table)
	}
}
