package filter

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/routing"
)

// redirect takes the path that the route matches, for a redirect that replaces it.
func redirect(matched string, spec *routing.Redirect) (requestStep, error) {
	if spec.Status < http.StatusMultipleChoices || spec.Status > http.StatusPermanentRedirect {
		return nil, fmt.Errorf("its redirect has status %d; write one from 300 to 308", spec.Status)
	}
	answer := func(s *Subject) Answer { return sendTo(spec.Status, s.ExpandURL(spec.Location)) }
	var err error
	if len(spec.Location) == 0 {
		answer, err = toOwnURL(matched, spec)
	}
	return func(s *Subject) Answer {
		path := s.Request.Path
		switch {
		case spec.OnlyPlain && s.Secure,
			spec.OnlyPath != "" && s.key(path) != spec.OnlyPath,
			spec.SpareSolver && strings.HasPrefix(path, routing.SolverPaths) && !routing.HidesDots(routing.PathKey(path)):
			return Answer{}
		}
		return answer(s)
	}, err
}

// toOwnURL redirects to the request's URL with some parts replaced.
func toOwnURL(matched string, spec *routing.Redirect) (step requestStep, err error) {
	if spec.Scheme != "http" && spec.Scheme != "https" || !httpguts.ValidHostHeader(spec.Host) {
		return nil, fmt.Errorf("its redirect has scheme %.16q and host %.64q; give http or https, and a DNS name", spec.Scheme, spec.Host)
	}
	changePath := func(*Subject) Answer { return Answer{} }
	if spec.Path != nil {
		changePath, err = replacePath(spec.Path.With)
	} else if spec.Prefix != nil {
		changePath, err = replacePrefix(matched, spec.Prefix.With)
	}
	return func(s *Subject) Answer {
		host := cmp.Or(spec.Host, withoutPort(s.Request.Host))
		if host == "" || changePath(s).Status != 0 {
			return Answer{Status: http.StatusBadRequest}
		}
		path := s.Request.Path
		// ingress-nginx strips the last byte of the whole target, so a query keeps the path's slash.
		if spec.StripSlash && s.Request.Query == "" {
			path = strings.TrimSuffix(path, "/")
		}
		return Answer{Status: spec.Status, Location: spec.Origin(host) + path + s.Request.Query}
	}, err
}

// sendTo refuses a URL whose host came out empty, since a browser would take the path for one.
func sendTo(status int, location string) Answer {
	if scheme, rest, _ := strings.Cut(location, "/"); location == "" || strings.HasSuffix(scheme, ":") && strings.HasPrefix(rest, "//") {
		return Answer{Status: http.StatusBadRequest}
	}
	return Answer{Status: status, Location: location}
}
