package overview

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/routing"
)

func TestAGatewayIsShownUnderItsOwnName(t *testing.T) {
	stored := &gatewayv1.Gateway{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	planned := &plan.Gateway{Request: gateway.Request{Gateway: stored}}
	key := plan.SyntheticClaimKey(planned.Key())
	planned.ServedBy = &plan.Claim{
		Stored:   &berthv1.LoadBalancerClaim{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}},
		Gateway:  stored,
		Gateways: []*plan.Gateway{planned},
	}
	planned.ServedBy.Stored.Status.Conditions = []metav1.Condition{{Type: berthv1.ConditionReady, Status: metav1.ConditionTrue}}
	in := resolve.Resolution{Plan: plan.Plan{Claims: []*plan.Claim{planned.ServedBy}, Gateways: []*plan.Gateway{planned}}}
	in.Routes.Tables = map[types.NamespacedName]*routing.Table{key: {
		VirtualHosts: map[string]routing.VirtualHost{"v": {Source: objectref.Ref{Kind: objectref.Gateway, Namespace: "shop", Name: "web"}}},
		Backends: map[string]routing.Backend{
			"shop/store:80": {Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort("192.0.2.1:80")}}},
		},
		Routes: map[string]routing.Route{"r": {
			VirtualHost: "v",
			Source:      objectref.Ref{Kind: objectref.HTTPRoute, Namespace: "shop", Name: "store"},
			Backends:    []routing.WeightedBackend{{Name: "shop/store:80", Weight: 1}, {Weight: 1}},
			When:        routing.Conditions{Headers: []routing.ValueMatch{{Name: "x-key", Value: "hunter2"}}},
		}},
	}}
	in.Gateways.Attached = map[types.NamespacedName][]objectref.Ref{planned.Key(): {{Kind: "HTTPRoute", Namespace: "shop", Name: "store"}}}
	in.Gateways.Faults = []fault.Fault{{
		Object: objectref.Ref{Kind: "HTTPRoute", Namespace: "shop", Name: "stray"},
		Parent: objectref.To(objectref.Gateway, planned.Key()),
		Reason: "NoMatchingParent",
	}}
	b := Build(&snapshot.Snapshot{}, in, Live{}).LoadBalancers[0]
	routes := b.Gateways[0].Routes
	if b.Kind != "Gateway" || b.Name != "web" || b.DefaultBackend != "" || b.Health != Degraded ||
		len(routes) != 2 || routes[0].Health != Degraded || routes[1].Health != Down {
		t.Errorf("%+v", b)
	}
	if text, err := json.Marshal(b); err != nil || strings.Contains(string(text), key.Name) || strings.Contains(string(text), "hunter2") {
		t.Errorf("%s, %v", text, err)
	}
}

func TestATenantLearnsOfGatewaysFromStatus(t *testing.T) {
	ours := &gatewayv1.Gateway{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	ours.Status.Conditions = []metav1.Condition{{Type: berthv1.ConditionServiceReady, Status: metav1.ConditionTrue}}
	foreign := &gatewayv1.Gateway{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "other"}}
	route := &gatewayv1.HTTPRoute{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "store"}}
	route.Status.Parents = []gatewayv1.RouteParentStatus{{
		ParentRef:  gatewayv1.ParentReference{Name: "web"},
		Conditions: []metav1.Condition{{Type: "Accepted", Status: metav1.ConditionFalse, Reason: "NotAllowedByListeners"}},
	}}
	objects := gateway.Objects{Gateways: []*gatewayv1.Gateway{ours, foreign}, HTTPRoutes: []*gatewayv1.HTTPRoute{route}}
	all := ForTenant(&snapshot.Snapshot{GatewayAPI: objects}).LoadBalancers
	if len(all) != 1 || all[0].Health != Degraded || all[0].Gateways[0].Routes[0].Faults[0].Reason != "NotAllowedByListeners" {
		t.Errorf("%+v", all)
	}
}
