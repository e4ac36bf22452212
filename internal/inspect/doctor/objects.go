package doctor

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
)

// checkObjects passes on what the plan and the operator say of pools, classes, claims and Services.
func checkObjects(e *evidence, r *Report) {
	for _, pool := range e.Plan.Pools {
		object := "AddressPool " + pool.Stored.Name
		switch {
		case pool.Problem == nil:
		case pool.Problem.Reason != plan.ReasonRangeClash:
			r.add(notReady(PoolNotReady, object, pool.Problem))
		case !e.live || len(e.poolClashes(pool.Stored)) == 0: // Otherwise checkRanges says it, and more.
			r.add(notReady(PoolOverlap, object, pool.Problem))
		}
	}
	for _, class := range e.Plan.Classes {
		if class.Problem != nil {
			r.add(notReady(ClassNotReady, "LoadBalancerClass "+class.Stored.Name, class.Problem))
		}
	}
	for _, claim := range e.Plan.Claims {
		object, observed := objectOf(claim), claim.Stored.Status
		check := ClaimNotReady
		if claim.Gateway != nil {
			check = GatewayNotReady
		}
		if len(claim.Excess.Causes) == 0 { // Otherwise checkQuotas says it, with the grant.
			e.judgeReadiness(r, check, object, claim.Stored, claim.Balancer, claim.Problem, observed.Conditions, berthv1.ConditionReady)
		}
		e.judgeRedundancy(r, object, claim, observed.Conditions)
		e.judgeTakenPorts(r, object, claim)
	}
	for _, service := range e.Plan.Services {
		object := "Service " + service.Key().String()
		e.judgeReadiness(r, ServiceNotReady, object, service.Stored, service.Balancer, service.Problem,
			service.Stored.Status.Conditions, berthv1.ConditionServiceReady)
		if service.Balancer != nil && service.Balancer.Stored != nil {
			e.judgeRedundancy(r, object, nil, service.Balancer.Stored.Status.Conditions)
		}
	}
}

func (e *evidence) judgeReadiness(
	r *Report, check, object string, stored metav1.Object, balancer *plan.Balancer,
	planned *fault.Fault, conditions []metav1.Condition, kind string,
) {
	ready := meta.FindStatusCondition(conditions, kind)
	switch {
	case planned != nil && (!planned.Waiting || !e.live):
		if planned.Reason == plan.ReasonSharingRefused && planned.Part != "" {
			check = PortClash
		}
		finding := notReady(check, object, planned)
		finding.Evidence = []string{planned.ForAdmins()}
		r.add(finding)
	case !e.live || ready != nil && ready.Status == metav1.ConditionTrue:
	case ready == nil && (e.within(starting, stored.GetCreationTimestamp()) || !e.operatorUp()):
		r.omit("%s: the operator has yet to see it", object)
	case ready == nil:
		r.add(notReady(check, object, fault.New("NoStatus", "the operator has written no status").WithRemedy("read the operator's log")))
	case ready.Reason == status.ReasonForeign:
		r.add(notReady(ForeignMachine, object, faultIn(ready)))
	case ready.Reason == children.ReasonPortTaken:
		r.add(notReady(PortClash, object, faultIn(ready)))
	case meta.IsStatusConditionTrue(conditions, berthv1.ConditionStalled), wentDark(ready, stored, balancer),
		!e.within(starting, ready.LastTransitionTime):
		r.add(notReady(check, object, faultIn(ready)))
	default:
		r.omit("%s: it has been waiting for less than a minute: %s", object, ready.Message)
	}
}

// judgeRedundancy takes a nil claim for a Service.
func (e *evidence) judgeRedundancy(r *Report, object string, claim *plan.Claim, conditions []metav1.Condition) {
	redundant := meta.FindStatusCondition(conditions, berthv1.ConditionHighlyAvailable)
	switch {
	case !e.live || redundant == nil || redundant.Status != metav1.ConditionFalse:
	case redundant.Reason == status.ReasonBlocked:
		r.add(e.heartbeatsBlocked(object + ": " + redundant.Message))
	case redundant.Reason != status.ReasonSinglePoint && redundant.Reason != status.ReasonStandbyNotEligible:
	case e.standbyMayCome(redundant, claim):
		r.omit("redundancy of %s: a second node may still be getting ready: %s", object, redundant.Message)
	default:
		finding := Finding{
			Check: SinglePointOfFailure, Severity: Warning, Object: object, Summary: "the loss of one node would end its service",
			Evidence: []string{redundant.Message}, Remedy: remedyOf(faultIn(redundant), object),
		}
		if claim != nil && redundant.Reason == status.ReasonSinglePoint {
			finding.Remedy = "Serve it from two nodes or more: raise replicas, widen nodeSelector or tolerations, " +
				"or bring back the node that is missing."
		}
		r.add(finding)
	}
}

// faultIn reads the fault that the operator has stored in a condition.
func faultIn(condition *metav1.Condition) *fault.Fault {
	return fault.FromCondition(condition.Reason, condition.Message)
}

func notReady(check, object string, cause *fault.Fault) Finding {
	finding := Finding{
		Check: check, Severity: Problem, Object: object, Summary: "it is not ready: " + cause.Reason,
		Evidence: []string{cause.Message()}, Remedy: remedyOf(cause, object),
	}
	switch check {
	case ForeignMachine:
		finding.Summary = "another machine answers for its address"
		finding.Remedy = "Stop that machine or give it another address, and keep the pool out of the DHCP server's range."
	case PortClash:
		finding.Summary = "a port that it needs is taken"
	}
	return finding
}

// remedyOf makes a sentence of a fault's remedy.
func remedyOf(cause *fault.Fault, object string) string {
	if cause.Remedy == "" {
		return "Clear the findings above first, then read the conditions and events of " + object + "."
	}
	return strings.ToUpper(cause.Remedy[:1]) + cause.Remedy[1:] + "."
}
