package resolve_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

func addObject[T any](t *testing.T, list *[]*T, format string, values ...any) {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, format, values...), object); err != nil {
		t.Fatal(err)
	}
	*list = append(slices.Clip(*list), object)
}

// sharedGateway returns a snapshot with the claim edge/web, and a Gateway on that claim that takes every namespace's routes.
func sharedGateway(t *testing.T, claimSpec string) *snapshot.Snapshot {
	w := &snapshot.Snapshot{}
	for _, name := range []string{"edge", "greedy", "modest"} {
		addObject(t, &w.Namespaces, `{metadata: {name: %s}}`, name)
		addObject(t, &w.Services, `{metadata: {namespace: %s, name: app}, spec: {ports: [{port: 80}]}}`, name)
	}
	addObject(t, &w.Classes, `{metadata: {name: builtin}, spec: {allowSharing: true}}`)
	addObject(t, &w.Pools, `{metadata: {name: lan}, spec: {addresses: [192.0.2.1-192.0.2.9]}}`)
	addObject(t, &w.LoadBalancers, `{metadata: {name: web}, spec: {addresses: [192.0.2.1], claimRef: {namespace: edge, name: web}}}`)
	addObject(t, &w.Claims, `{metadata: {namespace: edge, name: web}, spec: {ingressNamespaces: {}, %s}}`, claimSpec)
	addObject(t, &w.GatewayAPI.Classes, `{metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}`)
	addObject(t, &w.GatewayAPI.Gateways, `{metadata: {namespace: edge, name: front}, spec: {gatewayClassName: berth,
  infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}}, allowedListeners: {namespaces: {from: All}},
  listeners: [{name: http, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: All}}}]}}`)
	return w
}

// addRoute adds an HTTPRoute that is newer than the others, with a number of regular expressions that need about 280 KiB each.
// With no expressions, the route matches every request.
func addRoute(t *testing.T, w *snapshot.Snapshot, namespace, name, host, annotations string, expressions int) {
	var matches []string
	for i := range expressions {
		matches = append(matches, fmt.Sprintf(`{path: {type: RegularExpression, value: "/s%d/[a-z0-9]{1,900}"}}`, i))
	}
	addObject(t, &w.GatewayAPI.HTTPRoutes, `{metadata: {namespace: %s, name: %s, creationTimestamp: "2020-01-01T00:00:%02dZ",
  annotations: {%s}},
  spec: {parentRefs: [{namespace: edge, name: front}], hostnames: ["%s"], rules: [{matches: [%s], backendRefs: [{name: app, port: 80}]}]}}`,
		namespace, name, len(w.GatewayAPI.HTTPRoutes), annotations, host, strings.Join(matches, ", "))
}

func resolved(w *snapshot.Snapshot) resolve.Resolution {
	return resolve.Cluster(w, namespace, nil, time.Unix(1000, 0))
}

func onlyTable(r resolve.Resolution) *routing.Table { return r.Routes.Tables[r.Plan.Claims[0].Key()] }

func refusedObjects(r resolve.Resolution) (objects []string) {
	for key := range r.Routes.Refused {
		objects = append(objects, key.Object.String())
	}
	slices.Sort(objects)
	return objects
}

func TestIngressesAndGatewayRoutesShareOneLimit(t *testing.T) {
	w := sharedGateway(t, "")
	addRoute(t, w, "greedy", "routes", "routes.test", "", 128)
	if got := refusedObjects(resolved(w)); len(got) > 0 {
		t.Fatalf("%q are refused to begin with", got)
	}
	var paths []string
	for i := range 128 {
		paths = append(paths, fmt.Sprintf(`{path: "/s%d/[a-z0-9]{1,900}", backend: {service: {name: app, port: {number: 80}}}}`, i))
	}
	addObject(t, &w.Ingresses, `{metadata: {namespace: greedy, name: older, annotations: {nginx.ingress.kubernetes.io/use-regex: "true"}},
  spec: {ingressClassName: edge.web, rules: [{host: ingress.test, http: {paths: [%s]}}]}}`, strings.Join(paths, ", "))
	resolver := resolve.NewResolver(namespace)
	r := resolver.Cluster(w, nil, time.Unix(1000, 0))
	told := slices.ContainsFunc(r.Gateways.Faults, func(f fault.Fault) bool {
		return f.Object.Name == "routes" && f.Reason == cost.Reason && strings.Contains(f.Message(), "the namespace's limit of 64Mi")
	})
	if got := refusedObjects(r); !slices.Equal(got, []string{"HTTPRoute greedy/routes"}) || len(onlyTable(r).Routes) != 128 || !told {
		t.Fatalf("%q are refused, the table has %d routes, and the faults are %v", got, len(onlyTable(r).Routes), r.Gateways.Faults)
	}

	withoutIngress := *w
	withoutIngress.Ingresses = nil
	if r := resolver.Cluster(&withoutIngress, nil, time.Unix(1000, 0)); len(r.Gateways.Faults) > 0 || len(onlyTable(r).Routes) != 128 {
		t.Errorf("with capacity for the route, the faults are %v", r.Gateways.Faults)
	}
	w.Namespaces = []*corev1.Namespace{w.Namespaces[0]}
	addObject(t, &w.Namespaces, `{metadata: {name: greedy, annotations: {berth.dev/route-memory: 128Mi}}}`)
	if r := resolved(w); len(onlyTable(r).Routes) != 256 {
		t.Errorf("with a raised limit, %q are refused", refusedObjects(r))
	}
}

func TestAProtectedRouteBeyondTheLimitReachesNoOpenRoute(t *testing.T) {
	w := sharedGateway(t, "resources: {limits: {memory: 50Mi}}")
	addRoute(t, w, "edge", "wide", "*.test", "", 0)
	addRoute(t, w, "modest", "theirs", "modest.test", "", 0)
	addRoute(t, w, "greedy", "open", "shop.test", "", 1)
	addRoute(t, w, "greedy", "protected", "shop.test", "berth.dev/source-ranges: 192.0.2.0/24", 100)
	addRoute(t, w, "modest", "merged", "shop.test", "", 2)
	addObject(t, &w.Ingresses, `{metadata: {namespace: modest, name: older}, spec: {ingressClassName: edge.web,
  rules: [{host: ingress.example}], defaultBackend: {service: {name: app, port: {number: 80}}}}}`)
	addRoute(t, w, "greedy", "thief", "ingress.example", "berth.dev/source-ranges: 192.0.2.0/24", 100)
	r := resolved(w)
	if got := refusedObjects(r); !slices.Equal(got, []string{"HTTPRoute greedy/protected", "HTTPRoute greedy/thief"}) {
		t.Fatalf("%q are refused", got)
	}
	table := onlyTable(r)
	listener := match.Compile(table).Find(80, routing.HTTP, "shop.test")
	for name, route := range table.Routes {
		if route.Host == "ingress.example" && route.IsClosed() {
			t.Errorf("route %q closes a host that belongs to another namespace", name)
		}
	}
	for url, wantOpen := range map[string]bool{
		// The path /s0 is in both namespaces' routes, and /s1 is only in the other namespace's open one.
		"shop.test/s0/a": false, "shop.test/s1/a": true, "shop.test/s9/a": false, "modest.test/s9/a": true, "any.test/": true,
	} {
		host, path, _ := strings.Cut(url, "/")
		name, _ := listener.Match(host, "/"+path)
		if open := !table.Routes[name].IsClosed(); open != wantOpen {
			t.Errorf("%s meets route %q, and open is %t", url, name, open)
		}
	}
	for name, route := range table.Routes {
		if route.Owner == "modest" && route.IsClosed() {
			t.Errorf("another namespace's route %q is closed", name)
		}
	}
	addObject(t, &w.GatewayAPI.HTTPRoutes, `{metadata: {namespace: modest, name: root}, spec: {parentRefs: [{namespace: edge, name: front}],
  hostnames: [shop.test], rules: [{backendRefs: [{name: app, port: 80}]}]}}`)
	table = onlyTable(resolved(w))
	listener = match.Compile(table).Find(80, routing.HTTP, "shop.test")
	if name, _ := listener.Match("shop.test", "/"); table.Routes[name].Owner != "modest" {
		t.Errorf("the closed host takes / from another namespace: it meets route %q", name)
	}
	if !slices.ContainsFunc(r.Gateways.Faults, func(f fault.Fault) bool { return f.Object.Name == "open" }) {
		t.Errorf("the author of the route that was closed is not told: %v", r.Gateways.Faults)
	}
}

func TestAListenerWhoseCertificateDoesNotFitKeepsItsName(t *testing.T) {
	w := sharedGateway(t, "resources: {limits: {memory: 16Mi}}")
	addObject(t, &w.Secrets, `{metadata: {namespace: greedy, name: large}, stringData: {tls.crt: %s}}`, strings.Repeat("x", 1<<20))
	addObject(t, &w.GatewayAPI.ListenerSets, `{metadata: {namespace: greedy, name: more}, spec: {parentRef: {namespace: edge, name: front},
  listeners: [{name: https, protocol: HTTPS, port: 443, hostname: shop.test, tls: {certificateRefs: [{name: large}]}}]}}`)
	r := resolved(w)
	host, kept := onlyTable(r).VirtualHosts["ListenerSet/greedy/more/https"]
	if got := refusedObjects(r); !slices.Equal(got, []string{"ListenerSet greedy/more"}) || !kept || len(host.Certificates) > 0 {
		t.Errorf("%q are refused, and the virtual host is %+v", got, host)
	}
}

func TestARaisedMemoryLimitWaitsForTheSmallerProxiesToGo(t *testing.T) {
	w := sharedGateway(t, "resources: {limits: {memory: 256Mi}}")
	addRoute(t, w, "edge", "large", "shop.test", "", 100)
	before := *w
	addObject(t, &before.Pods, `{metadata: {namespace: berth-system, name: old, labels: {berth.dev/load-balancer: %s}},
  spec: {containers: [{name: proxy, resources: {limits: {memory: 50Mi}}}]}}`, plan.ChildName("web"))
	resolver := resolve.NewResolver(namespace)
	if got := refusedObjects(resolver.Cluster(&before, nil, time.Unix(1000, 0))); len(got) != 1 {
		t.Errorf("while a proxy of 50Mi runs, %q are refused", got)
	}
	if r := resolver.Cluster(w, nil, time.Unix(1000, 0)); len(onlyTable(r).Routes) != 100 {
		t.Errorf("with that proxy gone, %q are refused", refusedObjects(r))
	}
}

func TestAChangeOfEndpointsTranslatesNoGatewayRoute(t *testing.T) {
	w := sharedGateway(t, "defaultBackend: {service: {name: app, port: {number: 80}}}")
	addRoute(t, w, "modest", "theirs", "modest.test", "", 0)
	resolver := resolve.NewResolver(namespace)
	routes := reflect.ValueOf(onlyTable(resolver.Cluster(w, nil, time.Unix(1000, 0))).Routes)
	for i, team := range []string{"modest", "edge", "modest"} {
		next := *w
		addObject(t, &next.EndpointSlices, `{metadata: {namespace: %s, name: s%d, labels: {kubernetes.io/service-name: app}},
  ports: [{port: 80}], endpoints: [{addresses: [198.51.100.%[2]d]}]}`, team, i+1)
		w = &next
		got := onlyTable(resolver.Cluster(w, nil, time.Unix(1000, 0)))
		if want := onlyTable(resolved(w)); !reflect.DeepEqual(got, want) {
			t.Fatalf("the table is\n%s\nwant\n%s", got, want)
		}
		if reflect.ValueOf(got.Routes).UnsafePointer() != routes.UnsafePointer() {
			t.Fatalf("new endpoints in namespace %s had the routes translated again", team)
		}
	}
}
