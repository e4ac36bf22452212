package plan

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/ipam"
)

func ofFamily(addresses []netip.Addr, ipv4 bool) netip.Addr {
	if i := slices.IndexFunc(addresses, func(address netip.Addr) bool { return address.Is4() == ipv4 }); i >= 0 {
		return addresses[i]
	}
	return netip.Addr{}
}

func familyName(ipv4 bool) corev1.IPFamily {
	if ipv4 {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

// parseAddresses reads at most one address of each family.
func parseAddresses(field string, texts []string) ([]netip.Addr, *fault.Fault) {
	var addresses []netip.Addr
	for _, text := range texts {
		address, err := ipam.ParseAddress(text)
		if err != nil {
			return nil, fault.New(ReasonAddressInvalid, "%s: %w", field, err)
		}
		if other := ofFamily(addresses, address.Is4()); other.IsValid() {
			return nil, fault.New(ReasonAddressInvalid, "%s has two %s addresses, %s and %s", field, familyName(address.Is4()), other, address).WithRemedy("keep one")
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

// FormatAddresses writes each address as text.
func FormatAddresses(addresses []netip.Addr) []string {
	var texts []string
	for _, address := range addresses {
		texts = append(texts, address.String())
	}
	return texts
}
