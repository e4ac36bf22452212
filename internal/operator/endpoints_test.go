package operator

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed"
)

func appendYAML[T any](t *testing.T, list *[]*T, text string) {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	*list = append(*list, object)
}

func TestEndpointsArePublishedWhileATranslationRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var base snapshot.Snapshot
		appendYAML(t, &base.Namespaces, `{metadata: {name: shop}}`)
		appendYAML(t, &base.Classes, `{metadata: {name: builtin}}`)
		appendYAML(t, &base.Pools, `{metadata: {name: lan}, spec: {addresses: [192.0.2.1-192.0.2.9]}}`)
		appendYAML(t, &base.LoadBalancers, `{metadata: {name: web}, spec: {addresses: [192.0.2.1], claimRef: {namespace: shop, name: web}}}`)
		appendYAML(t, &base.Claims, `{metadata: {namespace: shop, name: web},
  spec: {defaultBackend: {service: {name: app, port: {number: 80}}}}}`)
		appendYAML(t, &base.Services, `{metadata: {namespace: shop, name: app}, spec: {ports: [{port: 80}]}}`)

		o := &Operator{server: feed.NewServer(feed.ServerOptions{}), clusterChanged: feed.NewSignal()}
		o.Logger = slog.New(slog.DiscardHandler)
		var snap atomic.Pointer[snapshot.Snapshot]
		moveTo := func(address string) {
			next := base
			next.EndpointSlices = []*discoveryv1.EndpointSlice{}
			appendYAML(t, &next.EndpointSlices, `{metadata: {namespace: shop, name: app, labels: {kubernetes.io/service-name: app}},
  ports: [{port: 80}], endpoints: [{addresses: [`+address+`]}]}`)
			snap.Store(&next)
			o.clusterChanged.Raise()
			synctest.Wait()
		}
		finish := make(chan struct{})
		finishTranslation := func() {
			finish <- struct{}{}
			synctest.Wait()
		}
		topic := proxyTopic(plan.ChildName("web"))
		expect := func(when, address string) {
			t.Helper()
			edition := o.server.Edition(topic)
			if backend := string(edition.Document()["backend/shop/app:80"]); !strings.Contains(backend, address) {
				t.Errorf("%s, the backend is %q, want endpoint %s", when, backend, address)
			}
			if edition.Digest() != o.view.Load().digests[topic] {
				t.Errorf("%s, a proxy that has the document counts as behind", when)
			}
		}

		moveTo("198.51.100.1")
		<-o.clusterChanged
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer close(finish)
		defer stop()
		builder, encoders := newViewBuilder("berth-system"), map[string]tableEncoder{}
		translate := func(snap *snapshot.Snapshot, now time.Time) *publication {
			<-finish
			return o.encode(builder.build(snap, now), encoders)
		}
		running.Go(func() { o.translateAndPublish(ctx, snap.Load, translate, func(time.Time) {}) })
		finishTranslation()
		expect("at the start", "198.51.100.1")

		moveTo("198.51.100.2") // This starts a translation, which does not finish yet.
		moveTo("198.51.100.3")
		expect("during a translation", "198.51.100.3")
		finishTranslation()
		expect("after a translation of an older snapshot", "198.51.100.3")
		finishTranslation()
		expect("after the next translation", "198.51.100.3")
	})
}
