package capability

import (
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// Check says why a provider must close a route that Restrict would not have let through as it is.
func (p Provider) Check(route routing.Route, table *routing.Table) error {
	needs := slices.Concat(pathNeeds(route), gatewayNeeds(route, table), filterNeeds(route))
	for _, share := range route.Backends {
		needs = append(needs, backendTLSNeeds(table.Backends[share.Name].TLS)...)
	}
	if lacked := p.firstLacked(needs); lacked != "" {
		return p.Explain(lacked)
	}
	return nil
}

func routeNeeds(route routing.Route, table *routing.Table) []features.Feature {
	streams := route.Path.Type == routing.PathPassthrough || route.Path.Type == routing.PathStream
	needs := slices.Concat(gatewayNeeds(route, table), pathNeeds(route))
	needs.Add(features.Passthrough, streams)
	needs.Add(features.LongPaths, len(route.Path.Value) > routing.LongPath)
	needs.Add(features.Weights, len(route.Backends) > 1)
	needs.Add(features.IdleTimeouts, route.IdleTimeout != 0)
	needs = append(needs, filterNeeds(route)...)
	for _, filter := range route.Filters {
		if name := filter.Backend(); name != "" {
			needs = append(needs, backendNeeds(table.Backends[name], false)...)
		}
	}
	for _, share := range route.Backends {
		needs = append(needs, backendNeeds(table.Backends[share.Name], streams)...)
	}
	return needs
}

func filterNeeds(route routing.Route) (needs features.Set) {
	for _, filter := range route.Filters {
		needs = append(needs, filter.Needs()...)
	}
	return needs
}

// gatewayNeeds lists what only a Gateway's route can ask for.
func gatewayNeeds(route routing.Route, table *routing.Table) (needs features.Set) {
	host := table.VirtualHosts[route.VirtualHost]
	var redirects, changesResponse, hasRanges bool
	for _, f := range route.Filters {
		redirects = redirects || f.Redirect != nil
		changesResponse = changesResponse || f.ResponseHeaders != nil
		hasRanges = hasRanges || f.SourceRanges != nil
	}
	needs.Add(features.Conditions, route.When.Method != "" || len(route.When.Headers)+len(route.When.Query) > 0)
	needs.Add(features.WholeRegexPaths, route.Path.Type == routing.PathWholeRegex)
	needs.Add(features.RedirectHeaders, route.VirtualHost != "" && redirects && changesResponse)
	needs.Add(features.BackendFilters, slices.ContainsFunc(route.Backends, func(share routing.WeightedBackend) bool { return len(share.Filters) > 0 }))
	needs.Add(features.ClientValidation, host.Clients != nil && !route.Shut())
	needs.Add(features.TLSTermination, host.Protocol == routing.TLS && !host.Passthrough)
	needs.Add(features.StreamWeights, (host.Protocol == routing.TCP || host.Protocol == routing.UDP) && len(route.Backends) > 1)
	needs.Add(features.UDPSourceRanges, hasRanges && host.Protocol == routing.UDP)
	return needs
}

// IsPattern is true of the paths that ingress-nginx's annotations bring: a beginning or a regular expression.
func IsPattern(path routing.PathMatch) bool {
	return path.Type == routing.PathBegins || path.Type == routing.PathRegex
}

func pathNeeds(route routing.Route) (needs features.Set) {
	regex := route.Path.Type == routing.PathRegex
	needs.Add(features.BeginsPaths, route.Path.Type == routing.PathBegins)
	needs.Add(features.RegexPaths, regex)
	needs.Add(features.WidePatterns, IsPattern(route.Path) && (route.Host == "" || strings.HasPrefix(route.Host, "*")))
	needs.Add(features.IntricatePatterns, regex && routing.IsIntricate(route.Path.Value))
	return needs
}

func listenerNeeds(listener routing.Listener, backend routing.Backend) []features.Feature {
	switch listener.Protocol {
	case routing.UDP:
		backend.ProxyProtocol, backend.Check = 0, nil // No provider applies these to UDP.
		return append([]features.Feature{features.UDPListeners}, backendNeeds(backend, true)...)
	case routing.TCP:
		return append([]features.Feature{features.TCPListeners}, backendNeeds(backend, true)...)
	default:
		return nil
	}
}

// backendNeeds lists what a backend asks for, when it carries streams or else requests.
func backendNeeds(backend routing.Backend, streams bool) (needs features.Set) {
	needs.Add(features.ExternalName, backend.External != nil)
	if streams {
		needs.Add(features.ProxyProtocol1Stream, backend.ProxyProtocol == 1)
		needs.Add(features.ProxyProtocol2Stream, backend.ProxyProtocol == 2)
		needs.Add(features.StreamBalance, backend.Balance != routing.RoundRobin)
		needs.Add(features.HealthCheckStream, backend.Check != nil)
		return needs
	}
	hashes := backend.Balance == routing.ConsistentHash
	needs.Add(features.HTTP2Backends, backend.HTTP2)
	needs.Add(features.ProxyProtocolToHTTP, backend.ProxyProtocol != 0)
	needs.Add(features.BackendTLS, backend.TLS != nil)
	needs.Add(features.LeastRequests, backend.Balance == routing.LeastRequests)
	needs.Add(features.HashClient, hashes && backend.HashBy.Source == routing.HashClient)
	needs.Add(features.HashRequest, hashes && backend.HashBy.Source != routing.HashClient)
	needs.Add(features.HealthCheckHTTP, backend.Check != nil)
	return append(needs, backendTLSNeeds(backend.TLS)...)
}

func backendTLSNeeds(settings *routing.BackendTLS) (needs features.Set) {
	if settings == nil {
		return nil
	}
	needs.Add(features.BackendCertificate, len(settings.Chain)+len(settings.Key) > 0)
	needs.Add(features.BackendHandshake, settings.NoSNI || settings.Depth != 0)
	needs.Add(features.BackendRoots, settings.PublicRoots && len(settings.CA) == 0)
	needs.Add(features.BackendCiphers, settings.MinVersion != 0 || settings.MaxVersion != 0 || len(settings.Suites) > 0)
	needs.Add(features.BackendNames, len(settings.DNSNames)+len(settings.URIs) > 0)
	return needs
}
