package overview

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/routing"
)

// Live is what `berth run` knows of a claim.
type Live struct {
	Status berthv1.LoadBalancerClaimStatus
	// Ports has the ports that are used in place of those asked for, by the listener's name.
	Ports map[string]uint16
	// Failing has the endpoints that fail their health check, by backend.
	Failing map[string][]string
}

// Build shows a whole cluster. Live stands in for the claims' status where no operator writes one.
func Build(world *snapshot.World, resolved resolve.Resolution, live map[types.NamespacedName]Live) Overview {
	view, x := newOverview(), newIndex(world)
	for _, pool := range resolved.Plan.Pools {
		view.Pools = append(view.Pools, Pool{
			Name: pool.Stored.Name, Ranges: append([]string{}, pool.Stored.Spec.Addresses...),
			Used: pool.Used, Free: pool.Free, Faults: faultsOf(pool.Problem),
		})
	}
	for _, claim := range resolved.Plan.Claims {
		known, isLive := live[claim.Key()]
		if !isLive {
			known.Status = claim.Stored.Status
		}
		b := ofClaim(claim.Stored, known.Status)
		if claim.Gateway != nil {
			b.Kind, b.Name, b.IngressClass = berthv1.KindGateway, claim.Gateway.Name, ""
		}
		x.addRoutes(&b, claim.Key(), resolved.Routes, known)
		for _, each := range claim.Gateways {
			b.Gateways = append(b.Gateways, x.ofGateway(each, resolved.Gateways, cmp.Or(resolved.Routes.Tables[claim.Key()], &routing.Table{})))
		}
		view.LoadBalancers = append(view.LoadBalancers, b)
	}
	for _, each := range resolved.Plan.Gateways {
		if each.On == nil {
			view.LoadBalancers = append(view.LoadBalancers, x.unplaced(each, resolved.Gateways))
		}
	}
	for _, stored := range Classless(world.GatewayAPI, resolved.Plan) {
		view.ClasslessGateways = append(view.ClasslessGateways, ofClassless(stored))
	}
	for _, service := range resolved.Plan.Services {
		var holders []berthv1.Holder
		if service.Balancer != nil && service.Balancer.Stored != nil {
			holders = service.Balancer.Stored.Status.Holders
		}
		view.LoadBalancers = append(view.LoadBalancers, x.ofService(service.Stored, holders))
	}
	for _, each := range resolved.Plan.Balancers {
		if each.Claim == nil && len(each.Services) == 0 {
			view.LoadBalancers = append(view.LoadBalancers, unbound(each))
		}
	}
	view.finish()
	return view
}

func newOverview() Overview {
	return Overview{Pools: []Pool{}, LoadBalancers: []LoadBalancer{}, ClasslessGateways: []ClasslessGateway{}, NotShown: []string{}}
}

// faultsOf is empty for nil.
func faultsOf(problem *fault.Fault) []Fault {
	if problem == nil {
		return []Fault{}
	}
	return []Fault{{problem.Reason, problem.Message()}}
}

func newBalancer(kind string, object metav1.Object) LoadBalancer {
	return LoadBalancer{
		Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName(), Faults: []Fault{}, Addresses: []Address{},
		Proxies: []Proxy{}, Listeners: []Listener{}, Ingresses: []Ingress{}, Gateways: []Gateway{}, Backends: []Backend{},
	}
}

func ofClaim(claim *berthv1.LoadBalancerClaim, status berthv1.LoadBalancerClaimStatus) LoadBalancer {
	b := newBalancer(berthv1.KindLoadBalancerClaim, claim)
	b.Class, b.IngressClass = status.ClassName, status.IngressClassName
	b.takeReady(meta.FindStatusCondition(status.Conditions, berthv1.ConditionReady))
	if b.Ready && status.ObservedGeneration < claim.Generation {
		b.Ready, b.Reason = false, "Pending"
		b.Faults = append(b.Faults, Fault{b.Reason, "the operator has not seen the last edit yet; if that lasts, ask an admin to run `berth doctor`"})
	}
	b.takeFalse(status.Conditions, berthv1.ConditionHighlyAvailable)
	b.takeWarning(status.Conditions, berthv1.ConditionOutsidePools)
	for _, address := range status.Addresses {
		b.addAddress(address, status.Holders)
	}
	for _, node := range status.Nodes {
		for i, address := range b.Addresses {
			if node.Serving && slices.Contains(node.Addresses, address.Address) {
				b.Addresses[i].Holder = node.Name
			}
		}
		if !node.Serving && node.Message != "" {
			b.Faults = append(b.Faults, Fault{node.Reason, "node " + node.Name + " is left out: " + node.Message})
		}
	}
	for _, proxy := range status.Proxies {
		b.Proxies = append(b.Proxies, Proxy(proxy))
	}
	return b
}

func (x *index) ofService(service *corev1.Service, holders []berthv1.Holder) LoadBalancer {
	b := newBalancer("Service", service)
	b.takeReady(meta.FindStatusCondition(service.Status.Conditions, berthv1.ConditionServiceReady))
	b.takeWarning(service.Status.Conditions, berthv1.ConditionServiceOutsidePools)
	for _, point := range service.Status.LoadBalancer.Ingress {
		b.addAddress(cmp.Or(point.IP, point.Hostname), holders)
	}
	for _, port := range service.Spec.Ports {
		name := fmt.Sprintf("%s:%d/%s", b.Title(), port.Port, port.Protocol)
		b.Listeners = append(b.Listeners, Listener{Name: port.Name, Protocol: string(port.Protocol), Port: port.Port, NodePort: port.NodePort, Backend: name})
		b.Backends = append(b.Backends, judged(name, keyOf(service), x.listed(service, port)))
	}
	return b
}

func unbound(planned *plan.Balancer) LoadBalancer {
	b := newBalancer(berthv1.KindLoadBalancer, planned.Object)
	b.Class, b.Reason = planned.Object.Spec.ClassName, string(planned.Object.Status.Phase)
	for _, address := range planned.Object.Spec.Addresses {
		b.addAddress(address, nil)
	}
	b.Faults = faultsOf(planned.Problem)
	return b
}

func (b *LoadBalancer) takeReady(ready *metav1.Condition) {
	if ready == nil {
		ready = &metav1.Condition{Reason: "Pending", Message: "the operator has not seen it yet; if that lasts, ask an admin to run `berth doctor`"}
	}
	b.Ready, b.Reason = ready.Status == metav1.ConditionTrue, ready.Reason
	if !b.Ready {
		b.Faults = append(b.Faults, Fault{ready.Reason, ready.Message})
	}
}

func (b *LoadBalancer) takeFalse(conditions []metav1.Condition, kind string) {
	if c := meta.FindStatusCondition(conditions, kind); c != nil && c.Status == metav1.ConditionFalse {
		b.Faults = append(b.Faults, Fault{c.Reason, c.Message})
	}
}

// takeWarning is for a condition that is present only while something is wrong.
func (b *LoadBalancer) takeWarning(conditions []metav1.Condition, kind string) {
	warning := meta.FindStatusCondition(conditions, kind)
	if warning != nil {
		b.Faults = append(b.Faults, Fault{warning.Reason, warning.Message})
	}
}

func (b *LoadBalancer) addAddress(text string, holders []berthv1.Holder) {
	address := Address{Address: text}
	if i := slices.IndexFunc(holders, func(h berthv1.Holder) bool { return h.Address == text }); i >= 0 {
		address.Holder, address.Interface = holders[i].Node, holders[i].Interface
	}
	b.Addresses = append(b.Addresses, address)
}

func (o *Overview) finish() {
	slices.SortFunc(o.ClasslessGateways, func(a, b ClasslessGateway) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for i := range o.LoadBalancers {
		b := &o.LoadBalancers[i]
		b.judgeGateways()
		b.Health = b.health()
		for j := range b.Addresses {
			b.Addresses[j].Pool = o.poolOf(b.Addresses[j].Address)
		}
	}
	slices.SortFunc(o.LoadBalancers, func(a, b LoadBalancer) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
}

func (b *LoadBalancer) health() Health {
	switch {
	case b.Kind == berthv1.KindLoadBalancer && len(b.Faults) == 0:
		return Unknown
	case !b.Ready:
		return Down
	case len(b.Faults) > 0,
		slices.ContainsFunc(b.Proxies, func(p Proxy) bool { return !p.Serving }),
		slices.ContainsFunc(b.Ingresses, func(i Ingress) bool { return i.Health != Healthy }),
		slices.ContainsFunc(b.Gateways, func(g Gateway) bool { return g.Health != Healthy }),
		slices.ContainsFunc(b.Backends, func(e Backend) bool { return e.Health == Down || e.Health == Degraded }):
		return Degraded
	}
	return Healthy
}

func (o *Overview) poolOf(text string) string {
	address, _ := netip.ParseAddr(text) // No range holds a host name's zero value.
	for _, pool := range o.Pools {
		if ipam.Lists(pool.Ranges, address) {
			return pool.Name
		}
	}
	return ""
}
