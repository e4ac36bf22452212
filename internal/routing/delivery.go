package routing

import (
	"cmp"
	"fmt"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing/features"
)

// These filters say how a request gets to a backend, and to which. Their place among a route's filters does not matter.

// BodyLimit answers 413 to a larger request body, stated or chunked.
type BodyLimit struct {
	Bytes int64 `json:"bytes"`
}

func (b *BodyLimit) String() string { return fmt.Sprintf("bodyLimit[%d]", b.Bytes) }

// BufferRequest reads a body of up to this size before a backend hears of the request, which then has a Content-Length.
// What does not fit, or is a gRPC stream, is sent as it comes.
type BufferRequest struct {
	Bytes int64 `json:"bytes"`
}

func (b *BufferRequest) String() string { return "bufferRequest" }

// Throttle slows each response down, after its first bytes.
type Throttle struct {
	BytesPerSecond int64 `json:"bytesPerSecond"`
	After          int64 `json:"after,omitempty"`
}

func (t *Throttle) String() string { return fmt.Sprintf("throttle[%d bytes/s]", t.BytesPerSecond) }

// Timeouts bound connecting with its TLS handshake, silence from the backend, and a stalled write to it. They hold for streams too. Zero is the proxy's own.
type Timeouts struct {
	Connect time.Duration `json:"connect,omitempty"`
	Read    time.Duration `json:"read,omitempty"`
	Send    time.Duration `json:"send,omitempty"`
	// Request and Backend are deadlines for a whole exchange and for each try of a backend, up to the end of the response.
	// Past one the answer is 504, or the response is cut. Nil leaves only the bound on silence, and zero lifts that too.
	Request *time.Duration `json:"request,omitempty"`
	Backend *time.Duration `json:"backend,omitempty"`
}

// HasDeadline says that Request or Backend is set.
func (t *Timeouts) HasDeadline() bool { return t.Request != nil || t.Backend != nil }

func (t *Timeouts) String() string {
	if t.HasDeadline() {
		return fmt.Sprintf("deadlines[request %v backend %v]", t.Request, t.Backend)
	}
	return fmt.Sprintf("timeouts[connect %s read %s send %s]", t.Connect, t.Read, t.Send)
}

// Retries take the place of the proxy's own rule for trying another endpoint.
type Retries struct {
	// Tries counts the first, and Within bounds when the last may start. Zero is no limit.
	Tries  uint32        `json:"tries,omitempty"`
	Within time.Duration `json:"within,omitempty"`
	// OnError covers a failure to connect, a cut connection and a malformed reply.
	OnError   bool  `json:"onError,omitempty"`
	OnTimeout bool  `json:"onTimeout,omitempty"`
	OnStatus  []int `json:"onStatus,omitempty"`
	// NonIdempotent also repeats a POST, PATCH or LOCK that a backend has had.
	NonIdempotent bool `json:"nonIdempotent,omitempty"`
	// SameEndpoint goes back to an endpoint that has been tried, once all have. Backoff is the least wait before each further try.
	SameEndpoint bool          `json:"sameEndpoint,omitempty"`
	Backoff      time.Duration `json:"backoff,omitempty"`
}

func (r *Retries) String() string { return fmt.Sprintf("retries[%d tries]", r.Tries) }

func (r *Retries) needs() (needs features.Set) {
	needs.Add(features.RetryOptions, r.SameEndpoint || r.Backoff != 0)
	return needs
}

// Affinity keeps a client on one endpoint with an HttpOnly cookie, which shows no address and means the same to every proxy.
type Affinity struct {
	Cookie   string        `json:"cookie"`
	Path     string        `json:"path,omitempty"`
	Domain   string        `json:"domain,omitempty"`
	SameSite string        `json:"sameSite,omitempty"`
	MaxAge   time.Duration `json:"maxAge,omitempty"`
	Expires  time.Duration `json:"expires,omitempty"`
	// Secure marks the cookie so over plain HTTP too.
	Secure bool `json:"secure,omitempty"`
	// ConditionalSameSite leaves SameSite=None out for the browsers that mistake it.
	ConditionalSameSite bool `json:"conditionalSameSite,omitempty"`
	// Persistent moves no client to an endpoint that is added. Otherwise a fair share moves.
	Persistent bool `json:"persistent,omitempty"`
	// ChangeOnFailure gives a client a new cookie when its endpoint fails, so that it does not go back.
	ChangeOnFailure bool `json:"changeOnFailure,omitempty"`
}

func (a *Affinity) String() string { return fmt.Sprintf("affinity[%q]", a.Cookie) }

// Plain has none of the options. Its lifetime is in MaxAge, which every browser prefers to Expires.
func (a *Affinity) Plain() Affinity {
	plain := *a
	plain.Persistent, plain.ChangeOnFailure, plain.ConditionalSameSite = false, false, false
	plain.MaxAge = cmp.Or(a.MaxAge, a.Expires)
	return plain
}

func (a *Affinity) needs() (needs features.Set) {
	needs.Add(features.AffinityOptions, *a != a.Plain())
	return needs
}

// HashBy sends the requests with one key to one endpoint, or to any of a fixed group of Subset.
type HashBy struct {
	Key    Template `json:"key"`
	Subset uint32   `json:"subset,omitempty"`
}

func (h *HashBy) String() string { return fmt.Sprintf("hashBy[%q]", h.Key) }

func (h *HashBy) needs() (needs features.Set) {
	needs.Add(features.HashOptions, h.Subset != 0 || hasRare(h.Key))
	return needs
}

func (h *HashBy) references() references { return references{templates: []Template{h.Key}} }

// Canary takes some requests to another backend, while that has endpoints. The header decides first, then the cookie, then the weight.
type Canary struct {
	Backend string `json:"backend"`
	// Header and Cookie say "always" or "never", unless HeaderValue or HeaderPattern says what takes the canary.
	Header        string `json:"header,omitempty"`
	HeaderValue   string `json:"headerValue,omitempty"`
	HeaderPattern string `json:"headerPattern,omitempty"`
	Cookie        string `json:"cookie,omitempty"`
	Weight        uint32 `json:"weight,omitempty"`
	Total         uint32 `json:"total"`
	// Sticky keeps a client with the route's Affinity cookie on the side that gave it.
	Sticky bool `json:"sticky,omitempty"`
	// Source is the object that asked for it.
	Source objectref.Ref `json:"source,omitzero"`
}

func (c *Canary) String() string {
	return fmt.Sprintf("canary[%s %d/%d]", c.Backend, c.Weight, c.Total)
}

func (c *Canary) needs() (needs features.Set) {
	needs.Add(features.CanaryPatterns, c.HeaderPattern != "" && c.HeaderValue == "" || !IsPlain(c.Header, "-"))
	return needs
}

func (c *Canary) references() references {
	return references{backend: c.Backend, patterns: []string{c.HeaderPattern}}
}

// Mirror sends a copy of each request, and never waits for it. A copy that there is no room for is dropped. A route may have several.
type Mirror struct {
	// Backend is an entry of Table.Backends. Host and Target are the copy's Host header, and its path and query.
	Backend string   `json:"backend"`
	Host    Template `json:"host"`
	Target  Template `json:"target"`
	Body    bool     `json:"body,omitempty"`
	// Caller is the namespace that sends the copy, if the backend is a DNS name; see ExternalName.
	Caller string `json:"caller,omitempty"`
	// Unchanged copies the request as its backend gets it, in place of Host and Target.
	Unchanged bool `json:"unchanged,omitempty"`
	// Share, if set, copies only some requests.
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

// ErrorPages has a backend answer in place of a response with one of the statuses. It gets a GET of / with X-Code, X-Format,
// X-Original-URI and X-Request-ID beside the client's headers. With no Backend the answer is the proxy's plain one.
type ErrorPages struct {
	Statuses []int  `json:"statuses"`
	Backend  string `json:"backend,omitempty"`
	// Headers say whose error it is.
	Headers []Header `json:"headers,omitempty"`
	// OwnOnly leaves the responses of the route's backend alone.
	OwnOnly bool `json:"ownOnly,omitempty"`
}

func (e *ErrorPages) String() string { return fmt.Sprintf("errorPages%v", e.Statuses) }

func (e *ErrorPages) references() references { return references{backend: e.Backend} }

// Dialect is for old HTTP/1 backends.
type Dialect struct {
	// HTTP10 sends HTTP/1.0, so a body needs a length.
	HTTP10 bool `json:"http10,omitempty"`
	// Connection is "close" or "keep-alive", to send as that header.
	Connection string `json:"connection,omitempty"`
}

func (d *Dialect) String() string {
	return fmt.Sprintf("dialect[http1.0=%t connection=%q]", d.HTTP10, d.Connection)
}

// AccessLog takes the place of the load balancer's own setting.
type AccessLog struct {
	On bool `json:"on"`
}

func (a *AccessLog) String() string { return fmt.Sprintf("accessLog[%t]", a.On) }
