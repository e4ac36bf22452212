//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func TestEditsApply(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	s := c.newTeam("edits", "edit").newWebApp(berthv1.Settings{})

	ingress := &networkingv1.Ingress{ObjectMeta: s.named("app")}
	s.refresh(ingress)
	s.edit(ingress, func() { ingress.Spec.Rules = append(ingress.Spec.Rules, rule("new.test", prefix("/", "app"))) })
	eventually(t, "the new host to be served", get(s.address, "http://new.test/").echoes)

	s.edit(s.web, func() {
		s.web.Spec.Replicas = ptr.To[int32](3)
		s.web.Spec.Resources = limits("200m", "80Mi")
		s.web.Spec.Listeners = []berthv1.Listener{
			{Name: "http", Protocol: berthv1.ProtocolHTTP, Port: 80},
			{Name: "other", Protocol: berthv1.ProtocolHTTP, Port: 8000},
		}
	})
	if address := s.awaitReady(s.web); address != s.address {
		t.Fatalf("the edit moved the claim from %s to %s", s.address, address)
	}
	if err := s.servesOn(8000); err != nil {
		t.Errorf("the first request to the new listener after Ready: %v", err)
	}
	eventually(t, "three resized proxies", func() error { return c.checkProxies(s.web, 3, "200m", "80Mi") })
	eventually(t, "the resized proxies to serve", s.serves)
}

func TestChildrenAreRepaired(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	s := c.newTeam("repair", "edit").newWebApp(berthv1.Settings{Replicas: ptr.To[int32](2)})
	s.awaitCondition(s.web, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
	selector := c.childSelector(s.web)

	for _, kind := range childKinds() {
		children := c.list(kind, selector)
		if len(children) == 0 {
			t.Fatalf("the claim has no %s", kind.Kind)
		}
		deleted := children[0]
		must(t, c.Delete(t.Context(), &deleted))
		eventually(t, "a new "+kind.Kind, func() error {
			for _, child := range c.list(kind, selector) {
				if child.Name == deleted.Name && child.UID != deleted.UID {
					return nil
				}
			}
			return fmt.Errorf("%s is not back", deleted.Name)
		})
	}

	deployment := &appsv1.Deployment{}
	name := c.list(appsv1.SchemeGroupVersion.WithKind("Deployment"), selector)[0].Name
	c.kubectl("scale", "--namespace", systemNamespace, "deployment/"+name, "--replicas=0")
	eventually(t, "the replicas to be put back", func() error {
		if !c.exists(deployment, systemNamespace, name) || *deployment.Spec.Replicas != 2 || deployment.Status.ReadyReplicas != 2 {
			return fmt.Errorf("the Deployment has %+v", deployment.Status)
		}
		return nil
	})
	eventually(t, "the repaired load balancer to serve", s.serves)
	if address := s.awaitReady(s.web); address != s.address {
		t.Errorf("the repairs moved the claim from %s to %s", s.address, address)
	}
}

// childSelector selects what Berth made for a claim that has proxies.
func (c *cluster) childSelector(claim *berthv1.LoadBalancerClaim) client.MatchingLabels {
	c.t.Helper()
	proxies := c.proxies(claim)
	if len(proxies) == 0 || proxies[0].Labels[berthv1.LabelLoadBalancer] == "" {
		c.t.Fatalf("claim %s/%s has no proxy with the label %s", claim.Namespace, claim.Name, berthv1.LabelLoadBalancer)
	}
	return client.MatchingLabels{berthv1.LabelLoadBalancer: proxies[0].Labels[berthv1.LabelLoadBalancer]}
}

func TestOneNodeIsEnough(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	node := c.nodes()[0]
	s := c.newTeam("one-node", "edit").newWebApp(berthv1.Settings{
		NodeSelector: map[string]string{corev1.LabelHostname: node.Name},
		Resources:    limits("100m", "50Mi"),
	})
	s.awaitCondition(s.web, berthv1.ConditionHighlyAvailable, metav1.ConditionFalse)
	must(t, c.checkProxies(s.web, 1, "100m", "50Mi"))
	if holders := s.web.Status.Holders; len(holders) != 1 || holders[0].Node != node.Name {
		t.Errorf("the holders are %+v, want %s", holders, node.Name)
	}
	got, want := whoHas(t, s.address), whoHas(t, netip.MustParseAddr(node.Status.Addresses[0].Address))
	if want == nil || got.String() != want.String() {
		t.Errorf("%s answers for %s, want %s of %s", got, s.address, want, node.Name)
	}

	// The new proxy must fit beside the old one, or the rollout would never end.
	s.edit(s.web, func() { s.web.Spec.Resources = limits("150m", "60Mi") })
	eventually(t, "one resized proxy", func() error { return c.checkProxies(s.web, 1, "150m", "60Mi") })
	s.awaitReady(s.web)
	eventually(t, "the resized proxy to serve", s.serves)
}
