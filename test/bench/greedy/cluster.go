package main

import (
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/test/bench/controlplane"
)

// The two teams' namespaces.
const greedy, neighbour = "greedy", "neighbour"

// setUp gives each team a claim, a Gateway on that claim and a Service, and the neighbour an Ingress.
func setUp(ctx context.Context, api client.Client) error {
	objects := []client.Object{
		&berthv1.AddressPool{ObjectMeta: metav1.ObjectMeta{Name: "lan"}, Spec: berthv1.AddressPoolSpec{Addresses: []string{"198.18.0.0/24"}}},
		&berthv1.LoadBalancerClass{ObjectMeta: metav1.ObjectMeta{Name: "shared"}, Spec: berthv1.LoadBalancerClassSpec{AllowSharing: true}},
		&gatewayv1.GatewayClass{ObjectMeta: metav1.ObjectMeta{Name: "bench"}, Spec: gatewayv1.GatewayClassSpec{
			ControllerName: berthv1.GatewayController,
		}},
	}
	for _, team := range []string{greedy, neighbour} {
		named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: team, Name: name} }
		everyone := &gatewayv1.AllowedRoutes{Namespaces: &gatewayv1.RouteNamespaces{From: new(gatewayv1.NamespacesFromAll)}}
		onClaim := &gatewayv1.LocalParametersReference{Group: berthv1.Group, Kind: berthv1.KindLoadBalancerClaim, Name: "web"}
		objects = append(objects,
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: team}},
			&berthv1.LoadBalancerClaim{ObjectMeta: named("web"), Spec: berthv1.LoadBalancerClaimSpec{
				ClassName: "shared", Settings: berthv1.Settings{IngressNamespaces: &metav1.LabelSelector{}},
			}},
			&gatewayv1.Gateway{ObjectMeta: named("front"), Spec: gatewayv1.GatewaySpec{
				GatewayClassName: "bench", Infrastructure: &gatewayv1.GatewayInfrastructure{ParametersRef: onClaim},
				Listeners: []gatewayv1.Listener{{Name: "http", Protocol: gatewayv1.HTTPProtocolType, Port: 80, AllowedRoutes: everyone}},
			}},
			&corev1.Service{ObjectMeta: named("app"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}},
			sliceOf(team, 0))
	}
	objects = append(objects, newIngress(neighbour, "app", neighbour, "neighbour.test", 1, func(int) string { return "/" }))
	for _, object := range objects {
		if err := api.Create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// endpointOf returns a team's endpoint address for one version.
// Addresses repeat only after 250 versions, and nothing connects to them.
func endpointOf(team string, version int) string {
	if team == greedy {
		return fmt.Sprint("203.0.113.", 1+version%250)
	}
	return fmt.Sprint("198.51.100.", 1+version%250)
}

func sliceOf(team string, version int) *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: team, Name: "app", Labels: map[string]string{discoveryv1.LabelServiceName: "app"}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: new(int32(80))}},
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{endpointOf(team, version)}}},
	}
}

func await(ctx context.Context, what string, done func() (bool, error)) error {
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, 3*time.Minute, true, func(context.Context) (bool, error) { return done() })
	if err != nil {
		return fmt.Errorf("wait for %s: %w", what, err)
	}
	return nil
}

// proxy follows the feed as a claim's proxy does, and serves nothing.
type proxy struct {
	*feed.Receiver
	edition atomic.Pointer[feed.Edition]
	changed feed.Signal
}

// newProxy records a pod for a team's claim, and takes that pod's token.
func newProxy(ctx context.Context, api client.Client, team string) (*proxy, error) {
	var claim berthv1.LoadBalancerClaim
	var published corev1.ConfigMap
	if err := await(ctx, "the claim of "+team, func() (bool, error) {
		if err := api.Get(ctx, client.ObjectKey{Namespace: team, Name: "web"}, &claim); err != nil {
			return false, err
		}
		err := api.Get(ctx, client.ObjectKey{Namespace: controlplane.Namespace, Name: children.FeedName}, &published)
		return claim.Status.LoadBalancerName != "" && published.Data[mount.CAFile] != "", client.IgnoreNotFound(err)
	}); err != nil {
		return nil, err
	}
	labels := map[string]string{berthv1.LabelLoadBalancer: plan.ChildName(claim.Status.LoadBalancerName)}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: controlplane.Namespace, Name: team, Labels: labels},
		Spec: corev1.PodSpec{
			NodeName: "node1", ServiceAccountName: children.ServiceAccount, Containers: []corev1.Container{{Name: "proxy", Image: "none"}},
		},
	}
	if err := api.Create(ctx, pod); err != nil {
		return nil, err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences:      []string{mount.Audience},
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: controlplane.Namespace, Name: children.ServiceAccount}}
	if err := api.SubResource("token").Create(ctx, account, request); err != nil {
		return nil, err
	}
	source := feed.Source{Address: fmt.Sprint("127.0.0.1:", feed.Port), CA: x509.NewCertPool(), Token: []byte(request.Status.Token)}
	source.CA.AppendCertsFromPEM([]byte(published.Data[mount.CAFile]))
	p := &proxy{changed: feed.NewSignal()}
	p.edition.Store(&feed.Edition{})
	p.Receiver = feed.NewReceiver(feed.ReceiverOptions{
		Logger: slog.New(slog.DiscardHandler),
		Source: func() (feed.Source, error) { return source, nil },
		Apply: func(edition *feed.Edition) error {
			p.edition.Store(edition)
			p.changed.Raise()
			return nil
		},
	})
	return p, nil
}

// routesOf counts a team's routes that have a backend.
func (p *proxy) routesOf(team string) (count int, _ error) {
	table, err := feed.DecodeTable(p.edition.Load())
	if err != nil {
		return 0, err
	}
	for _, route := range table.Routes {
		if route.Owner == team && !route.IsClosed() {
			count++
		}
	}
	return count, nil
}

// awaitEndpoint returns when the neighbour's backend has the endpoint.
func (p *proxy) awaitEndpoint(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		backend, err := p.edition.Load().Backend(neighbour + "/app:80")
		if err != nil {
			return err
		}
		if backend != nil && len(backend.Endpoints) == 1 && backend.Endpoints[0].Address.Addr().String() == address {
			return nil
		}
		select {
		case <-p.changed:
		case <-ctx.Done():
			return fmt.Errorf("the neighbour's proxy never got endpoint %s: %w", address, context.Cause(ctx))
		}
	}
}
