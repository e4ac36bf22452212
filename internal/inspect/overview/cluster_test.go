package overview_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
	"github.com/berth-lb/berth/test/certtest"
)

// shop has a claim, and a Service with one pod of three ready. A test adds Ingresses and the Service's annotations.
const shop = `
{apiVersion: berth.dev/v1, kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.100-192.0.2.110]}}
---
{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: web}}
---
{apiVersion: v1, kind: Service, metadata: {name: store, annotations: {%s}}, spec: {clusterIP: 10.96.0.7, ports: [{port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: store, labels: {kubernetes.io/service-name: store}},
 addressType: IPv4, ports: [{port: 8000}], endpoints: [
  {addresses: [10.244.1.1], nodeName: node1, targetRef: {kind: Pod, name: store-a}},
  {addresses: [10.244.1.2], nodeName: node1, targetRef: {kind: Pod, name: store-b}, conditions: {ready: false}},
  {addresses: [10.244.1.3], nodeName: node1, targetRef: {kind: Pod, name: store-c}, conditions: {ready: false}}]}
---
{apiVersion: v1, kind: Secret, metadata: {name: users}, stringData: {auth: "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g="}}
---
{apiVersion: v1, kind: Secret, metadata: {name: pair}, stringData: {tls.crt: %q, tls.key: %q, ca.crt: %[2]q}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: headers}, data: {X-Team: shop}}
---
{apiVersion: v1, kind: Secret, metadata: {name: broken}, stringData: {ca.crt: nonsense}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: broken}, data: {X-Team: $nonsense}}
`

// ingressAt routes a path of shop.test to the Service. In its annotations, "~" stands for ingress-nginx's prefix.
func ingressAt(name, path, annotations string) string {
	return fmt.Sprintf(`---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s, annotations: {%s}}, spec: {ingressClassName: default.web,
 tls: [{hosts: [shop.test], secretName: pair}],
 rules: [{host: shop.test, http: {paths: [{path: %s, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}]}}]}}
`, name, strings.ReplaceAll(annotations, "~", "nginx.ingress.kubernetes.io/"), path)
}

// runOperator runs manifests through the operator's pipeline, and stores the claim's status as the operator would.
func runOperator(t *testing.T, serviceAnnotations, more string) (*snapshot.Snapshot, resolve.Resolution) {
	t.Helper()
	chain, key := certtest.New(t, "shop.test", "www.shop.test")
	set, err := manifest.Load([]string{manifest.Stdin}, strings.NewReader(fmt.Sprintf(shop, serviceAnnotations, chain, key)+more))
	if err != nil || len(set.Findings) > 0 {
		t.Fatal(err, set.Findings)
	}
	objects, _ := standalone.Resolve(set)
	if serviceAnnotations != "" {
		objects.Services[0].Spec.Ports[0].AppProtocol = new("https")
	}
	resolution := resolve.Cluster(objects, "berth-system", nil, time.Now())
	routes := status.Routes{Bound: int32(len(resolution.Routes.Bindings)), Faults: resolution.Routes.Faults}
	health := &status.Health{Placement: berthv1.Placement{Holders: []berthv1.Holder{{Address: "192.0.2.100", Node: "node1"}}}}
	objects.Claims[0].Status = status.OfClaim(resolution.Plan.Claims[0], health, routes, time.Now())
	return objects, resolution
}

func asAdmin(objects *snapshot.Snapshot, resolution resolve.Resolution) overview.LoadBalancer {
	return overview.Build(objects, resolution, allConnected(resolution)).LoadBalancers[0]
}

func asTenant(objects *snapshot.Snapshot, _ resolve.Resolution) overview.LoadBalancer {
	visible := &snapshot.Snapshot{
		Claims: objects.Claims, Ingresses: objects.Ingresses,
		Services: objects.Services, EndpointSlices: objects.EndpointSlices,
	}
	return overview.ForTenant(visible).LoadBalancers[0]
}

// usesOfSecrets lists each way in which a route depends on a Secret or a ConfigMap. NAME stands for the object's name.
func usesOfSecrets() map[string]struct{ object, service, ingress string } {
	return map[string]struct{ object, service, ingress string }{
		"auth-secret":            {"users", "", "~auth-type: basic, ~auth-secret: NAME"},
		"auth-tls-secret":        {"pair", "", "~auth-tls-secret: default/NAME"},
		"proxy-ssl-secret":       {"pair", "", `~backend-protocol: HTTPS, ~proxy-ssl-secret: default/NAME, ~proxy-ssl-verify: "on"`},
		"custom-headers":         {"headers", "", "~custom-headers: default/NAME"},
		"auth-proxy-set-headers": {"headers", "", `~auth-url: "http://auth.example.com/", ~auth-proxy-set-headers: NAME`},
		"a Service's CA":         {"pair", "berth.dev/tls-ca-secret: NAME", ""},
		"an auth URL's CA":       {"pair", "", `~auth-url: "https://auth.example.com/", berth.dev/auth-url-ca-secret: NAME`},
	}
}

func withSecret(t *testing.T, service, ingress, name string) (*snapshot.Snapshot, resolve.Resolution) {
	t.Helper()
	ingresses := ingressAt("store", "/", strings.ReplaceAll(ingress, "NAME", name)) + ingressAt("neighbour", "/next", "")
	return runOperator(t, strings.ReplaceAll(service, "NAME", name), ingresses)
}

func TestAServiceIsShownIfItsClassIsMistyped(t *testing.T) {
	objects, resolution := runOperator(t, "", `---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {type: LoadBalancer, loadBalancerClass: berth.dev/bert, ports: [{port: 1}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: theirs}, spec: {type: LoadBalancer, loadBalancerClass: a.test/lb, ports: [{port: 1}]}}`)
	unserved := overview.Build(objects, resolution, overview.Live{}).Unserved
	if len(unserved) != 1 || unserved[0].Name != "db" || unserved[0].Faults[0].Reason != "WrongClass" {
		t.Errorf("%+v", unserved)
	}
}

func TestATenantSeesTheRoutesThatAnAdminSees(t *testing.T) {
	for name, use := range usesOfSecrets() {
		t.Run(name, func(t *testing.T) {
			objects, resolution := withSecret(t, use.service, use.ingress, use.object)
			if len(resolution.Routes.Faults) > 0 || len(resolution.Routes.Bindings) != 2 {
				t.Fatalf("the manifests do not work: %v", resolution.Routes.Faults)
			}
			admin, tenant := asAdmin(objects, resolution), asTenant(objects, resolution)
			for _, ingress := range admin.Ingresses {
				// The ports come from the class and the certificate's dates from a Secret, and a tenant can read neither.
				ingress.Routes[0].Ports, ingress.Routes[0].Certificate = []int32{}, nil
			}
			seesTheSame := reflect.DeepEqual(tenant.Ingresses, admin.Ingresses) && reflect.DeepEqual(tenant.Backends, admin.Backends)
			if !seesTheSame || len(tenant.Faults) > 0 {
				t.Errorf("the tenant sees\n%+v\nand the admin\n%+v", tenant, admin)
			}
		})
	}
}

func TestATenantLearnsOfAMissingOrBrokenSecretFromTheOperator(t *testing.T) {
	for name, use := range usesOfSecrets() {
		t.Run(name, func(t *testing.T) {
			for _, object := range []string{"gone", "broken"} {
				objects, resolution := withSecret(t, use.service, use.ingress, object)
				tenant, found := asTenant(objects, resolution), resolution.Routes.Faults
				isSame := func(shown overview.Fault, f fault.Fault) bool { return shown.Message == f.String() }
				namesObject := func(shown overview.Fault) bool { return strings.Contains(shown.Message, object) }
				if !slices.EqualFunc(tenant.Faults, found, isSame) || !slices.ContainsFunc(tenant.Faults, namesObject) {
					t.Errorf("%s: the operator finds %v, and the tenant sees %+v", object, found, tenant)
				}
			}
		})
	}
}

func TestATenantIsNotToldThatAClosedIngressIsHealthy(t *testing.T) {
	for name, use := range usesOfSecrets() {
		for _, redirect := range []string{"", `~permanent-redirect: "https://example.com/", `} {
			objects, resolution := withSecret(t, use.service, redirect+use.ingress, "gone")
			objects.EndpointSlices[0].Endpoints = objects.EndpointSlices[0].Endpoints[:1] // Only the ready pod.
			if got := asTenant(objects, resolution).Ingresses[1]; got.Health != overview.Unknown {
				t.Errorf("%s: got %+v, want it not checked", name, got)
			}
		}
	}
}

func TestATenantIsToldOfAFaultOnce(t *testing.T) {
	var ingresses string
	for i := range 5 { // A condition describes only the first three faults.
		ingresses += ingressAt(fmt.Sprint("store", i), fmt.Sprint("/", i), "~proxy-body-size: huge")
		if tenant := asTenant(runOperator(t, "", ingresses)); len(tenant.Faults) > 0 || len(tenant.Ingresses[i].Faults) != 1 {
			t.Errorf("with %d faults: %+v", i+1, tenant)
		}
	}
}

// Some settings give a backend a name other than NAMESPACE/SERVICE:PORT.
func TestARenamedBackendShowsItsPods(t *testing.T) {
	for name, more := range map[string]string{
		"backend-protocol": ingressAt("store", "/", "~backend-protocol: HTTPS"),
		"service-upstream": ingressAt("store", "/", `~service-upstream: "true"`),
		"a canary":         ingressAt("store", "/", "~backend-protocol: GRPC") + ingressAt("trial", "/", `~canary: "true", ~canary-weight: "10"`),
		"a GRPCRoute": `---
{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: web}, spec: {gatewayClassName: berth,
 infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}}, listeners: [{name: a, protocol: HTTP, port: 80}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: GRPCRoute, metadata: {name: store},
 spec: {parentRefs: [{name: web}], rules: [{backendRefs: [{name: store, port: 80}]}]}}`,
	} {
		backends := asAdmin(runOperator(t, "", more)).Backends
		if !slices.ContainsFunc(backends, func(b overview.Backend) bool { return b.Name != "default/store:80" }) {
			t.Errorf("%s renames no backend: %+v", name, backends)
		}
		for _, backend := range backends {
			if backend.Health != overview.Degraded || len(backend.Endpoints) != 3 || backend.Endpoints[0].Pod != "store-a" {
				t.Errorf("%s: %+v", name, backend)
			}
		}
	}
}

func TestARouteThatOnlyRedirectsIsHealthy(t *testing.T) {
	for _, annotations := range []string{
		`~app-root: /shop, ~allowlist-source-range: 192.0.2.0/24`,
		`~from-to-www-redirect: "true", ~auth-type: basic, ~auth-secret: users`,
		`~permanent-redirect: "https://example.com/"`,
		`~ssl-passthrough: "true"`,
	} {
		objects, _ := runOperator(t, "", ingressAt("store", "/", annotations))
		objects.EndpointSlices[0].Endpoints = objects.EndpointSlices[0].Endpoints[:1]
		resolution := resolve.Cluster(objects, "berth-system", nil, time.Now())
		// A tenant that cannot ask the operator has no evidence, so its routes are not checked.
		views := map[overview.Health]overview.LoadBalancer{
			overview.Healthy: asAdmin(objects, resolution), overview.Unknown: asTenant(objects, resolution),
		}
		for want, b := range views {
			if slices.ContainsFunc(b.Ingresses[0].Routes, func(r overview.Route) bool { return r.Health != want }) {
				t.Errorf("%s: %+v", annotations, b.Ingresses[0])
			}
		}
	}
}

func TestARedirectNeedsNoPods(t *testing.T) {
	objects, _ := runOperator(t, "", ingressAt("store", "/", `~permanent-redirect: "https://example.com/"`))
	objects.EndpointSlices = nil
	got := asAdmin(objects, resolve.Cluster(objects, "berth-system", nil, time.Now()))
	if got.Ingresses[0].Health != overview.Healthy || len(got.Backends) > 0 || got.Ingresses[0].Routes[0].Backend != "" {
		t.Errorf("%+v", got)
	}
}

func TestATenantGetsEachFaultOnALineOfItsOwn(t *testing.T) {
	ingresses := ingressAt("a", "/a", "~auth-type: basic, ~auth-secret: gone-a") +
		ingressAt("b", "/b", `~proxy-body-size: "huge. Really"`) +
		ingressAt("c", "/c", "~auth-type: basic, ~auth-secret: gone-c") +
		ingressAt("d", "/d", "~auth-type: basic, ~auth-secret: gone-d")
	objects, resolution := runOperator(t, "", ingresses)
	tenant, found := asTenant(objects, resolution), resolution.Routes.Faults
	if len(found) != 4 || len(tenant.Faults) != 3 || len(tenant.Ingresses[1].Faults) != 1 {
		t.Fatalf("the operator finds %v, and the tenant sees %+v", found, tenant)
	}
	// The fault of Ingress b is shown under that Ingress, and the condition only counts the fault of Ingress d.
	want := []overview.Fault{{Reason: found[0].Reason, Message: found[0].String()}, {Reason: "RouteFault", Message: found[2].String()}}
	if !slices.Equal(tenant.Faults[:2], want) || !strings.Contains(tenant.Faults[2].Message, "1 more") {
		t.Errorf("got  %+v\nwant %+v, and a count of the rest", tenant.Faults, want)
	}
}

func TestEachNodeThatIsLeftOutHasALineOfItsOwn(t *testing.T) {
	objects, resolution := runOperator(t, "", "")
	stored := &objects.Claims[0].Status
	stored.Nodes = []berthv1.Node{
		{Name: "a", Reason: "Tainted", Message: "node a has a taint; tolerate it"},
		{Name: "b", Reason: "PortTaken", Message: "port 80 of node b is taken; free it"},
	}
	stored.Conditions = []metav1.Condition{{
		Type: berthv1.ConditionReady, Status: metav1.ConditionFalse, Reason: "PortTaken",
		Message: "no node serves: " + stored.Nodes[0].Message + ". " + stored.Nodes[1].Message,
	}}
	want := []overview.Fault{
		{Reason: "PortTaken", Message: "no node serves"},
		{Reason: "Tainted", Message: "node a is left out: node a has a taint; tolerate it"},
		{Reason: "PortTaken", Message: "node b is left out: port 80 of node b is taken; free it"},
	}
	if got := asTenant(objects, resolution).Faults; !slices.Equal(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
