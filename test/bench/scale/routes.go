//go:build linux

package main

import (
	"context"
	"fmt"
	"net/netip"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// workers is how many requests are in flight while nothing is timed.
const workers = 16

// inParallel calls do for each index below count, several at a time. It stops at the first error.
func inParallel(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for i := 0; i < count && working.Err() == nil; i++ {
		group.Go(func() error { return do(working, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// route is an Ingress with its own host, Service and EndpointSlice.
type route struct {
	namespace, name, class string
	endpoint               netip.Addr
}

func (r *route) host() string { return r.name + ".bench.test" }

func (r *route) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.namespace, Name: r.name}
}

func (r *route) ingress() *networkingv1.Ingress {
	backend := &networkingv1.IngressServiceBackend{Name: r.name, Port: networkingv1.ServiceBackendPort{Number: 80}}
	paths := []networkingv1.HTTPIngressPath{
		{Path: "/", PathType: new(networkingv1.PathTypePrefix), Backend: networkingv1.IngressBackend{Service: backend}},
	}
	return &networkingv1.Ingress{ObjectMeta: r.meta(), Spec: networkingv1.IngressSpec{
		IngressClassName: new(r.class),
		Rules: []networkingv1.IngressRule{
			{Host: r.host(), IngressRuleValue: networkingv1.IngressRuleValue{HTTP: &networkingv1.HTTPIngressRuleValue{Paths: paths}}},
		},
	}}
}

// service is headless, so that kube-proxy has no rules to write.
func (r *route) service() *corev1.Service {
	return &corev1.Service{ObjectMeta: r.meta(), Spec: corev1.ServiceSpec{
		ClusterIP: corev1.ClusterIPNone,
		Ports:     []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromInt32(backendPort)}},
	}}
}

// slice has what Kubernetes would write for one ready pod, with the label that keeps it from kube-proxy.
func (r *route) slice() *discoveryv1.EndpointSlice {
	meta := r.meta()
	meta.Labels = map[string]string{
		discoveryv1.LabelServiceName: r.name,
		discoveryv1.LabelManagedBy:   "bench.test",
		corev1.IsHeadlessService:     "",
	}
	return &discoveryv1.EndpointSlice{
		ObjectMeta:  meta,
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(backendPort)), Protocol: new(corev1.ProtocolTCP)}},
		Endpoints: []discoveryv1.Endpoint{{
			Addresses:  []string{r.endpoint.String()},
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			NodeName:   new("node3"),
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: r.namespace, Name: r.name + "-" + r.endpoint.String(), UID: uuid.NewUUID()},
		}},
	}
}

// routeSet is the routes of one claim.
type routeSet struct {
	// claim is the claim whose IngressClass all the routes use. The routes are spread over namespaces.
	claim      client.ObjectKey
	namespaces []string
	routes     []*route
	// front is where clients connect.
	front netip.AddrPort
}

func (s *routeSet) class() string { return s.claim.Namespace + "." + s.claim.Name }

// routeFactory makes routes. It never uses a name or an endpoint twice, so no old answer can pass for a new one.
type routeFactory struct {
	api  client.Client
	used int
}

func (k *routeFactory) nextEndpoint() netip.Addr {
	k.used++
	return backendAddress(k.used)
}

// prepare creates the Services and EndpointSlices of new routes, but not their Ingresses.
func (k *routeFactory) prepare(ctx context.Context, s *routeSet, count int) ([]*route, error) {
	routes := make([]*route, count)
	for i := range routes {
		endpoint := k.nextEndpoint()
		routes[i] = &route{
			namespace: s.namespaces[k.used%len(s.namespaces)],
			name:      fmt.Sprint("app-", k.used),
			class:     s.class(),
			endpoint:  endpoint,
		}
	}
	return routes, inParallel(ctx, count, func(ctx context.Context, i int) error {
		return createAll(ctx, k.api, routes[i].service(), routes[i].slice())
	})
}

// grow adds routes until s has total routes.
func (k *routeFactory) grow(ctx context.Context, s *routeSet, total int) error {
	routes, err := k.prepare(ctx, s, total-len(s.routes))
	if err != nil {
		return err
	}
	s.routes = append(s.routes, routes...)
	return inParallel(ctx, len(routes), func(ctx context.Context, i int) error { return k.api.Create(ctx, routes[i].ingress()) })
}

func (k *routeFactory) remove(ctx context.Context, routes []*route) error {
	return inParallel(ctx, len(routes), func(ctx context.Context, i int) error {
		for _, object := range []client.Object{routes[i].ingress(), routes[i].slice(), routes[i].service()} {
			if err := k.api.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
		return nil
	})
}

func createAll(ctx context.Context, api client.Client, objects ...client.Object) error {
	for _, object := range objects {
		if err := api.Create(ctx, object); err != nil {
			return fmt.Errorf("create %T %s: %w", object, client.ObjectKeyFromObject(object), err)
		}
	}
	return nil
}

func namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}
