package proxy

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/proxy/filter"
	"github.com/berth-lb/berth/internal/proxy/gate"
	"github.com/berth-lb/berth/internal/proxy/upstream"
	"github.com/berth-lb/berth/internal/routing"
)

// snapshot is a compiled table. A request uses one from start to end.
type snapshot struct {
	matcher       *routing.Matcher
	routes        map[string]*route
	backends      map[string]*upstream.Backend
	certificates  certificates
	trusted       []netip.Prefix
	accessLog     bool
	gate          *gate.Gate
	passesThrough bool
	udpListeners  int
	sites         routing.Hosts[site]
	hostless      *site
	// hasHandshakes spares the tables that have no such site some work.
	hasHandshakes bool
	// remembers means that a filter uses the proxy's filter.Memory.
	remembers    bool
	ingressNginx bool
}

type route struct {
	filters filter.Chain
	site    *site
	delivery
	// closed says why the route serves nobody.
	closed      error
	shares      []share
	totalWeight uint64
	idleTimeout time.Duration
	// tally outlives the table.
	tally *tally
}

// share has a nil backend if the table lacks the one that it names.
type share struct {
	backend *upstream.Backend
	weight  uint64
}

func (p *Proxy) compile(table *routing.Table, previous *snapshot, backends map[string]*upstream.Backend) *snapshot {
	next := &snapshot{
		matcher:      routing.Compile(table.Routes),
		routes:       make(map[string]*route, len(table.Routes)),
		backends:     backends,
		certificates: loadCertificates(table, previous.certificates, p.log),
		trusted:      table.TrustedProxies,
		accessLog:    table.AccessLog,
		ingressNginx: table.IngressNginx,
	}
	sites := map[string]*site{}
	for _, name := range slices.Sorted(maps.Keys(table.Routes)) {
		spec := table.Routes[name]
		if sites[spec.Host] == nil {
			sites[spec.Host] = &site{}
		}
		r := &route{idleTimeout: spec.IdleTimeout, site: sites[spec.Host]}
		r.site.add(spec)
		for _, f := range spec.Filters {
			next.remembers = next.remembers || f.RateLimit != nil || f.Authentication != nil
		}
		if old := previous.routes[name]; old != nil && old.tally.source == spec.Source {
			r.tally = old.tally
		} else {
			r.tally = &tally{route: name, source: spec.Source}
		}
		var err error
		if r.filters, err = filter.CompileWith(spec, p.memory); err == nil {
			r.delivery, err = compileDelivery(spec, backends)
		}
		if err != nil {
			r.closed = fmt.Errorf("%w: %w", errClosed, err)
		}
		for _, weighted := range spec.Backends {
			r.shares = append(r.shares, share{backends[weighted.Name], uint64(weighted.Weight)})
			r.totalWeight += uint64(weighted.Weight)
		}
		next.routes[name] = r
		next.passesThrough = next.passesThrough || spec.Path.Type == routing.PathPassthrough
	}
	next.gate = gate.New(table, next.matcher, func(name string) bool { return next.routes[name].closed != nil })
	for host, at := range sites {
		next.hasHandshakes = at.settle(p.tls) || next.hasHandshakes
		if host == "" {
			next.hostless = at
		} else {
			next.sites.Set(host, at)
		}
	}
	for _, spec := range table.Listeners {
		if spec.Protocol == routing.UDP {
			next.udpListeners++
		}
	}
	return next
}

// pick draws one of a route's backends by weight, or nil if it has none.
func (r *route) pick() *upstream.Backend {
	if r.totalWeight == 0 {
		return nil
	}
	draw := rand.Uint64N(r.totalWeight)
	for _, share := range r.shares {
		if draw < share.weight {
			return share.backend
		}
		draw -= share.weight
	}
	return nil
}
