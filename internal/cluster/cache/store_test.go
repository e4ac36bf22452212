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

func countingCache() (*Cache, *atomic.Int32) {
	signals := new(atomic.Int32)
	return newCache("berth", func() { signals.Add(1) }), signals
}

func snapshotOf[T any, P Object[T]](s *store[T, P]) (objects []P) {
	s.share(&snapshot.World{}, &objects)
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
		m, _ := countingCache()
		s, want := newStore[corev1.Service](m), map[string]*corev1.Service{}
		for version := range 40 {
			before := snapshotOf(s)
			kept := slices.Clone(before)
			service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: rapid.StringMatching("[a-f]").Draw(t, "name"), ResourceVersion: strconv.Itoa(version)}}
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

func TestOnlyWhatIsReadSignals(t *testing.T) {
	m, signals := countingCache()
	nodes, services := newStore[corev1.Node](m), newStore[corev1.Service](m)
	for version, ready := range []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionTrue, corev1.ConditionUnknown} {
		must(t, nodes.Update(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: strconv.Itoa(version)},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Status: ready, LastHeartbeatTime: metav1.Unix(int64(version), 0)}}},
		}))
	}
	if signals.Load() != 2 {
		t.Errorf("a new node, a heartbeat and a failure gave %d signals", signals.Load())
	}
	// A write from the old version would conflict for ever.
	for _, version := range []string{"1", "2"} {
		must(t, services.Update(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: version}}))
	}
	if version := snapshotOf(services)[0].ResourceVersion; version != "2" || signals.Load() != 4 {
		t.Errorf("the Service has version %s after %d signals", version, signals.Load())
	}
}

func TestASecretIsKeptOnlyOnceItIsMentioned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, signals := countingCache()
		secrets, ingresses := newStore[corev1.Secret](m), newStore[networkingv1.Ingress](m)
		secrets.onDemand, m.onMention = true, append(m.onMention, secrets.recall)
		m.kinds = []kind{{fill: func(w *snapshot.World) { secrets.share(w, &w.Secrets); ingresses.share(w, &w.Ingresses) }}}
		key := client.ObjectKey{Namespace: "shop", Name: "pair"}
		secret := func(chain string) *corev1.Secret {
			return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Data: map[string][]byte{corev1.TLSCertKey: []byte(chain)}}
		}
		ingress := &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace}, Spec: networkingv1.IngressSpec{TLS: []networkingv1.IngressTLS{{SecretName: key.Name}}}}
		expect := func(err error, when string, routes int, chains ...string) {
			t.Helper()
			must(t, err)
			var got []string
			world := m.Snapshot()
			for _, each := range world.Secrets {
				got = append(got, string(each.Data[corev1.TLSCertKey]))
			}
			if !slices.Equal(got, chains) || len(world.Ingresses) != routes {
				t.Fatalf("%s, it has %d Ingresses and chains %q, want %d and %q", when, len(world.Ingresses), got, routes, chains)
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
		secrets.repay(secrets.owed[key], []*corev1.Secret{secret("fetched")})
		expect(nil, "once fetched", 1, "fetched")
		must(t, ingresses.Delete(ingress))
		expect(secrets.Update(secret("unwanted")), "once forgotten", 0)

		time.Sleep(longestHold)
		synctest.Wait()
		expect(ingresses.Add(ingress), "while it is fetched again", 0)
		before, placeholder := signals.Load(), secrets.owed[key]
		time.Sleep(longestHold)
		synctest.Wait()
		if expect(nil, "when that takes long", 1, ""); signals.Load() == before {
			t.Error("the end of the wait gave no signal")
		}
		must(t, secrets.Update(secret("watched")))
		secrets.repay(placeholder, []*corev1.Secret{secret("older")})
		expect(nil, "when the watch comes first", 1, "watched")

		expect(secrets.Replace([]any{streamed}, "2"), "when a list began before the mention", 1, "watched")
		secrets.repay(secrets.owed[key], nil)
		expect(ingresses.Delete(ingress), "once both are deleted", 0)
		if len(secrets.parked)+len(m.mentions)+len(m.debts) != 0 {
			t.Errorf("%v, %v and %d debts are left", secrets.parked, m.mentions, len(m.debts))
		}
	})
}
