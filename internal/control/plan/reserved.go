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

// Two kinds of address are never handed out:
//
//   - A reserved address is the network, broadcast or gateway address of a node's network. A pool may list one.
//   - A forbidden address is in a range such as the Service CIDR, or is a node's own. A pool that lists one has a fault.
//
// A provisioned LoadBalancer is one that Berth created for a claim, Gateway or Service. An admin creates the others.

// skipReserved takes the reserved addresses out of the pool's usable addresses, and describes them in p.skipped.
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
	p.skipped = formatList(skipped)
	_, p.usable = ipam.Split(p.usable, ipam.SetOf(ranges...)) // The second result is what lies outside the ranges.
}

// checkNotReserved refuses a request that names a reserved address.
func (b *builder) checkNotReserved(request addressRequest, address netip.Addr) *fault.Fault {
	role := b.Reserved[address]
	if role == "" {
		return nil
	}
	return fault.New(ReasonAddressReserved, "address %s is %s, so a load balancer cannot use it", address, role).
		WithRemedy("remove %s or choose another address", request.addressSource)
}

// findReservedInUse sets a fault on each load balancer that has a reserved address. An admin may have assigned the
// address, or Berth may have assigned it before the network was known.
// The load balancer keeps the address, because only its owner may choose another.
func (b *builder) findReservedInUse() {
	for _, balancer := range b.balancers {
		for _, address := range balancer.Addresses() {
			role := b.Reserved[address]
			if role == "" {
				continue
			}
			problem := fault.New(ReasonAddressReserved, "address %s is %s, so clients cannot rely on it", address, role)
			// The owner can change the address of a LoadBalancer that Berth created. Only an admin can change any
			// other.
			if balancer.IsCreatedByBerth() {
				balancer.ReservedAddressFault = problem.WithRemedy("name another address in %s", addressField(balancer))
			} else {
				balancer.ReservedAddressFault = problem.WithRemedy("ask an admin to give LoadBalancer %s another address", balancer.Object.Name)
			}
			break
		}
	}
}

// addressField returns where the owner of a provisioned load balancer can name an address, for a remedy.
func addressField(balancer *Balancer) string {
	if balancer.IsForServices() {
		return "the annotation " + berthv1.AnnotationAddresses
	}
	return "spec.addresses"
}

// forbiddenRange is a set of addresses that no load balancer may get, because announcing one would break something else.
type forbiddenRange struct {
	set *netipx.IPSet
	// description names the range in a message, such as "the multicast range".
	description string
}

// findForbiddenRanges lists the special-purpose ranges, the cluster's Service and pod CIDRs, and the nodes' addresses.
func (b *builder) findForbiddenRanges() {
	forbid := func(description string, cidrs ...string) {
		var ranges []netipx.IPRange
		for _, cidr := range cidrs {
			if prefix, err := netip.ParsePrefix(cidr); err == nil {
				ranges = append(ranges, netipx.RangeOfPrefix(prefix))
			}
		}
		b.forbidden = append(b.forbidden, forbiddenRange{set: ipam.SetOf(ranges...), description: description})
	}
	if !b.Standalone {
		forbid("the loopback range", "127.0.0.0/8", "::1/128")
	}
	forbid("the link-local range", "169.254.0.0/16", "fe80::/10")
	forbid("the multicast range", "224.0.0.0/4", "ff00::/8")
	forbid("the special-purpose range 0.0.0.0/8", "0.0.0.0/8")
	forbid("the broadcast address", "255.255.255.255/32")
	forbid("the unspecified IPv6 address", "::/128")
	forbid("the IPv4-mapped range ::ffff:0:0/96", "::ffff:0:0/96")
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

// checkNotForbidden refuses an address in a forbidden range. It applies to everyone, including admins.
func (b *builder) checkNotForbidden(address netip.Addr) *fault.Fault {
	if address.IsLoopback() && !b.Standalone {
		return fault.New(ReasonAddressInvalid, "address %s is a loopback address, which no client can reach on a cluster", address).
			WithRemedy("remove the address to get one from a pool, or serve the address on one machine with `berth run`")
	}
	for _, forbidden := range b.forbidden {
		if forbidden.set.Contains(address) {
			return fault.New(ReasonAddressInvalid, "address %s clashes with %s", address, forbidden.description).
				WithRemedy("choose another address")
		}
	}
	return nil
}
