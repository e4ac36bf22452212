package cache

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func TestEveryKindOfReferenceIsFetchedWhereItResolves(t *testing.T) {
	own := metav1.ObjectMeta{Namespace: "own"}
	annotated := func(object client.Object, value string) client.Object {
		object.SetNamespace("own")
		object.SetAnnotations(map[string]string{"any": value})
		return object
	}
	certificate := berthv1.Settings{DefaultCertificate: &berthv1.CertificateRef{SecretName: "it"}}
	defaults := berthv1.Settings{AnnotationDefaults: map[string]string{"auth-secret": "it"}}
	everyone := berthv1.Settings{IngressNamespaces: &metav1.LabelSelector{}}
	shared := berthv1.Settings{AnnotationDefaults: defaults.AnnotationDefaults, IngressNamespaces: everyone.IngressNamespaces}
	claim := func(settings berthv1.Settings) client.Object {
		return &berthv1.LoadBalancerClaim{ObjectMeta: own, Spec: berthv1.LoadBalancerClaimSpec{Settings: settings}}
	}
	class := func(sharing bool, settings berthv1.Settings) client.Object {
		return &berthv1.LoadBalancerClass{Spec: berthv1.LoadBalancerClassSpec{AllowSharing: sharing, Defaults: settings}}
	}
	balancer := func(settings berthv1.Settings) client.Object {
		return &berthv1.LoadBalancer{
			Spec:   berthv1.LoadBalancerSpec{ClaimRef: &berthv1.ClaimRef{Namespace: "own"}},
			Status: berthv1.LoadBalancerStatus{Settings: &settings},
		}
	}
	other := new(gatewayv1.Namespace("other"))
	listener := &gatewayv1.ListenerTLSConfig{CertificateRefs: []gatewayv1.SecretObjectReference{{Name: "it"}, {Namespace: other, Name: "it"}}}
	clients := gatewayv1.TLSConfig{
		Validation: &gatewayv1.FrontendTLSValidation{CACertificateRefs: []gatewayv1.ObjectReference{{Namespace: other, Name: "it"}}},
	}
	gateway := func(settings gatewayv1.GatewayTLSConfig) client.Object {
		return &gatewayv1.Gateway{ObjectMeta: own, Spec: gatewayv1.GatewaySpec{TLS: &settings}}
	}
	// Four namespaces have a Secret named "it". check takes the namespaces from which the objects must cause that Secret to be fetched.
	// The namespace "routes" always has an Ingress, and the namespace "claims" always has a claim.
	check := func(want []string, objects ...client.Object) {
		t.Helper()
		objects = append(objects, ingressWithTLS("routes", ""), &berthv1.LoadBalancerClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "claims"}})
		// The objects are rotated so that each is added last once, because the result must not depend on their order.
		for turn := range objects {
			c, secrets, _ := onDemandSecrets()
			for _, namespace := range []string{"own", "other", "routes", "claims"} {
				must(t, secrets.Add(secretIn(namespace, "it")))
			}
			for _, each := range slices.Concat(objects[turn:], objects[:turn]) {
				c.countReferences(each, +1)
			}
			var got []string
			for key := range secrets.pending {
				got = append(got, key.Namespace)
			}
			slices.Sort(got)
			if !slices.Equal(got, want) {
				t.Errorf("in turn %d it fetches from %q, want %q", turn, got, want)
			}
			for _, each := range objects {
				c.countReferences(each, -1)
			}
			if len(c.referenceCounts)+len(c.defaultNames) != 0 {
				t.Errorf("%v and %v are left", c.referenceCounts, c.defaultNames)
			}
		}
	}
	check([]string{"own"}, annotated(ingressWithTLS("", ""), " it "))
	check([]string{"other"}, annotated(ingressWithTLS("", ""), "other/it"))
	check([]string{"own"}, annotated(&corev1.Service{}, "it"))
	check([]string{"own"}, annotated(&corev1.Service{}, "/it"))
	check([]string{"own"}, claim(certificate))
	check([]string{"own"}, claim(defaults), class(true, berthv1.Settings{}))
	check([]string{"own"}, claim(shared), class(false, berthv1.Settings{}))
	check([]string{"own", "routes"}, claim(shared), class(true, berthv1.Settings{}))
	check([]string{"own", "routes"}, claim(defaults), class(true, everyone))
	check([]string{"claims"}, class(false, certificate))
	check([]string{"routes"}, class(false, defaults))
	check([]string{"own"}, balancer(certificate))
	check([]string{"own"}, balancer(defaults), class(true, everyone))
	check([]string{"own", "routes"}, balancer(shared), class(true, berthv1.Settings{}))
	check([]string{"other", "own"}, &gatewayv1.Gateway{
		ObjectMeta: own,
		Spec:       gatewayv1.GatewaySpec{Listeners: []gatewayv1.Listener{{TLS: listener}}},
	})
	check([]string{"other", "own"}, &gatewayv1.ListenerSet{
		ObjectMeta: own,
		Spec:       gatewayv1.ListenerSetSpec{Listeners: []gatewayv1.ListenerEntry{{TLS: listener}}},
	})
	check([]string{"other"}, gateway(gatewayv1.GatewayTLSConfig{
		Backend: &gatewayv1.GatewayBackendTLS{ClientCertificateRef: &listener.CertificateRefs[1]},
	}))
	check([]string{"other"}, gateway(gatewayv1.GatewayTLSConfig{Frontend: &gatewayv1.FrontendTLSConfig{Default: clients}}))
	check([]string{"other"}, gateway(gatewayv1.GatewayTLSConfig{
		Frontend: &gatewayv1.FrontendTLSConfig{PerPort: []gatewayv1.TLSPortConfig{{TLS: clients}}},
	}))
	check([]string{"own"}, &gatewayv1.BackendTLSPolicy{ObjectMeta: own, Spec: gatewayv1.BackendTLSPolicySpec{
		Validation: gatewayv1.BackendTLSPolicyValidation{CACertificateRefs: []gatewayv1.LocalObjectReference{{Name: "it"}}},
	}})
}
