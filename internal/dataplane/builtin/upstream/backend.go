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

// Backend is the running state of one backend of the route table.
// A new table changes it in place, so a request's next attempt sees the latest endpoints.
type Backend struct {
	Name      string
	registry  *Registry
	endpoints atomic.Pointer[endpointSet]
	// roundRobin is a counter that says which endpoint is next.
	roundRobin atomic.Uint64
	// upkeepQueued is true while the backend is in Registry.queue, and so waits for the next round of background work.
	upkeepQueued atomic.Bool
	// comparison is nil unless the endpoints' failure rates are being compared; see comparison.go.
	comparison atomic.Pointer[comparison]
	// pendingTrial is set while the next request should go to an outlier (an endpoint that was ejected for doing worse
	// than the others), to see whether the outlier has recovered.
	pendingTrial atomic.Pointer[sample]

	// The registry's lock protects the fields below.
	spec routing.Backend
	// lookup is nil unless the backend is an external name, which is a DNS name that the proxy resolves.
	lookup *dnsLookup
	// checker is nil unless the backend has a health check.
	checker *checker
	// removed is true once the backend has left the route table.
	removed bool
	// suspects has the endpoints that are being tested, including those already ejected as outliers.
	suspects map[*endpoint]*suspectState
}

// endpointSet is a backend's endpoints at one moment, with the settings that a request needs to use them.
// It is never changed once built, so requests read it without a lock.
type endpointSet struct {
	// all has readyCount ready endpoints, followed by the last resorts, such as terminating pods that still serve.
	all        []*endpoint
	readyCount int
	protocol   *backendProtocol
	balance    routing.Balance
	hashBy     routing.HashKey
	// whyEmpty explains why an external name has no endpoints.
	whyEmpty error
	// grants is set if each request must be checked against the grants of its namespace. That is so only for an auth or
	// mirror URL that resolves to an IP in the cluster; see external.go.
	grants *grantCheck
}

// backendProtocol says how to connect to a backend's endpoints.
type backendProtocol struct {
	http2 bool
	// proxyProtocol is the version of the PROXY header that starts each connection, or zero for no header.
	proxyProtocol uint8
	// tlsSpec is the route table's setting from which the tls field was built.
	tlsSpec *routing.BackendTLS
	// tls is nil for plain connections.
	tls *tls.Config
}

func newBackendProtocol(spec routing.Backend) *backendProtocol {
	p := &backendProtocol{http2: spec.HTTP2, proxyProtocol: spec.ProxyProtocol, tlsSpec: spec.TLS}
	if spec.TLS != nil {
		p.tls = clientConfig(spec.TLS)
	}
	return p
}

// matches reports whether spec asks for the same protocol settings, so that existing connections can be kept.
func (p *backendProtocol) matches(spec routing.Backend) bool {
	if p == nil {
		return false
	}
	return p.http2 == spec.HTTP2 && p.proxyProtocol == spec.ProxyProtocol && reflect.DeepEqual(p.tlsSpec, spec.TLS)
}

// update applies the backend's entry in a new route table. The caller must have locked the registry.
func (b *Backend) update(spec routing.Backend) {
	b.spec = spec
	b.checker = checkerFor(spec.Check, b.checker)
	if spec.Check != nil || spec.External != nil {
		b.queueUpkeep()
	}
	if spec.External == nil {
		b.lookup = nil
		b.setEndpoints(spec.Endpoints, nil, nil)
		return
	}
	if b.lookup == nil || b.lookup.host != spec.External.Host {
		b.lookup = &dnsLookup{
			host:    spec.External.Host,
			failure: fmt.Errorf("%s has not been resolved yet", spec.External.Host),
		}
		b.registry.wakeUpkeep()
	}
	b.setResolved()
}

// setEndpoints replaces the backend's endpoints. An endpoint keeps its health and its connections if its address and
// the protocol are unchanged. Duplicates are left out. So are endpoints on the proxies' admin port, which no route may
// reach. The caller must have locked the registry.
func (b *Backend) setEndpoints(endpoints []routing.Endpoint, whyEmpty error, grants *grantCheck) {
	old := b.endpoints.Load()
	next := &endpointSet{
		protocol: old.protocol,
		balance:  b.spec.Balance,
		hashBy:   b.spec.HashBy,
		whyEmpty: whyEmpty,
		grants:   grants,
	}
	if !next.protocol.matches(b.spec) {
		next.protocol = newBackendProtocol(b.spec)
	}
	known := make(map[netip.AddrPort]*endpoint, len(old.all))
	for _, e := range old.all {
		known[e.address] = e
	}
	placed := make(map[netip.AddrPort]*endpoint, len(endpoints))
	// The first round adds the ready endpoints, and the second adds the last resorts. readyCount ends up as the size after the first.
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
			isNew := e != known[spec.Address]
			if e.checks.setChecker(b.checker, isNew) {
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

// ListedEndpointCount returns how many endpoints the route table lists for the backend.
func (b *Backend) ListedEndpointCount() int {
	b.registry.mu.Lock()
	defer b.registry.mu.Unlock()
	return len(b.spec.Endpoints)
}

// SpeaksHTTP2 reports whether requests go to the backend as HTTP/2 streams.
func (b *Backend) SpeaksHTTP2() bool {
	protocol := b.endpoints.Load().protocol
	return protocol != nil && protocol.http2
}

// Health yields each endpoint's address, and whether the endpoint is in use.
// An endpoint is not in use while it is ejected, or has not passed its health check.
func (b *Backend) Health() iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		for _, e := range b.endpoints.Load().all {
			if !yield(e.name, e.state() == inUse) {
				return
			}
		}
	}
}
