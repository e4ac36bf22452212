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
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
)

// This file builds the report on one load balancer. It gets the proxy's decision from predict.go, and adds the endpoints,
// the faults and the near misses. A near miss is a rule that almost took the request, and the winner is the route that
// did.

// explainBalancer describes a request's path through one claim's load balancer, with the near misses and faults that concern it.
func (in Input) explainBalancer(claim *plan.Claim, request Request) Balancer {
	b := Balancer{
		Claim: claimName(claim), Title: claim.Title(), Health: routehealth.Down,
		Addresses: []string{}, Filters: []Filter{}, Backends: []Backend{}, Faults: []Fault{}, NearMisses: []NearMiss{}, Hops: []Hop{},
	}
	if problem := claim.Problem; problem != nil {
		owner := claim.Owner()
		b.Faults = append(b.Faults, Fault{owner.Kind + " " + owner.Namespace + "/" + owner.Name, problem.Reason, problem.Message()})
	}
	if !isServing(claim) {
		b.Answer = closedAnswer("the claim has no load balancer that serves")
		if claim.Gateway != nil {
			b.Answer = closedAnswer("the Gateway has no load balancer that serves")
		}
		return b
	}
	serving := claim.Balancer.Serving
	b.Provider = string(cmp.Or(serving.Engine.Provider, berthv1.ProviderBuiltin))
	b.Addresses = append(b.Addresses, serving.Reachable...)

	table := in.withNamedEndpoints(in.Routes.Tables[claim.Key()])
	listener, listens := findListener(claim, table, request.Port)
	if !listens {
		var others []string
		for _, other := range table.Listeners {
			others = append(others, fmt.Sprint(other.Protocol, " ", clientPort(claim, other)))
		}
		b.Answer = closedAnswer("nothing listens on TCP port %d; the listeners are %s", request.Port, JoinFirst(others, ", "))
		return b
	}

	if in.isTakenByOtherTeam(claim, listener, request) {
		b.Answer = Answer{Outcome: Hidden, Summary: "a route of another namespace takes this request, and none of yours does"}
		b.NearMisses = append(b.NearMisses, ingressMisses(table, nil, request)...)
		return b
	}
	predicted := predict(table, listener, request)
	b.Listener = describeListener(listener, predicted, request)
	b.Answer = predicted.answer
	b.Certificate = predicted.certificate
	b.Filters = append(b.Filters, predicted.filters...)
	for _, weighted := range predicted.backends {
		b.Backends = append(b.Backends, in.describeBackend(weighted, table.Backends[weighted.Name]))
	}
	if predicted.route != nil {
		b.Rule = new(ruleOf(*predicted.route))
	}
	in.observe(&b, claim, table, listener, predicted)
	if predicted.gatewayOnly {
		b.NearMisses = append(b.NearMisses, gatewayMisses(table, listener, predicted, request)...)
		b.Faults = append(b.Faults, in.gatewayFaults(claim, predicted)...)
		return b
	}
	// If there is no route and no HTTP status, the connection never got as far as routing, and no rule is a near miss.
	if predicted.route != nil || predicted.answer.Status != 0 {
		b.NearMisses = append(ingressMisses(table, predicted.route, request), in.conflictMisses(claim, predicted.route)...)
		b.NearMisses = append(b.NearMisses, gatewayMisses(table, listener, predicted, request)...)
	}
	b.Faults = append(b.Faults, in.ingressFaults(claim, predicted, request)...)
	return b
}

// describeListener describes the Gateway's listener that takes the connection or, if there is none, the load balancer's own listener.
func describeListener(listener routing.Listener, predicted prediction, request Request) *Listener {
	described := &Listener{Name: listener.Name, Protocol: string(listener.Protocol), Port: request.Port, ProxyProtocol: listener.ProxyProtocol}
	if host := predicted.gatewayListener; host != nil {
		described.Name = host.Section
		described.Protocol = string(host.Protocol)
		described.Source = host.Source.String()
		described.Host = host.Host
		described.ClientCertificate = host.TLS(request.ServerName()).RequiresCertificate()
	}
	return described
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

// withNamedEndpoints returns a copy of a table in which each backend that has a DNS name as an endpoint is marked as external.
// Only manifest files have such endpoints, and only `berth run` resolves them. Without the mark, the backend would seem to be empty.
func (in Input) withNamedEndpoints(table *routing.Table) *routing.Table {
	if !in.Files {
		return table
	}
	copied := *table
	copied.Backends = maps.Clone(table.Backends)
	for name, backend := range table.Backends {
		listed := in.endpointsOf(backend.Service)
		if i := slices.IndexFunc(listed, func(each endpoints.Endpoint) bool { return each.Name != "" }); i >= 0 {
			backend.External = &routing.ExternalName{Host: listed[i].Name}
			copied.Backends[name] = backend
		}
	}
	return &copied
}

// ruleOf describes what a route matches, and which object it came from.
func ruleOf(route routing.Route) Rule {
	rule := Rule{Match: route.Key(), Source: route.Source.String()}
	if conditions := route.When.String(); conditions != "" {
		rule.Match += " if " + conditions
	}
	return rule
}

// describeBackend lists the endpoints in the route table with their pods, followed by the Service's endpoints that are not ready.
func (in Input) describeBackend(weighted routing.WeightedBackend, spec routing.Backend) Backend {
	backend := Backend{Name: cmp.Or(weighted.Name, invalidBackend), Weight: weighted.Weight, Endpoints: []Endpoint{}}
	if spec.External != nil {
		// withNamedEndpoints sets no port.
		backend.External = strings.TrimSuffix(fmt.Sprint(spec.External.Host, ":", spec.External.Port), ":0")
	}
	remaining := in.endpointsOf(spec.Service)
	for _, inTable := range spec.Endpoints {
		endpoint := Endpoint{Address: inTable.Address.String(), Ready: !inTable.LastResort, LastResort: inTable.LastResort}
		if i := slices.IndexFunc(remaining, func(each endpoints.Endpoint) bool { return each.Address == inTable.Address }); i >= 0 {
			endpoint.Pod = remaining[i].Pod
			endpoint.Node = remaining[i].Node
			remaining = slices.Delete(remaining, i, i+1)
		}
		backend.Endpoints = append(backend.Endpoints, endpoint)
	}
	for _, each := range remaining {
		if !each.Ready {
			address := cmp.Or(each.Name, each.Address.Addr().String())
			backend.Endpoints = append(backend.Endpoints, Endpoint{Address: address, Pod: each.Pod, Node: each.Node})
		}
	}
	return backend
}

// ingressFaults lists the faults of a claim and its Ingresses that may affect the request.
// It leaves out faults of other hosts, of backends that the request does not reach, and of certificates if the request uses none.
func (in Input) ingressFaults(claim *plan.Claim, predicted prediction, request Request) []Fault {
	coversHost := func(host string) bool { return ingressHostCovers(host, request.host()) }
	ingressesWithHost := map[objectref.Ref]bool{}
	for _, each := range in.Ingresses {
		ingressesWithHost[ingressRef(each)] = slices.ContainsFunc(hostsOf(each), coversHost)
	}
	var faults []Fault
	for _, fault := range in.Routes.Faults {
		// The parent of each of these faults is the claim, so a fault of the claim itself has the same object and parent.
		isClaimFault := fault.Object == fault.Parent
		// If no route matches, the claim itself answers the request.
		isWinnerFault := isClaimFault
		if predicted.route != nil {
			isWinnerFault = fault.Object == predicted.route.Source
		}
		isRelevant := isWinnerFault || ingressesWithHost[fault.Object]
		// Faults of certificates matter only with TLS, and faults of backends only if the winner fails. Faults of
		// annotations matter only on the winner.
		switch fault.Reason {
		case ingress.ReasonSecretNotFound, ingress.ReasonInvalidCertificate, ingress.ReasonKeyMismatch,
			ingress.ReasonCertificateHostMismatch, ingress.ReasonCertificateConflict:
			isRelevant = predicted.certificate != nil && (isRelevant || isClaimFault)
		case ingress.ReasonInvalidBackend, ingress.ReasonUnsupportedBackend, ingress.ReasonServiceNotFound, ingress.ReasonServicePortNotFound,
			ingress.ReasonExternalNameNotAllowed, ingress.ReasonInvalidBackendSetting, ingress.ReasonNoNodePort:
			isRelevant = isWinnerFault && !predicted.answer.OK()
		case ingress.ReasonInvalidAnnotation, ingress.ReasonUnknownAnnotation, ingress.ReasonAdminPort:
			isRelevant = isWinnerFault
		}
		if isRelevant && fault.Parent.Key() == claim.Key() {
			faults = append(faults, Fault{fault.Object.String(), fault.Reason, fault.Message()})
		}
	}
	return faults
}
