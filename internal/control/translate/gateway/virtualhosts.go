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

// This file adds each accepted listener to a route table, as a virtual host. A virtual host has the listener's port,
// hostname, certificates and check of client certificates. Each table route names the virtual host that it is served on.

// listenerState is the outcome of translating one listener.
type listenerState struct {
	gateway *gatewayState
	// hasVirtualHost is true if routes can be added to the listener in the table. A listener with broken certificates still
	// has a virtual host, so that requests for its hosts do not reach another listener.
	hasVirtualHost bool
	// A fault in refusal makes the condition Accepted false. A fault in unresolved makes ResolvedRefs false.
	refusal, unresolved *fault.Fault
	// limitation names a setting that the provider cannot apply, though it serves the listener.
	limitation *fault.Fault
	// lacksCertificate is true if none of the listener's certificates is usable.
	// A handshake then succeeds only on a proxy that still has the last good certificate.
	lacksCertificate bool
	attachedRoutes   int32
	// overlap makes the condition OverlappingTLSConfig true.
	overlap *fault.Fault
}

func (s *listenerState) isUsable() bool { return s.refusal == nil && !s.lacksCertificate }

// addListener adds a listener's virtual host and certificates to the Gateway's table. It adds nothing if the listener is
// invalid, its port is closed, or it conflicts with one of the load balancer's existing listeners. A listener that passes
// those checks joins the index of existing listeners.
//
// A listener with no usable CA for client certificates is refused too, but still gets its virtual host. That virtual host
// admits no client, and keeps the requests for its hosts from reaching another listener.
func (t *translation) addListener(g *gatewayState, l *listener, existing listenerIndex) *listenerState {
	state := &listenerState{gateway: g, refusal: l.refusal}
	if why, closed := g.ClosedPorts[l.balancerPort]; closed && state.refusal == nil {
		state.refusal = fault.New(gatewayv1.ListenerReasonPortUnavailable, "listener %s: %w", l.Name, why)
	}
	if state.refusal == nil {
		state.refusal = existing.conflict(l)
	}
	if state.refusal == nil {
		state.hasVirtualHost = true
		existing.add(l)
		virtual := l.bareVirtualHost()
		virtual.Passthrough = l.protocol() == routing.TLS && l.passesThrough()
		if l.terminates() {
			virtual.Certificates = t.addCertificates(state, l)
			virtual.Clients = t.clientValidation(state, l)
		}
		g.table.VirtualHosts[l.virtualHostName()] = virtual
	}
	state.unresolved = cmp.Or(state.unresolved, l.badKind)
	return state
}

// bareVirtualHost returns the listener's virtual host without any TLS settings.
func (l *listener) bareVirtualHost() routing.VirtualHost {
	return routing.VirtualHost{
		Port:     l.balancerPort.Number,
		Protocol: l.protocol(),
		Host:     l.host,
		Source:   l.parent.key,
		Section:  string(l.Name),
	}
}

// markOverlaps gives the condition OverlappingTLSConfig to both of two HTTPS listeners on one port, if one hostname is a
// wildcard over the other. A browser may reuse a connection to one such listener for a host of the other.
// It compares the listeners of one Gateway and its ListenerSets.
func (t *translation) markOverlaps(gateway *parent) {
	named := slices.DeleteFunc(gateway.allListeners(), func(l *listener) bool {
		return !t.listenerStates[l].hasVirtualHost || l.protocol() != routing.HTTPS || l.host == ""
	})
	index := listenerIndex{}
	for _, l := range named {
		index.add(l)
	}
	mark := func(l, other *listener) {
		// Both listeners are still served. The remedy asks nothing of the user, and only says what clients will see.
		overlap := fault.New(gatewayv1.ListenerReasonOverlappingHostnames,
			"the listener's hostname overlaps another listener's hostname, %s", other.host).
			WithRemedy("a client that reuses a connection to the other listener gets status 421, and browsers then reconnect")
		t.listenerStates[l].overlap = cmp.Or(t.listenerStates[l].overlap, overlap)
	}
	for _, l := range named {
		// For a.b.test, look for listeners on *.b.test and *.test.
		_, suffix, found := strings.Cut(l.host, ".")
		for found {
			if wider := index[listenerKey{number: l.balancerPort.Number, host: "*." + suffix}]; wider != nil && wider != l {
				mark(l, wider)
				mark(wider, l)
			}
			_, suffix, found = strings.Cut(suffix, ".")
		}
	}
}

// addCertificates adds a listener's certificates to the table, and returns their names. Any fault goes into the listenerState.
func (t *translation) addCertificates(state *listenerState, l *listener) (names []string) {
	refs := ptr.Deref(l.TLS, gatewayv1.ListenerTLSConfig{}).CertificateRefs
	state.lacksCertificate = true
	if len(refs) == 0 {
		state.unresolved = fault.New(gatewayv1.ListenerReasonInvalidCertificateRef, "listener %s has no certificate", l.Name).
			WithRemedy("name a Secret in its tls.certificateRefs")
	}
	for _, ref := range refs {
		name, pair, refusal := t.listenerCertificate(state.gateway, l.parent.key, ref)
		if refusal == nil {
			state.lacksCertificate = false
		} else {
			state.unresolved = cmp.Or(state.unresolved, fault.New(refusal.Reason, "listener %s: %w", l.Name, refusal))
		}
		// A broken Secret still has a name in the table, so that proxies keep its last good certificate under that name.
		// Deleting the Secret or its ReferenceGrant removes the name, and the certificate with it.
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
			state.gateway.table.Certificates[name] = pair
		}
	}
	return names
}

// resolveCertificate reads the TLS Secret that an object refers to. It returns a name for the table if the Secret exists
// and may be used, even if its content is broken. A fault gets the given reason, unless a ReferenceGrant is missing.
func (t *translation) resolveCertificate(
	from objectref.Ref, ref gatewayv1.SecretObjectReference, invalidReason string,
) (name string, pair routing.Certificate, _ *fault.Fault) {
	group := ptr.Deref(ref.Group, "")
	kind := ptr.Deref(ref.Kind, objectref.Secret)
	if group != "" || kind != objectref.Secret {
		return "", pair, fault.New(invalidReason, "the certificate %q is of group %q and kind %q", ref.Name, group, kind).
			WithRemedy("name a Secret")
	}
	secret := referencedName(from.Namespace, ref.Namespace, ref.Name)
	if refusal := t.grants.check(from, objectref.Secret, secret); refusal != nil {
		return "", pair, refusal
	}
	pair, exists, err := t.resolver.KeyPair(secret)
	if exists {
		name = "gateway/" + secret.String()
	}
	if err != nil {
		return name, pair, fault.New(invalidReason, "%w", err)
	}
	return name, pair, nil
}

func tlsOf(gateway *gatewayv1.Gateway) gatewayv1.GatewayTLSConfig {
	return ptr.Deref(gateway.Spec.TLS, gatewayv1.GatewayTLSConfig{})
}

// validationFor returns a Gateway's settings for checking client certificates on a port, or nil if it checks none there.
func validationFor(gateway *gatewayv1.Gateway, port gatewayv1.PortNumber) *gatewayv1.FrontendTLSValidation {
	frontend := ptr.Deref(tlsOf(gateway).Frontend, gatewayv1.FrontendTLSConfig{})
	for _, each := range frontend.PerPort {
		if each.Port == port {
			return each.TLS.Validation
		}
	}
	return frontend.Default.Validation
}

// clientValidation returns how a listener checks client certificates, or nil if it checks none. Any fault goes into the listenerState.
// If no CA is usable, the result refuses every client.
func (t *translation) clientValidation(state *listenerState, l *listener) *routing.ClientValidation {
	spec := validationFor(l.parent.gateway, l.Port)
	if spec == nil {
		return nil
	}
	clients := &routing.ClientValidation{}
	for _, ref := range spec.CACertificateRefs {
		ca, refusal := t.resolveCA(state.gateway.key, ref, string(gatewayv1.ListenerReasonInvalidCACertificateKind))
		clients.CA = append(clients.CA, ca...)
		if refusal != nil {
			state.unresolved = cmp.Or(state.unresolved, fault.New(refusal.Reason, "listener %s: %w", l.Name, refusal))
		}
	}
	if len(clients.CA) == 0 {
		state.refusal = fault.New(gatewayv1.ListenerReasonNoValidCACertificate,
			"listener %s has no usable CA to verify client certificates, so it refuses every client", l.Name).
			WithRemedy("fix caCertificateRefs in the Gateway's spec.tls.frontend")
		return clients
	}
	clients.Optional = spec.Mode == gatewayv1.AllowInsecureFallback
	return clients
}

// resolveCA returns the CA certificates, as PEM, in the ConfigMap or Secret that an object refers to.
// A reference to any other kind gets a fault with badKindReason.
func (t *translation) resolveCA(from objectref.Ref, ref gatewayv1.ObjectReference, badKindReason string) ([]byte, *fault.Fault) {
	if ref.Group != "" || ref.Kind != objectref.ConfigMap && ref.Kind != objectref.Secret {
		return nil, fault.New(badKindReason, "the CA %q is of group %q and kind %q", ref.Name, ref.Group, ref.Kind).
			WithRemedy("name a ConfigMap or a Secret")
	}
	name := referencedName(from.Namespace, ref.Namespace, ref.Name)
	if refusal := t.grants.check(from, string(ref.Kind), name); refusal != nil {
		return nil, refusal
	}
	ca, err := t.resolver.CACertificates(string(ref.Kind), name)
	if err != nil {
		return nil, fault.New(gatewayv1.ListenerReasonInvalidCACertificateRef, "the CA %s %q is unusable: %w", ref.Kind, name.Name, err)
	}
	return ca, nil
}

// readClientCertificate records the certificate that a Gateway presents to TLS backends, or the fault in the reference to it.
func (t *translation) readClientCertificate(g *gatewayState) {
	backend := tlsOf(g.gateway).Backend
	if backend == nil || backend.ClientCertificateRef == nil {
		return
	}
	const reason = string(gatewayv1.GatewayReasonInvalidClientCertificateRef)
	name, pair, refusal := t.resolveCertificate(g.key, *backend.ClientCertificateRef, reason)
	if refusal != nil {
		g.clientUnresolved = fault.New(refusal.Reason, "spec.tls.backend.clientCertificateRef: %w", refusal)
		return
	}
	g.clientPairName = name
	g.clientPair = pair
}
