package mirror

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// mention counts the names in an object that comes (+1) or goes (-1).
func (m *Mirror) mention(object client.Object, step int) {
	for _, name := range mentionedBy(object) {
		m.mentions[name] += step
		if m.mentions[name] == 0 {
			delete(m.mentions, name)
			continue
		}
		for _, tell := range m.onMention {
			tell(name)
		}
	}
}

// mentionedBy lists whatever may be the name of a Secret or ConfigMap. One too many does no harm,
// but a reference that is left out here finds nothing.
func mentionedBy(object client.Object) []string {
	var found names
	switch typed := object.(type) {
	case *networkingv1.Ingress:
		found.inAnnotations(typed.Annotations)
		for _, entry := range typed.Spec.TLS {
			found = append(found, entry.SecretName)
		}
	case *corev1.Service:
		found.inAnnotations(typed.Annotations)
	case *berthv1.LoadBalancerClaim:
		found.inSettings(&typed.Spec.Settings)
	case *berthv1.LoadBalancerClass:
		found.inSettings(&typed.Spec.Defaults)
	case *berthv1.LoadBalancer:
		found.inSettings(typed.Status.Settings)
	case *gatewayv1.Gateway:
		found.inGatewayTLS(typed.Spec.TLS)
		for _, listener := range typed.Spec.Listeners {
			found.inListenerTLS(listener.TLS)
		}
	case *gatewayv1.ListenerSet:
		for _, listener := range typed.Spec.Listeners {
			found.inListenerTLS(listener.TLS)
		}
	case *gatewayv1.BackendTLSPolicy:
		for _, ref := range typed.Spec.Validation.CACertificateRefs {
			found = append(found, string(ref.Name))
		}
	}
	return found
}

type names []string

// inAnnotations reads every value as NAME or NAMESPACE/NAME.
func (n *names) inAnnotations(annotations map[string]string) {
	for _, value := range annotations {
		*n = append(*n, strings.TrimSpace(value[strings.LastIndex(value, "/")+1:]))
	}
}

func (n *names) inSettings(settings *berthv1.Settings) {
	if settings == nil {
		return
	}
	n.inAnnotations(settings.AnnotationDefaults)
	if settings.DefaultCertificate != nil {
		*n = append(*n, settings.DefaultCertificate.SecretName)
	}
}

func (n *names) inListenerTLS(settings *gatewayv1.ListenerTLSConfig) {
	if settings == nil {
		return
	}
	for _, ref := range settings.CertificateRefs {
		*n = append(*n, string(ref.Name))
	}
}

func (n *names) inGatewayTLS(settings *gatewayv1.GatewayTLSConfig) {
	if settings == nil {
		return
	}
	if backend := settings.Backend; backend != nil && backend.ClientCertificateRef != nil {
		*n = append(*n, string(backend.ClientCertificateRef.Name))
	}
	if frontend := settings.Frontend; frontend != nil {
		n.inValidation(frontend.Default.Validation)
		for _, port := range frontend.PerPort {
			n.inValidation(port.TLS.Validation)
		}
	}
}

func (n *names) inValidation(validation *gatewayv1.FrontendTLSValidation) {
	if validation == nil {
		return
	}
	for _, ref := range validation.CACertificateRefs {
		*n = append(*n, string(ref.Name))
	}
}
