package explain

import (
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/operator/routehealth"
)

// Report says what would happen to a request. It is the output of `berth explain`, and is printed as text or as JSON.
type Report struct {
	Method string `json:"method"`
	URL    string `json:"url"`
	Host   string `json:"host"`
	// OK is true if some load balancer listens on the request's port, and the request succeeds on each one that does.
	OK            bool       `json:"ok"`
	LoadBalancers []Balancer `json:"loadBalancers"`
	// Problem says why no load balancer gets the request. It is empty if one does.
	Problem string `json:"problem,omitempty"`
	// TrafficUnread says why the proxies' reports could not be read. It is empty if they were read.
	TrafficUnread string `json:"trafficUnread,omitempty"`
	// NearMisses has only the near misses that are on none of the listed load balancers.
	NearMisses []NearMiss `json:"nearMisses"`
}

// Balancer is the request's path through one load balancer.
type Balancer struct {
	// Claim is NAMESPACE/NAME, or gateway/NAMESPACE/NAME for a Gateway's own load balancer.
	Claim string `json:"claim"`
	// Title names the claim or the Gateway in text output.
	Title       string       `json:"-"`
	Provider    string       `json:"provider"`
	Addresses   []string     `json:"addresses"`
	Listener    *Listener    `json:"listener,omitempty"`
	Certificate *Certificate `json:"certificate,omitempty"`
	Rule        *Rule        `json:"rule,omitempty"`
	Filters     []Filter     `json:"filters"`
	Backends    []Backend    `json:"backends"`
	Answer      Answer       `json:"answer"`
	// Health says whether requests like this one really get the answer. It is down if the answer itself is an error.
	Health routehealth.Health `json:"health"`
	// Cause says why requests do not get the answer. It is nil if they do, or if the answer itself says why they fail.
	Cause *Fault `json:"cause,omitempty"`
	// Traffic is that of the whole rule. It is nil if the requests are not counted, or the counts could not be read.
	Traffic    *routehealth.Traffic `json:"traffic,omitempty"`
	Faults     []Fault              `json:"faults"`
	NearMisses []NearMiss           `json:"nearMisses"`
	// Hops is empty unless the path was probed.
	Hops []Hop `json:"hops"`
}

// Listener is the listener at which the connection arrives.
type Listener struct {
	Name          string `json:"name"`
	Protocol      string `json:"protocol"`
	Port          uint16 `json:"port"`
	ProxyProtocol bool   `json:"proxyProtocol,omitempty"`
	// Source is the Gateway or ListenerSet that defines the listener, and Host is its hostname. Both are empty for a claim's listener.
	Source string `json:"source,omitempty"`
	Host   string `json:"host,omitempty"`
	// ClientCertificate is true if the TLS handshake fails unless the client shows a certificate.
	ClientCertificate bool `json:"clientCertificate,omitempty"`
}

// Certificate is the certificate that the proxy shows in the TLS handshake.
type Certificate struct {
	// Name is the name of a Secret, or "issued" if the operator issued the certificate, or "generated" if the proxy makes it at startup.
	Name string `json:"name"`
	// Default is true for the load balancer's default certificate.
	Default bool `json:"default"`
	// Covers is true if the certificate is valid for the URL's host.
	Covers   bool      `json:"covers"`
	NotAfter time.Time `json:"notAfter,omitzero"`
}

// Rule describes a route: what it matches, and the object that it came from.
type Rule struct {
	Match  string `json:"match"`
	Source string `json:"source"`
}

// Filter is a filter of the winning rule, with its effect on this request.
type Filter struct {
	Filter string `json:"filter"`
	Effect string `json:"effect"`
}

// Backend is a backend that the request may go to.
type Backend struct {
	Name      string     `json:"name"`
	Weight    uint32     `json:"weight"`
	External  string     `json:"external,omitempty"`
	Endpoints []Endpoint `json:"endpoints"`
}

// Endpoint is an endpoint of a backend. The proxy uses it only if it is ready or is a last resort. A last resort is
// terminating or on an unreachable node, and gets traffic only if no other endpoint can.
type Endpoint struct {
	Address    string `json:"address"`
	Pod        string `json:"pod,omitempty"`
	Node       string `json:"node,omitempty"`
	Ready      bool   `json:"ready"`
	LastResort bool   `json:"lastResort,omitempty"`
	// Cause says why the proxies cannot use the endpoint, though it is ready.
	Cause string `json:"cause,omitempty"`
}

// Outcome is the kind of an answer.
type Outcome string

const (
	// Forwarded means that the proxy sends the request to a backend.
	Forwarded Outcome = "Forwarded"
	// PassedThrough means that the proxy forwards the connection without reading HTTP.
	PassedThrough Outcome = "PassedThrough"
	// Redirected means that the proxy itself answers with a redirect.
	Redirected Outcome = "Redirected"
	// Refused means that the proxy itself answers with an error status.
	Refused Outcome = "Refused"
	// Closed means that the connection ends with no HTTP response.
	Closed Outcome = "Closed"
	// Answered means that the proxy itself answers with a success, as it does for a CORS preflight.
	Answered Outcome = "Answered"
	// Hidden means that the request goes to a route that the user may not see.
	Hidden Outcome = "Hidden"
)

// Answer is what the client should expect.
type Answer struct {
	Outcome Outcome `json:"outcome"`
	// Status is zero unless the proxy answers itself.
	Status   int    `json:"status,omitempty"`
	Location string `json:"location,omitempty"`
	// Target is the path and query that the backend gets.
	Target  string `json:"target,omitempty"`
	Summary string `json:"summary"`
	// Provided is the answer's proviso: what must hold for the client to get this answer, but cannot be predicted.
	// Examples are a login, a rate limit, and the random choice among weighted backends. It is empty if the answer is
	// certain.
	Provided string `json:"provided,omitempty"`
}

// OK reports whether the request succeeds, which means that it reaches a backend or the proxy answers with no error.
func (a Answer) OK() bool {
	return a.Outcome != Refused && a.Outcome != Closed && a.Outcome != Hidden
}

// Fault is a fault that may affect the request. Source is the object that has the fault.
type Fault struct {
	Source  string `json:"source"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// NearMiss is a rule that its author might have expected to get the request.
// Reason is a CamelCase name for the cause, and Why explains it in words.
type NearMiss struct {
	Rule
	Reason string `json:"reason"`
	Why    string `json:"why"`
}

// Result is the result of probing one hop.
type Result string

// These are the results that a hop can have.
const (
	Passed   Result = "ok"
	Failed   Result = "failed"
	NotTried Result = "not tried"
)

// Hop is one step of the request's path, as package hops has probed it.
type Hop struct {
	Name     string `json:"name"`
	Result   Result `json:"result"`
	Evidence string `json:"evidence"`
	Remedy   string `json:"remedy,omitempty"`
}

// FirstFailure returns the first hop that failed, or nil if none did.
func (b *Balancer) FirstFailure() *Hop {
	for i := range b.Hops {
		if b.Hops[i].Result == Failed {
			return &b.Hops[i]
		}
	}
	return nil
}

// UsedEndpoints lists the endpoints that the proxy may send the request to.
// An endpoint that is not in the route table has no port in its address, so it is skipped.
func (b *Balancer) UsedEndpoints() []netip.AddrPort {
	var used []netip.AddrPort
	for _, backend := range b.Backends {
		for _, endpoint := range backend.Endpoints {
			if address, err := netip.ParseAddrPort(endpoint.Address); err == nil {
				used = append(used, address)
			}
		}
	}
	return used
}
