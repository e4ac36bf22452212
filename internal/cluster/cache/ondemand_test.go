package cache

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/snapshot"
)

// onDemandSecrets returns a cache that keeps Secrets on demand, with its stores of Secrets and Ingresses. No fetcher runs.
func onDemandSecrets() (*Cache, *store[corev1.Secret, *corev1.Secret], *store[networkingv1.Ingress, *networkingv1.Ingress]) {
	c, _ := newCountingCache()
	secrets, ingresses := addSecretsAndIngresses(c)
	return c, secrets, ingresses
}

func addSecretsAndIngresses(c *Cache) (*store[corev1.Secret, *corev1.Secret], *store[networkingv1.Ingress, *networkingv1.Ingress]) {
	secrets := newStore[corev1.Secret](c)
	secrets.onDemand = true
	c.onReference = append(c.onReference, secrets.fetchIfReferenced)
	ingresses := newStore[networkingv1.Ingress](c)
	c.kinds = []kind{{fill: func(snap *snapshot.Snapshot) {
		secrets.shareWith(snap, &snap.Secrets)
		ingresses.shareWith(snap, &snap.Ingresses)
	}}}
	return secrets, ingresses
}

func secretIn(namespace, name string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Data:       map[string][]byte{corev1.TLSCertKey: []byte("chain")},
	}
}

func ingressWithTLS(namespace, secret string) *networkingv1.Ingress {
	return &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web", ResourceVersion: secret},
		Spec:       networkingv1.IngressSpec{TLS: []networkingv1.IngressTLS{{SecretName: secret}}},
	}
}

func TestAnIngressHasOnlyItsOwnNamespacesSecretFetched(t *testing.T) {
	c, secrets, ingresses := onDemandSecrets()
	for i := range 1000 {
		must(t, secrets.Add(secretIn(fmt.Sprint("team-", i), "tls")))
	}
	must(t, ingresses.Add(ingressWithTLS("team-0", "tls")))
	if len(c.pendingFetches) != 1 {
		t.Errorf("one reference costs %d requests", len(c.pendingFetches))
	}
}

func TestOneSlowFetchDoesNotEmptyAnotherTeamsSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, secrets, ingresses := onDemandSecrets()
		must(t, secrets.Add(secretIn("blog", "slow")))
		must(t, secrets.Add(secretIn("shop", "renewed")))
		c.Snapshot()
		must(t, ingresses.Add(ingressWithTLS("blog", "slow")))
		c.Snapshot()
		time.Sleep(maxFetchWait)
		synctest.Wait()
		c.Snapshot()

		must(t, ingresses.Add(ingressWithTLS("shop", "renewed")))
		for _, secret := range c.Snapshot().Secrets {
			if secret.Namespace == "shop" && len(secret.Data) == 0 {
				t.Error("Secret shop/renewed is shown empty, with no time to fetch it")
			}
		}
	})
}

func TestAStreamOfNewReferencesDoesNotStallSnapshots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const step = maxFetchWait / 10
		c, secrets, ingresses := onDemandSecrets()
		endpoints := newStore[discoveryv1.EndpointSlice](c)
		c.kinds = append(c.kinds, kind{fill: func(w *snapshot.Snapshot) { endpoints.shareWith(w, &w.EndpointSlices) }})
		c.Snapshot()
		for i := range 100 {
			// The fetches for namespace blog never finish. Every other fetch finishes one step after its Ingress was added.
			name := fmt.Sprint("n", i)
			for _, namespace := range []string{"blog", name} {
				must(t, secrets.Add(secretIn(namespace, name)))
				must(t, ingresses.Add(ingressWithTLS(namespace, name)))
			}
			must(t, endpoints.Add(&discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: name}}))
			snap, whole := c.Snapshot(), map[string]bool{"blog": true}
			if len(snap.EndpointSlices) != i+1 || len(snap.Ingresses) < i+1-int(2*maxFetchWait/step) {
				t.Fatalf("after %d of each, it shows %d EndpointSlices and %d Ingresses", i+1, len(snap.EndpointSlices), len(snap.Ingresses))
			}
			for _, each := range snap.Secrets {
				whole[each.Namespace] = whole[each.Namespace] || len(each.Data) > 0
			}
			for _, each := range snap.Ingresses {
				if !whole[each.Namespace] {
					t.Fatalf("at step %d, the Ingress of %s is shown without its Secret", i, each.Namespace)
				}
			}
			time.Sleep(step)
			secrets.completeFetch(secrets.pending[types.NamespacedName{Namespace: name, Name: name}], []*corev1.Secret{secretIn(name, name)})
		}
	})
}

func TestAWaitingSnapshotGetsASecretThatIsNoLongerReferenced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, secrets, ingresses := onDemandSecrets()
		c.Snapshot()
		for _, name := range []string{"first", "second"} {
			must(t, secrets.Add(secretIn("shop", name)))
			must(t, ingresses.Add(ingressWithTLS("shop", name)))
			c.Snapshot()
		}
		pending := secrets.pending[types.NamespacedName{Namespace: "shop", Name: "first"}]
		secrets.completeFetch(pending, []*corev1.Secret{secretIn("shop", "first")})
		snap := c.Snapshot()
		showsFirstIngress := len(snap.Ingresses) == 1 && snap.Ingresses[0].Spec.TLS[0].SecretName == "first"
		if !showsFirstIngress || snap.Secrets[0].Name != "first" || len(snap.Secrets[0].Data) == 0 {
			t.Errorf("it shows %v with %v", snap.Ingresses, snap.Secrets)
		}
	})
}

func TestFetchesRunTogetherAndOneNamespaceCannotTakeThemAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, secrets, ingresses := onDemandSecrets()
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		answer := make(chan struct{})
		running.Go(func() {
			secrets.runFetchers(ctx, func(key types.NamespacedName) ([]*corev1.Secret, error) {
				select {
				case <-answer:
				case <-ctx.Done():
				}
				return []*corev1.Secret{secretIn(key.Namespace, key.Name)}, nil
			})
		})
		for _, namespace := range []string{"blog", "shop"} {
			for i := range 2 * maxFetchers {
				must(t, secrets.Add(secretIn(namespace, fmt.Sprint(i))))
				must(t, ingresses.Add(ingressWithTLS(namespace, fmt.Sprint(i))))
			}
			synctest.Wait()
			if got := secrets.fetching[namespace]; got != maxFetchersPerNamespace {
				t.Errorf("%s has %d requests under way", namespace, got)
			}
		}
		close(answer)
		synctest.Wait()
		if len(c.pendingFetches)+len(secrets.fetching) != 0 {
			t.Errorf("%d pending fetches and the requests %v are left", len(c.pendingFetches), secrets.fetching)
		}
	})
}
