package filter

import (
	"crypto/x509"
	"net/netip"
	"regexp"
	"sync"

	"github.com/berth-lb/berth/internal/routing/message"
)

// Subject is a request and where it came from.
type Subject struct {
	Request *message.Request
	Client  netip.Addr
	// Secure means that the client used TLS, to this proxy or to a trusted one before it.
	Secure bool
	// IngressNginx is the frontend's. Patterns then see the path with its slashes merged.
	IngressNginx bool
	// Port is the listener's, and ID the request's, if it has one yet.
	Port, ID string
	// Connection is nil unless the client's connection to this proxy is TLS.
	Connection *Connection
	// Asker is nil where no request can be sent.
	Asker Asker
	// State is the filters' own, from Request until Finish.
	State
}

// State is what filters remember of one request.
type State struct {
	// begun says that host, path and query hold the request as it came. So does header, if a template needs it.
	begun             bool
	host, path, query string
	header            message.Header
	// pattern is the route's PathRegex, which is run only when a capture is wanted.
	pattern  *regexp.Regexp
	captures []string
	// passed says that no filter answered.
	passed    bool
	origin    string
	sawOrigin bool
	authReply message.Header
	held      []hold
}

// Connection is shared by the requests of one TLS connection, which may be concurrent.
type Connection struct {
	// ServerName is the handshake's. Asked says that the client was asked for a certificate, and Peer is what it showed, unverified.
	ServerName string
	Asked      bool
	Peer       []*x509.Certificate

	mu       sync.Mutex
	verdicts map[digest]*verdict
}

// Asker sends a request with no body to a backend of the table, within the timeouts of the request that needs it.
type Asker interface {
	// Ask returns the reply's head, which is the caller's own, and drops its body.
	Ask(backend, caller string, question *message.Request) (message.Response, error)
}

func (s *Subject) begin() {
	if !s.begun {
		s.begun, s.host, s.path, s.query = true, s.Request.Host, s.Request.Path, s.Request.Query
	}
}

// Passed reports whether every filter let the request go on.
func (s *Subject) Passed() bool { return s.passed }

// Finish ends a request, however far it got.
func (s *Subject) Finish() {
	for _, held := range s.held {
		held.release()
	}
	s.State = State{}
}
