// Package filter is what a route does to requests and responses, whatever protocol carries them.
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

// Answer is a filter's own response. Its zero value lets the request go on.
type Answer struct {
	Status   int
	Location string
	Header   message.Header
	// Cause is for the log, where the filter failed and the client did nothing wrong.
	Cause error
}

type (
	requestStep  func(*Subject) Answer
	responseStep func(*Subject, *message.Response)
)

// Chain is the filters of one route, ready to run.
type Chain struct {
	allowed    [][]netip.Prefix
	denied     []netip.Prefix
	needsLogin bool
	// copied names the headers that come from an auth service, with dashes for underscores.
	copied      []string
	keepsHeader bool
	pattern     *regexp.Regexp
	// captureSteps is the most that finding captures can cost for each character of the path.
	captureSteps int
	requests     []requestStep
	responses    []responseStep
	// shared holds the compiled filters that other routes may use too.
	shared []*compiledFilter
}

// Compile checks a route's filters. After an error the route must be closed.
func Compile(route routing.Route) (Chain, error) { return CompileWith(route, nil) }

// CompileWith is Compile for a proxy. The filters of role Delivery are left to the proxy.
func CompileWith(route routing.Route, memory *Memory) (Chain, error) {
	var guards Chain
	for _, spec := range route.Filters {
		if spec.SourceRanges != nil {
			guards.allowed = append(guards.allowed, spec.SourceRanges.Allow)
		}
		if spec.DenyRanges != nil && guards.denied == nil {
			guards.denied = slices.Clip(spec.DenyRanges.Deny) // Not a copy: many routes may share the list.
		} else if spec.DenyRanges != nil {
			guards.denied = append(guards.denied, spec.DenyRanges.Deny...)
		}
		guards.needsLogin = guards.needsLogin || spec.Role() == routing.Login
		if login := spec.Authentication; login != nil && login.External != nil {
			for _, name := range login.External.Copy {
				guards.copied = append(guards.copied, dashed(name))
			}
		}
		if memory == nil && (spec.Authentication != nil || spec.RateLimit != nil) {
			memory = NewMemory(0)
		}
	}
	c := guards
	for _, spec := range route.Filters {
		if err := c.add(route, spec, memory); err != nil {
			return guards, err
		}
		if err := c.provideFor(route.Path, spec.Templates()); err != nil {
			return guards, err
		}
		if spec.Rewrite != nil {
			c.captureSteps += routing.StepsPerCharacter(spec.Rewrite.Pattern)
		}
	}
	if c.pattern != nil {
		c.captureSteps = max(c.captureSteps, routing.StepsPerCharacter(route.Path.Value))
	}
	return c, nil
}

// compiledFilter is the steps of one filter, either of which may be nil.
type compiledFilter struct {
	request  requestStep
	response responseStep
	err      error
}

func compileFilter(route routing.Route, spec routing.Filter, memory *Memory) *compiledFilter {
	f := &compiledFilter{}
	switch {
	case spec.SourceRanges != nil, spec.DenyRanges != nil, spec.Role() == routing.Delivery:
	case spec.ClientCertificate != nil:
		f.request, f.err = clientCertificate(spec.ClientCertificate)
	case spec.Redirect != nil:
		f.request, f.err = redirect(route.Path.Value, spec.Redirect)
	case spec.ReplacePath != nil:
		f.request, f.err = replacePath(spec.ReplacePath.With)
	case spec.CORS != nil:
		f.request, f.response, f.err = cors(spec.CORS)
	case spec.RateLimit != nil:
		f.request = rateLimit(spec.RateLimit, memory)
	case spec.Authentication != nil && spec.Role() == routing.Login:
		f.request, f.response, f.err = authentication(route, spec.Authentication, memory)
	case spec.Rewrite != nil:
		f.request, f.err = rewrite(spec.Rewrite)
	case spec.ReplacePrefix != nil:
		f.request, f.err = replacePrefix(route.Path.Value, spec.ReplacePrefix.With)
	case spec.RequestHeaders != nil:
		f.request, f.err = requestHeaders(spec.RequestHeaders), check(spec.RequestHeaders)
	case spec.ResponseHeaders != nil:
		f.response = func(_ *Subject, r *message.Response) { change(&r.Header, spec.ResponseHeaders) }
		f.err = check(spec.ResponseHeaders)
	case spec.TemplatedHeaders != nil:
		f.request, f.response, f.err = templatedHeaders(spec.TemplatedHeaders)
	case spec.ResponseRewrite != nil:
		f.response, f.err = responseRewrite(spec.ResponseRewrite)
	default:
		f.err = errors.New("it has a filter that this release of the proxy does not know")
	}
	return f
}

// NeedsLogin reports whether the chain has authentication or a client certificate, of which Admits knows nothing.
func (c *Chain) NeedsLogin() bool { return c.needsLogin }

// Vouches reports whether a backend would take a field for the word of one of the chain's logins.
func (c *Chain) Vouches(field message.Field) bool {
	return c.needsLogin && (SpeaksOfCertificate(field) || slices.ContainsFunc(c.copied, message.Field{Name: dashed(field.Name)}.Is))
}

// Admits reports whether the ranges let a client in. They come before every other filter.
func (c *Chain) Admits(client netip.Addr) bool {
	for _, allowed := range c.allowed {
		if !Within(allowed, client) {
			return false
		}
	}
	return !Within(c.denied, client.Unmap().WithZone(""))
}

// Within reports whether one of the ranges holds an address.
func Within(ranges []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) })
}

// Request changes a request that was admitted, or answers it.
func (c *Chain) Request(subject *Subject) Answer {
	subject.begin()
	if c.captureSteps*len(subject.Request.Path) > routing.MaxSteps {
		return Answer{Status: http.StatusRequestURITooLong}
	}
	subject.pattern = c.pattern
	if c.keepsHeader && subject.header == nil {
		subject.header = append(message.Header{}, subject.Request.Header...)
	}
	for _, run := range c.requests {
		if answer := run(subject); answer.Status != 0 {
			return answer
		}
	}
	subject.passed = true
	return Answer{}
}

// Response changes a final response, whether or not Request ran to its end.
func (c *Chain) Response(subject *Subject, response *message.Response) {
	for _, run := range c.responses {
		run(subject, response)
	}
}
