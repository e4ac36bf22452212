// Package explain says what would become of a request, and which DNS records the load balancers need.
// It does no I/O, and asks the proxy's own matcher and filters.
package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/plan"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/translate/gateway"
	"github.com/berth-lb/berth/internal/translate/ingress"
)

// Input is the objects and what they ask for. It is only read.
type Input struct {
	Plan           plan.Plan
	Routes         ingress.Result
	Gateways       gateway.Result
	GatewayAPI     gateway.Objects
	Ingresses      []*networkingv1.Ingress
	EndpointSlices []*discoveryv1.EndpointSlice
	// Files says that the objects are for `berth run`, where an endpoint may have a name in place of an address.
	Files bool
}

// Claim finds one by NAMESPACE/NAME or gateway/NAMESPACE/NAME, or returns nil.
func (in Input) Claim(key string) *plan.Claim {
	for _, claim := range in.Plan.Claims {
		if nameOf(claim) == key {
			return claim
		}
	}
	for _, each := range in.Plan.Gateways {
		if "gateway/"+each.Key().String() == key {
			return each.On
		}
	}
	return nil
}

func isServing(claim *plan.Claim) bool { return claim.Balancer != nil && claim.Balancer.Serving != nil }

// Explain follows a request through every load balancer that serves it, or only through that of a claim, if it is not nil.
func Explain(in Input, request Request, only *plan.Claim) Report {
	report := Report{Method: request.Method, URL: request.URL, Host: request.host(), LoadBalancers: []Balancer{}, NearMisses: append(in.unbound(request), in.unattached(request)...)}
	claims := in.serving(request)
	if only != nil {
		claims = []*plan.Claim{only}
	}
	reached, refused := false, false
	for _, claim := range claims {
		balancer := in.follow(claim, request)
		reached = reached || balancer.Answer.OK()
		refused = refused || balancer.Listener != nil && !balancer.Answer.OK()
		report.LoadBalancers = append(report.LoadBalancers, balancer)
	}
	report.OK = reached && !refused
	if len(claims) == 0 {
		report.Problem = in.whyNone(request)
	}
	for _, claim := range in.Plan.Claims {
		if isServing(claim) && !slices.Contains(claims, claim) {
			report.NearMisses = append(report.NearMisses, elsewhere(claim, in.Routes.Tables[claim.Key()], request)...)
		}
	}
	return report
}

// serving prefers the load balancers that have the URL's name or address to those that take any host.
func (in Input) serving(request Request) []*plan.Claim {
	var named, listening, anyHost, unrouted []*plan.Claim
	for _, claim := range in.Plan.Claims {
		if !isServing(claim) {
			continue
		}
		table, serving := in.Routes.Tables[claim.Key()], claim.Balancer.Serving
		listener, listens := listenerOn(claim, table, request.Port)
		switch {
		case slices.Contains(serving.Reachable, request.Name):
			named = append(named, claim)
			if listens {
				listening = append(listening, claim)
			}
		case request.Address.IsValid():
		case hostsName(table, request.Name), slices.ContainsFunc(namesOf(table, serving, ""), func(name string) bool { return covers(name, request.Name) }):
			named = append(named, claim)
		case listens:
			if _, matched := routing.Compile(ofIngresses(table).Routes).Match(request.Authority, request.on(table).path()); matched && !listener.OnlyVirtualHosts ||
				len(hostedOn(table, listener.Port, request.host())) > 0 {
				anyHost = append(anyHost, claim)
			} else if door, _ := doorsOf(table).Find(listener.Port, listener.Protocol, request.Authority); door != nil && door.Host != "" {
				unrouted = append(unrouted, claim)
			}
		}
	}
	if len(named)+len(anyHost) == 0 {
		return unrouted
	}
	if len(named) == 0 {
		return anyHost
	}
	// Load balancers on the nodes' own addresses are told apart by port.
	if request.Address.IsValid() && len(listening) > 0 {
		return listening
	}
	return named
}

func (in Input) whyNone(request Request) string {
	if !request.Address.IsValid() {
		return fmt.Sprintf("no load balancer serves host %s; add it to an Ingress of a claim's class or to a Gateway's route, or see `berth dns` for what is served", request.Name)
	}
	for _, service := range in.Plan.Services {
		if slices.Contains(service.Addresses, request.Address) {
			return fmt.Sprintf("address %s belongs to Service %s, which no proxy or rule stands before; see `kubectl describe` of it", request.Name, service.Key())
		}
	}
	return fmt.Sprintf("no load balancer has address %s; see `berth status -A` for the addresses", request.Name)
}

// listenerOn finds the listener that a client reaches at a TCP port.
func listenerOn(claim *plan.Claim, table *routing.Table, port uint16) (routing.Listener, bool) {
	for _, listener := range table.Listeners {
		if listener.Protocol != routing.UDP && outerPort(claim, listener) == port {
			return listener, true
		}
	}
	return routing.Listener{}, false
}

func outerPort(claim *plan.Claim, listener routing.Listener) uint16 {
	if claim.Balancer.Serving.Settings.Exposure == berthv1.ExposureNodePort {
		for _, nodePort := range claim.Stored.Status.NodePorts {
			if nodePort.Listener == listener.Name {
				return uint16(nodePort.Port)
			}
		}
	}
	return listener.Port
}

func (in Input) follow(claim *plan.Claim, request Request) Balancer {
	b := Balancer{
		Claim: nameOf(claim), Addresses: []string{}, Filters: []Filter{}, Backends: []Backend{},
		Faults: []Fault{}, NearMisses: []Miss{}, Hops: []Hop{},
	}
	if problem := claim.Problem; problem != nil {
		owner := claim.Owner()
		b.Faults = append(b.Faults, Fault{owner.Kind + " " + owner.Namespace + "/" + owner.Name, problem.Reason, problem.Message})
	}
	if !isServing(claim) {
		b.Answer = closed("the %s has no load balancer that serves", strings.Fields(claim.Title())[0])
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
	if door := v.door; door != nil {
		l := b.Listener
		l.Name, l.Protocol, l.Source, l.Host, l.ClientCertificate = door.Section, string(door.Protocol), door.Source, door.Host, requiresCertificate(door)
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
		b.NearMisses = append(nearMisses(ofIngresses(table), v.route, request), in.displaced(claim, v.route)...)
		b.NearMisses = append(b.NearMisses, gatewayMisses(table, listener, v, request)...)
	}
	b.Faults = append(b.Faults, in.faults(claim, v, request)...)
	return b
}

// withNamedEndpoints keeps a backend from seeming empty when only `berth run` looks up its endpoints.
func (in Input) withNamedEndpoints(table *routing.Table) *routing.Table {
	next := *table
	next.Backends = maps.Clone(table.Backends)
	for _, slice := range in.EndpointSlices {
		if !in.Files || slice.AddressType != discoveryv1.AddressTypeFQDN || len(slice.Endpoints) == 0 || len(slice.Endpoints[0].Addresses) == 0 {
			continue
		}
		for name, backend := range table.Backends {
			if strings.HasPrefix(name, slice.Namespace+"/"+slice.Labels[discoveryv1.LabelServiceName]+":") {
				backend.External = &routing.ExternalName{Host: slice.Endpoints[0].Addresses[0]}
				next.Backends[name] = backend
			}
		}
	}
	return &next
}

func ruleOf(route routing.Route) Rule {
	if when := route.When.String(); when != "" {
		return Rule{route.Key() + " if " + when, route.Source}
	}
	return Rule{route.Key(), route.Source}
}

// backend names the pods behind the table's endpoints, and adds those that are left out for not being ready.
func (in Input) backend(weighted routing.WeightedBackend, spec routing.Backend) Backend {
	backend := Backend{Name: cmp.Or(weighted.Name, invalidBackend), Weight: weighted.Weight, Endpoints: []Endpoint{}}
	if spec.External != nil {
		backend.External = strings.TrimSuffix(fmt.Sprint(spec.External.Host, ":", spec.External.Port), ":0")
	}
	service, _, _ := strings.Cut(weighted.Name, ":")
	listed := map[string]Endpoint{}
	for _, slice := range in.EndpointSlices {
		if slice.Namespace+"/"+slice.Labels[discoveryv1.LabelServiceName] != service {
			continue
		}
		for _, each := range slice.Endpoints {
			if len(each.Addresses) > 0 {
				listed[each.Addresses[0]] = Endpoint{
					Address: each.Addresses[0], Pod: cmp.Or(each.TargetRef, &corev1.ObjectReference{}).Name,
					Node: *cmp.Or(each.NodeName, new("")), Ready: *cmp.Or(each.Conditions.Ready, new(true)),
				}
			}
		}
	}
	used := map[string]bool{}
	for _, each := range spec.Endpoints {
		ip := each.Address.Addr().String()
		used[ip] = true
		backend.Endpoints = append(backend.Endpoints, Endpoint{each.Address.String(), listed[ip].Pod, listed[ip].Node, !each.LastResort, each.LastResort})
	}
	for ip, endpoint := range listed {
		if !used[ip] && !endpoint.Ready {
			backend.Endpoints = append(backend.Endpoints, endpoint)
		}
	}
	slices.SortFunc(backend.Endpoints[len(spec.Endpoints):], func(a, b Endpoint) int { return cmp.Compare(a.Address, b.Address) })
	return backend
}

// faults leaves out those of other hosts, of backends that the request does not meet, and of certificates that it does not see.
func (in Input) faults(claim *plan.Claim, v verdict, request Request) []Fault {
	onHost := map[string]bool{}
	for _, each := range in.Ingresses {
		onHost[sourceOf(each)] = slices.ContainsFunc(hostsOf(each), func(host string) bool { return covers(host, request.host()) })
	}
	var faults []Fault
	for _, fault := range in.Routes.Faults {
		source, ofClaim := "Ingress "+fault.Ingress.String(), fault.Ingress.Name == ""
		if ofClaim {
			source = "LoadBalancerClaim " + fault.Claim.String()
		}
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
		if bears && fault.Claim == claim.Key() {
			faults = append(faults, Fault{source, fault.Reason, fault.Message})
		}
	}
	return faults
}

func sourceOf(each *networkingv1.Ingress) string {
	return "Ingress " + each.Namespace + "/" + each.Name
}

func hostsOf(each *networkingv1.Ingress) []string {
	var hosts []string
	for _, rule := range each.Spec.Rules {
		hosts = append(hosts, rule.Host)
	}
	for _, entry := range each.Spec.TLS {
		hosts = append(hosts, entry.Hosts...)
	}
	return hosts
}
