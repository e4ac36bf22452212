package cli

import (
	"context"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/inspect/overview"
)

// readOverview gives an admin the whole cluster, and anyone else the namespace; "" is all of them.
func readOverview(ctx context.Context, c *cluster, namespace string) (overview.Overview, error) {
	api, err := c.client()
	if err != nil {
		return overview.Overview{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// Asking first keeps a tenant's refused reads of Secrets out of the audit log.
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Resource: "secrets"},
	}}
	if err := api.Create(ctx, review); err != nil && !apierrors.IsForbidden(err) {
		return overview.Overview{}, c.explain(err, "")
	}
	if review.Status.Allowed {
		world, resolution, err := c.resolve(ctx)
		if err == nil {
			view := overview.Build(world, resolution, nil)
			// The world has no classes either if they may not be listed.
			if len(view.ClasslessGateways) > 0 && len(world.GatewayAPI.Classes) == 0 && api.List(ctx, &gatewayv1.GatewayClassList{}, client.Limit(1)) != nil {
				view.ClasslessGateways = []overview.ClasslessGateway{}
			}
			return view, nil
		} else if !apierrors.IsForbidden(err) {
			return overview.Overview{}, err
		}
	}
	var (
		claims    berthv1.LoadBalancerClaimList
		ingresses networkingv1.IngressList
		services  corev1.ServiceList
		endpoints discoveryv1.EndpointSliceList
	)
	for _, list := range []client.ObjectList{&claims, &ingresses, &services, &endpoints} {
		if err := api.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return overview.Overview{}, c.explain(err, "name with -n a namespace in which you have the role view")
		}
	}
	gateways, hidden, err := readOwnGateways(ctx, api, namespace)
	if err != nil {
		return overview.Overview{}, c.explain(err, "")
	}
	view := overview.ForTenant(&snapshot.World{
		GatewayAPI: gateways,
		Claims:     pointersTo(claims.Items), Ingresses: pointersTo(ingresses.Items), Services: pointersTo(services.Items), EndpointSlices: pointersTo(endpoints.Items),
	})
	if hidden {
		view.NotShown = append(view.NotShown, "Gateways or routes that you may not list")
	}
	return view, nil
}

// readOwnGateways has nothing of a kind that is not installed, or is hidden from the user.
func readOwnGateways(ctx context.Context, api client.Reader, namespace string) (objects gateway.Objects, hidden bool, err error) {
	var (
		gateways gatewayv1.GatewayList
		http     gatewayv1.HTTPRouteList
		grpc     gatewayv1.GRPCRouteList
		tls      gatewayv1.TLSRouteList
		tcp      gatewayv1.TCPRouteList
		udp      gatewayv1.UDPRouteList
	)
	for _, list := range []client.ObjectList{&gateways, &http, &grpc, &tls, &tcp, &udp} {
		switch err := api.List(ctx, list, client.InNamespace(namespace)); {
		case apierrors.IsForbidden(err):
			hidden = true
		case err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err):
			return objects, hidden, err
		}
		if len(gateways.Items) == 0 {
			break
		}
	}
	return gateway.Objects{
		Gateways: pointersTo(gateways.Items), HTTPRoutes: pointersTo(http.Items), GRPCRoutes: pointersTo(grpc.Items),
		TLSRoutes: pointersTo(tls.Items), TCPRoutes: pointersTo(tcp.Items), UDPRoutes: pointersTo(udp.Items),
	}, hidden, nil
}

func pointersTo[T any](items []T) []*T {
	pointers := make([]*T, len(items))
	for i := range items {
		pointers[i] = &items[i]
	}
	return pointers
}
