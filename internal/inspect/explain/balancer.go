package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

func (in Input) follow(claim *plan.Claim, request Request) Balancer {
	b := Balancer{
		Claim: nameOf(claim), Title: claim.Title(), Addresses: []string{}, Filters: []Filter{}, Backends: []Backend{},
		Faults: []Fault{}, NearMisses: []Miss{}, Hops: []Hop{},
	}
	if problem := claim.Problem; problem != nil {
		owner := claim.Owner()
		b.Faults = append(b.Faults, Fault{owner.Kind + " " + owner.Namespace + "/" + owner.Name, problem.Reason, problem.Message()})
	}
	if !isServing(claim) {
		b.Answer = closed("the claim has no load balancer that serves")
		if claim.Gateway != nil {
			b.Answer = closed("the Gateway has no load balancer that serves")
		}
		return b
	}
	serving, table := claim.Balancer.Serving, in.withNamedEndpoints(in.Routes.Tables[claim.Key()])
	b.Provider, b.Addresses = string(cmp.Or(serving.Stock.Provider, berthv1.ProviderBuiltin)), append(b.Addresses, serving.Reachable...)
	listener, listens := listenerOn(claim, table, request.Port)
	if !listens {
		var others []string
		for _, other := range table.Listeners {
			others = append(others, fmt.Sprint(other.Protocol, " ", outerPort(claim, other)))
		}
		b.Answer = closed("nothing listens on TCP port %d; the listeners are %s", request.Port, strings.Join(others, ", "))
		return b
	}
	b.Listener = &Listener{Name: listener.Name, Protocol: string(listener.Protocol), Port: request.Port, ProxyProtocol: listener.ProxyProtocol}
	v := decide(table, listener, request)
	if host, l := v.gateway, b.Listener; host != nil {
		l.Name, l.Protocol, l.Source, l.Host = host.Section, string(host.Protocol), host.Source.String(), host.Host
		l.ClientCertificate = host.TLS(request.ServerName()).RequiresCertificate()
	}
	b.Answer, b.Filters, b.Certificate = v.answer, append(b.Filters, v.filters...), v.certificate
	for _, weighted := range v.backends {
		b.Backends = append(b.Backends, in.backend(weighted, table.Backends[weighted.Name]))
	}
	if v.route != nil {
		b.Rule = new(ruleOf(*v.route))
	}
	if v.ofGateway {
		b.NearMisses = append(b.NearMisses, gatewayMisses(table, listener, v, request)...)
		b.Faults = append(b.Faults, in.gatewayFaults(claim, v)...)
		return b
	}
	if v.route != nil || v.answer.Status != 0 {
		b.NearMisses = append(nearMisses(table, v.route, request), in.displaced(claim, v.route)...)
		b.NearMisses = append(b.NearMisses, gatewayMisses(table, listener, v, request)...)
	}
	b.Faults = append(b.Faults, in.faults(claim, v, request)...)
	return b
}

// endpointsOf lists the endpoints of a Service's port, ready or not.
func (in Input) endpointsOf(ref routing.ServicePort) []endpoints.Endpoint {
	for _, service := range in.Services {
		if port, found := endpoints.FindPort(service, ref); found {
			return in.Endpoints.List(service, port)
		}
	}
	return nil
}

// withNamedEndpoints keeps a backend from seeming empty when only `berth run` looks up its endpoints.
func (in Input) withNamedEndpoints(table *routing.Table) *routing.Table {
	if !in.Files {
		return table
	}
	next := *table
	next.Backends = maps.Clone(table.Backends)
	for name, backend := range table.Backends {
		listed := in.endpointsOf(backend.Service)
		if i := slices.IndexFunc(listed, func(each endpoints.Endpoint) bool { return each.Name != "" }); i >= 0 {
			backend.External = &routing.ExternalName{Host: listed[i].Name}
			next.Backends[name] = backend
		}
	}
	return &next
}

func ruleOf(route routing.Route) Rule {
	if when := route.When.String(); when != "" {
		return Rule{route.Key() + " if " + when, route.Source.String()}
	}
	return Rule{route.Key(), route.Source.String()}
}

// backend names the pods behind the table's endpoints, and adds those that are left out for not being ready.
func (in Input) backend(weighted routing.WeightedBackend, spec routing.Backend) Backend {
	backend := Backend{Name: cmp.Or(weighted.Name, invalidBackend), Weight: weighted.Weight, Endpoints: []Endpoint{}}
	if spec.External != nil {
		backend.External = strings.TrimSuffix(fmt.Sprint(spec.External.Host, ":", spec.External.Port), ":0")
	}
	listed := in.endpointsOf(spec.Service)
	for _, used := range spec.Endpoints {
		endpoint := Endpoint{Address: used.Address.String(), Ready: !used.LastResort, LastResort: used.LastResort}
		if i := slices.IndexFunc(listed, func(each endpoints.Endpoint) bool { return each.Address == used.Address }); i >= 0 {
			endpoint.Pod, endpoint.Node = listed[i].Pod, listed[i].Node
			listed = slices.Delete(listed, i, i+1)
		}
		backend.Endpoints = append(backend.Endpoints, endpoint)
	}
	for _, each := range listed {
		if !each.Ready {
			address := cmp.Or(each.Name, each.Address.Addr().String())
			backend.Endpoints = append(backend.Endpoints, Endpoint{Address: address, Pod: each.Pod, Node: each.Node})
		}
	}
	return backend
}

// faults leaves out those of other hosts, of backends that the request does not meet, and of certificates that it does not see.
func (in Input) faults(claim *plan.Claim, v verdict, request Request) []Fault {
	onHost := map[objectref.Ref]bool{}
	for _, each := range in.Ingresses {
		onHost[sourceOf(each)] = slices.ContainsFunc(hostsOf(each), func(host string) bool { return covers(host, request.host()) })
	}
	var faults []Fault
	for _, fault := range in.Routes.Faults {
		source, ofClaim := fault.Object, fault.Object == fault.Parent
		ofWinner := v.route != nil && v.route.Source == source || v.route == nil && ofClaim
		bears := ofWinner || onHost[source]
		switch fault.Reason {
		case ingress.ReasonSecretNotFound, ingress.ReasonInvalidCertificate, ingress.ReasonKeyMismatch,
			ingress.ReasonCertificateHostMismatch, ingress.ReasonCertificateConflict:
			bears = v.certificate != nil && (bears || ofClaim)
		case ingress.ReasonInvalidBackend, ingress.ReasonUnsupportedBackend, ingress.ReasonServiceNotFound, ingress.ReasonServicePortNotFound,
			ingress.ReasonExternalNameNotAllowed, ingress.ReasonInvalidBackendSetting, ingress.ReasonNoNodePort:
			bears = ofWinner && !v.answer.OK()
		case ingress.ReasonInvalidAnnotation, ingress.ReasonUnknownAnnotation, ingress.ReasonAdminPort:
			bears = ofWinner
		}
		if bears && fault.Parent.Key() == claim.Key() {
			faults = append(faults, Fault{source.String(), fault.Reason, fault.Message()})
		}
	}
	return faults
}
