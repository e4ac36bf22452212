package cost

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// This file decides in two steps which demands are refused. A demand estimates the memory of one object. First each
// namespace's limit is applied to all of its demands. The demands are then grouped into accounts, one for each namespace
// on each load balancer, and each load balancer's capacity is divided among its accounts.
//
// A refused object that has an access rule still needs a little memory, for the routes that close its hosts. Both steps
// reserve that memory first.

// Limits has the memory limits that admins and claims have set.
type Limits struct {
	// Namespaces has the limit of each namespace that does not use DefaultLimit.
	Namespaces map[string]int64
	// Capacities has an entry for each load balancer whose proxies have a memory limit.
	Capacities map[types.NamespacedName]Capacity
	// Unknown turns off the namespaces' limits. It is for a caller that cannot read those limits, or wants to ignore them.
	Unknown bool
	// Others is for a caller that has only some namespaces' demands. It has what the other namespaces ask of each load
	// balancer, and replaces any demands of theirs in the division of its capacity. It must not change between decisions.
	Others Requests
}

// Needs tells how large each exceeded limit would have to be, in bytes, for everything to be served.
// It has no entry for a namespace or load balancer that is within its limit.
type Needs struct {
	Namespaces map[string]int64
	Capacities map[types.NamespacedName]int64
}

// Limiter decides which objects fit in the limits. It is incremental: after a change, it decides again only for the
// namespaces and load balancers that the change affects.
type Limiter struct {
	limits     Limits
	namespaces map[string]*namespace
	// accounts has an account for each load balancer and each namespace that has objects on it.
	accounts map[types.NamespacedName]map[string]*account
	// usedBy maps a namespace to the other namespaces that use its Services, Secrets or ConfigMaps.
	usedBy map[string]map[string]bool

	// dirtyNamespaces and dirtyClaims have what the next Decide must decide again.
	dirtyNamespaces map[string]bool
	dirtyClaims     map[types.NamespacedName]bool
	needs           Needs
	// requests is replaced and never modified once Requests has returned it, which requestsAreShared records.
	requests          Requests
	requestsAreShared bool
}

// namespace has the demands of one namespace on all load balancers.
type namespace struct {
	entries map[*Demand]*entry
	// claims lists the load balancers on which the namespace has an account.
	claims []types.NamespacedName
	// usesObjectsOf has the other namespaces whose objects the demands use.
	usesObjectsOf map[string]bool
}

// entry is a demand with the decisions about it.
type entry struct {
	*Demand
	// byNamespace is the decision under the namespace's limit alone.
	byNamespace Refusal
	// final is the decision once the load balancer's capacity is applied too.
	final Refusal
}

// account has the demands of one namespace on one load balancer.
type account struct {
	namespace string
	entries   []*entry
	// requested is the proxy memory that the entries need after the namespace's limit is applied.
	requested int64
	// closing is the proxy memory needed to close the hosts of every entry that has an access rule.
	closing int64
	// decided is true once applyShare has run. a.share is then the capacity that the account was given, and a.used is the
	// part that its entries took.
	decided bool
	share   Capacity
	used    int64
}

// NewLimiter returns a Limiter with no demands.
func NewLimiter() *Limiter {
	return &Limiter{
		namespaces:      map[string]*namespace{},
		accounts:        map[types.NamespacedName]map[string]*account{},
		usedBy:          map[string]map[string]bool{},
		requests:        Requests{},
		dirtyNamespaces: map[string]bool{},
		dirtyClaims:     map[types.NamespacedName]bool{},
		needs:           Needs{Namespaces: map[string]int64{}, Capacities: map[types.NamespacedName]int64{}},
	}
}

// Add adds a demand. The demand counts as served until Decide returns a refusal for it.
func (l *Limiter) Add(d *Demand) {
	if l.namespaces[d.Object.Namespace] == nil {
		l.namespaces[d.Object.Namespace] = &namespace{entries: map[*Demand]*entry{}}
	}
	l.namespaces[d.Object.Namespace].entries[d] = &entry{Demand: d}
	l.dirtyNamespaces[d.Object.Namespace] = true
}

// Remove removes a demand that was passed to Add.
func (l *Limiter) Remove(d *Demand) {
	delete(l.namespaces[d.Object.Namespace].entries, d)
	l.dirtyNamespaces[d.Object.Namespace] = true
}

// MarkResized tells the Limiter that a Service, Secret or ConfigMap in the named namespace may have changed its size.
func (l *Limiter) MarkResized(name string) {
	if l.namespaces[name] != nil {
		l.dirtyNamespaces[name] = true
	}
	maps.Copy(l.dirtyNamespaces, l.usedBy[name])
}

// Needs returns a copy of the needs that the last Decide found.
func (l *Limiter) Needs() Needs {
	return Needs{Namespaces: maps.Clone(l.needs.Namespaces), Capacities: maps.Clone(l.needs.Capacities)}
}

// Decide applies each namespace's limit, and then each load balancer's capacity. It returns the demands whose refusal
// has changed. The outcome depends only on the demands, the sizes and the limits, and not on the order of earlier calls.
func (l *Limiter) Decide(limits Limits, size Sizer) map[*Demand]Refusal {
	l.setLimits(limits)
	size = memoize(size)
	for name := range l.dirtyNamespaces {
		l.applyNamespaceLimit(name, size)
	}
	changed := map[*Demand]Refusal{}
	for claim := range l.dirtyClaims {
		l.applyCapacity(claim, size, changed)
	}
	l.dirtyNamespaces = map[string]bool{}
	l.dirtyClaims = map[types.NamespacedName]bool{}
	return changed
}

// setLimits stores the limits, and marks as dirty the namespaces and load balancers that a changed limit may affect.
func (l *Limiter) setLimits(limits Limits) {
	if limits.Unknown != l.limits.Unknown || !maps.Equal(limits.Namespaces, l.limits.Namespaces) {
		for name := range l.namespaces {
			l.dirtyNamespaces[name] = true
		}
	}
	for claim := range l.accounts {
		if limits.Capacities[claim] != l.limits.Capacities[claim] {
			l.dirtyClaims[claim] = true
		}
	}
	l.limits = limits
}

// memoize returns a Sizer that calls size at most once for each reference.
func memoize(size Sizer) Sizer {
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

// applyNamespaceLimit decides which of a namespace's demands fit in its limit, and rebuilds the namespace's accounts.
func (l *Limiter) applyNamespaceLimit(name string, size Sizer) {
	n := l.namespaces[name]
	l.removeAccounts(name, n)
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
		// admitOldestFirst sorts the entries, so index i refers to the sorted order.
		for i, refusal := range admitOldestFirst(entries, taken, limit, Refusal{NamespaceLimit: limit}) {
			entries[i].byNamespace = refusal
		}
	}
	l.addAccounts(name, n, entries, taken)
}

// removeAccounts undoes addAccounts, and marks the affected load balancers as dirty.
func (l *Limiter) removeAccounts(name string, n *namespace) {
	delete(l.needs.Namespaces, name)
	for _, claim := range n.claims {
		delete(l.accounts[claim], name)
		l.dirtyClaims[claim] = true
	}
	for other := range n.usesObjectsOf {
		delete(l.usedBy[other], name)
		if len(l.usedBy[other]) == 0 {
			delete(l.usedBy, other)
		}
	}
	n.claims = nil
	n.usesObjectsOf = map[string]bool{}
}

// addAccounts groups a namespace's entries into one account for each load balancer.
// It also records which other namespaces' objects the entries use, for MarkResized.
func (l *Limiter) addAccounts(name string, n *namespace, entries []*entry, taken *tally) {
	for _, e := range entries {
		if l.accounts[e.Claim] == nil {
			l.accounts[e.Claim] = map[string]*account{}
		}
		a := l.accounts[e.Claim][name]
		if a == nil {
			a = &account{namespace: name, requested: taken.byClaim[e.Claim]}
			l.accounts[e.Claim][name] = a
			l.dirtyClaims[e.Claim] = true
			n.claims = append(n.claims, e.Claim)
		}
		a.entries = append(a.entries, e)
		a.closing += e.ClosingBytes
		for _, use := range e.Uses {
			if use.Namespace != name {
				n.usesObjectsOf[use.Namespace] = true
			}
		}
	}
	for other := range n.usesObjectsOf {
		if l.usedBy[other] == nil {
			l.usedBy[other] = map[string]bool{}
		}
		l.usedBy[other][name] = true
	}
}

// applyCapacity divides a load balancer's capacity among the namespaces that use it. Each refusal that changes is added
// to the map.
// The claim's own namespace goes first, and then the others from the smallest to the largest. If the oldest object went
// first, a team could grow one old object until it took all the capacity.
func (l *Limiter) applyCapacity(claim types.NamespacedName, size Sizer, changed map[*Demand]Refusal) {
	delete(l.needs.Capacities, claim)
	l.recordRequests(claim)
	accounts := l.competingAccounts(claim)
	if len(accounts) == 0 {
		delete(l.accounts, claim)
		return
	}
	var requested int64
	for _, a := range accounts {
		requested += a.requested
	}
	capacity, limited := l.limits.Capacities[claim]
	if !limited || requested <= capacity.Bytes {
		for _, a := range accounts {
			a.applyShare(Capacity{}, size, changed)
		}
		return
	}
	l.needs.Capacities[claim] = requested
	rank := func(a *account) int64 {
		if a.namespace == claim.Namespace {
			return -1
		}
		return a.requested
	}
	slices.SortFunc(accounts, func(x, y *account) int {
		return cmp.Or(cmp.Compare(rank(x), rank(y)), cmp.Compare(x.namespace, y.namespace))
	})
	// Even the last namespace needs memory to close its hosts. The reservations take at most half of the capacity.
	maxReserved := capacity.Bytes / int64(2*len(accounts))
	reserved := func(a *account) int64 { return min(a.closing, a.requested, maxReserved) }
	left := capacity.Bytes
	for _, a := range accounts {
		left -= reserved(a)
	}
	for _, a := range accounts {
		left += reserved(a)
		var share Capacity
		if a.requested > left {
			// The share is rounded down, so that a new endpoint in another namespace seldom changes it and forces a new decision.
			const step = 16 << 10
			share = Capacity{Bytes: max(left-left%step, reserved(a)), MemoryLimit: capacity.MemoryLimit}
		}
		a.applyShare(share, size, changed)
		left -= a.used
	}
}

// applyShare decides which of an account's entries fit in its share of the capacity. Each refusal that changes is added
// to the map.
// A zero share means that the account gets all that it requests.
func (a *account) applyShare(share Capacity, size Sizer, changed map[*Demand]Refusal) {
	if a.decided && a.share == share {
		return
	}
	a.decided = true
	a.share = share
	a.used = a.requested
	var refusals []Refusal
	if share != (Capacity{}) && len(a.entries) == 0 { // The account stands for one of Limits.Others.
		a.used = share.Bytes
	} else if share != (Capacity{}) {
		taken := newTally(size)
		refusals = admitOldestFirst(a.entries, taken, share.Bytes, Refusal{ProxyLimit: share.MemoryLimit})
		a.used = taken.byClaim[a.entries[0].Claim]
	}
	for i, e := range a.entries {
		final := e.byNamespace
		if refusals != nil {
			final = refusals[i]
		}
		if final != e.final {
			e.final = final
			changed[e.Demand] = final
		}
	}
}

// admitOldestFirst sorts one namespace's entries in place, oldest first, and adds each entry that fits in the limit to
// the tally.
// It returns a Refusal for each entry, in the sorted order. An entry that does not fit gets the given cause as its
// Refusal.
//
// It first reserves the memory to close the hosts of every object that has an access rule. If even that does not fit, it
// admits nothing. So a namespace has an open route only while no request can bypass one of its access rules.
func admitOldestFirst(entries []*entry, taken *tally, limit int64, cause Refusal) []Refusal {
	slices.SortFunc(entries, compareByAge)
	left := limit
	for _, e := range entries {
		left -= e.ClosingBytes
	}
	canCloseAll := left >= 0
	if !canCloseAll {
		left = limit
	}
	refusals := make([]Refusal, len(entries))
	for i, e := range entries {
		if canCloseAll {
			left += e.ClosingBytes // The entry may spend its own reservation.
		}
		if canCloseAll && !e.byNamespace.IsRefused() {
			added := taken.priceOf(e.Demand)
			bytes := added.proxy
			if cause.NamespaceLimit != 0 { // The operator's memory counts only towards a namespace's limit.
				bytes += added.operator
			}
			if bytes <= left {
				taken.add(e.Demand, added)
				left -= bytes
				continue
			}
		}
		// The entry is refused. Its hosts are closed if it has an access rule, and the closing routes fit under both
		// limits.
		closingFits := e.ClosingBytes > 0 && e.ClosingBytes <= left
		namespaceAllowsClosing := !e.byNamespace.IsRefused() || e.byNamespace.ClosesHosts
		refusals[i] = cmp.Or(e.byNamespace, cause)
		refusals[i].ClosesHosts = closingFits && namespaceAllowsClosing
		if refusals[i].ClosesHosts {
			taken.addClosed(e.Demand)
			left -= e.ClosingBytes
		}
	}
	return refusals
}

func compareByAge(x, y *entry) int {
	if order := x.Created.Compare(y.Created); order != 0 {
		return order
	}
	return cmp.Or(
		objectref.Compare(x.Object, y.Object),
		cmp.Compare(x.Claim.Namespace, y.Claim.Namespace),
		cmp.Compare(x.Claim.Name, y.Claim.Name),
	)
}
