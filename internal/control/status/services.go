package status

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// EvaluateService computes the Health of a user's Service from what the speakers report about its addresses.
func EvaluateService(addresses []plan.Address, policy corev1.ServiceExternalTrafficPolicy, speakers map[string]speakerapi.Report) Health {
	var health Health
	health.Placement.Holders, health.Problem = findHolders(addresses, speakers)
	health.Outage = health.Problem // A Service has no proxy that could answer in place of its pods.
	health.servingNodes = slices.DeleteFunc(slices.Sorted(maps.Keys(speakers)), func(node string) bool {
		return slices.ContainsFunc(addresses, func(address plan.Address) bool {
			state, reported := speakers[node].Addresses[address.IP]
			return !reported || state.Obstacle != "" || !canStandBy(speakers, node, address.IP)
		})
	})
	health.SinglePoint = cmp.Or(
		checkHeartbeats(addresses, speakers),
		checkServiceRedundancy(health.servingNodes, addresses, policy, speakers),
	)
	return health
}

// checkServiceRedundancy returns why fewer than two nodes are eligible for a Service's addresses, or nil if at least two are.
func checkServiceRedundancy(
	eligible []string, addresses []plan.Address, policy corev1.ServiceExternalTrafficPolicy, speakers map[string]speakerapi.Report,
) *fault.Fault {
	if len(eligible) > 1 {
		return nil
	}
	var others []string
	for node, report := range speakers {
		for _, address := range addresses {
			_, reported := report.Addresses[address.IP]
			if reported && !slices.Contains(eligible, node) {
				others = append(others, node)
			}
		}
	}
	obstacles := describeObstacles(others, addresses, speakers)
	switch {
	case len(eligible) == 0 && obstacles != "":
		return noneEligible(obstacles)
	case len(eligible) == 0:
		return fault.Waitingf(ReasonNotServing, "no node can serve this Service")
	case obstacles != "":
		return onlyOneEligible(eligible[0], obstacles)
	case policy == corev1.ServiceExternalTrafficPolicyLocal:
		return fault.Waitingf(ReasonSinglePoint, "only node %s can serve this Service", eligible[0]).
			WithRemedy("with externalTrafficPolicy Local, run pods on more nodes")
	}
	return fault.Waitingf(ReasonSinglePoint, "only node %s can serve this Service", eligible[0]).
		WithRemedy("add a node, or check that another node runs a speaker, matches the pool's nodeSelector, "+
			"is not cordoned, and lacks the label %s", corev1.LabelNodeExcludeBalancers)
}

// OfService returns the next status of a user's Service. It keeps the conditions of other controllers.
// The flag ownsAddresses is true if Berth wrote the addresses that the status has now.
// Another controller's addresses normally stay until Berth has addresses of its own to write.
func OfService(service *plan.Service, health *Health, ownsAddresses bool, now time.Time) corev1.ServiceStatus {
	status := *service.Stored.Status.DeepCopy()
	stalled := service.Problem != nil && !service.Problem.Waiting
	// Drop the listed addresses if Berth has addresses to write, if the plan says to clear them, or if Berth wrote them
	// and the Service is now stalled with none.
	if len(service.Addresses) > 0 || service.ClearStatus || ownsAddresses && stalled {
		status.LoadBalancer.Ingress = nil
	}
	for _, address := range service.Addresses {
		entry := corev1.LoadBalancerIngress{IP: address.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)}
		status.LoadBalancer.Ingress = append(status.LoadBalancer.Ingress, entry)
	}

	c := conditions{earlier: service.Stored.Status.Conditions, generation: service.Stored.Generation, now: now}
	problem := cmp.Or(service.Problem, runningProblem(service.Balancer, health))
	if problem != nil {
		c.set(berthv1.ConditionServiceReady, false, problem.Reason, problem.Message())
	} else {
		c.set(berthv1.ConditionServiceReady, true, ReasonServing, servingMessage(health.Placement, nil))
	}
	if health != nil && len(service.Addresses) > 0 {
		c.setServing(berthv1.ConditionServiceServing, service.Balancer, *health)
	} else {
		c.setStoppedServing(berthv1.ConditionServiceServing, problem)
	}
	if meta.FindStatusCondition(c.list, berthv1.ConditionServiceServing) == nil {
		meta.RemoveStatusCondition(&status.Conditions, berthv1.ConditionServiceServing)
	}
	if service.Balancer != nil && service.Balancer.OutsidePools != nil {
		c.setIfPresent(berthv1.ConditionServiceOutsidePools, service.Balancer.OutsidePools)
	} else {
		meta.RemoveStatusCondition(&status.Conditions, berthv1.ConditionServiceOutsidePools)
	}
	for _, condition := range c.list {
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	return status
}

// ClearService removes Berth's conditions from a Service's status, and reports whether there were any.
func ClearService(status *corev1.ServiceStatus) bool {
	hadReady := meta.RemoveStatusCondition(&status.Conditions, berthv1.ConditionServiceReady)
	hadWarning := meta.RemoveStatusCondition(&status.Conditions, berthv1.ConditionServiceOutsidePools)
	hadServing := meta.RemoveStatusCondition(&status.Conditions, berthv1.ConditionServiceServing)
	return hadReady || hadWarning || hadServing
}
