package doctor

import (
	"fmt"

	"github.com/berth-lb/berth/internal/control/plan"
)

// checkPooledAddresses reports the addresses in use that a network reserves, or that no pool lists any more.
// It goes by the plan and not by status, so it finds them under an operator of an earlier release too.
func checkPooledAddresses(e *evidence, r *Report) {
	for _, balancer := range e.Plan.Balancers {
		for _, object := range usersOf(balancer) {
			if balancer.Unusable != nil {
				r.add(Finding{
					Check: AddressReserved, Severity: Problem, Object: object, Summary: "its address is one that the network reserves",
					Evidence: []string{balancer.Unusable.Message()},
					Remedy:   "Give it another address, and update the DNS records that name the old one.",
				})
			}
			if balancer.OutsidePools != nil {
				r.add(Finding{
					Check: AddressOutsidePools, Severity: Warning, Object: object, Summary: "its address is in no pool",
					Evidence: append([]string{balancer.OutsidePools.Message()}, lastPools(balancer)...),
					Remedy:   "List the address in a pool again, or move the load balancer. Until then, give the address to no other machine.",
				})
			}
		}
	}
}

// usersOf names the objects that use a load balancer, or else the LoadBalancer itself.
func usersOf(balancer *plan.Balancer) []string {
	if balancer.Claim != nil {
		return []string{objectOf(balancer.Claim)}
	}
	if len(balancer.Services) == 0 {
		return []string{"LoadBalancer " + balancer.Object.Name}
	}
	var users []string
	for _, service := range balancer.Services {
		users = append(users, "Service "+service.Key().String())
	}
	return users
}

func lastPools(balancer *plan.Balancer) []string {
	var lines []string
	pools := balancer.Object.Status.Pools
	for _, address := range keys(pools) {
		lines = append(lines, fmt.Sprintf("%s came from pool %s", address, pools[address]))
	}
	return lines
}
