package gateway

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
)

// StoredRoute is a route of any kind, with the conditions that its stored status has for one Gateway.
// `berth status` shows these to a tenant, who may not read the classes, labels and grants that Translate needs.
type StoredRoute struct {
	Object     objectref.Ref
	Protocol   routing.Protocol
	Hostnames  []gatewayv1.Hostname
	Rules      []gatewayv1.HTTPRouteRule
	Conditions []metav1.Condition
}

// StoredRoutes groups the routes by the Gateways that their status names.
func StoredRoutes(objects Objects) map[types.NamespacedName][]StoredRoute {
	byGateway := map[types.NamespacedName][]StoredRoute{}
	for _, r := range routesOf(objects) {
		for _, stored := range r.storedParents {
			if ref := stored.ParentRef; ptr.Deref(ref.Kind, objectref.Gateway) == objectref.Gateway {
				key := referencedName(r.key.Namespace, ref.Namespace, ref.Name)
				byGateway[key] = append(byGateway[key], StoredRoute{
					Object:     r.key,
					Protocol:   protocolOf(r),
					Hostnames:  r.hostnames,
					Rules:      r.rules(),
					Conditions: stored.Conditions,
				})
			}
		}
	}
	return byGateway
}
