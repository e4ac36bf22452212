package overview_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// manifestTemplate has an Ingress and a Gateway on one claim. buildOverview replaces the words in capitals.
const manifestTemplate = `
{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: web},
  spec: {addresses: [127.0.0.1], listeners: [{name: a, protocol: HTTP, port: 80}, {name: b, protocol: HTTP, port: 81}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: store}, spec: {ports: [{port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: store, labels: {kubernetes.io/service-name: store}},
  addressType: IPv4, ports: [{port: 8000}], endpoints: [{addresses: [127.0.0.1]}]}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: old}, spec: {ingressClassName: default.web, rules: [
  {host: "INGRESS", http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}]}}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: theirs}, spec: {controllerName: example.com/other}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: new}, spec: {gatewayClassName: CLASS,
  infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}},
  listeners: [{name: a, protocol: HTTP, port: 80}MORE]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: store},
  spec: {hostnames: ["ROUTE"], parentRefs: [{name: new}], rules: [{backendRefs: [{name: store, port: 80}]}]}}
`

func buildOverview(t *testing.T, class, ingressHost, routeHost, moreListeners string) overview.Overview {
	t.Helper()
	text := strings.NewReplacer("CLASS", class, "INGRESS", ingressHost, "ROUTE", routeHost, "MORE", moreListeners).Replace(manifestTemplate)
	set, err := manifest.Load([]string{manifest.Stdin}, strings.NewReader(text))
	if err != nil || len(set.Findings) > 0 {
		t.Fatal(err, set)
	}
	objects, resolution := standalone.Resolve(set)
	return overview.Build(objects, resolution, allConnected(resolution))
}

// allConnected returns the evidence of proxies that can connect to every endpoint, and that have had no request.
func allConnected(resolution resolve.Resolution) overview.Live {
	live := overview.Live{Now: time.Now(), Traffic: map[types.NamespacedName]trafficapi.Evidence{}}
	for claim, table := range resolution.Routes.Tables {
		checks := map[netip.AddrPort]trafficapi.Check{}
		for _, backend := range table.Backends {
			for _, endpoint := range backend.Endpoints {
				checks[endpoint.Address] = trafficapi.Check{Outcome: reachapi.Connected}
			}
		}
		live.Traffic[claim] = trafficapi.Evidence{Checks: checks}
	}
	return live
}

func TestARuleWhoseHostAGatewayTookIsNotHealthy(t *testing.T) {
	const both = ", {name: b, protocol: HTTP, port: 81}"
	for _, c := range []struct {
		ingress, route, listeners string
		want                      overview.Health
		faults                    int
	}{
		{"a.shop.test", "a.shop.test", both, overview.Down, 2},
		{"a.shop.test", "a.shop.test", "", overview.Degraded, 1},
		{"*.shop.test", "*.shop.test", both, overview.Down, 2},
		{"a.shop.test", "b.shop.test", both, overview.Healthy, 0},
		{"a.shop.test", "*.shop.test", both, overview.Healthy, 0},
		{"*.shop.test", "a.shop.test", both, overview.Healthy, 0},
	} {
		got := buildOverview(t, "berth", c.ingress, c.route, c.listeners).LoadBalancers[0].Ingresses[0]
		if got.Health != c.want || got.Routes[0].Health != c.want || len(got.Faults) != c.faults ||
			c.faults > 0 && !strings.Contains(got.Faults[0].Message, "host "+c.ingress+" goes to listener a of Gateway default/new") {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestAGatewayIsShownIfItsClassDoesNotExist(t *testing.T) {
	all := buildOverview(t, "typo", "a.test", "a.test", "")
	lost := all.ClasslessGateways
	if len(all.LoadBalancers) != 1 || len(lost) != 1 || lost[0].Name != "new" ||
		!strings.Contains(lost[0].Message, `GatewayClass "typo", which does not exist`) {
		t.Errorf("%+v", all)
	}
	if all := buildOverview(t, "theirs", "a.test", "a.test", ""); len(all.LoadBalancers) != 1 || len(all.ClasslessGateways) > 0 {
		t.Errorf("another controller's is shown: %+v", all)
	}
}
