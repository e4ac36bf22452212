package ingress

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file decides how a proxy verifies the certificate of a server that it calls: an auth service, a mirror or an
// ExternalName Service. By default, such a server must show a certificate from a public CA.

// TLSAnnotations returns the keys of the two annotations that control how this kind of call is verified.
// The first names the Secret of a private CA. The second can switch verification off.
func (p Purpose) TLSAnnotations() (caSecret, verify string) {
	switch p {
	case AuthURL:
		return berthv1.AnnotationAuthURLCASecret, berthv1.AnnotationAuthURLVerify
	case MirrorURL:
		return berthv1.AnnotationMirrorCASecret, berthv1.AnnotationMirrorVerify
	default:
		return berthv1.AnnotationTLSCASecret, berthv1.AnnotationTLSVerify
	}
}

// URLTLSAnnotations returns only the annotations that control how auth URLs and mirror URLs are verified.
// Target.ClaimAnnotations has only these, so that a change to a claim's other annotations does not rebuild its table.
func URLTLSAnnotations(all map[string]string) map[string]string {
	keys := []string{
		berthv1.AnnotationAuthURLCASecret, berthv1.AnnotationAuthURLVerify,
		berthv1.AnnotationMirrorCASecret, berthv1.AnnotationMirrorVerify,
	}
	return selectAnnotations(all, func(key string) bool { return slices.Contains(keys, key) })
}

// readVerify reads an annotation that switches verification on or off. It returns byDefault if the annotation is not set.
// Only the value "false" switches verification off, and only if the CA's annotation, caKey, is not set. So a typing
// mistake never switches verification off.
func readVerify(a *annotationReader, key, caKey string, byDefault bool) bool {
	value, set := a.get(key)
	switch {
	case !set:
		return byDefault
	case value == "false" && a.has(caKey):
		a.reportIgnored(key, fault.Errorf("%s asks for verification", caKey).WithRemedy("remove either annotation"))
	case value == "false":
		return false
	case value != "true":
		a.reportIgnored(key, fault.Remedyf(`write "true" or "false"`))
	}
	return true
}

// applyURLTLS gives the backend of an https URL its TLS settings. It reads them from the annotations of the Ingress or
// claim that has the URL.
// Callers that verify the same server in different ways must not share a backend, so the settings are added to the
// backend's name.
func (b *builder) applyURLTLS(found namedBackend, call Call, isHTTPS bool, ownerAnnotations map[string]string) namedBackend {
	a := &annotationReader{values: ownerAnnotations}
	caKey, verifyKey := call.Purpose.TLSAnnotations()
	caSecret, hasCA := a.get(caKey)
	if !isHTTPS {
		if hasCA {
			a.reportClosed(ReasonInvalidBackendSetting, caKey, fault.Errorf("the URL is not encrypted").
				WithRemedy("begin the URL with https://, or remove this annotation"))
			return unusable(a.problems...)
		}
		return found
	}

	// If the URL names one of the caller's own Services, that Service's TLS settings are the starting point.
	inherited := found.backend.TLS
	tls := *cmp.Or(inherited, &routing.BackendTLS{ServerName: call.Host})
	if inherited == nil && found.backend.External != nil {
		tls.ServerName = found.backend.External.Host
	}
	verifyByDefault := true
	if found.service != nil {
		serviceReader := &annotationReader{values: found.service.Annotations}
		verifyByDefault = readVerify(serviceReader, berthv1.AnnotationTLSVerify, berthv1.AnnotationTLSCASecret, true)
	}

	verify := readVerify(a, verifyKey, caKey, verifyByDefault)
	var nameSuffix string
	switch {
	case hasCA:
		ca, err := b.secrets.caCertificates(types.NamespacedName{Namespace: call.Caller(), Name: caSecret})
		if err != nil {
			a.reportClosed(ReasonInvalidBackendSetting, caKey, err)
			return unusable(a.problems...)
		}
		tls.CA = ca
		nameSuffix = fmt.Sprintf("+ca=%s/%s", call.Caller(), caSecret)
	case verify != verifyByDefault:
		nameSuffix = fmt.Sprintf("+verify=%t", verify)
	}
	tls.PublicRoots = verify && len(tls.CA) == 0
	if tls.PublicRoots && !a.has(verifyKey) {
		call.VerifiedByDefault = true
		b.services.observe(call)
	}
	if !reflect.DeepEqual(inherited, &tls) {
		found.name += "+tls=" + call.Host + nameSuffix
	}
	found.backend.TLS = &tls
	found.problems = append(a.problems, found.problems...)
	return found
}

// wantsVerification reports whether a Service's certificate must be verified even if the Service names no CA.
// By default, only an ExternalName Service is verified.
func wantsVerification(a *annotationReader, service *corev1.Service) bool {
	return readVerify(a, berthv1.AnnotationTLSVerify, berthv1.AnnotationTLSCASecret, isExternalName(service))
}
