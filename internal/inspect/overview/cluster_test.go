package overview_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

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

// operated runs manifests through the operator's pipeline, and stores the claim's status as the operator would.
func operated(t *testing.T, serviceAnnotations, more string) (*snapshot.World, resolve.Resolution) {
	t.Helper()
	chain, key := certtest.New(t, "shop.test", "www.shop.test")
	set, err := manifest.Load([]string{manifest.Stdin}, strings.NewReader(fmt.Sprintf(shop, serviceAnnotations, chain, key)+more))
	if err != nil || len(set.Findings) > 0 {
		t.Fatal(err, set.Findings)
	}
	world, _ := standalone.Resolve(set)
	if serviceAnnotations != "" {
		world.Services[0].Spec.Ports[0].AppProtocol = new("https")
	}
	resolution := resolve.Cluster(world, "berth-system", nil, time.Now())
	routes := status.Routes{Bound: int32(len(resolution.Routes.Bindings)), Faults: resolution.Routes.Faults}
	health := &status.Health{Placement: berthv1.Placement{Holders: []berthv1.Holder{{Address: "192.0.2.100", Node: "node1"}}}}
	world.Claims[0].Status = status.OfClaim(resolution.Plan.Claims[0], health, routes, time.Now())
	return world, resolution
}

func asAdmin(world *snapshot.World, resolution resolve.Resolution) overview.LoadBalancer {
	return overview.Build(world, resolution, nil).LoadBalancers[0]
}

func asTenant(world *snapshot.World, _ resolve.Resolution) overview.LoadBalancer {
	visible := &snapshot.World{Claims: world.Claims, Ingresses: world.Ingresses, Services: world.Services, EndpointSlices: world.EndpointSlices}
	return overview.ForTenant(visible).LoadBalancers[0]
}

// usesOfSecrets has each way in which a route depends on a Secret or a ConfigMap. NAME stands for the object's name.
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

func withSecret(t *testing.T, service, ingress, name string) (*snapshot.World, resolve.Resolution) {
	t.Helper()
	ingresses := ingressAt("store", "/", strings.ReplaceAll(ingress, "NAME", name)) + ingressAt("neighbour", "/next", "")
	return operated(t, strings.ReplaceAll(service, "NAME", name), ingresses)
}

func TestATenantSeesTheRoutesThatAnAdminSees(t *testing.T) {
	for name, use := range usesOfSecrets() {
		t.Run(name, func(t *testing.T) {
			world, resolution := withSecret(t, use.service, use.ingress, use.object)
			if len(resolution.Routes.Faults) > 0 || len(resolution.Routes.Bindings) != 2 {
				t.Fatalf("the manifests do not work: %v", resolution.Routes.Faults)
			}
			admin, tenant := asAdmin(world, resolution), asTenant(world, resolution)
			if !reflect.DeepEqual(tenant.Ingresses, admin.Ingresses) || !reflect.DeepEqual(tenant.Backends, admin.Backends) || len(tenant.Faults) > 0 {
				t.Errorf("the tenant sees\n%+v\nand the admin\n%+v", tenant, admin)
			}
		})
	}
}

func TestATenantLearnsOfAMissingOrBrokenSecretFromTheOperator(t *testing.T) {
	for name, use := range usesOfSecrets() {
		t.Run(name, func(t *testing.T) {
			for _, object := range []string{"gone", "broken"} {
				tenant := asTenant(withSecret(t, use.service, use.ingress, object))
				if len(tenant.Faults) != 1 || !strings.Contains(tenant.Faults[0].Message, object) {
					t.Errorf("%s: %+v", object, tenant)
				}
			}
		})
	}
}

func TestATenantIsNotToldThatAClosedIngressIsHealthy(t *testing.T) {
	for name, use := range usesOfSecrets() {
		for object, want := range map[string]overview.Health{"gone": overview.Unknown, use.object: overview.Healthy} {
			world, resolution := withSecret(t, use.service, use.ingress, object)
			world.EndpointSlices[0].Endpoints = world.EndpointSlices[0].Endpoints[:1] // Only the ready pod.
			closes := slices.ContainsFunc(resolution.Routes.Faults, func(f fault.Fault) bool { return f.Closes })
			if got := asTenant(world, resolution).Ingresses[1]; got.Health != want && (closes || object != "gone") {
				t.Errorf("%s with %s: got %+v, want %s", name, object, got, want)
			}
		}
	}
}

func TestATenantIsToldOfAFaultOnce(t *testing.T) {
	var ingresses string
	for i := range 5 { // A condition has room for three.
		ingresses += ingressAt(fmt.Sprint("store", i), fmt.Sprint("/", i), "~proxy-body-size: huge")
		if tenant := asTenant(operated(t, "", ingresses)); len(tenant.Faults) > 0 || len(tenant.Ingresses[i].Faults) != 1 {
			t.Errorf("with %d faults: %+v", i+1, tenant)
		}
	}
}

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
		backends := asAdmin(operated(t, "", more)).Backends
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
		world, _ := operated(t, "", ingressAt("store", "/", annotations))
		world.EndpointSlices[0].Endpoints = world.EndpointSlices[0].Endpoints[:1]
		resolution := resolve.Cluster(world, "berth-system", nil, time.Now())
		for _, b := range []overview.LoadBalancer{asAdmin(world, resolution), asTenant(world, resolution)} {
			if slices.ContainsFunc(b.Ingresses[0].Routes, func(r overview.Route) bool { return r.Health != overview.Healthy }) {
				t.Errorf("%s: %+v", annotations, b.Ingresses[0])
			}
		}
	}
}

func TestARedirectNeedsNoPods(t *testing.T) {
	world, _ := operated(t, "", ingressAt("store", "/", `~permanent-redirect: "https://example.com/"`))
	world.EndpointSlices = nil
	got := asAdmin(world, resolve.Cluster(world, "berth-system", nil, time.Now()))
	if got.Ingresses[0].Health != overview.Healthy || len(got.Backends) > 0 || got.Ingresses[0].Routes[0].Backend != "" {
		t.Errorf("%+v", got)
	}
}
