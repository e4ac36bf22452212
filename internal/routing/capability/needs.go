package capability

import (
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

func routeNeeds(route routing.Route, table *routing.Table) []Feature {
	needs := slices.Concat(gatewayNeeds(route, table), pathNeeds(route))
	streams := route.Path.Type == routing.PathPassthrough || route.Path.Type == routing.PathStream
	if streams {
		needs = append(needs, Passthrough)
	}
	if len(route.Path.Value) > longPath {
		needs = append(needs, LongPaths)
	}
	if len(route.Backends) > 1 {
		needs = append(needs, Weights)
	}
	if route.IdleTimeout != 0 {
		needs = append(needs, IdleTimeouts)
	}
	for _, filter := range route.Filters {
		needs = append(needs, filterNeeds(filter)...)
		if name := filter.Backend(); name != "" {
			needs = append(needs, backendNeeds(table.Backends[name], false)...)
		}
	}
	for _, share := range route.Backends {
		needs = append(needs, backendNeeds(table.Backends[share.Name], streams)...)
	}
	return needs
}

func listenerNeeds(listener routing.Listener, backend routing.Backend) []Feature {
	switch listener.Protocol {
	case routing.UDP:
		backend.ProxyProtocol, backend.Check = 0, nil // No provider applies these to UDP.
		return append([]Feature{UDPListeners}, backendNeeds(backend, true)...)
	case routing.TCP:
		return append([]Feature{TCPListeners}, backendNeeds(backend, true)...)
	default:
		return nil
	}
}

// backendNeeds lists what a backend asks for, when it carries streams or else requests.
func backendNeeds(backend routing.Backend, streams bool) []Feature {
	hashes := backend.Balance == routing.ConsistentHash
	var needs []Feature
	for feature, needed := range map[Feature]bool{
		ProxyProtocolToHTTP:  !streams && backend.ProxyProtocol != 0,
		ProxyProtocol1Stream: streams && backend.ProxyProtocol == 1,
		ProxyProtocol2Stream: streams && backend.ProxyProtocol == 2,
		BackendTLS:           !streams && backend.TLS != nil,
		HTTP2Backends:        !streams && backend.HTTP2,
		ExternalName:         backend.External != nil,
		LeastRequests:        !streams && backend.Balance == routing.LeastRequests,
		HashClient:           !streams && hashes && backend.HashBy.Source == routing.HashClient,
		HashRequest:          !streams && hashes && backend.HashBy.Source != routing.HashClient,
		StreamBalance:        streams && backend.Balance != routing.RoundRobin,
		HealthCheckHTTP:      !streams && backend.Check != nil,
		HealthCheckStream:    streams && backend.Check != nil,
	} {
		if needed {
			needs = append(needs, feature)
		}
	}
	slices.Sort(needs)
	if !streams {
		needs = append(needs, backendTLSNeeds(backend.TLS)...)
	}
	return needs
}
