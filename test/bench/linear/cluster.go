package main

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// fill gives each claim a namespace, a Service with one endpoint, and its Ingresses.
func fill(ctx context.Context, api client.Client, o options, claims int) error {
	pool := &berthv1.AddressPool{
		ObjectMeta: metav1.ObjectMeta{Name: "lan"},
		Spec:       berthv1.AddressPoolSpec{Addresses: []string{"198.18.0.0/16"}},
	}
	if err := api.Create(ctx, pool); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i := range claims {
		group.Go(func() error {
			for _, object := range team(teamName(i), o) {
				if err := api.Create(ctx, object); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func teamName(i int) string { return fmt.Sprint("team-", i) }

func team(namespace string, o options) []client.Object {
	objects := []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}},
		&berthv1.LoadBalancerClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web"}},
		&corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "app"},
			Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
		},
		&discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Namespace: namespace, Name: "app", Labels: map[string]string{discoveryv1.LabelServiceName: "app"}},
			AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: new(int32(80))}},
			Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.1"}}},
		},
	}
	for i := range o.routes / o.paths {
		objects = append(objects, newIngress(namespace, fmt.Sprint("site-", i), o.paths))
	}
	return objects
}

func newIngress(namespace, name string, paths int) *networkingv1.Ingress {
	rule := &networkingv1.HTTPIngressRuleValue{}
	for i := range paths {
		rule.Paths = append(rule.Paths, networkingv1.HTTPIngressPath{
			Path: fmt.Sprint("/", i), PathType: new(networkingv1.PathTypePrefix),
			Backend: networkingv1.IngressBackend{
				Service: &networkingv1.IngressServiceBackend{Name: "app", Port: networkingv1.ServiceBackendPort{Number: 80}},
			},
		})
	}
	return &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: networkingv1.IngressSpec{
		IngressClassName: new(namespace + ".web"),
		Rules: []networkingv1.IngressRule{
			{Host: name + "." + namespace + ".test", IngressRuleValue: networkingv1.IngressRuleValue{HTTP: rule}},
		},
	}}
}
