package scope

import (
	"fmt"
	"maps"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// table returns a route table with only the namespace's routes, and the backends, listeners and certificates that they use.
// isOwn is false for a guest, who does not see the claim's own TCP and UDP listeners.
func (s *scoper) table(whole *routing.Table, isOwn bool) *routing.Table {
	table := &routing.Table{
		Frontend:     whole.Frontend,
		Routes:       map[string]routing.Route{},
		Backends:     map[string]routing.Backend{},
		VirtualHosts: map[string]routing.VirtualHost{},
	}
	usedHosts := map[string]bool{}
	for name, route := range whole.Routes {
		if route.Source.Namespace != s.namespace {
			continue
		}
		route.Filters = slices.DeleteFunc(slices.Clone(route.Filters), func(f routing.Filter) bool {
			return f.Canary != nil && f.Canary.Source.Namespace != s.namespace
		})
		table.Routes[name] = route
		usedHosts[route.VirtualHost] = true
	}
	type port struct {
		number uint16
		isUDP  bool
	}
	usedPorts := map[port]bool{}
	for name, host := range whole.VirtualHosts {
		if usedHosts[name] || host.Source.Namespace == s.namespace {
			table.VirtualHosts[name] = host
			usedPorts[port{host.Port, host.Protocol == routing.UDP}] = true
			s.listeners[listenerKey{host.Source, host.Section}] = true
		}
	}
	table.Listeners = slices.DeleteFunc(slices.Clone(whole.Listeners), func(l routing.Listener) bool {
		servesIngresses := !l.OnlyVirtualHosts && (l.Protocol == routing.HTTP || l.Protocol == routing.HTTPS)
		isUsed := l.Backend == "" && usedPorts[port{l.Port, l.Protocol == routing.UDP}]
		return !isOwn && !servesIngresses && !isUsed
	})
	for name := range table.UsedBackends() {
		if backend, exists := whole.Backends[name]; exists {
			table.Backends[name] = backend
		}
	}
	s.addCertificates(table, whole)
	return table
}

// addCertificates copies the certificates that the table's routes and listeners can get. It hides the other hosts of
// each certificate, and the name of another namespace's Secret.
func (s *scoper) addCertificates(table, whole *routing.Table) {
	ownHosts := map[string]bool{}
	for _, route := range table.Routes {
		ownHosts[route.Host] = true
		ownHosts[routing.WildcardOver(route.Host)] = true
	}
	keepOwnHosts := func(hosts []string) []string {
		return slices.DeleteFunc(slices.Clone(hosts), func(host string) bool { return !ownHosts[host] })
	}
	table.DefaultCertificateNames = keepOwnHosts(whole.DefaultCertificateNames)
	table.Certificates = map[string]routing.Certificate{}

	shownNames := map[string]string{}
	add := func(name string) string {
		if shownNames[name] != "" {
			return shownNames[name]
		}
		certificate := whole.Certificates[name]
		certificate.Hosts = keepOwnHosts(certificate.Hosts)
		shown := name
		if !s.ownSecrets[name] && name != routing.DefaultCertificate && name != routing.IssuedCertificate {
			shown = fmt.Sprintf("(another namespace's, number %d)", len(shownNames)+1)
		}
		shownNames[name] = shown
		table.Certificates[shown] = certificate
		return shown
	}
	addAll := func(names []string) (shown []string) {
		for _, name := range names {
			shown = append(shown, add(name))
		}
		return shown
	}

	table.DefaultCertificates = addAll(whole.DefaultCertificates)
	for _, name := range slices.Sorted(maps.Keys(table.VirtualHosts)) {
		host := table.VirtualHosts[name]
		host.Certificates = addAll(host.Certificates)
		table.VirtualHosts[name] = host
	}
	for _, name := range slices.Sorted(maps.Keys(whole.Certificates)) {
		if s.ownSecrets[name] || len(keepOwnHosts(whole.Certificates[name].Hosts)) > 0 {
			add(name)
		}
	}
}
