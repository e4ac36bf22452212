// Package ipam parses address ranges, and keeps track of which load balancer owns each address.
// It works on ranges and not on lists of addresses, so a /64 costs no more than a /24.
//
// An address's owner is the name of a LoadBalancer. An address is released when it loses its owner. It is lingering
// while it has no owner, but a speaker or a remote device still answers for it.
//
// Package plan decides who may have an address, and uses an [Allocator] to pick and record it. The operator and
// `berth run` store the resulting [Ledger]. Read ledger.go first, and then allocator.go. The parsers are in ranges.go.
package ipam

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"
)

const (
	// maxReleased is the most released addresses that the ledger remembers. A forgotten address counts as never used.
	maxReleased = 2048
	// maxEntries keeps the ledger small enough for a ConfigMap.
	// If very many addresses are in use, the ledger remembers fewer than maxReleased released ones.
	maxEntries = 4608
)

// Allocator assigns addresses while one plan is built. It changes its own copy of the ledger, which Finish returns.
type Allocator struct {
	ledger Ledger
	// byOwner indexes the ledger's addresses by their owner.
	byOwner map[string][]netip.Addr
	// answered has the addresses that a speaker or a remote device still answers for.
	answered map[netip.Addr]bool
	// lingering lists the released addresses that something still answers for, sorted.
	lingering []netip.Addr
	// avoided has the addresses that Pick must not return, although they may have no owner. Avoid and Withhold add
	// them.
	avoided map[netip.Addr]bool
	// withheld has the released addresses that are not yet free for everyone. Withhold adds them.
	withheld map[netip.Addr]bool
	// scans lets each call of Pick continue where the last call stopped.
	// That is safe because no address becomes free before Finish.
	scans map[netipx.IPRange]*scan
}

// scan records how far Pick has searched one range.
type scan struct {
	// next is where the search for a never-used address continues.
	next netip.Addr
	// released lists the released addresses that the search has passed, and that were free at that time.
	released []netip.Addr
	// sorted is true once the search has reached the end of the range, and has sorted that list by time of release.
	sorted bool
}

// NewAllocator returns an Allocator that starts from a stored ledger.
// The argument answered has the addresses that a speaker or a remote device still answers for.
// Pick never returns such an address.
func NewAllocator(ledger Ledger, answered map[netip.Addr]bool) *Allocator {
	a := &Allocator{
		ledger:   Ledger{},
		byOwner:  map[string][]netip.Addr{},
		answered: answered,
		avoided:  map[netip.Addr]bool{},
		withheld: map[netip.Addr]bool{},
		scans:    map[netipx.IPRange]*scan{},
	}
	maps.Copy(a.ledger, ledger)
	for _, address := range slices.SortedFunc(maps.Keys(ledger), netip.Addr.Compare) {
		if owner := ledger[address].Owner; owner != "" {
			a.byOwner[owner] = append(a.byOwner[owner], address)
		} else if answered[address] {
			a.lingering = append(a.lingering, address)
		}
	}
	return a
}

// Owner returns the name of the LoadBalancer that owns an address, or "" if none does.
func (a *Allocator) Owner(address netip.Addr) string { return a.ledger[address].Owner }

// Owned lists an owner's addresses.
func (a *Allocator) Owned(owner string) []netip.Addr { return slices.Clone(a.byOwner[owner]) }

// IsLingering reports whether an address has no owner, but a speaker or a remote device still answers for it.
func (a *Allocator) IsLingering(address netip.Addr) bool {
	return a.answered[address] && a.Owner(address) == ""
}

// PickLingering returns a released address in the set that Pick could return once nothing answers for it any more.
func (a *Allocator) PickLingering(set *netipx.IPSet) (netip.Addr, bool) {
	for _, address := range a.lingering {
		if set.Contains(address) && a.IsLingering(address) && !a.avoided[address] {
			return address, true
		}
	}
	return netip.Addr{}, false
}

// Assign gives an address to an owner. If another owner has the address, it changes nothing and reports false.
func (a *Allocator) Assign(address netip.Addr, owner string) bool {
	if current := a.Owner(address); current != "" {
		return current == owner
	}
	a.ledger[address] = Entry{Owner: owner}
	a.byOwner[owner] = append(a.byOwner[owner], address)
	return true
}

// Transfer moves an address from its current owner to another, without releasing it in between.
func (a *Allocator) Transfer(address netip.Addr, to string) {
	from := a.Owner(address)
	a.byOwner[from] = slices.DeleteFunc(a.byOwner[from], func(owned netip.Addr) bool { return owned == address })
	delete(a.ledger, address)
	a.Assign(address, to)
}

// Avoid stops Pick from returning an address that something outside the ledger uses. Assign still accepts the address.
func (a *Allocator) Avoid(address netip.Addr) { a.avoided[address] = true }

// Withhold stops Pick from returning a released address. Assign still accepts the address.
// If Finish has to forget released addresses, it forgets the withheld ones last.
func (a *Allocator) Withhold(address netip.Addr) {
	a.avoided[address] = true
	a.withheld[address] = true
}

// SetNamespace records an owner's namespace in the entries of all of its addresses.
func (a *Allocator) SetNamespace(owner, namespace string) {
	for _, address := range a.byOwner[owner] {
		a.ledger[address] = Entry{Owner: owner, Namespace: namespace}
	}
}

// Pick returns a free address from the set, and does not assign it. It prefers an address that was never used.
// Otherwise it returns the address that was released longest ago, because clients and DNS may still point at a recent one.
func (a *Allocator) Pick(set *netipx.IPSet) (netip.Addr, bool) {
	var oldest netip.Addr
	for _, span := range set.Ranges() {
		s := a.scans[span]
		if s == nil {
			s = &scan{next: span.From()}
			a.scans[span] = s
		}
		for ; span.Contains(s.next); s.next = s.next.Next() {
			if !a.isFree(s.next) {
				continue
			}
			if _, wasUsed := a.ledger[s.next]; !wasUsed {
				return s.next, true
			}
			s.released = append(s.released, s.next)
		}

		// This range has no never-used address left. Find its oldest released address that is still free.
		if !s.sorted {
			slices.SortStableFunc(s.released, a.byReleaseTime)
			s.sorted = true
		}
		for len(s.released) > 0 && !a.isFree(s.released[0]) {
			s.released = s.released[1:]
		}
		if len(s.released) > 0 && (!oldest.IsValid() || a.byReleaseTime(s.released[0], oldest) < 0) {
			oldest = s.released[0]
		}
	}
	return oldest, oldest.IsValid()
}

func (a *Allocator) isFree(address netip.Addr) bool {
	return a.Owner(address) == "" && !a.answered[address] && !a.avoided[address]
}

func (a *Allocator) byReleaseTime(x, y netip.Addr) int {
	return a.ledger[x].Released.Compare(a.ledger[y].Released)
}

// CountOwned counts the addresses in a set that have an owner.
func (a *Allocator) CountOwned(set *netipx.IPSet) int64 {
	var count int64
	for address, entry := range a.ledger {
		if entry.Owner != "" && set.Contains(address) {
			count++
		}
	}
	return count
}

// Finish returns the ledger to store. It releases each address for which stillNeeds reports false, and forgets released
// addresses if there are too many. Addresses are released only here, at the end, so that one plan cannot both release
// an address and give it to a new owner.
func (a *Allocator) Finish(stillNeeds func(owner string, address netip.Addr) bool, now time.Time) Ledger {
	result := maps.Clone(a.ledger)
	var released []netip.Addr
	for address, entry := range result {
		if entry.Owner != "" && stillNeeds(entry.Owner, address) {
			continue
		}
		if entry.Owner != "" {
			// Round(0) drops the monotonic clock reading, which a stored time does not have.
			result[address] = Entry{Released: now.UTC().Round(0), Namespace: entry.Namespace, FormerOwner: entry.Owner}
		}
		released = append(released, address)
	}
	owned := len(result) - len(released)
	capacity := max(0, min(maxReleased, maxEntries-owned))
	if len(released) > capacity {
		a.sortByImportance(released, result)
		for _, address := range released[capacity:] {
			delete(result, address)
		}
	}
	return result
}

// sortByImportance sorts released addresses so that the most important to remember come first.
//
// The important ones are the withheld addresses and the addresses that this plan releases. Namespaces take turns among
// them, so a namespace that releases thousands of addresses pushes out only its own. The rest follow, newest first.
func (a *Allocator) sortByImportance(released []netip.Addr, result Ledger) {
	slices.SortFunc(released, func(x, y netip.Addr) int {
		return cmp.Or(result[y].Released.Compare(result[x].Released), x.Compare(y))
	})
	// A namespace's newest important address has turn 0, its next has turn 1, and so on.
	turn := map[netip.Addr]int{}
	turnsTaken := map[string]int{}
	for _, address := range released {
		turn[address] = math.MaxInt
		justReleased := a.Owner(address) != "" // a.ledger still has the owner, because Finish changes only its copy.
		if a.withheld[address] || justReleased {
			namespace := result[address].Namespace
			turn[address] = turnsTaken[namespace]
			turnsTaken[namespace]++
		}
	}
	slices.SortStableFunc(released, func(x, y netip.Addr) int { return cmp.Compare(turn[x], turn[y]) })
}
