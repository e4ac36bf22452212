package standalone

// This file finds two mistakes that are possible when a backend runs on the same host as Berth: a listener that takes
// the backend's port, and a listener that forwards to itself.

import (
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// errHostUnknown keeps a listener closed while this host does not know which of the --peer addresses is its own. It applies
// if a backend is at one of those addresses and uses the listener's port. That backend may be on this host.
var errHostUnknown = errors.New("the host has no address yet")

// conflictingListeners returns the TCP listeners on an address that must stay closed, because one of their backends
// uses the same port on this host. The result maps each listener's name to the reason.
//
// A server that binds the wildcard address, as kube-apiserver does, cannot start once Berth has its port on any
// address. Berth does not simply try the port, because the outcome would depend on which program starts first.
//
// local has the host's own addresses. possiblyLocal has the --peer addresses while the host does not know which is its own.
func conflictingListeners(table *routing.Table, address netip.Addr, local, possiblyLocal []netip.Addr) map[string]error {
	conflicts := map[string]error{}
	for _, listener := range streamListenersByBackend(table) {
		for _, endpoint := range table.Backends[listener.Backend].Endpoints {
			if listener.Protocol != routing.TCP || endpoint.Address.Port() != listener.Port {
				continue
			}
			ip := endpoint.Address.Addr()
			// A backend at an address such as 127.0.1.1 may listen on every address, so it counts as local. The exception is
			// a claim that is itself on a loopback address.
			isLocal := slices.Contains(local, ip) || (isHostNameLoopback(ip) && !address.IsLoopback())
			if isLocal {
				conflicts[listener.Name] = portConflictFault(endpoint.Address)
			} else if conflicts[listener.Name] == nil && slices.Contains(possiblyLocal, ip) {
				conflicts[listener.Name] = errHostUnknown
			}
		}
	}
	return conflicts
}

// isHostNameLoopback reports whether ip is an IPv4 loopback address other than 127.0.0.1. Debian resolves a host's own
// name to 127.0.1.1, so a backend at such an address may listen on every address. A backend at 127.0.0.1 is assumed to
// listen only there.
func isHostNameLoopback(ip netip.Addr) bool {
	return ip.IsLoopback() && ip.Is4() && ip != netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

func portConflictFault(endpoint netip.AddrPort) error {
	return fault.Errorf("backend %s uses the same port on this host, and may need that port on every address", endpoint).
		WithRemedy("give the listener another port, or pass --share-ports if the backend binds only its own address " +
			"or allows sharing, as kube-apiserver does with --permit-port-sharing")
}

// withoutLoops returns the table without the endpoints that are a listener's own address and port. Such an endpoint
// appears when a backend's DNS name resolves to the load balancer. The second result has the listeners that had one.
func withoutLoops(table *routing.Table, address netip.Addr) (*routing.Table, []routing.Listener) {
	var looped []routing.Listener
	for _, listener := range streamListenersByBackend(table) {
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
		table = &changed
		looped = append(looped, listener)
	}
	return table, looped
}

// streamListenersByBackend returns one copy of a listener for each backend to which it forwards TCP, UDP or TLS
// streams. The copy's Backend field names that backend. A listener that serves only HTTP is not in the result.
func streamListenersByBackend(table *routing.Table) []routing.Listener {
	var copies []routing.Listener
	for _, listener := range table.Listeners {
		// A claim's listener names its backend itself. A Gateway's listener gets its backends from routes.
		backends := map[string]bool{listener.Backend: true}
		for _, route := range table.Routes {
			if isStreamRouteOf(table, route, listener) {
				for _, backend := range route.Backends {
					backends[backend.Name] = true
				}
			}
		}
		delete(backends, "")
		for _, name := range slices.Sorted(maps.Keys(backends)) {
			listener.Backend = name
			copies = append(copies, listener)
		}
	}
	return copies
}

// isStreamRouteOf reports whether a route is a TCPRoute, UDPRoute or TLSRoute on the listener. In a route table, an HTTPS
// listener serves the TLSRoutes of its port.
func isStreamRouteOf(table *routing.Table, route routing.Route, listener routing.Listener) bool {
	virtualHost, hasVirtualHost := table.VirtualHosts[route.VirtualHost]
	if !hasVirtualHost || virtualHost.Port != listener.Port {
		return false
	}
	switch virtualHost.Protocol {
	case routing.TLS:
		return listener.Protocol == routing.HTTPS
	case routing.TCP, routing.UDP:
		return listener.Protocol == virtualHost.Protocol
	}
	return false
}
