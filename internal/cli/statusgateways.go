package cli

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/overview"
	"github.com/berth-lb/berth/internal/translate/gateway"
)

// ownerKey reads gateway/NAME, or else a claim's name. A claim in a namespace called gateway takes -n.
func (c *cluster) ownerKey(text string) (key types.NamespacedName, isGateway bool) {
	name, isGateway := strings.CutPrefix(text, "gateway/")
	return c.claimKey(name), isGateway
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
		Gateways: statusItems(gateways.Items), HTTPRoutes: statusItems(http.Items), GRPCRoutes: statusItems(grpc.Items),
		TLSRoutes: statusItems(tls.Items), TCPRoutes: statusItems(tcp.Items), UDPRoutes: statusItems(udp.Items),
	}, hidden, nil
}

func (n *statusNode) addGateway(g overview.Gateway, leadTo func(parent *statusNode, text, backend string)) {
	n.addFaults(g.Faults)
	for _, l := range g.Listeners {
		n.add(fmt.Sprintf("listener %s %s %d", l.Name, l.Protocol, l.Port)+statusDetail(" for ", l.Host)+statusDetail(", of ListenerSet ", l.ListenerSet), "", "")
	}
	for _, route := range g.Routes {
		node := n.add(route.Kind+" "+route.Namespace+"/"+route.Name, string(route.Health), route.Health)
		node.addFaults(route.Faults)
		for _, rule := range route.Rules {
			node.addRule(rule, leadTo)
		}
	}
}

func (n *statusNode) addRule(rule overview.Rule, leadTo func(parent *statusNode, text, backend string)) {
	if rule.Redirect {
		n.add(rule.Match, "redirects", overview.Healthy)
		return
	}
	if len(rule.Backends) == 0 {
		n.add(rule.Match, "no backend", overview.Down)
	}
	for _, share := range rule.Backends {
		text := rule.Match
		if len(rule.Backends) > 1 {
			text += fmt.Sprintf(", weight %d", share.Weight)
		}
		if share.Backend == "" {
			n.add(text, "invalid backend", overview.Down)
		} else {
			leadTo(n, text, share.Backend)
		}
	}
}
