package filter

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

func cors(spec *routing.CORS) (requestStep, responseStep, error) {
	fields := message.Header{
		{Name: "Access-Control-Allow-Methods", Value: spec.Methods},
		{Name: "Access-Control-Allow-Headers", Value: spec.Headers},
		{Name: "Access-Control-Expose-Headers", Value: spec.Expose},
		{Name: "Access-Control-Max-Age", Value: strconv.FormatInt(int64(spec.MaxAge/time.Second), 10)},
	}
	if spec.Credentials {
		fields.Add("Access-Control-Allow-Credentials", "true")
	}
	fields = slices.DeleteFunc(fields, func(field message.Field) bool { return field.Value == "" })
	for _, field := range fields {
		if err := routing.CheckHeader(field.Name, field.Value); err != nil {
			return nil, nil, err
		}
	}
	everyone := slices.Contains(spec.Origins, "*")
	// allowed never echoes an origin for "*", which would let every site read with credentials.
	allowed := func(s *Subject) string {
		if everyone {
			return "*"
		}
		if origin := s.receivedOrigin(); slices.ContainsFunc(spec.Origins, func(pattern string) bool { return coversOrigin(pattern, origin) }) {
			return origin
		}
		return ""
	}
	request := func(s *Subject) Answer {
		if allowed(s) != "" && s.Request.Method == http.MethodOptions {
			return Answer{Status: http.StatusNoContent}
		}
		return Answer{}
	}
	response := func(s *Subject, r *message.Response) {
		if !everyone && !variesByOrigin(r.Header) {
			r.Header.Add("Vary", "Origin") // Or a cache would give one origin's answer to another.
		}
		if origin := allowed(s); origin != "" {
			r.Header.Set("Access-Control-Allow-Origin", origin)
			for _, field := range fields {
				r.Header.Set(field.Name, field.Value)
			}
		}
	}
	return request, response, nil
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
