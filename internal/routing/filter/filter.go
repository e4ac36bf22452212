// Package filter runs a route's filters on requests and responses, whichever version of HTTP carries them.
// Package dispatch compiles each route's filters into a Chain, which the builtin proxy and `berth explain` run.
// The nginx and Traefik renderers compile filters only to validate them.
// Filters with the role routing.Delivery, such as timeouts and canaries, are applied by the proxy or package dispatch.
//
// Terms:
//
//   - A spec is a filter's settings as the route table has them.
//   - A step is the function that a filter compiles to. A filter has a step for requests, for responses or for both.
//   - A chain is the steps of one route, in order.
//   - An answer is a response that a filter gives in place of the backend. An answer with status 0 lets the request
//     continue.
//   - A login is an access rule that checks a password, a client certificate or the reply of an auth service.
//   - A subrequest is the request that the proxy sends to an auth service.
//   - A template is text with variables, such as $host. A capture is a variable for a group of a regular expression.
//   - A lookalike of a header is a header whose name differs only by underscores in place of dashes, or the reverse.
//   - The store has the counters and caches that outlive a table.
//
// Read filter.go first, then context.go. The other files are:
//
//   - authentication.go, basic.go, external.go: basic auth and external auth.
//   - certificate.go, verifier.go: client certificates.
//   - redirect.go, rewrite.go, responserewrite.go: filters that work on URLs.
//   - headers.go, templatedheaders.go, cors.go: filters that work on headers.
//   - ratelimit.go: rate limits.
//   - template.go, variables.go: expanding templates.
//   - store.go, shared.go: state that is kept from one table to the next.
package filter

import (
	"errors"
	"net/http"
	"net/netip"
	"regexp"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// Answer is a response that a filter gives in place of the backend. The zero value lets the request continue.
type Answer struct {
	Status   int
	Location string
	Header   message.Header
	// Cause is set if the filter itself failed, and the client did nothing wrong. The proxy logs it.
	Cause error
	// Limited is true if a rate limit refused the request. The status is then 503, but nothing has failed.
	Limited bool
}

type (
	// requestStep is what a compiled filter does to a request. It may change the request, or answer it.
	requestStep func(*RequestContext) Answer
	// responseStep is what a compiled filter does to a response.
	responseStep func(*RequestContext, *message.Response)
)

// Chain is the compiled filters of one route. For each request, call Admits, then Request, then Response.
type Chain struct {
	// allowed has one list for each SourceRanges filter. A client must be in every list.
	allowed    [][]netip.Prefix
	denied     []netip.Prefix
	needsLogin bool
	// authHeaders names the headers that are copied from an auth service's reply, with dashes in place of underscores.
	authHeaders []string
	// needsOriginalHeader is true if a template reads a header or cookie.
	// The request's header is then saved before the filters change it.
	needsOriginalHeader bool
	// pattern is the route's PathRegex. It is nil unless a template uses a capture.
	pattern *regexp.Regexp
	// captureCost is the most work that finding captures can take for each character of the path, in the unit of
	// routing.MaxSteps.
	captureCost int
	requests    []requestStep
	responses   []responseStep
	// shared points to the compiled filters that other routes may reuse. Without it they would drop out of their weakCache.
	shared []*compiledFilter
}

// Compile compiles a route's filters, with counters and caches that no other route shares.
// If it returns an error, the caller must close the route.
func Compile(route routing.Route) (Chain, error) { return CompileWith(route, nil) }

// CompileWith compiles a route's filters, which keep their counters and caches in the given store. The store may be nil.
//
// If CompileWith returns an error, the caller must close the route.
// The returned chain then runs no filters, but its Admits method still enforces the route's address ranges.
func CompileWith(route routing.Route, store *Store) (Chain, error) {
	// The access rules are collected first, into the chain that is returned if a filter does not compile.
	var accessOnly Chain
	for _, spec := range route.Filters {
		if spec.SourceRanges != nil {
			accessOnly.allowed = append(accessOnly.allowed, spec.SourceRanges.Allow)
		}
		if spec.DenyRanges != nil && accessOnly.denied == nil {
			// Many routes may share this list, so it is not copied. Clip makes a later append copy it.
			accessOnly.denied = slices.Clip(spec.DenyRanges.Deny)
		} else if spec.DenyRanges != nil {
			accessOnly.denied = append(accessOnly.denied, spec.DenyRanges.Deny...)
		}
		accessOnly.needsLogin = accessOnly.needsLogin || spec.Role() == routing.Login
		if login := spec.Authentication; login != nil && login.External != nil {
			for _, name := range login.External.Copy {
				accessOnly.authHeaders = append(accessOnly.authHeaders, withDashes(name))
			}
		}
		if store == nil && (spec.Authentication != nil || spec.RateLimit != nil) {
			store = NewStore(0) // These two filters need a store, and zero gives the smallest one.
		}
	}
	c := accessOnly
	for _, spec := range route.Filters {
		if err := c.add(route, spec, store); err != nil {
			return accessOnly, err
		}
		if err := c.prepareTemplates(route.Path, spec.Templates()); err != nil {
			return accessOnly, err
		}
		if spec.Rewrite != nil {
			c.captureCost += routing.StepsPerCharacter(spec.Rewrite.Pattern)
		}
	}
	if c.pattern != nil {
		// Every Rewrite runs its own pattern, so those costs were added up. The route's pattern runs only if a template needs
		// a capture and no Rewrite has supplied the captures. Only the larger of the two costs is counted.
		c.captureCost = max(c.captureCost, routing.StepsPerCharacter(route.Path.Value))
	}
	return c, nil
}

// compiledFilter is the result of compiling one filter. Either step may be nil.
type compiledFilter struct {
	request  requestStep
	response responseStep
	err      error
}

func compileFilter(route routing.Route, spec routing.Filter, store *Store) *compiledFilter {
	f := &compiledFilter{}
	switch {
	case spec.SourceRanges != nil, spec.DenyRanges != nil, spec.Role() == routing.Delivery:
		// These have no steps. Chain.Admits checks the ranges, and the proxy applies the Delivery filters.
	case spec.ClientCertificate != nil:
		f.request, f.err = compileClientCertificate(spec.ClientCertificate)
	case spec.Redirect != nil:
		f.request, f.err = compileRedirect(route.Path.Value, spec.Redirect)
	case spec.ReplacePath != nil:
		f.request, f.err = compileReplacePath(spec.ReplacePath.With)
	case spec.CORS != nil:
		f.request, f.response, f.err = compileCORS(spec.CORS)
	case spec.RateLimit != nil:
		f.request = compileRateLimit(spec.RateLimit, store)
	// If the settings come from a later release and cannot be understood, their role is routing.Unknown. The filter then
	// reaches the default case, which closes the route.
	case spec.Authentication != nil && spec.Role() == routing.Login:
		f.request, f.response, f.err = compileAuthentication(route, spec.Authentication, store)
	case spec.Rewrite != nil:
		f.request, f.err = compileRewrite(spec.Rewrite)
	case spec.ReplacePrefix != nil:
		f.request, f.err = compileReplacePrefix(route.Path.Value, spec.ReplacePrefix.With)
	case spec.RequestHeaders != nil:
		f.request = compileRequestHeaders(spec.RequestHeaders)
		f.err = checkHeaderChanges(spec.RequestHeaders)
	case spec.ResponseHeaders != nil:
		f.response = func(_ *RequestContext, r *message.Response) { applyHeaderChanges(&r.Header, spec.ResponseHeaders) }
		f.err = checkHeaderChanges(spec.ResponseHeaders)
	case spec.TemplatedHeaders != nil:
		f.request, f.response, f.err = compileTemplatedHeaders(spec.TemplatedHeaders)
	case spec.ResponseRewrite != nil:
		f.response, f.err = compileResponseRewrite(spec.ResponseRewrite)
	default:
		f.err = errors.New("it has a filter that this release of the proxy does not know; upgrade the proxy to the operator's release")
	}
	return f
}

// NeedsLogin reports whether the chain has authentication or verifies a client certificate.
// Admits checks neither of these.
func (c *Chain) NeedsLogin() bool { return c.needsLogin }

// IsIdentityHeader reports whether a header tells the backend who the client is. The proxy sets those headers itself, from
// a client certificate or from an auth service's reply. The backend trusts them, so a client's own copy must never reach
// the backend. The result is always false for a chain with no authentication and no check of client certificates.
func (c *Chain) IsIdentityHeader(field message.Field) bool {
	if !c.needsLogin {
		return false
	}
	if IsClientCertificateHeader(field) {
		return true
	}
	normalized := message.Field{Name: withDashes(field.Name)}
	return slices.ContainsFunc(c.authHeaders, normalized.Is)
}

// Admits reports whether the route's allowed and denied ranges let a client in. Call it before Request.
func (c *Chain) Admits(client netip.Addr) bool {
	for _, allowed := range c.allowed {
		if !Within(allowed, client) {
			return false
		}
	}
	// An IPv4-mapped address or an address with a zone would match no range, and so get past the denied ranges.
	return !Within(c.denied, client.Unmap().WithZone(""))
}

// Within reports whether an address is in one of the ranges.
func Within(ranges []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) })
}

// Request runs the filters on a request, in order, and stops at the first filter that answers.
// It returns the zero Answer if the request should go to the backend.
func (c *Chain) Request(rc *RequestContext) Answer {
	rc.saveOriginal()
	// Finding the captures in a very long path could take more work than one request is allowed.
	if c.captureCost*len(rc.Request.Path) > routing.MaxSteps {
		return Answer{Status: http.StatusRequestURITooLong}
	}
	rc.pattern = c.pattern
	if c.needsOriginalHeader && rc.savedHeader == nil {
		rc.savedHeader = append(message.Header{}, rc.Request.Header...)
	}
	for _, run := range c.requests {
		if answer := run(rc); answer.Status != 0 {
			return answer
		}
	}
	rc.passed = true
	return Answer{}
}

// Response runs the filters on a final response. It also applies to a response that a filter or the proxy generated.
func (c *Chain) Response(rc *RequestContext, response *message.Response) {
	for _, run := range c.responses {
		run(rc, response)
	}
}
