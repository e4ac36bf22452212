package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
)

// readGateways fills in Input.Gateways. Berth's GatewayClass has an empty name here, so a story can leave out the class.
func (s *store) readGateways() {
	classes := []*gatewayv1.GatewayClass{{Spec: gatewayv1.GatewayClassSpec{ControllerName: berthv1.GatewayController}}}
	s.Gateways = gateway.Read(gateway.Source{
		Objects:         gateway.Objects{Classes: classes, Gateways: s.gateways},
		BalancerClasses: s.Classes,
		Provisioned:     plan.ProvisionedGateways(s.LoadBalancers),
	}).Requests
}

func (s *store) describeGateways() string {
	var text strings.Builder
	for _, g := range s.last.Gateways {
		fmt.Fprintf(&text, "gateway %s on %q", g.Key(), g.Placement.Target.Name)
		for _, port := range g.Ports {
			if why, closed := g.Placement.ClosedPorts[port]; closed {
				fmt.Fprintf(&text, " closed: %s", why)
			}
		}
		if refusal := g.Placement.Refusal; refusal != nil {
			fmt.Fprintf(&text, " refused %s: %s", refusal.Reason, refusal.Message())
		}
		if obstacle := g.Placement.Obstacle; obstacle != nil {
			fmt.Fprintf(&text, " hindered %s: %s", obstacle.Reason, obstacle.Message())
		}
		text.WriteString(";\n")
	}
	return text.String()
}

func TestGatewaysWithLongNamesGetValidAndDistinctClaimsAndLoadBalancers(t *testing.T) {
	s := newStore(t)
	s.apply("pool lan {addresses: [192.0.2.1-192.0.2.9]}")
	long := strings.Repeat("n", 252)
	names := []string{long + "a", long + "b", long[:55], long[:56], long[:37] + "." + long[:40]}
	for _, name := range names {
		s.apply("gateway shop/" + name + " {listeners: [{name: http, protocol: HTTP, port: 80}]}")
	}
	s.converge()
	targets := map[types.NamespacedName]bool{}
	for _, g := range s.last.Gateways {
		targets[g.Placement.Target] = true
		for _, name := range []string{g.Placement.Target.Name, g.ServedBy.Balancer.Object.Name} {
			if faults := append(validation.IsValidLabelValue(name), validation.IsDNS1123Subdomain(name)...); len(faults) > 0 {
				t.Errorf("%s gives %q: %v", g.Key(), name, faults)
			}
		}
	}
	if len(targets) != len(names) || len(s.LoadBalancers) != len(names) {
		t.Errorf("%d Gateways have %d tables and %d LoadBalancers:\n%s", len(names), len(targets), len(s.LoadBalancers), s)
	}
}
