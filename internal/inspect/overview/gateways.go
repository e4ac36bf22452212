package overview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/routing"
)

// Gateway is listed under its own load balancer, or under the claim that it shares.
type Gateway struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Class     string            `json:"class"`
	Health    Health            `json:"health"`
	Listeners []GatewayListener `json:"listeners"`
	Routes    []GatewayRoute    `json:"routes"`
	Faults    []Fault           `json:"faults"`
}

// GatewayListener is a Gateway's own, or that of the ListenerSet that it names.
type GatewayListener struct {
	Name        string `json:"name"`
	Protocol    string `json:"protocol"`
	Port        int32  `json:"port"`
	Host        string `json:"host"`
	ListenerSet string `json:"listenerSet"`
}

// GatewayRoute is an HTTPRoute or one of its kin.
type GatewayRoute struct {
	Kind      string  `json:"kind"`
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Health    Health  `json:"health"`
	Rules     []Rule  `json:"rules"`
	Faults    []Fault `json:"faults"`
}

// Rule is one match of a route. It has no backends if it answers by itself.
type Rule struct {
	Match    string  `json:"match"`
	Redirect bool    `json:"redirect"`
	Backends []Share `json:"backends"`
	Health   Health  `json:"health"`
}

// Share names an entry of Backends, or nothing if its reference is invalid.
type Share struct {
	Backend string `json:"backend"`
	Weight  uint32 `json:"weight"`
}

func newGateway(stored *gatewayv1.Gateway) Gateway {
	g := Gateway{
		Namespace: stored.Namespace, Name: stored.Name, Class: string(stored.Spec.GatewayClassName),
		Listeners: []GatewayListener{}, Routes: []GatewayRoute{}, Faults: []Fault{},
	}
	for _, l := range stored.Spec.Listeners {
		g.Listeners = append(g.Listeners, GatewayListener{Name: string(l.Name), Protocol: string(l.Protocol), Port: l.Port, Host: string(*cmp.Or(l.Hostname, new(gatewayv1.Hostname)))})
	}
	return g
}

func (g *Gateway) route(key objectref.Ref) *GatewayRoute {
	at := slices.IndexFunc(g.Routes, func(r GatewayRoute) bool {
		return r.Kind == key.Kind && r.Namespace == key.Namespace && r.Name == key.Name
	})
	if at < 0 {
		at, g.Routes = len(g.Routes), append(g.Routes, GatewayRoute{Kind: key.Kind, Namespace: key.Namespace, Name: key.Name, Rules: []Rule{}, Faults: []Fault{}})
	}
	return &g.Routes[at]
}

func withFault(faults []Fault, fault Fault) []Fault {
	if slices.Contains(faults, fault) {
		return faults
	}
	return append(faults, fault)
}

// unplaced is a Gateway that has no load balancer.
func (x *index) unplaced(planned *plan.Gateway, translated gateway.Result) LoadBalancer {
	b := newBalancer(berthv1.KindGateway, planned.Gateway)
	b.Reason = "Pending"
	if refusal := planned.Placement.Refusal; refusal != nil {
		b.Reason = refusal.Reason
	}
	b.Gateways = append(b.Gateways, x.ofGateway(planned, translated, &routing.Table{}))
	return b
}

// Classless lists the Gateways that no controller serves, since their GatewayClass does not exist.
func Classless(objects gateway.Objects, planned plan.Plan) []*gatewayv1.Gateway {
	return slices.DeleteFunc(slices.Clone(objects.Gateways), func(each *gatewayv1.Gateway) bool {
		return each.DeletionTimestamp != nil || meta.IsStatusConditionTrue(each.Status.Conditions, string(gatewayv1.GatewayConditionProgrammed)) ||
			slices.ContainsFunc(objects.Classes, func(class *gatewayv1.GatewayClass) bool { return class.Name == string(each.Spec.GatewayClassName) }) ||
			slices.ContainsFunc(planned.Gateways, func(ours *plan.Gateway) bool { return ours.Key() == keyOf(each) })
	})
}

// ClasslessGateway names a GatewayClass that does not exist.
type ClasslessGateway struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Class     string `json:"class"`
	Message   string `json:"message"`
}

func ofClassless(stored *gatewayv1.Gateway) ClasslessGateway {
	return ClasslessGateway{stored.Namespace, stored.Name, string(stored.Spec.GatewayClassName), fmt.Sprintf(
		"Gateway %s/%s names GatewayClass %q, which does not exist; if it is meant for Berth, correct spec.gatewayClassName, or create the class with controllerName %s",
		stored.Namespace, stored.Name, stored.Spec.GatewayClassName, berthv1.GatewayController)}
}

func (x *index) ofGateway(planned *plan.Gateway, translated gateway.Result, table *routing.Table) Gateway {
	g, key := newGateway(planned.Gateway), planned.Key()
	g.Faults = faultsOf(planned.Placement.Refusal)
	own := map[objectref.Ref]bool{objectref.To(objectref.Gateway, key): true}
	for _, set := range x.world.GatewayAPI.ListenerSets {
		parent := set.Spec.ParentRef
		own[objectref.Of(objectref.ListenerSet, set)] = referredTo(parent.Namespace, parent.Name, set.Namespace) == key
	}
	for _, name := range slices.Sorted(maps.Keys(table.VirtualHosts)) {
		if host := table.VirtualHosts[name]; own[host.Source] && host.Source.Kind == objectref.ListenerSet {
			set := types.NamespacedName(host.Source.Key()).String()
			g.Listeners = append(g.Listeners, GatewayListener{host.Section, string(host.Protocol), int32(host.Port), host.Host, set})
		}
	}
	attached := map[objectref.Ref]bool{}
	for _, each := range translated.Attached[key] {
		attached[each] = true
		g.route(each)
	}
	for _, name := range slices.Sorted(maps.Keys(table.Routes)) {
		if route := table.Routes[name]; attached[route.Source] && own[table.VirtualHosts[route.VirtualHost].Source] {
			g.route(route.Source).add(ruleOf(route))
		}
	}
	for _, fault := range translated.Faults {
		switch {
		case fault.Parent.Key() != key && (!own[fault.Object] || fault.Parent.Name != ""):
		case fault.Object.IsGatewayRoute():
			at := g.route(fault.Object)
			at.Faults = withFault(at.Faults, Fault{fault.Reason, fault.Message()})
		case fault.Object.Kind == berthv1.KindGateway:
			g.Faults = withFault(g.Faults, Fault{fault.Reason, fault.Message()})
		default:
			g.Faults = withFault(g.Faults, Fault{fault.Reason, fault.Object.String() + ": " + fault.Message()})
		}
	}
	return g
}

// referredTo is the object that a reference names. One with no namespace is in the referrer's own.
func referredTo(namespace *gatewayv1.Namespace, name gatewayv1.ObjectName, own string) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(string(ptr.Deref(namespace, "")), own), Name: string(name)}
}

// add lists a rule once, however many listeners have it.
func (r *GatewayRoute) add(rule Rule) {
	if !slices.ContainsFunc(r.Rules, func(other Rule) bool { return other.Match == rule.Match && slices.Equal(other.Backends, rule.Backends) }) {
		r.Rules = append(r.Rules, rule)
	}
}

// ruleOf leaves out the values of headers and parameters, which may be secret.
func ruleOf(route routing.Route) Rule {
	rule := Rule{Match: strings.TrimSpace(route.When.Method + " " + cmp.Or(route.Host, "*") + route.Path.Value), Backends: []Share{}}
	if route.Path.Value != "" {
		rule.Match += " (" + string(route.Path.Type) + ")"
	}
	for _, header := range route.When.Headers {
		rule.Match += ", header " + header.Name
	}
	for _, parameter := range route.When.Query {
		rule.Match += ", query " + parameter.Name
	}
	rule.Health = ownHealth(route)
	rule.Redirect = rule.Health == Healthy
	for _, weighted := range route.Backends {
		rule.Backends = append(rule.Backends, Share{weighted.Name, weighted.Weight})
	}
	return rule
}

// judgeGateways sums up each rule, route and Gateway from the backends.
func (b *LoadBalancer) judgeGateways() {
	backends := map[string]Health{"": Down}
	for _, backend := range b.Backends {
		backends[backend.Name] = backend.Health
	}
	for i := range b.Gateways {
		g := &b.Gateways[i]
		g.Faults = slices.DeleteFunc(g.Faults, func(f Fault) bool {
			return slices.ContainsFunc(b.Faults, func(said Fault) bool { return said.Message == f.Message })
		})
		slices.SortFunc(g.Routes, func(x, y GatewayRoute) int {
			return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Kind, y.Kind))
		})
		for j := range g.Routes {
			g.Routes[j].judge(backends)
		}
		switch {
		case !b.Ready:
			g.Health = Down
		case len(g.Faults) > 0 || slices.ContainsFunc(g.Routes, func(r GatewayRoute) bool { return r.Health != Healthy }):
			g.Health = Degraded
		default:
			g.Health = Healthy
		}
	}
}

func (r *GatewayRoute) judge(backends map[string]Health) {
	var rules []Health
	for i, rule := range r.Rules {
		var shares []Health
		for _, share := range rule.Backends {
			if share.Weight > 0 {
				shares = append(shares, backends[share.Backend])
			}
		}
		r.Rules[i].Health = cmp.Or(rule.Health, summed(shares))
		rules = append(rules, r.Rules[i].Health)
	}
	r.Health = summed(rules)
	if r.Health == Healthy && len(r.Faults) > 0 {
		r.Health = Degraded
	}
}

func summed(parts []Health) Health {
	switch {
	case !slices.ContainsFunc(parts, func(h Health) bool { return h != Down }):
		return Down
	case slices.Contains(parts, Down) || slices.Contains(parts, Degraded):
		return Degraded
	}
	return Healthy
}

// SharedClaim is the name of the claim that a Gateway asks to share, if any.
func SharedClaim(stored *gatewayv1.Gateway) string {
	if own := stored.Spec.Infrastructure; own != nil && own.ParametersRef != nil && string(own.ParametersRef.Kind) == berthv1.KindLoadBalancerClaim {
		return own.ParametersRef.Name
	}
	return ""
}
