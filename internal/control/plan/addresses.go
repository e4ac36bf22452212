package plan

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/ipam"
)

// firstOfFamily returns the first IPv4 address, or the first IPv6 address if ipv4 is false.
// It returns the zero Addr if there is none.
func firstOfFamily(addresses []netip.Addr, ipv4 bool) netip.Addr {
	for _, address := range addresses {
		if address.Is4() == ipv4 {
			return address
		}
	}
	return netip.Addr{}
}

func familyName(ipv4 bool) corev1.IPFamily {
	if ipv4 {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

// hasFamilyOf reports whether the address's family is one of the families.
func hasFamilyOf(families []corev1.IPFamily, address netip.Addr) bool {
	return slices.Contains(families, familyName(address.Is4()))
}

// parseAddresses parses a list that may have at most one address of each family.
// The argument field says where the list was written, for the message.
func parseAddresses(field string, texts []string) ([]netip.Addr, *fault.Fault) {
	var addresses []netip.Addr
	for _, text := range texts {
		address, err := ipam.ParseAddress(text)
		if err != nil {
			return nil, fault.New(ReasonAddressInvalid, "%s: %w", field, err)
		}
		if other := firstOfFamily(addresses, address.Is4()); other.IsValid() {
			family := familyName(address.Is4())
			return nil, fault.New(ReasonAddressInvalid, "%s has two %s addresses, %s and %s", field, family, other, address).
				WithRemedy("keep one address of each IP family")
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

// FormatAddresses returns each address as text.
func FormatAddresses(addresses []netip.Addr) []string {
	var texts []string
	for _, address := range addresses {
		texts = append(texts, address.String())
	}
	return texts
}
