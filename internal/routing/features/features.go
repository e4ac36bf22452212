// Package features names what a route table can ask of a provider. Package capability says which provider has which.
package features

import "slices"

// Feature is something that a table can ask for. Its value is its name in messages and docs.
type Feature string

// UnknownFilter is what a filter of an unknown kind needs. No provider has it, and the docs do not list it.
const UnknownFilter Feature = "filter of that kind"

// The features. What all providers must have, such as matching, redirects and header changes, is not listed.
const (
	Passthrough          Feature = "TLS passthrough"
	ProxyProtocolIn      Feature = "PROXY protocol from clients"
	ProxyProtocolToHTTP  Feature = "PROXY protocol to HTTP backends"
	ProxyProtocol1Stream Feature = "PROXY protocol 1 to TCP backends"
	ProxyProtocol2Stream Feature = "PROXY protocol 2 to TCP backends"
	BackendTLS           Feature = "TLS to backends"
	ExternalName         Feature = "ExternalName backends"
	LeastRequests        Feature = "balancing by least requests"
	HashClient           Feature = "hashing by client address"
	HashRequest          Feature = "hashing by path, header or cookie"
	HealthCheckHTTP      Feature = "health checks of HTTP backends"
	HealthCheckStream    Feature = "health checks of TCP backends"
	StreamBalance        Feature = "a choice of balancing for TCP and UDP"
	LongPaths            Feature = "paths over 200 bytes"
	LongHeaders          Feature = "changes of headers with names over 46 bytes or values over 4,000"
	TCPListeners         Feature = "TCP listeners"
	UDPListeners         Feature = "UDP listeners"
	HTTP2Backends        Feature = "HTTP/2 or gRPC to backends"
	SourceRanges         Feature = "source ranges"
	ReplacePrefix        Feature = "prefix replacement"
	Weights              Feature = "weighted backends"
	IdleTimeouts         Feature = "idle timeouts"
	RedirectPort         Feature = "HTTPS redirects to a port other than 443"
	AnyText              Feature = "unusual characters in paths, rewrites and headers"
)

// A claim that asks for one of these, of a provider that lacks it, is refused.
const (
	TrustedProxies Feature = "trusted proxies"
	AccessLog      Feature = "access log"
	IngressNginx   Feature = "compatibility with ingress-nginx's defaults"
)

// A provider that lacks one of these comes near enough that nothing is closed.
const (
	RedirectKeepsGET    Feature = "308, not 301, to redirect a GET"
	LastResortOnFailure Feature = "last resorts when ready endpoints fail"
	RetryRefused        Feature = "another endpoint when one refuses a connection"
	ServesWhileAllFail  Feature = "serving while every endpoint fails its health check"
	DecodedPaths        Feature = "matching paths after decoding them"
	OneLabelWildcards   Feature = "wildcard hosts of exactly one label"
	AnyPortInHost       Feature = "matching hosts whatever port or final dot the Host header has"
	ForwardedHeaders    Feature = "replacing a client's own forwarded headers"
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

// All lists the features in the order of the docs.
func All() []Feature {
	return slices.Concat([]Feature{
		Passthrough, ProxyProtocolIn, ProxyProtocolToHTTP, ProxyProtocol1Stream, ProxyProtocol2Stream, BackendTLS, ExternalName,
		LeastRequests, HashClient, HashRequest, StreamBalance, HealthCheckHTTP, HealthCheckStream, LongPaths, LongHeaders,
		TCPListeners, UDPListeners, HTTP2Backends, SourceRanges, ReplacePrefix, Weights, IdleTimeouts, RedirectPort, AnyText,
		TrustedProxies, AccessLog, IngressNginx,
		RedirectKeepsGET, LastResortOnFailure, RetryRefused, ServesWhileAllFail, DecodedPaths, OneLabelWildcards, AnyPortInHost, ForwardedHeaders,
	}, OptIn())
}

// OptIn lists the features that a provider lacks unless it names them. A new feature belongs in one of these lists.
func OptIn() []Feature {
	return slices.Concat(decisive(), tuning(), gatewayDecisive(), gatewayTuning(), gatewayNear())
}

// Tunes says that a route is served without the feature, where it is lacked.
func (f Feature) Tunes() bool {
	return slices.Contains(tuning(), f) || slices.Contains(gatewayTuning(), f)
}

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

// Set collects the features that something needs.
type Set []Feature

// Add adds a feature if it is needed.
func (s *Set) Add(feature Feature, needed bool) {
	if needed {
		*s = append(*s, feature)
	}
}
