package explain

import (
	"net/netip"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
)

// This file adds what the proxies have really seen to a prediction. Package routehealth judges it, as it does for `berth status`.

// observe fills in the health and the traffic of the path that a request would take.
func (in Input) observe(b *Balancer, claim *plan.Claim, table *routing.Table, listener routing.Listener, predicted prediction) {
	judge := routehealth.NewJudge(table, in.Traffic[claim.Key()], in.Now, nil)
	for _, backend := range b.Backends {
		for i, endpoint := range backend.Endpoints {
			// An endpoint that is not in the route table has no port in its address, so it does not parse.
			if address, err := netip.ParseAddrPort(endpoint.Address); err == nil {
				if cause := judge.Endpoint(backend.Name, address).Cause; cause != nil {
					backend.Endpoints[i].Cause = cause.Cause
				}
			}
		}
	}

	result := routehealth.Result{Health: routehealth.Healthy}
	reachesBackend := b.Answer.Outcome == Forwarded || b.Answer.Outcome == PassedThrough
	switch {
	case !b.Answer.OK():
		result.Health = routehealth.Down
	case reachesBackend && predicted.route != nil:
		result = judge.Delivery(predicted.routeName, predicted.backends)
	case reachesBackend:
		result = judge.Listener(listener)
	}
	if certificate := predicted.certificate; certificate != nil {
		if cause := judge.CertificateFault(certificate.Name); cause != nil {
			result = routehealth.Result{Health: routehealth.Down, Cause: cause}
		}
	}
	// A status in a manifest file was saved from some cluster, and says nothing about `berth run`.
	if !in.Files {
		result = result.WithOutage(claim.Stored.Status)
	}
	b.Health = result.Health
	if result.Cause != nil {
		b.Cause = &Fault{Source: claim.Title(), Reason: result.Cause.Reason, Message: result.Cause.Message()}
	}

	if predicted.route != nil {
		b.Traffic = judge.RouteTraffic(predicted.routeName)
		if b.Cause != nil {
			b.Cause.Source = predicted.route.Source.String()
		}
	} else if listener.Backend != "" {
		b.Traffic = judge.ListenerTraffic(listener.Name)
	}
}

// isTakenByOtherTeam reports whether a route that a team may not see would get the request.
func (in Input) isTakenByOtherTeam(claim *plan.Claim, listener routing.Listener, request Request) bool {
	if in.Team == nil {
		return false
	}
	// Only the routes for the request's host are compiled, so the cost does not grow with other teams' routes.
	whole := in.Team.WholeTables[claim.Key()]
	rivals := &routing.Table{Frontend: whole.Frontend, VirtualHosts: whole.VirtualHosts, Routes: map[string]routing.Route{}}
	for name, route := range whole.Routes {
		if routing.HostCovers(route.Host, request.host()) || routing.HostCovers(route.Host, request.Name) {
			rivals.Routes[name] = route
		}
	}
	rivals.Certificates = whole.Certificates
	winner := predict(rivals, listener, request).route
	return winner != nil && winner.Source.Namespace != in.Team.Namespace
}
