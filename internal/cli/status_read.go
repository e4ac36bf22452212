package cli

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/inspect/scope"
)

// readOverview reads what `berth status` and the dashboard show. A user who may read the whole cluster gets all of
// it. Any other user gets only the given namespace, where "" means every namespace.
//
// guestOf has the other namespaces' load balancers that serve the namespace, with only its routes.
func readOverview(ctx context.Context, c *cluster, namespace string) (view overview.Overview, guestOf []overview.LoadBalancer, err error) {
	api, err := c.client(0)
	if err != nil {
		return view, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	isAdmin, err := c.mayReadCluster(ctx, api)
	if err != nil {
		return view, nil, err
	}
	if isAdmin {
		view, guestOf, err = readAdminOverview(ctx, c, api, namespace)
		if !apierrors.IsForbidden(err) {
			return view, guestOf, err
		}
	}

	teamErr := errors.New("only an admin can read the traffic of every namespace; name one with -n")
	if namespace != "" {
		view, teamErr = c.readTeamOverview(ctx, namespace)
		if teamErr == nil {
			return view, ofOtherNamespaces(view, namespace), nil
		}
	}
	view, err = readTenantOverview(ctx, c, api, namespace)
	view.TrafficUnread = teamErr.Error()
	return view, nil, err
}

func readAdminOverview(
	ctx context.Context, c *cluster, api client.Reader, namespace string,
) (view overview.Overview, guestOf []overview.LoadBalancer, err error) {
	read, err := c.resolve(ctx)
	if err != nil {
		return view, nil, err
	}
	traffic, whyUnread := c.readTraffic(ctx, read)
	live := overview.Live{Now: time.Now(), Traffic: traffic}
	view = overview.Build(read.Snapshot, read.Resolution, live)
	view.TrafficUnread = whyUnread
	// A Gateway is called classless if its GatewayClass does not exist. But the snapshot also has no GatewayClasses if
	// the user may not list them. In that case nothing is known, and no Gateway is called classless.
	mayLackClasses := len(view.ClasslessGateways) > 0 && len(read.GatewayAPI.Classes) == 0
	if mayLackClasses && api.List(ctx, &gatewayv1.GatewayClassList{}, client.Limit(1)) != nil {
		view.ClasslessGateways = []overview.ClasslessGateway{}
	}

	if namespace != "" {
		own := scope.Of(read.Snapshot, read.Resolution, namespace)
		guestOf = ofOtherNamespaces(overview.Build(own.Objects, own.Resolved, live), namespace)
	}
	return view, guestOf, nil
}

func ofOtherNamespaces(view overview.Overview, namespace string) []overview.LoadBalancer {
	return slices.DeleteFunc(slices.Clone(view.LoadBalancers), func(b overview.LoadBalancer) bool { return b.Namespace == namespace })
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
			const remedy = "use -n to name a namespace in which you have the role view, and do not name another team's claim"
			return overview.Overview{}, c.withRemedy(err, remedy)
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
	view.UnseenRoutes = countUnseenRoutes(view, ingresses.Items, gateways)
	if anyForbidden {
		view.NotShown = append(view.NotShown, "Gateways or routes that you may not list")
	}
	return view, nil
}

// countUnseenRoutes counts the Ingresses and routes that some controller serves, but that the overview does not show.
// On a shared claim, a tenant cannot tell by itself whether that controller is Berth.
func countUnseenRoutes(view overview.Overview, ingresses []networkingv1.Ingress, gateways gateway.Objects) (unseen int) {
	shown := view.RouteObjects()
	for i, each := range ingresses {
		if len(each.Status.LoadBalancer.Ingress) > 0 && !shown[objectref.Of(objectref.Ingress, &ingresses[i])] {
			unseen++
		}
	}
	for _, routes := range gateway.StoredRoutes(gateways) {
		for _, route := range routes {
			if len(route.Conditions) > 0 && !shown[route.Object] {
				shown[route.Object] = true
				unseen++
			}
		}
	}
	return unseen
}

// readOwnGateways lists the namespace's Gateways and routes. It skips a kind that is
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
