package cache

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

func TestTrimKeepsARoutesAccessAnnotations(t *testing.T) {
	want := []string{"berth.dev/source-ranges", "berth.io/source-ranges", "nginx.ingress.kubernetes.io/auth-url"}
	for _, route := range []client.Object{
		&gatewayv1.HTTPRoute{}, &gatewayv1.GRPCRoute{}, &gatewayv1.TLSRoute{}, &gatewayv1.TCPRoute{}, &gatewayv1.UDPRoute{},
	} {
		route.SetAnnotations(map[string]string{want[0]: "a", want[1]: "b", want[2]: "c", corev1.LastAppliedConfigAnnotation: "{}"})
		(&Cache{namespace: "berth"}).trim(route)
		if got := slices.Sorted(maps.Keys(route.GetAnnotations())); !slices.Equal(got, want) {
			t.Errorf("%T kept %v", route, got)
		}
	}
}
