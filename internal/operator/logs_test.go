package operator_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/operator"
)

func TestTenantsReadOnlyTheirOwnLogs(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	// The operator starts with the rights of a version that granted no logs.
	rights := await[rbacv1.Role](t, c, berthSystem, "berth-operator", nil)
	shipped := slices.Clone(rights.Rules)
	rights.Rules = slices.DeleteFunc(rights.Rules, func(rule rbacv1.PolicyRule) bool { return rule.APIGroups[0] == rbacv1.GroupName })
	must(t, c.Update(t.Context(), rights))
	c.startOperator(t, operator.Options{Name: "a", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.10")
	c.addTeam(t, "blog", "192.0.2.20")
	c.apply(t, "kind: LoadBalancer\nmetadata: {name: passed}\nspec: {addresses: [192.0.2.30], namespaceSelector: {}}")
	bind := func(team, name, spec string) string {
		c.applyClaim(t, team, name, spec)
		claim := await(t, c, team, name, func(claim *berthv1.LoadBalancerClaim) bool { return len(claim.Status.Addresses) > 0 })
		return plan.ChildName(claim.Status.LoadBalancerName)
	}
	addPod := func(pod, child, team, claim string) {
		c.apply(t, `
apiVersion: v1
kind: Pod
metadata:
  namespace: berth-system
  name: %s
  labels: {berth.dev/load-balancer: %s, berth.dev/claim-namespace: %s, berth.dev/claim-name: %s}
spec: {serviceAccountName: berth-proxy, containers: [{name: proxy, image: berth}]}`, pod, child, team, claim)
	}
	// reads checks which pods' logs a team may read. The pods are on no node, so the API server answers without asking a kubelet.
	reads := func(team string, want ...string) {
		t.Helper()
		config := rest.CopyConfig(c.admin)
		config.Impersonate.UserName = "system:serviceaccount:" + team + ":berth-logs"
		api := kubernetes.NewForConfigOrDie(config).CoreV1().Pods(berthSystem)
		eventually(t, func() error {
			var got []string
			for _, pod := range []string{"shop-1", "blog-1", "blog-2"} {
				if err := api.GetLogs(pod, &corev1.PodLogOptions{}).Do(t.Context()).Error(); !apierrors.IsForbidden(err) {
					must(t, err)
					got = append(got, pod)
				}
			}
			if !slices.Equal(got, want) {
				return fmt.Errorf("%s reads %v, want %v", team, got, want)
			}
			return nil
		})
	}
	passed, own := bind("shop", "web", "{loadBalancerName: passed}"), bind("blog", "web", "{}")
	addPod("blog-1", own, "blog", "web")

	rights.Rules = shipped
	must(t, c.Update(t.Context(), rights))
	await[rbacv1.RoleBinding](t, c, berthSystem, passed+"-logs", nil)
	reads("shop")
	addPod("shop-1", passed, "shop", "web")
	reads("shop", "shop-1")
	reads("blog", "blog-1")

	const everyPodsLog = `{"rules":[{"apiGroups":[""],"resources":["pods/log"],"verbs":["get"]}]}`
	c.patch(t, await[rbacv1.Role](t, c, berthSystem, passed+"-logs", nil), everyPodsLog)
	await(t, c, berthSystem, passed+"-logs", func(role *rbacv1.Role) bool { return len(role.Rules[0].ResourceNames) == 1 })

	must(t, c.Delete(t.Context(), await[berthv1.LoadBalancerClaim](t, c, "shop", "web", nil)))
	awaitGone[rbacv1.Role](t, c, berthSystem, passed+"-logs")
	awaitGone[rbacv1.RoleBinding](t, c, berthSystem, passed+"-logs")
	addPod("blog-2", bind("blog", "second", "{loadBalancerName: passed}"), "blog", "second")
	reads("blog", "blog-1", "blog-2")
	reads("shop")
}
