//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/test/echo/reply"
)

// The neighbour's backend answers every request with a 200, so a route is open exactly when its auth URL reaches that backend.
func TestAGreedyTeamCallsItsNeighbourOnlyByAGrant(t *testing.T) {
	t.Parallel()
	n := withBerth(t).newNeighboursOnOneClaim()
	neighbour := n.neighbour
	n.greedy.deployEcho("app", 1)
	service := &corev1.Service{ObjectMeta: neighbour.named("app")}
	neighbour.refresh(service)
	var pods corev1.PodList
	must(t, neighbour.List(t.Context(), &pods, client.InNamespace(neighbour.namespace), client.MatchingLabels{"app": "app"}))

	calls := []struct{ name, host string }{
		{"name", "app." + neighbour.namespace + ".svc"},
		{"cluster-ip", netip.AddrPortFrom(netip.MustParseAddr(service.Spec.ClusterIP), 80).String()},
		{"pod-ip", netip.AddrPortFrom(netip.MustParseAddr(pods.Items[0].Status.PodIP), reply.FirstPort).String()},
	}
	for _, call := range calls {
		ingress := n.sharedIngress(call.name, rule(call.name+".greedy.test", prefix("/", "app")))
		metav1.SetMetaDataAnnotation(&ingress.ObjectMeta, annotations.Prefix+"auth-url", "http://"+call.host+"/")
		n.greedy.create(ingress)
	}
	awaitStatus := func(name string, want int) {
		t.Helper()
		eventually(t, fmt.Sprintf("route %s to answer %d", name, want), func() error {
			got, err := get(neighbour.address, "http://"+name+".greedy.test/").send()
			if err == nil && got.status != want {
				return fmt.Errorf("it answered %d", got.status)
			}
			return err
		})
	}
	for _, call := range calls {
		awaitStatus(call.name, http.StatusServiceUnavailable)
	}
	n.awaitRequests()

	neighbour.edit(service, func() {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, berthv1.AnnotationAllowCallsFrom, n.greedy.namespace)
	})
	for _, call := range calls {
		awaitStatus(call.name, http.StatusOK)
	}
}
