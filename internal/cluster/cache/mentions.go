package cache

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// mention is something that an object says about which Secrets and ConfigMaps are needed.
type mention struct {
	scope           scope
	namespace, name string
}

type scope uint8

const (
	// exactly has a namespace and a name.
	exactly scope = iota

	// These have only a name. It is a default, which each of its users looks up in its own namespace.
	besideClaims
	besideIngresses
	// A claim's defaults reach other namespaces only if a class lets them.
	ifSharingIsAllowed
	ifSharingIsDefault

	// These have only a namespace.
	hasClaim
	hasIngress

	// These have neither.
	sharingIsAllowed
	sharingIsDefault
)

// count takes the mentions of an object that comes (+1) or goes (-1).
func (m *Cache) count(object client.Object, step int) {
	for _, each := range mentionedBy(object) {
		m.mentions[each] += step
		switch count := m.mentions[each]; {
		case count == 0:
			delete(m.mentions, each)
			delete(m.defaults, each)
		case count == 1 && step > 0:
			m.announce(each)
		}
	}
}

// announce tells the stores what a new mention may have made wanted.
func (m *Cache) announce(news mention) {
	if news.name != "" && news.scope != exactly {
		m.defaults[news] = true
	}
	for _, tell := range m.onMention {
		if news.name != "" {
			tell(news.namespace, news.name)
			continue
		}
		for each := range m.defaults {
			tell(news.namespace, each.name)
		}
	}
}

// wants says that something may look the object up.
func (m *Cache) wants(key types.NamespacedName) bool {
	said := func(scope scope, namespace, name string) bool { return m.mentions[mention{scope, namespace, name}] > 0 }
	if said(exactly, key.Namespace, key.Name) || said(besideClaims, "", key.Name) && said(hasClaim, key.Namespace, "") {
		return true
	}
	return said(hasIngress, key.Namespace, "") && (said(besideIngresses, "", key.Name) ||
		said(ifSharingIsAllowed, "", key.Name) && said(sharingIsAllowed, "", "") ||
		said(ifSharingIsDefault, "", key.Name) && said(sharingIsDefault, "", ""))
}

// mentionedBy lists whatever may refer to a Secret or ConfigMap. One too many costs a request,
// but a reference that is left out here finds nothing.
func mentionedBy(object client.Object) []mention {
	found := references{own: object.GetNamespace()}
	switch typed := object.(type) {
	case *networkingv1.Ingress:
		found.note(hasIngress)
		found.inAnnotations(typed.Annotations, exactly)
		for _, entry := range typed.Spec.TLS {
			found.add(exactly, "", entry.SecretName)
		}
	case *corev1.Service:
		found.inAnnotations(typed.Annotations, exactly)
	case *berthv1.LoadBalancerClaim:
		found.inClaim(&typed.Spec.Settings)
		found.add(exactly, "", strings.TrimSpace(typed.Annotations[berthv1.AnnotationAuthURLCASecret]))
		found.add(exactly, "", strings.TrimSpace(typed.Annotations[berthv1.AnnotationMirrorCASecret]))
	case *berthv1.LoadBalancerClass:
		found.inClass(&typed.Spec)
	case *berthv1.LoadBalancer:
		found.inLoadBalancer(typed)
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
			found.inReference(nil, ref.Name)
		}
	}
	return found.all
}

// references gathers the mentions of one object, whose namespace is own.
type references struct {
	own string
	all []mention
}

func (r *references) note(fact scope) {
	r.all = append(r.all, mention{scope: fact, namespace: r.own})
}

// add heeds the scope only for a name that comes with no namespace.
func (r *references) add(scope scope, namespace, name string) {
	switch {
	case name == "":
	case namespace == "" && scope != exactly:
		r.all = append(r.all, mention{scope: scope, name: name})
	case cmp.Or(namespace, r.own) != "":
		r.all = append(r.all, mention{exactly, cmp.Or(namespace, r.own), name})
	}
}

// inAnnotations reads every value as NAME or NAMESPACE/NAME.
func (r *references) inAnnotations(annotations map[string]string, scope scope) {
	for _, value := range annotations {
		namespace, name, both := strings.Cut(strings.TrimSpace(value), "/")
		if !both {
			namespace, name = "", namespace
		}
		r.add(scope, namespace, name)
	}
}

func (r *references) inSettings(settings *berthv1.Settings, certificate, annotations scope) {
	r.inAnnotations(settings.AnnotationDefaults, annotations)
	if settings.DefaultCertificate != nil {
		r.add(certificate, "", settings.DefaultCertificate.SecretName)
	}
}

func (r *references) inClaim(settings *berthv1.Settings) {
	r.note(hasClaim)
	r.inSettings(settings, exactly, exactly)
	shared := ifSharingIsDefault
	if settings.IngressNamespaces != nil {
		shared = ifSharingIsAllowed
	}
	r.inAnnotations(settings.AnnotationDefaults, shared)
}

func (r *references) inClass(class *berthv1.LoadBalancerClassSpec) {
	r.inSettings(&class.Defaults, besideClaims, besideIngresses)
	if class.AllowSharing {
		r.note(sharingIsAllowed)
		if class.Defaults.IngressNamespaces != nil {
			r.note(sharingIsDefault)
		}
	}
}

// inLoadBalancer reads the settings that stay in force while a claim's edit is refused.
func (r *references) inLoadBalancer(balancer *berthv1.LoadBalancer) {
	settings := balancer.Status.Settings
	if settings == nil {
		return
	}
	r.own, _, _ = strings.Cut(balancer.Status.Owner, "/")
	if owner := balancer.Spec.ClaimRef; owner != nil {
		r.own = owner.Namespace
	}
	r.inSettings(settings, exactly, exactly)
	if settings.IngressNamespaces != nil {
		r.inAnnotations(settings.AnnotationDefaults, ifSharingIsAllowed)
	}
}

func (r *references) inReference(namespace *gatewayv1.Namespace, name gatewayv1.ObjectName) {
	r.add(exactly, string(ptr.Deref(namespace, "")), string(name))
}

func (r *references) inListenerTLS(settings *gatewayv1.ListenerTLSConfig) {
	if settings == nil {
		return
	}
	for _, ref := range settings.CertificateRefs {
		r.inReference(ref.Namespace, ref.Name)
	}
}

func (r *references) inGatewayTLS(settings *gatewayv1.GatewayTLSConfig) {
	if settings == nil {
		return
	}
	if backend := settings.Backend; backend != nil && backend.ClientCertificateRef != nil {
		r.inReference(backend.ClientCertificateRef.Namespace, backend.ClientCertificateRef.Name)
	}
	if frontend := settings.Frontend; frontend != nil {
		r.inValidation(frontend.Default.Validation)
		for _, port := range frontend.PerPort {
			r.inValidation(port.TLS.Validation)
		}
	}
}

func (r *references) inValidation(validation *gatewayv1.FrontendTLSValidation) {
	if validation == nil {
		return
	}
	for _, ref := range validation.CACertificateRefs {
		r.inReference(ref.Namespace, ref.Name)
	}
}
