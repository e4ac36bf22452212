package cost

import "k8s.io/apimachinery/pkg/types"

// tally adds up the demands of one namespace, and counts once what they share.
type tally struct {
	size Sizer
	// total includes what the operator needs, and byClaim has only what each load balancer's proxies do.
	total   int64
	byClaim map[types.NamespacedName]int64
	uses    map[placed[Use]]bool
	sites   map[placed[string]]siteTotal
	aliases map[placed[[2]string]]bool
}

// placed is something on one load balancer.
type placed[T comparable] struct {
	claim types.NamespacedName
	item  T
}

type siteTotal struct {
	paths, bytes, asExpressions, perPath, aliases int64
	expressions                                   bool
}

func (s siteTotal) routes() int64 { return s.paths * (1 + s.aliases) }

func (s siteTotal) proxyBytes() int64 {
	bytes := s.bytes + s.paths*s.perPath
	if s.expressions {
		bytes += s.asExpressions
	}
	return bytes * (1 + s.aliases)
}

func newTally(size Sizer) *tally {
	return &tally{
		size: size, byClaim: map[types.NamespacedName]int64{},
		uses: map[placed[Use]]bool{}, sites: map[placed[string]]siteTotal{}, aliases: map[placed[[2]string]]bool{},
	}
}

// with is the total of a site's host, once the site is added to it.
func (t *tally) with(claim types.NamespacedName, site Site) (before, after siteTotal) {
	before = t.sites[placed[string]{claim, site.Host}]
	after = siteTotal{
		paths: before.paths + site.Paths, bytes: before.bytes + site.Bytes, asExpressions: before.asExpressions + site.AsExpressions,
		perPath: max(before.perPath, site.PerPath), aliases: before.aliases, expressions: before.expressions || site.MakesExpressions,
	}
	if !t.aliases[placed[[2]string]{claim, [2]string{site.Host, site.Aliases}}] {
		after.aliases += site.AliasCount
	}
	return before, after
}

// price is what a demand adds to a tally.
type price struct{ proxy, operator int64 }

func (t *tally) priceOf(d *Demand) price {
	added := price{proxy: d.Proxy, operator: d.Operator}
	for _, site := range d.Sites {
		before, after := t.with(d.Claim, site)
		added.proxy += after.proxyBytes() - before.proxyBytes()
		added.operator += OperatorPerRoute * (after.routes() - before.routes())
	}
	for _, use := range d.Uses {
		if !t.uses[placed[Use]{d.Claim, use}] {
			added.proxy += use.Copies * t.size(use.Reference)
		}
	}
	return added
}

// add takes the demand's price, which the caller has just asked for.
func (t *tally) add(d *Demand, added price) {
	t.total += added.proxy + added.operator
	t.byClaim[d.Claim] += added.proxy
	for _, site := range d.Sites {
		_, t.sites[placed[string]{d.Claim, site.Host}] = t.with(d.Claim, site)
		if site.AliasCount > 0 {
			t.aliases[placed[[2]string]{d.Claim, [2]string{site.Host, site.Aliases}}] = true
		}
	}
	for _, use := range d.Uses {
		t.uses[placed[Use]{d.Claim, use}] = true
	}
}

// addClosed counts an object of which only the closed hosts are in the table.
func (t *tally) addClosed(d *Demand) {
	t.total += d.Closing
	t.byClaim[d.Claim] += d.Closing
}
