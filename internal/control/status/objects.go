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

func stillServing(problem *fault.Fault) *fault.Fault {
	const note = ". The earlier settings keep serving"
	noted := *problem
	if noted.Remedy == "" {
		noted.Cause += note
	} else {
		noted.Remedy += note
	}
	return &noted
}

// Routes sums up a claim's Ingresses.
type Routes struct {
	Bound  int32
	Faults []fault.Fault
}

// OfClaim is a claim's status. Health is nil while nothing runs for it.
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
		status.ClassName, problem = stored.Status.ClassName, fault.Waitingf(ReasonDeleting, "the load balancer is being recycled")
		if health != nil {
			problem, health = health.Problem, nil
		}
	}
	if health != nil && claim.Balancer.Serving != nil {
		status.Placement, status.IngressClassName = health.Placement, claim.Balancer.Serving.IngressClassName
		if problem != nil && health.Problem == nil {
			problem = stillServing(problem)
		}
	}
	problem = cmp.Or(problem, runningProblem(claim.Balancer, health))
	c.sumUp(problem, ReasonServing, servingMessage(status.Placement, status.Addresses))
	if health != nil && claim.Balancer.Serving != nil {
		c.describeHealth(*health, problem)
		c.describeRoutes(routes)
	}
	if claim.Balancer != nil {
		c.warn(berthv1.ConditionOutsidePools, claim.Balancer.OutsidePools)
	}
	status.Observed = c.observed()
	return status
}

// OfBalancer is a LoadBalancer's status. Health is nil while nothing runs for it.
func OfBalancer(balancer *plan.Balancer, health *Health, generation int64, now time.Time) berthv1.LoadBalancerStatus {
	status := balancer.Object.Status
	c := conditions{earlier: status.Conditions, generation: generation, now: now}
	status.Placement, status.Addresses = berthv1.Placement{}, Addresses(balancer, health)
	if health != nil {
		status.Placement = health.Placement
	}
	switch status.Phase {
	case berthv1.PhaseBound:
		message := servingMessage(status.Placement, status.Addresses)
		if balancer.Object.DeletionTimestamp != nil {
			message += "; its deletion waits for " + status.Owner + " to be deleted"
		}
		c.sumUp(forAdmins(cmp.Or(balancer.Problem, runningProblem(balancer, health))), ReasonServing, message)
		if health != nil && balancer.ForServices() {
			c.describeHealth(*health, nil)
		}
	case berthv1.PhaseReserved:
		message := "kept for " + status.Owner + "; delete this LoadBalancer to free its addresses"
		c.sumUp(forAdmins(cmp.Or(balancer.Problem, balancer.Unusable)), string(status.Phase), message)
	default:
		c.sumUp(forAdmins(cmp.Or(balancer.Problem, balancer.Unusable)), string(status.Phase), "no claim is bound")
	}
	c.warn(berthv1.ConditionOutsidePools, balancer.OutsidePools)
	status.Observed = c.observed()
	return status
}

// OfIngress lists a load balancer's addresses as an Ingress does.
func OfIngress(addresses []string) networkingv1.IngressLoadBalancerStatus {
	var status networkingv1.IngressLoadBalancerStatus
	for _, address := range addresses {
		point := networkingv1.IngressLoadBalancerIngress{IP: address}
		if _, err := netip.ParseAddr(address); err != nil {
			point = networkingv1.IngressLoadBalancerIngress{Hostname: strings.ToLower(strings.TrimSuffix(address, "."))}
		}
		status.Ingress = append(status.Ingress, point)
	}
	return status
}

// OfPool is a pool's status.
func OfPool(pool plan.Pool, now time.Time) berthv1.AddressPoolStatus {
	c := conditions{earlier: pool.Stored.Status.Conditions, generation: pool.Stored.Generation, now: now}
	message := "every range is usable"
	switch {
	case pool.Skipped != "" && pool.NoneUsable:
		message = "no address is usable, since the pool lists only " + pool.Skipped + "; add a range to spec.addresses"
	case pool.Skipped != "":
		message += ", except for " + pool.Skipped
	}
	c.sumUp(pool.Problem, "Accepted", message)
	c.warn(berthv1.ConditionOutsidePools, pool.OutsidePools)
	return berthv1.AddressPoolStatus{Used: pool.Used, Free: pool.Free, Observed: c.observed()}
}

// OfClass is a class's status.
func OfClass(class plan.Class, now time.Time) berthv1.Observed {
	c := conditions{earlier: class.Stored.Status.Conditions, generation: class.Stored.Generation, now: now}
	c.sumUp(class.Problem, "Accepted", "claims can use this class")
	return c.observed()
}

func runningProblem(balancer *plan.Balancer, health *Health) *fault.Fault {
	if health == nil {
		return fault.Waitingf(ReasonProvisioning, "the load balancer is being provisioned")
	}
	if balancer.Renumbering() {
		return fault.Waitingf(ReasonProvisioning, "the load balancer is moving to %s", strings.Join(balancer.Object.Spec.Addresses, " and "))
	}
	if balancer.Unusable != nil {
		return balancer.Unusable
	}
	if health.Problem != nil && !health.Problem.Waiting {
		return health.Problem
	}
	return cmp.Or(balancer.Diverted, health.Problem)
}

// forAdmins adds the name that a problem's message hides from tenants. Only admins can read a LoadBalancer.
func forAdmins(problem *fault.Fault) *fault.Fault {
	if problem == nil {
		return nil
	}
	return &fault.Fault{Reason: problem.Reason, Cause: problem.ForAdmins(), Waiting: problem.Waiting}
}

// warn sets a condition that is present only while it has a cause.
func (c *conditions) warn(kind string, cause *fault.Fault) {
	if cause != nil {
		c.set(kind, true, cause.Reason, cause.Message())
	}
}

func (c *conditions) describeHealth(health Health, problem *fault.Fault) {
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
	c.set(berthv1.ConditionHighlyAvailable, true, "Redundant", "it can be served from "+strings.Join(health.nodes, ", "))
}

// describeRoutes repeats the Ingresses' events, since those expire.
func (c *conditions) describeRoutes(routes Routes) {
	if len(routes.Faults) == 0 {
		c.set(berthv1.ConditionRoutesAccepted, true, "Accepted", "no route has a fault")
		return
	}
	c.set(berthv1.ConditionRoutesAccepted, false, routes.Faults[0].Reason, DescribeFaults(routes.Faults))
}

// DescribeFaults is the message of a claim's RoutesAccepted condition for these faults.
func DescribeFaults(faults []fault.Fault) string {
	const most = 3
	var described []string
	for _, fault := range faults[:min(len(faults), most)] {
		described = append(described, fault.String())
	}
	if more := len(faults) - most; more > 0 {
		described = append(described, fmt.Sprintf("The Ingresses' events have %d more", more))
	}
	return strings.Join(described, ". ")
}

func servingMessage(placement berthv1.Placement, addresses []string) string {
	var held []string
	for _, holder := range placement.Holders {
		held = append(held, holder.Address+" from node "+holder.Node)
	}
	message := "serving " + cmp.Or(strings.Join(held, " and "), strings.Join(addresses, ", "))
	for _, port := range placement.NodePorts {
		message += fmt.Sprintf("; %s on port %d", port.Listener, port.Port)
	}
	if causes := leftOut(placement.Nodes); causes != "" {
		message += ". Left out: " + causes
	}
	return message
}

// Addresses are where clients reach a load balancer, sorted. Health is nil while nothing runs for it.
func Addresses(balancer *plan.Balancer, health *Health) []string {
	if health != nil && balancer.Serving != nil && balancer.Serving.Direct != nil {
		return health.Addresses
	}
	return plan.FormatAddresses(balancer.Addresses())
}
