package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/routing"
)

// maxListeners is the API's limit.
const maxListeners = 64

const reasonStreamLeftOut = "StreamLeftOut"

func (t *takeover) addListeners() {
	proxied := isTrue(t.setting("use-proxy-protocol")) && len(t.claim.TrustedProxies) > 0
	for _, web := range []berthv1.Listener{{Name: "http", Protocol: berthv1.ProtocolHTTP, Port: 80}, {Name: "https", Protocol: berthv1.ProtocolHTTPS, Port: 443}} {
		inPod, _ := parsePort(t.Controller.Arguments[web.Name+"-port"])
		for i, port := range t.outerPorts(cmp.Or(inPod, web.Port), web.Name, corev1.ProtocolTCP) {
			listener := berthv1.Listener{Name: web.Name, Protocol: web.Protocol, Port: port, ProxyProtocol: proxied}
			if i > 0 {
				listener.Name = fmt.Sprintf("%s-%d", web.Name, port)
			}
			t.claim.Listeners = append(t.claim.Listeners, listener)
		}
	}
	if len(t.claim.Listeners) == 0 {
		t.tell(Blocked, "NoListener", "no port of Service %s or of a node leads to the controller's HTTP or HTTPS port; name the right Service with --%s", cmp.Or(t.Controller.Service, "none"), ArgService)
	}
	t.addStreams(ArgTCP, corev1.ProtocolTCP)
	t.addStreams(ArgUDP, corev1.ProtocolUDP)
}

// reachedOnNodes says that clients come to the controller's nodes' own ports, whatever a Service lists.
func (t *takeover) reachedOnNodes() bool {
	c := t.Controller
	return c.hasNodePorts() && (c.service == nil || !isExposed(c.service) || t.claim.Exposure == berthv1.ExposureHostNetwork)
}

// outerPorts are those at which clients reach a port of the controller's. With no pod to tell, it has the usual name.
func (t *takeover) outerPorts(inPod int32, usualName string, protocol corev1.Protocol) []int32 {
	c, name := t.Controller, usualName
	if t.reachedOnNodes() {
		if port := c.nodePort(inPod, protocol); port != 0 {
			return []int32{port}
		}
		return nil
	}
	if c.service == nil {
		return []int32{inPod}
	}
	if c.pod != nil {
		for _, port := range containerOf(c.pod).Ports {
			if port.ContainerPort == inPod && cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol {
				name = port.Name
			}
		}
	}
	var ports []int32
	for _, port := range c.service.Spec.Ports {
		leads := cmp.Or(port.TargetPort.IntVal, port.Port) == inPod
		if port.TargetPort.StrVal != "" {
			leads = port.TargetPort.StrVal == name
		}
		if leads && cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol {
			ports = append(ports, port.Port)
		}
	}
	return ports
}

func (t *takeover) addStreams(argument string, protocol corev1.Protocol) {
	entries, lower := t.configMaps[argument], strings.ToLower(string(protocol))
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		leaveOut := func(verdict Verdict, why string) {
			switch name := lower + "/" + key; {
			case verdict != Blocked:
			case slices.Contains(t.options.Without, name):
				verdict, why = Different, "it is given up, as asked"
			default:
				why += fmt.Sprintf(", or give it up with --without %.24s", name)
			}
			t.tell(verdict, reasonStreamLeftOut, "%s port %.20s (%.100q) gets no listener: %s", protocol, key, entries[key], why)
		}
		s, err := parseStream(key, entries[key])
		if err != nil {
			leaveOut(Blocked, err.Error())
			continue
		}
		if protocol == corev1.ProtocolUDP {
			s.acceptsProxy, s.sendsProxy = false, false
		}
		ports := t.outerPorts(s.port, key+"-"+lower, protocol)
		switch {
		case len(ports) > 0:
		case t.reachedOnNodes():
			leaveOut(Same, "the controller has no hostPort for it either")
		case t.Controller.nodePort(s.port, protocol) != 0:
			leaveOut(Blocked, "it is open on the controller's nodes, but not in Service "+t.Controller.Service+"; add it there")
		default:
			leaveOut(Same, "Service "+t.Controller.Service+" does not expose it either")
		}
		for _, port := range ports {
			if why := t.addStream(s, port, protocol); why != "" {
				leaveOut(Blocked, why)
			}
		}
	}
}

// addStream says why not, if it cannot.
func (t *takeover) addStream(s stream, port int32, protocol corev1.Protocol) string {
	switch {
	case port == routing.AdminPort || slices.ContainsFunc(t.claim.Listeners, func(other berthv1.Listener) bool {
		return other.Port == port && (other.Protocol == berthv1.ProtocolUDP) == (protocol == corev1.ProtocolUDP)
	}):
		return "the port is taken; choose another"
	case len(t.claim.Listeners) == maxListeners:
		return fmt.Sprintf("a claim has at most %d; put it in another claim", maxListeners)
	case s.acceptsProxy && len(t.claim.TrustedProxies) == 0:
		return "it takes a PROXY header from anyone; name the proxies in front with --trusted-proxies"
	}
	name := fmt.Sprintf("%s-%d", strings.ToLower(string(protocol)), port)
	backend, why := t.reach(name, s, protocol)
	if backend != nil {
		t.claim.Listeners = append(t.claim.Listeners, berthv1.Listener{Name: name, Protocol: berthv1.Protocol(protocol), Port: port, Backend: backend, ProxyProtocol: s.acceptsProxy})
	}
	return why
}

func (t *takeover) service(name types.NamespacedName) *corev1.Service {
	for _, service := range t.in.Routes.Services {
		if service.Namespace == name.Namespace && service.Name == name.Name {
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
