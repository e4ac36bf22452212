package standalone

import (
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

const (
	gatewayClassYAML = "---\n{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: berth}, " +
		"spec: {controllerName: berth.dev/gateway}}\n"
	onPort80   = "listeners: [{name: http, protocol: HTTP, port: 80}]"
	onLoopback = "addresses: [{value: 127.0.0.1}], "
	onClaim    = "infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}}, "
)

func gatewayYAML(spec string) string {
	return fmt.Sprintf("---\n{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: web, namespace: shop}, "+
		"spec: {gatewayClassName: berth, %s}}\n", spec)
}

// routeYAML returns a route on Gateway shop/web, and a Service of the same name whose endpoint is this port of
// 127.0.0.1.
func routeYAML(kind, name, spec string, port int) string {
	return fmt.Sprintf(`---
{apiVersion: gateway.networking.k8s.io/v1, kind: %s, metadata: {name: %s, namespace: shop},
  spec: {%s parentRefs: [{name: web}], rules: [{backendRefs: [{name: %[2]s, port: 80}]}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[2]s, namespace: shop}, spec: {ports: [{port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {name: %[2]s, namespace: shop, labels: {kubernetes.io/service-name: %[2]s}},
  addressType: IPv4, ports: [{port: %[4]d}], endpoints: [{addresses: [127.0.0.1]}]}
`, kind, name, spec, port)
}

func TestAGatewayIsServedAndFollowsEdits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.write("gateway.yaml", gatewayYAML(onLoopback+onPort80))
	r.write("store.yaml", routeYAML("HTTPRoute", "store", "hostnames: [a.test],", startTextBackend(t, "store")))
	r.start()
	r.expect(`problem: gateway.yaml:2: Gateway shop/web: GatewayClass "berth" is not in these files; add {`)
	r.write("class.yaml", gatewayClassYAML)
	r.expect("fixed: gateway.yaml:2", "Gateway shop/web: serving 1 route on http://127.0.0.1:80")
	r.wantAnswer("127.0.0.1:80", "a.test", "200 store")
	r.wantAnswer("127.0.0.1:80", "b.test", "404")

	r.write("db.yaml", strings.Replace(routeYAML("TCPRoute", "db", "", startTextBackend(t, "db")), "/v1,", "/v1alpha2,", 1))
	r.expect("problem: db.yaml:2: TCPRoute shop/db: ")
	r.write("gateway.yaml", gatewayYAML(onLoopback+
		"listeners: [{name: http, protocol: HTTP, port: 80}, {name: db, protocol: TCP, port: 5432}]"))
	r.expect("tcp://127.0.0.1:5432")
	r.wantAnswer("127.0.0.1:5432", "any.test", "200 db")

	r.write("gateway.yaml", gatewayYAML(onLoopback+"listeners: [{name: http, protocol: HTTP, port: 0}]"))
	r.expect("0 is out of range", "keeping the last good version of gateway.yaml")
	r.wantAnswer("127.0.0.1:80", "a.test", "200 store")
	r.remove("gateway.yaml")
	r.expect(`store.yaml:2: HTTPRoute shop/store: its parent "Gateway shop/web" is not in these files`, "Gateway shop/web: removed")
	if strings.Contains(r.printed(), "gateway.web") {
		t.Errorf("the internal name of the Gateway's claim is shown:\n%s", r.printed())
	}
}

func TestAHostMovesFromAnIngressToAGateway(t *testing.T) {
	t.Parallel()
	for name, port := range map[string]string{"as root": "80", "on the fallback port": "8080"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			address := "127.0.0.1:" + port
			r.listen = func(asked netip.AddrPort) (net.Listener, error) {
				if port != "80" && asked.Port() < 1024 {
					return nil, fs.ErrPermission
				}
				return r.listenOnFreePort(asked)
			}
			r.write("old.yaml", claimYAML("shop", "addresses: [127.0.0.1]")+ingressYAML("shop", `"*.shop.test"`, startTextBackend(t, "ingress")))
			r.start()
			r.expect("claim shop/web: serving 1 route on http://" + address)
			route := routeYAML("HTTPRoute", "store", "hostnames: [a.shop.test],", startTextBackend(t, "gateway"))
			r.write("new.yaml", gatewayClassYAML+gatewayYAML(onClaim+onPort80)+route)
			r.expect("claim shop/web: serving 2 routes", "shared with Gateway shop/web")
			r.wantAnswer(address, "a.shop.test", "200 gateway")
			r.wantAnswer(address, "b.shop.test", "200 ingress")

			r.write("new.yaml", gatewayYAML(onClaim+onPort80)+route)
			r.expect("problem: new.yaml:2: Gateway shop/web: ")
			r.wantAnswer(address, "a.shop.test", "200 gateway")
			r.remove("new.yaml")
			r.expect("claim shop/web: serving 1 route")
			r.wantAnswer(address, "a.shop.test", "200 ingress")
		})
	}
}

func TestAGatewaysAddressOutlivesARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.state = t.TempDir()
	check(t, os.CopyFS(r.state, os.DirFS("testdata/format1")))
	r.write("old.yaml", poolYAML("127.0.1.1-127.0.1.9")+claimYAML("shop", ""))
	r.write("class.yaml", gatewayClassYAML)
	r.write("gateway.yaml", gatewayYAML(onPort80))
	const serving = "Gateway shop/web: serving 0 routes on http://127.0.1.2:80"
	r.start()
	r.expect(serving, "claim shop/web: serving 0 routes on http://127.0.1.5:80")
	r.stop()

	r.write("thief.yaml", claimYAML("thief", "addresses: [127.0.1.2]"))
	r.write("gateway.yaml", "kind: [")
	r.start()
	r.expect("address 127.0.1.2 is held by", "claim thief/web: stalled")
	r.write("gateway.yaml", gatewayYAML(onPort80))
	r.expect(serving)
	r.stop()

	r.write("class.yaml", "kind: [")
	r.start()
	r.expect("leaving out class.yaml", serving)
	r.remove("gateway.yaml")
	r.expect("claim thief/web: serving 0 routes on http://127.0.1.2:80")
}

func load(t *testing.T, content string) *manifest.Set {
	t.Helper()
	set, err := manifest.Load([]string{manifest.Stdin}, strings.NewReader(content))
	check(t, err)
	return set
}

func TestResolveGivesGatewaysTheirStatus(t *testing.T) {
	t.Parallel()
	set := load(t, gatewayClassYAML+gatewayYAML(onLoopback+onPort80)+routeYAML("HTTPRoute", "store", "", 8000))
	objects, resolution := Resolve(set)
	status := objects.GatewayAPI.Gateways[0].Status
	if len(status.Addresses) != 1 || !meta.IsStatusConditionTrue(status.Conditions, "Programmed") || len(resolution.Gateways.Attached) != 1 {
		t.Errorf("the Gateway has %+v", status)
	}
	parents := objects.GatewayAPI.HTTPRoutes[0].Status.Parents
	if len(parents) != 1 || !meta.IsStatusConditionTrue(parents[0].Conditions, "Accepted") {
		t.Errorf("the route has %+v", parents)
	}
	if shared := gatewayObjects(set).Gateways[0].Status; len(shared.Conditions) > 0 {
		t.Errorf("the set's own object was written: %+v", shared)
	}
}

func TestEachGatewayProblemIsReportedOnce(t *testing.T) {
	t.Parallel()
	served := gatewayClassYAML + gatewayYAML(onLoopback+onPort80)
	route := routeYAML("HTTPRoute", "store", "", 8000)
	for _, c := range [][2]string{
		{gatewayClassYAML + gatewayYAML(onPort80), "spec.addresses: [{value: 127.0.0.1}]"},
		{gatewayClassYAML + gatewayYAML(onClaim+onPort80), "<stdin>:4: Gateway shop/web: spec.infrastructure.parametersRef names claim web"},
		{strings.Replace(served, "berth.dev/gateway", "example.com/other", 1),
			"notice: <stdin>:4: Gateway shop/web: GatewayClass berth belongs to"},
		{strings.Replace(served, "ClassName: berth", "ClassName: breth", 1), "set spec.gatewayClassName to berth"},
		{served + strings.Replace(route, "parentRefs: [{name: web}],", "", 1), "no parent is named"},
		{served + strings.Replace(route, "store, port", "stor, port", 1), "problem: <stdin>:6: HTTPRoute shop/store: "},
		{served + strings.Replace(route, "[{addresses: [127.0.0.1]}]", "[]", 1), "Service shop/store: TCP port 80 has no ready endpoint"},
	} {
		if got := Check(load(t, c[0])).Findings; len(got) != 1 || !strings.Contains(got[0].String(), c[1]) {
			t.Errorf("%s\ngave %v, want %s", c[0], got, c[1])
		}
	}
}

func TestTheOlderRouteWins(t *testing.T) {
	t.Parallel()
	undated := gatewayClassYAML + gatewayYAML(onLoopback+onPort80) +
		routeYAML("HTTPRoute", "z", "", startTextBackend(t, "z")) + routeYAML("HTTPRoute", "a", "", startTextBackend(t, "a"))
	r := newRig(t)
	r.write("all.yaml", undated)
	r.start()
	r.expect("Gateway shop/web: serving")
	r.wantAnswer("127.0.0.1:80", "a.test", "200 a")
	r.write("all.yaml", strings.Replace(undated, "{name: z,", "{creationTimestamp: '2024-05-01T12:00:00Z', name: z,", 1))
	r.expect("read all.yaml")
	r.wantAnswer("127.0.0.1:80", "a.test", "200 z")
}

func TestATCPRouteToItsOwnListenerIsLeftOut(t *testing.T) {
	t.Parallel()
	gateway := gatewayYAML(onLoopback + "listeners: [{name: db, protocol: TCP, port: 5432}]")
	status := Check(load(t, gatewayClassYAML+gateway+routeYAML("TCPRoute", "db", "", 5432)))
	table, looped := withoutLoops(status.Claims[0].Table, netip.MustParseAddr("127.0.0.1"))
	listenerWasEdited := slices.ContainsFunc(table.Listeners, func(l routing.Listener) bool { return l.Backend != "" })
	if len(looped) != 1 || len(table.Backends[looped[0].Backend].Endpoints) > 0 || listenerWasEdited {
		t.Errorf("%v looped, leaving %s", looped, table)
	}
}

func TestATLSListenerIsShownWithATLSURL(t *testing.T) {
	t.Parallel()
	const passthrough = "listeners: [{name: db, protocol: TLS, port: 443, hostname: db.test, tls: {mode: Passthrough}}]"
	r := newRig(t)
	r.write("all.yaml", gatewayClassYAML+gatewayYAML(onLoopback+passthrough))
	r.start()
	r.expect("Gateway shop/web: serving on tls://127.0.0.1:443")
	r.write("all.yaml", gatewayClassYAML+gatewayYAML(onClaim+passthrough)+claimYAML("shop", "addresses: [127.0.0.2]"))
	r.expect("https://127.0.0.2:443 tls://127.0.0.2:443, shared with Gateway shop/web")
}
