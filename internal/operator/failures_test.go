package operator

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/routing"
)

// secretClient answers every Get with the Secret data that it has, or with an error if it has none.
type secretClient struct {
	client.WithWatch
	data atomic.Pointer[map[string][]byte]
}

func (c *secretClient) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	data := c.data.Load()
	if data == nil {
		return errors.New("connection refused")
	}
	into.(*corev1.Secret).Data = *data
	return nil
}

func TestADamagedFeedSecretIsNotAnAPIServerOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good, err := newCredentialsData()
		if err != nil {
			t.Fatal(err)
		}
		damaged := map[string][]byte{}
		api := &secretClient{}
		api.data.Store(&damaged)
		o := &Operator{api: api, clusterChanged: feed.NewSignal()}
		o.Logger = slog.New(slog.DiscardHandler)
		go o.pollCredentials(t.Context())
		for _, step := range []struct {
			name        string
			data        *map[string][]byte
			wantServing bool
		}{
			{"damaged before any keys were loaded", &damaged, false},
			{"repaired", &good, true},
			{"damaged after the keys were loaded", &damaged, true},
			{"unreachable", nil, false},
			{"reachable again, and still damaged", &damaged, true},
		} {
			api.data.Store(step.data)
			time.Sleep(2 * maxAPIOutage)
			if got := o.apiReachable.Load(); got != step.wantServing {
				t.Errorf("%s: apiReachable is %t, want %t", step.name, got, step.wantServing)
			}
		}
	})
}

type failingEncoder struct{}

func (failingEncoder) Encode(*routing.Table, routing.Edits) (*feed.Edition, error) {
	return nil, errors.New("cannot encode")
}

func TestAFailedEncodeKeepsTheLastRouteTable(t *testing.T) {
	o := &Operator{server: feed.NewServer(feed.ServerOptions{})}
	o.Logger = slog.New(slog.DiscardHandler)
	topic := proxyTopic(plan.ChildName("web"))
	publish := func(claim string, encoder tableEncoder) (digest string) {
		var snap snapshot.Snapshot
		appendYAML(t, &snap.Namespaces, `{metadata: {name: shop}}`)
		appendYAML(t, &snap.Classes, `{metadata: {name: builtin}}`)
		appendYAML(t, &snap.Pools, `{metadata: {name: lan}, spec: {addresses: [192.0.2.1-192.0.2.9]}}`)
		appendYAML(t, &snap.LoadBalancers,
			`{metadata: {name: web}, spec: {addresses: [192.0.2.1], claimRef: {namespace: shop, name: `+claim+`}}}`)
		appendYAML(t, &snap.Claims, `{metadata: {namespace: shop, name: `+claim+`}}`)
		v := newViewBuilder("berth-system").build(&snap, time.Now())
		o.publishTables(o.encode(v, map[string]tableEncoder{topic: encoder}))
		return o.server.Edition(topic).Digest()
	}
	withdrawn := o.server.Edition(topic).Digest()
	good := publish("web", &feed.TableEncoder{})
	if good == withdrawn {
		t.Fatal("no route table was published")
	}
	for range 2 {
		if publish("web", failingEncoder{}) != good {
			t.Error("the last good route table is no longer published")
		}
		if o.view.Load().digests[topic] == good {
			t.Error("a proxy with the old route table counts as up to date")
		}
	}
	if publish("other", failingEncoder{}) != withdrawn {
		t.Error("a new owner's proxies get the former owner's route table")
	}
}

func TestAPendingCleanupDoesNotHideAnotherProblem(t *testing.T) {
	o := &Operator{reconcileDue: feed.NewSignal()}
	o.Logger = slog.New(slog.DiscardHandler)
	r := &reconciliation{options: &o.Options, state: &newLeader(o).state, view: &view{Snapshot: &snapshot.Snapshot{}}}
	defer r.state.remotes.close()
	// No speaker holds the address, and the cleanup fails because its Secret is missing.
	var oldProvider berthv1.RemoteTarget
	oldProvider.Provider = berthv1.ProviderF5
	oldProvider.F5 = &berthv1.F5{}
	oldProvider.F5.CredentialsSecretName = "missing"
	health := r.syncBalancer(t.Context(), &plan.Balancer{
		Object:          &berthv1.LoadBalancer{},
		Services:        []*plan.Service{{Stored: &corev1.Service{}}},
		Announced:       []plan.Address{{IP: netip.MustParseAddr("192.0.2.1")}},
		PendingCleanups: []berthv1.RemoteTarget{oldProvider},
	})
	for _, want := range []string{"no node offers to hold address 192.0.2.1", "objects at provider f5 cannot be removed yet"} {
		if got := health.Problem.Message(); !strings.Contains(got, want) {
			t.Errorf("got %q, want it to contain %q", got, want)
		}
	}
}
