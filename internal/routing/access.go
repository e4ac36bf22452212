package routing

import (
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/base/secret"
)

// SolverPaths is where an ACME solver must be reached, over plain HTTP and with no login.
const SolverPaths = "/.well-known/acme-challenge/"

// DenyRanges refuses the clients within them, with a 403.
type DenyRanges struct {
	Deny []netip.Prefix `json:"deny"`
}

// Authentication admits a request that passes each of its parts, or with Any one of them.
type Authentication struct {
	Basic    *BasicAuth    `json:"basic,omitempty"`
	External *ExternalAuth `json:"external,omitempty"`
	Any      bool          `json:"any,omitempty"`
	// Ranges, with Any, are clients that need no login.
	Ranges []netip.Prefix `json:"ranges,omitempty"`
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

// Ciphers narrows what the route's host takes with TLS 1.2.
type Ciphers struct {
	// Suites are IANA's numbers.
	Suites []uint16 `json:"suites"`
}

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
