package status

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
)

// This file turns the plan and a Health into the status of a claim, LoadBalancer, Ingress, pool or class. Each function
// OfX returns the status to store for an X.

// noteStillServing returns a copy of a problem whose message adds that the earlier settings keep serving.
func noteStillServing(problem *fault.Fault) *fault.Fault {
	return withNote(problem, ". The earlier settings keep serving")
}

// withNote returns a copy of a problem whose message ends with the note.
func withNote(problem *fault.Fault, note string) *fault.Fault {
	noted := *problem
	if noted.Remedy == "" {
		noted.Cause += note
	} else {
		noted.Remedy += note
	}
	return &noted
}

// Routes summarizes the translation of a claim's routes.
type Routes struct {
	// Bound is the number of Ingresses that are bound to the claim.
	Bound  int32
	Faults []fault.Fault
}

// OfClaim returns the next status of a claim. The argument health is nil while nothing runs for the claim.
func OfClaim(claim *plan.Claim, health *Health, routes Routes, now time.Time) berthv1.LoadBalancerClaimStatus {
	stored := claim.Stored
	c := conditions{earlier: stored.Status.Conditions, generation: stored.Generation, now: now}
	status := berthv1.LoadBalancerClaimStatus{ClassName: claim.ClassName, Ingresses: routes.Bound}
	problem := claim.Problem
	if claim.Balancer != nil {
		status.LoadBalancerName = claim.Balancer.Object.Name
		status.Addresses = Addresses(claim.Balancer, health)
	}
	if stored.DeletionTimestamp != nil {
		status.ClassName = stored.Status.ClassName
		problem = fault.Waitingf(ReasonDeleting, "the load balancer is being deleted or released")
		if health != nil {
			// For a deleted claim, the argument health only says what the deletion waits for.
			problem = health.Problem
			health = nil
		}
	}
	if health != nil && claim.Balancer.Serving != nil {
		status.Placement = health.Placement
		status.IngressClassName = claim.Balancer.Serving.IngressClassName
		if problem != nil && health.Problem == nil {
			problem = noteStillServing(problem)
		}
	}
	problem = cmp.Or(problem, runningProblem(claim.Balancer, health))
	c.setReady(problem, ReasonServing, servingMessage(status.Placement, status.Addresses))
	if health != nil && claim.Balancer.Serving != nil {
		c.setServing(berthv1.ConditionServing, claim.Balancer, *health)
		c.setHealth(*health, problem)
		c.setRoutesAccepted(routes)
	} else if stored.DeletionTimestamp == nil {
		c.setStoppedServing(berthv1.ConditionServing, problem)
	}
	if claim.Balancer != nil {
		c.setIfPresent(berthv1.ConditionOutsidePools, claim.Balancer.OutsidePools)
	}
	status.CommonStatus = c.observed()
	return status
}

// OfBalancer returns the next status of a LoadBalancer. The argument health is nil while nothing runs for it.
func OfBalancer(balancer *plan.Balancer, health *Health, generation int64, now time.Time) berthv1.LoadBalancerStatus {
	status := balancer.Object.Status
	c := conditions{earlier: status.Conditions, generation: generation, now: now}
	status.Addresses = Addresses(balancer, health)
	status.Placement = berthv1.Placement{}
	if health != nil {
		status.Placement = health.Placement
	}
	switch status.Phase {
	case berthv1.PhaseBound:
		message := servingMessage(status.Placement, status.Addresses)
		if balancer.Object.DeletionTimestamp != nil {
			message += "; its deletion waits for " + status.Owner + " to be deleted"
		}
		c.setReady(forAdmins(cmp.Or(balancer.Problem, runningProblem(balancer, health))), ReasonServing, message)
		if health != nil && (balancer.Serving != nil || len(balancer.Announced) > 0) {
			c.setServing(berthv1.ConditionServing, balancer, *health)
		}
		if health != nil && balancer.IsForServices() {
			c.setHealth(*health, nil)
		}
	case berthv1.PhaseReserved:
		message := "kept for " + status.Owner + "; delete this LoadBalancer to free its addresses"
		c.setReady(forAdmins(cmp.Or(balancer.Problem, balancer.ReservedAddressFault)), string(status.Phase), message)
	default:
		c.setReady(forAdmins(cmp.Or(balancer.Problem, balancer.ReservedAddressFault)), string(status.Phase), "no claim is bound")
	}
	c.setIfPresent(berthv1.ConditionOutsidePools, balancer.OutsidePools)
	status.CommonStatus = c.observed()
	return status
}

// OfIngress converts a load balancer's addresses to the form that an Ingress's status has.
func OfIngress(addresses []string) networkingv1.IngressLoadBalancerStatus {
	var status networkingv1.IngressLoadBalancerStatus
	for _, address := range addresses {
		entry := networkingv1.IngressLoadBalancerIngress{IP: address}
		if _, err := netip.ParseAddr(address); err != nil {
			entry = networkingv1.IngressLoadBalancerIngress{Hostname: strings.ToLower(strings.TrimSuffix(address, "."))}
		}
		status.Ingress = append(status.Ingress, entry)
	}
	return status
}

// OfPool returns the next status of a pool.
func OfPool(pool plan.Pool, now time.Time) berthv1.AddressPoolStatus {
	c := conditions{earlier: pool.Stored.Status.Conditions, generation: pool.Stored.Generation, now: now}
	message := "every range is usable"
	switch {
	case pool.Skipped != "" && pool.NoneUsable:
		message = "no address is usable, since the pool lists only " + pool.Skipped + "; add a range to spec.addresses"
	case pool.Skipped != "":
		message += ", except for " + pool.Skipped
	}
	c.setReady(pool.Problem, "Accepted", message)
	c.setIfPresent(berthv1.ConditionOutsidePools, pool.OutsidePools)
	return berthv1.AddressPoolStatus{Used: pool.Used, Free: pool.Free, CommonStatus: c.observed()}
}

// OfClass returns the next status of a class.
func OfClass(class plan.Class, now time.Time) berthv1.CommonStatus {
	c := conditions{earlier: class.Stored.Status.Conditions, generation: class.Stored.Generation, now: now}
	c.setReady(class.Problem, "Accepted", "claims can use this class")
	return c.observed()
}

// runningProblem returns why a load balancer does not serve its current addresses and routes, or nil if it does.
func runningProblem(balancer *plan.Balancer, health *Health) *fault.Fault {
	if health == nil {
		return fault.Waitingf(ReasonProvisioning, "the load balancer is being provisioned")
	}
	if balancer.IsRenumbering() {
		addresses := strings.Join(balancer.Object.Spec.Addresses, " and ")
		return fault.Waitingf(ReasonProvisioning, "the load balancer is moving to %s", addresses)
	}
	if balancer.ReservedAddressFault != nil {
		return balancer.ReservedAddressFault
	}
	// A Service that can take the traffic through spec.externalIPs ranks below a problem that needs a person, and above
	// a problem that should clear by itself.
	if health.Problem != nil && !health.Problem.Waiting {
		return health.Problem
	}
	return cmp.Or(balancer.ExternalIPFault, health.Problem)
}

// forAdmins returns a copy of a problem whose message names the other team's object that tenants are not told about.
// That is safe in a LoadBalancer's status, which only admins can read.
func forAdmins(problem *fault.Fault) *fault.Fault {
	if problem == nil {
		return nil
	}
	return &fault.Fault{Reason: problem.Reason, Cause: problem.ForAdmins(), Waiting: problem.Waiting}
}

// setIfPresent sets a condition to true if there is a cause, and otherwise omits the condition.
func (c *conditions) setIfPresent(conditionType string, cause *fault.Fault) {
	if cause != nil {
		c.set(conditionType, true, cause.Reason, cause.Message())
	}
}

// setHealth sets the conditions Reconciling and HighlyAvailable. The argument problem is what Ready shows, or nil.
func (c *conditions) setHealth(health Health, problem *fault.Fault) {
	if health.RollingOut && (problem == nil || problem.Waiting) {
		c.set(berthv1.ConditionReconciling, true, ReasonRollingOut, "the proxies are being replaced one at a time")
	}
	if health.Provider != "" {
		return // Berth cannot tell how redundant a device or a cloud is.
	}
	if health.SinglePoint != nil {
		c.set(berthv1.ConditionHighlyAvailable, false, health.SinglePoint.Reason, health.SinglePoint.Message())
		return
	}
	c.set(berthv1.ConditionHighlyAvailable, true, "Redundant",
		"the load balancer can be served from "+joinFirst(health.servingNodes, maxListed, ", "))
}

// setRoutesAccepted sets the condition RoutesAccepted. Its message repeats the first few of the Ingresses' events, because events expire.
func (c *conditions) setRoutesAccepted(routes Routes) {
	if len(routes.Faults) == 0 {
		c.set(berthv1.ConditionRoutesAccepted, true, "Accepted", "no route has a fault")
		return
	}
	c.set(berthv1.ConditionRoutesAccepted, false, routes.Faults[0].Reason, DescribeFaults(routes.Faults))
}

// DescribeFaults returns the message of a claim's condition RoutesAccepted for these faults.
func DescribeFaults(faults []fault.Fault) string {
	const maxDescribed = 3
	var described []string
	for _, each := range faults[:min(len(faults), maxDescribed)] {
		described = append(described, each.String())
	}
	if more := len(faults) - maxDescribed; more > 0 {
		described = append(described, fmt.Sprintf("See the Ingresses' events for %d more", more))
	}
	return strings.Join(described, ". ")
}

// servingMessage returns the message of a true Ready condition: the addresses, their holders, and any nodes that do not serve.
func servingMessage(placement berthv1.Placement, addresses []string) string {
	var holders []string
	for _, holder := range placement.Holders {
		holders = append(holders, holder.Address+" from node "+holder.Node)
	}
	message := "serving " + cmp.Or(strings.Join(holders, " and "), joinFirst(addresses, maxListed, ", "))
	for _, port := range placement.NodePorts {
		message += fmt.Sprintf("; %s on port %d", port.Listener, port.Port)
	}
	if causes := describeIdleNodes(placement.Nodes); causes != "" {
		message += ". Nodes that do not serve: " + causes
	}
	return message
}

// Addresses returns where clients reach a load balancer, sorted. The argument health is nil while nothing runs for it.
func Addresses(balancer *plan.Balancer, health *Health) []string {
	if health != nil && balancer.Serving != nil && balancer.Serving.Direct != nil {
		return health.Addresses
	}
	return plan.FormatAddresses(balancer.Addresses())
}
