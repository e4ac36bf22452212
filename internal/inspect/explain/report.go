package explain

import (
	"net/netip"
	"time"
)

// Report is what would become of a request.
type Report struct {
	Method string `json:"method"`
	URL    string `json:"url"`
	Host   string `json:"host"`
	// OK says that the request reaches a backend or a redirect, on every load balancer that listens for it.
	OK            bool       `json:"ok"`
	LoadBalancers []Balancer `json:"loadBalancers"`
	// Problem says why there is no load balancer.
	Problem string `json:"problem,omitempty"`
	// NearMisses are those that belong to none of the load balancers.
	NearMisses []Miss `json:"nearMisses"`
}

// Balancer is the request's way through one load balancer.
type Balancer struct {
	Claim string `json:"claim"`
	// Title names the claim or the Gateway for a reader.
	Title       string       `json:"-"`
	Provider    string       `json:"provider"`
	Addresses   []string     `json:"addresses"`
	Listener    *Listener    `json:"listener,omitempty"`
	Certificate *Certificate `json:"certificate,omitempty"`
	Rule        *Rule        `json:"rule,omitempty"`
	Filters     []Filter     `json:"filters"`
	Backends    []Backend    `json:"backends"`
	Answer      Answer       `json:"answer"`
	Faults      []Fault      `json:"faults"`
	NearMisses  []Miss       `json:"nearMisses"`
	// Hops is empty unless the way was probed.
	Hops []Hop `json:"hops"`
}

// Listener is where the connection arrives.
type Listener struct {
	Name          string `json:"name"`
	Protocol      string `json:"protocol"`
	Port          uint16 `json:"port"`
	ProxyProtocol bool   `json:"proxyProtocol,omitempty"`
	// Source is the Gateway or ListenerSet that has the listener, if one does, and Host its hostname.
	Source string `json:"source,omitempty"`
	Host   string `json:"host,omitempty"`
	// ClientCertificate says that the handshake fails without one.
	ClientCertificate bool `json:"clientCertificate,omitempty"`
}

// Certificate is the one that the handshake shows.
type Certificate struct {
	// Name is a Secret's, "issued", or "generated" for one that is made at the start.
	Name     string    `json:"name"`
	Default  bool      `json:"default"`
	Covers   bool      `json:"covers"`
	NotAfter time.Time `json:"notAfter,omitzero"`
}

// Rule is the route that wins.
type Rule struct {
	Match  string `json:"match"`
	Source string `json:"source"`
}

// Filter is one of the rule's, and what it does to this request.
type Filter struct {
	Filter string `json:"filter"`
	Effect string `json:"effect"`
}

// Backend is a port of a Service.
type Backend struct {
	Name      string     `json:"name"`
	Weight    uint32     `json:"weight"`
	External  string     `json:"external,omitempty"`
	Endpoints []Endpoint `json:"endpoints"`
}

// Endpoint is used if it is ready or a last resort.
type Endpoint struct {
	Address    string `json:"address"`
	Pod        string `json:"pod,omitempty"`
	Node       string `json:"node,omitempty"`
	Ready      bool   `json:"ready"`
	LastResort bool   `json:"lastResort,omitempty"`
}

// Outcome is the kind of an answer.
type Outcome string

// The outcomes.
const (
	Forwarded     Outcome = "Forwarded"
	PassedThrough Outcome = "PassedThrough"
	Redirected    Outcome = "Redirected"
	// Refused is an error status of the proxy's own.
	Refused Outcome = "Refused"
	// Closed is a connection that gets no HTTP answer.
	Closed Outcome = "Closed"
	// Answered is a success of the proxy's own, as for a CORS preflight.
	Answered Outcome = "Answered"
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
	// Provided is what must hold for this answer, and cannot be known beforehand: a login, a limit, or the backend that is drawn.
	Provided string `json:"provided,omitempty"`
}

// OK reports whether the request reaches a backend or a redirect.
func (a Answer) OK() bool {
	return a.Outcome != Refused && a.Outcome != Closed
}

// Fault is one of the translator's, or the claim's problem.
type Fault struct {
	Source  string `json:"source"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Miss is a rule that its author might have expected to win.
type Miss struct {
	Rule
	Reason string `json:"reason"`
	Why    string `json:"why"`
}

// Result is how a hop fared.
type Result string

// The results.
const (
	Passed   Result = "ok"
	Failed   Result = "failed"
	NotTried Result = "not tried"
)

// Hop is one step of a probe.
type Hop struct {
	Name     string `json:"name"`
	Result   Result `json:"result"`
	Evidence string `json:"evidence"`
	Remedy   string `json:"remedy,omitempty"`
}

// FirstFailure is nil if no hop failed.
func (b *Balancer) FirstFailure() *Hop {
	for i := range b.Hops {
		if b.Hops[i].Result == Failed {
			return &b.Hops[i]
		}
	}
	return nil
}

// UsedEndpoints are those that the proxy may send the request to.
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
