package builtin

import (
	"crypto/x509"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/gate"
)

// snapshot is a compiled table. A request uses one from start to end. It shares with the last all that did not change.
type snapshot struct {
	matcher      *routing.Matcher
	doors        *routing.Doors
	clientCAs    map[string]*x509.CertPool
	routes       cowmap.Map[*route]
	backends     cowmap.Map[*upstream.Backend]
	certificates certificates
	trusted      []netip.Prefix
	accessLog    bool
	gate         *gate.Gate
	udpListeners int
	sites        routing.Hosts[site]
	hostless     *site
	// passthroughs and handshakes count such routes and sites, to spare the tables that have none some work.
	passthroughs, handshakes int
	// remembers means that a filter has used the proxy's filter.Memory.
	remembers    bool
	ingressNginx bool

	listeners    []routing.Listener
	virtualHosts map[string]routing.VirtualHost
	// compiledBytes is for routes and backends, and encodedBytes is the table's text.
	compiledBytes, encodedBytes int64
}

// cost has the text twice: the feed's receiver keeps it, and so does the state file, which is in memory.
func (s *snapshot) cost() int64 {
	return s.compiledBytes + routing.HostBytes*int64(s.sites.Len()) + s.certificates.bytes + 2*s.encodedBytes
}

// deltaTo takes every entry for changed.
func (s *snapshot) deltaTo(table *routing.Table) routing.Delta {
	delta := table.Delta()
	removeOthers(delta.Routes, s.routes.All())
	removeOthers(delta.Backends, s.backends.All())
	removeOthers(delta.Certificates, s.certificates.byName.All())
	removeOthers(delta.VirtualHosts, maps.All(s.virtualHosts))
	return delta
}

func removeOthers[T, C any](changes map[string]*T, compiled iter.Seq2[string, C]) {
	for name := range compiled {
		if changes[name] == nil {
			changes[name] = nil
		}
	}
}

func (p *Proxy) compile(delta routing.Delta, previous *snapshot) *snapshot {
	next := new(*previous)
	next.routes, next.sites = previous.routes.Fork(), previous.sites.Fork()
	next.trusted, next.accessLog, next.ingressNginx = delta.TrustedProxies, delta.AccessLog, delta.IngressNginx
	next.listeners, next.encodedBytes = slices.Clone(delta.Listeners), delta.EncodedBytes
	next.certificates = p.loadCertificates(delta, &previous.certificates)

	changed, left := p.changeRoutes(next, delta.Routes, p.changeBackends(next, delta.Backends, delta.Cluster))
	for group, routes := range changed {
		if group.VirtualHost == "" {
			p.setSite(next, group.Host, routes)
		}
	}
	next.matcher = previous.matcher.With(changed)
	next.gate = previous.gate.With(changed, left, next.matcher, delta.IngressNginx, func(name string) bool { return next.routes.Get(name).closed != nil })
	next.doors = previous.doors.WithRoutes(changed, previous.virtualHosts, next.matcher)
	if len(delta.VirtualHosts) > 0 || !slices.Equal(next.listeners, previous.listeners) {
		next.virtualHosts = routing.Patched(previous.virtualHosts, delta.VirtualHosts)
		next.doors = next.doors.WithHosts(next.listeners, next.virtualHosts)
		next.clientCAs = clientCAsOf(next.virtualHosts, previous.clientCAs)
	}
	next.udpListeners = 0
	for _, spec := range next.listeners {
		if spec.Protocol == routing.UDP {
			next.udpListeners++
		}
	}
	return next
}

// changeBackends names the routes that must be compiled again, since a backend of theirs came or went.
func (p *Proxy) changeBackends(next *snapshot, changes map[string]*routing.Backend, cluster *routing.Cluster) (users []string) {
	for name, spec := range changes {
		earlier := next.backends.Get(name)
		if (earlier == nil) != (spec == nil) {
			users = append(users, p.index.routesTo[name]...)
		}
		if earlier != nil {
			next.compiledBytes -= routing.BackendBytes + routing.EndpointBytes*int64(earlier.Listed())
		}
		if spec != nil {
			next.compiledBytes += routing.BackendBytes + routing.EndpointBytes*int64(len(spec.Endpoints))
		}
	}
	next.backends = p.backends.Update(changes, cluster)
	return users
}

// changeRoutes returns the groups that it touched, and the routes that left one.
func (p *Proxy) changeRoutes(next *snapshot, changes map[string]*routing.Route, again []string) (changed routing.Groups, left []string) {
	names := slices.AppendSeq(again, maps.Keys(changes))
	slices.Sort(names)
	changed = routing.Groups{}
	for _, name := range slices.Compact(names) {
		old := next.routes.Get(name)
		spec, isChanged := changes[name]
		if !isChanged {
			spec = old.spec
		}
		if old != nil {
			p.index.removeRoute(name, old.spec)
			next.count(old.spec, -1)
			if changed[old.spec.Group()] = nil; spec == nil || spec.Group() != old.spec.Group() {
				left = append(left, name)
			}
		}
		if spec == nil {
			next.routes.Delete(name)
			continue
		}
		r := p.compileRoute(spec, &next.backends)
		if old != nil && old.spec.Source == spec.Source && old.spec.Owner == spec.Owner {
			r.tally = old.tally
		} else {
			r.tally = &tally{route: name, source: spec.Source.String(), account: timeout.Account{Team: spec.Owner}}
		}
		p.index.addRoute(name, spec)
		next.count(spec, 1)
		next.routes.Set(name, r)
		changed[spec.Group()] = nil
	}
	for group := range changed {
		for _, name := range p.index.routesOf[group] {
			changed[group] = append(changed[group], routing.Named{Name: name, Route: next.routes.Get(name).spec})
		}
	}
	return changed, left
}

// count adds a route to the totals, or with -1 takes it out.
func (s *snapshot) count(spec *routing.Route, sign int) {
	if spec.Path.Type == routing.PathPassthrough {
		s.passthroughs += sign
	}
	s.compiledBytes += int64(sign) * spec.CompiledBytes()
	s.remembers = s.remembers || slices.ContainsFunc(spec.Filters, func(f routing.Filter) bool { return f.RateLimit != nil || f.Authentication != nil })
}
