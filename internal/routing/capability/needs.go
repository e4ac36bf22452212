package capability

import (
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// This file works out the needs of a route, listener or backend: the features that a provider must have to serve it.
// Each call of Add lists a feature if the condition after it is true. restrict.go and merge.go compare the needs with
// what the provider lacks.

// Check returns an error if a route needs a feature that the provider lacks.
// Restrict has normally closed such a route already.
// The nginx and Traefik renderers call Check as a second line of defence.
func (p Provider) Check(route routing.Route, table *routing.Table) error {
	needs := slices.Concat(pathNeeds(route), gatewayNeeds(route, table), filterNeeds(route))
	for _, backend := range route.Backends {
		needs = append(needs, backendTLSNeeds(table.Backends[backend.Name].TLS)...)
	}
	if missing := p.firstMissing(needs); missing != "" {
		return p.Explain(missing)
	}
	return nil
}

// routeNeeds returns the features that a route needs, including those of its filters and backends.
// The order matters, because a fault names only the first missing feature.
func routeNeeds(route routing.Route, table *routing.Table) []features.Feature {
	isStream := route.Path.Type == routing.PathPassthrough || route.Path.Type == routing.PathStream
	needs := slices.Concat(gatewayNeeds(route, table), pathNeeds(route))
	needs.Add(features.Passthrough, isStream)
	needs.Add(features.LongPaths, len(route.Path.Value) > routing.LongPath)
	needs.Add(features.Weights, len(route.Backends) > 1)
	needs.Add(features.IdleTimeouts, route.IdleTimeout != 0)
	needs = append(needs, filterNeeds(route)...)
	for _, filter := range route.Filters {
		if name := filter.Backend(); name != "" {
			needs = append(needs, backendNeeds(table.Backends[name], false)...)
		}
	}
	for _, backend := range route.Backends {
		needs = append(needs, backendNeeds(table.Backends[backend.Name], isStream)...)
	}
	return needs
}

func filterNeeds(route routing.Route) (needs features.Set) {
	for _, filter := range route.Filters {
		needs = append(needs, filter.Needs()...)
	}
	return needs
}

// gatewayNeeds returns the features that a route needs, among the features that only a Gateway route can need.
func gatewayNeeds(route routing.Route, table *routing.Table) (needs features.Set) {
	virtualHost := table.VirtualHosts[route.VirtualHost]
	var redirects, changesResponse, hasRanges bool
	for _, f := range route.Filters {
		redirects = redirects || f.Redirect != nil
		changesResponse = changesResponse || f.ResponseHeaders != nil
		hasRanges = hasRanges || f.SourceRanges != nil
	}
	hasBackendFilters := slices.ContainsFunc(route.Backends, func(b routing.WeightedBackend) bool { return len(b.Filters) > 0 })
	needs.Add(features.Conditions, route.When.Method != "" || len(route.When.Headers)+len(route.When.Query) > 0)
	needs.Add(features.WholeRegexPaths, route.Path.Type == routing.PathWholeRegex)
	needs.Add(features.RedirectHeaders, route.VirtualHost != "" && redirects && changesResponse)
	needs.Add(features.BackendFilters, hasBackendFilters)
	needs.Add(features.ClientValidation, virtualHost.Clients != nil && !route.IsClosed())
	needs.Add(features.TLSTermination, virtualHost.Protocol == routing.TLS && !virtualHost.Passthrough)
	needs.Add(features.StreamWeights,
		(virtualHost.Protocol == routing.TCP || virtualHost.Protocol == routing.UDP) && len(route.Backends) > 1)
	needs.Add(features.UDPSourceRanges, hasRanges && virtualHost.Protocol == routing.UDP)
	return needs
}

// IsPattern reports whether a path is a string prefix or a regular expression.
// These two types of path come from ingress-nginx's annotations, and this package calls them patterns.
func IsPattern(path routing.PathMatch) bool {
	return path.Type == routing.PathBegins || path.Type == routing.PathRegex
}

// pathNeeds returns the features that a route needs if its path is a pattern.
func pathNeeds(route routing.Route) (needs features.Set) {
	regex := route.Path.Type == routing.PathRegex
	needs.Add(features.BeginsPaths, route.Path.Type == routing.PathBegins)
	needs.Add(features.RegexPaths, regex)
	needs.Add(features.WidePatterns, IsPattern(route.Path) && (route.Host == "" || strings.HasPrefix(route.Host, "*")))
	needs.Add(features.IntricatePatterns, regex && routing.IsIntricate(route.Path.Value))
	return needs
}

// listenerNeeds returns the features that a TCP or UDP listener and its backend need. Other listeners need none.
func listenerNeeds(listener routing.Listener, backend routing.Backend) []features.Feature {
	switch listener.Protocol {
	case routing.UDP:
		// No provider applies these two settings to UDP, so they need no feature.
		backend.ProxyProtocol = 0
		backend.Check = nil
		return append([]features.Feature{features.UDPListeners}, backendNeeds(backend, true)...)
	case routing.TCP:
		return append([]features.Feature{features.TCPListeners}, backendNeeds(backend, true)...)
	default:
		return nil
	}
}

// backendNeeds returns the features that a backend needs.
// isStream is true if the backend gets whole connections or datagrams, and false if it gets HTTP requests.
func backendNeeds(backend routing.Backend, isStream bool) (needs features.Set) {
	needs.Add(features.ExternalName, backend.External != nil)
	if isStream {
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
