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

// This file makes the claim's own backends: those of its streams, and its default backend. A stream is one entry of
// ingress-nginx's ConfigMap of TCP or UDP ports.

// findService returns the existing Service with the given name, or nil.
func (t *takeover) findService(name types.NamespacedName) *corev1.Service {
	for _, service := range t.in.Routes.Services {
		if nameOf(service) == name {
			return service
		}
	}
	return nil
}

// backendFor returns a claim's backend for the stream's Service, or the reason why there can be none. A claim can name
// only Services of its own namespace. So backendFor adds an ExternalName Service to the manifests if the real Service is
// in another namespace, or would need an annotation for the PROXY protocol.
//
// purpose is "default" or a listener's name, such as tcp-5432. It becomes the end of the added Service's name.
func (t *takeover) backendFor(purpose string, s stream, protocol corev1.Protocol) (backend *berthv1.Backend, whyNot string) {
	claim := t.Manifests.Claim
	target := t.findService(s.service)
	external := target != nil && target.Spec.Type == corev1.ServiceTypeExternalName
	if s.service.Namespace == claim.Namespace && !s.sendsProxy {
		t.class.AllowExternalName = t.class.AllowExternalName || external
		return &berthv1.Backend{Service: berthv1.ServiceBackend{Name: s.service.Name, Port: s.servicePort}}, ""
	}
	number := s.servicePort.Number
	host := fmt.Sprintf("%s.%s.svc.%s", s.service.Name, s.service.Namespace, t.options.ClusterDomain)
	isStreamPort := func(port corev1.ServicePort) bool {
		isNamed := port.Port == number || number == 0 && port.Name == s.servicePort.Name
		return isNamed && cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol
	}
	if target == nil {
		t.addFinding(Same, "ServiceNotFound", "%s: Service %s was not found", purpose, s.service)
	} else if i := slices.IndexFunc(target.Spec.Ports, isStreamPort); i >= 0 {
		port := target.Spec.Ports[i]
		number = port.Port
		// The name of a headless Service resolves to its pods' addresses, so the proxy must dial the target port.
		if target.Spec.ClusterIP == corev1.ClusterIPNone {
			number = cmp.Or(port.TargetPort.IntVal, number)
			if port.TargetPort.StrVal != "" {
				return nil, fmt.Sprintf("Service %s is headless, and its targetPort is a name; change targetPort to the port's number", s.service)
			}
		}
	}
	if number == 0 {
		return nil, fmt.Sprintf("no %s port %q of Service %s was found; write its number", protocol, s.servicePort.Name, s.service)
	}
	// The claim's name is cut to 40 characters, so that the Service's name stays within the limit of 63.
	alias := &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: "berth-" + claim.Name[:min(len(claim.Name), 40)] + "-" + purpose},
		Spec: corev1.ServiceSpec{
			Type:         corev1.ServiceTypeExternalName,
			ExternalName: host,
			Ports:        []corev1.ServicePort{{Port: number, Protocol: protocol}},
		},
	}
	alias.Spec.Ports[0].TargetPort.IntVal = number
	if s.sendsProxy {
		alias.Annotations = map[string]string{berthv1.AnnotationProxyProtocol: "v1"}
	}
	t.Manifests.Services = append(t.Manifests.Services, alias)
	t.class.AllowExternalName = true
	return &berthv1.Backend{Service: berthv1.ServiceBackend{Name: alias.Name, Port: berthv1.ServicePort{Number: number}}}, ""
}

// addDefaults copies the controller's default certificate and default backend to the claim.
func (t *takeover) addDefaults() {
	if secret, named := ParseName(t.Controller.Arguments[ArgCertificate]); named {
		t.claim.DefaultCertificate = &berthv1.CertificateRef{SecretName: secret.Name}
		if namespace := t.Manifests.Claim.Namespace; secret.Namespace != namespace {
			t.addFinding(Different, "DefaultCertificate",
				"the default certificate is Secret %s, but a claim reads only its own namespace; issue or copy the Secret into namespace %s",
				secret, namespace)
		}
	}
	name, named := ParseName(t.Controller.Arguments[ArgDefaultBackend])
	if !named {
		return
	}
	whyNot := "the Service was not found, or has no port; create it, or add its manifest"
	if service := t.findService(name); service != nil && len(service.Spec.Ports) > 0 {
		first := stream{service: name, servicePort: berthv1.ServicePort{Number: service.Spec.Ports[0].Port}}
		t.claim.DefaultBackend, whyNot = t.backendFor("default", first, corev1.ProtocolTCP)
	}
	if whyNot != "" {
		t.addFinding(Different, "DefaultBackend", "unmatched requests get a plain 404, and not Service %s: %s", name, whyNot)
	}
}
