package filter

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/routing"
)

// compileRedirect returns a step that answers with a redirect, unless the request is exempt.
// If the redirect has a Prefix, that prefix replaces routePath.
func compileRedirect(routePath string, spec *routing.Redirect) (requestStep, error) {
	if spec.Status < http.StatusMultipleChoices || spec.Status > http.StatusPermanentRedirect {
		return nil, fmt.Errorf("its redirect has status %d; write one from 300 to 308", spec.Status)
	}
	answer := func(rc *RequestContext) Answer { return redirectTo(spec.Status, rc.ExpandURL(spec.Location)) }
	var err error
	if len(spec.Location) == 0 {
		answer, err = compileRedirectFromRequest(routePath, spec)
	}
	return func(rc *RequestContext) Answer {
		path := rc.Request.Path
		switch {
		// A request is exempt if it uses HTTPS already, is for another path, or is an ACME challenge. A path such as
		// /.well-known/acme-challenge/..%2Fadmin is no challenge, because a backend could follow its ".." elsewhere.
		case spec.OnlyPlain && rc.Secure,
			spec.OnlyPath != "" && rc.pathKey(path) != spec.OnlyPath,
			spec.SpareSolver && strings.HasPrefix(path, routing.SolverPaths) && !routing.HasHiddenDotSegment(routing.PathKey(path)):
			return Answer{}
		}
		return answer(rc)
	}, err
}

// compileRedirectFromRequest returns a step that redirects to the request's own URL, with some parts replaced.
func compileRedirectFromRequest(routePath string, spec *routing.Redirect) (step requestStep, err error) {
	if spec.Scheme != "http" && spec.Scheme != "https" || !httpguts.ValidHostHeader(spec.Host) {
		return nil, fmt.Errorf("its redirect has scheme %.16q and host %.64q; use scheme http or https, and a DNS name as the host",
			spec.Scheme, spec.Host)
	}
	changePath := func(*RequestContext) Answer { return Answer{} }
	if spec.Path != nil {
		changePath, err = compileReplacePath(spec.Path.With)
	} else if spec.Prefix != nil {
		changePath, err = compileReplacePrefix(routePath, spec.Prefix.With)
	}
	return func(rc *RequestContext) Answer {
		host := cmp.Or(spec.Host, withoutPort(rc.Request.Host))
		if host == "" || changePath(rc).Status != 0 {
			return Answer{Status: http.StatusBadRequest}
		}
		path := rc.Request.Path
		// ingress-nginx strips a slash only from the end of the whole target, so a path that is followed by a query keeps its slash.
		if spec.StripSlash && rc.Request.Query == "" {
			path = strings.TrimSuffix(path, "/")
		}
		return Answer{Status: spec.Status, Location: spec.Origin(host) + path + rc.Request.Query}
	}, err
}

// redirectTo returns a redirect to a location. It returns a 400 if the location or its host is empty, because a browser
// would read "https:///a.test" as the host a.test.
func redirectTo(status int, location string) Answer {
	scheme, rest, _ := strings.Cut(location, "/")
	hasEmptyHost := strings.HasSuffix(scheme, ":") && strings.HasPrefix(rest, "//")
	if location == "" || hasEmptyHost {
		return Answer{Status: http.StatusBadRequest}
	}
	return Answer{Status: status, Location: location}
}
