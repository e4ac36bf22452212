package status

import (
	"cmp"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/plan"
)

// This file decides whether a load balancer's addresses are answered at all, which becomes the condition Serving.
// Ready cannot tell that, because Ready is also false after a refused edit, or while a proxy has old routes.

// findOutage returns why an address is not answered, or nil if each one is. The Health must already have its Problem.
func (o Observation) findOutage(health Health) *fault.Fault {
	var symptom *fault.Fault
	switch {
	case o.Serving.Direct == nil:
		symptom = o.findUnansweredAddress()
	case len(health.servingNodes) == 0 || len(health.Addresses) == 0:
		return cmp.Or(health.Problem, fault.Waitingf(ReasonNotServing, "no proxy serves"))
	case o.Service != nil:
		// The proxies' Service has this condition only if Berth is also the cluster's load balancer.
		if c := meta.FindStatusCondition(o.Service.Status.Conditions, berthv1.ConditionServiceServing); c != nil && !isTrue(c) {
			return fault.Waitingf(ReasonWaitingForAddress, "Service %s/%s: %s", o.Service.Namespace, o.Service.Name, c.Message)
		}
	}
	// If no proxy serves, the Problem says why, which is more useful than the unanswered address.
	if symptom != nil && len(health.servingNodes) == 0 {
		return cmp.Or(health.Problem, symptom)
	}
	return symptom
}

// findUnansweredAddress returns the fault of the first address from a pool that does not lead to a proxy, or nil.
func (o Observation) findUnansweredAddress() *fault.Fault {
	for _, address := range o.Serving.Addresses {
		nodes := holdersOf(o.Speakers, address.IP)
		if len(nodes) == 0 {
			return explainNoHolder(o.Speakers, address.IP)
		}
		for _, node := range nodes {
			state := o.Speakers[node].Addresses[address.IP]
			state.CutOff = false // A proxy that reaches no backend still answers, and each route's health shows that fault.
			if problem := checkHolder(node, address.IP, state); problem != nil {
				return problem
			}
			if !slices.ContainsFunc(o.Proxies, func(proxy children.Proxy) bool { return proxy.Spec.NodeName == node && proxy.Serving }) {
				return waitingForProxyOn(node, address.IP.String())
			}
		}
	}
	return nil
}

// ReasonNoReadyEndpoint means that a Service of type LoadBalancer has no pod to which kube-proxy could forward.
const ReasonNoReadyEndpoint = "NoReadyEndpoint"

// WithEndpoints returns the Health of one Service, given that of its load balancer, which may be nil. A holder keeps the
// address of a Service that has no ready endpoint, but kube-proxy then drops or refuses every connection.
func WithEndpoints(health *Health, endpointSlices []*discoveryv1.EndpointSlice) *Health {
	for _, slice := range endpointSlices {
		for i := range slice.Endpoints {
			if endpoint := endpoints.Read(&slice.Endpoints[i]); endpoint.Ready || endpoint.Draining {
				return health
			}
		}
	}
	if health == nil {
		return nil
	}
	changed := *health
	changed.Outage = fault.Waitingf(ReasonNoReadyEndpoint, "the Service has no ready endpoint").WithRemedy("check its pods and its selector")
	return &changed
}

// setServing sets the condition Serving of a load balancer that runs. The condition is Unknown while a new load balancer
// starts, so that a slow start pages nobody.
func (c *conditions) setServing(conditionType string, balancer *plan.Balancer, health Health) {
	outage := cmp.Or(balancer.ReservedAddressFault, health.Outage)
	switch {
	case health.Provider != "" && health.Problem != nil:
		// Berth cannot tell whether a device or a cloud still serves its earlier routes.
	case health.Provider != "":
		c.set(conditionType, true, ReasonServing, "provider "+string(health.Provider)+" has accepted the routes")
	case outage == nil:
		c.set(conditionType, true, ReasonServing, "each address is answered")
	case outage.Waiting && !c.hasStarted(conditionType):
		c.put(conditionType, metav1.ConditionUnknown, outage.Reason, outage.Message())
	default:
		c.set(conditionType, false, outage.Reason, outage.Message())
	}
}

// setStoppedServing sets the condition Serving of a claim or Service for which nothing runs. The condition is false if
// the object has lost its load balancer, and absent if it never had one.
func (c *conditions) setStoppedServing(conditionType string, problem *fault.Fault) {
	if problem != nil && c.hasStarted(conditionType) {
		c.set(conditionType, false, problem.Reason, problem.Message())
	}
}

// hasStarted reports whether the stored condition Serving shows that the load balancer's first start is over.
func (c *conditions) hasStarted(conditionType string) bool {
	earlier := meta.FindStatusCondition(c.earlier, conditionType)
	return earlier != nil && earlier.Status != metav1.ConditionUnknown
}

// Outage returns why a claim's routes fail, if the claim's status says that it does not serve. Otherwise it returns nil.
// isPartial is true if one of the claim's addresses has lost its holder, and another still has one.
func Outage(status berthv1.LoadBalancerClaimStatus) (outage *fault.Fault, isPartial bool) {
	serving := meta.FindStatusCondition(status.Conditions, berthv1.ConditionServing)
	if serving == nil || isTrue(serving) {
		return nil, false
	}
	cause := fault.FromCondition(serving.Reason, serving.Message)
	if len(status.Holders) > 0 && len(status.Holders) < len(status.Addresses) {
		return fault.New(ReasonNotServing, "the load balancer does not serve one of its addresses: %w", cause), true
	}
	return fault.New(ReasonNotServing, "the load balancer does not serve: %w", cause), false
}

func isTrue(condition *metav1.Condition) bool { return condition.Status == metav1.ConditionTrue }
