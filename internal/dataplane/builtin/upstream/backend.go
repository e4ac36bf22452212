package upstream

import (
	"crypto/tls"
	"fmt"
	"iter"
	"net/netip"
	"reflect"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/berth-lb/berth/internal/routing"
)

// Backend is a set of endpoints that changes in place, so that a retry sees the latest.
type Backend struct {
	Name     string
	registry *Registry
	members  atomic.Pointer[members]
	turn     atomic.Uint64
	attended atomic.Bool
	// comparison is nil unless one is under way. onTrial, unless nil, sends the next request to an outlier.
	comparison atomic.Pointer[comparison]
	onTrial    atomic.Pointer[sample]

	// These are under the registry's lock.
	spec    routing.Backend
	lookup  *lookup
	checker *checker
	removed bool
	// suspects has the outliers too.
	suspects map[*endpoint]*suspect
}

// members is never changed once built.
type members struct {
	// all is the ready endpoints, followed by the last resorts.
	all     []*endpoint
	ready   int
	dialect *dialect
	balance routing.Balance
	hashBy  routing.HashKey
	// absent says why an external name has no endpoints.
	absent error
	// guard is nil unless an auth or mirror URL resolves to an address in the cluster.
	guard *guard
}

// dialect is how to speak to a backend's endpoints.
type dialect struct {
	http2         bool
	proxyProtocol uint8
	source        *routing.BackendTLS
	// tls is nil for plain connections.
	tls *tls.Config
}

func newDialect(spec routing.Backend) *dialect {
	d := &dialect{http2: spec.HTTP2, proxyProtocol: spec.ProxyProtocol, source: spec.TLS}
	if spec.TLS != nil {
		d.tls = clientConfig(spec.TLS)
	}
	return d
}

func (d *dialect) fits(spec routing.Backend) bool {
	return d != nil && d.http2 == spec.HTTP2 && d.proxyProtocol == spec.ProxyProtocol && reflect.DeepEqual(d.source, spec.TLS)
}

func (b *Backend) update(spec routing.Backend) {
	b.spec, b.checker = spec, checkerFor(spec.Check, b.checker)
	if spec.Check != nil || spec.External != nil {
		b.attend()
	}
	if spec.External == nil {
		b.lookup = nil
		b.setMembers(spec.Endpoints, nil, nil)
		return
	}
	if b.lookup == nil || b.lookup.host != spec.External.Host {
		b.lookup = &lookup{host: spec.External.Host, failure: fmt.Errorf("%s has not been resolved yet", spec.External.Host)}
		b.registry.hurry()
	}
	b.setResolved()
}

func (b *Backend) setMembers(endpoints []routing.Endpoint, absent error, guard *guard) {
	old := b.members.Load()
	next := &members{dialect: old.dialect, balance: b.spec.Balance, hashBy: b.spec.HashBy, absent: absent, guard: guard}
	if !next.dialect.fits(b.spec) {
		next.dialect = newDialect(b.spec)
	}
	known := make(map[netip.AddrPort]*endpoint, len(old.all))
	for _, e := range old.all {
		known[e.address] = e
	}
	placed := make(map[netip.AddrPort]*endpoint, len(endpoints))
	for _, lastResorts := range [...]bool{false, true} {
		next.ready = len(next.all)
		for _, spec := range endpoints {
			if spec.LastResort != lastResorts || placed[spec.Address] != nil || spec.Address.Port() == routing.AdminPort {
				continue
			}
			e := known[spec.Address]
			if e == nil || e.dialect != next.dialect {
				e = &endpoint{backend: b, address: spec.Address, name: spec.Address.String(), dialect: next.dialect}
				e.seed = xxhash.Sum64String(e.name)
			}
			if e.verdict.adopt(b.checker, e != known[spec.Address]) {
				b.registry.hurry()
			}
			placed[spec.Address] = e
			next.all = append(next.all, e)
		}
	}
	b.members.Store(next)
	for _, e := range old.all {
		if placed[e.address] != e {
			b.registry.retire(e)
		}
	}
}

// Listed counts the endpoints that the table gave the backend.
func (b *Backend) Listed() int {
	b.registry.mu.Lock()
	defer b.registry.mu.Unlock()
	return len(b.spec.Endpoints)
}

// SpeaksHTTP2 reports whether requests go to the backend as HTTP/2 streams.
func (b *Backend) SpeaksHTTP2() bool {
	dialect := b.members.Load().dialect
	return dialect != nil && dialect.http2
}

// Health yields each endpoint's address, and whether it is in use: neither ejected nor doubted by its health check.
func (b *Backend) Health() iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		for _, e := range b.members.Load().all {
			if !yield(e.name, e.standing() == inUse) {
				return
			}
		}
	}
}
