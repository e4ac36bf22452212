package operator_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

func testUnservedObjects(t *testing.T, c *cluster) {
	c.addTeam(t, "near", "192.0.2.240-192.0.2.241")
	for name, class := range map[string]string{"typo": "berth.dev/berht", "foreign": "example.com/other", "late": "berth.dev/late"} {
		c.apply(t, `
apiVersion: v1
kind: Service
metadata: {namespace: near, name: %s}
spec: {type: LoadBalancer, loadBalancerClass: %s, ports: [{port: 80}]}`, name, class)
	}
	address := []byte(`{"status":{"loadBalancer":{"ingress":[{"ip":"203.0.113.9"}]}}}`)
	must(t, c.Status().Patch(t.Context(), await[corev1.Service](t, c, "near", "late", nil), client.RawPatch(types.MergePatchType, address)))
	c.applyClaim(t, "near", "web", "{}")
	c.applyIngress(t, "near", "dashed", "near-web", "near.test")
	c.applyIngress(t, "near", "unrelated", "alb", "near.test")
	c.awaitEvent(t, "near", "dashed", ingress.ReasonWrongClass, "set spec.ingressClassName to near.web")
	c.awaitEvent(t, "near", "typo", plan.ReasonWrongClass, "spec.loadBalancerClass: berth.dev/berth")

	// This event proves that a later reconcile has run.
	c.applyIngress(t, "near", "short", "web", "near.test")
	c.awaitEvent(t, "near", "short", ingress.ReasonWrongClass, "near.web")
	var events corev1.EventList
	must(t, c.List(t.Context(), &events, client.InNamespace("near")))
	var about []string
	for _, event := range events.Items {
		if event.InvolvedObject.Kind != berthv1.KindLoadBalancerClaim {
			about = append(about, event.InvolvedObject.Name)
		}
	}
	slices.Sort(about)
	if got := strings.Join(about, " "); got != "dashed short typo" {
		t.Errorf("the events are about %q", got)
	}
}
