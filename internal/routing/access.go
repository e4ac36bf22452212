package routing

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing/features"
)

// SolverPaths is where an ACME solver must be reached, over plain HTTP and with no login.
const SolverPaths = "/.well-known/acme-challenge/"

// SourceRanges refuses every client outside them.
type SourceRanges struct {
	Allow []netip.Prefix `json:"allow"`
}

func (s *SourceRanges) String() string { return fmt.Sprintf("allow%v", s.Allow) }

// ParseNetwork reads a CIDR that grants access or trust. It refuses one with
// host bits, such as 10.0.0.7/8, which could mean one address or the whole network.
func ParseNetwork(cidr string) (netip.Prefix, error) {
	network, err := netip.ParsePrefix(cidr)
	if err != nil || network.Addr().Is4In6() || network != network.Masked() {
		return netip.Prefix{}, fault.Errorf("not the CIDR of a network").WithRemedy("write one such as 10.20.0.0/24, or 10.20.0.7/32 for one address")
	}
	return network, nil
}

// DenyRanges refuses the clients within them, with a 403.
type DenyRanges struct {
	Deny []netip.Prefix `json:"deny"`
}

func (d *DenyRanges) String() string { return fmt.Sprintf("deny%v", d.Deny) }

// Authentication admits a request that passes each of its parts, or with Any one of them.
type Authentication struct {
	Basic    *BasicAuth    `json:"basic,omitempty"`
	External *ExternalAuth `json:"external,omitempty"`
	Any      bool          `json:"any,omitempty"`
	// Ranges, with Any, are clients that need no login.
	Ranges []netip.Prefix `json:"ranges,omitempty"`
}

// isKnown is false if the settings have a kind of login that needs does not cover, or have none.
func (a *Authentication) isKnown() bool {
	rest := *a
	rest.Basic, rest.External, rest.Any, rest.Ranges = nil, nil, false, nil
	return (a.Basic != nil || a.External != nil || a.Any) && reflect.ValueOf(&rest).Elem().IsZero()
}

// UnmarshalJSON gives the zero value, which closes the route, for settings of a later release. Ignoring one could admit a client.
func (a *Authentication) UnmarshalJSON(data []byte) error {
	type fields Authentication
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if decoder.Decode((*fields)(a)) != nil {
		*a = Authentication{}
	}
	return nil
}

func (a *Authentication) needs() (needs features.Set) {
	if a.Basic != nil {
		var bcrypt, rare bool
		for _, hash := range a.Basic.Users {
			begins := func(start string) bool { return bytes.HasPrefix(hash, []byte(start)) }
			isBcrypt := begins("$2a$") || begins("$2b$") || begins("$2y$")
			bcrypt = bcrypt || isBcrypt
			rare = rare || !isBcrypt && !begins("$apr1$") && !begins("{SHA}")
		}
		needs = features.Set{features.BasicAuth}
		needs.Add(features.Bcrypt, bcrypt)
		needs.Add(features.RareHashes, rare)
	}
	alone := (a.Basic == nil) != (a.External == nil) && len(a.Ranges) == 0
	needs.Add(features.ExternalAuth, a.External != nil)
	needs.Add(features.AnyAuth, a.Any && !alone)
	return needs
}

func (a *Authentication) references() references {
	service := a.External
	if service == nil {
		return references{}
	}
	templates := append(valuesOf(service.Headers), service.Host, service.Target, service.SignIn, service.CacheKey)
	return references{backend: service.Backend, caller: service.Caller, templates: templates}
}

func (a *Authentication) String() string {
	var parts []string
	if a.Any {
		parts = append(parts, fmt.Sprint("any of: ", a.Ranges))
	}
	if a.Basic != nil {
		parts = append(parts, "basic")
	}
	if a.External != nil {
		parts = append(parts, "external "+a.External.Backend)
	}
	return fmt.Sprint("authentication", parts)
}

// BasicAuth answers 401 to a request without a user's password.
type BasicAuth struct {
	Realm string `json:"realm,omitempty"`
	// Users has each user's hash, as in an htpasswd file.
	Users map[string]secret.Bytes `json:"users"`
}

// ExternalAuth asks a service first, with the request's headers and no body. A 2xx
// admits the request, a 401 or 403 is passed on, and anything else is a 500.
type ExternalAuth struct {
	// Backend is an entry of Table.Backends. Host and Target are the question's Host header, and its path and query.
	Backend string   `json:"backend"`
	Host    Template `json:"host"`
	Target  Template `json:"target"`
	// Caller is the namespace that asks, if the backend is a DNS name; see ExternalName.
	Caller string `json:"caller,omitempty"`
	// Method defaults to GET.
	Method string `json:"method,omitempty"`
	// Headers are set on the question, after X-Original-URL, X-Original-Method, X-Sent-From and X-Auth-Request-Redirect.
	Headers []TemplatedHeader `json:"headers,omitempty"`
	// Copy names the reply's headers that go to the backend. A client's own of those names never do.
	Copy []string `json:"copy,omitempty"`
	// SignIn turns a 401 into a 302 to there. The request's URL is added as ReturnParameter, unless that is empty.
	SignIn          Template `json:"signIn,omitempty"`
	ReturnParameter string   `json:"returnParameter,omitempty"`
	// AlwaysSetCookie passes the reply's cookies to the client even if the backend's status is not 2xx or 3xx.
	AlwaysSetCookie bool `json:"alwaysSetCookie,omitempty"`
	// CacheKey, if set, keeps replies for as long as CacheFor gives their status.
	CacheKey Template              `json:"cacheKey,omitempty"`
	CacheFor map[int]time.Duration `json:"cacheFor,omitempty"`
}

// ClientCertificate has the route's host ask for one in the handshake. A request that fails, or is
// not over TLS though one is required, gets a 400. One on a connection that was not asked gets a 421.
type ClientCertificate struct {
	// CA and CRL are PEM.
	CA  []byte `json:"ca"`
	CRL []byte `json:"crl,omitempty"`
	// Optional admits a client that shows none, and Unverified also one whose certificate no CA here has signed.
	Optional   bool `json:"optional,omitempty"`
	Unverified bool `json:"unverified,omitempty"`
	// Depth is the most intermediate certificates.
	Depth int `json:"depth"`
	// Subject is a regular expression that the subject's name must match, or the answer is 403.
	Subject string `json:"subject,omitempty"`
	// ErrorPage turns the 400 into a 302 to there.
	ErrorPage Template `json:"errorPage,omitempty"`
	// Pass sends the certificate in ssl-client-cert. ssl-client-verify, -subject-dn and -issuer-dn are always sent.
	Pass bool `json:"pass,omitempty"`
}

func (c *ClientCertificate) String() string {
	return fmt.Sprintf("clientCertificate[optional=%t]", c.Optional)
}

func (c *ClientCertificate) references() references {
	return references{templates: []Template{c.ErrorPage}, patterns: []string{c.Subject}}
}

// Ciphers narrows what the route's host takes with TLS 1.2.
type Ciphers struct {
	// Suites are IANA's numbers.
	Suites []uint16 `json:"suites"`
}

func (c *Ciphers) String() string { return fmt.Sprintf("ciphers%x", c.Suites) }

// RateLimit answers 503 to a client address that asks too much of one proxy. Zero is no limit.
type RateLimit struct {
	// Zone names the counters. Routes of one zone share them, and they outlive a table.
	Zone      string `json:"zone"`
	PerSecond uint32 `json:"perSecond,omitempty"`
	PerMinute uint32 `json:"perMinute,omitempty"`
	// Burst times a rate is how many may come at once.
	Burst uint32 `json:"burst,omitempty"`
	// Concurrent is the most requests under way.
	Concurrent uint32         `json:"concurrent,omitempty"`
	Exempt     []netip.Prefix `json:"exempt,omitempty"`
}

func (r *RateLimit) String() string {
	return fmt.Sprintf("rateLimit[%d/s %d/min %d at once]", r.PerSecond, r.PerMinute, r.Concurrent)
}
