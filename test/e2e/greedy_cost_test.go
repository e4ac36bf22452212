//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/cost"
)

func TestAGreedyTeamPaysForItsOwnRoutes(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	class := c.newClass("shared", berthv1.LoadBalancerClassSpec{AllowSharing: true})
	greedy := c.newTeam("greedy", "edit")
	n := c.startNeighbours(greedy, class, berthv1.Settings{
		IngressNamespaces: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: greedy.namespace}},
		Resources:         &berthv1.Resources{Limits: berthv1.ComputeResources{corev1.ResourceMemory: resource.MustParse("64Mi")}},
	})
	neighbour := n.neighbour
	greedy.deployEcho("app", 1)

	manyPaths := func(name, host, format string, count int) *networkingv1.Ingress {
		var paths []networkingv1.HTTPIngressPath
		for i := range count {
			path := prefix(fmt.Sprintf(format, i), "app")
			path.PathType = new(networkingv1.PathTypeImplementationSpecific)
			paths = append(paths, path)
		}
		return n.sharedIngress(name, rule(host, paths...))
	}
	guarded := func(name string, paths int) *networkingv1.Ingress {
		var aliases, ranges []string
		for i := range 64 {
			aliases = append(aliases, fmt.Sprintf("alias%d.%s.example.test", i, name))
		}
		for i := range 1000 {
			ranges = append(ranges, fmt.Sprintf("172.%d.%d.0/24", 16+i/256, i%256))
		}
		ingress := manyPaths(name, name+".example.test", "/p%d", paths)
		ingress.Annotations = map[string]string{
			annotations.Prefix + "server-alias": strings.Join(aliases, ","), berthv1.AnnotationSourceRanges: strings.Join(ranges, ","),
		}
		return ingress
	}
	awaitStatus := func(url string, want int) {
		eventually(t, fmt.Sprintf("%s to answer %d", url, want), func() error {
			got, err := get(neighbour.address, url).send()
			if err == nil && got.status != want {
				return fmt.Errorf("it answers %d", got.status)
			}
			return err
		})
	}
	awaitRefusal := func(name, cause string) {
		eventually(t, "an event on Ingress "+name, func() error {
			var events corev1.EventList
			about := client.MatchingFields{"involvedObject.name": name, "reason": cost.Reason}
			must(t, greedy.List(t.Context(), &events, client.InNamespace(greedy.namespace), about))
			for _, event := range events.Items {
				if strings.Contains(event.Message, cause) {
					return nil
				}
			}
			return fmt.Errorf("its events are %+v", events.Items)
		})
		n.awaitRequests()
	}

	// 2,600 routes with 1,000 source ranges each fit, since they share one list.
	greedy.create(guarded("fits", 40))
	awaitStatus("http://alias63.fits.example.test/p39", http.StatusForbidden)

	// These expressions are past the namespace's limit.
	expressions := manyPaths("expressions", "expressions.example.test", "/s%d/[a-z0-9]{1,900}", 3000)
	expressions.Annotations = map[string]string{annotations.Prefix + "use-regex": "true"}
	greedy.create(expressions)
	awaitRefusal("expressions", berthv1.AnnotationRouteMemory)

	// These routes are within that limit, but do not fit in the proxy. The open route on their host must not get their requests.
	greedy.create(n.sharedIngress("open", rule("large.example.test", prefix("/", "app"))))
	awaitStatus("http://large.example.test/p1", http.StatusOK)
	greedy.create(guarded("large", 130))
	awaitRefusal("large", "memory limit of 64Mi")
	awaitStatus("http://large.example.test/p1", http.StatusServiceUnavailable)

	// The neighbour's changes are still served, by a proxy that was never killed.
	neighbour.deployEcho("late", 1)
	neighbour.create(neighbour.ingress("late", "web", rule("late.example.test", prefix("/", "late"))))
	awaitStatus("http://late.example.test/", http.StatusOK)
	for _, pod := range c.proxies(neighbour.web) {
		if restarts := pod.Status.ContainerStatuses[0].RestartCount; restarts > 0 {
			t.Errorf("proxy %s has restarted %d times", pod.Name, restarts)
		}
	}
}
