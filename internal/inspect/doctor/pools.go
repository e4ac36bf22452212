package doctor

import (
	"fmt"

	"github.com/berth-lb/berth/internal/control/plan"
)

// checkAddressesInUse reports each load balancer whose address is no longer in any pool, or is one that its network
// reserves, such as the broadcast address. It reads the plan and not the status, so it also works when the operator is of
// an earlier release.
func checkAddressesInUse(e *examination, r *Report) {
	for _, balancer := range e.Plan.Balancers {
		for _, object := range ownersOf(balancer) {
			if balancer.ReservedAddressFault != nil {
				r.add(Finding{
					Check: AddressReserved, Severity: Problem, Object: object,
					Summary:  "its address is one that the network reserves",
					Evidence: []string{balancer.ReservedAddressFault.Message()},
					Remedy:   "Give it another address, and update the DNS records that name the old one.",
				})
			}
			if balancer.OutsidePools != nil {
				evidence := []string{balancer.OutsidePools.Message()}
				poolByAddress := balancer.Object.Status.Pools
				for _, address := range sortedKeys(poolByAddress) {
					evidence = append(evidence, fmt.Sprintf("%s came from pool %s", address, poolByAddress[address]))
				}
				r.add(Finding{
					Check: AddressOutsidePools, Severity: Warning, Object: object,
					Summary:  "its address is in no pool",
					Evidence: evidence,
					Remedy:   "List the address in a pool again, or move the load balancer. Until then, give the address to no other machine.",
				})
			}
		}
	}
}

// ownersOf names the claim, Gateway or Services that use a load balancer. If nothing uses it, ownersOf names the LoadBalancer itself.
func ownersOf(balancer *plan.Balancer) []string {
	if balancer.Claim != nil {
		return []string{objectOf(balancer.Claim)}
	}
	if len(balancer.Services) == 0 {
		return []string{"LoadBalancer " + balancer.Object.Name}
	}
	var owners []string
	for _, service := range balancer.Services {
		owners = append(owners, "Service "+service.Key().String())
	}
	return owners
}
