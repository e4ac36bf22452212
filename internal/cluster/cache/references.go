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

// The cache keeps the data of a Secret or ConfigMap only while some other object may refer to it. This file finds and
// counts those references.

// reference is one thing that an object tells the cache about which Secrets and ConfigMaps are needed. There are three
// sorts:
//
//   - An exact reference names one object by namespace and name.
//   - A default, in a class or a shared claim, has only a name and applies in many namespaces.
//   - A fact, such as "this namespace has an Ingress", decides in which namespaces a default applies.
//
// isReferenced combines the three. A reference does not record whether it means a Secret or a ConfigMap, so both are
// kept.
type reference struct {
	refType         referenceType
	namespace, name string
}

// referenceType says what a reference means, and which of its other fields are set.
type referenceType uint8

const (
	// exactName refers to the object with this namespace and name.
	exactName referenceType = iota

	// The next four are defaults, and have only a name.

	// defaultForClaims is a class's default certificate. It applies in every namespace that has a claim.
	defaultForClaims
	// defaultForIngresses is a class's default annotation. It applies in every namespace that has an Ingress.
	defaultForIngresses
	// ifSharingIsAllowed is a default annotation of a claim that asks to be shared.
	// It applies in every namespace that has an Ingress, if some class allows sharing.
	ifSharingIsAllowed
	// ifSharingIsDefault is a default annotation of a claim that does not ask to be shared.
	// It applies in every namespace that has an Ingress, if some class shares its claims by default.
	ifSharingIsDefault

	// The next two are facts about a namespace, and have no name.
	hasClaim
	hasIngress

	// The last two are facts about some class, and have neither a namespace nor a name.
	sharingIsAllowed
	sharingIsDefault
)

// countReferences updates the counts of an object's references. step is +1 when the object is added, and -1 when it is removed.
// The caller must hold the lock.
func (c *Cache) countReferences(object client.Object, step int) {
	for _, each := range referencesOf(object) {
		c.referenceCounts[each] += step
		switch count := c.referenceCounts[each]; {
		case count == 0:
			delete(c.referenceCounts, each)
			delete(c.defaultNames, each)
		case count == 1 && step > 0:
			c.notifyNewReference(each)
		}
	}
}

// notifyNewReference tells the on-demand stores which objects a new reference may have made necessary.
func (c *Cache) notifyNewReference(added reference) {
	if added.name != "" && added.refType != exactName {
		c.defaultNames[added] = true
	}
	for _, notify := range c.onReference {
		if added.name != "" {
			notify(added.namespace, added.name)
			continue
		}
		// The reference is a fact, such as a namespace's first Ingress. Any known default may now apply in more namespaces.
		for each := range c.defaultNames {
			notify(added.namespace, each.name)
		}
	}
}

// isReferenced reports whether some cached object may need the Secret or ConfigMap with this key. The caller must hold the lock.
func (c *Cache) isReferenced(key types.NamespacedName) bool {
	exists := func(refType referenceType, namespace, name string) bool {
		return c.referenceCounts[reference{refType, namespace, name}] > 0
	}
	switch {
	case exists(exactName, key.Namespace, key.Name):
		return true
	case exists(defaultForClaims, "", key.Name) && exists(hasClaim, key.Namespace, ""):
		return true
	case !exists(hasIngress, key.Namespace, ""):
		return false // The remaining defaults apply only in a namespace that has an Ingress.
	case exists(defaultForIngresses, "", key.Name):
		return true
	case exists(ifSharingIsAllowed, "", key.Name) && exists(sharingIsAllowed, "", ""):
		return true
	}
	return exists(ifSharingIsDefault, "", key.Name) && exists(sharingIsDefault, "", "")
}

// referencesOf returns everything in an object that may refer to a Secret or ConfigMap.
// It errs on the side of too many. A needless reference costs one request, but with a missing one the object would seem not to exist.
func referencesOf(object client.Object) []reference {
	found := referenceList{namespace: object.GetNamespace()}
	switch typed := object.(type) {
	case *networkingv1.Ingress:
		found.addFact(hasIngress)
		found.addAnnotations(typed.Annotations, exactName)
		for _, entry := range typed.Spec.TLS {
			found.add(exactName, "", entry.SecretName)
		}
	case *corev1.Service:
		found.addAnnotations(typed.Annotations, exactName)
	case *berthv1.LoadBalancerClaim:
		found.addClaim(&typed.Spec.Settings)
		found.add(exactName, "", strings.TrimSpace(typed.Annotations[berthv1.AnnotationAuthURLCASecret]))
		found.add(exactName, "", strings.TrimSpace(typed.Annotations[berthv1.AnnotationMirrorCASecret]))
	case *berthv1.LoadBalancerClass:
		found.addClass(&typed.Spec)
	case *berthv1.LoadBalancer:
		found.addLoadBalancer(typed)
	case *gatewayv1.Gateway:
		found.addGatewayTLS(typed.Spec.TLS)
		for _, listener := range typed.Spec.Listeners {
			found.addListenerTLS(listener.TLS)
		}
	case *gatewayv1.ListenerSet:
		for _, listener := range typed.Spec.Listeners {
			found.addListenerTLS(listener.TLS)
		}
	case *gatewayv1.BackendTLSPolicy:
		for _, ref := range typed.Spec.Validation.CACertificateRefs {
			found.addGatewayReference(nil, ref.Name)
		}
	}
	return found.all
}

// referenceList collects the references of one object.
type referenceList struct {
	// namespace is where the names in that object's references are looked up.
	namespace string
	all       []reference
}

// addFact adds a reference that has no name, such as hasIngress.
func (r *referenceList) addFact(fact referenceType) {
	r.all = append(r.all, reference{refType: fact, namespace: r.namespace})
}

// add adds a reference to a name. If the name comes with a namespace, the reference is exact, whatever refType is.
// An exact reference with no namespace gets the list's namespace.
func (r *referenceList) add(refType referenceType, namespace, name string) {
	if name == "" {
		return
	}
	if namespace == "" && refType != exactName {
		r.all = append(r.all, reference{refType: refType, name: name})
		return
	}
	namespace = cmp.Or(namespace, r.namespace)
	if namespace != "" {
		r.all = append(r.all, reference{refType: exactName, namespace: namespace, name: name})
	}
}

// addAnnotations treats the value of every annotation as a possible reference, in the form NAME or NAMESPACE/NAME.
func (r *referenceList) addAnnotations(annotations map[string]string, refType referenceType) {
	for _, value := range annotations {
		value = strings.TrimSpace(value)
		if namespace, name, hasNamespace := strings.Cut(value, "/"); hasNamespace {
			r.add(refType, namespace, name)
		} else {
			r.add(refType, "", value)
		}
	}
}

// addSettings adds the default certificate and the default annotations of a claim or class, each with its own type of reference.
func (r *referenceList) addSettings(settings *berthv1.Settings, certificateType, annotationType referenceType) {
	r.addAnnotations(settings.AnnotationDefaults, annotationType)
	if settings.DefaultCertificate != nil {
		r.add(certificateType, "", settings.DefaultCertificate.SecretName)
	}
}

func (r *referenceList) addClaim(settings *berthv1.Settings) {
	r.addFact(hasClaim)
	r.addSettings(settings, exactName, exactName)
	// On a shared claim, the default annotations also apply to the Ingresses of other namespaces.
	shared := ifSharingIsDefault
	if settings.IngressNamespaces != nil {
		shared = ifSharingIsAllowed
	}
	r.addAnnotations(settings.AnnotationDefaults, shared)
}

func (r *referenceList) addClass(class *berthv1.LoadBalancerClassSpec) {
	r.addSettings(&class.Defaults, defaultForClaims, defaultForIngresses)
	if class.AllowSharing {
		r.addFact(sharingIsAllowed)
		if class.Defaults.IngressNamespaces != nil {
			r.addFact(sharingIsDefault)
		}
	}
}

// addLoadBalancer adds the references of a claim's last accepted settings. Those stay in force while an edit of the claim is refused.
func (r *referenceList) addLoadBalancer(balancer *berthv1.LoadBalancer) {
	settings := balancer.Status.Settings
	if settings == nil {
		return
	}
	// A LoadBalancer has no namespace, so names are looked up in its owner's namespace. Status.Owner has the form
	// NAMESPACE/NAME.
	r.namespace, _, _ = strings.Cut(balancer.Status.Owner, "/")
	if owner := balancer.Spec.ClaimRef; owner != nil {
		r.namespace = owner.Namespace
	}
	r.addSettings(settings, exactName, exactName)
	if settings.IngressNamespaces != nil {
		r.addAnnotations(settings.AnnotationDefaults, ifSharingIsAllowed)
	}
}

func (r *referenceList) addGatewayReference(namespace *gatewayv1.Namespace, name gatewayv1.ObjectName) {
	r.add(exactName, string(ptr.Deref(namespace, "")), string(name))
}

func (r *referenceList) addListenerTLS(settings *gatewayv1.ListenerTLSConfig) {
	if settings == nil {
		return
	}
	for _, ref := range settings.CertificateRefs {
		r.addGatewayReference(ref.Namespace, ref.Name)
	}
}

func (r *referenceList) addGatewayTLS(settings *gatewayv1.GatewayTLSConfig) {
	if settings == nil {
		return
	}
	if backend := settings.Backend; backend != nil && backend.ClientCertificateRef != nil {
		r.addGatewayReference(backend.ClientCertificateRef.Namespace, backend.ClientCertificateRef.Name)
	}
	if frontend := settings.Frontend; frontend != nil {
		r.addValidation(frontend.Default.Validation)
		for _, port := range frontend.PerPort {
			r.addValidation(port.TLS.Validation)
		}
	}
}

func (r *referenceList) addValidation(validation *gatewayv1.FrontendTLSValidation) {
	if validation == nil {
		return
	}
	for _, ref := range validation.CACertificateRefs {
		r.addGatewayReference(ref.Namespace, ref.Name)
	}
}
