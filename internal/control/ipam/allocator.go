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
	// rememberedReleases bounds the released addresses in the ledger. One that is forgotten counts as never used.
	rememberedReleases = 2048
	// maxEntries leaves room for fewer of them beside very many held addresses, so that the ledger fits a ConfigMap.
	maxEntries = 4608
)

// Allocator works on a copy of a ledger.
type Allocator struct {
	ledger    Ledger
	byOwner   map[string][]netip.Addr
	answered  map[netip.Addr]bool
	lingering []netip.Addr
	avoided   map[netip.Addr]bool
	withheld  map[netip.Addr]bool
	// scans keep Pick from going over the same addresses for every owner. They hold because none is released before Settle.
	scans map[netipx.IPRange]*scan
}

// scan is how far Pick has come in a range.
type scan struct {
	// next is the first address that may never have been used.
	next netip.Addr
	// released are those before it that were free. They are sorted once the range has no other.
	released []netip.Addr
	sorted   bool
}

// NewAllocator starts from a ledger, and from the addresses that a speaker still answers for.
func NewAllocator(ledger Ledger, answered map[netip.Addr]bool) *Allocator {
	a := &Allocator{
		ledger: Ledger{}, byOwner: map[string][]netip.Addr{}, answered: answered,
		avoided: map[netip.Addr]bool{}, withheld: map[netip.Addr]bool{}, scans: map[netipx.IPRange]*scan{},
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

// Owner is who has an address, or empty.
func (a *Allocator) Owner(address netip.Addr) string { return a.ledger[address].Owner }

// Owned lists an owner's addresses.
func (a *Allocator) Owned(owner string) []netip.Addr { return slices.Clone(a.byOwner[owner]) }

// Lingering says that nobody has the address, but a speaker has yet to let go of it.
func (a *Allocator) Lingering(address netip.Addr) bool {
	return a.answered[address] && a.Owner(address) == ""
}

// PickLingering finds an address that Pick will offer once its last holder lets go.
func (a *Allocator) PickLingering(set *netipx.IPSet) (netip.Addr, bool) {
	for _, address := range a.lingering {
		if set.Contains(address) && a.Lingering(address) && !a.avoided[address] {
			return address, true
		}
	}
	return netip.Addr{}, false
}

// Assign gives an address to an owner, unless another has it.
func (a *Allocator) Assign(address netip.Addr, owner string) bool {
	if current := a.Owner(address); current != "" {
		return current == owner
	}
	a.ledger[address] = Entry{Owner: owner}
	a.byOwner[owner] = append(a.byOwner[owner], address)
	return true
}

// Transfer gives a held address to another owner.
func (a *Allocator) Transfer(address netip.Addr, to string) {
	from := a.Owner(address)
	a.byOwner[from] = slices.DeleteFunc(a.byOwner[from], func(owned netip.Addr) bool { return owned == address })
	delete(a.ledger, address)
	a.Assign(address, to)
}

// Avoid keeps Pick from an address that is in use outside the ledger. It can still be assigned by name.
func (a *Allocator) Avoid(address netip.Addr) { a.avoided[address] = true }

// Withhold keeps Pick from a released address, and makes Settle forget it last. It can still be assigned by name.
func (a *Allocator) Withhold(address netip.Addr) {
	a.avoided[address], a.withheld[address] = true, true
}

// SetNamespace records the namespace of an owner's addresses.
func (a *Allocator) SetNamespace(owner, namespace string) {
	for _, address := range a.byOwner[owner] {
		a.ledger[address] = Entry{Owner: owner, Namespace: namespace}
	}
}

// Pick finds an address to assign: one that was never used, else the one
// released longest ago, since clients and DNS may still point at a recent one.
func (a *Allocator) Pick(set *netipx.IPSet) (netip.Addr, bool) {
	var rested netip.Addr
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
			if _, known := a.ledger[s.next]; !known {
				return s.next, true
			}
			s.released = append(s.released, s.next)
		}
		if !s.sorted {
			slices.SortStableFunc(s.released, a.byRelease)
			s.sorted = true
		}
		for len(s.released) > 0 && !a.isFree(s.released[0]) {
			s.released = s.released[1:]
		}
		if len(s.released) > 0 && (!rested.IsValid() || a.byRelease(s.released[0], rested) < 0) {
			rested = s.released[0]
		}
	}
	return rested, rested.IsValid()
}

func (a *Allocator) isFree(address netip.Addr) bool {
	return a.Owner(address) == "" && !a.answered[address] && !a.avoided[address]
}

func (a *Allocator) byRelease(x, y netip.Addr) int {
	return a.ledger[x].Released.Compare(a.ledger[y].Released)
}

// Held counts the addresses of a set that have an owner.
func (a *Allocator) Held(set *netipx.IPSet) int64 {
	var held int64
	for address, entry := range a.ledger {
		if entry.Owner != "" && set.Contains(address) {
			held++
		}
	}
	return held
}

// Settle returns the ledger to store, with every address that its owner no
// longer needs released. Releasing comes last so that no address changes hands
// in one step.
func (a *Allocator) Settle(needed func(owner string, address netip.Addr) bool, now time.Time) Ledger {
	settled := maps.Clone(a.ledger)
	var released []netip.Addr
	for address, entry := range settled {
		if entry.Owner != "" && needed(entry.Owner, address) {
			continue
		}
		if entry.Owner != "" {
			settled[address] = Entry{Released: now.UTC().Round(0), Namespace: entry.Namespace, FormerOwner: entry.Owner}
		}
		released = append(released, address)
	}
	held := len(settled) - len(released)
	room := max(0, min(rememberedReleases, maxEntries-held))
	if len(released) > room {
		a.sortByWorth(released, settled)
		for _, address := range released[room:] {
			delete(settled, address)
		}
	}
	return settled
}

// sortByWorth puts the releases to forget last first: the withheld and the new ones, and then the others from newest to oldest.
// Among the former the namespaces take turns, so that one which releases thousands of addresses pushes out only its own.
func (a *Allocator) sortByWorth(released []netip.Addr, settled Ledger) {
	slices.SortFunc(released, func(x, y netip.Addr) int {
		return cmp.Or(settled[y].Released.Compare(settled[x].Released), x.Compare(y))
	})
	turn, turnsTaken := map[netip.Addr]int{}, map[string]int{}
	for _, address := range released {
		turn[address] = math.MaxInt
		if a.withheld[address] || a.Owner(address) != "" {
			namespace := settled[address].Namespace
			turn[address] = turnsTaken[namespace]
			turnsTaken[namespace]++
		}
	}
	slices.SortStableFunc(released, func(x, y netip.Addr) int { return cmp.Compare(turn[x], turn[y]) })
}
