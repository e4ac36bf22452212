package overview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file fills in a load balancer's listeners, backends and Ingresses from its route table. gateways.go does the same
// for Gateways, whose routes are those with a VirtualHost.

// addRoutes adds the listeners, backends and Ingresses of a claim's route table to its load balancer.
func (x *index) addRoutes(b *LoadBalancer, claim types.NamespacedName, translated ingress.Result, state RunState) {
	table := translated.Tables[claim]
	if table == nil {
		return
	}
	for _, l := range table.Listeners {
		listener := Listener{Name: l.Name, Protocol: string(l.Protocol), Port: int32(cmp.Or(state.Ports[l.Name], l.Port)), Backend: l.Backend}
		if i := slices.IndexFunc(state.Status.NodePorts, func(p berthv1.NodePort) bool { return p.Listener == l.Name }); i >= 0 {
			listener.NodePort = state.Status.NodePorts[i].Port
		}
		b.Listeners = append(b.Listeners, listener)
	}
	used := table.UsedBackends()
	for _, name := range slices.Sorted(maps.Keys(table.Backends)) {
		if used[name] {
			b.Backends = append(b.Backends, x.describeBackend(name, table.Backends[name], state.Failing[name]))
		}
	}

	ingresses := ingressSet{}
	for name, boundTo := range translated.Bindings {
		if boundTo == claim {
			ingresses.findOrAdd(name)
		}
	}
	for _, fault := range translated.Faults {
		if fault.Parent.Key() != claim {
			continue
		}
		if fault.Object.Kind == objectref.Ingress {
			entry := ingresses.findOrAdd(fault.Object.Key())
			entry.Faults = append(entry.Faults, Fault{fault.Reason, fault.Message()})
		} else {
			b.Faults = append(b.Faults, Fault{fault.Reason, fault.Message()})
		}
	}
	b.assignRoutes(table, ingresses)
	for _, source := range slices.SortedFunc(maps.Keys(ingresses), objectref.Compare) {
		entry := ingresses[source]
		entry.Health = entry.computeHealth()
		b.Ingresses = append(b.Ingresses, *entry)
	}
}

// ingressSet has the Ingresses of one load balancer while they are being filled in.
type ingressSet map[objectref.Ref]*Ingress

func (s ingressSet) findOrAdd(name types.NamespacedName) *Ingress {
	ref := objectref.To(objectref.Ingress, name)
	if s[ref] == nil {
		s[ref] = &Ingress{Namespace: name.Namespace, Name: name.Name, Routes: []Route{}, Faults: []Fault{}}
	}
	return s[ref]
}

// assignRoutes adds each route of a table to the Ingress that it came from. It skips the routes of Gateways.
// A route that came from no Ingress is the claim's default backend.
func (b *LoadBalancer) assignRoutes(table *routing.Table, ingresses ingressSet) {
	backendHealth := b.healthByBackend()
	var router *match.Router
	if len(table.VirtualHosts) > 0 {
		router = match.Compile(table)
	}
	for _, key := range slices.Sorted(maps.Keys(table.Routes)) {
		route := table.Routes[key]
		if route.VirtualHost != "" || isPassthroughRedirect(route, table) {
			continue
		}
		backend := ""
		if len(route.Backends) > 0 && !route.AlwaysRedirects() {
			backend = route.Backends[0].Name
		}
		source := ingresses[route.Source]
		if source == nil {
			b.DefaultBackend = backend
			continue
		}
		shown := Route{
			Host:     route.Host,
			Path:     route.Path.Value,
			PathType: string(route.Path.Type),
			Backend:  backend,
			Health:   cmp.Or(healthWithoutBackend(route), backendHealth[backend]),
		}
		if route.Path.Type == routing.PathPrefix {
			shown.Path = cmp.Or(shown.Path, "/")
		}
		if router != nil {
			source.checkHostTakenByGateway(&shown, table.Listeners, router)
		}
		source.Routes = append(source.Routes, shown)
	}
}

// healthWithoutBackend returns the health of a route that sends nothing to a backend: Down if it is closed, and Healthy if it redirects.
// It returns "" for any other route, whose health is that of its backends.
func healthWithoutBackend(route routing.Route) Health {
	if route.IsClosed() {
		return Down
	}
	if route.AlwaysRedirects() {
		return Healthy
	}
	return ""
}

// isPassthroughRedirect reports whether a route is the one that ssl-passthrough adds to redirect plain HTTP to HTTPS.
// That route needs no backend, so it must not be shown as down.
func isPassthroughRedirect(route routing.Route, table *routing.Table) bool {
	if route.Path.Type != routing.PathFallback || len(route.Backends) > 0 || len(route.Filters) == 0 {
		return false
	}
	passthrough := routing.Route{Host: route.Host, Path: routing.PathMatch{Type: routing.PathPassthrough}}
	_, hasPassthrough := table.Routes[passthrough.Key()]
	return hasPassthrough
}

// checkHostTakenByGateway adds a fault to the Ingress for each port on which a Gateway, and not the route, gets the
// route's host. It marks the route as down if Gateways get the host on every port, and as degraded if they get it on some
// ports.
func (i *Ingress) checkHostTakenByGateway(route *Route, listeners []routing.Listener, router *match.Router) {
	// No route can name the label "_", so that label stands for the names under a wildcard that have no route of their own.
	sampleHost := strings.Replace(route.Host, "*", "_", 1)
	isPassthrough := route.PathType == string(routing.PathPassthrough)
	var takenSomewhere, servedSomewhere bool
	for _, l := range listeners {
		carriesRoute := l.Protocol == routing.HTTPS || l.Protocol == routing.HTTP && !isPassthrough
		// OnlyVirtualHosts marks a port that a Gateway opened, on which no Ingress is served.
		if !carriesRoute || l.OnlyVirtualHosts {
			continue
		}
		chosen := router.Find(l.Port, l.Protocol, sampleHost)
		if !chosen.IsGateway() {
			servedSomewhere = true
			continue
		}
		takenSomewhere = true
		message := fmt.Sprintf("on port %d, host %s goes to listener %s of %s, and not to these rules; "+
			"remove them once its routes serve every path, or take the host out of those routes",
			l.Port, cmp.Or(route.Host, "*"), chosen.Section, chosen.Source)
		i.Faults = appendNewFault(i.Faults, Fault{"HostWithGateway", message})
	}
	if takenSomewhere && !servedSomewhere {
		route.Health = Down
	} else if takenSomewhere && route.Health != Down {
		route.Health = Degraded
	}
}

// computeHealth returns Healthy if nothing is wrong with an Ingress, Degraded if some route still works, and otherwise Down.
func (i *Ingress) computeHealth() Health {
	hasBadRoute := slices.ContainsFunc(i.Routes, func(r Route) bool { return r.Health == Down || r.Health == Degraded })
	hasWorkingRoute := slices.ContainsFunc(i.Routes, func(r Route) bool { return r.Health != Down })
	switch {
	case len(i.Faults) == 0 && !hasBadRoute:
		return Healthy
	case hasWorkingRoute:
		return Degraded
	}
	return Down
}
