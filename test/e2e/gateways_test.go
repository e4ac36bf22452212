//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/traffic"
)

// installGatewayAPI applies the standard channel, as docs/guides/gateway.md does.
func (c *cluster) installGatewayAPI() {
	c.t.Helper()
	module := strings.TrimSpace(c.run("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api"))
	c.kubectl("apply", "--server-side", "-f", module+"/config/crd/standard")
	c.kubectl("wait", "--for=condition=Established", "-f", module+"/config/crd/standard/gateway.networking.k8s.io_gatewayclasses.yaml",
		"-f", module+"/config/crd/standard/gateway.networking.k8s.io_gateways.yaml",
		"-f", module+"/config/crd/standard/gateway.networking.k8s.io_httproutes.yaml")
}

// newGateway is on port 80, of a class of its own, and gives its address once it is programmed.
func (c *cluster) newGateway(m *team, class string, infrastructure *gatewayv1.GatewayInfrastructure) netip.Addr {
	c.t.Helper()
	ctx := c.t.Context()
	gatewayClass := &gatewayv1.GatewayClass{ObjectMeta: metav1.ObjectMeta{Name: m.namespace}, Spec: gatewayv1.GatewayClassSpec{
		ControllerName: berthv1.GatewayController,
		ParametersRef:  &gatewayv1.ParametersReference{Group: berthv1.Group, Kind: berthv1.KindLoadBalancerClass, Name: class},
	}}
	eventually(c.t, "GatewayClasses to be served", func() error { return c.Create(ctx, gatewayClass) })
	c.deleteAtEnd(gatewayClass)
	gateway := &gatewayv1.Gateway{ObjectMeta: m.named("front"), Spec: gatewayv1.GatewaySpec{
		GatewayClassName: gatewayv1.ObjectName(gatewayClass.Name), Infrastructure: infrastructure,
		Listeners: []gatewayv1.Listener{{Name: "http", Protocol: gatewayv1.HTTPProtocolType, Port: 80}},
	}}
	must(c.t, c.Create(ctx, gateway))
	eventually(c.t, "the Gateway to be programmed", func() error {
		must(c.t, c.Get(ctx, client.ObjectKeyFromObject(gateway), gateway))
		if !meta.IsStatusConditionTrue(gateway.Status.Conditions, "Programmed") {
			return fmt.Errorf("its conditions are %+v", gateway.Status.Conditions)
		}
		return nil
	})
	return netip.MustParseAddr(gateway.Status.Addresses[0].Value)
}

// markedRoute sends a host to the Service app, with a header that tells its requests from an Ingress's.
func (m *team) markedRoute(name, host string, matches ...gatewayv1.HTTPRouteMatch) *gatewayv1.HTTPRoute {
	return &gatewayv1.HTTPRoute{ObjectMeta: m.named(name), Spec: gatewayv1.HTTPRouteSpec{
		CommonRouteSpec: gatewayv1.CommonRouteSpec{ParentRefs: []gatewayv1.ParentReference{{Name: "front"}}},
		Hostnames:       []gatewayv1.Hostname{gatewayv1.Hostname(host)},
		Rules: []gatewayv1.HTTPRouteRule{{
			Matches: matches,
			Filters: []gatewayv1.HTTPRouteFilter{{
				Type:                  gatewayv1.HTTPRouteFilterRequestHeaderModifier,
				RequestHeaderModifier: &gatewayv1.HTTPHeaderFilter{Set: []gatewayv1.HTTPHeader{{Name: "X-Route", Value: name}}},
			}},
			BackendRefs: []gatewayv1.HTTPBackendRef{
				{BackendRef: gatewayv1.BackendRef{BackendObjectReference: gatewayv1.BackendObjectReference{Name: "app", Port: new(int32(80))}}},
			},
		}},
	}}
}

func servedByRoute(address netip.Addr, host, route string) func() error {
	return func() error {
		got, err := request{to: netip.AddrPortFrom(address, 80), url: "http://" + host + "/"}.echo()
		if err == nil && got.Header.Get("X-Route") != route {
			return fmt.Errorf("%s came by route %q, want %q", host, got.Header.Get("X-Route"), route)
		}
		return err
	}
}

func TestAHostMovesToAnHTTPRouteAndBackWithNoFailedRequest(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	c.installGatewayAPI()
	s := c.newTeam("moving", "edit").newWebApp(berthv1.Settings{Replicas: new(int32(1))})
	const stays = "other.example.test"
	s.create(s.ingress("other", "web", rule(stays, prefix("/", "app"))))
	load := traffic.Start(t.Context(), traffic.Options{
		To:        netip.AddrPortFrom(s.address, 80),
		URL:       "http://" + appHost + "/?delay=20ms",
		Body:      "order",
		KeepAlive: 2,
	})
	defer load.Stop()

	shared := &gatewayv1.GatewayInfrastructure{
		ParametersRef: &gatewayv1.LocalParametersReference{Group: berthv1.Group, Kind: berthv1.KindLoadBalancerClaim, Name: "web"},
	}
	if address := c.newGateway(s.team, berthv1.DefaultClassName, shared); address != s.address {
		t.Fatalf("the Gateway has address %s, and the claim %s", address, s.address)
	}
	must(t, servedByRoute(s.address, appHost, "")())
	route := s.markedRoute("site", appHost)
	must(t, c.Create(t.Context(), route))
	eventually(t, "the host to move", servedByRoute(s.address, appHost, "site"))
	eventually(t, "the other host to stay", servedByRoute(s.address, stays, ""))
	c.expectRouteRestricted(s.team, s.address)
	must(t, c.Delete(t.Context(), route))
	eventually(t, "the host to move back", servedByRoute(s.address, appHost, ""))

	back := time.Now()
	eventually(t, "more requests", func() error {
		if sent := load.Since(back).Sent; sent < steadyRequests {
			return fmt.Errorf("%d have ended", sent)
		}
		return nil
	})
	report := load.Stop()
	must(t, report.Err())
	if report.Redials > 0 {
		t.Errorf("%d connections were closed", report.Redials)
	}
}

func TestAGatewayOnNginxServesWhatItCanAndRefusesTheRest(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	c.installGatewayAPI()
	m := c.newTeam("gateway-nginx", "edit")
	m.deployEcho("app", 1)
	address := c.newGateway(m, "nginx", nil)
	must(t, c.Create(t.Context(), m.markedRoute("site", appHost)))
	picky := m.markedRoute("picky", "picky.example.test", gatewayv1.HTTPRouteMatch{
		QueryParams: []gatewayv1.HTTPQueryParamMatch{{Name: "a", Value: "b"}},
	})
	must(t, c.Create(t.Context(), picky))
	eventually(t, "nginx to serve the route", servedByRoute(address, appHost, "site"))
	c.expectRouteRestricted(m, address)
	eventually(t, "the other route to be refused", func() error {
		must(t, c.Get(t.Context(), client.ObjectKeyFromObject(picky), picky))
		if len(picky.Status.Parents) == 0 {
			return errors.New("it has no status")
		}
		accepted := meta.FindStatusCondition(picky.Status.Parents[0].Conditions, "Accepted")
		if accepted.Reason != "UnsupportedValue" || !strings.Contains(accepted.Message, "provider nginx") {
			return fmt.Errorf("it has %+v", accepted)
		}
		return nil
	})
}
