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
	Name         string
	registry     *Registry
	endpoints    atomic.Pointer[endpointSet]
	roundRobin   atomic.Uint64
	upkeepQueued atomic.Bool
	// comparison is nil unless one is under way. onTrial, unless nil, sends the next request to an outlier.
	comparison   atomic.Pointer[comparison]
	pendingTrial atomic.Pointer[sample]

	// These are under the registry's lock.
	spec    routing.Backend
	lookup  *dnsLookup
	checker *checker
	removed bool
	// suspects has the outliers too.
	suspects map[*endpoint]*suspect
}

// endpointSet is never changed once built.
type endpointSet struct {
	// all is the ready endpoints, followed by the last resorts.
	all        []*endpoint
	readyCount int
	protocol   *backendProtocol
	balance    routing.Balance
	hashBy     routing.HashKey
	// whyEmpty says why an external name has no endpoints.
	whyEmpty error
	// grants is nil unless an auth or mirror URL resolves to an address in the cluster.
	grants *grantCheck
}

// backendProtocol is how to speak to a backend's endpoints.
type backendProtocol struct {
	http2         bool
	proxyProtocol uint8
	tlsSpec       *routing.BackendTLS
	// tls is nil for plain connections.
	tls *tls.Config
}

func newBackendProtocol(spec routing.Backend) *backendProtocol {
	d := &backendProtocol{http2: spec.HTTP2, proxyProtocol: spec.ProxyProtocol, tlsSpec: spec.TLS}
	if spec.TLS != nil {
		d.tls = clientConfig(spec.TLS)
	}
	return d
}

func (d *backendProtocol) matches(spec routing.Backend) bool {
	return d != nil && d.http2 == spec.HTTP2 && d.proxyProtocol == spec.ProxyProtocol && reflect.DeepEqual(d.tlsSpec, spec.TLS)
}

func (b *Backend) update(spec routing.Backend) {
	b.spec, b.checker = spec, checkerFor(spec.Check, b.checker)
	if spec.Check != nil || spec.External != nil {
		b.queueUpkeep()
	}
	if spec.External == nil {
		b.lookup = nil
		b.setEndpoints(spec.Endpoints, nil, nil)
		return
	}
	if b.lookup == nil || b.lookup.host != spec.External.Host {
		b.lookup = &dnsLookup{host: spec.External.Host, failure: fmt.Errorf("%s has not been resolved yet", spec.External.Host)}
		b.registry.wakeUpkeep()
	}
	b.setResolved()
}

func (b *Backend) setEndpoints(endpoints []routing.Endpoint, absent error, guard *grantCheck) {
	old := b.endpoints.Load()
	next := &endpointSet{protocol: old.protocol, balance: b.spec.Balance, hashBy: b.spec.HashBy, whyEmpty: absent, grants: guard}
	if !next.protocol.matches(b.spec) {
		next.protocol = newBackendProtocol(b.spec)
	}
	known := make(map[netip.AddrPort]*endpoint, len(old.all))
	for _, e := range old.all {
		known[e.address] = e
	}
	placed := make(map[netip.AddrPort]*endpoint, len(endpoints))
	for _, lastResorts := range [...]bool{false, true} {
		next.readyCount = len(next.all)
		for _, spec := range endpoints {
			if spec.LastResort != lastResorts || placed[spec.Address] != nil || spec.Address.Port() == routing.AdminPort {
				continue
			}
			e := known[spec.Address]
			if e == nil || e.protocol != next.protocol {
				e = &endpoint{backend: b, address: spec.Address, name: spec.Address.String(), protocol: next.protocol}
				e.seed = xxhash.Sum64String(e.name)
			}
			if e.checks.setChecker(b.checker, e != known[spec.Address]) {
				b.registry.wakeUpkeep()
			}
			placed[spec.Address] = e
			next.all = append(next.all, e)
		}
	}
	b.endpoints.Store(next)
	for _, e := range old.all {
		if placed[e.address] != e {
			b.registry.removeEndpoint(e)
		}
	}
}

// ListedEndpointCount counts the endpoints that the table gave the backend.
func (b *Backend) ListedEndpointCount() int {
	b.registry.mu.Lock()
	defer b.registry.mu.Unlock()
	return len(b.spec.Endpoints)
}

// SpeaksHTTP2 reports whether requests go to the backend as HTTP/2 streams.
func (b *Backend) SpeaksHTTP2() bool {
	dialect := b.endpoints.Load().protocol
	return dialect != nil && dialect.http2
}

// Health yields each endpoint's address, and whether it is in use: neither ejected nor doubted by its health check.
func (b *Backend) Health() iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		for _, e := range b.endpoints.Load().all {
			if !yield(e.name, e.state() == inUse) {
				return
			}
		}
	}
}
