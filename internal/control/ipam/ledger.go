package ipam

import (
	"maps"
	"net/netip"
	"time"
)

// Ledger records the owner of each address that is in use, and the time at which each released address was released.
// The whole ledger is stored as one object, with a conditional write. So if two operators choose the same address,
// only one of them can store its choice.
type Ledger map[netip.Addr]Entry

// Entry is the ledger's record of one address. The address is in use if it has an Owner, and is released otherwise.
type Entry struct {
	// Owner is the name of the LoadBalancer that has the address.
	Owner string `json:"owner,omitempty"`
	// Released is when the address was released. It is zero while the address has an owner.
	Released time.Time `json:"released,omitzero"`
	// Namespace is the owner's namespace or, for a released address, the former owner's. It may be empty.
	Namespace string `json:"namespace,omitempty"`
	// FormerOwner is the name of the LoadBalancer that released the address.
	FormerOwner string `json:"formerOwner,omitempty"`
}

// Equal reports whether two ledgers have the same entries.
func (l Ledger) Equal(other Ledger) bool {
	return maps.EqualFunc(l, other, func(a, b Entry) bool {
		return a.Owner == b.Owner &&
			a.Released.Equal(b.Released) &&
			a.Namespace == b.Namespace &&
			a.FormerOwner == b.FormerOwner
	})
}

// ReleasesFrom reports whether any address that has an owner in the earlier ledger loses that owner in this ledger.
func (l Ledger) ReleasesFrom(earlier Ledger) bool {
	for address, entry := range earlier {
		if entry.Owner != "" && l[address].Owner != entry.Owner {
			return true
		}
	}
	return false
}
