package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// Input is the objects of a cluster or of manifest files, with the plan and the route tables that follow from them.
// This package never changes it.
type Input struct {
	Plan       plan.Plan
	Routes     ingress.Result
	Gateways   gateway.Result
	GatewayAPI gateway.Objects
	Ingresses  []*networkingv1.Ingress
	Services   []*corev1.Service
	Endpoints  endpoints.Index
	// Files is true if the objects are manifest files for `berth run`. An endpoint may then be a DNS name instead of an address.
	Files bool
	// Traffic has what each claim's proxies have seen, and Now is the time that certificates are judged at.
	Traffic map[types.NamespacedName]trafficapi.Evidence
	Now     time.Time
	// Team is set if the other fields have only what one namespace may see.
	Team *Team
}

// Team is the namespace that a request is explained for.
type Team struct {
	Namespace string
	// WholeTables have every team's routes, by claim. They only decide whether another team's route takes the request.
	WholeTables map[types.NamespacedName]*routing.Table
}

// NewInput makes the input from a snapshot and its resolution.
func NewInput(
	objects *snapshot.Snapshot, resolved resolve.Resolution, traffic map[types.NamespacedName]trafficapi.Evidence, now time.Time,
) Input {
	return Input{
		Plan:       resolved.Plan,
		Routes:     resolved.Routes,
		Gateways:   resolved.Gateways,
		GatewayAPI: objects.GatewayAPI,
		Ingresses:  objects.Ingresses,
		Services:   objects.Services,
		Endpoints:  endpoints.NewIndex(objects.EndpointSlices),
		Traffic:    traffic,
		Now:        now,
	}
}

// FindClaim returns the claim NAMESPACE/NAME, or the claim that serves gateway/NAMESPACE/NAME. It returns nil if there is none.
func (in Input) FindClaim(key string) *plan.Claim {
	for _, claim := range in.Plan.Claims {
		if claimName(claim) == key {
			return claim
		}
	}
	for _, each := range in.Plan.Gateways {
		if "gateway/"+each.Key().String() == key {
			return each.ServedBy
		}
	}
	return nil
}

func isServing(claim *plan.Claim) bool { return claim.Balancer != nil && claim.Balancer.Serving != nil }

// Explain predicts what each load balancer that serves a request would do with it. If onlyClaim is not nil, Explain
// considers that claim's load balancer alone, whether or not it serves the request's host.
func Explain(in Input, request Request, onlyClaim *plan.Claim) Report {
	report := Report{Method: request.Method, URL: request.URL, Host: request.host(), LoadBalancers: []Balancer{}}
	claims := []*plan.Claim{onlyClaim}
	if onlyClaim == nil {
		claims = in.claimsServing(request)
	}
	var anySucceeds, anyRefuses bool
	for _, claim := range claims {
		balancer := in.explainBalancer(claim, request)
		if balancer.Health != routehealth.Down {
			anySucceeds = true
			// A load balancer that does not listen on the port does not count as refusing.
		} else if balancer.Listener != nil {
			anyRefuses = true
		}
		report.LoadBalancers = append(report.LoadBalancers, balancer)
	}
	report.OK = anySucceeds && !anyRefuses

	excluded := in.excludedIngressMisses(request)
	report.NearMisses = append(in.unboundIngressMisses(request), in.unattachedRouteMisses(request)...)
	report.NearMisses = append(report.NearMisses, excluded...)
	for _, claim := range in.Plan.Claims {
		if isServing(claim) && !slices.Contains(claims, claim) {
			report.NearMisses = append(report.NearMisses, otherBalancerMisses(claim, in.Routes.Tables[claim.Key()], request)...)
		}
	}
	if len(claims) == 0 {
		report.Problem = in.explainNoBalancer(request, excluded)
	}
	return report
}

// claimsServing finds the claims whose load balancers would get a request. It returns the first of these groups that is not empty:
//
//  1. for a URL with an IP address, the claims that have the address and listen on the port;
//  2. the claims that have the URL's address or name, or that have a route or a default certificate for the name;
//  3. the claims that listen on the port, and have a route that takes the request without naming the URL's host;
//  4. the claims with a Gateway listener for the host, though no route takes the request.
func (in Input) claimsServing(request Request) []*plan.Claim {
	var withAddressAndPort, withName, withCatchAll, withListenerOnly []*plan.Claim
	for _, claim := range in.Plan.Claims {
		if !isServing(claim) {
			continue
		}
		table := in.Routes.Tables[claim.Key()]
		serving := claim.Balancer.Serving
		listener, listens := findListener(claim, table, request.Port)
		switch {
		case slices.Contains(serving.Reachable, request.Name):
			withName = append(withName, claim)
			if listens {
				withAddressAndPort = append(withAddressAndPort, claim)
			}
		case request.Address.IsValid():
			// The URL has an address that is not this claim's.
		case servesName(table, serving, request.Name):
			withName = append(withName, claim)
		case listens:
			router := match.Compile(table)
			_, ingressMatches := router.Ingress.Match(request.Authority, request.ingressPath(table))
			host := router.Find(listener.Port, listener.Protocol, request.Authority)
			// Ingresses are not served on a port that a Gateway opened, which OnlyVirtualHosts marks.
			if ingressMatches && !listener.OnlyVirtualHosts || hasGatewayRouteOnPort(table, listener.Port, request.host()) {
				withCatchAll = append(withCatchAll, claim)
			} else if host.IsGateway() && host.Host != "" {
				withListenerOnly = append(withListenerOnly, claim)
			}
		}
	}
	switch {
	case request.Address.IsValid() && len(withAddressAndPort) > 0:
		return withAddressAndPort // Several load balancers can use the nodes' own addresses, each on different ports.
	case len(withName) > 0:
		return withName
	case len(withCatchAll) > 0:
		return withCatchAll
	}
	return withListenerOnly
}

// servesName reports whether a load balancer has a route or a default certificate for a DNS name, exactly or by a wildcard.
func servesName(table *routing.Table, serving *plan.Serving, name string) bool {
	coversName := func(pattern string) bool { return ingressHostCovers(pattern, name) }
	return hasGatewayRouteForName(table, name) || slices.ContainsFunc(servedNames(table, serving, ""), coversName)
}

// explainNoBalancer says why no load balancer gets the request. The caller passes the result of excludedIngressMisses.
func (in Input) explainNoBalancer(request Request, excluded []NearMiss) string {
	if len(excluded) > 0 {
		return fmt.Sprintf("no load balancer serves host %s, since %s is left out; its near miss gives the remedy",
			request.Name, excluded[0].Source)
	}
	if in.Team != nil {
		return fmt.Sprintf("no route of namespace %s serves %s; check -n, or see `berth status` for what its routes serve",
			in.Team.Namespace, request.Name)
	}
	if !request.Address.IsValid() {
		return fmt.Sprintf("no load balancer serves host %s; "+
			"add it to an Ingress of a claim's class or to a Gateway's route, or see `berth dns` for what is served", request.Name)
	}
	for _, service := range in.Plan.Services {
		if slices.Contains(service.Addresses, request.Address) {
			return fmt.Sprintf("address %s belongs to Service %s, which has no proxy and no rules; run `kubectl describe service %s -n %s`",
				request.Name, service.Key(), service.Key().Name, service.Key().Namespace)
		}
	}
	return fmt.Sprintf("no load balancer has address %s; see `berth status -A` for the addresses", request.Name)
}

// findListener finds the listener that a client reaches at a TCP port.
func findListener(claim *plan.Claim, table *routing.Table, port uint16) (routing.Listener, bool) {
	for _, listener := range table.Listeners {
		if listener.Protocol != routing.UDP && clientPort(claim, listener) == port {
			return listener, true
		}
	}
	return routing.Listener{}, false
}

// clientPort returns the port at which clients reach a listener. With exposure NodePort, that is the listener's node port.
func clientPort(claim *plan.Claim, listener routing.Listener) uint16 {
	if claim.Balancer.Serving.Settings.Exposure == berthv1.ExposureNodePort {
		for _, nodePort := range claim.Stored.Status.NodePorts {
			if nodePort.Listener == listener.Name {
				return uint16(nodePort.Port)
			}
		}
	}
	return listener.Port
}

// JoinFirst joins the first few items of a list for a message, and counts the rest, as in "a, b and 7 more".
func JoinFirst(items []string, separator string) string {
	const maxItems = 10
	if len(items) <= maxItems {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:maxItems], separator), len(items)-maxItems)
}
