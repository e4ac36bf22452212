package gateway

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
)

// host is what has become of a listener.
type host struct {
	served *served
	// open means that it has a virtual host. One whose certificates are at fault has, so that its names fall to no other.
	open                bool
	refusal, unresolved *fault.Fault
	// shortfall is what its provider serves it without.
	shortfall *fault.Fault
	// lacksCertificate means that no handshake can succeed, but with the last good pair.
	lacksCertificate bool
	attached         int32
	overlap          *fault.Fault
}

func (h *host) usable() bool { return h.refusal == nil && !h.lacksCertificate }

func (t *translation) openHost(s *served, l *listener, taken holders) *host {
	h := &host{served: s, refusal: l.refusal}
	if why, closed := s.ClosedPorts[l.socket]; closed && h.refusal == nil {
		h.refusal = fault.New(gatewayv1.ListenerReasonPortUnavailable, "listener %s: %w", l.Name, why)
	}
	if h.refusal == nil {
		h.refusal = taken.conflict(l)
	}
	if h.open = h.refusal == nil; h.open {
		taken.add(l)
		virtual := routing.VirtualHost{
			Port: l.socket.Number, Protocol: l.protocol(), Host: l.host, Passthrough: l.protocol() == routing.TLS && l.passesThrough(),
			Source: l.parent.key, Section: string(l.Name),
		}
		if l.terminates() {
			virtual.Certificates = t.addCertificates(h, l)
			virtual.Clients = t.clientValidation(h, l)
		}
		s.part.VirtualHosts[l.name()] = virtual
	}
	h.unresolved = cmp.Or(h.unresolved, l.badKind)
	return h
}

// markOverlaps finds the listeners, of a Gateway and its ListenerSets, whose connections a browser could reuse for each other's hosts.
func (t *translation) markOverlaps(gateway *parent) {
	named := slices.DeleteFunc(gateway.allListeners(), func(l *listener) bool { return !t.hosts[l].open || l.protocol() != routing.HTTPS || l.host == "" })
	taken := holders{}
	for _, l := range named {
		taken.add(l)
	}
	mark := func(l, other *listener) {
		t.hosts[l].overlap = cmp.Or(t.hosts[l].overlap, fault.New(gatewayv1.ListenerReasonOverlappingHostnames, "its hostname overlaps %s", other.host).
			WithRemedy("a request on a connection to the other listener gets a 421, and browsers then open a new one"))
	}
	for _, l := range named {
		for _, rest, more := strings.Cut(l.host, "."); more; _, rest, more = strings.Cut(rest, ".") {
			if wider := taken[place{number: l.socket.Number, host: "*." + rest}]; wider != nil && wider != l {
				mark(l, wider)
				mark(wider, l)
			}
		}
	}
}

func (t *translation) addCertificates(h *host, l *listener) (names []string) {
	refs := ptr.Deref(l.TLS, gatewayv1.ListenerTLSConfig{}).CertificateRefs
	if h.lacksCertificate = true; len(refs) == 0 {
		h.unresolved = fault.New(gatewayv1.ListenerReasonInvalidCertificateRef, "listener %s has no certificate", l.Name).
			WithRemedy("name a Secret in its tls.certificateRefs")
	}
	for _, ref := range refs {
		name, pair, refusal := t.ownCertificate(h.served, l.parent.key, ref)
		if refusal != nil {
			h.unresolved = cmp.Or(h.unresolved, fault.New(refusal.Reason, "listener %s: %w", l.Name, refusal))
		}
		// A broken Secret keeps its name, under which proxies have its last good pair. Deleting it, or its grant, withdraws that.
		if name != "" && !slices.Contains(names, name) {
			names, h.served.part.Certificates[name] = append(names, name), pair
		}
		h.lacksCertificate = h.lacksCertificate && refusal != nil
	}
	return names
}

// certificate has no name unless the Secret exists and may be used.
func (t *translation) certificate(from objectref.Ref, ref gatewayv1.SecretObjectReference, invalid string) (name string, pair routing.Certificate, _ *fault.Fault) {
	secret := referredTo(from.Namespace, ref.Namespace, ref.Name)
	if group, kind := ptr.Deref(ref.Group, ""), ptr.Deref(ref.Kind, objectref.Secret); group != "" || kind != objectref.Secret {
		return "", pair, fault.New(invalid, "the certificate %q is of group %q and kind %q", ref.Name, group, kind).WithRemedy("name a Secret")
	}
	if refusal := t.grants.check(from, objectref.Secret, secret); refusal != nil {
		return "", pair, refusal
	}
	pair, exists, err := t.resolver.Pair(secret)
	if exists {
		name = "gateway/" + secret.String()
	}
	if err != nil {
		return name, pair, fault.New(invalid, "%w", err)
	}
	return name, pair, nil
}

func tlsOf(gateway *gatewayv1.Gateway) gatewayv1.GatewayTLSConfig {
	return ptr.Deref(gateway.Spec.TLS, gatewayv1.GatewayTLSConfig{})
}

func validationFor(gateway *gatewayv1.Gateway, port gatewayv1.PortNumber) *gatewayv1.FrontendTLSValidation {
	frontend := ptr.Deref(tlsOf(gateway).Frontend, gatewayv1.FrontendTLSConfig{})
	for _, each := range frontend.PerPort {
		if each.Port == port {
			return each.TLS.Validation
		}
	}
	return frontend.Default.Validation
}

// clientValidation admits nobody while there is no usable CA.
func (t *translation) clientValidation(h *host, l *listener) *routing.ClientValidation {
	spec := validationFor(l.parent.gateway, l.Port)
	if spec == nil {
		return nil
	}
	clients := &routing.ClientValidation{}
	for _, ref := range spec.CACertificateRefs {
		ca, refusal := t.authorities(h.served.key, ref, string(gatewayv1.ListenerReasonInvalidCACertificateKind))
		clients.CA = append(clients.CA, ca...)
		if refusal != nil {
			h.unresolved = cmp.Or(h.unresolved, fault.New(refusal.Reason, "listener %s: %w", l.Name, refusal))
		}
	}
	if len(clients.CA) == 0 {
		h.refusal = fault.New(gatewayv1.ListenerReasonNoValidCACertificate, "listener %s has no usable CA to check clients with, so it admits none", l.Name).
			WithRemedy("mend caCertificateRefs in the Gateway's spec.tls.frontend")
		return clients
	}
	clients.Optional = spec.Mode == gatewayv1.AllowInsecureFallback
	return clients
}

// authorities follows a reference to a CA. badKind is the reason for one that is neither a ConfigMap nor a Secret.
func (t *translation) authorities(from objectref.Ref, ref gatewayv1.ObjectReference, badKind string) ([]byte, *fault.Fault) {
	if ref.Group != "" || ref.Kind != objectref.ConfigMap && ref.Kind != objectref.Secret {
		return nil, fault.New(badKind, "the CA %q is of group %q and kind %q", ref.Name, ref.Group, ref.Kind).
			WithRemedy("name a ConfigMap or a Secret")
	}
	name := referredTo(from.Namespace, ref.Namespace, ref.Name)
	if refusal := t.grants.check(from, string(ref.Kind), name); refusal != nil {
		return nil, refusal
	}
	ca, err := t.resolver.Authorities(string(ref.Kind), name)
	if err != nil {
		return nil, fault.New(gatewayv1.ListenerReasonInvalidCACertificateRef, "the CA %s %q is unusable: %w", ref.Kind, name.Name, err)
	}
	return ca, nil
}

func (t *translation) readClientCertificate(s *served) {
	backend := tlsOf(s.gateway).Backend
	if backend == nil || backend.ClientCertificateRef == nil {
		return
	}
	name, pair, refusal := t.certificate(s.key, *backend.ClientCertificateRef, string(gatewayv1.GatewayReasonInvalidClientCertificateRef))
	s.clientName, s.client = name, pair
	if refusal != nil {
		s.clientName, s.clientUnresolved = "", fault.New(refusal.Reason, "spec.tls.backend.clientCertificateRef: %w", refusal)
	}
}
