package cost

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// Limits are what admins and claims have set.
type Limits struct {
	// Namespaces has the limit of each namespace that does not have DefaultLimit.
	Namespaces map[string]int64
	// Rooms has an entry for each load balancer whose proxies have a memory limit.
	Rooms map[types.NamespacedName]Room
	// Unknown refuses nothing. It is for a reader who cannot see what the limits are.
	Unknown bool
}

// Needs has the bytes that would let everything be served, for each namespace and each load balancer that is past its limit.
type Needs struct {
	Namespaces map[string]int64
	Rooms      map[types.NamespacedName]int64
}

// Ledger decides which objects are served. After a change it decides again only for the namespaces and load balancers concerned.
type Ledger struct {
	limits     Limits
	namespaces map[string]*namespace
	// accounts has what each namespace asks of each load balancer.
	accounts map[types.NamespacedName]map[string]*account
	// borrowers has the namespaces that use objects of each other namespace.
	borrowers map[string]map[string]bool

	dueNamespaces map[string]bool
	dueClaims     map[types.NamespacedName]bool
	needs         Needs
}

type namespace struct {
	entries map[*Demand]*entry
	claims  []types.NamespacedName
	lenders map[string]bool
}

type entry struct {
	*Demand
	// byNamespace is what the namespace's limit leaves of the object, and final what the proxies' room then leaves.
	byNamespace, final Refusal
}

// account is what one namespace asks of one load balancer, within the namespace's limit.
type account struct {
	namespace string
	entries   []*entry
	// asked is for all of it, and closing for closing the hosts of every object with an access rule.
	asked, closing int64
	// given is the room of the last decision, and used how much of it was taken. decided is false until there is one.
	given   Room
	used    int64
	decided bool
}

// NewLedger has no demands.
func NewLedger() *Ledger {
	return &Ledger{
		namespaces: map[string]*namespace{}, accounts: map[types.NamespacedName]map[string]*account{}, borrowers: map[string]map[string]bool{},
		dueNamespaces: map[string]bool{}, dueClaims: map[types.NamespacedName]bool{},
		needs: Needs{Namespaces: map[string]int64{}, Rooms: map[types.NamespacedName]int64{}},
	}
}

// Add enters a demand. It counts as served until Settle says otherwise.
func (l *Ledger) Add(d *Demand) {
	if l.namespaces[d.Object.Namespace] == nil {
		l.namespaces[d.Object.Namespace] = &namespace{entries: map[*Demand]*entry{}}
	}
	l.namespaces[d.Object.Namespace].entries[d] = &entry{Demand: d}
	l.dueNamespaces[d.Object.Namespace] = true
}

// Remove takes out a demand that was added.
func (l *Ledger) Remove(d *Demand) {
	delete(l.namespaces[d.Object.Namespace].entries, d)
	l.dueNamespaces[d.Object.Namespace] = true
}

// Resized says that a Service, Secret or ConfigMap of a namespace may have another size.
func (l *Ledger) Resized(name string) {
	if l.namespaces[name] != nil {
		l.dueNamespaces[name] = true
	}
	maps.Copy(l.dueNamespaces, l.borrowers[name])
}

// Needs is a copy, as of the last Settle.
func (l *Ledger) Needs() Needs {
	return Needs{Namespaces: maps.Clone(l.needs.Namespaces), Rooms: maps.Clone(l.needs.Rooms)}
}

// Settle applies each namespace's limit, and then each load balancer's room. It returns the demands whose refusal has changed.
// The outcome depends only on the demands, the sizes and the limits, and not on the order in which they came.
func (l *Ledger) Settle(limits Limits, size Sizer) map[*Demand]Refusal {
	l.setLimits(limits)
	size = remembering(size)
	for name := range l.dueNamespaces {
		l.settleNamespace(name, size)
	}
	changed := map[*Demand]Refusal{}
	for claim := range l.dueClaims {
		l.settleClaim(claim, size, changed)
	}
	l.dueNamespaces, l.dueClaims = map[string]bool{}, map[types.NamespacedName]bool{}
	return changed
}

func (l *Ledger) setLimits(limits Limits) {
	if limits.Unknown != l.limits.Unknown || !maps.Equal(limits.Namespaces, l.limits.Namespaces) {
		for name := range l.namespaces {
			l.dueNamespaces[name] = true
		}
	}
	for claim := range l.accounts {
		if limits.Rooms[claim] != l.limits.Rooms[claim] {
			l.dueClaims[claim] = true
		}
	}
	l.limits = limits
}

func remembering(size Sizer) Sizer {
	known := map[Reference]int64{}
	return func(reference Reference) int64 {
		bytes, found := known[reference]
		if !found {
			bytes = size(reference)
			known[reference] = bytes
		}
		return bytes
	}
}

func (l *Ledger) settleNamespace(name string, size Sizer) {
	n := l.namespaces[name]
	l.closeAccounts(name, n)
	if len(n.entries) == 0 {
		delete(l.namespaces, name)
		return
	}
	entries := slices.Collect(maps.Values(n.entries))
	taken := newTally(size)
	for _, e := range entries {
		e.byNamespace = Refusal{}
		taken.add(e.Demand, taken.priceOf(e.Demand))
	}
	limit := cmp.Or(l.limits.Namespaces[name], DefaultLimit)
	if taken.total > limit && !l.limits.Unknown {
		l.needs.Namespaces[name] = taken.total
		taken = newTally(size)
		for i, refusal := range fit(entries, taken, limit, Refusal{NamespaceLimit: limit}) {
			entries[i].byNamespace = refusal
		}
	}
	l.openAccounts(name, n, entries, taken)
}

// closeAccounts forgets all that followed from a namespace's earlier demands.
func (l *Ledger) closeAccounts(name string, n *namespace) {
	delete(l.needs.Namespaces, name)
	for _, claim := range n.claims {
		delete(l.accounts[claim], name)
		l.dueClaims[claim] = true
	}
	for lender := range n.lenders {
		delete(l.borrowers[lender], name)
		if len(l.borrowers[lender]) == 0 {
			delete(l.borrowers, lender)
		}
	}
	n.claims, n.lenders = nil, map[string]bool{}
}

func (l *Ledger) openAccounts(name string, n *namespace, entries []*entry, taken *tally) {
	for _, e := range entries {
		if l.accounts[e.Claim] == nil {
			l.accounts[e.Claim] = map[string]*account{}
		}
		a := l.accounts[e.Claim][name]
		if a == nil {
			a = &account{namespace: name, asked: taken.byClaim[e.Claim]}
			l.accounts[e.Claim][name], l.dueClaims[e.Claim] = a, true
			n.claims = append(n.claims, e.Claim)
		}
		a.entries = append(a.entries, e)
		a.closing += e.Closing
		for _, use := range e.Uses {
			if use.Namespace != name {
				n.lenders[use.Namespace] = true
			}
		}
	}
	for lender := range n.lenders {
		if l.borrowers[lender] == nil {
			l.borrowers[lender] = map[string]bool{}
		}
		l.borrowers[lender][name] = true
	}
}

// settleClaim gives room first to the claim's own namespace, and then to the others from the smallest to the largest.
// By age alone, an old object could grow until it had all the room.
func (l *Ledger) settleClaim(claim types.NamespacedName, size Sizer, changed map[*Demand]Refusal) {
	delete(l.needs.Rooms, claim)
	accounts := slices.Collect(maps.Values(l.accounts[claim]))
	if len(accounts) == 0 {
		delete(l.accounts, claim)
		return
	}
	var asked int64
	for _, a := range accounts {
		asked += a.asked
	}
	room, limited := l.limits.Rooms[claim]
	if !limited || asked <= room.Bytes {
		for _, a := range accounts {
			a.give(Room{}, size, changed)
		}
		return
	}
	l.needs.Rooms[claim] = asked
	rank := func(a *account) int64 {
		if a.namespace == claim.Namespace {
			return -1
		}
		return a.asked
	}
	slices.SortFunc(accounts, func(x, y *account) int {
		return cmp.Or(cmp.Compare(rank(x), rank(y)), cmp.Compare(x.namespace, y.namespace))
	})
	// Even the namespace that comes last needs room to close its hosts.
	reserved := func(a *account) int64 { return min(a.closing, a.asked, room.Bytes/int64(2*len(accounts))) }
	left := room.Bytes
	for _, a := range accounts {
		left -= reserved(a)
	}
	for _, a := range accounts {
		left += reserved(a)
		var share Room
		if a.asked > left {
			// In steps, so that a neighbour's new endpoint does not have this namespace decided again.
			const step = 16 << 10
			share = Room{Bytes: max(left-left%step, reserved(a)), MemoryLimit: room.MemoryLimit}
		}
		a.give(share, size, changed)
		left -= a.used
	}
}

// give decides an account's objects for a room. The zero room stands for all that the account asks.
func (a *account) give(room Room, size Sizer, changed map[*Demand]Refusal) {
	if a.decided && a.given == room {
		return
	}
	a.decided, a.given, a.used = true, room, a.asked
	var refusals []Refusal
	if room != (Room{}) {
		taken := newTally(size)
		refusals = fit(a.entries, taken, room.Bytes, Refusal{ProxyLimit: room.MemoryLimit})
		a.used = taken.byClaim[a.entries[0].Claim]
	}
	for i, e := range a.entries {
		final := e.byNamespace
		if refusals != nil {
			final = refusals[i]
		}
		if final != e.final {
			e.final, changed[e.Demand] = final, final
		}
	}
}

// fit sorts one namespace's entries, oldest first, and serves each one that fits. It returns their refusals in that order.
//
// It first sets aside the room to close the hosts of every object that has an access rule. If even that does not fit,
// it serves nothing. So a namespace has an open route only while no request can get round one of its access rules.
func fit(entries []*entry, taken *tally, room int64, cause Refusal) []Refusal {
	slices.SortFunc(entries, func(x, y *entry) int {
		if order := x.Created.Compare(y.Created); order != 0 {
			return order
		}
		return cmp.Or(objectref.Compare(x.Object, y.Object), cmp.Compare(x.Claim.Namespace, y.Claim.Namespace), cmp.Compare(x.Claim.Name, y.Claim.Name))
	})
	left := room
	for _, e := range entries {
		left -= e.Closing
	}
	closesAll := left >= 0
	if !closesAll {
		left = room
	}
	refusals := make([]Refusal, len(entries))
	for i, e := range entries {
		if closesAll {
			left += e.Closing
		}
		if closesAll && !e.byNamespace.Refuses() {
			added := taken.priceOf(e.Demand)
			bytes := added.proxy
			if cause.NamespaceLimit != 0 {
				bytes += added.operator
			}
			if bytes <= left {
				taken.add(e.Demand, added)
				left -= bytes
				continue
			}
		}
		refusals[i] = cmp.Or(e.byNamespace, cause)
		refusals[i].ClosesHosts = e.Closing > 0 && e.Closing <= left && (!e.byNamespace.Refuses() || e.byNamespace.ClosesHosts)
		if refusals[i].ClosesHosts {
			taken.addClosed(e.Demand)
			left -= e.Closing
		}
	}
	return refusals
}
