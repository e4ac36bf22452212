package operator_test

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/cli/install"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/operator"
)

// The API server's own admission control must accept each pod, and must leave its resources as Berth wrote them.
func TestEveryPodIsAdmittedUnderALimitRange(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.1-192.0.2.9")
	c.apply(t, "kind: LoadBalancerClass\nmetadata: {name: plain}\nspec: {}")
	var proxies []string
	for _, class := range []string{"plain", "builtin", "traefik"} {
		c.applyClaim(t, "shop", class, "{className: "+class+"}")
		proxies = append(proxies, plan.ChildName(c.awaitReason(t, "shop", class, provisioned).Status.LoadBalancerName))
	}
	limits := &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: berthSystem, Name: "standard"}}
	session := installSession(c.Client)
	for _, each := range []struct{ items, plainMemory string }{
		{`{type: Container, default: {cpu: 200m, memory: 128Mi}, defaultRequest: {cpu: 50m, memory: 64Mi},
  max: {cpu: "2", memory: 1Gi}}`, "128Mi"},
		{`{type: Container, default: {cpu: 30m, memory: 64Mi}}`, "64Mi"},
		{`{type: Container, min: {cpu: 200m, memory: 500Mi}, max: {cpu: 800m, memory: 1Gi}}`, "1Gi"},
		{`{type: Container, max: {cpu: "4", memory: 4Gi}, maxLimitRequestRatio: {cpu: 1100m, memory: "2"}}`, "100Mi"},
		{`{type: Pod, max: {cpu: "1", memory: 512Mi}}`, "512Mi"},
	} {
		must(t, client.IgnoreNotFound(c.Delete(t.Context(), limits)))
		c.apply(t, "apiVersion: v1\nkind: LimitRange\nmetadata: {namespace: %s, name: standard}\nspec: {limits: [%s]}", berthSystem, each.items)
		must(t, session.Install(t.Context(), install.Options{ForceConflicts: true}))
		eventually(t, func() error {
			speakers := await[appsv1.DaemonSet](t, c, berthSystem, "berth-speaker", nil)
			templates := map[string]corev1.PodSpec{speakers.Name: speakers.Spec.Template.Spec}
			for _, name := range append([]string{"berth-operator"}, proxies...) {
				templates[name] = await[appsv1.Deployment](t, c, berthSystem, name, nil).Spec.Template.Spec
			}
			memory := templates[proxies[0]].Containers[0].Resources.Limits.Memory().String()
			if memory != each.plainMemory {
				return fmt.Errorf("under %s a class with no ceiling gives a memory limit of %s, want %s", each.items, memory, each.plainMemory)
			}
			for name, template := range templates {
				err := c.admitsUnchanged(t, template)
				if err != nil {
					return fmt.Errorf("a pod of %s under %s: %w", name, each.items, err)
				}
			}
			return nil
		})
	}
}

func (c *cluster) admitsUnchanged(t *testing.T, template corev1.PodSpec) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: berthSystem, Name: "trial"}, Spec: *template.DeepCopy()}
	err := c.Create(t.Context(), pod, client.DryRunAll)
	if err != nil {
		return err
	}
	asked, given := template.Containers[0].Resources, pod.Spec.Containers[0].Resources
	if !equality.Semantic.DeepEqual(asked, given) {
		return fmt.Errorf("it asks for %v, and is given %v", asked, given)
	}
	return nil
}
