package plan

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/ipam"
)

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
