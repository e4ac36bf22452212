package doctor

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/inspect/overview"
)

// This file reports the pools, classes, claims, Gateways and Services that are not ready. It has two sources. The
// doctor's own plan finds faults in the specs. The conditions that the operator has stored tell of faults at run time,
// such as a proxy that cannot start.

// checkObjects reports the faults of pools, classes, claims and Services. The faults come from the plan and from the objects' status.
func checkObjects(e *examination, r *Report) {
	for _, pool := range e.Plan.Pools {
		if pool.Problem == nil {
			continue
		}
		object := "AddressPool " + pool.Stored.Name
		if pool.Problem.Reason != plan.ReasonRangeClash {
			r.add(notReadyFinding(PoolNotReady, object, pool.Problem))
			continue
		}
		// If checkRanges finds the overlap too, it reports the overlap in more detail.
		foundByCheckRanges := e.isCluster && len(e.poolOverlaps(pool.Stored)) > 0
		if !foundByCheckRanges {
			r.add(notReadyFinding(PoolOverlap, object, pool.Problem))
		}
	}
	for _, class := range e.Plan.Classes {
		if class.Problem != nil {
			r.add(notReadyFinding(ClassNotReady, "LoadBalancerClass "+class.Stored.Name, class.Problem))
		}
	}
	for _, claim := range e.Plan.Claims {
		owner := claimOwner(claim)
		// A claim that is over a limit is left to checkQuotas, whose remedy has the command that raises the limit.
		if len(claim.Excess.Causes) == 0 {
			e.checkReadiness(r, owner)
		}
		e.checkRedundancy(r, owner.object, claim, owner.conditions)
		e.checkTakenPorts(r, owner.object, claim)
	}
	for _, service := range e.Plan.Services {
		owner := serviceOwner(service)
		e.checkReadiness(r, owner)
		if service.Balancer != nil && service.Balancer.Stored != nil {
			e.checkRedundancy(r, owner.object, nil, service.Balancer.Stored.Status.Conditions)
		}
	}
	for _, each := range e.Plan.IgnoredServices {
		if each.IsUnserved() {
			faults := []overview.Fault{{Reason: each.Problem.Reason, Message: each.Problem.Message()}}
			r.addFaults(ServiceNotReady, objectref.Of(objectref.Service, each.Stored), "it is not served", faults)
		}
	}
}

// balancerOwner is a claim, a Gateway or a Service, in the form that checkReadiness needs.
type balancerOwner struct {
	// check and object become the Check and Object of the finding, if the owner is not ready.
	check, object string
	created       metav1.Time
	// claim is nil for a Service.
	claim    *plan.Claim
	balancer *plan.Balancer
	// planFault is the fault that the doctor's own plan finds, if any.
	planFault *fault.Fault
	// conditions are those that the operator has stored, and readyType is the type of the condition that means ready.
	conditions []metav1.Condition
	readyType  string
}

func claimOwner(claim *plan.Claim) balancerOwner {
	check := ClaimNotReady
	if claim.Gateway != nil {
		check = GatewayNotReady
	}
	return balancerOwner{
		check:      check,
		object:     objectOf(claim),
		created:    claim.Stored.CreationTimestamp,
		claim:      claim,
		balancer:   claim.Balancer,
		planFault:  claim.Problem,
		conditions: claim.Stored.Status.Conditions,
		readyType:  berthv1.ConditionReady,
	}
}

func serviceOwner(service *plan.Service) balancerOwner {
	return balancerOwner{
		check:      ServiceNotReady,
		object:     "Service " + service.Key().String(),
		created:    service.Stored.CreationTimestamp,
		balancer:   service.Balancer,
		planFault:  service.Problem,
		conditions: service.Stored.Status.Conditions,
		readyType:  berthv1.ConditionServiceReady,
	}
}

// checkReadiness reports a load balancer that is not ready. A load balancer that may just be starting is given a minute.
func (e *examination) checkReadiness(r *Report, owner balancerOwner) {
	check, object := owner.check, owner.object
	// In a cluster, a fault that should pass by itself is judged below, by how long the Ready condition has been false.
	if planned := owner.planFault; planned != nil && (!planned.Waiting || !e.isCluster) {
		// Services may be refused a shared address for several causes. Only the fault for a port that both use has a
		// Part, which names that port.
		if planned.Reason == plan.ReasonSharingRefused && planned.Part != "" {
			check = PortClash
		}
		finding := notReadyFinding(check, object, planned)
		finding.Evidence = []string{planned.ForAdmins()}
		r.add(finding)
		return
	}
	if !e.isCluster || meta.IsStatusConditionTrue(owner.conditions, owner.readyType) {
		return
	}
	ready := meta.FindStatusCondition(owner.conditions, owner.readyType)
	switch {
	case ready == nil && (e.isRecent(owner.created, startupTime) || !e.isOperatorReady()):
		r.addNotChecked("%s: the operator has yet to see it", object)
	case ready == nil:
		noStatus := fault.New("NoStatus", "the operator has written no status").WithRemedy("read the operator's log")
		r.add(notReadyFinding(check, object, noStatus))
	case ready.Reason == status.ReasonForeign:
		r.add(notReadyFinding(ForeignMachine, object, faultIn(ready)))
	case ready.Reason == children.ReasonPortTaken:
		r.add(notReadyFinding(PortClash, object, faultIn(ready)))
	// Waiting will not help if the owner is stalled, if it was serving earlier, or if it has had time to start.
	case meta.IsStatusConditionTrue(owner.conditions, berthv1.ConditionStalled),
		hasStoppedServing(owner, ready),
		!e.isRecent(ready.LastTransitionTime, startupTime):
		finding := notReadyFinding(check, object, faultIn(ready))
		if ready.Reason == children.ReasonUnschedulable && owner.claim != nil {
			e.explainUnschedulableProxies(&finding, owner.claim)
		}
		r.add(finding)
	default:
		r.addNotChecked("%s: it has been waiting for less than a minute: %s", object, ready.Message)
	}
}

// explainUnschedulableProxies adds the scheduler's whole message and the nodes' taints to a finding, and fits the remedy to them.
func (e *examination) explainUnschedulableProxies(finding *Finding, claim *plan.Claim) {
	proxies := e.proxiesOf(claim.Key())
	failure := e.explainScheduling(proxies)
	if len(failure.messages) == 0 {
		return
	}
	// The evidence so far is the Ready condition, which repeats the scheduler's message.
	// Keep it only on the host network, where it describes other nodes too.
	if !proxies[0].Spec.HostNetwork {
		finding.Evidence = nil
	}
	finding.Evidence = append(finding.Evidence, failure.evidence()...)
	finding.Remedy = "Fix what the scheduler names: change the proxies' nodeSelector or resources, or add a node."
	if len(failure.taints) == 0 {
		return
	}
	tolerate := "add a toleration to the claim's spec.tolerations and to allowedTolerations in LoadBalancerClass "
	if claim.Gateway != nil {
		tolerate = "add a toleration to defaults.tolerations in LoadBalancerClass "
	}
	finding.Remedy = "To run the proxies on the tainted nodes, " + tolerate + claim.ClassName + ". " +
		"Otherwise remove the taint, add a node, or fix any other cause that the scheduler names."
}

// checkRedundancy reports the fault in a load balancer's HighlyAvailable condition. The claim is nil for a Service.
func (e *examination) checkRedundancy(r *Report, object string, claim *plan.Claim, conditions []metav1.Condition) {
	condition := meta.FindStatusCondition(conditions, berthv1.ConditionHighlyAvailable)
	if !e.isCluster || condition == nil || condition.Status != metav1.ConditionFalse {
		return
	}
	if condition.Reason == status.ReasonBlocked {
		r.add(e.heartbeatsFinding(object + ": " + condition.Message))
		return
	}
	if condition.Reason != status.ReasonSinglePoint && condition.Reason != status.ReasonStandbyNotEligible {
		return
	}
	if e.isStandbyStarting(condition, claim) {
		r.addNotChecked("redundancy of %s: a second node may still be getting ready: %s", object, condition.Message)
		return
	}
	finding := Finding{
		Check: SinglePointOfFailure, Severity: Warning, Object: object,
		Summary:  "the loss of one node would end its service",
		Evidence: []string{condition.Message},
		Remedy:   remedyOf(faultIn(condition), object),
	}
	if claim != nil {
		finding.Evidence = append(finding.Evidence, e.explainScheduling(e.proxiesOf(claim.Key())).evidence()...)
		if condition.Reason == status.ReasonSinglePoint {
			finding.Remedy = "Serve it from two nodes or more: raise replicas, widen nodeSelector or tolerations, " +
				"or bring back the node that is missing."
		}
	}
	r.add(finding)
}

// faultIn reads the fault that the operator has stored in a condition.
func faultIn(condition *metav1.Condition) *fault.Fault {
	return fault.FromCondition(condition.Reason, condition.Message)
}

// notReadyFinding turns the fault that keeps an object from being ready into a finding.
func notReadyFinding(check, object string, cause *fault.Fault) Finding {
	finding := Finding{
		Check: check, Severity: Problem, Object: object,
		Summary:  "it is not ready: " + cause.Reason,
		Evidence: []string{cause.Message()},
		Remedy:   remedyOf(cause, object),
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

// remedyOf returns a fault's remedy as a sentence. If the fault has no remedy, it returns general advice.
func remedyOf(cause *fault.Fault, object string) string {
	if cause.Remedy == "" {
		return "Fix the findings above first, then read the conditions and events of " + object + "."
	}
	return asSentence(cause.Remedy)
}

// asSentence gives text a capital letter and a full stop. The text must not be empty.
func asSentence(text string) string {
	return strings.ToUpper(text[:1]) + strings.TrimSuffix(text[1:], ".") + "."
}

// hasStoppedServing reports whether a load balancer was ready earlier, and now does not answer its clients.
//
// Status keeps no history. But a new load balancer gets a false Ready condition as soon as it is created,
// so a condition that turned false well after the creation must have been true in between.
func hasStoppedServing(owner balancerOwner, ready *metav1.Condition) bool {
	outageReasons := []string{
		status.ReasonNoHolder, status.ReasonBackendsUnreachable, status.ReasonProxyStarting, status.ReasonNotServing,
		status.ReasonNodeSilent, status.ReasonOffNetwork, status.ReasonWaitingForAddress, children.ReasonLinkDown,
	}
	if !slices.Contains(outageReasons, ready.Reason) || owner.balancer == nil || owner.balancer.Stored == nil {
		return false
	}
	turnedFalseAfter := func(created metav1.Time) bool {
		return !created.IsZero() && ready.LastTransitionTime.Sub(created.Time) > propagationTime
	}
	// Either object may be the newer. A retained LoadBalancer is older than its claim, and a Service can be older than its LoadBalancer.
	return turnedFalseAfter(owner.created) && turnedFalseAfter(owner.balancer.Stored.CreationTimestamp)
}

// isStandbyStarting reports whether HighlyAvailable turned false so recently that a second node may still become eligible
// by itself. Every load balancer gets propagationTime. A claim gets the longer startupTime while one of its proxies is
// starting and has not failed. The claim is nil for a Service.
func (e *examination) isStandbyStarting(highlyAvailable *metav1.Condition, claim *plan.Claim) bool {
	if e.isRecent(highlyAvailable.LastTransitionTime, propagationTime) {
		return true
	}
	if claim == nil || !e.isRecent(highlyAvailable.LastTransitionTime, startupTime) {
		return false
	}
	return slices.ContainsFunc(e.proxiesOf(claim.Key()), func(proxy *corev1.Pod) bool {
		hasFailed := children.Diagnose(nil, []children.Proxy{{Pod: proxy}}) != nil
		return !e.isStablyReady(proxy) && !hasFailed
	})
}

// checkTakenPorts reports each node that cannot serve a claim because one of the claim's ports is taken there.
func (e *examination) checkTakenPorts(r *Report, object string, claim *plan.Claim) {
	ready := meta.FindStatusCondition(claim.Stored.Status.Conditions, berthv1.ConditionReady)
	// If no node serves, checkReadiness has already reported the Ready condition. That condition quotes the messages of
	// the first MaxNodesNamed entries of Status.Nodes, so those messages are not repeated as evidence.
	readyIsReported := e.isCluster && ready != nil && ready.Reason == children.ReasonPortTaken
	for i, node := range claim.Stored.Status.Nodes {
		if node.Reason != children.ReasonPortTaken {
			continue
		}
		finding := notReadyFinding(PortClash, object, fault.FromCondition(node.Reason, node.Message))
		if readyIsReported && i < status.MaxNodesNamed {
			finding.Evidence = nil
		}
		finding.Evidence = append(finding.Evidence, e.describeHostPortUsers(claim, node.Name)...)
		r.add(finding)
	}
}

// describeHostPortUsers returns a line for each other pod that uses one of a claim's ports on a node.
// The claim's status does not name the pods of other namespaces, but an admin may see them.
func (e *examination) describeHostPortUsers(claim *plan.Claim, node string) []string {
	if claim.Balancer == nil || claim.Balancer.Serving == nil {
		return nil
	}
	var lines []string
	for _, pod := range e.allPods {
		if pod.Spec.NodeName != node || children.HasEnded(pod) || claimOf(pod) == claim.Key() {
			continue
		}
		title := "pod " + keyOf(pod).String()
		if pod.Namespace == e.namespace && claimOf(pod).Name != "" {
			title += " of claim " + claimOf(pod).String()
		}
		for _, port := range containerPorts(pod) {
			needsPort := func(listener berthv1.Listener) bool { return listener.Port == port.HostPort }
			if slices.ContainsFunc(claim.Balancer.Serving.Settings.Listeners, needsPort) {
				lines = append(lines, fmt.Sprintf("%s has host port %d on node %s", title, port.HostPort, node))
			}
		}
	}
	return lines
}
