package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// skipReserved takes the reserved addresses out of those that the pool hands out. Listing one is no fault of the pool.
func (p *pool) skipReserved(reserved speakerapi.Reserved) {
	var ranges []netipx.IPRange
	for address := range reserved {
		if p.usable.Contains(address) {
			ranges = append(ranges, netipx.IPRangeFrom(address, address))
		}
	}
	slices.SortFunc(ranges, func(x, y netipx.IPRange) int { return x.From().Compare(y.From()) })
	var skipped []string
	for _, span := range ranges {
		skipped = append(skipped, fmt.Sprintf("%s (%s)", span.From(), reserved[span.From()]))
	}
	p.skipped = sample(skipped)
	_, p.usable = ipam.Split(p.usable, ipam.SetOf(ranges...))
}

// checkNotReserved refuses a request for a reserved address.
func (b *builder) checkNotReserved(n need, address netip.Addr) *fault.Fault {
	role := b.Reserved[address]
	if role == "" {
		return nil
	}
	return fault.New(ReasonAddressReserved, "address %s is %s, so a load balancer cannot use it", address, role).
		WithRemedy("remove %s or choose another address", n.askedIn)
}

// findReservedInUse marks each load balancer that has a reserved address. It got the address from an admin, from an earlier
// release, or before its network was known. The address stays, since only the owner may renumber a load balancer.
func (b *builder) findReservedInUse() {
	for _, balancer := range b.balancers {
		addresses := balancer.Addresses()
		i := slices.IndexFunc(addresses, func(address netip.Addr) bool { return b.Reserved[address] != "" })
		if i < 0 {
			continue
		}
		remedy := "ask an admin to give LoadBalancer " + balancer.Object.Name + " another address"
		if balancer.Provisioned() {
			remedy = "name another address in " + addressField(balancer)
		}
		balancer.Unusable = fault.New(ReasonAddressReserved, "address %s is %s, so clients cannot rely on it", addresses[i], b.Reserved[addresses[i]]).
			WithRemedy("%s", remedy)
	}
}

// addressField is where the owner of a provisioned load balancer names an address.
func addressField(balancer *Balancer) string {
	if balancer.ForServices() {
		return "the annotation " + berthv1.AnnotationAddresses
	}
	return "spec.addresses"
}
