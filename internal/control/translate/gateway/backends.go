package gateway

import (
	"cmp"

	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
)

// addBackend resolves a backendRef, adds the backend to the table, and returns its name.
// If the reference cannot be resolved, it records the fault and returns an empty name.
func (r *ruleSet) addBackend(ref gatewayv1.BackendObjectReference) string {
	name, backend, refusal := r.resolveBackend(ref)
	if refusal != nil {
		r.unresolved = cmp.Or(r.unresolved, refusal)
		return ""
	}
	r.table.Backends[name] = backend
	return name
}

// resolveBackend returns the backend for a backendRef, and its name in the table.
//
// It starts from the backend that an Ingress would get for the same Service and port. A BackendTLSPolicy, the Gateway's
// client certificate and gRPC each change that backend. Each adds a suffix with "@" to the name, so the variants do not collide.
//
// A returned fault means that there is no backend. If only some endpoints are refused, the method returns the backend, and
// records the fault in r.unresolved itself.
func (r *ruleSet) resolveBackend(ref gatewayv1.BackendObjectReference) (name string, backend routing.Backend, _ *fault.Fault) {
	group := ptr.Deref(ref.Group, "")
	kind := ptr.Deref(ref.Kind, objectref.Service)
	if group != "" || kind != objectref.Service {
		return "", backend, fault.New(gatewayv1.RouteReasonInvalidKind, "the backend %q is of group %q and kind %q", ref.Name, group, kind).
			WithRemedy("name a Service")
	}
	service := referencedName(r.route.key.Namespace, ref.Namespace, ref.Name)
	if refusal := r.grants.check(r.route.key, objectref.Service, service); refusal != nil {
		return "", backend, refusal
	}
	if ref.Port == nil {
		return "", backend, fault.New(gatewayv1.RouteReasonBackendNotFound, "the reference to Service %s has no port", service).
			WithRemedy("set port in the backendRef")
	}
	protocol := protocolOf(r.route)
	found, err := r.resolver.Backend(r.gateway.target, service, *ref.Port, protocol)
	if err != nil {
		return "", backend, fault.New(gatewayv1.RouteReasonBackendNotFound, "%w", err)
	}
	// The namespace lacks a grant to call some of the Service's endpoints. Those endpoints get no traffic, but the others
	// still do, so the backend is kept.
	if found.Refusal != nil {
		r.unresolved = cmp.Or(r.unresolved, fault.New(gatewayv1.RouteReasonRefNotPermitted, "%w", found.Refusal))
	}
	name, backend = found.Name, found.Backend
	// TLS settings do not apply in two cases. One is a refused route, which has a nil listener because only its references
	// are checked. The other is a stream that is not HTTP, on a listener that forwards it without terminating TLS.
	if r.listener == nil || protocol != routing.HTTP && !r.listener.terminates() {
		return name, backend, nil
	}

	const unsupported = gatewayv1.RouteReasonUnsupportedProtocol
	if policy := r.policyFor(found, r.gateway.name()); policy != nil {
		if policy.refusal != nil {
			return "", backend, fault.New(unsupported, "Service %s gets no traffic, since %s is not accepted", service, policy.key).
				WithRemedy("read that policy's status, and correct the policy")
		}
		if protocol != routing.HTTP {
			// The listener has decrypted a TLSRoute's stream, and Berth does not encrypt a stream again for the backend.
			return "", backend, fault.New(unsupported, "%s asks for TLS to Service %s, but Berth does not re-encrypt a TLSRoute's stream",
				policy.key, service).
				WithRemedy("use a listener of mode Passthrough")
		}
		name += "@policy:" + policy.key.Name
		backend.TLS = &policy.tls
	}
	if backend.TLS != nil && r.gateway.clientPairName != "" {
		withClient := *backend.TLS
		withClient.Chain, withClient.Key = r.gateway.clientPair.Chain, r.gateway.clientPair.Key
		name += "@" + r.gateway.clientPairName
		backend.TLS = &withClient
	}
	// gRPC needs HTTP/2, whatever the appProtocol of the Service's port says.
	if r.route.key.Kind == objectref.GRPCRoute && !backend.HTTP2 {
		if backend.ProxyProtocol != 0 {
			return "", backend, fault.New(unsupported, "Service %s asks for the PROXY protocol, which cannot be used with gRPC",
				service).
				WithRemedy("remove the Service's annotation %s", berthv1.AnnotationProxyProtocol)
		}
		name += "@grpc"
		backend.HTTP2 = true
	}
	return name, backend, nil
}
