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

func (x *index) addRoutes(b *LoadBalancer, claim types.NamespacedName, result ingress.Result, live Live) {
	table := result.Tables[claim]
	if table == nil {
		return
	}
	for _, l := range table.Listeners {
		listener := Listener{Name: l.Name, Protocol: string(l.Protocol), Port: int32(cmp.Or(live.Ports[l.Name], l.Port)), Backend: l.Backend}
		if i := slices.IndexFunc(live.Status.NodePorts, func(p berthv1.NodePort) bool { return p.Listener == l.Name }); i >= 0 {
			listener.NodePort = live.Status.NodePorts[i].Port
		}
		b.Listeners = append(b.Listeners, listener)
	}
	health, used := map[string]Health{"": Down}, table.UsedBackends()
	for _, name := range slices.Sorted(maps.Keys(table.Backends)) {
		if !used[name] {
			continue
		}
		backend := x.backend(name, table.Backends[name], live.Failing[name])
		b.Backends, health[name] = append(b.Backends, backend), backend.Health
	}
	bySource := map[objectref.Ref]*Ingress{}
	entry := func(name types.NamespacedName) *Ingress {
		source := objectref.To(objectref.Ingress, name)
		if bySource[source] == nil {
			bySource[source] = &Ingress{Namespace: name.Namespace, Name: name.Name, Routes: []Route{}, Faults: []Fault{}}
		}
		return bySource[source]
	}
	for name, boundTo := range result.Bindings {
		if boundTo == claim {
			entry(name)
		}
	}
	for _, fault := range result.Faults {
		if fault.Parent.Key() == claim && fault.Object.Kind != objectref.Ingress {
			b.Faults = append(b.Faults, Fault{fault.Reason, fault.Message()})
		} else if fault.Parent.Key() == claim {
			at := entry(fault.Object.Key())
			at.Faults = append(at.Faults, Fault{fault.Reason, fault.Message()})
		}
	}
	var router *match.Router
	if len(table.VirtualHosts) > 0 {
		router = match.Compile(table)
	}
	for _, key := range slices.Sorted(maps.Keys(table.Routes)) {
		route, backend := table.Routes[key], ""
		if route.VirtualHost != "" || redirectsToPassthrough(route, table) {
			continue
		}
		if len(route.Backends) > 0 && !route.Redirects() {
			backend = route.Backends[0].Name
		}
		if source := bySource[route.Source]; source != nil {
			path := route.Path.Value
			if route.Path.Type == routing.PathPrefix {
				path = cmp.Or(path, "/")
			}
			source.Routes = append(source.Routes, Route{
				Host: route.Host, Path: path, PathType: string(route.Path.Type), Backend: backend, Health: cmp.Or(ownHealth(route), health[backend]),
			})
			if router != nil {
				source.noteTaken(&source.Routes[len(source.Routes)-1], table.Listeners, router)
			}
		} else {
			b.DefaultBackend = backend
		}
	}
	for _, source := range slices.SortedFunc(maps.Keys(bySource), objectref.Compare) {
		each := bySource[source]
		each.Health = each.health()
		b.Ingresses = append(b.Ingresses, *each)
	}
}

// ownHealth is the health of a route that sends nothing to a backend. It is empty for a route whose backends decide.
func ownHealth(route routing.Route) Health {
	if route.Shut() {
		return Down
	}
	if route.Redirects() {
		return Healthy
	}
	return ""
}

// redirectsToPassthrough tells the route that ssl-passthrough adds to send plain HTTP to HTTPS. It has no backend, and needs none.
func redirectsToPassthrough(route routing.Route, table *routing.Table) bool {
	if route.Path.Type != routing.PathFallback || len(route.Backends) > 0 || len(route.Filters) == 0 {
		return false
	}
	_, passed := table.Routes[routing.Route{Host: route.Host, Path: routing.PathMatch{Type: routing.PathPassthrough}}.Key()]
	return passed
}

// noteTaken marks a route whose host goes to a Gateway, on some of the claim's ports or on all.
func (i *Ingress) noteTaken(route *Route, listeners []routing.Listener, router *match.Router) {
	taken, kept := false, false
	for _, l := range listeners {
		serves := l.Protocol == routing.HTTPS || l.Protocol == routing.HTTP && route.PathType != string(routing.PathPassthrough)
		if !serves || l.OnlyVirtualHosts {
			continue
		}
		// No route can name this label, so it stands for the rest of a wildcard.
		virtual := router.Find(l.Port, l.Protocol, strings.Replace(route.Host, "*", "_", 1))
		if !virtual.IsGateway() {
			kept = true
			continue
		}
		taken, i.Faults = true, withFault(i.Faults, Fault{"HostWithGateway", fmt.Sprintf(
			"on port %d, host %s goes to listener %s of %s, and not to these rules; remove them once its routes serve every path, or take the host out of those routes",
			l.Port, cmp.Or(route.Host, "*"), virtual.Section, virtual.Source)})
	}
	if taken && !kept {
		route.Health = Down
	} else if taken && route.Health != Down {
		route.Health = Degraded
	}
}

func (i *Ingress) health() Health {
	troubled := len(i.Faults) > 0 || slices.ContainsFunc(i.Routes, func(r Route) bool { return r.Health == Down || r.Health == Degraded })
	switch {
	case !troubled:
		return Healthy
	case slices.ContainsFunc(i.Routes, func(r Route) bool { return r.Health != Down }):
		return Degraded
	}
	return Down
}
