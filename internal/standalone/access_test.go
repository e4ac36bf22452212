package standalone

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/standalone/manifest"
)

func TestAClaimsSourceRangesApplyToItsIngressesAndGateways(t *testing.T) {
	const manifests = `
{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: web, annotations: {berth.dev/source-ranges: 10.0.0.0/8}},
  spec: {addresses: [127.0.0.1]}}
---
{apiVersion: v1, kind: Service, metadata: {name: app}, spec: {ports: [{port: 80}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: old},
  spec: {ingressClassName: default.web, defaultBackend: {service: {name: app, port: {number: 80}}}}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: front}, spec: {gatewayClassName: berth,
  infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}},
  listeners: [{name: http, protocol: HTTP, port: 80}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: new},
  spec: {hostnames: [new.test], parentRefs: [{name: front}], rules: [{backendRefs: [{name: app, port: 80}]}]}}
`
	set, err := manifest.Load([]string{manifest.Stdin}, strings.NewReader(manifests))
	if err != nil {
		t.Fatal(err)
	}
	_, resolution := Resolve(set)
	table := resolution.Routes.Tables[types.NamespacedName{Namespace: "default", Name: "web"}]
	withRanges := 0
	for _, route := range table.Routes {
		if !route.IsClosed() && len(route.Filters) == 1 && route.Filters[0].SourceRanges != nil {
			withRanges++
		}
	}
	if withRanges != 2 || len(table.Routes) != 2 {
		t.Errorf("want two routes with the claim's ranges, got\n%s", table)
	}
}
