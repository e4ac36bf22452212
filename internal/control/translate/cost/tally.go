package cost

import "k8s.io/apimachinery/pkg/types"

// tally adds up the demands of one namespace. A demand estimates the memory of one object.
// A cost that several demands have in common, such as one Service's endpoints, is counted once for each load balancer.
type tally struct {
	size Sizer
	// total is the memory needed in the operator and in the proxies of all load balancers.
	total int64
	// byClaim is the memory needed in the proxies of each load balancer.
	byClaim map[types.NamespacedName]int64
	// countedUses is the set of uses that are in the totals already, so that an equal use adds nothing.
	countedUses map[onClaim[Use]]bool
	// hosts has the combined demands for each host.
	hosts map[onClaim[string]]hostTotal
	// countedAliases is the set of alias lists that are in the totals already.
	countedAliases map[onClaim[aliasList]]bool
}

// onClaim is a map key for an item on one load balancer.
type onClaim[T comparable] struct {
	claim types.NamespacedName
	item  T
}

// aliasList identifies one list of aliases of one host.
type aliasList struct{ host, aliases string }

// hostTotal combines the HostDemands for one host.
type hostTotal struct {
	// Each number is the sum over the demands, except that perPath is the largest. extraRegexBytes is the extra memory
	// that the paths need as regular expressions.
	paths, bytes, extraRegexBytes, perPath, aliases int64
	// makesExpressions is true if any demand turns every path of the host into a regular expression.
	makesExpressions bool
}

// routes returns the number of routes for the host and its aliases.
func (h hostTotal) routes() int64 { return h.paths * (1 + h.aliases) }

// proxyBytes returns the memory that those routes need in a proxy.
func (h hostTotal) proxyBytes() int64 {
	bytes := h.bytes + h.paths*h.perPath
	if h.makesExpressions {
		bytes += h.extraRegexBytes
	}
	return bytes * (1 + h.aliases)
}

func newTally(size Sizer) *tally {
	return &tally{
		size:           size,
		byClaim:        map[types.NamespacedName]int64{},
		countedUses:    map[onClaim[Use]]bool{},
		hosts:          map[onClaim[string]]hostTotal{},
		countedAliases: map[onClaim[aliasList]]bool{},
	}
}

// hostTotals returns a host's current total, and what the total would be with one more demand. It does not change the tally.
func (t *tally) hostTotals(claim types.NamespacedName, demand HostDemand) (before, after hostTotal) {
	before = t.hosts[onClaim[string]{claim, demand.Host}]
	after = hostTotal{
		paths:            before.paths + demand.Paths,
		bytes:            before.bytes + demand.Bytes,
		extraRegexBytes:  before.extraRegexBytes + demand.ExtraRegexBytes,
		perPath:          max(before.perPath, demand.PerPath),
		aliases:          before.aliases,
		makesExpressions: before.makesExpressions || demand.MakesExpressions,
	}
	if !t.countedAliases[onClaim[aliasList]{claim, aliasList{demand.Host, demand.Aliases}}] {
		after.aliases += demand.AliasCount
	}
	return before, after
}

// price is the memory that one demand adds to a tally, in bytes.
type price struct{ proxy, operator int64 }

// priceOf returns what a demand would add to the tally. It does not change the tally.
func (t *tally) priceOf(d *Demand) price {
	added := price{proxy: d.ProxyBytes, operator: d.OperatorBytes}
	for _, host := range d.Hosts {
		before, after := t.hostTotals(d.Claim, host)
		added.proxy += after.proxyBytes() - before.proxyBytes()
		added.operator += OperatorPerRoute * (after.routes() - before.routes())
	}
	for _, use := range d.Uses {
		if !t.countedUses[onClaim[Use]{d.Claim, use}] {
			added.proxy += use.Copies * t.size(use.Reference)
		}
	}
	return added
}

// add counts a demand. The price must come from a call of priceOf since the tally last changed.
func (t *tally) add(d *Demand, added price) {
	t.total += added.proxy + added.operator
	t.byClaim[d.Claim] += added.proxy
	for _, host := range d.Hosts {
		_, after := t.hostTotals(d.Claim, host)
		t.hosts[onClaim[string]{d.Claim, host.Host}] = after
		if host.AliasCount > 0 {
			t.countedAliases[onClaim[aliasList]{d.Claim, aliasList{host.Host, host.Aliases}}] = true
		}
	}
	for _, use := range d.Uses {
		t.countedUses[onClaim[Use]{d.Claim, use}] = true
	}
}

// addClosed counts a refused object whose hosts are closed. Only the routes that close those hosts take memory.
func (t *tally) addClosed(d *Demand) {
	t.total += d.ClosingBytes
	t.byClaim[d.Claim] += d.ClosingBytes
}
