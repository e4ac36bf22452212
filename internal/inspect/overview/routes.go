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
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file fills in a load balancer's listeners, backends and Ingresses from its route table. gateways.go does the same
// for Gateways, whose routes are those with a VirtualHost.

// addRoutes adds the listeners, backends and Ingresses of a claim's route table to its load balancer.
func (x *index) addRoutes(b *LoadBalancer, claim types.NamespacedName, translated ingress.Result, served *servedTable) {
	if translated.Tables[claim] == nil {
		return
	}
	table, state := served.Table, served.state
	used := table.UsedBackends()
	for _, name := range slices.Sorted(maps.Keys(table.Backends)) {
		if used[name] {
			b.Backends = append(b.Backends, x.describeBackend(name, table.Backends[name], served.judge))
		}
	}
	served.backendHealth = b.healthByBackend()

	for _, l := range table.Listeners {
		listener := Listener{Name: l.Name, Protocol: string(l.Protocol), Port: int32(cmp.Or(state.Ports[l.Name], l.Port)), Backend: l.Backend}
		if i := slices.IndexFunc(state.Status.NodePorts, func(p berthv1.NodePort) bool { return p.Listener == l.Name }); i >= 0 {
			listener.NodePort = state.Status.NodePorts[i].Port
		}
		listener.Health, listener.Observed = served.observeListener(l)
		b.Listeners = append(b.Listeners, listener)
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
	b.assignRoutes(served, ingresses)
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
func (b *LoadBalancer) assignRoutes(served *servedTable, ingresses ingressSet) {
	table := served.Table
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
			Host:       route.Host,
			Path:       route.Path.Value,
			PathType:   string(route.Path.Type),
			Backend:    backend,
			Ports:      served.portsOf(route),
			RedirectTo: describeRedirect(route),
			Backends:   served.sharesOf(route),
		}
		shown.Health, shown.Observed = served.observeRoutes(key)
		if route.Path.Type == routing.PathPrefix {
			shown.Path = cmp.Or(shown.Path, "/")
		}
		if router != nil {
			source.checkHostTakenByGateway(&shown, table.Listeners, router)
		}
		source.Routes = append(source.Routes, shown)
		// A canary Ingress has no route of its own, so it shows the route that it takes a share of.
		for _, filter := range route.Filters {
			if filter.Canary != nil && ingresses[filter.Canary.Source] != nil {
				ingresses[filter.Canary.Source].Routes = append(ingresses[filter.Canary.Source].Routes, shown)
			}
		}
	}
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

// computeHealth combines the health of an Ingress's routes. A fault makes an Ingress degraded, even if its routes work.
func (i *Ingress) computeHealth() Health {
	if len(i.Routes) == 0 && len(i.Faults) == 0 {
		return Healthy // The Ingress only supplies a certificate.
	}
	var healths []Health
	for _, route := range i.Routes {
		healths = append(healths, route.Health)
	}
	return withFaults(routehealth.Combine(healths), i.Faults)
}

func withFaults(health Health, faults []Fault) Health {
	if health != Down && len(faults) > 0 {
		return Degraded
	}
	return health
}
