package gateway

import (
	"cmp"

	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
)

// backend adds one to the table, and gives its name. That is empty if the reference is at fault.
func (r *rules) backend(ref gatewayv1.BackendObjectReference) string {
	name, backend, refusal := r.resolve(ref)
	if refusal != nil {
		r.unresolved = cmp.Or(r.unresolved, refusal)
		return ""
	}
	r.part.Backends[name] = backend
	return name
}

// resolve gives a backend that differs from an Ingress's for the same port a name of its own, after an "@".
func (r *rules) resolve(ref gatewayv1.BackendObjectReference) (name string, backend routing.Backend, _ *fault.Fault) {
	service := referredTo(r.route.key.Namespace, ref.Namespace, ref.Name)
	if group, kind := ptr.Deref(ref.Group, ""), ptr.Deref(ref.Kind, objectref.Service); group != "" || kind != objectref.Service {
		return "", backend, fault.New(gatewayv1.RouteReasonInvalidKind, "the backend %q is of group %q and kind %q", ref.Name, group, kind).
			WithRemedy("name a Service")
	}
	if refusal := r.grants.check(r.route.key, objectref.Service, service); refusal != nil {
		return "", backend, refusal
	}
	if ref.Port == nil {
		return "", backend, fault.New(gatewayv1.RouteReasonBackendNotFound, "the reference to Service %s has no port", service).WithRemedy("add one")
	}
	protocol := protocolOf(r.route)
	found, err := r.resolver.Backend(r.served.target, service, *ref.Port, protocol)
	if err != nil {
		return "", backend, fault.New(gatewayv1.RouteReasonBackendNotFound, "%w", err)
	}
	if found.Refusal != nil {
		r.unresolved = cmp.Or(r.unresolved, fault.New(gatewayv1.RouteReasonRefNotPermitted, "%w", found.Refusal))
	}
	name, backend = found.Name, found.Backend
	if r.listener == nil || protocol != routing.HTTP && !r.listener.terminates() {
		return name, backend, nil
	}
	switch policy := r.policyFor(found, nameOf(r.served.gateway)); {
	case policy == nil:
	case policy.refusal != nil:
		return "", backend, fault.New(gatewayv1.RouteReasonUnsupportedProtocol, "Service %s gets no traffic, since %s is at fault", service, policy.key).
			WithRemedy("mend that as its status says")
	case protocol != routing.HTTP:
		return "", backend, fault.New(gatewayv1.RouteReasonUnsupportedProtocol, "%s asks for TLS to Service %s, which a TLSRoute's stream does not get",
			policy.key, service).WithRemedy("use a listener of mode Passthrough")
	default:
		name, backend.TLS = name+"@policy:"+policy.key.Name, &policy.tls
	}
	if backend.TLS != nil && r.served.clientName != "" {
		shown := *backend.TLS
		shown.Chain, shown.Key = r.served.client.Chain, r.served.client.Key
		name, backend.TLS = name+"@"+r.served.clientName, &shown
	}
	if r.route.key.Kind == objectref.GRPCRoute && !backend.HTTP2 {
		if backend.ProxyProtocol != 0 {
			return "", backend, fault.New(gatewayv1.RouteReasonUnsupportedProtocol, "Service %s takes the PROXY protocol, which gRPC's shared connections cannot "+
				"carry", service).WithRemedy("remove that annotation")
		}
		name, backend.HTTP2 = name+"@grpc", true
	}
	return name, backend, nil
}
