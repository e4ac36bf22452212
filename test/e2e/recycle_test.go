//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/onlab"
)

// childKinds are the kinds that the operator makes for a load balancer.
func childKinds() []schema.GroupVersionKind {
	return []schema.GroupVersionKind{
		{Group: "networking.k8s.io", Version: "v1", Kind: "IngressClass"},
		{Group: "policy", Version: "v1", Kind: "PodDisruptionBudget"},
		{Group: "discovery.k8s.io", Version: "v1", Kind: "EndpointSlice"},
		{Version: "v1", Kind: "Secret"},
		{Version: "v1", Kind: "Service"},
		{Group: "apps", Version: "v1", Kind: "Deployment"},
	}
}

func (c *cluster) list(kind schema.GroupVersionKind, selector client.MatchingLabels) []metav1.PartialObjectMetadata {
	c.t.Helper()
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	must(c.t, c.List(c.t.Context(), list, selector))
	return list.Items
}

func TestDeletingAClaimLeavesNothing(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	s := c.newTeam("recycle", "edit").newWebApp(berthv1.Settings{})
	s.awaitIngressAddresses("app", s.address.String())
	c.expectRecycled(s, func() { must(t, s.Delete(t.Context(), s.web)) })
	s.awaitIngressAddresses("app")
}

func TestDeletingANamespaceLeavesNothing(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	s := c.newTeam("recycle", "edit").newWebApp(berthv1.Settings{})
	c.expectRecycled(s, func() { c.kubectl("delete", "namespace", s.namespace) })
}

func (c *cluster) expectRecycled(s webApp, remove func()) {
	c.t.Helper()
	if whoHas(c.t, s.address) == nil {
		c.t.Fatalf("%s is silent while it serves", s.address)
	}
	selector := c.childSelector(s.web)
	// Every kind is searched, by name as well as by label, to catch what childKinds does not know.
	madeForClaim := func(line string) bool {
		// The team's Service has an IPAddress outside the namespace.
		teamsOwn := strings.HasPrefix(line, s.namespace+" ") || strings.HasPrefix(line, "namespace/") ||
			strings.Contains(line, " services/"+s.namespace+"/")
		return !teamsOwn && (strings.Contains(line, selector[berthv1.LabelLoadBalancer]) || strings.Contains(line, s.namespace))
	}
	eventually(c.t, "the search to find the objects while they exist", func() error {
		if err := c.checkNoObject(madeForClaim); !errors.Is(err, errLeft) {
			return errors.Join(errors.New("it found none"), err)
		}
		return nil
	})
	remove()

	eventually(c.t, "the claim and its load balancer to go", func() error {
		if c.exists(&berthv1.LoadBalancerClaim{}, s.namespace, s.web.Name) ||
			c.exists(&berthv1.LoadBalancer{}, "", s.web.Status.LoadBalancerName) {
			return fmt.Errorf("%s or its claim is left", s.web.Status.LoadBalancerName)
		}
		return nil
	})
	eventually(c.t, "the proxies to go", func() error {
		if pods := c.list(corev1.SchemeGroupVersion.WithKind("Pod"), selector); len(pods) > 0 {
			return fmt.Errorf("%s is left", pods[0].Name)
		}
		return nil
	})
	eventually(c.t, "every other object to go", func() error { return c.checkNoObject(madeForClaim) })
	awaitNoResponder(c.t, s.address)
}

var errLeft = errors.New("these are left")

// checkNoObject lists every object but events, each as "[NAMESPACE] KIND/NAME ... LABELS", and reports those that match.
func (c *cluster) checkNoObject(matches func(line string) bool) error {
	everything, err := onlab.Run("sh", "-ec", `
		kinds=$(kubectl api-resources --verbs=list,delete -o name | grep -v '^events' | paste -s -d , -)
		kubectl get "$kinds" --all-namespaces --no-headers --show-kind --show-labels`)
	if err != nil {
		return err
	}
	var left []string
	for line := range strings.Lines(everything) {
		line = strings.Join(strings.Fields(line), " ")
		if matches(line) {
			left = append(left, line)
		}
	}
	if len(left) > 0 {
		return fmt.Errorf("%w:\n%s", errLeft, strings.Join(left, "\n"))
	}
	return nil
}
