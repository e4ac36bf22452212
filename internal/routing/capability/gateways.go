package capability

import (
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// A Gateway's route or listener that needs one of these is closed without it.
const (
	Conditions       Feature = "matching by method, header or query"
	WholeRegexPaths  Feature = "regular expressions for whole paths"
	AddHeaders       Feature = "adding a value to a header"
	ReplacePath      Feature = "replacement of the whole path"
	RedirectPaths    Feature = "redirects to another path"
	RedirectToHTTP   Feature = "redirects to plain HTTP"
	SeeOther         Feature = "redirects with status 303"
	RedirectHeaders  Feature = "changes of a redirect's headers"
	BackendFilters   Feature = "filters for one backend"
	BackendNames     Feature = "subject alternative names for backends"
	ClientValidation Feature = "client certificates on a listener"
	TLSTermination   Feature = "ending TLS for a TLSRoute"
	StreamWeights    Feature = "weighted backends for TCP and UDP"
	UDPSourceRanges  Feature = "source ranges for UDP"
)

// A Gateway's route or listener is served without the one of these that its provider lacks.
const (
	CORSPolicies       Feature = "CORS filters"
	Deadlines          Feature = "request and backend timeouts"
	RetryOptions       Feature = "retries with backoff or on the same endpoint"
	CertificatesByPort Feature = "different certificates for one host on different ports"
)

// A provider that lacks one of these comes near enough that nothing is reported.
const (
	RedirectStatus Feature = "the same redirect status for every method"
	InvalidIs500   Feature = "500 for the share of an invalid backend"
	Misdirected    Feature = "421 for a request on another listener's connection"
)

func gatewayDecisive() []Feature {
	return []Feature{
		Conditions, WholeRegexPaths, AddHeaders, ReplacePath, RedirectPaths, RedirectToHTTP, SeeOther, RedirectHeaders,
		BackendFilters, BackendNames, ClientValidation, TLSTermination, StreamWeights, UDPSourceRanges,
	}
}

func gatewayTuning() []Feature {
	return []Feature{CORSPolicies, Deadlines, RetryOptions, CertificatesByPort}
}

func gatewayNear() []Feature { return []Feature{RedirectStatus, InvalidIs500, Misdirected} }

// gatewayNeeds lists what only a Gateway's route can ask for.
func gatewayNeeds(route routing.Route, table *routing.Table) []Feature {
	host := table.VirtualHosts[route.VirtualHost]
	asked := map[Feature]bool{
		Conditions:       route.When.Method != "" || len(route.When.Headers)+len(route.When.Query) > 0,
		WholeRegexPaths:  route.Path.Type == routing.PathWholeRegex,
		BackendFilters:   slices.ContainsFunc(route.Backends, func(share routing.WeightedBackend) bool { return len(share.Filters) > 0 }),
		ClientValidation: host.Clients != nil && !route.Shut(),
		TLSTermination:   host.Protocol == routing.TLS && !host.Passthrough,
		StreamWeights:    (host.Protocol == routing.TCP || host.Protocol == routing.UDP) && len(route.Backends) > 1,
	}
	ask := func(feature Feature, does bool) { asked[feature] = asked[feature] || does }
	var needs []Feature
	for _, f := range route.Filters {
		if f.SourceRanges != nil && route.Path.Type == routing.PathStream {
			needs = []Feature{SourceRanges}
		}
		ask(UDPSourceRanges, f.SourceRanges != nil && host.Protocol == routing.UDP)
		ask(AddHeaders, f.RequestHeaders != nil && len(f.RequestHeaders.Add) > 0 || f.ResponseHeaders != nil && len(f.ResponseHeaders.Add) > 0)
		ask(ReplacePath, f.ReplacePath != nil)
		if to := f.Relocate; to != nil {
			ask(RedirectPaths, to.Path != nil || to.Prefix != nil)
			ask(RedirectToHTTP, to.Scheme != "https")
			ask(SeeOther, to.Status == 303)
			ask(RedirectHeaders, slices.ContainsFunc(route.Filters, func(other routing.Filter) bool { return other.ResponseHeaders != nil }))
		}
	}
	return append(needed(asked), needs...)
}

// wayAround refuses a route by which a client could reach one of the guarded routes, which come from unguardable.
func (p Provider) wayAround(route routing.Route, guarded []routing.Route, backends map[string]routing.Backend) (refusal fault.Fault, found bool) {
	i := slices.IndexFunc(guarded, func(other routing.Route) bool {
		return other.VirtualHost == route.VirtualHost && leadsTo(route, other, backends)
	})
	if i < 0 {
		return fault.Fault{}, false
	}
	subject := describe(route) + ", by which a client could reach " + describe(guarded[i]) + ","
	return p.closed(route.Source, subject, p.firstLacked(guardNeeds(guarded[i]))), true
}
