package resolve_test

import (
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

const namespace = "berth-system"

// versions puts the first of several versions of an object in a list. It returns a function that switches to a random version.
// An empty text means that the object does not exist.
func versions[T any, P cache.Object[T]](t *testing.T, list *[]P, texts ...string) func(*rand.Rand) {
	t.Helper()
	var current P
	put := func(text string) {
		*list = slices.DeleteFunc(slices.Clone(*list), func(each P) bool { return each == current })
		current = new(T)
		if text == "" {
			return
		}
		if err := yaml.UnmarshalStrict([]byte(text), current); err != nil {
			t.Fatal(err)
		}
		*list = append(*list, current)
	}
	put(texts[0])
	return func(random *rand.Rand) { put(texts[random.IntN(len(texts))]) }
}

func secret(t *testing.T, meta metav1.ObjectMeta) string {
	t.Helper()
	chain, key := certtest.New(t, "shop.test")
	text, err := yaml.Marshal(corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"tls.crt": chain, "tls.key": key}})
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestIncrementalResolutionMatchesAFreshOne(t *testing.T) {
	const (
		openNamespace = `{metadata: {name: shop, labels: {open: "yes"}}}`
		class         = `{metadata: {name: builtin}}`

		balancer = `{metadata: {name: loadbalancerclaim.shop.web, labels: {app.kubernetes.io/managed-by: berth}},
  spec: {addresses: [192.0.2.1], claimRef: {namespace: shop, name: web}}}`
		gateway = `{metadata: {namespace: shop, name: g}, spec: {gatewayClassName: berth,
  infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}},
  listeners: [{name: s, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: tls}]},
    allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {open: "yes"}}}}}]}}`
		route = `{metadata: {namespace: shop, name: r},
  spec: {parentRefs: [{name: g}], hostnames: [g.test], rules: [{backendRefs: [{name: routed, port: 80}]}]}}`
		ingress = `{metadata: {namespace: shop, name: i}, spec: {ingressClassName: shop.web, tls: [{secretName: other}],
  rules: [{host: i.test}], defaultBackend: {service: {name: app, port: {number: 80}}}}}`
		slice = `{metadata: {namespace: shop, name: s, labels: {kubernetes.io/service-name: routed}},
  ports: [{port: 80}], endpoints: [{addresses: [192.0.2.50]}]}`
	)
	issued := metav1.ObjectMeta{
		Namespace: namespace,
		Name:      plan.ChildName("loadbalancerclaim.shop.web"),
		Labels:    map[string]string{"berth.dev/claim-namespace": "shop"},
	}
	tls, other := metav1.ObjectMeta{Namespace: "shop", Name: "tls"}, metav1.ObjectMeta{Namespace: "shop", Name: "other"}
	var w snapshot.Snapshot
	edits := []func(*rand.Rand){
		versions(t, &w.Namespaces, openNamespace, openNamespace, `{metadata: {name: shop}}`),
		versions(t, &w.Classes, class, class, `{metadata: {name: builtin}, spec: {provider: nginx}}`),
		versions(t, &w.Pools, `{metadata: {name: lan}, spec: {addresses: [192.0.2.1-192.0.2.9]}}`),
		versions(t, &w.LoadBalancers, balancer, balancer, balancer, ""),
		versions(t, &w.Claims, `{metadata: {namespace: shop, name: web}}`, `{metadata: {namespace: shop, name: web}, spec: {accessLog: true}}`),
		versions(t, &w.GatewayAPI.Classes, `{metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}`),
		versions(t, &w.GatewayAPI.Gateways, gateway, strings.Replace(gateway, "443", "8443", 1), ""),
		versions(t, &w.GatewayAPI.HTTPRoutes, route, strings.Replace(route, "g.test", "h.test", 1), ""),
		versions(t, &w.Ingresses, ingress, strings.Replace(ingress, "i.test", "j.test", 1), ""),
		versions(t, &w.Services, `{metadata: {namespace: shop, name: app}, spec: {ports: [{port: 80}]}}`, ""),
		versions(t, &w.Services, `{metadata: {namespace: shop, name: routed}, spec: {ports: [{port: 80}]}}`, ""),
		versions(t, &w.EndpointSlices, slice, strings.Replace(slice, "50", "51", 1), ""),
		versions(t, &w.Secrets, secret(t, tls), secret(t, tls), ""),
		versions(t, &w.Secrets, secret(t, other), secret(t, other), ""),
		versions(t, &w.Secrets, secret(t, issued), secret(t, issued), ""),
	}
	random, resolver, now := rand.New(rand.NewPCG(1, 2)), resolve.NewResolver(namespace), time.Unix(1000, 0)
	var last resolve.Resolution
	withRoutes := 0
	for step := range 1500 {
		snap := w
		got, want := resolver.Cluster(&snap, nil, now), resolve.Cluster(&snap, namespace, nil, now)
		if !reflect.DeepEqual(got.Routes.Tables, want.Routes.Tables) || !slices.Equal(got.Routes.Faults, want.Routes.Faults) ||
			!reflect.DeepEqual(got.Gateways.StatusUpdates(nil, now), want.Gateways.StatusUpdates(nil, now)) {
			t.Fatalf("step %d: got %v\nwant %v", step, got.Routes.Tables, want.Routes.Tables)
		}
		for claim, table := range got.Routes.Tables {
			withRoutes += min(len(got.Gateways.Attached), len(table.Routes), 1)
			if before := last.Routes.Tables[claim]; before != nil {
				named := got.Routes.Edits[claim].Certificates.Changed(before.Certificates, table.Certificates)
				for _, name := range (routing.Edit[routing.Certificate]{}).Changed(before.Certificates, table.Certificates) {
					if !slices.Contains(named, name) {
						t.Fatalf("step %d: certificate %s has changed, but the edit names only %q", step, name, named)
					}
				}
			}
		}
		if again := resolver.Cluster(&snap, nil, now); !maps.Equal(again.Routes.Tables, got.Routes.Tables) {
			t.Fatalf("step %d: the same snapshot gave new tables", step)
		}
		last = got
		edits[random.IntN(len(edits))](random)
	}
	if withRoutes < 100 {
		t.Errorf("only %d steps had a Gateway's route to compare", withRoutes)
	}
}
