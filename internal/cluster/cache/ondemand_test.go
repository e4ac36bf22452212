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

func onDemandSecrets() (*Cache, *store[corev1.Secret, *corev1.Secret], *store[networkingv1.Ingress, *networkingv1.Ingress]) {
	m, _ := countingCache()
	secrets, ingresses := newStore[corev1.Secret](m), newStore[networkingv1.Ingress](m)
	secrets.onDemand, m.onMention = true, append(m.onMention, secrets.recall)
	m.kinds = []kind{{fill: func(w *snapshot.World) { secrets.share(w, &w.Secrets); ingresses.share(w, &w.Ingresses) }}}
	return m, secrets, ingresses
}

func secretIn(namespace, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string][]byte{corev1.TLSCertKey: []byte("chain")}}
}

func ingressWithTLS(namespace, secret string) *networkingv1.Ingress {
	return &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web", ResourceVersion: secret},
		Spec:       networkingv1.IngressSpec{TLS: []networkingv1.IngressTLS{{SecretName: secret}}},
	}
}

func TestAnIngressHasOnlyItsOwnNamespacesSecretFetched(t *testing.T) {
	m, secrets, ingresses := onDemandSecrets()
	for i := range 1000 {
		must(t, secrets.Add(secretIn(fmt.Sprint("team-", i), "tls")))
	}
	must(t, ingresses.Add(ingressWithTLS("team-0", "tls")))
	if len(m.debts) != 1 {
		t.Errorf("one reference costs %d requests", len(m.debts))
	}
}

func TestOneSlowFetchDoesNotEmptyAnotherTeamsSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, secrets, ingresses := onDemandSecrets()
		must(t, secrets.Add(secretIn("blog", "slow")))
		must(t, secrets.Add(secretIn("shop", "renewed")))
		m.Snapshot()
		must(t, ingresses.Add(ingressWithTLS("blog", "slow")))
		m.Snapshot()
		time.Sleep(longestHold)
		synctest.Wait()
		m.Snapshot()

		must(t, ingresses.Add(ingressWithTLS("shop", "renewed")))
		for _, secret := range m.Snapshot().Secrets {
			if secret.Namespace == "shop" && len(secret.Data) == 0 {
				t.Error("Secret shop/renewed is shown empty, with no time to fetch it")
			}
		}
	})
}

func TestAStreamOfMentionsStallsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const step = longestHold / 10
		m, secrets, ingresses := onDemandSecrets()
		endpoints := newStore[discoveryv1.EndpointSlice](m)
		m.kinds = append(m.kinds, kind{fill: func(w *snapshot.World) { endpoints.share(w, &w.EndpointSlices) }})
		m.Snapshot()
		for i := range 100 {
			// The blog's Secrets never come. Each of the others comes one step after its Ingress.
			name := fmt.Sprint("n", i)
			for _, namespace := range []string{"blog", name} {
				must(t, secrets.Add(secretIn(namespace, name)))
				must(t, ingresses.Add(ingressWithTLS(namespace, name)))
			}
			must(t, endpoints.Add(&discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: name}}))
			world, whole := m.Snapshot(), map[string]bool{"blog": true}
			if len(world.EndpointSlices) != i+1 || len(world.Ingresses) < i+1-int(2*longestHold/step) {
				t.Fatalf("after %d of each, it shows %d EndpointSlices and %d Ingresses", i+1, len(world.EndpointSlices), len(world.Ingresses))
			}
			for _, each := range world.Secrets {
				whole[each.Namespace] = whole[each.Namespace] || len(each.Data) > 0
			}
			for _, each := range world.Ingresses {
				if !whole[each.Namespace] {
					t.Fatalf("at step %d, the Ingress of %s is shown without its Secret", i, each.Namespace)
				}
			}
			time.Sleep(step)
			secrets.repay(secrets.owed[types.NamespacedName{Namespace: name, Name: name}], []*corev1.Secret{secretIn(name, name)})
		}
	})
}

func TestAHeldSnapshotGetsASecretThatIsNoLongerMentioned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, secrets, ingresses := onDemandSecrets()
		m.Snapshot()
		for _, name := range []string{"first", "second"} {
			must(t, secrets.Add(secretIn("shop", name)))
			must(t, ingresses.Add(ingressWithTLS("shop", name)))
			m.Snapshot()
		}
		secrets.repay(secrets.owed[types.NamespacedName{Namespace: "shop", Name: "first"}], []*corev1.Secret{secretIn("shop", "first")})
		world := m.Snapshot()
		if len(world.Ingresses) != 1 || world.Ingresses[0].Spec.TLS[0].SecretName != "first" || world.Secrets[0].Name != "first" || len(world.Secrets[0].Data) == 0 {
			t.Errorf("it shows %v with %v", world.Ingresses, world.Secrets)
		}
	})
}

func TestFetchesRunTogetherAndOneNamespaceCannotTakeThemAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, secrets, ingresses := onDemandSecrets()
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		answer := make(chan struct{})
		running.Go(func() {
			secrets.keepFetching(ctx, func(key types.NamespacedName) ([]*corev1.Secret, error) {
				select {
				case <-answer:
				case <-ctx.Done():
				}
				return []*corev1.Secret{secretIn(key.Namespace, key.Name)}, nil
			})
		})
		for _, namespace := range []string{"blog", "shop"} {
			for i := range 2 * fetchers {
				must(t, secrets.Add(secretIn(namespace, fmt.Sprint(i))))
				must(t, ingresses.Add(ingressWithTLS(namespace, fmt.Sprint(i))))
			}
			synctest.Wait()
			if got := secrets.fetching[namespace]; got != fetchersPerNamespace {
				t.Errorf("%s has %d requests under way", namespace, got)
			}
		}
		close(answer)
		synctest.Wait()
		if len(m.debts)+len(secrets.fetching) != 0 {
			t.Errorf("%d debts and the requests %v are left", len(m.debts), secrets.fetching)
		}
	})
}
