// Package capability says what each provider can do, and closes what a table asks of one that cannot. It is pure.
package capability

import "slices"

// Feature is something that a table can ask for. Its value is its name in messages and docs.
type Feature string

// Provider is an engine and what it lacks.
type Provider struct {
	Name string
	// Remote says that it runs outside the cluster, so there are no proxies.
	Remote bool
	// PicksCertificatesByName says that it serves a certificate for every name in it, whichever hosts the table gives it.
	PicksCertificatesByName bool
	// Lacks gives the cause for each feature that it does not have.
	Lacks map[Feature]string
}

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

// Features lists them all, in the order of the docs.
func Features() []Feature {
	return slices.Concat([]Feature{
		Passthrough, ProxyProtocolIn, ProxyProtocolToHTTP, ProxyProtocol1Stream, ProxyProtocol2Stream, BackendTLS, ExternalName,
		LeastRequests, HashClient, HashRequest, StreamBalance, HealthCheckHTTP, HealthCheckStream, LongPaths, LongHeaders,
		TCPListeners, UDPListeners, HTTP2Backends, SourceRanges, ReplacePrefix, Weights, IdleTimeouts, RedirectPort, AnyText,
		TrustedProxies, AccessLog, IngressNginx,
		RedirectKeepsGET, LastResortOnFailure, RetryRefused, ServesWhileAllFail, DecodedPaths, OneLabelWildcards, AnyPortInHost, ForwardedHeaders,
	}, decisive(), tuning(), gatewayDecisive(), gatewayTuning(), gatewayNear())
}

// All lists the providers, the most capable first.
func All() []Provider { return []Provider{{Name: "builtin"}, nginx(), traefik(), f5(), gcp()} }

// Named finds a provider.
func Named(name string) (Provider, bool) {
	all := All()
	if i := slices.IndexFunc(all, func(each Provider) bool { return each.Name == name }); i >= 0 {
		return all[i], true
	}
	return Provider{}, false
}

// Has says whether the provider serves a feature.
func (p Provider) Has(feature Feature) bool {
	_, lacks := p.Lacks[feature]
	return !lacks
}

func (p Provider) firstLacked(needs []Feature) Feature {
	if i := slices.IndexFunc(needs, func(f Feature) bool { return !p.Has(f) }); i >= 0 {
		return needs[i]
	}
	return ""
}
