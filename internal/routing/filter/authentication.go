package filter

import (
	"net/http"

	"github.com/berth-lb/berth/internal/routing"
)

// This file combines basic auth (basic.go) and external auth (external.go) into one filter. Each of the two is a check:
// a step that returns an Answer with status 0 if the request passes, and otherwise the response that refuses it.

// compileAuthentication compiles basic auth, external auth or both.
// The response step passes the auth service's cookies to the client, and is nil without external auth.
func compileAuthentication(route routing.Route, spec *routing.Authentication, store *Store) (requestStep, responseStep, error) {
	var checks []requestStep
	var service *externalAuth
	var response responseStep
	if spec.Basic != nil {
		basic, err := newBasicAuth(spec.Basic, store)
		if err != nil {
			return nil, nil, err
		}
		checks = append(checks, basic.check)
	}
	if spec.External != nil {
		var err error
		service, err = newExternalAuth(route, spec.External, store)
		if err != nil {
			return nil, nil, err
		}
		checks = append(checks, service.check)
		response = service.passCookies
	}
	request := func(rc *RequestContext) Answer {
		var answer Answer
		if !spec.Any {
			answer = requireAll(rc, checks)
		} else if !Within(spec.Ranges, rc.Client) {
			answer = requireAny(rc, checks)
		}
		if answer.Status == http.StatusUnauthorized && service != nil && len(service.SignIn) > 0 {
			return service.redirectToSignIn(rc)
		}
		if answer.Status != 0 {
			return answer
		}
		if spec.Basic != nil {
			// The password was meant for the proxy, so the backend does not get it.
			rc.Request.Header.Remove("Authorization")
		}
		if service != nil {
			// This runs even if the service was not called, so that the client's own copies of the headers are removed.
			service.copyHeaders(rc)
		}
		return Answer{}
	}
	return request, response, nil
}

// requireAll runs the checks in order, and returns the first refusal. It returns the zero Answer if all checks pass.
func requireAll(rc *RequestContext, checks []requestStep) Answer {
	for _, check := range checks {
		if answer := check(rc); answer.Status != 0 {
			return answer
		}
	}
	return Answer{}
}

// requireAny runs the checks in order, and returns the zero Answer as soon as one passes.
// If all refuse, a server error wins over a 401. A 401 wins over a 403, which would give the client no way to log in.
func requireAny(rc *RequestContext, checks []requestStep) Answer {
	// A 403 is the weakest refusal, and is also the result if there are no checks.
	refusal := Answer{Status: http.StatusForbidden}
	for _, check := range checks {
		answer := check(rc)
		switch {
		case answer.Status == 0:
			return answer
		case answer.Status == refusal.Status: // Two 401s offer the client both challenges.
			refusal.Header = append(refusal.Header, answer.Header...)
		case refusal.Status == http.StatusForbidden, answer.Status >= http.StatusInternalServerError:
			refusal = answer
		}
	}
	return refusal
}
