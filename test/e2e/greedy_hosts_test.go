//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
)

func TestAGreedyTeamTakesNoHost(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	c.installGatewayAPI()
	n := c.newNeighboursOnOneClaim()
	greedy, neighbour := n.greedy, n.neighbour
	n.keepAsking(get(neighbour.address, "http://"+appHost+"/login"))
	greedy.deployEcho("app", 1)
	greedy.certify("forged", appHost)
	servedBy := func(m *team, url string) func() error {
		return func() error {
			got, err := get(neighbour.address, url).echo()
			if err == nil && got.Namespace != m.namespace {
				return fmt.Errorf("namespace %s answers %s, want %s", got.Namespace, url, m.namespace)
			}
			return err
		}
	}
	awaitRefusal := func(kind, name, host string) {
		eventually(t, "an event on "+kind+" "+name, func() error {
			var events corev1.EventList
			about := client.MatchingFields{"involvedObject.kind": kind, "involvedObject.name": name, "reason": hosts.ReasonNotGranted}
			must(t, greedy.List(t.Context(), &events, client.InNamespace(greedy.namespace), about))
			for _, event := range events.Items {
				if strings.Contains(event.Message, host) && !strings.Contains(event.Message, neighbour.namespace) {
					return nil
				}
			}
			return fmt.Errorf("its events are %+v", events.Items)
		})
		n.awaitRequests()
	}

	// The greedy team adds a path and a certificate to the neighbour's host.
	older := n.sharedIngress("older", rule(appHost, prefix("/login", "app")), rule("greedy.example.test", prefix("/", "app")))
	older.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{appHost}, SecretName: "forged"}}
	greedy.create(older)
	eventually(t, "the greedy team's own host to be served", servedBy(greedy, "http://greedy.example.test/"))
	awaitRefusal("Ingress", "older", appHost)

	// It adds the host of a newer Ingress to its older one.
	const late = "late.example.test"
	newer := neighbour.ingress("newer", "web", rule(late, prefix("/", "app")))
	neighbour.create(newer)
	eventually(t, "the new host to be served and recorded", func() error {
		var stored corev1.ConfigMap
		must(t, c.Get(t.Context(), client.ObjectKey{Namespace: systemNamespace, Name: hosts.ConfigMapName}, &stored))
		if hosts.ReadRecord(&stored)[neighbour.namespace+"/web"][late].Namespace != neighbour.namespace {
			return fmt.Errorf("the record is %v", stored.Data)
		}
		return servedBy(neighbour.team, "http://"+late+"/")()
	})
	n.keepAsking(get(neighbour.address, "http://"+late+"/"))
	greedy.edit(older, func() {
		older.Spec.Rules = append(older.Spec.Rules, rule(late, prefix("/", "app"), prefix("/news", "app")))
	})
	awaitRefusal("Ingress", "older", late)

	// It routes the host on a Gateway that takes routes from every namespace.
	onClaim := &gatewayv1.LocalParametersReference{Group: berthv1.Group, Kind: berthv1.KindLoadBalancerClaim, Name: "web"}
	c.newGateway(neighbour.team, berthv1.DefaultClassName, &gatewayv1.GatewayInfrastructure{ParametersRef: onClaim})
	c.kubectl("patch", "gateway", "front", "--namespace", neighbour.namespace, "--type=json",
		"--patch", `[{"op": "add", "path": "/spec/listeners/0/allowedRoutes", "value": {"namespaces": {"from": "All"}}}]`)
	route := greedy.markedRoute("news", appHost)
	route.Spec.ParentRefs[0].Namespace = new(gatewayv1.Namespace(neighbour.namespace))
	must(t, c.Create(t.Context(), route))
	awaitRefusal("HTTPRoute", "news", appHost)

	// The neighbour's grant opens one host.
	greedy.edit(older, func() { older.Spec.Rules[2] = rule(late, prefix("/news", "app")) })
	neighbour.edit(newer, func() { newer.Annotations = map[string]string{berthv1.AnnotationShareHostsWith: greedy.namespace} })
	eventually(t, "the granted path to be served", servedBy(greedy, "http://"+late+"/news"))
}
