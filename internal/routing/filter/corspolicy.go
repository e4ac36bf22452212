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

func corsPolicy(spec *routing.CORSPolicy) (requestStep, responseStep, error) {
	methods, headers, expose := strings.Join(spec.Methods, ", "), strings.Join(spec.Headers, ", "), strings.Join(spec.Expose, ", ")
	if err := routing.CheckHeader("Access-Control-Allow-Headers", methods+headers+expose); err != nil {
		return nil, nil, err
	}
	maxAge := strconv.FormatInt(int64(spec.MaxAge/time.Second), 10)
	allowed := func(s *Subject) bool {
		return s.receivedOrigin() != "" && slices.ContainsFunc(spec.Origins, func(pattern string) bool { return policyCovers(pattern, s.origin) })
	}
	request := func(s *Subject) Answer {
		ok, asked := allowed(s), s.Request.Header.Get("Access-Control-Request-Method")
		if s.Request.Method != http.MethodOptions || s.origin == "" || asked == "" {
			return Answer{}
		}
		// A browser that sends credentials takes "*" for a name, so a wildcard is answered with what was asked for.
		fields := message.Header{
			{Name: "Access-Control-Allow-Methods", Value: orAsked(spec.Methods, methods, asked)},
			{Name: "Access-Control-Allow-Headers", Value: orAsked(spec.Headers, headers, joined(s.Request.Header, "Access-Control-Request-Headers"))},
			{Name: "Access-Control-Max-Age", Value: maxAge},
		}
		return Answer{Status: http.StatusNoContent, Header: slices.DeleteFunc(fields, func(field message.Field) bool { return !ok || field.Value == "" })}
	}
	response := func(s *Subject, r *message.Response) {
		if !variesByOrigin(r.Header) {
			r.Header.Add("Vary", "Origin")
		}
		// The policy takes the place of the backend's.
		r.Header.Remove("Access-Control-Allow-Origin")
		r.Header.Remove("Access-Control-Allow-Credentials")
		if !allowed(s) {
			return
		}
		r.Header.Add("Access-Control-Allow-Origin", s.origin)
		if spec.Credentials {
			r.Header.Add("Access-Control-Allow-Credentials", "true")
		}
		if spec.Credentials && slices.Contains(spec.Expose, "*") {
			r.Header.Set("Access-Control-Expose-Headers", namesOf(r.Header))
		} else if expose != "" {
			r.Header.Set("Access-Control-Expose-Headers", expose)
		}
	}
	return request, response, nil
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

func orAsked(listed []string, joined, asked string) string {
	if slices.Contains(listed, "*") {
		return asked
	}
	return joined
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
