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

// readOverview reads what `berth status` and the dashboard show. A user who may read the whole cluster gets all of
// it. Any other user gets only the given namespace, where "" means every namespace.
func readOverview(ctx context.Context, c *cluster, namespace string) (overview.Overview, error) {
	api, err := c.client(0)
	if err != nil {
		return overview.Overview{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// Ask for permission first, so that a tenant does not leave refused reads of Secrets in the audit log.
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Resource: "secrets"},
	}}
	if err := api.Create(ctx, review); err != nil && !apierrors.IsForbidden(err) {
		return overview.Overview{}, c.withRemedy(err, "")
	}
	if review.Status.Allowed {
		read, err := c.resolve(ctx)
		if err == nil {
			view := overview.Build(read.Snapshot, read.Resolution, nil)
			// A Gateway is called classless if its GatewayClass does not exist. But the snapshot also has no
			// GatewayClasses if the user may not list them. In that case nothing is known, and no Gateway is called
			// classless.
			mayLackClasses := len(view.ClasslessGateways) > 0 && len(read.GatewayAPI.Classes) == 0
			if mayLackClasses && api.List(ctx, &gatewayv1.GatewayClassList{}, client.Limit(1)) != nil {
				view.ClasslessGateways = []overview.ClasslessGateway{}
			}
			return view, nil
		} else if !apierrors.IsForbidden(err) {
			return overview.Overview{}, err
		}
	}
	return readTenantOverview(ctx, c, api, namespace)
}

// readTenantOverview builds an overview from the objects that the ClusterRole "view" may list in the namespace.
func readTenantOverview(ctx context.Context, c *cluster, api client.Reader, namespace string) (overview.Overview, error) {
	var (
		claims    berthv1.LoadBalancerClaimList
		ingresses networkingv1.IngressList
		services  corev1.ServiceList
		endpoints discoveryv1.EndpointSliceList
	)
	for _, list := range []client.ObjectList{&claims, &ingresses, &services, &endpoints} {
		if err := api.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return overview.Overview{}, c.withRemedy(err, "use -n to name a namespace in which you have the role view")
		}
	}
	gateways, anyForbidden, err := readOwnGateways(ctx, api, namespace)
	if err != nil {
		return overview.Overview{}, c.withRemedy(err, "")
	}
	view := overview.ForTenant(&snapshot.Snapshot{
		GatewayAPI:     gateways,
		Claims:         pointersTo(claims.Items),
		Ingresses:      pointersTo(ingresses.Items),
		Services:       pointersTo(services.Items),
		EndpointSlices: pointersTo(endpoints.Items),
	})
	if anyForbidden {
		view.NotShown = append(view.NotShown, "Gateways or routes that you may not list")
	}
	return view, nil
}

// readOwnGateways lists the namespace's Gateways and, if there are any, the namespace's routes. It skips a kind that is
// not installed or that the user may not list. anyForbidden reports whether a list was forbidden.
func readOwnGateways(ctx context.Context, api client.Reader, namespace string) (objects gateway.Objects, anyForbidden bool, err error) {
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
			anyForbidden = true
		case err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err):
			return objects, anyForbidden, err
		}
		if len(gateways.Items) == 0 {
			break
		}
	}
	return gateway.Objects{
		Gateways:   pointersTo(gateways.Items),
		HTTPRoutes: pointersTo(http.Items),
		GRPCRoutes: pointersTo(grpc.Items),
		TLSRoutes:  pointersTo(tls.Items),
		TCPRoutes:  pointersTo(tcp.Items),
		UDPRoutes:  pointersTo(udp.Items),
	}, anyForbidden, nil
}

func pointersTo[T any](items []T) []*T {
	pointers := make([]*T, len(items))
	for i := range items {
		pointers[i] = &items[i]
	}
	return pointers
}
