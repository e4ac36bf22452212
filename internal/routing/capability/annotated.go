package capability

import (
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// A route that needs one of these, which come of ingress-nginx's annotations, is closed without it.
const (
	BeginsPaths        Feature = "paths that match by their first bytes"
	RegexPaths         Feature = "regular expressions as paths"
	WidePatterns       Feature = "such paths on wildcard hosts or on every host"
	IntricatePatterns  Feature = "intricate regular expressions"
	Rewrite            Feature = "path rewrites"
	RewriteVariables   Feature = "rewrites with a query, variables or unusual characters"
	Redirect           Feature = "redirects to a URL"
	RequestTemplates   Feature = "request headers with variables or conditions"
	RareVariables      Feature = "rare variables in redirects and headers"
	DenyRanges         Feature = "denied ranges"
	BasicAuth          Feature = "basic authentication"
	Bcrypt             Feature = "bcrypt password hashes"
	RareHashes         Feature = "password hashes other than apr1, SHA-1 and bcrypt"
	ExternalAuth       Feature = "external authentication"
	AnyAuth            Feature = "admission by any one of several checks"
	ClientCertificates Feature = "client certificates"
	BackendCertificate Feature = "certificates to show to backends"
	BackendHandshake   Feature = "chain depth or hidden server name for backends"
	BackendRoots       Feature = "public CAs for backends"
	BackendCiphers     Feature = "TLS versions and ciphers for backends"
)

// These only tune delivery, so a route is served without the one that its provider lacks.
const (
	BodyLimit         Feature = "body size limits"
	Timeouts          Feature = "connect, read and send timeouts"
	CORS              Feature = "CORS"
	ResponseTemplates Feature = "response headers with variables or conditions"
	ResponseRewrite   Feature = "rewrites of Location and cookies"
	ResponsePatterns  Feature = "rewrites of responses by expression or rare variable"
	HashOptions       Feature = "hashing to subsets or by rare variables"
	AffinityOptions   Feature = "affinity that is persistent, fails over, or suits old browsers"
	CanaryPatterns    Feature = "canaries by expression or unusual header"
	RedirectOptions   Feature = "HTTPS redirects that drop a slash or spare ACME"
	Affinity          Feature = "cookie affinity"
	HashTemplate      Feature = "hashing by a route's own key"
	Canary            Feature = "canaries"
	RateLimit         Feature = "rate limits"
	Retries           Feature = "retry rules"
	BufferRequest     Feature = "request buffering"
	Throttle          Feature = "response throttling"
	Mirror            Feature = "mirroring"
	ErrorPages        Feature = "custom error pages"
	Dialect           Feature = "HTTP/1.0 or a fixed Connection header to backends"
	Ciphers           Feature = "ciphers by host"
	RouteAccessLog    Feature = "access log by route"
)

const unbuilt = "Berth does not program it"

func decisive() []Feature {
	return []Feature{
		BeginsPaths, RegexPaths, WidePatterns, IntricatePatterns, Rewrite, RewriteVariables, Redirect, RequestTemplates, RareVariables,
		DenyRanges, BasicAuth, Bcrypt, RareHashes, ExternalAuth, AnyAuth, ClientCertificates, BackendCertificate, BackendHandshake, BackendRoots, BackendCiphers,
	}
}

func tuning() []Feature {
	return []Feature{
		BodyLimit, Timeouts, CORS, ResponseTemplates, ResponseRewrite, ResponsePatterns, RedirectOptions, Affinity, AffinityOptions, HashTemplate, HashOptions, Canary, CanaryPatterns, RateLimit,
		Retries, BufferRequest, Throttle, Mirror, ErrorPages, Dialect, Ciphers, RouteAccessLog,
	}
}

// Tunes says that a route is served without the feature, where it is lacked.
func (f Feature) Tunes() bool {
	return slices.Contains(tuning(), f) || slices.Contains(gatewayTuning(), f)
}

// taking has a provider lack every feature of the annotations and of Gateways but these, so that a new one is never ignored.
func (p Provider) taking(taken ...Feature) Provider {
	for _, feature := range slices.Concat(decisive(), tuning(), gatewayDecisive(), gatewayTuning(), gatewayNear(), []Feature{IngressNginx}) {
		if p.Has(feature) && !slices.Contains(taken, feature) {
			p.Lacks[feature] = unbuilt
		}
	}
	return p
}

// Check says why an engine must close a route that Restrict would not have let through as it is.
func (p Provider) Check(route routing.Route, table *routing.Table) error {
	needs := slices.Concat(pathNeeds(route), gatewayNeeds(route, table))
	for _, filter := range route.Filters {
		needs = append(needs, annotationNeeds(filter)...)
	}
	for _, share := range route.Backends {
		needs = append(needs, backendTLSNeeds(table.Backends[share.Name].TLS)...)
	}
	if lacked := p.firstLacked(needs); lacked != "" {
		return p.Explain(lacked)
	}
	return nil
}
