package cache

import (
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/snapshot"
)

// newCountingCache returns a cache with no kinds, and the number of times that it has called onChange.
func newCountingCache() (*Cache, *atomic.Int32) {
	signals := new(atomic.Int32)
	return newCache("berth", func() { signals.Add(1) }), signals
}

func snapshotOf[T any, P Object[T]](s *store[T, P]) (objects []P) {
	s.shareWith(&snapshot.Snapshot{}, &objects)
	return objects
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSnapshotsKeepTheirOrderAndNeverChange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, _ := newCountingCache()
		s, want := newStore[corev1.Service](c), map[string]*corev1.Service{}
		for version := range 40 {
			before := snapshotOf(s)
			kept := slices.Clone(before)
			name := rapid.StringMatching("[a-f]").Draw(t, "name")
			service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: strconv.Itoa(version)}}
			switch rapid.IntRange(0, 3).Draw(t, "step") {
			case 0:
				delete(want, service.Name)
				must(t, s.Delete(service))
			case 1:
				delete(want, service.Name)
				var items []any
				for each := range maps.Values(want) {
					items = append(items, each.DeepCopy())
				}
				must(t, s.Replace(items, service.ResourceVersion))
			default:
				want[service.Name] = service
				must(t, s.Update(service))
			}
			after, moved := snapshotOf(s), 0
			for i, each := range after {
				if want[each.Name] != each {
					t.Fatalf("it has %v, want %v", each, want[each.Name])
				}
				if i >= len(before) || before[i] != each {
					moved++
				}
			}
			if len(after) != len(want) || moved > 1 || !slices.Equal(before, kept) {
				t.Fatalf("from %v (now %v) to %v", kept, before, after)
			}
			if len(after) > 0 && slices.Equal(before, after) && &before[0] != &after[0] {
				t.Fatal("an unchanged kind has a new slice")
			}
		}
	})
}

func TestOnlyAChangeThatMattersCallsOnChange(t *testing.T) {
	c, signals := newCountingCache()
	nodes, services := newStore[corev1.Node](c), newStore[corev1.Service](c)
	for version, ready := range []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionTrue, corev1.ConditionUnknown} {
		must(t, nodes.Update(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: strconv.Itoa(version)},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Status: ready, LastHeartbeatTime: metav1.Unix(int64(version), 0)}}},
		}))
	}
	if signals.Load() != 2 {
		t.Errorf("a new node, a heartbeat and a failure gave %d signals", signals.Load())
	}
	// The operator writes Services, so a new resource version is a change. A write based on the old version would conflict for ever.
	for _, version := range []string{"1", "2"} {
		must(t, services.Update(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: version}}))
	}
	if version := snapshotOf(services)[0].ResourceVersion; version != "2" || signals.Load() != 4 {
		t.Errorf("the Service has version %s after %d signals", version, signals.Load())
	}
}

func TestASecretIsKeptOnlyOnceItIsReferenced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, signals := newCountingCache()
		secrets, ingresses := addSecretsAndIngresses(c)
		key := client.ObjectKey{Namespace: "shop", Name: "pair"}
		secret := func(chain string) *corev1.Secret {
			return &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name},
				Data:       map[string][]byte{corev1.TLSCertKey: []byte(chain)},
			}
		}
		ingress := &networkingv1.Ingress{
			ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace},
			Spec:       networkingv1.IngressSpec{TLS: []networkingv1.IngressTLS{{SecretName: key.Name}}},
		}
		expect := func(err error, when string, routes int, chains ...string) {
			t.Helper()
			must(t, err)
			var got []string
			snap := c.Snapshot()
			for _, each := range snap.Secrets {
				got = append(got, string(each.Data[corev1.TLSCertKey]))
			}
			if !slices.Equal(got, chains) || len(snap.Ingresses) != routes {
				t.Fatalf("%s, it has %d Ingresses and chains %q, want %d and %q", when, len(snap.Ingresses), got, routes, chains)
			}
		}
		streamed, err := secrets.Transformer()(secret("listed"))
		must(t, err)
		expect(secrets.Replace([]any{streamed}, "1"), "once listed", 0)
		expect(secrets.Update(secret("edited")), "once edited", 0)
		if signals.Load() != 0 {
			t.Errorf("an unrelated Secret gave %d signals", signals.Load())
		}
		expect(ingresses.Add(ingress), "while it is fetched", 0)
		secrets.completeFetch(secrets.pending[key], []*corev1.Secret{secret("fetched")})
		expect(nil, "once fetched", 1, "fetched")
		must(t, ingresses.Delete(ingress))
		expect(secrets.Update(secret("unwanted")), "once forgotten", 0)

		time.Sleep(maxFetchWait)
		synctest.Wait()
		expect(ingresses.Add(ingress), "while it is fetched again", 0)
		before, placeholder := signals.Load(), secrets.pending[key]
		time.Sleep(maxFetchWait)
		synctest.Wait()
		expect(nil, "when the fetch takes long", 1, "")
		if signals.Load() == before {
			t.Error("the end of the wait gave no signal")
		}
		must(t, secrets.Update(secret("watched")))
		secrets.completeFetch(placeholder, []*corev1.Secret{secret("older")})
		expect(nil, "when the watch comes first", 1, "watched")

		expect(secrets.Replace([]any{streamed}, "2"), "when a list began before the reference", 1, "watched")
		secrets.completeFetch(secrets.pending[key], nil)
		expect(ingresses.Delete(ingress), "once both are deleted", 0)
		if len(secrets.nameOnly)+len(c.referenceCounts)+len(c.pendingFetches) != 0 {
			t.Errorf("%v, %v and %d pending fetches are left", secrets.nameOnly, c.referenceCounts, len(c.pendingFetches))
		}
	})
}
