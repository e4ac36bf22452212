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

// TLSAnnotations names the annotations that give a call a private CA, and that switch its verification off.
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

// URLTLSAnnotations keeps only the annotations that say how a URL is verified, so that a change of another rebuilds no table.
func URLTLSAnnotations(all map[string]string) map[string]string {
	keys := []string{
		berthv1.AnnotationAuthURLCASecret, berthv1.AnnotationAuthURLVerify, berthv1.AnnotationMirrorCASecret, berthv1.AnnotationMirrorVerify,
	}
	return keepAnnotations(all, func(key string) bool { return slices.Contains(keys, key) })
}

// readVerify takes any value but "false" for true, so that a mistake never switches verification off.
func readVerify(a *annotationReader, key, caKey string, unset bool) bool {
	value, set := a.get(key)
	switch {
	case !set:
		return unset
	case value == "false" && a.has(caKey):
		a.ignore(key, fault.Errorf("%s asks for verification", caKey).WithRemedy("remove one of the two"))
	case value == "false":
		return false
	case value != "true":
		a.ignore(key, fault.Remedyf(`write "true" or "false"`))
	}
	return true
}

// secure gives the backend of an https URL its TLS. settings are the annotations of the object that has the URL.
func (b *builder) secure(found namedBackend, call Call, https bool, settings map[string]string) namedBackend {
	a := &annotationReader{values: settings}
	caKey, verifyKey := call.Purpose.TLSAnnotations()
	caName, hasCA := a.get(caKey)
	if !https {
		if hasCA {
			a.close(ReasonInvalidBackendSetting, caKey, fault.Errorf("the URL is not encrypted").WithRemedy("write https, or remove the annotation"))
			return unusable(a.problems...)
		}
		return found
	}
	// A Service of the caller's own may already say how it is verified.
	inherited, byDefault := found.backend.TLS, true
	tls := *cmp.Or(inherited, &routing.BackendTLS{ServerName: call.Host})
	if found.service != nil {
		byDefault = readVerify(&annotationReader{values: found.service.Annotations}, berthv1.AnnotationTLSVerify, berthv1.AnnotationTLSCASecret, true)
	}
	if inherited == nil && found.backend.External != nil {
		tls.ServerName = found.backend.External.Host
	}
	verify, variant := readVerify(a, verifyKey, caKey, byDefault), ""
	switch {
	case hasCA:
		ca, err := b.secrets.authorities(types.NamespacedName{Namespace: call.Caller(), Name: caName})
		if err != nil {
			a.close(ReasonInvalidBackendSetting, caKey, err)
			return unusable(a.problems...)
		}
		tls.CA, variant = ca, fmt.Sprintf("+ca=%s/%s", call.Caller(), caName)
	case verify != byDefault:
		variant = fmt.Sprintf("+verify=%t", verify)
	}
	tls.PublicRoots = verify && len(tls.CA) == 0
	if tls.PublicRoots && !a.has(verifyKey) {
		call.VerifiedByDefault = true
		b.services.observe(call)
	}
	if !reflect.DeepEqual(inherited, &tls) {
		found.name += "+tls=" + call.Host + variant
	}
	found.backend.TLS, found.problems = &tls, append(a.problems, found.problems...)
	return found
}

// wantsVerification says whether a Service's certificate must be verified even though the Service names no CA.
func wantsVerification(a *annotationReader, service *corev1.Service) bool {
	return readVerify(a, berthv1.AnnotationTLSVerify, berthv1.AnnotationTLSCASecret, isExternal(service))
}
