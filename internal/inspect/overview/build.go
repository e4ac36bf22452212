package overview

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// This file builds the overview for a user who can read the whole cluster, and for `berth run`. Readiness, addresses and
// proxies come from the objects' status. Routes and backends come from the route tables that the caller has computed.

// RunState is what `berth run` knows about a running claim. It replaces the claim's status, because no operator writes one.
type RunState struct {
	Status berthv1.LoadBalancerClaimStatus
	// Ports has the port that each listener really uses, by the listener's name. It may differ from the port in the claim.
	Ports map[string]uint16
	// ClosedListeners says why each listener that is not open is closed, by the listener's name.
	ClosedListeners map[string]*fault.Fault
}

// Live is what the running parts of Berth know, and no object says. The maps are keyed by claim.
type Live struct {
	Now     time.Time
	Traffic map[types.NamespacedName]trafficapi.Evidence
	// Running is nil for a cluster.
	Running map[types.NamespacedName]RunState
}

// Build makes the overview of a whole cluster, or of the files of `berth run`.
func Build(objects *snapshot.Snapshot, resolved resolve.Resolution, live Live) Overview {
	view := newOverview()
	x := newIndex(objects)
	for _, pool := range resolved.Plan.Pools {
		view.Pools = append(view.Pools, Pool{
			Name:   pool.Stored.Name,
			Ranges: append([]string{}, pool.Stored.Spec.Addresses...),
			Used:   pool.Used,
			Free:   pool.Free,
			Faults: faultList(pool.Problem),
		})
	}
	for _, claim := range resolved.Plan.Claims {
		state, isRunning := live.Running[claim.Key()]
		if !isRunning {
			state.Status = claim.Stored.Status
		}
		b := describeClaim(claim.Stored, state.Status)
		// The plan makes up a claim for a Gateway that has its own load balancer. Users know only the Gateway.
		if claim.Gateway != nil {
			b.Kind = berthv1.KindGateway
			b.Name = claim.Gateway.Name
			b.IngressClass = ""
		}
		served := newServedTable(resolved.Routes.Tables[claim.Key()], live.Traffic[claim.Key()], state, live.Now)
		x.addRoutes(&b, claim.Key(), resolved.Routes, served)
		for _, each := range claim.Gateways {
			b.Gateways = append(b.Gateways, x.describeGateway(each, resolved.Gateways, served))
		}
		view.LoadBalancers = append(view.LoadBalancers, b)
	}
	for _, each := range resolved.Plan.Gateways {
		if each.ServedBy == nil {
			view.LoadBalancers = append(view.LoadBalancers, x.describeUnplacedGateway(each, resolved.Gateways))
		}
	}
	for _, stored := range GatewaysWithoutClass(objects.GatewayAPI, resolved.Plan) {
		view.ClasslessGateways = append(view.ClasslessGateways, describeClasslessGateway(stored))
	}
	for _, service := range resolved.Plan.Services {
		var holders []berthv1.Holder
		if service.Balancer != nil && service.Balancer.Stored != nil {
			holders = service.Balancer.Stored.Status.Holders
		}
		view.LoadBalancers = append(view.LoadBalancers, x.describeService(service.Stored, holders))
	}
	for _, each := range resolved.Plan.Balancers {
		if each.Claim == nil && len(each.Services) == 0 {
			view.LoadBalancers = append(view.LoadBalancers, describeUnbound(each))
		}
	}
	view.Unserved = findUnserved(view.RouteObjects(), slices.Concat(resolved.Routes.Faults, resolved.Gateways.Faults))
	for _, each := range resolved.Plan.IgnoredServices {
		if each.IsUnserved() {
			faults := []Fault{{each.Problem.Reason, each.Problem.Message()}}
			view.Unserved = append(view.Unserved, Unserved{objectref.Service, each.Stored.Namespace, each.Stored.Name, faults})
		}
	}
	view.finalize()
	return view
}

func newOverview() Overview {
	return Overview{
		Pools: []Pool{}, LoadBalancers: []LoadBalancer{}, ClasslessGateways: []ClasslessGateway{}, Unserved: []Unserved{}, NotShown: []string{},
	}
}

// RouteObjects returns the Ingresses and Gateway API routes that appear under some load balancer.
func (o *Overview) RouteObjects() map[objectref.Ref]bool {
	shown := map[objectref.Ref]bool{}
	for _, b := range o.LoadBalancers {
		for _, each := range b.Ingresses {
			shown[objectref.Ref{Kind: objectref.Ingress, Namespace: each.Namespace, Name: each.Name}] = true
		}
		for _, g := range b.Gateways {
			for _, each := range g.Routes {
				shown[objectref.Ref{Kind: each.Kind, Namespace: each.Namespace, Name: each.Name}] = true
			}
		}
	}
	return shown
}

// findUnserved lists the Ingresses and routes that have faults, and are not among those that are shown.
func findUnserved(shown map[objectref.Ref]bool, faults []fault.Fault) []Unserved {
	byObject := map[objectref.Ref][]Fault{}
	for _, each := range faults {
		if isRoute := each.Object.Kind == objectref.Ingress || each.Object.IsGatewayRoute(); isRoute && !shown[each.Object] {
			byObject[each.Object] = appendNewFault(byObject[each.Object], Fault{each.Reason, each.Message()})
		}
	}
	unserved := []Unserved{}
	for _, object := range slices.SortedFunc(maps.Keys(byObject), objectref.Compare) {
		unserved = append(unserved, Unserved{object.Kind, object.Namespace, object.Name, byObject[object]})
	}
	return unserved
}

// faultList returns a list with one fault, or an empty list if the problem is nil.
func faultList(problem *fault.Fault) []Fault {
	if problem == nil {
		return []Fault{}
	}
	return []Fault{{problem.Reason, problem.Message()}}
}

// newLoadBalancer returns a load balancer whose lists are empty and not nil, so that its JSON has no nulls.
func newLoadBalancer(kind string, object metav1.Object) LoadBalancer {
	return LoadBalancer{
		Kind:      kind,
		Namespace: object.GetNamespace(),
		Name:      object.GetName(),
		Faults:    []Fault{},
		Addresses: []Address{},
		Proxies:   []Proxy{},
		Listeners: []Listener{},
		Ingresses: []Ingress{},
		Gateways:  []Gateway{},
		Backends:  []Backend{},
	}
}

// describeClaim describes a claim's readiness, addresses and proxies from its status. addRoutes adds the rest.
func describeClaim(claim *berthv1.LoadBalancerClaim, status berthv1.LoadBalancerClaimStatus) LoadBalancer {
	b := newLoadBalancer(berthv1.KindLoadBalancerClaim, claim)
	b.Class = status.ClassName
	b.IngressClass = status.IngressClassName
	b.setReady(withoutNodeFaults(meta.FindStatusCondition(status.Conditions, berthv1.ConditionReady), status.Nodes))
	b.Serving = b.isServing(status.Conditions, berthv1.ConditionServing)
	if b.Ready && status.ObservedGeneration < claim.Generation {
		b.Ready = false
		b.Reason = "Pending"
		b.Faults = append(b.Faults, Fault{b.Reason, "the operator has not seen the last edit yet; " + askAdminRemedy})
	}
	b.addFaultIfFalse(status.Conditions, berthv1.ConditionHighlyAvailable)
	b.addFaultIfPresent(status.Conditions, berthv1.ConditionOutsidePools)
	for _, address := range status.Addresses {
		b.addAddress(address, status.Holders)
	}
	for _, node := range status.Nodes {
		// Without an address from a pool, clients connect to the nodes' own addresses. Each such node is shown as the holder.
		for i, address := range b.Addresses {
			if node.Serving && slices.Contains(node.Addresses, address.Address) {
				b.Addresses[i].Holder = node.Name
			}
		}
		if isLeftOut(node) {
			b.Faults = append(b.Faults, Fault{node.Reason, "node " + node.Name + " is left out: " + node.Message})
		}
	}
	for _, proxy := range status.Proxies {
		b.Proxies = append(b.Proxies, Proxy(proxy))
	}
	return b
}

const askAdminRemedy = "if that lasts, ask an admin to run `berth doctor`"

// isLeftOut reports whether a node in a claim's status does not serve the claim, and has a message that says why.
func isLeftOut(node berthv1.Node) bool { return !node.Serving && node.Message != "" }

// withoutNodeFaults shortens a Ready condition whose message ends in a list of several nodes' faults.
// The overview shows each node's fault on a line of its own, so the condition keeps only the words before the list.
func withoutNodeFaults(ready *metav1.Condition, nodes []berthv1.Node) *metav1.Condition {
	if ready == nil {
		return nil
	}
	var starts []int
	for _, node := range nodes {
		if start := strings.Index(ready.Message, node.Message); isLeftOut(node) && start > 0 {
			starts = append(starts, start)
		}
	}
	// The message has no list unless it quotes at least two nodes.
	if len(starts) < 2 {
		return ready
	}
	shortened := *ready
	shortened.Message = strings.TrimRight(ready.Message[:slices.Min(starts)], ": ")
	return &shortened
}

// describeService describes a Service of type LoadBalancer. It has no proxies, so each port is both a listener and a backend.
func (x *index) describeService(service *corev1.Service, holders []berthv1.Holder) LoadBalancer {
	b := newLoadBalancer("Service", service)
	b.setReady(meta.FindStatusCondition(service.Status.Conditions, berthv1.ConditionServiceReady))
	b.Serving = b.isServing(service.Status.Conditions, berthv1.ConditionServiceServing)
	b.addFaultIfPresent(service.Status.Conditions, berthv1.ConditionServiceOutsidePools)
	for _, entry := range service.Status.LoadBalancer.Ingress {
		b.addAddress(cmp.Or(entry.IP, entry.Hostname), holders)
	}
	for _, port := range service.Spec.Ports {
		backendName := fmt.Sprintf("%s:%d/%s", b.Title(), port.Port, port.Protocol)
		backend := backendWithEndpoints(backendName, keyOf(service), x.endpointsInSlices(service, port))
		b.Backends = append(b.Backends, backend)
		b.Listeners = append(b.Listeners, Listener{
			Name: port.Name, Protocol: string(port.Protocol), Port: port.Port, NodePort: port.NodePort,
			Backend: backendName, Health: backend.Health,
		})
	}
	return b
}

// describeUnbound describes a LoadBalancer that no claim, Gateway or Service uses, such as a retained one.
func describeUnbound(planned *plan.Balancer) LoadBalancer {
	b := newLoadBalancer(berthv1.KindLoadBalancer, planned.Object)
	b.Class = planned.Object.Spec.ClassName
	b.Reason = string(planned.Object.Status.Phase)
	for _, address := range planned.Object.Spec.Addresses {
		b.addAddress(address, nil)
	}
	b.Faults = faultList(planned.Problem)
	return b
}

// setReady copies a Ready condition, and adds a fault unless the condition is true. A missing condition counts as pending.
func (b *LoadBalancer) setReady(ready *metav1.Condition) {
	if ready == nil {
		ready = &metav1.Condition{Reason: "Pending", Message: "the operator has not seen it yet; " + askAdminRemedy}
	}
	b.Ready = ready.Status == metav1.ConditionTrue
	b.Reason = ready.Reason
	if !b.Ready {
		b.Faults = append(b.Faults, Fault{ready.Reason, ready.Message})
	}
}

// isServing reads the condition Serving. Without that condition, as from an older operator, a ready load balancer serves.
func (b *LoadBalancer) isServing(conditions []metav1.Condition, conditionType string) bool {
	if serving := meta.FindStatusCondition(conditions, conditionType); serving != nil {
		return serving.Status == metav1.ConditionTrue
	}
	return b.Ready
}

// addFaultIfFalse shows a condition as a fault if its status is False.
func (b *LoadBalancer) addFaultIfFalse(conditions []metav1.Condition, conditionType string) {
	if c := meta.FindStatusCondition(conditions, conditionType); c != nil && c.Status == metav1.ConditionFalse {
		b.Faults = append(b.Faults, Fault{c.Reason, c.Message})
	}
}

// addFaultIfPresent shows a condition as a fault if it exists. It is for conditions that exist only while something is wrong.
func (b *LoadBalancer) addFaultIfPresent(conditions []metav1.Condition, conditionType string) {
	if c := meta.FindStatusCondition(conditions, conditionType); c != nil {
		b.Faults = append(b.Faults, Fault{c.Reason, c.Message})
	}
}

// addAddress adds an address, with its holder if the holders include one for it.
func (b *LoadBalancer) addAddress(text string, holders []berthv1.Holder) {
	address := Address{Address: text}
	if i := slices.IndexFunc(holders, func(h berthv1.Holder) bool { return h.Address == text }); i >= 0 {
		address.Holder = holders[i].Node
		address.Interface = holders[i].Interface
	}
	b.Addresses = append(b.Addresses, address)
}

// finalize sorts the overview, and fills in what depends on its other parts: the health of each load balancer and the pool of each address.
func (o *Overview) finalize() {
	slices.SortFunc(o.ClasslessGateways, func(a, b ClasslessGateway) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for i := range o.LoadBalancers {
		b := &o.LoadBalancers[i]
		b.finalizeGateways()
		b.Health = b.computeHealth()
		for j := range b.Addresses {
			b.Addresses[j].Pool = o.poolOf(b.Addresses[j].Address)
		}
	}
	slices.SortFunc(o.LoadBalancers, func(a, b LoadBalancer) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
}

// computeHealth returns Down for a load balancer that does not serve, and Degraded for one that serves with anything wrong.
func (b *LoadBalancer) computeHealth() Health {
	switch {
	case b.Kind == berthv1.KindLoadBalancer && len(b.Faults) == 0:
		return Unknown // An unbound load balancer is not expected to serve.
	case !b.Serving:
		return Down
	case len(b.Faults) > 0,
		slices.ContainsFunc(b.Proxies, func(p Proxy) bool { return !p.Serving }),
		slices.ContainsFunc(b.Listeners, func(l Listener) bool { return isBad(l.Health) }),
		slices.ContainsFunc(b.Ingresses, func(i Ingress) bool { return isBad(i.Health) }),
		slices.ContainsFunc(b.Gateways, func(g Gateway) bool { return isBad(g.Health) }),
		slices.ContainsFunc(b.Backends, func(e Backend) bool { return isBad(e.Health) }):
		return Degraded
	}
	return Healthy
}

// poolOf names the pool that lists an address, or returns "".
func (o *Overview) poolOf(text string) string {
	address, _ := netip.ParseAddr(text) // A host name parses as the zero address, which is in no pool.
	for _, pool := range o.Pools {
		if ipam.RangesContain(pool.Ranges, address) {
			return pool.Name
		}
	}
	return ""
}

// CountOtherIngresses fills in OtherIngresses for a namespace's own claims, in an overview that has only that namespace's routes.
func (o *Overview) CountOtherIngresses(namespace string, claims []*berthv1.LoadBalancerClaim) {
	for i, b := range o.LoadBalancers {
		for _, claim := range claims {
			if b.Kind == berthv1.KindLoadBalancerClaim && b.Namespace == namespace && b.Name == claim.Name {
				o.LoadBalancers[i].OtherIngresses = max(0, int(claim.Status.Ingresses)-len(b.Ingresses))
			}
		}
	}
}
