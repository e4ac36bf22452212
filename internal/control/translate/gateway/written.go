package gateway

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
)

// Written is a route of any kind with its stored status under one Gateway.
// It is for a reader who cannot translate the route, because classes, labels and grants are hidden from that reader.
type Written struct {
	Object     objectref.Ref
	Protocol   routing.Protocol
	Hostnames  []gatewayv1.Hostname
	Rules      []gatewayv1.HTTPRouteRule
	Conditions []metav1.Condition
}

// WrittenRoutes lists the routes by the Gateways that their status names.
func WrittenRoutes(objects Objects) map[types.NamespacedName][]Written {
	byGateway := map[types.NamespacedName][]Written{}
	for _, r := range routesOf(objects) {
		for _, stored := range r.stored {
			if ref := stored.ParentRef; ptr.Deref(ref.Kind, objectref.Gateway) == objectref.Gateway {
				key := referredTo(r.key.Namespace, ref.Namespace, ref.Name)
				byGateway[key] = append(byGateway[key], Written{r.key, protocolOf(r), r.hostnames, r.rules(), stored.Conditions})
			}
		}
	}
	return byGateway
}
