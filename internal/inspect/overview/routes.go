package overview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// Objects are those that `view` lets a tenant read.
type Objects struct {
	Claims         []*berthv1.LoadBalancerClaim
	Ingresses      []*networkingv1.Ingress
	Services       []*corev1.Service
	EndpointSlices []*discoveryv1.EndpointSlice
	GatewayAPI     gateway.Objects
}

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
	health := map[string]Health{"": Down}
	for _, name := range slices.Sorted(maps.Keys(table.Backends)) {
		backend := x.backend(name, table.Backends[name], live.Failing[name])
		b.Backends, health[name] = append(b.Backends, backend), backend.Health
	}
	bySource := map[string]*Ingress{}
	entry := func(name types.NamespacedName) *Ingress {
		source := "Ingress " + name.String()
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
	var doors *routing.Doors
	if len(table.VirtualHosts) > 0 {
		doors = routing.CompileDoors(table, routing.Compile(table.Routes))
	}
	for _, key := range slices.Sorted(maps.Keys(table.Routes)) {
		route, backend := table.Routes[key], ""
		if route.VirtualHost != "" {
			continue
		}
		if len(route.Backends) > 0 {
			backend = route.Backends[0].Name
		}
		if source := bySource[route.Source.String()]; source != nil {
			path := route.Path.Value
			if route.Path.Type == routing.PathPrefix {
				path = cmp.Or(path, "/")
			}
			source.Routes = append(source.Routes, Route{Host: route.Host, Path: path, PathType: string(route.Path.Type), Backend: backend, Health: health[backend]})
			if doors != nil {
				source.noteTaken(&source.Routes[len(source.Routes)-1], table.Listeners, doors)
			}
		} else {
			b.DefaultBackend = backend
		}
	}
	for _, source := range slices.Sorted(maps.Keys(bySource)) {
		each := bySource[source]
		each.Health = each.health()
		b.Ingresses = append(b.Ingresses, *each)
	}
}

// noteTaken marks a route whose host goes to a Gateway, on some of the claim's ports or on all.
func (i *Ingress) noteTaken(route *Route, listeners []routing.Listener, doors *routing.Doors) {
	taken, kept := false, false
	for _, l := range listeners {
		serves := l.Protocol == routing.HTTPS || l.Protocol == routing.HTTP && route.PathType != string(routing.PathPassthrough)
		if !serves || l.OnlyVirtualHosts {
			continue
		}
		// No route can name this label, so it stands for the rest of a wildcard.
		door, _ := doors.Find(l.Port, l.Protocol, strings.Replace(route.Host, "*", "_", 1))
		if door == nil {
			kept = true
			continue
		}
		taken, i.Faults = true, withFault(i.Faults, Fault{"HostWithGateway", fmt.Sprintf(
			"on port %d, host %s goes to listener %s of %s, and not to these rules; remove them once its routes serve every path, or take the host out of those routes",
			l.Port, cmp.Or(route.Host, "*"), door.Section, door.Source)})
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
