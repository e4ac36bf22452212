package proxy

import (
	"crypto/x509"
	"maps"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/proxy/gate"
	"github.com/berth-lb/berth/internal/proxy/upstream"
	"github.com/berth-lb/berth/internal/routing"
)

// snapshot is a compiled table. A request uses one from start to end.
type snapshot struct {
	matcher       *routing.Matcher
	doors         *routing.Doors
	clientCAs     map[string]*x509.CertPool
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
		r := p.compileRoute(spec, backends)
		if !r.ofGateway {
			if sites[spec.Host] == nil {
				sites[spec.Host] = &site{}
			}
			r.site = sites[spec.Host]
			r.site.add(spec)
		}
		for _, f := range spec.Filters {
			next.remembers = next.remembers || f.RateLimit != nil || f.Authentication != nil
		}
		if old := previous.routes[name]; old != nil && old.tally.source == spec.Source {
			r.tally = old.tally
		} else {
			r.tally = &tally{route: name, source: spec.Source}
		}
		next.routes[name] = r
		next.passesThrough = next.passesThrough || spec.Path.Type == routing.PathPassthrough
	}
	next.doors, next.clientCAs = routing.CompileDoors(table, next.matcher), clientCAsOf(table, previous.clientCAs)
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
