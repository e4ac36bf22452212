package pod

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/berth-lb/berth/internal/dataplane/evidence"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/routing"
)

// This file keeps an index of the route table's endpoints for the reach checks, which test whether this pod can connect
// to endpoints. reach.go uses the index to validate the doctor's requests, and reachmonitor.go draws its sample from
// it.

// sampleSize is the most endpoints that a proxy checks, whatever the size of its table.
const sampleSize = 16

// endpointIndex knows the route table's endpoints, and which team's routes lead to them.
type endpointIndex struct {
	mu        sync.Mutex
	byBackend map[string][]routing.Endpoint
	routes    map[string]routeUse
	// udpVirtualHosts names the virtual hosts (Gateway listeners) that use UDP. Their endpoints cannot be checked by
	// connecting.
	udpVirtualHosts map[string]bool
	// streams are the backends of the claim's own TCP listeners.
	streams []string
	// udpListenerBackends are the backends of the claim's own UDP listeners.
	udpListenerBackends []string
	// cachedSample and cachedTCP are nil when the table has changed since they were made.
	cachedSample sample
	cachedTCP    []netip.AddrPort
}

// routeUse is the part of a route that the index needs.
type routeUse struct {
	team, virtualHost string
	backends          []string
}

// sample holds one list of endpoints for each sampled team.
type sample [][]netip.AddrPort

func newEndpointIndex() *endpointIndex {
	return &endpointIndex{byBackend: map[string][]routing.Endpoint{}, routes: map[string]routeUse{}, udpVirtualHosts: map[string]bool{}}
}

func (x *endpointIndex) update(delta routing.Delta) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.cachedSample, x.cachedTCP = nil, nil
	x.streams, x.udpListenerBackends = nil, nil
	for _, listener := range delta.Listeners {
		switch listener.Protocol {
		case routing.TCP:
			x.streams = append(x.streams, listener.Backend)
		case routing.UDP:
			x.udpListenerBackends = append(x.udpListenerBackends, listener.Backend)
		default:
		}
	}
	for name, backend := range delta.Backends {
		delete(x.byBackend, name)
		if backend != nil {
			x.byBackend[name] = backend.Endpoints
		}
	}
	for name, host := range delta.VirtualHosts {
		delete(x.udpVirtualHosts, name)
		if host != nil && host.Protocol == routing.UDP {
			x.udpVirtualHosts[name] = true
		}
	}
	for name, route := range delta.Routes {
		delete(x.routes, name)
		if route != nil {
			x.routes[name] = useOf(route)
		}
	}
}

func useOf(route *routing.Route) routeUse {
	use := routeUse{team: route.Owner, virtualHost: route.VirtualHost}
	for _, weighted := range route.Backends {
		if weighted.Weight > 0 {
			use.backends = append(use.backends, weighted.Name)
		}
	}
	return use
}

// among returns the wanted addresses that are endpoints of the table, keyed by their text form.
func (x *endpointIndex) among(wanted map[netip.AddrPort]bool) map[string]netip.AddrPort {
	x.mu.Lock()
	defer x.mu.Unlock()
	known := map[string]netip.AddrPort{}
	for _, endpoints := range x.byBackend {
		for _, endpoint := range endpoints {
			if wanted[endpoint.Address] {
				known[endpoint.Address.String()] = endpoint.Address
			}
		}
	}
	return known
}

// tcp returns the endpoints of all backends that take TCP. It returns the same slice until the table changes.
func (x *endpointIndex) tcp() []netip.AddrPort {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.cachedTCP != nil {
		return x.cachedTCP
	}
	udpBackends := slices.Clone(x.udpListenerBackends)
	for _, use := range x.routes {
		if x.udpVirtualHosts[use.virtualHost] {
			udpBackends = append(udpBackends, use.backends...)
		}
	}
	x.cachedTCP = []netip.AddrPort{}
	for name, endpoints := range x.byBackend {
		if !slices.Contains(udpBackends, name) {
			x.cachedTCP = evidence.AppendCheckable(x.cachedTCP, endpoints)
		}
	}
	return x.cachedTCP
}

// sample picks some ready TCP endpoints by hash, so every proxy with the same table picks the same ones. Each sampled
// team gets an equal part of sampleSize.
func (x *endpointIndex) sample() sample {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.cachedSample != nil {
		return x.cachedSample
	}
	backends := x.backendsByTeam()
	teams := reachapi.Sampler[string]{Limit: reachapi.MaxTeams}
	for team := range backends {
		teams.Add(team, []byte(team))
	}
	x.cachedSample = sample{}
	drawnTeams := teams.Values()
	for _, team := range drawnTeams {
		endpoints := reachapi.Sampler[netip.AddrPort]{Limit: sampleSize / len(drawnTeams)}
		var buffer [64]byte
		for name := range backends[team] {
			for _, endpoint := range x.byBackend[name] {
				if isReady(endpoint) {
					endpoints.Add(endpoint.Address, endpoint.Address.AppendTo(buffer[:0]))
				}
			}
		}
		x.cachedSample = append(x.cachedSample, endpoints.Values())
	}
	return x.cachedSample
}

// backendsByTeam lists the TCP backends that have a ready endpoint. The claim's own listeners count as a team with no name.
func (x *endpointIndex) backendsByTeam() map[string]map[string]bool {
	byTeam := map[string]map[string]bool{}
	add := func(team string, backends []string) {
		for _, name := range backends {
			if !slices.ContainsFunc(x.byBackend[name], isReady) {
				continue
			}
			if byTeam[team] == nil {
				byTeam[team] = map[string]bool{}
			}
			byTeam[team][name] = true
		}
	}
	add("", x.streams)
	for _, use := range x.routes {
		if !x.udpVirtualHosts[use.virtualHost] {
			add(use.team, use.backends)
		}
	}
	return byTeam
}

func isReady(endpoint routing.Endpoint) bool { return !endpoint.LastResort }
