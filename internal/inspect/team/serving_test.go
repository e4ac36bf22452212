package team

import (
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

func TestAGuestIsToldOfAnOutageButNotOfARefusedEdit(t *testing.T) {
	const shared = `
{apiVersion: berth.dev/v1, kind: LoadBalancerClass, metadata: {name: shared}, spec: {allowSharing: true}}
---
{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: web, namespace: edge},
 spec: {className: shared, ingressNamespaces: {}, addresses: [127.0.0.1]}}
`
	set, err := manifest.Load([]string{manifest.Stdin}, strings.NewReader(shared+appOf("blog", "blog", "blog.test", "api")))
	if err != nil || len(set.Findings) > 0 {
		t.Fatal(err, set.Findings)
	}
	objects, resolved := standalone.Resolve(set)
	handler := Handler(fixedOperator{objects, resolved}, fake.NewClientset().CoreV1().Pods("berth-system"))
	ask := func(serving metav1.ConditionStatus, reason string) (overview, explanation string) {
		resolved.Plan.Claims[0].Stored.Status.Conditions = []metav1.Condition{
			{Type: berthv1.ConditionReady, Status: metav1.ConditionFalse, Reason: "PoolNotFound", Message: "no pool secret"},
			{Type: berthv1.ConditionServing, Status: serving, Reason: reason, Message: "a secret taint"},
		}
		_, overview = send(t, handler, "token of blog", http.MethodGet, overviewPath, "")
		_, explanation = send(t, handler, "token of blog", http.MethodPost, explainPath, `{"method": "GET", "url": "http://blog.test/blog"}`)
		return overview, explanation
	}

	overview, explanation := ask(metav1.ConditionTrue, "Serving")
	expectOnly(t, overview, `"ready":true`, `"serving":true`)
	expectOnly(t, explanation, `"outcome":"Forwarded"`)
	if both := overview + explanation; strings.Contains(both, "PoolNotFound") || strings.Contains(both, "NotServing") {
		t.Errorf("the owner's refused edit shows in %s", both)
	}

	overview, explanation = ask(metav1.ConditionFalse, "NoHolder")
	const cause = "the load balancer does not serve: NoHolder"
	expectOnly(t, overview, `"ready":false`, `"serving":false`, cause)
	expectOnly(t, explanation, `"health":"down"`, cause)
}
