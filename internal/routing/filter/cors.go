package filter

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file is the CORS filter. It follows either Gateway API's rules or ingress-nginx's, as routing.CORS.IngressNginx
// says. An Answer with status 0 lets the request continue to the backend.

// corsRules is a compiled CORS filter.
type corsRules struct {
	*routing.CORS
	// These are the header values for Methods, Headers, Expose and MaxAge.
	methods, headers, expose, maxAge string
	// allowsAnyOrigin is true if every response gets "Access-Control-Allow-Origin: *".
	// Only ingress-nginx's rules do that.
	allowsAnyOrigin bool
}

// compileCORS returns a step that answers preflight requests, and a step that adds the CORS headers to responses.
func compileCORS(spec *routing.CORS) (requestStep, responseStep, error) {
	c := &corsRules{
		CORS:            spec,
		methods:         strings.Join(spec.Methods, ", "),
		headers:         strings.Join(spec.Headers, ", "),
		expose:          strings.Join(spec.Expose, ", "),
		maxAge:          strconv.FormatInt(int64(spec.MaxAge/time.Second), 10),
		allowsAnyOrigin: spec.IngressNginx && slices.Contains(spec.Origins, "*"),
	}
	// One check finds a control character in any of the three lists.
	err := routing.CheckHeader("Access-Control-Allow-Headers", c.methods+c.headers+c.expose)
	return c.preflight, c.addHeaders, err
}

// allowedOrigin returns the value for Access-Control-Allow-Origin, or "" if the request's origin is not allowed.
func (c *corsRules) allowedOrigin(rc *RequestContext) string {
	if c.allowsAnyOrigin {
		return "*" // Echoing the origin instead would let every website read responses with the user's credentials.
	}
	matches := matchesGatewayOrigin
	if c.IngressNginx {
		matches = matchesNginxOrigin
	}
	origin := rc.originalOrigin()
	if slices.ContainsFunc(c.Origins, func(pattern string) bool { return matches(pattern, origin) }) {
		return origin
	}
	return ""
}

// preflight answers a CORS preflight request with a 204, and lets any other request continue.
func (c *corsRules) preflight(rc *RequestContext) Answer {
	// This comes first for every method, because it also saves the Origin header for addHeaders.
	allowed := c.allowedOrigin(rc) != ""
	if rc.Request.Method != http.MethodOptions {
		return Answer{}
	}
	if c.IngressNginx {
		if !allowed {
			return Answer{}
		}
		return Answer{Status: http.StatusNoContent} // addHeaders adds all the CORS headers.
	}
	requestedMethod := rc.Request.Header.Get("Access-Control-Request-Method")
	if rc.origin == "" || requestedMethod == "" {
		return Answer{} // This is an ordinary OPTIONS request.
	}
	if !allowed {
		return Answer{Status: http.StatusNoContent} // Without CORS headers, the browser refuses the real request.
	}
	// A browser that sends credentials reads "*" as a literal name.
	// So a wildcard is answered with the names that were requested.
	methods, headers := c.methods, c.headers
	if slices.Contains(c.Methods, "*") {
		methods = requestedMethod
	}
	if slices.Contains(c.Headers, "*") {
		headers = joinValues(rc.Request.Header, "Access-Control-Request-Headers")
	}
	answer := Answer{Status: http.StatusNoContent}
	c.setPreflightHeaders(&answer.Header, methods, headers)
	return answer
}

func (c *corsRules) setPreflightHeaders(header *message.Header, methods, headers string) {
	setUnlessEmpty(header, "Access-Control-Allow-Methods", methods)
	setUnlessEmpty(header, "Access-Control-Allow-Headers", headers)
	header.Set("Access-Control-Max-Age", c.maxAge)
}

// addHeaders adds the CORS headers to a response if the request's origin is allowed.
func (c *corsRules) addHeaders(rc *RequestContext, r *message.Response) {
	if !c.allowsAnyOrigin && !variesByOrigin(r.Header) {
		r.Header.Add("Vary", "Origin") // Without this, a cache would serve one origin's response to another.
	}
	if !c.IngressNginx { // In Gateway API, the filter replaces the backend's own CORS policy.
		r.Header.Remove("Access-Control-Allow-Origin")
		r.Header.Remove("Access-Control-Allow-Credentials")
	}
	origin := c.allowedOrigin(rc)
	if origin == "" {
		return
	}
	r.Header.Set("Access-Control-Allow-Origin", origin)
	if c.Credentials {
		r.Header.Set("Access-Control-Allow-Credentials", "true")
	}
	expose := c.expose
	if c.IngressNginx {
		c.setPreflightHeaders(&r.Header, c.methods, c.headers)
	} else if c.Credentials && slices.Contains(c.Expose, "*") {
		expose = exposableNames(r.Header)
	}
	setUnlessEmpty(&r.Header, "Access-Control-Expose-Headers", expose)
}

func setUnlessEmpty(header *message.Header, name, value string) {
	if value != "" {
		header.Set(name, value)
	}
}

// exposableNames lists the names of a response's headers, except the CORS headers.
// The list is sent in place of "*", which exposes nothing to a browser that sent credentials.
func exposableNames(header message.Header) string {
	var names []string
	for _, field := range header {
		if !strings.HasPrefix(strings.ToLower(field.Name), "access-control-") && !slices.ContainsFunc(names, field.Is) {
			names = append(names, field.Name)
		}
	}
	return strings.Join(names, ", ")
}

// matchesGatewayOrigin reports whether an origin matches a pattern by Gateway API's rules.
// The scheme and the port must be equal. A star at the start of the host stands for one or more labels.
func matchesGatewayOrigin(pattern, origin string) bool {
	if pattern == "*" {
		return true
	}
	split := func(text string) (scheme, host, port string) {
		scheme, host, _ = strings.Cut(strings.ToLower(text), "://")
		host, port, _ = strings.Cut(host, ":")
		if scheme == "https" {
			return scheme, host, cmp.Or(port, "443")
		}
		return scheme, host, cmp.Or(port, "80")
	}
	wantScheme, wantHost, wantPort := split(pattern)
	scheme, host, port := split(origin)
	if scheme != wantScheme || port != wantPort || wantHost == "" {
		return false
	}
	// Escaping changes nothing if the host has only letters, digits, dashes and dots.
	isDNSName := escape(host, "-.", false) == host
	return isDNSName && routing.HostCovers(wantHost, host)
}

// matchesNginxOrigin reports whether an origin matches a pattern by ingress-nginx's rules.
// A star stands for exactly one label.
func matchesNginxOrigin(pattern, origin string) bool {
	before, after, hasStar := strings.Cut(pattern, "*")
	if !hasStar {
		return strings.EqualFold(pattern, origin)
	}
	start, end := len(before), len(origin)-len(after)
	if end <= start || !strings.EqualFold(origin[:start], before) || !strings.EqualFold(origin[end:], after) {
		return false
	}
	label := origin[start:end]
	return escape(label, "-", false) == label // A label has only letters, digits and dashes.
}

// variesByOrigin reports whether a response's Vary header already covers Origin.
func variesByOrigin(header message.Header) bool {
	for token := range message.Tokens(joinValues(header, "Vary")) {
		if token == "*" || strings.EqualFold(token, "Origin") {
			return true
		}
	}
	return false
}

// originalOrigin returns the request's Origin header.
// It saves the value on the first call, because a later filter may change the header before the response needs it.
func (rc *RequestContext) originalOrigin() string {
	if !rc.originSaved {
		rc.origin = rc.originalHeader().Get("Origin")
		rc.originSaved = true
	}
	return rc.origin
}
