// Package explain says what would become of a request, and which DNS records the load balancers need.
// It does no I/O, and puts the proxy's own decisions into words.
package explain

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// Input is the objects and what they ask for. It is only read.
type Input struct {
	Plan       plan.Plan
	Routes     ingress.Result
	Gateways   gateway.Result
	GatewayAPI gateway.Objects
	Ingresses  []*networkingv1.Ingress
	Services   []*corev1.Service
	Endpoints  endpoints.Index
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
	leftOut := in.leftOut(request)
	report.NearMisses = append(report.NearMisses, leftOut...)
	switch {
	case len(claims) > 0:
	case len(leftOut) > 0:
		report.Problem = fmt.Sprintf("no load balancer serves host %s, since %s is left out; its near miss gives the remedy",
			request.Name, leftOut[0].Source)
	default:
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
			router := match.Compile(table)
			_, matched := router.Ingress.Match(request.Authority, request.ingressPath(table))
			host := router.Find(listener.Port, listener.Protocol, request.Authority)
			if matched && !listener.OnlyVirtualHosts || isRoutedOn(table, listener.Port, request.host()) {
				anyHost = append(anyHost, claim)
			} else if host.IsGateway() && host.Host != "" {
				unrouted = append(unrouted, claim)
			}
		}
	}
	switch {
	case request.Address.IsValid() && len(listening) > 0:
		return listening // Load balancers on the nodes' own addresses are told apart by port.
	case len(named) > 0:
		return named
	case len(anyHost) > 0:
		return anyHost
	}
	return unrouted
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
