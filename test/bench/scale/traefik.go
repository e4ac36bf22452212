//go:build linux

package main

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	traefikName     = "traefik"
	traefikPort     = 8000
	traefikNodePort = 30080
)

func traefikPods() podSet { return podSet{traefikName, client.MatchingLabels{"app": traefikName}} }

func traefikArguments(who contender) []string {
	arguments := []string{
		fmt.Sprint("--entrypoints.web.address=:", traefikPort), "--providers.kubernetesingress", "--global.checknewversion=false",
	}
	if who == unthrottled {
		arguments = append(arguments, "--providers.providersthrottleduration=0s")
	}
	return arguments
}

func traefikClass(name string) *networkingv1.IngressClass {
	return &networkingv1.IngressClass{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       networkingv1.IngressClassSpec{Controller: "traefik.io/ingress-controller"},
	}
}

// traefikInstall returns Traefik's objects except for its Deployment.
// As with a claim's address, kube-proxy sends a client to a pod on the same node.
func traefikInstall() []client.Object {
	own, global := metav1.ObjectMeta{Namespace: traefikName, Name: traefikName}, metav1.ObjectMeta{Name: traefikName}
	reads := func(group string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"get", "list", "watch"}}
	}
	return []client.Object{
		namespace(traefikName),
		&corev1.ServiceAccount{ObjectMeta: own},
		&rbacv1.ClusterRole{ObjectMeta: global, Rules: []rbacv1.PolicyRule{
			reads("", "services", "secrets", "nodes"), reads("discovery.k8s.io", "endpointslices"),
			reads("networking.k8s.io", "ingresses", "ingressclasses"),
		}},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: global,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: traefikName},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: traefikName, Name: traefikName}},
		},
		&corev1.Service{ObjectMeta: own, Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeNodePort, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal, Selector: traefikPods().labels,
			Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(traefikPort), NodePort: traefikNodePort}},
		}},
	}
}

func traefikDeployment(who contender) *appsv1.Deployment {
	return deployment(traefikName, traefikName, 1, corev1.PodSpec{
		NodeName:           "node1",
		ServiceAccountName: traefikName,
		Containers: []corev1.Container{
			{Name: traefikName, Image: "traefik:v3.7", Args: traefikArguments(who), Resources: proxyRequests()},
		},
	})
}

// deployment returns a Deployment whose pods have the label app=NAME and stop within a second.
func deployment(namespace, name string, replicas int32, spec corev1.PodSpec) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	spec.TerminationGracePeriodSeconds = new(int64(1))
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas,
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
	}}
}

// timeTraefik measures both Traefik configurations on the Ingresses of s, by pointing their IngressClass at Traefik.
// No operator may be running.
func (b *bench) timeTraefik(ctx context.Context, s *routeSet, got turns) error {
	if err := b.Delete(ctx, traefikClass(s.class())); client.IgnoreNotFound(err) != nil {
		return err
	}
	class, viaTraefik := traefikClass(s.class()), *s
	viaTraefik.front = nodePort(traefikNodePort)
	if err := createAll(ctx, b, class); err != nil {
		return err
	}
	for _, who := range []contender{traefik, unthrottled} {
		if err := b.timeOneTraefik(ctx, who, &viaTraefik, got); err != nil {
			return fmt.Errorf("%s: %w", who, err)
		}
	}
	return b.Delete(ctx, class)
}

func (b *bench) timeOneTraefik(ctx context.Context, who contender, s *routeSet, got turns) error {
	running := traefikDeployment(who)
	if err := createAll(ctx, b, running); err != nil {
		return err
	}
	if err := b.awaitPods(ctx, traefikPods(), 1); err != nil {
		return err
	}
	if err := s.awaitRoutes(ctx); err != nil {
		return err
	}
	if err := b.takeTurn(ctx, who, s, traefikPods(), got); err != nil {
		return err
	}
	if err := b.Delete(ctx, running); err != nil {
		return err
	}
	return b.awaitPods(ctx, traefikPods(), 0)
}
