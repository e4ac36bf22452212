// Package features lists the things that a route table can ask for and that some provider lacks.
// The filters in package routing say which features they need, and package capability says which provider has which.
//
// A feature is essential if a provider that lacks it closes the route, and optional if the route is served without it.
// A feature is opt-in if every provider but the builtin one lacks it, unless package capability says otherwise.
package features

import "slices"

// Feature is something that a route table can ask of a provider.
//
// The value is a noun phrase that users read. It completes the message "provider nginx does not support ...", and it
// labels a row of the table in docs/reference/providers.md.
type Feature string

// UnknownFilter is the feature that a filter of an unknown kind needs. No provider has it, and the docs do not list it.
const UnknownFilter Feature = "unknown filters"

// If a provider lacks one of these features, a route or listener that needs it is closed.
// What every provider must support, such as matching by path, HTTPS redirects and header changes, is not a feature.
const (
	Passthrough          Feature = "TLS passthrough"
	ProxyProtocolIn      Feature = "PROXY protocol from clients"
	ProxyProtocolToHTTP  Feature = "PROXY protocol to HTTP backends"
	ProxyProtocol1Stream Feature = "PROXY protocol version 1 to TCP backends"
	ProxyProtocol2Stream Feature = "PROXY protocol version 2 to TCP backends"
	BackendTLS           Feature = "TLS to backends"
	ExternalName         Feature = "ExternalName backends"
	LeastRequests        Feature = "balancing by least requests"
	HashClient           Feature = "hashing by client address"
	HashRequest          Feature = "hashing by path, header or cookie"
	HealthCheckHTTP      Feature = "health checks of HTTP backends"
	HealthCheckStream    Feature = "health checks of TCP backends"
	StreamBalance        Feature = "balancing other than round robin for TCP and UDP"
	LongPaths            Feature = "paths over 200 bytes"
	LongHeaders          Feature = "header changes with a name over 46 bytes or a value over 4,000 bytes"
	TCPListeners         Feature = "TCP listeners"
	UDPListeners         Feature = "UDP listeners"
	HTTP2Backends        Feature = "HTTP/2 or gRPC to backends"
	SourceRanges         Feature = "source ranges"
	ReplacePrefix        Feature = "prefix replacement"
	Weights              Feature = "weighted backends"
	IdleTimeouts         Feature = "idle timeouts"
	RedirectPort         Feature = "HTTPS redirects to a port other than 443"
	UnusualCharacters    Feature = "unusual characters in paths, rewrites and headers"
)

// These features are settings of a claim. If the provider lacks one that the claim asks for, the claim is stalled.
const (
	TrustedProxies Feature = "trusted proxies"
	AccessLog      Feature = "access logs"
	IngressNginx   Feature = "compatibility with ingress-nginx's defaults"
)

// These features are details of behaviour. A provider that lacks one behaves similarly enough that nothing is closed.
const (
	RedirectKeepsGET    Feature = "redirecting a GET to HTTPS with 308 rather than 301"
	LastResortOnFailure Feature = "trying last-resort endpoints when the ready ones fail"
	RetryRefused        Feature = "trying another endpoint when one refuses a connection"
	ServesWhileAllFail  Feature = "serving while every endpoint fails its health check"
	DecodedPaths        Feature = "matching paths after decoding them"
	OneLabelWildcards   Feature = "wildcard hosts that match exactly one label"
	AnyPortInHost       Feature = "ignoring the port and a final dot in the Host header"
	ForwardedHeaders    Feature = "replacing the forwarded headers that a client sends"
)

// These features come from ingress-nginx's annotations. If the provider lacks one, a route that needs it is closed.
const (
	BeginsPaths        Feature = "paths that match as a string prefix"
	RegexPaths         Feature = "regular expressions as paths"
	WidePatterns       Feature = "string prefixes or regular expressions in a rule with a wildcard host or no host"
	IntricatePatterns  Feature = "intricate regular expressions"
	Rewrite            Feature = "path rewrites"
	RewriteVariables   Feature = "rewrites with a query, variables or unusual characters"
	Redirect           Feature = "redirects to a URL"
	RequestTemplates   Feature = "request headers with variables or conditions"
	RareVariables      Feature = "rare variables in redirects and headers"
	DenyRanges         Feature = "denied source ranges"
	BasicAuth          Feature = "basic authentication"
	Bcrypt             Feature = "bcrypt password hashes"
	RareHashes         Feature = "password hashes other than apr1, SHA-1 and bcrypt"
	ExternalAuth       Feature = "external authentication"
	AnyAuth            Feature = "admitting a client that passes any one of several access rules"
	ClientCertificates Feature = "client certificates"
	BackendCertificate Feature = "presenting a client certificate to backends"
	BackendHandshake   Feature = "limiting the chain depth or omitting SNI for backends"
	BackendRoots       Feature = "verifying backends against public CAs"
	BackendCiphers     Feature = "choosing TLS versions and ciphers for backends"
)

// These features also come from ingress-nginx's annotations. If the provider lacks one, the route is served without it.
const (
	BodyLimit         Feature = "body size limits"
	Timeouts          Feature = "connect, read and send timeouts"
	CORS              Feature = "CORS"
	ResponseTemplates Feature = "response headers with variables or conditions"
	ResponseRewrite   Feature = "rewrites of the Location header and of cookies"
	ResponsePatterns  Feature = "response rewrites with a regular expression or a rare variable"
	HashOptions       Feature = "hashing to a subset of endpoints or by rare variables"
	AffinityOptions   Feature = "the affinity options persistent mode, change on failure and conditional SameSite"
	CanaryPatterns    Feature = "selecting a canary by a regular expression or an unusual header name"
	RedirectOptions   Feature = "HTTPS redirects that drop a final slash or exempt ACME challenges"
	Affinity          Feature = "cookie affinity"
	HashTemplate      Feature = "hashing by a custom key"
	Canary            Feature = "canaries"
	RateLimit         Feature = "rate limits"
	Retries           Feature = "retry rules"
	BufferRequest     Feature = "request buffering"
	Throttle          Feature = "response throttling"
	Mirror            Feature = "request mirroring"
	ErrorPages        Feature = "custom error pages"
	Dialect           Feature = "HTTP/1.0 or a fixed Connection header to backends"
	Ciphers           Feature = "choosing TLS ciphers for one host"
	RouteAccessLog    Feature = "turning the access log on or off for one route"
)

// These features come from Gateway API. If the provider lacks one, a route or listener that needs it is closed.
const (
	Conditions       Feature = "matching by method, header or query"
	WholeRegexPaths  Feature = "regular expressions for whole paths"
	AddHeaders       Feature = "adding a value to a header"
	ReplacePath      Feature = "replacement of the whole path"
	RedirectPaths    Feature = "redirects to another path"
	RedirectToHTTP   Feature = "redirects to plain HTTP"
	SeeOther         Feature = "redirects with status 303"
	RedirectHeaders  Feature = "changing the response headers of a redirect"
	BackendFilters   Feature = "filters on a single backend"
	BackendNames     Feature = "verifying backends by subject alternative names"
	ClientValidation Feature = "client certificates on a listener"
	TLSTermination   Feature = "terminating TLS for a TLSRoute"
	StreamWeights    Feature = "weighted backends for TCP and UDP"
	UDPSourceRanges  Feature = "source ranges for UDP"
)

// These features also come from Gateway API. If the provider lacks one, the route or listener is served without it.
const (
	CORSPolicies       Feature = "CORS filters"
	Deadlines          Feature = "request and backend timeouts"
	RetryOptions       Feature = "retries with backoff or on the same endpoint"
	CertificatesByPort Feature = "different certificates for one host on different ports"
)

// These features are details of Gateway API. A provider that lacks one behaves similarly enough that no fault is reported.
const (
	RedirectStatus Feature = "the same redirect status for every method"
	InvalidIs500   Feature = "status 500 for the requests that would go to an invalid backend"
	Misdirected    Feature = "status 421 for a request on a connection made for another listener"
)

// All returns every feature, in the order in which the docs list them.
func All() []Feature {
	return slices.Concat([]Feature{
		Passthrough, ProxyProtocolIn, ProxyProtocolToHTTP, ProxyProtocol1Stream, ProxyProtocol2Stream, BackendTLS, ExternalName,
		LeastRequests, HashClient, HashRequest, StreamBalance, HealthCheckHTTP, HealthCheckStream, LongPaths, LongHeaders,
		TCPListeners, UDPListeners, HTTP2Backends, SourceRanges, ReplacePrefix, Weights, IdleTimeouts, RedirectPort, UnusualCharacters,
		TrustedProxies, AccessLog, IngressNginx,
		RedirectKeepsGET, LastResortOnFailure, RetryRefused, ServesWhileAllFail,
		DecodedPaths, OneLabelWildcards, AnyPortInHost, ForwardedHeaders,
	}, OptIn())
}

// OptIn returns the features that only the builtin provider has, unless another provider declares them.
// Add a new feature to one of the five lists below, so that no provider can ignore it silently.
func OptIn() []Feature {
	return slices.Concat(essential(), optional(), gatewayEssential(), gatewayOptional(), gatewayApproximated())
}

// IsOptional reports whether a route is still served, without the feature, by a provider that lacks it.
func (f Feature) IsOptional() bool {
	return slices.Contains(optional(), f) || slices.Contains(gatewayOptional(), f)
}

// essential lists the annotations' features without which a route is closed.
func essential() []Feature {
	return []Feature{
		BeginsPaths, RegexPaths, WidePatterns, IntricatePatterns, Rewrite, RewriteVariables, Redirect, RequestTemplates, RareVariables,
		DenyRanges, BasicAuth, Bcrypt, RareHashes, ExternalAuth, AnyAuth, ClientCertificates,
		BackendCertificate, BackendHandshake, BackendRoots, BackendCiphers,
	}
}

// optional lists the annotations' features without which a route is still served.
func optional() []Feature {
	return []Feature{
		BodyLimit, Timeouts, CORS, ResponseTemplates, ResponseRewrite, ResponsePatterns, RedirectOptions,
		Affinity, AffinityOptions, HashTemplate, HashOptions, Canary, CanaryPatterns, RateLimit,
		Retries, BufferRequest, Throttle, Mirror, ErrorPages, Dialect, Ciphers, RouteAccessLog,
	}
}

// gatewayEssential lists Gateway API's features without which a route or listener is closed.
func gatewayEssential() []Feature {
	return []Feature{
		Conditions, WholeRegexPaths, AddHeaders, ReplacePath, RedirectPaths, RedirectToHTTP, SeeOther, RedirectHeaders,
		BackendFilters, BackendNames, ClientValidation, TLSTermination, StreamWeights, UDPSourceRanges,
	}
}

// gatewayOptional lists Gateway API's features without which a route or listener is still served.
func gatewayOptional() []Feature {
	return []Feature{CORSPolicies, Deadlines, RetryOptions, CertificatesByPort}
}

// gatewayApproximated lists Gateway API's features whose absence is not reported.
func gatewayApproximated() []Feature { return []Feature{RedirectStatus, InvalidIs500, Misdirected} }

// Set is the features that a route, filter or backend needs. It keeps their order, and may have duplicates.
type Set []Feature

// Add appends the feature if it is needed.
func (s *Set) Add(feature Feature, needed bool) {
	if needed {
		*s = append(*s, feature)
	}
}
