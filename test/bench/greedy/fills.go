package main

import (
	"fmt"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/control/translate/annotations"
)

// fill is one way to use up a namespace's limit. Each is the costliest for some part of the operator.
type fill struct {
	name string
	// tooMany is a number of units that is past the limit, and routes is how many routes a unit makes.
	tooMany, routes int
	// objects returns the fill's objects, attached to the claim in claimNamespace.
	// Every route differs from one version to the next.
	objects func(claimNamespace string, units, version int) []client.Object
}

func fills() []fill {
	return []fill{
		{name: "expressions", tooMany: 300, routes: 1, objects: expressions},
		{name: "ranges", tooMany: 300, routes: 1 + aliases, objects: ranges},
		{name: "paths", tooMany: 50, routes: pathsEach, objects: paths},
		{name: "httproutes", tooMany: 40, routes: hostnames * rules * matches, objects: httpRoutes},
		{name: "ingresses", tooMany: 9000, routes: 1, objects: ingresses},
	}
}

const (
	aliases                   = 64
	pathsEach                 = 500
	hostnames, rules, matches = 8, 16, 4
)

func newIngress(namespace, name, claimNamespace, host string, count int, path func(int) string) *networkingv1.Ingress {
	rule := &networkingv1.HTTPIngressRuleValue{}
	service := &networkingv1.IngressServiceBackend{Name: "app", Port: networkingv1.ServiceBackendPort{Number: 80}}
	for i := range count {
		rule.Paths = append(rule.Paths, networkingv1.HTTPIngressPath{
			Path: path(i), PathType: new(networkingv1.PathTypeImplementationSpecific), Backend: networkingv1.IngressBackend{Service: service},
		})
	}
	return &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: networkingv1.IngressSpec{
		IngressClassName: new(claimNamespace + ".web"),
		Rules:            []networkingv1.IngressRule{{Host: host, IngressRuleValue: networkingv1.IngressRuleValue{HTTP: rule}}},
	}}
}

// expressions is one Ingress whose paths each compile to almost the largest program.
func expressions(claimNamespace string, units, version int) []client.Object {
	ingress := newIngress(greedy, "expressions", claimNamespace, "greedy.test", units, func(i int) string {
		return fmt.Sprintf("/s%03d-%d/[a-z0-9]{1,900}", i, version%10)
	})
	ingress.Annotations = map[string]string{annotations.Prefix + "use-regex": "true"}
	return []client.Object{ingress}
}

// ranges is one Ingress with the most aliases and source ranges.
func ranges(claimNamespace string, units, version int) []client.Object {
	ingress := newIngress(greedy, "ranges", claimNamespace, "greedy.test", units, func(i int) string { return fmt.Sprintf("/%03d", i) })
	var names, networks []string
	for i := range aliases {
		names = append(names, fmt.Sprintf("alias%d.greedy.test", i))
	}
	for i := range 999 {
		networks = append(networks, fmt.Sprintf("10.%d.%d.0/24", i/256, i%256))
	}
	networks = append(networks, fmt.Sprintf("10.9.%d.0/24", version%10))
	ingress.Annotations = map[string]string{
		annotations.Prefix + "server-alias": strings.Join(names, ","), "berth.dev/source-ranges": strings.Join(networks, ","),
	}
	return []client.Object{ingress}
}

// paths returns Ingresses that share one host, so a change to any of them makes the operator translate them all again.
func paths(claimNamespace string, units, version int) (objects []client.Object) {
	for unit := range units {
		objects = append(objects, newIngress(greedy, fmt.Sprint("paths-", unit), claimNamespace, "greedy.test", pathsEach, func(i int) string {
			return fmt.Sprintf("/%02d/%03d/%d", unit, i, version%10)
		}))
	}
	return objects
}

// ingresses returns one Ingress for each route, which gives the most objects.
// The operator takes a minute or more to write their statuses.
func ingresses(claimNamespace string, units, version int) (objects []client.Object) {
	for unit := range units {
		name := fmt.Sprintf("site-%04d", unit)
		objects = append(objects, newIngress(greedy, name, claimNamespace, name+".greedy.test", 1, func(int) string {
			return fmt.Sprint("/", version%10)
		}))
	}
	return objects
}

// httpRoutes returns large HTTPRoutes. A change to any of them makes the operator translate them all again.
func httpRoutes(claimNamespace string, units, version int) (objects []client.Object) {
	backend := gatewayv1.BackendRef{BackendObjectReference: gatewayv1.BackendObjectReference{Name: "app", Port: new(gatewayv1.PortNumber(80))}}
	for unit := range units {
		route := &gatewayv1.HTTPRoute{ObjectMeta: metav1.ObjectMeta{Namespace: greedy, Name: fmt.Sprintf("route-%02d", unit)}}
		route.Spec.ParentRefs = []gatewayv1.ParentReference{{Namespace: new(gatewayv1.Namespace(claimNamespace)), Name: "front"}}
		for i := range hostnames {
			route.Spec.Hostnames = append(route.Spec.Hostnames, gatewayv1.Hostname(fmt.Sprintf("h%d.routes.test", i)))
		}
		for i := range rules {
			rule := gatewayv1.HTTPRouteRule{BackendRefs: []gatewayv1.HTTPBackendRef{{BackendRef: backend}}}
			for j := range matches {
				rule.Matches = append(rule.Matches, gatewayv1.HTTPRouteMatch{Path: &gatewayv1.HTTPPathMatch{
					Type: new(gatewayv1.PathMatchPathPrefix), Value: new(fmt.Sprintf("/%02d/%02d/%d/%d", unit, i, j, version%10)),
				}})
			}
			route.Spec.Rules = append(route.Spec.Rules, rule)
		}
		objects = append(objects, route)
	}
	return objects
}
