package standalone

import (
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// errHostUnknown withholds a port until it is known which of the peers this host is.
var errHostUnknown = errors.New("the host has no address yet")

// ownAddresses are those of ownPrefixes, sorted.
func ownAddresses() ([]netip.Addr, error) {
	prefixes, err := ownPrefixes()
	var own []netip.Addr
	for _, prefix := range prefixes {
		own = append(own, prefix.Addr())
	}
	slices.SortFunc(own, netip.Addr.Compare)
	return own, err
}

// sharedPort is the fault of a listener that has the port of a backend on the same host.
func sharedPort(endpoint netip.AddrPort) error {
	return fault.Errorf("its backend %s is on this host and has the same port, which it may need on every address", endpoint).
		WithRemedy("give the listener another port, or pass --share-ports if the backend binds only its own address or allows sharing, " +
			"as kube-apiserver does with --permit-port-sharing")
}

// relays lists a listener once for each backend that it passes streams to, with that as its Backend.
func relays(table *routing.Table) []routing.Listener {
	var found []routing.Listener
	for _, listener := range table.Listeners {
		backends := map[string]bool{listener.Backend: true}
		for _, route := range table.Routes {
			host, isGateways := table.VirtualHosts[route.VirtualHost]
			if isGateways && host.Port == listener.Port && (host.Protocol == routing.TLS && listener.Protocol == routing.HTTPS ||
				host.Protocol == listener.Protocol && (host.Protocol == routing.TCP || host.Protocol == routing.UDP)) {
				for _, backend := range route.Backends {
					backends[backend.Name] = true
				}
			}
		}
		delete(backends, "")
		for _, listener.Backend = range slices.Sorted(maps.Keys(backends)) {
			found = append(found, listener)
		}
	}
	return found
}

// withhold says which TCP listeners must stay closed, by name. A server that listens on every address, as
// kube-apiserver does, cannot start once Berth has its port on one. Trying the port would make that depend on who boots first.
// Of the addresses in unsure, any may turn out to be the host's own.
func withhold(table *routing.Table, address netip.Addr, own, unsure []netip.Addr) map[string]error {
	withheld := map[string]error{}
	for _, listener := range relays(table) {
		for _, endpoint := range table.Backends[listener.Backend].Endpoints {
			ip := endpoint.Address.Addr()
			// Debian resolves a host's own name to 127.0.1.1, whereas a backend at localhost is taken to listen only there.
			byOwnName := ip.IsLoopback() && ip.Is4() && ip != netip.AddrFrom4([4]byte{127, 0, 0, 1}) && !address.IsLoopback()
			switch {
			case listener.Protocol != routing.TCP || endpoint.Address.Port() != listener.Port:
			case byOwnName || slices.Contains(own, ip):
				withheld[listener.Name] = sharedPort(endpoint.Address)
			case withheld[listener.Name] == nil && slices.Contains(unsure, ip):
				withheld[listener.Name] = errHostUnknown
			}
		}
	}
	return withheld
}

// withoutLoops leaves out the endpoints that are the listener itself, as when a backend's name is the load balancer's.
func withoutLoops(table *routing.Table, address netip.Addr) (_ *routing.Table, looped []routing.Listener) {
	for _, listener := range relays(table) {
		isSelf := func(endpoint routing.Endpoint) bool {
			return endpoint.Address == netip.AddrPortFrom(address, listener.Port)
		}
		backend := table.Backends[listener.Backend]
		if !slices.ContainsFunc(backend.Endpoints, isSelf) {
			continue
		}
		backend.Endpoints = slices.DeleteFunc(slices.Clone(backend.Endpoints), isSelf)
		changed := *table
		changed.Backends = maps.Clone(table.Backends)
		changed.Backends[listener.Backend] = backend
		table, looped = &changed, append(looped, listener)
	}
	return table, looped
}
