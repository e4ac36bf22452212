package doctor

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/operator/mirror"
)

func TestAGatewayIsReportedOnlyIfNoControllerHasItsClass(t *testing.T) {
	e := &evidence{World: &mirror.World{}}
	e.GatewayAPI.Classes = []*gatewayv1.GatewayClass{{ObjectMeta: metav1.ObjectMeta{Name: "theirs"}}}
	for _, name := range []string{"theirs", "typo"} {
		e.GatewayAPI.Gateways = append(e.GatewayAPI.Gateways, &gatewayv1.Gateway{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: gatewayv1.GatewaySpec{GatewayClassName: gatewayv1.ObjectName(name)},
		})
	}
	var r Report
	if checkGateways(e, &r); len(r.Findings) != 1 || r.Findings[0].Object != "Gateway shop/typo" {
		t.Errorf("%+v", r.Findings)
	}
}
