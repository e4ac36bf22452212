package overview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/operator/routehealth"
)

// This file has the types for Gateways, and fills them in for an admin from the route tables. A route table has each
// listener of a Gateway as a virtual host, and each match of an HTTPRoute or similar object as a route.

// Gateway is a Gateway with its listeners and routes. It is listed under its own load balancer, or under the claim that it shares.
type Gateway struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Class     string            `json:"class"`
	Health    Health            `json:"health"`
	Listeners []GatewayListener `json:"listeners"`
	Routes    []GatewayRoute    `json:"routes"`
	Faults    []Fault           `json:"faults"`
}

// GatewayListener is a listener of a Gateway, or of a ListenerSet that is attached to the Gateway.
type GatewayListener struct {
	Name     string `json:"name"`
	Protocol string `json:"protocol"`
	Port     int32  `json:"port"`
	Host     string `json:"host"`
	// ListenerSet is NAMESPACE/NAME, or empty for a listener of the Gateway itself.
	ListenerSet string `json:"listenerSet"`
}

// GatewayRoute is an HTTPRoute, GRPCRoute, TLSRoute, TCPRoute or UDPRoute.
type GatewayRoute struct {
	Kind      string  `json:"kind"`
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Health    Health  `json:"health"`
	Rules     []Rule  `json:"rules"`
	Faults    []Fault `json:"faults"`
}

// Rule is one match of a GatewayRoute. It has no backends if the proxy answers the request itself.
type Rule struct {
	Match    string            `json:"match"`
	Redirect bool              `json:"redirect"`
	Backends []WeightedBackend `json:"backends"`
	Health   Health            `json:"health"`
	// Host and Path are the parts of Match. Host is empty if the rule is for any host.
	Host string `json:"host"`
	Path string `json:"path"`
	// Ports are the ports of the listeners that serve the rule.
	Ports []int32 `json:"ports"`
	// RedirectTo describes the redirect, if Redirect is true.
	RedirectTo string `json:"redirectTo"`
	Observed

	// routeNames are the rule's keys in the route table, which repeats a rule for each listener.
	routeNames []string
}

// WeightedBackend is one of the backends among which a rule divides its requests.
type WeightedBackend struct {
	// Backend names an entry of the load balancer's Backends. It is empty if the backendRef is invalid.
	Backend string `json:"backend"`
	Weight  uint32 `json:"weight"`
	// Percent is the backend's share of the requests that no header or cookie directs.
	Percent float64 `json:"percent"`
	// Canary is empty unless the backend is a canary's. It is then "canary", with the header or cookie that also selects it.
	Canary string `json:"canary"`
}

// ClasslessGateway is a Gateway whose GatewayClass does not exist.
type ClasslessGateway struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Class     string `json:"class"`
	Message   string `json:"message"`
}

// newGateway describes a Gateway and its own listeners, with no routes or faults yet.
func newGateway(stored *gatewayv1.Gateway) Gateway {
	g := Gateway{
		Namespace: stored.Namespace, Name: stored.Name, Class: string(stored.Spec.GatewayClassName),
		Listeners: []GatewayListener{}, Routes: []GatewayRoute{}, Faults: []Fault{},
	}
	for _, l := range stored.Spec.Listeners {
		g.Listeners = append(g.Listeners, GatewayListener{
			Name: string(l.Name), Protocol: string(l.Protocol), Port: l.Port, Host: string(ptr.Deref(l.Hostname, "")),
		})
	}
	return g
}

// findOrAddRoute returns the Gateway's entry for a route. The pointer is valid only until the next route is added.
func (g *Gateway) findOrAddRoute(ref objectref.Ref) *GatewayRoute {
	for i, route := range g.Routes {
		if route.Kind == ref.Kind && route.Namespace == ref.Namespace && route.Name == ref.Name {
			return &g.Routes[i]
		}
	}
	g.Routes = append(g.Routes, GatewayRoute{Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name, Rules: []Rule{}, Faults: []Fault{}})
	return &g.Routes[len(g.Routes)-1]
}

// appendNewFault appends a fault unless the list already has it.
func appendNewFault(faults []Fault, fault Fault) []Fault {
	if slices.Contains(faults, fault) {
		return faults
	}
	return append(faults, fault)
}

// describeUnplacedGateway describes a Gateway that has no load balancer, because it is refused or still pending.
func (x *index) describeUnplacedGateway(planned *plan.Gateway, translated gateway.Result) LoadBalancer {
	b := newLoadBalancer(berthv1.KindGateway, planned.Gateway)
	b.Reason = "Pending"
	if refusal := planned.Placement.Refusal; refusal != nil {
		b.Reason = refusal.Reason
	}
	nothingServed := newServedTable(nil, trafficapi.Evidence{}, RunState{}, time.Time{})
	b.Gateways = append(b.Gateways, x.describeGateway(planned, translated, nothingServed))
	return b
}

// GatewaysWithoutClass lists the Gateways that no controller serves, because their GatewayClass does not exist.
func GatewaysWithoutClass(objects gateway.Objects, planned plan.Plan) []*gatewayv1.Gateway {
	return slices.DeleteFunc(slices.Clone(objects.Gateways), func(each *gatewayv1.Gateway) bool {
		isNamedClass := func(class *gatewayv1.GatewayClass) bool { return class.Name == string(each.Spec.GatewayClassName) }
		isSameGateway := func(ours *plan.Gateway) bool { return ours.Key() == keyOf(each) }
		// Leave out a Gateway that is being deleted, that some controller has programmed, whose class exists, or that
		// Berth has planned.
		return each.DeletionTimestamp != nil ||
			meta.IsStatusConditionTrue(each.Status.Conditions, string(gatewayv1.GatewayConditionProgrammed)) ||
			slices.ContainsFunc(objects.Classes, isNamedClass) ||
			slices.ContainsFunc(planned.Gateways, isSameGateway)
	})
}

func describeClasslessGateway(stored *gatewayv1.Gateway) ClasslessGateway {
	return ClasslessGateway{
		Namespace: stored.Namespace,
		Name:      stored.Name,
		Class:     string(stored.Spec.GatewayClassName),
		Message: fmt.Sprintf("Gateway %s/%s names GatewayClass %q, which does not exist; "+
			"if it is meant for Berth, correct spec.gatewayClassName, or create the class with controllerName %s",
			stored.Namespace, stored.Name, stored.Spec.GatewayClassName, berthv1.GatewayController),
	}
}

// describeGateway describes a Gateway's listeners, routes and faults.
// The table is that of the Gateway's load balancer, and may have other Gateways' routes too.
func (x *index) describeGateway(planned *plan.Gateway, translated gateway.Result, served *servedTable) Gateway {
	table := served.Table
	g := newGateway(planned.Gateway)
	g.Faults = faultList(planned.Placement.Refusal)
	key := planned.Key()

	// The Gateway's listeners come from the Gateway itself, and from the ListenerSets that name it as their parent.
	listenerSources := map[objectref.Ref]bool{objectref.To(objectref.Gateway, key): true}
	for _, set := range x.objects.GatewayAPI.ListenerSets {
		parent := set.Spec.ParentRef
		listenerSources[objectref.Of(objectref.ListenerSet, set)] = referenceKey(parent.Namespace, parent.Name, set.Namespace) == key
	}
	for _, name := range slices.Sorted(maps.Keys(table.VirtualHosts)) {
		if host := table.VirtualHosts[name]; listenerSources[host.Source] && host.Source.Kind == objectref.ListenerSet {
			g.Listeners = append(g.Listeners, GatewayListener{
				Name: host.Section, Protocol: string(host.Protocol), Port: int32(host.Port), Host: host.Host,
				ListenerSet: types.NamespacedName(host.Source.Key()).String(),
			})
		}
	}

	attachedRoutes := map[objectref.Ref]bool{}
	for _, each := range translated.Attached[key] {
		attachedRoutes[each] = true
		g.findOrAddRoute(each)
	}
	for _, name := range slices.Sorted(maps.Keys(table.Routes)) {
		if route := table.Routes[name]; attachedRoutes[route.Source] && listenerSources[table.VirtualHosts[route.VirtualHost].Source] {
			g.findOrAddRoute(route.Source).addRule(served.describeRule(name))
		}
	}
	for _, route := range g.Routes {
		for i, rule := range route.Rules {
			route.Rules[i].Health, route.Rules[i].Observed = served.observeRoutes(rule.routeNames...)
		}
	}

	for _, fault := range translated.Faults {
		// A fault with no parent concerns the Gateway if it is a fault of the Gateway itself or of one of its
		// ListenerSets.
		concernsGateway := fault.Parent.Key() == key || listenerSources[fault.Object] && fault.Parent.Name == ""
		if !concernsGateway {
			continue
		}
		switch {
		case fault.Object.IsGatewayRoute():
			route := g.findOrAddRoute(fault.Object)
			route.Faults = appendNewFault(route.Faults, Fault{fault.Reason, fault.Message()})
		case fault.Object.Kind == berthv1.KindGateway:
			g.Faults = appendNewFault(g.Faults, Fault{fault.Reason, fault.Message()})
		default:
			g.Faults = appendNewFault(g.Faults, Fault{fault.Reason, fault.Object.String() + ": " + fault.Message()})
		}
	}
	return g
}

// referenceKey returns the key of the object that a Gateway API reference names. The namespace defaults to that of the referring object.
func referenceKey(namespace *gatewayv1.Namespace, name gatewayv1.ObjectName, defaultNamespace string) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(string(ptr.Deref(namespace, "")), defaultNamespace), Name: string(name)}
}

// addRule adds a rule, or merges it with the same rule of another listener.
func (r *GatewayRoute) addRule(rule Rule) {
	isSame := func(other Rule) bool {
		return other.Match == rule.Match && other.Redirect == rule.Redirect && slices.Equal(other.Backends, rule.Backends)
	}
	i := slices.IndexFunc(r.Rules, isSame)
	if i < 0 {
		r.Rules = append(r.Rules, rule)
		return
	}
	merged := &r.Rules[i]
	merged.routeNames = append(merged.routeNames, rule.routeNames...)
	merged.Ports = slices.Compact(slices.Sorted(slices.Values(append(merged.Ports, rule.Ports...))))
}

// describeRule describes one route of a route table. It leaves out the values of headers and query parameters, which may be secret.
func (t *servedTable) describeRule(name string) Rule {
	route := t.Routes[name]
	rule := Rule{
		Match:      strings.TrimSpace(route.When.Method + " " + cmp.Or(route.Host, "*") + route.Path.Value),
		Redirect:   route.AlwaysRedirects() && !route.IsClosed(),
		Host:       route.Host,
		Path:       route.Path.Value,
		RedirectTo: describeRedirect(route),
		Backends:   t.sharesOf(route),
		Ports:      t.portsOf(route),
		routeNames: []string{name},
	}
	if route.Path.Value != "" {
		rule.Match += " (" + string(route.Path.Type) + ")"
	}
	for _, header := range route.When.Headers {
		rule.Match += ", header " + header.Name
	}
	for _, parameter := range route.When.Query {
		rule.Match += ", query " + parameter.Name
	}
	return rule
}

// finalizeGateways sorts each Gateway's routes, and computes the health of rules, routes and Gateways from the backends.
// It also drops a Gateway's faults that its load balancer already shows.
func (b *LoadBalancer) finalizeGateways() {
	backendHealth := b.healthByBackend()
	for i := range b.Gateways {
		g := &b.Gateways[i]
		g.Faults = slices.DeleteFunc(g.Faults, func(f Fault) bool {
			return slices.ContainsFunc(b.Faults, func(shown Fault) bool { return shown.Message == f.Message })
		})
		slices.SortFunc(g.Routes, func(x, y GatewayRoute) int {
			return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Kind, y.Kind))
		})
		for j := range g.Routes {
			g.Routes[j].setHealth(backendHealth)
		}
		switch {
		case !b.Serving:
			g.Health = Down
		case len(g.Faults) > 0 || slices.ContainsFunc(g.Routes, func(r GatewayRoute) bool { return isBad(r.Health) }):
			g.Health = Degraded
		default:
			g.Health = Healthy
		}
	}
}

// healthByBackend returns the health of each backend by its name. The empty name, which means no valid backend, is down.
func (b *LoadBalancer) healthByBackend() map[string]Health {
	health := map[string]Health{"": Down}
	for _, backend := range b.Backends {
		health[backend.Name] = backend.Health
	}
	return health
}

// setHealth sets the health of the route and of its rules. A rule that has no health yet gets that of its backends.
func (r *GatewayRoute) setHealth(backendHealth map[string]Health) {
	var ruleHealths []Health
	for i, rule := range r.Rules {
		var backendHealths []Health
		for _, weighted := range rule.Backends {
			if weighted.Weight > 0 {
				backendHealths = append(backendHealths, backendHealth[weighted.Backend])
			}
		}
		r.Rules[i].Health = cmp.Or(rule.Health, routehealth.Combine(backendHealths))
		ruleHealths = append(ruleHealths, r.Rules[i].Health)
	}
	r.Health = withFaults(routehealth.Combine(ruleHealths), r.Faults)
}

// SharedClaim returns the name of the claim whose load balancer a Gateway asks to share, or "" if it names no claim.
func SharedClaim(stored *gatewayv1.Gateway) string {
	if stored.Spec.Infrastructure == nil {
		return ""
	}
	if ref := stored.Spec.Infrastructure.ParametersRef; ref != nil && string(ref.Kind) == berthv1.KindLoadBalancerClaim {
		return ref.Name
	}
	return ""
}
