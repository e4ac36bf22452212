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

// This file has the settings of the filters that decide which clients may use a route. Package filter applies
// them. A method named needs returns the features that a provider must have for the settings, and a method named
// references returns the backend, templates and regular expressions in the settings; see kinds.go.

// SolverPaths is the path prefix of ACME HTTP-01 challenges.
// A CA must be able to fetch these paths over plain HTTP and without a login.
const SolverPaths = "/.well-known/acme-challenge/"

// SourceRanges answers 403 to every client whose address is outside the allowed ranges.
type SourceRanges struct {
	Allow []netip.Prefix `json:"allow"`
}

func (s *SourceRanges) String() string { return fmt.Sprintf("allow%v", s.Allow) }

// ParseNetwork parses a CIDR that grants access or trust. It refuses a CIDR with host bits, such as 10.0.0.7/8, because
// the author could mean either one address or the whole network. The error is worded to follow `"VALUE" is `.
func ParseNetwork(cidr string) (netip.Prefix, error) {
	network, err := netip.ParsePrefix(cidr)
	if err != nil || network.Addr().Is4In6() || network != network.Masked() {
		return netip.Prefix{}, fault.Errorf("not the CIDR of a network").
			WithRemedy("write one such as 10.20.0.0/24, or 10.20.0.7/32 for one address")
	}
	return network, nil
}

// DenyRanges answers 403 to every client whose address is inside one of the ranges.
type DenyRanges struct {
	Deny []netip.Prefix `json:"deny"`
}

func (d *DenyRanges) String() string { return fmt.Sprintf("deny%v", d.Deny) }

// Authentication requires a login by basic auth, external auth or both.
// By default a request must pass every check that is set.
type Authentication struct {
	Basic    *BasicAuth    `json:"basic,omitempty"`
	External *ExternalAuth `json:"external,omitempty"`
	// Any, if true, admits a request that passes at least one check.
	Any bool `json:"any,omitempty"`
	// Ranges are the clients that need no login. They apply only if Any is set.
	Ranges []netip.Prefix `json:"ranges,omitempty"`
}

// isKnown reports whether at least one of Basic, External and Any is set, and no field that this method does not list.
// Otherwise the filter counts as unknown and closes its route. So a field that is added to Authentication cannot be
// ignored by mistake: it must be handled here and in the method needs.
func (a *Authentication) isKnown() bool {
	unlisted := *a
	unlisted.Basic = nil
	unlisted.External = nil
	unlisted.Any = false
	unlisted.Ranges = nil
	isSet := a.Basic != nil || a.External != nil || a.Any
	return isSet && reflect.ValueOf(&unlisted).Elem().IsZero()
}

// UnmarshalJSON decodes the settings strictly. If the JSON has an unknown field, as it may from a later release, the
// result is the zero value, which closes the route. Ignoring the field could admit a client that should be refused.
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
		var hasBcrypt, hasRareHash bool
		for _, hash := range a.Basic.Users {
			hasPrefix := func(prefix string) bool { return bytes.HasPrefix(hash, []byte(prefix)) }
			switch {
			// The prefix of a hash names its scheme. These three are bcrypt.
			case hasPrefix("$2a$"), hasPrefix("$2b$"), hasPrefix("$2y$"):
				hasBcrypt = true
			case !hasPrefix("$apr1$") && !hasPrefix("{SHA}"):
				hasRareHash = true
			}
		}
		needs = features.Set{features.BasicAuth}
		needs.Add(features.Bcrypt, hasBcrypt)
		needs.Add(features.RareHashes, hasRareHash)
	}
	// With a single check, "any" and "all" mean the same.
	hasOneCheck := (a.Basic == nil) != (a.External == nil) && len(a.Ranges) == 0
	needs.Add(features.ExternalAuth, a.External != nil)
	needs.Add(features.AnyAuth, a.Any && !hasOneCheck)
	return needs
}

func (a *Authentication) references() references {
	service := a.External
	if service == nil {
		return references{}
	}
	templates := append(headerValues(service.Headers), service.Host, service.Target, service.SignIn, service.CacheKey)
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

// BasicAuth answers 401 to a request that lacks a valid user name and password.
type BasicAuth struct {
	Realm string `json:"realm,omitempty"`
	// Users maps each user name to a password hash in htpasswd format.
	Users map[string]secret.Bytes `json:"users"`
}

// ExternalAuth sends a subrequest to an auth service before it lets a request through.
// The subrequest has the request's headers and no body. A 2xx reply admits the request.
// A 401 or 403 is passed to the client, and any other reply becomes a 500.
type ExternalAuth struct {
	// Backend is the auth service's key in Table.Backends.
	Backend string `json:"backend"`
	// Host is the subrequest's Host header, and Target is its path and query.
	Host   Template `json:"host"`
	Target Template `json:"target"`
	// Caller is the namespace on whose behalf the proxy connects, if the backend is a DNS name. The name may lead only
	// to those endpoints inside the cluster that Table.Cluster grants to this namespace.
	Caller string `json:"caller,omitempty"`
	// Method defaults to GET.
	Method string `json:"method,omitempty"`
	// Headers are set on the subrequest. They can override X-Original-URL, X-Original-Method, X-Sent-From and
	// X-Auth-Request-Redirect, which the proxy sets first.
	Headers []TemplatedHeader `json:"headers,omitempty"`
	// Copy names the headers of the auth service's reply that are copied to the request.
	// The client's own headers with these names are always removed.
	Copy []string `json:"copy,omitempty"`
	// SignIn is the URL of a login page. If it is set, a 401 becomes a 302 to that page.
	SignIn Template `json:"signIn,omitempty"`
	// ReturnParameter, if set, names the query parameter that passes the request's URL to the login page.
	ReturnParameter string `json:"returnParameter,omitempty"`
	// AlwaysSetCookie passes the auth service's cookies to the client whatever the response's status.
	// By default they are passed only with a 2xx or 3xx.
	AlwaysSetCookie bool `json:"alwaysSetCookie,omitempty"`
	// CacheKey, if set, turns on caching. Requests with the same key share one reply of the auth service.
	CacheKey Template `json:"cacheKey,omitempty"`
	// CacheFor is how long a reply is cached, by its status.
	CacheFor map[int]time.Duration `json:"cacheFor,omitempty"`
}

// ClientCertificate makes the route's host request a client certificate in the TLS handshake, and verifies it for each request.
//
// A request gets a 400 if its certificate fails verification, or if it lacks a required certificate, as on plain HTTP.
// A request gets a 421 if its connection's handshake did not request a certificate, so that the client reconnects.
type ClientCertificate struct {
	// CA and CRL are PEM.
	CA  []byte `json:"ca"`
	CRL []byte `json:"crl,omitempty"`
	// Optional admits a client that sends no certificate.
	Optional bool `json:"optional,omitempty"`
	// Unverified admits a client that sends no certificate, and also a client whose certificate is not signed by CA.
	Unverified bool `json:"unverified,omitempty"`
	// Depth is the largest allowed number of intermediate certificates.
	Depth int `json:"depth"`
	// Subject is a regular expression that the certificate's subject must match. A mismatch gets a 403.
	Subject string `json:"subject,omitempty"`
	// ErrorPage is a URL. If it is set, the 400 becomes a 302 to that URL.
	ErrorPage Template `json:"errorPage,omitempty"`
	// Pass, if true, sends the certificate to the backend in the header ssl-client-cert.
	// The headers ssl-client-verify, ssl-client-subject-dn and ssl-client-issuer-dn are sent even if Pass is false.
	Pass bool `json:"pass,omitempty"`
}

func (c *ClientCertificate) String() string {
	return fmt.Sprintf("clientCertificate[optional=%t]", c.Optional)
}

func (c *ClientCertificate) references() references {
	return references{templates: []Template{c.ErrorPage}, patterns: []string{c.Subject}}
}

// Ciphers limits the cipher suites that the route's host accepts with TLS 1.2.
type Ciphers struct {
	// Suites are IANA's cipher suite numbers.
	Suites []uint16 `json:"suites"`
}

func (c *Ciphers) String() string { return fmt.Sprintf("ciphers%x", c.Suites) }

// RateLimit answers 503 to a client address that sends too many requests. Each proxy counts separately.
// A limit of zero means no limit.
type RateLimit struct {
	// Zone names the counters. Routes with the same zone share their counters, which are kept when the table changes.
	Zone      string `json:"zone"`
	PerSecond uint32 `json:"perSecond,omitempty"`
	PerMinute uint32 `json:"perMinute,omitempty"`
	// Burst is a multiplier. A client may send Burst times the rate at once.
	Burst uint32 `json:"burst,omitempty"`
	// Concurrent is the largest number of requests that one client may have in flight.
	Concurrent uint32 `json:"concurrent,omitempty"`
	// Exempt are the clients that are not limited.
	Exempt []netip.Prefix `json:"exempt,omitempty"`
}

func (r *RateLimit) String() string {
	return fmt.Sprintf("rateLimit[%d/s %d/min %d at once]", r.PerSecond, r.PerMinute, r.Concurrent)
}
