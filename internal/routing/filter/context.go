package filter

import (
	"crypto/x509"
	"net/netip"
	"regexp"
	"sync"

	"github.com/berth-lb/berth/internal/routing/message"
)

// RequestContext is one request, together with what the filters need to know about its client and connection.
type RequestContext struct {
	Request *message.Request
	Client  netip.Addr
	// Secure is true if the client used TLS, either to this proxy or to a trusted proxy in front of it.
	Secure bool
	// IngressNginx is a copy of routing.Frontend.IngressNginx.
	// If it is set, patterns see the path with its slashes merged.
	IngressNginx bool
	// Port is the listener's port.
	Port string
	// ID is the request's ID. It is empty until something needs one.
	ID string
	// Connection is nil unless the connection to this proxy uses TLS.
	Connection *Connection
	// Subrequester sends requests to auth services. It is nil if the caller cannot send requests.
	Subrequester Subrequester
	State
}

// State is what the filters remember about one request, from Chain.Request until Finish.
type State struct {
	// urlSaved is true once originalHost, originalPath and originalQuery are set.
	urlSaved bool
	// These parts of the URL are as the client sent them, before any filter changed them.
	originalHost, originalPath, originalQuery string
	// savedHeader is a copy of the request's original header. It is nil unless a template needs it.
	savedHeader message.Header
	// pattern is the route's PathRegex. It is run only when a template first needs a capture.
	pattern *regexp.Regexp
	// captures has the groups that the route's pattern, or a Rewrite's pattern, has matched.
	captures []string
	// passed is true if every filter has run and none answered the request.
	passed bool
	// origin is the request's original Origin header, once originSaved is true.
	origin      string
	originSaved bool
	// authReply is the header of the external auth service's reply.
	authReply message.Header
	// inFlight has the concurrency limits that count this request. Finish releases them.
	inFlight []inFlightRequest
}

// Connection is what the filters know about a client's TLS connection.
// All requests on the connection share it, and they may run concurrently.
type Connection struct {
	// ServerName is the SNI that the client sent.
	ServerName string
	// CertificateRequested is true if the handshake asked the client for a certificate.
	CertificateRequested bool
	// Peer is the certificate chain that the client sent. It has not been verified.
	Peer []*x509.Certificate

	mu sync.Mutex
	// verifications caches the results of verifying Peer, by the verifier's id.
	verifications map[digest]*verification
}

// Subrequester sends a request with no body to one of the table's backends. The timeouts of the client's request apply.
type Subrequester interface {
	// Subrequest returns the status and the header of the reply, and discards its body. The filter may keep the result.
	// caller is the namespace on whose behalf the proxy connects to a DNS name; see routing.Cluster.
	Subrequest(backend, caller string, subrequest *message.Request) (message.Response, error)
}

// saveOriginal records the request's host, path and query before a filter changes them.
// Only the first call has an effect.
func (rc *RequestContext) saveOriginal() {
	if rc.urlSaved {
		return
	}
	rc.urlSaved = true
	rc.originalHost = rc.Request.Host
	rc.originalPath = rc.Request.Path
	rc.originalQuery = rc.Request.Query
}

// Passed reports whether every filter has run and let the request continue.
func (rc *RequestContext) Passed() bool { return rc.passed }

// Finish releases what the filters have reserved for the request, and clears their state.
// Call it for every request, however far the request got.
func (rc *RequestContext) Finish() {
	for _, counted := range rc.inFlight {
		counted.release()
	}
	rc.State = State{}
}
