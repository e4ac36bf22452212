package ipam

import (
	"maps"
	"net/netip"
	"time"
)

// Ledger records who has each address, and when each free one was let go. It is
// stored as one object, so a compare-and-swap on it settles every race for an address.
type Ledger map[netip.Addr]Entry

// Entry is one address in the ledger: held if it has an owner, else released.
type Entry struct {
	// Owner is a LoadBalancer's name.
	Owner    string    `json:"owner,omitempty"`
	Released time.Time `json:"released,omitzero"`
	// Namespace is that of the owner or, once the address is released, of the former owner. It may be empty.
	Namespace string `json:"namespace,omitempty"`
	// FormerOwner is the LoadBalancer that released the address.
	FormerOwner string `json:"formerOwner,omitempty"`
}

// Equal compares two ledgers.
func (l Ledger) Equal(other Ledger) bool {
	return maps.EqualFunc(l, other, func(a, b Entry) bool {
		return a.Owner == b.Owner && a.Released.Equal(b.Released) && a.Namespace == b.Namespace && a.FormerOwner == b.FormerOwner
	})
}

// ReleasesFrom says whether storing this ledger would take an address from its owner in the earlier one.
func (l Ledger) ReleasesFrom(earlier Ledger) bool {
	for address, entry := range earlier {
		if entry.Owner != "" && l[address].Owner != entry.Owner {
			return true
		}
	}
	return false
}
