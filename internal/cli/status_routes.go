package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth-lb/berth/internal/inspect/overview"
)

// This file adds a load balancer's listeners, routes and backends to the tree that `berth status` prints.

// routeLines adds the lines of one load balancer.
type routeLines struct {
	backends map[string]overview.Backend
	// listed has the backends whose endpoints are in the tree. They are listed only under the first line that leads to them.
	listed map[string]bool
}

func newRouteLines(b overview.LoadBalancer) routeLines {
	r := routeLines{backends: map[string]overview.Backend{}, listed: map[string]bool{}}
	for _, backend := range b.Backends {
		r.backends[backend.Name] = backend
	}
	return r
}

// routeLine is an Ingress's path, a rule of a Gateway API route, or a TCP or UDP listener.
type routeLine struct {
	text       string
	health     overview.Health
	isRedirect bool
	redirectTo string
	backends   []overview.WeightedBackend
	overview.Observed
}

// add adds a route with its cause and its traffic. A single backend shares the route's line, and several get a line each.
func (r routeLines) add(parent *statusNode, route routeLine) {
	var node *statusNode
	isSingle := len(route.backends) == 1 && route.backends[0].Backend != ""
	switch {
	case route.isRedirect:
		node = parent.add(route.text, "redirects"+detail(", ", route.redirectTo), route.health)
	case len(route.backends) == 0:
		node = parent.add(route.text, "no backend", overview.Down)
	case isSingle:
		backend := r.backends[route.backends[0].Backend]
		node = parent.add(route.text+" -> "+backend.Name, statusOfBackend(backend), route.health)
		// Ready endpoints would read as good news, though the route has a cause of its own.
		if route.Cause != nil && !slices.ContainsFunc(backend.Endpoints, func(e overview.Endpoint) bool { return e.Cause != nil }) {
			node.state = route.health.Words() + ", " + node.state
		}
	default:
		node = parent.add(route.text, route.health.Words(), route.health)
	}
	if route.Cause != nil {
		node.addFaults([]overview.Fault{*route.Cause})
	}
	if route.Traffic != nil {
		node.add("traffic", route.Traffic.String(), "")
	}

	switch {
	case route.isRedirect:
	case isSingle:
		r.addEndpoints(node, route.backends[0].Backend)
	default:
		for _, weighted := range route.backends {
			r.addBackend(node, fmt.Sprint(weighted.Percent, "%")+detail(", ", weighted.Canary), weighted.Backend)
		}
	}
}

// addBackend adds a line that leads to a backend.
func (r routeLines) addBackend(parent *statusNode, text, name string) {
	if name == "" {
		parent.add(text, "invalid backend", overview.Down)
		return
	}
	r.addEndpoints(parent.add(text+" -> "+name, statusOfBackend(r.backends[name]), r.backends[name].Health), name)
}

func statusOfBackend(backend overview.Backend) string {
	if backend.External != "" {
		return "external name " + backend.External
	}
	if len(backend.Endpoints) == 0 && len(backend.Faults) == 0 {
		return "in another namespace"
	}
	ready, failing := 0, 0
	for _, endpoint := range backend.Endpoints {
		if endpoint.State == overview.Ready {
			ready++
		}
		if endpoint.Cause != nil {
			failing++
		}
	}
	if failing > 0 {
		return fmt.Sprintf("%d of %d endpoints failing", failing, len(backend.Endpoints))
	}
	return fmt.Sprintf("%d of %d ready", ready, len(backend.Endpoints))
}

func (r routeLines) addEndpoints(parent *statusNode, name string) {
	if r.listed[name] {
		return
	}
	r.listed[name] = true
	backend := r.backends[name]
	parent.addFaults(backend.Faults)
	// The list may be cut off, so the failing endpoints come first.
	failing := slices.DeleteFunc(slices.Clone(backend.Endpoints), func(e overview.Endpoint) bool { return e.Cause == nil })
	others := slices.DeleteFunc(slices.Clone(backend.Endpoints), func(e overview.Endpoint) bool { return e.Cause != nil })
	endpoints := slices.Concat(failing, others)
	for i, e := range endpoints {
		if i == maxPrintedDetails {
			parent.add(andMore(len(endpoints)-i), "", "")
			break
		}
		node := parent.add(e.Address+detail(" pod ", e.Pod)+detail(" on ", e.Node), "ready", overview.Healthy)
		switch {
		case e.Cause != nil:
			node.state, node.health = "failing, "+e.Cause.Reason, overview.Down
		case e.State == overview.LastResort:
			node.state, node.health = "last resort", overview.Degraded
		case e.State != overview.Ready:
			node.state, node.health = "not ready", overview.Down
		}
	}
}

func (r routeLines) addListener(parent *statusNode, l overview.Listener) {
	text := fmt.Sprintf("listener%s %s %d", detail(" ", l.Name), l.Protocol, l.Port)
	if l.NodePort != 0 {
		text += fmt.Sprintf(", node port %d", l.NodePort)
	}
	if l.Backend == "" {
		parent.add(text, l.Health.Words(), l.Health)
		return
	}
	r.add(parent, routeLine{text: text, health: l.Health, backends: []overview.WeightedBackend{{Backend: l.Backend}}, Observed: l.Observed})
}

func (r routeLines) addIngress(parent *statusNode, ingress overview.Ingress) {
	node := parent.add("Ingress "+ingress.Namespace+"/"+ingress.Name, ingress.Health.Words(), ingress.Health)
	node.addFaults(ingress.Faults)
	for _, route := range ingress.Routes {
		text := cmp.Or(route.Host, "*") + route.Path + " (" + route.PathType + ")"
		if route.Backend == "" && route.RedirectTo == "" {
			node.add(text, "no backend, answers 503", overview.Down)
			continue
		}
		r.add(node, routeLine{text, route.Health, route.RedirectTo != "", route.RedirectTo, route.Backends, route.Observed})
	}
}

// addGateway adds a Gateway's faults, listeners and routes.
func (r routeLines) addGateway(parent *statusNode, g overview.Gateway) {
	parent.addFaults(g.Faults)
	for _, l := range g.Listeners {
		text := fmt.Sprintf("listener %s %s %d", l.Name, l.Protocol, l.Port)
		parent.add(text+detail(" for ", l.Host)+detail(", of ListenerSet ", l.ListenerSet), "", "")
	}
	// Two routes can have the same match on different ports. Only then does a rule's line need its ports.
	matches := map[string]int{}
	for _, route := range g.Routes {
		for _, rule := range route.Rules {
			matches[rule.Match]++
		}
	}
	for _, route := range g.Routes {
		node := parent.add(route.Kind+" "+route.Namespace+"/"+route.Name, route.Health.Words(), route.Health)
		node.addFaults(route.Faults)
		for _, rule := range route.Rules {
			text := rule.Match
			if matches[rule.Match] > 1 {
				for _, port := range rule.Ports {
					text += fmt.Sprint(", port ", port)
				}
			}
			r.add(node, routeLine{text, rule.Health, rule.Redirect, rule.RedirectTo, rule.Backends, rule.Observed})
		}
	}
}
