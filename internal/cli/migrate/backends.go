package migrate

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func (t *takeover) service(name types.NamespacedName) *corev1.Service {
	for _, service := range t.in.Routes.Services {
		if nameOf(service) == name {
			return service
		}
	}
	return nil
}

// reach names a Service in the claim's namespace. It makes one where the real one is elsewhere, or would have to be edited.
func (t *takeover) reach(purpose string, s stream, protocol corev1.Protocol) (backend *berthv1.Backend, whyNot string) {
	claim, target := t.Manifests.Claim, t.service(s.service)
	external := target != nil && target.Spec.Type == corev1.ServiceTypeExternalName
	if s.service.Namespace == claim.Namespace && !s.sendsProxy {
		t.class.AllowExternalName = t.class.AllowExternalName || external
		return &berthv1.Backend{Service: berthv1.ServiceBackend{Name: s.service.Name, Port: s.servicePort}}, ""
	}
	number, host := s.servicePort.Number, fmt.Sprintf("%s.%s.svc.%s", s.service.Name, s.service.Namespace, t.options.ClusterDomain)
	if target == nil {
		t.tell(Same, "ServiceNotFound", "%s: Service %s was not found", purpose, s.service)
	} else if i := slices.IndexFunc(target.Spec.Ports, func(port corev1.ServicePort) bool {
		return cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol && (port.Port == number || number == 0 && port.Name == s.servicePort.Name)
	}); i >= 0 {
		port := target.Spec.Ports[i]
		// The name of a headless Service gives its pods' addresses, where no port is mapped.
		if number = port.Port; target.Spec.ClusterIP == corev1.ClusterIPNone {
			if number = cmp.Or(port.TargetPort.IntVal, number); port.TargetPort.StrVal != "" {
				return nil, fmt.Sprintf("Service %s is headless, and its targetPort is a name; write the number there", s.service)
			}
		}
	}
	if number == 0 {
		return nil, fmt.Sprintf("no %s port %q of Service %s was found; write its number", protocol, s.servicePort.Name, s.service)
	}
	alias := &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: "berth-" + claim.Name[:min(len(claim.Name), 40)] + "-" + purpose},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: host, Ports: []corev1.ServicePort{{Port: number, Protocol: protocol}}},
	}
	alias.Spec.Ports[0].TargetPort.IntVal = number
	if s.sendsProxy {
		alias.Annotations = map[string]string{berthv1.AnnotationProxyProtocol: "v1"}
	}
	t.Manifests.Services, t.class.AllowExternalName = append(t.Manifests.Services, alias), true
	return &berthv1.Backend{Service: berthv1.ServiceBackend{Name: alias.Name, Port: berthv1.ServicePort{Number: number}}}, ""
}

// addDefaults carries over the default certificate and backend.
func (t *takeover) addDefaults() {
	if secret, named := ParseName(t.Controller.Arguments[ArgCertificate]); named {
		t.claim.DefaultCertificate = &berthv1.CertificateRef{SecretName: secret.Name}
		if namespace := t.Manifests.Claim.Namespace; secret.Namespace != namespace {
			t.tell(Different, "DefaultCertificate", "the default certificate is Secret %s, but a claim reads only its own namespace; have it issued or copied into %s", secret, namespace)
		}
	}
	name, named := ParseName(t.Controller.Arguments[ArgDefaultBackend])
	if !named {
		return
	}
	why := "it was not found, or has no port; create it, or add its manifest"
	if service := t.service(name); service != nil && len(service.Spec.Ports) > 0 {
		first := stream{service: name, servicePort: berthv1.ServicePort{Number: service.Spec.Ports[0].Port}}
		t.claim.DefaultBackend, why = t.reach("default", first, corev1.ProtocolTCP)
	}
	if why != "" {
		t.tell(Different, "DefaultBackend", "unmatched requests get a plain 404, and not Service %s: %s", name, why)
	}
}
