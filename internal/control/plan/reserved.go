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

// forbiddenRange is addresses that no load balancer may be given, since announcing them would break something else.
type forbiddenRange struct {
	set  *netipx.IPSet
	what string
}

func (b *builder) findForbiddenRanges() {
	forbid := func(what string, cidrs ...string) {
		var ranges []netipx.IPRange
		for _, cidr := range cidrs {
			if prefix, err := netip.ParsePrefix(cidr); err == nil {
				ranges = append(ranges, netipx.RangeOfPrefix(prefix))
			}
		}
		b.forbidden = append(b.forbidden, forbiddenRange{ipam.SetOf(ranges...), what})
	}
	if !b.Standalone {
		forbid("the loopback range", "127.0.0.0/8", "::1/128")
	}
	forbid("the link-local range", "169.254.0.0/16", "fe80::/10")
	forbid("the multicast range", "224.0.0.0/4", "ff00::/8")
	forbid("a reserved range", "0.0.0.0/8", "255.255.255.255/32", "::/128", "::ffff:0:0/96")
	for _, cidr := range slices.Sorted(slices.Values(b.ServiceCIDRs)) {
		forbid("the Service CIDR "+cidr, cidr)
	}
	for _, node := range slices.SortedFunc(slices.Values(b.Nodes), byName) {
		for _, cidr := range node.Spec.PodCIDRs {
			forbid("the pod CIDR "+cidr+" of node "+node.Name, cidr)
		}
		for _, address := range NodeIPs(node) {
			forbid("the address of node "+node.Name, netip.PrefixFrom(address, address.BitLen()).String())
		}
	}
}

// checkUsable says why an address cannot be given out, whoever asks.
func (b *builder) checkUsable(address netip.Addr) *fault.Fault {
	if address.IsLoopback() && !b.Standalone {
		return fault.New(ReasonAddressInvalid, "address %s is a loopback address, which no client can reach on a cluster", address).
			WithRemedy("remove it to get one from a pool, or serve it on one machine with `berth run`")
	}
	for _, forbidden := range b.forbidden {
		if forbidden.set.Contains(address) {
			return fault.New(ReasonAddressInvalid, "address %s clashes with %s", address, forbidden.what).WithRemedy("choose another")
		}
	}
	return nil
}
