package ingress

import (
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/routing"
)

// This file adds what the claim itself asks for, apart from any Ingress: the backends of its TCP and UDP listeners, its
// default backend and its default certificate. b.target has the claim's settings.

// addListenerBackends gives the claim's TCP and UDP listeners their backends.
// A listener whose backend has a fault stays in the table with no backend, so that correcting the fault does not change the ports.
func (b *builder) addListenerBackends() {
	b.table.Listeners = slices.Clone(b.table.Listeners)
	for i, listener := range b.table.Listeners {
		service := b.target.ListenerBackends[listener.Name]
		if service == nil {
			continue
		}
		kind := streamTraffic(listener.Protocol == routing.UDP)
		resolved := b.resolveBackend(b.target.Claim.Namespace, networkingv1.IngressBackend{Service: service}, kind)
		b.report(nil, prependSubject("listener "+listener.Name, resolved.problems)...)
		if resolved.isUsable() {
			b.table.Listeners[i].Backend = resolved.name
			b.table.Backends[resolved.name] = resolved.backend
		}
	}
}

// httpsPort returns the port that redirects to HTTPS lead to. That is 443 if an HTTPS listener has it,
// and otherwise the first HTTPS listener's port. The result is 0 if there is no HTTPS listener.
func httpsPort(frontend routing.Frontend) uint16 {
	var port uint16
	for _, listener := range frontend.Listeners {
		if listener.Protocol == routing.HTTPS && (port == 0 || listener.Port == 443) {
			port = listener.Port
		}
	}
	return port
}

// addClaimCertificate makes the Secret in the claim's defaultCertificate the certificate for hosts that have no other.
func (b *builder) addClaimCertificate() {
	if b.target.DefaultCertificateSecret == "" {
		return
	}
	secret := types.NamespacedName{Namespace: b.target.Claim.Namespace, Name: b.target.DefaultCertificateSecret}
	pair := b.secrets.keyPair(secret)
	if pair.problem != nil && pair.problem.Reason == ReasonSecretNotFound {
		b.report(nil, fault.New(ReasonSecretNotFound,
			"defaultCertificate: TLS Secret %.253q does not exist in namespace %s, so the certificate that Berth issued is served",
			secret.Name, secret.Namespace).WithRemedy("create it with type kubernetes.io/tls, or correct secretName"))
		return
	}
	// A broken Secret still gets an entry, with no chain or key. Proxies then keep its last good certificate.
	if pair.problem != nil {
		b.report(nil, prependSubject("defaultCertificate", []*fault.Fault{pair.problem})...)
	}
	name := secret.String()
	b.table.DefaultCertificates = []string{name}
	// An Ingress may use the same Secret, so the entry keeps any hosts that it has.
	b.table.Certificates[name] = routing.Certificate{Hosts: b.table.Certificates[name].Hosts, Chain: pair.chain, Key: pair.key}
}

// addClaimDefaultBackend adds the route for the requests that no Ingress matches.
func (b *builder) addClaimDefaultBackend() {
	if b.target.DefaultBackend == nil {
		return
	}
	route := routing.Route{
		Path:   routing.PathMatch{Type: routing.PathFallback},
		Source: b.target.claimRef(),
		Owner:  b.target.Claim.Namespace,
	}
	path := networkingv1.HTTPIngressPath{Backend: networkingv1.IngressBackend{Service: b.target.DefaultBackend}}
	b.addRoute(nil, route, path, &options{})
}

// checkAnnotationDefaults reports a fault on the claim for each key of its annotationDefaults that cannot be used.
func (b *builder) checkAnnotationDefaults() {
	for key := range b.target.AnnotationDefaults {
		if err := annotations.CheckDefault(key); err != nil {
			b.report(nil, fault.New(ReasonUnknownAnnotation, "annotationDefaults key %.100q cannot be used: %w", key, err))
		}
	}
}
