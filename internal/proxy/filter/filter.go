// Package filter is what a route does to requests and responses, whatever protocol carries them.
package filter

import (
	"crypto/x509"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/proxy/message"
	"github.com/berth-lb/berth/internal/routing"
)

// Subject is a request and where it came from.
type Subject struct {
	Request *message.Request
	Client  netip.Addr
	// Secure means that the client used TLS, to this proxy or to a trusted one before it.
	Secure bool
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
type State struct{}

// Connection is shared by the requests of one TLS connection, which may be concurrent.
type Connection struct {
	// ServerName is the handshake's. Asked says that the client was asked for a certificate, and Peer is what it showed, unverified.
	ServerName string
	Asked      bool
	Peer       []*x509.Certificate
}

// Asker sends a request with no body to a backend of the table, within the timeouts of the request that needs it.
type Asker interface {
	// Ask returns the reply's head, which is the caller's own, and drops its body.
	Ask(backend string, question *message.Request) (message.Response, error)
}

// Memory is what outlives a table: counters, cached replies and checked passwords. It bounds its own size.
type Memory struct{}

// NewMemory may use about this many bytes.
func NewMemory(int64) *Memory { return &Memory{} }

// Expand fills in a template for a request that has been through Chain.Request.
func (s *Subject) Expand(template routing.Template) string { return template.String() }

// Finish ends a request, however far it got.
func (s *Subject) Finish() {}

// Answer is a filter's own response. Its zero value lets the request go on.
type Answer struct {
	Status   int
	Location string
	Header   message.Header
	// Cause is for the log, where the filter failed and the client did nothing wrong.
	Cause error
}

// Chain is the filters of one route, ready to run.
type Chain struct {
	guards    [][]netip.Prefix
	requests  []func(*Subject) Answer
	responses []*routing.HeaderChanges
}

// Compile checks a route's filters. After an error the route must be closed.
func Compile(route routing.Route) (Chain, error) { return CompileWith(route, NewMemory(0)) }

// CompileWith is Compile for a proxy. The filters of routing/delivery.go, and Ciphers, are left to the proxy.
func CompileWith(route routing.Route, _ *Memory) (Chain, error) {
	var c Chain
	for _, spec := range route.Filters {
		var err error
		switch {
		case spec.SourceRanges != nil:
			c.guards = append(c.guards, spec.SourceRanges.Allow)
		case spec.HTTPSRedirect != nil:
			c.requests = append(c.requests, httpsRedirect(spec.HTTPSRedirect.Port))
		case spec.ReplacePrefix != nil:
			var replace func(*Subject) Answer
			replace, err = replacePrefix(route.Path.Value, spec.ReplacePrefix.With)
			c.requests = append(c.requests, replace)
		case spec.RequestHeaders != nil:
			err = check(spec.RequestHeaders)
			c.requests = append(c.requests, requestHeaders(spec.RequestHeaders))
		case spec.ResponseHeaders != nil:
			err = check(spec.ResponseHeaders)
			c.responses = append(c.responses, spec.ResponseHeaders)
		case spec != (routing.Filter{}) && !spec.Guards():
		default:
			err = errors.New("it has a filter that this release of the proxy does not know")
		}
		if err != nil {
			return Chain{guards: c.guards}, err
		}
	}
	return c, nil
}

// Guarded reports whether the chain refuses some clients.
func (c *Chain) Guarded() bool { return len(c.guards) > 0 }

// Admits reports whether the access rules let a client in. They come before every other filter.
func (c *Chain) Admits(client netip.Addr) bool {
	for _, allowed := range c.guards {
		if !Within(allowed, client) {
			return false
		}
	}
	return true
}

// Within reports whether one of the ranges holds an address.
func Within(ranges []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) })
}

// Request changes a request that was admitted, or answers it.
func (c *Chain) Request(subject *Subject) Answer {
	for _, run := range c.requests {
		if answer := run(subject); answer.Status != 0 {
			return answer
		}
	}
	return Answer{}
}

// Response changes a final response.
func (c *Chain) Response(_ *Subject, response *message.Response) {
	for _, changes := range c.responses {
		change(&response.Header, changes)
	}
}

func httpsRedirect(port uint16) func(*Subject) Answer {
	suffix := ""
	if port != 443 {
		suffix = ":" + strconv.Itoa(int(port))
	}
	return func(s *Subject) Answer {
		if s.Secure {
			return Answer{}
		}
		host := s.Request.Host
		if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
			host = host[:colon]
		}
		if host == "" {
			return Answer{Status: http.StatusBadRequest}
		}
		return Answer{Status: http.StatusPermanentRedirect, Location: "https://" + host + suffix + s.Request.Path + s.Request.Query}
	}
}

// replacePrefix counts segments, since the request may spell the prefix with other escapes than the route does.
func replacePrefix(matched, with string) (func(*Subject) Answer, error) {
	var target message.Request
	if !strings.HasPrefix(with, "/") || target.SetTarget(http.MethodGet, "", with) != nil || target.Query != "" {
		return nil, errors.New("its new prefix is not an escaped, absolute path")
	}
	segments := strings.Count(strings.TrimRight(matched, "/"), "/")
	stem := strings.TrimSuffix(target.Path, "/")
	return func(s *Subject) Answer {
		rest := s.Request.Path
		if routing.HidesDots(routing.PathKey(rest)) {
			return Answer{Status: http.StatusBadRequest} // A backend might follow them out of the new prefix.
		}
		for i := 0; i < segments && rest != ""; i++ {
			if slash := strings.IndexByte(rest[1:], '/'); slash >= 0 {
				rest = rest[1+slash:]
			} else {
				rest = ""
			}
		}
		if s.Request.Path = target.Path; rest != "" {
			s.Request.Path = stem + rest
		}
		return Answer{}
	}, nil
}
