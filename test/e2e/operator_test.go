//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func TestFiftyClaimsSurviveAKilledLeader(t *testing.T) {
	const count = 50
	c := withBerth(t)
	m := c.newTeam("fifty", "edit")
	// The pool has no spare address, so the test also fails if the crash leaks an address.
	pool := c.newPool(m.namespace, "198.18.0.200-198.18.0.249")
	c.kubectl("patch", "addresspool", pool.Name, "--type=merge", fmt.Sprintf(`--patch={"spec":{"addressesPerNamespace":%d}}`, count))
	c.kubectl("annotate", "namespace", m.namespace, berthv1.AnnotationMaxLoadBalancers+"=50", berthv1.AnnotationMaxProxies+"=100",
		berthv1.AnnotationMaxProxyCPU+"=5", berthv1.AnnotationMaxProxyMemory+"=5Gi")
	leader := c.leader()

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	balancers, err := c.Watch(ctx, &berthv1.LoadBalancerList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	must(t, err)
	defer balancers.Stop()
	var creators errgroup.Group
	for i := range count {
		// No node has this label: the lab cannot run 100 proxies.
		settings := berthv1.Settings{PoolName: pool.Name, NodeSelector: map[string]string{"lab.test/node": "none"}}
		claim := &berthv1.LoadBalancerClaim{ObjectMeta: m.named(fmt.Sprint("claim-", i)), Spec: berthv1.LoadBalancerClaimSpec{Settings: settings}}
		creators.Go(func() error { return m.Create(ctx, claim) })
	}
	made := map[string]bool{}
	for event := range balancers.ResultChan() {
		if lb, ok := event.Object.(*berthv1.LoadBalancer); ok && lb.Spec.ClaimRef != nil && lb.Spec.ClaimRef.Namespace == m.namespace {
			made[lb.Name] = true
		}
		if len(made) == count/3 {
			break
		}
	}
	c.kill(leader)
	must(t, creators.Wait())
	storedAtKill, toldAtKill := c.storedAddresses(m.namespace), m.claimAddresses()
	t.Logf("the leader died with %d addresses stored and %d claims told", len(storedAtKill), len(toldAtKill))
	if len(storedAtKill) == 0 || len(toldAtKill) == count {
		t.Fatal("that is not midway")
	}

	var told map[string]string
	eventually(t, "every claim to have an address", func() error {
		told = m.claimAddresses()
		if len(told) != count {
			return fmt.Errorf("%d have one", len(told))
		}
		return nil
	})
	if different := slices.Compact(slices.Sorted(maps.Values(told))); len(different) != count {
		t.Errorf("%d claims got %d different addresses: %v", count, len(different), told)
	}
	if stored := c.storedAddresses(m.namespace); !maps.Equal(stored, told) {
		t.Errorf("the load balancers have %v, but their claims say %v", stored, told)
	}
	for claim, address := range storedAtKill {
		if told[claim] != address {
			t.Errorf("the new leader moved %s from %s to %s", claim, address, told[claim])
		}
	}

	must(t, m.DeleteAllOf(t.Context(), &berthv1.LoadBalancerClaim{}, client.InNamespace(m.namespace)))
	eventually(t, "the pool to be free again", func() error {
		c.exists(pool, "", pool.Name)
		if pool.Status.Used != 0 || len(c.storedAddresses(m.namespace)) > 0 {
			return fmt.Errorf("%d addresses are used", pool.Status.Used)
		}
		return nil
	})
}

// storedAddresses maps the claims of a namespace to the address in their LoadBalancer's spec.
func (c *cluster) storedAddresses(namespace string) map[string]string {
	c.t.Helper()
	var list berthv1.LoadBalancerList
	must(c.t, c.List(c.t.Context(), &list))
	addresses := map[string]string{}
	for _, lb := range list.Items {
		if owner := lb.Spec.ClaimRef; owner != nil && owner.Namespace == namespace && len(lb.Spec.Addresses) > 0 {
			addresses[owner.Name] = lb.Spec.Addresses[0]
		}
	}
	return addresses
}

// claimAddresses maps the team's claims to the address in their status.
func (m *team) claimAddresses() map[string]string {
	m.t.Helper()
	var list berthv1.LoadBalancerClaimList
	must(m.t, m.List(m.t.Context(), &list, client.InNamespace(m.namespace)))
	addresses := map[string]string{}
	for _, claim := range list.Items {
		if len(claim.Status.Addresses) > 0 {
			addresses[claim.Name] = claim.Status.Addresses[0]
		}
	}
	return addresses
}
