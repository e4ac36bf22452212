package filter

import (
	"net/http"

	"github.com/berth-lb/berth/internal/routing"
)

func authentication(route routing.Route, spec *routing.Authentication, memory *Memory) (requestStep, responseStep, error) {
	var parts []requestStep
	var service *external
	var response responseStep
	if spec.Basic != nil {
		passwords, err := newBasic(spec.Basic, memory)
		if err != nil {
			return nil, nil, err
		}
		parts = append(parts, passwords.check)
	}
	if spec.External != nil {
		var err error
		if service, err = newExternal(route, spec.External, memory); err != nil {
			return nil, nil, err
		}
		parts, response = append(parts, service.check), service.passCookies
	}
	return func(s *Subject) Answer {
		var answer Answer
		if !spec.Any {
			answer = passesAll(s, parts)
		} else if !Within(spec.Ranges, s.Client) {
			answer = passesOne(s, parts)
		}
		if answer.Status == http.StatusUnauthorized && service != nil && len(service.SignIn) > 0 {
			return service.signIn(s)
		}
		if answer.Status != 0 {
			return answer
		}
		if spec.Basic != nil {
			s.Request.Header.Remove("Authorization")
		}
		if service != nil {
			service.copyHeaders(s) // Even if it was not asked, so that the client's own are dropped.
		}
		return Answer{}
	}, response, nil
}

func passesAll(s *Subject, parts []requestStep) Answer {
	for _, check := range parts {
		if answer := check(s); answer.Status != 0 {
			return answer
		}
	}
	return Answer{}
}

// passesOne prefers a failure to a 401, and that to a 403, which would give the client no way to log in.
func passesOne(s *Subject, parts []requestStep) Answer {
	refusal := Answer{Status: http.StatusForbidden}
	for _, check := range parts {
		switch answer := check(s); {
		case answer.Status == 0:
			return answer
		case answer.Status == refusal.Status:
			refusal.Header = append(refusal.Header, answer.Header...)
		case refusal.Status == http.StatusForbidden, answer.Status >= http.StatusInternalServerError:
			refusal = answer
		}
	}
	return refusal
}
