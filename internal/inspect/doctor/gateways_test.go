package doctor

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

func TestAGatewayIsReportedOnlyIfNoControllerHasItsClass(t *testing.T) {
	e := &examination{Snapshot: &snapshot.Snapshot{}}
	e.GatewayAPI.Classes = []*gatewayv1.GatewayClass{{ObjectMeta: metav1.ObjectMeta{Name: "theirs"}}}
	for _, name := range []string{"theirs", "typo"} {
		e.GatewayAPI.Gateways = append(e.GatewayAPI.Gateways, &gatewayv1.Gateway{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: gatewayv1.GatewaySpec{GatewayClassName: gatewayv1.ObjectName(name)},
		})
	}
	var r Report
	checkGateways(e, &r)
	if len(r.Findings) != 1 || r.Findings[0].Object != "Gateway shop/typo" {
		t.Errorf("%+v", r.Findings)
	}
}

func TestAListenersCertificatesMustCoverItsRoutes(t *testing.T) {
	const manifests = `
{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: web},
  spec: {gatewayClassName: berth, addresses: [{value: 127.0.0.1}], listeners: [
  {name: any, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: a.shop.test}, {name: b.shop.test}]}},
  {name: own, protocol: HTTPS, port: 443, hostname: own.test, tls: {certificateRefs: [{name: own.test}]}}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: store},
  spec: {hostnames: [%q], parentRefs: [{name: web}],
  rules: [{filters: [{type: RequestRedirect, requestRedirect: {hostname: new.test}}]}]}}
`
	var secrets strings.Builder
	for _, name := range []string{"a.shop.test", "b.shop.test", "own.test"} {
		c := healthyCluster(t)
		c.setCertificate(name, 60*day)
		pair := c.Secrets[0].Data
		const secret = "---\n{apiVersion: v1, kind: Secret, metadata: {name: %s}, type: kubernetes.io/tls, " +
			"stringData: {tls.crt: %q, tls.key: %q}}\n"
		fmt.Fprintf(&secrets, secret, name, pair["tls.crt"], pair["tls.key"])
	}
	for host, covered := range map[string]bool{
		"a.shop.test": true, "b.shop.test": true, "*.shop.test": true, "own.test": true,
		"c.shop.test": false, "*.blog.test": false,
	} {
		set, err := manifest.Load([]string{manifest.Stdin}, strings.NewReader(fmt.Sprintf(manifests, host)+secrets.String()))
		if err != nil || len(set.Findings) > 0 {
			t.Fatal(err, set)
		}
		objects, resolution := standalone.Resolve(set)
		var got, want []string
		for _, finding := range ExamineObjects(objects, resolution, overview.Live{Now: time.Now()}) {
			got = append(got, finding.Check+": "+finding.Object+": "+finding.Summary)
		}
		if !covered {
			want = []string{"CertificateHostMismatch: Gateway default/web: the certificate of listener any does not cover host " + host}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", host, got, want)
		}
	}
}
