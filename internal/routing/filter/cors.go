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

// corsRules is a CORS filter with the values of its headers.
type corsRules struct {
	*routing.CORS
	methods, headers, expose, maxAge string
	// toAll says that every response gets the origin "*".
	toAll bool
}

func cors(spec *routing.CORS) (requestStep, responseStep, error) {
	c := &corsRules{
		CORS: spec, methods: strings.Join(spec.Methods, ", "), headers: strings.Join(spec.Headers, ", "), expose: strings.Join(spec.Expose, ", "),
		maxAge: strconv.FormatInt(int64(spec.MaxAge/time.Second), 10), toAll: spec.IngressNginx && slices.Contains(spec.Origins, "*"),
	}
	return c.preflight, c.addHeaders, routing.CheckHeader("Access-Control-Allow-Headers", c.methods+c.headers+c.expose)
}

// allowedOrigin is the value of Access-Control-Allow-Origin, or empty if the request's origin is not allowed.
func (c *corsRules) allowedOrigin(s *Subject) string {
	if c.toAll {
		return "*" // To echo the origin would let every site read with credentials.
	}
	covers := policyCovers
	if c.IngressNginx {
		covers = coversOrigin
	}
	origin := s.receivedOrigin()
	if slices.ContainsFunc(c.Origins, func(pattern string) bool { return covers(pattern, origin) }) {
		return origin
	}
	return ""
}

func (c *corsRules) preflight(s *Subject) Answer {
	allowed := c.allowedOrigin(s) != ""
	if s.Request.Method != http.MethodOptions {
		return Answer{}
	}
	asked := s.Request.Header.Get("Access-Control-Request-Method")
	switch {
	case c.IngressNginx && !allowed, !c.IngressNginx && (s.origin == "" || asked == ""):
		return Answer{}
	case c.IngressNginx || !allowed:
		return Answer{Status: http.StatusNoContent}
	}
	// A browser that sends credentials takes "*" for a name, so a wildcard is answered with what was asked for.
	methods, headers := c.methods, c.headers
	if slices.Contains(c.Methods, "*") {
		methods = asked
	}
	if slices.Contains(c.Headers, "*") {
		headers = joined(s.Request.Header, "Access-Control-Request-Headers")
	}
	answer := Answer{Status: http.StatusNoContent}
	c.grant(&answer.Header, methods, headers)
	return answer
}

func (c *corsRules) grant(header *message.Header, methods, headers string) {
	setUnlessEmpty(header, "Access-Control-Allow-Methods", methods)
	setUnlessEmpty(header, "Access-Control-Allow-Headers", headers)
	header.Set("Access-Control-Max-Age", c.maxAge)
}

func (c *corsRules) addHeaders(s *Subject, r *message.Response) {
	if !c.toAll && !variesByOrigin(r.Header) {
		r.Header.Add("Vary", "Origin") // Or a cache would give one origin's answer to another.
	}
	if !c.IngressNginx { // The filter takes the place of the backend's policy.
		r.Header.Remove("Access-Control-Allow-Origin")
		r.Header.Remove("Access-Control-Allow-Credentials")
	}
	origin := c.allowedOrigin(s)
	if origin == "" {
		return
	}
	r.Header.Set("Access-Control-Allow-Origin", origin)
	if c.Credentials {
		r.Header.Set("Access-Control-Allow-Credentials", "true")
	}
	expose := c.expose
	if c.IngressNginx {
		c.grant(&r.Header, c.methods, c.headers)
	} else if c.Credentials && slices.Contains(c.Expose, "*") {
		expose = namesOf(r.Header)
	}
	setUnlessEmpty(&r.Header, "Access-Control-Expose-Headers", expose)
}

func setUnlessEmpty(header *message.Header, name, value string) {
	if value != "" {
		header.Set(name, value)
	}
}

// namesOf stands in for a wildcard, which exposes nothing to a browser that sent credentials.
func namesOf(header message.Header) string {
	var names []string
	for _, field := range header {
		if !strings.HasPrefix(strings.ToLower(field.Name), "access-control-") && !slices.ContainsFunc(names, field.Is) {
			names = append(names, field.Name)
		}
	}
	return strings.Join(names, ", ")
}

// policyCovers compares scheme, port and host, where a leading star stands for any labels.
func policyCovers(pattern, origin string) bool {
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
	return scheme == wantScheme && port == wantPort && wantHost != "" && escape(host, "-.", false) == host && routing.HostCovers(wantHost, host)
}

func coversOrigin(pattern, origin string) bool {
	before, after, wild := strings.Cut(pattern, "*")
	if !wild {
		return strings.EqualFold(pattern, origin)
	}
	end := len(origin) - len(after)
	return end > len(before) && strings.EqualFold(origin[:len(before)], before) && strings.EqualFold(origin[end:], after) &&
		escape(origin[len(before):end], "-", false) == origin[len(before):end]
}

func variesByOrigin(header message.Header) bool {
	for token := range message.Tokens(joined(header, "Vary")) {
		if token == "*" || strings.EqualFold(token, "Origin") {
			return true
		}
	}
	return false
}

// receivedOrigin is remembered, since a later filter may change the header before the response needs it.
func (s *Subject) receivedOrigin() string {
	if !s.sawOrigin {
		s.origin, s.sawOrigin = s.received().Get("Origin"), true
	}
	return s.origin
}
