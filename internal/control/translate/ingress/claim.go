package ingress

import (
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/routing"
)

// addListenerBackends keeps a listener whose backend is at fault, so that mending it changes no port.
func (b *builder) addListenerBackends() {
	b.table.Listeners = slices.Clone(b.table.Listeners)
	for i, listener := range b.table.Listeners {
		service := b.target.ListenerBackends[listener.Name]
		if service == nil {
			continue
		}
		carried := streams(listener.Protocol == routing.UDP)
		resolved := b.resolve(b.target.Claim.Namespace, networkingv1.IngressBackend{Service: service}, carried)
		b.report(nil, about("listener "+listener.Name, resolved.problems)...)
		if resolved.name != "" {
			b.table.Listeners[i].Backend, b.table.Backends[resolved.name] = resolved.name, resolved.backend
		}
	}
}

// httpsPort is 443 if an HTTPS listener has it, else the port of the first, else 0.
func httpsPort(frontend routing.Frontend) uint16 {
	var port uint16
	for _, listener := range frontend.Listeners {
		if listener.Protocol == routing.HTTPS && (port == 0 || listener.Port == 443) {
			port = listener.Port
		}
	}
	return port
}

// addClaimCertificate serves the claim's own Secret where no Ingress's fits.
func (b *builder) addClaimCertificate() {
	if b.target.DefaultCertificateSecret == "" {
		return
	}
	secret := types.NamespacedName{Namespace: b.target.Claim.Namespace, Name: b.target.DefaultCertificateSecret}
	pair := b.secrets.pair(secret)
	if pair.problem != nil && pair.problem.Reason == ReasonSecretNotFound {
		b.report(nil, fault.New(ReasonSecretNotFound, "defaultCertificate: TLS Secret %.253q does not exist in namespace %s, so the certificate that Berth "+
			"issued is served", secret.Name, secret.Namespace).WithRemedy("create it with type kubernetes.io/tls, or correct secretName"))
		return
	}
	if pair.problem != nil {
		b.report(nil, about("defaultCertificate", []*fault.Fault{pair.problem})...)
	}
	name := secret.String()
	b.table.DefaultCertificates = []string{name}
	b.table.Certificates[name] = routing.Certificate{Hosts: b.table.Certificates[name].Hosts, Chain: pair.chain, Key: pair.key}
}

func (b *builder) addClaimDefault() {
	if b.target.DefaultBackend == nil {
		return
	}
	b.addRoute(nil, routing.Route{
		Path:   routing.PathMatch{Type: routing.PathFallback},
		Source: b.target.source(),
		Owner:  b.target.Claim.Namespace,
	}, networkingv1.HTTPIngressPath{Backend: networkingv1.IngressBackend{Service: b.target.DefaultBackend}}, &options{})
}

func (b *builder) checkAnnotationDefaults() {
	for key := range b.target.AnnotationDefaults {
		if !annotations.TakesDefault(key) {
			b.report(nil, fault.New(ReasonUnknownAnnotation, "annotationDefaults has the key %.100q, which takes no default", key).
				WithRemedy("write an annotation's name with no prefix, such as proxy-body-size"))
		}
	}
}
