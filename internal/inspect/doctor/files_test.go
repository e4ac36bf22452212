package doctor_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

func TestFromObjects(t *testing.T) {
	const stray = `apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: stray}
spec:
  ingressClassName: gone
  defaultBackend: {service: {name: store, port: {number: 80}}}
`
	for extra, want := range map[string]string{"": "", stray: doctor.IngressUnserved} {
		set, err := manifest.Load([]string{"../../../examples/standalone", "-"}, strings.NewReader(extra))
		if err != nil {
			t.Fatal(err)
		}
		objects, resolution := standalone.Resolve(set)
		findings, got := doctor.ExamineObjects(objects, resolution, overview.Live{Now: time.Now()}), ""
		for _, finding := range findings {
			got += finding.Check
		}
		if got != want {
			t.Errorf("want %q, got %v", want, findings)
		}
	}
}

func TestOneServicesFindingHidesNoOtherRoutesFailure(t *testing.T) {
	const empty = `{apiVersion: v1, kind: Service, metadata: {name: empty, namespace: shop}, spec: {ports: [{port: 80}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: empty, namespace: shop},
 spec: {ingressClassName: shop.web, defaultBackend: {service: {name: empty, port: {number: 80}}}}}
`
	set, err := manifest.Load([]string{"../../../examples/standalone", "-"}, strings.NewReader(empty))
	if err != nil {
		t.Fatal(err)
	}
	objects, resolution := standalone.Resolve(set)
	// Requests to the empty Service fail too, but that needs no second finding.
	claim := types.NamespacedName{Namespace: "shop", Name: "web"}
	evidence := trafficapi.Evidence{
		Checks: map[netip.AddrPort]trafficapi.Check{netip.MustParseAddrPort("127.0.0.1:8000"): {Outcome: reachapi.Refused}},
		Routes: map[trafficapi.RouteID]trafficapi.RouteEvidence{},
	}
	for name, route := range resolution.Routes.Tables[claim].Routes {
		if route.Source.Name == "empty" {
			evidence.Routes[trafficapi.IDOfRoute(name, route.Source)] = trafficapi.RouteEvidence{
				Latest: trafficapi.Outcomes{trafficapi.NoEndpoint: 1}, Failure: &trafficapi.Failure{Outcome: trafficapi.NoEndpoint},
			}
		}
	}
	var got []string
	live := overview.Live{Now: time.Now(), Traffic: map[types.NamespacedName]trafficapi.Evidence{claim: evidence}}
	for _, finding := range doctor.ExamineObjects(objects, resolution, live) {
		got = append(got, finding.Check+": "+finding.Object)
	}
	if want := []string{"NoReadyEndpoint: Service shop/empty", "RequestsFailing: Ingress shop/store"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
