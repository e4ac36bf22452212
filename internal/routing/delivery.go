package routing

import (
	"cmp"
	"fmt"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing/features"
)

// This file has the settings of the filters with the role Delivery. They choose a request's backend, or control how
// the request is sent to it. Their position in a route's list of filters does not matter.
//
// A method named needs returns the features that a provider must have for the settings, and a method named references
// returns the backend, templates and regular expressions in the settings; see kinds.go.

// BodyLimit answers 413 to a request whose body is larger than Bytes. It applies to chunked bodies too.
type BodyLimit struct {
	Bytes int64 `json:"bytes"`
}

func (b *BodyLimit) String() string { return fmt.Sprintf("bodyLimit[%d]", b.Bytes) }

// BufferRequest reads a request body of up to Bytes into memory before the proxy contacts the backend.
// The backend then gets the request with a Content-Length. A larger body, or a gRPC stream, is forwarded as it arrives.
type BufferRequest struct {
	Bytes int64 `json:"bytes"`
}

func (b *BufferRequest) String() string { return "bufferRequest" }

// Throttle limits the speed of each response.
type Throttle struct {
	BytesPerSecond int64 `json:"bytesPerSecond"`
	// After is the number of bytes that are sent at full speed before the limit applies.
	After int64 `json:"after,omitempty"`
}

func (t *Throttle) String() string { return fmt.Sprintf("throttle[%d bytes/s]", t.BytesPerSecond) }

// Timeouts limit how long the proxy waits for a backend.
type Timeouts struct {
	// Connect limits the time to connect, including the TLS handshake.
	// Read limits the time without data from the backend. Send limits the time that a write to the backend may block.
	// All three apply to forwarded connections too, and zero means the proxy's default.
	Connect time.Duration `json:"connect,omitempty"`
	Read    time.Duration `json:"read,omitempty"`
	Send    time.Duration `json:"send,omitempty"`
	// Request is a deadline for the whole exchange, and Backend is a deadline for each attempt.
	// Both run until the response ends. When a deadline passes the client gets a 504, or the response is cut off if it
	// has begun. Nil means no deadline. Zero means no deadline, and also turns off the limit on time without data.
	Request *time.Duration `json:"request,omitempty"`
	Backend *time.Duration `json:"backend,omitempty"`
}

// HasDeadline reports whether Request or Backend is set.
func (t *Timeouts) HasDeadline() bool { return t.Request != nil || t.Backend != nil }

func (t *Timeouts) String() string {
	if t.HasDeadline() {
		return fmt.Sprintf("deadlines[request %v backend %v]", t.Request, t.Backend)
	}
	return fmt.Sprintf("timeouts[connect %s read %s send %s]", t.Connect, t.Read, t.Send)
}

// Retries says when a failed request is tried on another endpoint. It replaces the proxy's default rule.
type Retries struct {
	// Tries is the largest number of attempts, including the first. Zero means no limit.
	Tries uint32 `json:"tries,omitempty"`
	// Within is the time after which no further attempt may start. Zero means no limit.
	Within time.Duration `json:"within,omitempty"`
	// OnError retries after a failure to connect, a broken connection or a malformed response.
	OnError   bool  `json:"onError,omitempty"`
	OnTimeout bool  `json:"onTimeout,omitempty"`
	OnStatus  []int `json:"onStatus,omitempty"`
	// NonIdempotent also retries a POST, PATCH or LOCK request that a backend has already received.
	NonIdempotent bool `json:"nonIdempotent,omitempty"`
	// SameEndpoint allows an endpoint to be tried again once every endpoint has been tried.
	SameEndpoint bool `json:"sameEndpoint,omitempty"`
	// Backoff is the minimum wait before each retry.
	Backoff time.Duration `json:"backoff,omitempty"`
}

func (r *Retries) String() string { return fmt.Sprintf("retries[%d tries]", r.Tries) }

func (r *Retries) needs() (needs features.Set) {
	needs.Add(features.RetryOptions, r.SameEndpoint || r.Backoff != 0)
	return needs
}

// Affinity keeps a client on one endpoint by means of an HttpOnly cookie.
// The cookie does not reveal the endpoint's address, and every proxy maps it to the same endpoint.
type Affinity struct {
	Cookie   string        `json:"cookie"`
	Path     string        `json:"path,omitempty"`
	Domain   string        `json:"domain,omitempty"`
	SameSite string        `json:"sameSite,omitempty"`
	MaxAge   time.Duration `json:"maxAge,omitempty"`
	Expires  time.Duration `json:"expires,omitempty"`
	// Secure gives the cookie the Secure attribute even on plain HTTP.
	Secure bool `json:"secure,omitempty"`
	// ConditionalSameSite omits SameSite=None for the old browsers that mishandle it.
	ConditionalSameSite bool `json:"conditionalSameSite,omitempty"`
	// Persistent keeps every client on its endpoint when endpoints are added.
	// By default, a new endpoint takes over its share of clients.
	Persistent bool `json:"persistent,omitempty"`
	// ChangeOnFailure gives a client a new cookie when its endpoint fails, so that the client does not return to that endpoint.
	ChangeOnFailure bool `json:"changeOnFailure,omitempty"`
}

func (a *Affinity) String() string { return fmt.Sprintf("affinity[%q]", a.Cookie) }

// WithoutOptions returns a copy without the settings that need features.AffinityOptions.
// If only Expires is set, the copy has that lifetime in MaxAge too, which every browser prefers.
func (a *Affinity) WithoutOptions() Affinity {
	basic := *a
	basic.Persistent = false
	basic.ChangeOnFailure = false
	basic.ConditionalSameSite = false
	basic.MaxAge = cmp.Or(a.MaxAge, a.Expires)
	return basic
}

func (a *Affinity) needs() (needs features.Set) {
	needs.Add(features.AffinityOptions, *a != a.WithoutOptions())
	return needs
}

// HashBy sends all requests with the same Key to the same endpoint. If Subset is set, each key maps to a fixed group of
// that many endpoints, and a request may go to any endpoint of the group.
type HashBy struct {
	Key    Template `json:"key"`
	Subset uint32   `json:"subset,omitempty"`
}

func (h *HashBy) String() string { return fmt.Sprintf("hashBy[%q]", h.Key) }

func (h *HashBy) needs() (needs features.Set) {
	needs.Add(features.HashOptions, h.Subset != 0 || hasRareVariable(h.Key))
	return needs
}

func (h *HashBy) references() references { return references{templates: []Template{h.Key}} }

// Canary sends some requests to another backend, as long as that backend has endpoints. The header is checked first,
// then the cookie. If neither decides, the fraction Weight/Total of the requests goes to the canary.
type Canary struct {
	Backend string `json:"backend"`
	// Header and Cookie name a header and a cookie whose value "always" selects the canary, and "never" the route's own
	// backend. If HeaderValue or HeaderPattern is set, the header selects the canary by matching that instead.
	Header        string `json:"header,omitempty"`
	HeaderValue   string `json:"headerValue,omitempty"`
	HeaderPattern string `json:"headerPattern,omitempty"`
	Cookie        string `json:"cookie,omitempty"`
	Weight        uint32 `json:"weight,omitempty"`
	Total         uint32 `json:"total"`
	// Sticky keeps a client that has the route's Affinity cookie on the backend that issued the cookie.
	Sticky bool `json:"sticky,omitempty"`
	// Source is the canary Ingress.
	Source objectref.Ref `json:"source,omitzero"`
}

func (c *Canary) String() string {
	return fmt.Sprintf("canary[%s %d/%d]", c.Backend, c.Weight, c.Total)
}

func (c *Canary) needs() (needs features.Set) {
	// HeaderValue wins over HeaderPattern, so a pattern beside a value needs no feature.
	usesPattern := c.HeaderPattern != "" && c.HeaderValue == ""
	needs.Add(features.CanaryPatterns, usesPattern || !IsPlain(c.Header, "-"))
	return needs
}

func (c *Canary) references() references {
	return references{backend: c.Backend, patterns: []string{c.HeaderPattern}}
}

// Mirror sends a copy of each request to another backend, and never waits for the response.
// A copy is dropped if the proxy has no capacity for it. A route may have several mirrors.
type Mirror struct {
	// Backend is the mirror's key in Table.Backends.
	Backend string `json:"backend"`
	// Host is the copy's Host header, and Target is its path and query.
	Host   Template `json:"host"`
	Target Template `json:"target"`
	// Body, if true, copies the request's body too.
	Body bool `json:"body,omitempty"`
	// Caller is the namespace on whose behalf the proxy connects, if the backend is a DNS name; see Cluster.
	Caller string `json:"caller,omitempty"`
	// Unchanged, if true, gives the copy the same host, path and query that the route's backend gets.
	// Mirror.Host and Mirror.Target are then ignored.
	Unchanged bool `json:"unchanged,omitempty"`
	// Share is the fraction of requests to copy. Nil means all requests.
	Share *Fraction `json:"share,omitempty"`
}

func (m *Mirror) String() string { return "mirror[" + m.Backend + "]" }

func (m *Mirror) references() references {
	return references{backend: m.Backend, caller: m.Caller, templates: []Template{m.Host, m.Target}}
}

// Fraction is a share of requests. The denominator is above zero.
type Fraction struct {
	Numerator   uint32 `json:"numerator"`
	Denominator uint32 `json:"denominator"`
}

// ErrorPages replaces a response that has one of the Statuses with a page from another backend. That backend gets a GET
// request for /, with the client's headers and with X-Code, X-Format, X-Original-URI and X-Request-ID.
// If Backend is empty, the client gets the proxy's own error page.
type ErrorPages struct {
	Statuses []int  `json:"statuses"`
	Backend  string `json:"backend,omitempty"`
	// Headers are added to the request for the page. They tell the backend which route had the error.
	Headers []Header `json:"headers,omitempty"`
	// OwnOnly replaces only the errors that the proxy generates, and not responses from the route's backend.
	OwnOnly bool `json:"ownOnly,omitempty"`
}

func (e *ErrorPages) String() string { return fmt.Sprintf("errorPages%v", e.Statuses) }

func (e *ErrorPages) references() references { return references{backend: e.Backend} }

// Dialect adapts requests to old HTTP/1 backends.
type Dialect struct {
	// HTTP10 sends requests as HTTP/1.0. That version has no chunked encoding, so a body needs a known length.
	HTTP10 bool `json:"http10,omitempty"`
	// Connection, if set, is sent as the Connection header. It is "close" or "keep-alive".
	Connection string `json:"connection,omitempty"`
}

func (d *Dialect) String() string {
	return fmt.Sprintf("dialect[http1.0=%t connection=%q]", d.HTTP10, d.Connection)
}

// AccessLog turns the access log on or off for one route. It overrides Frontend.AccessLog.
type AccessLog struct {
	On bool `json:"on"`
}

func (a *AccessLog) String() string { return fmt.Sprintf("accessLog[%t]", a.On) }
