package filter

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

type replacement struct {
	*routing.Replacement
	pattern *regexp.Regexp
}

func responseRewrite(spec *routing.ResponseRewrite) (responseStep, error) {
	location, domain, path := replacement{Replacement: spec.Location}, replacement{Replacement: spec.CookieDomain}, replacement{Replacement: spec.CookiePath}
	for _, each := range []*replacement{&location, &domain, &path} {
		if each.Replacement != nil && each.Pattern != "" {
			var err error
			if each.pattern, err = routing.CompilePattern(each.Pattern); err != nil {
				return nil, fmt.Errorf("the pattern of its response rewrite is unusable: %w", err)
			}
		}
	}
	return func(s *Subject, r *message.Response) {
		if !s.passed {
			return // A filter's own redirect is right as it is.
		}
		for i, field := range r.Header {
			switch {
			case field.Is("Location"):
				r.Header[i].Value = location.url(s, field.Value)
			case field.Is("Refresh"):
				r.Header[i].Value = location.refresh(s, field.Value)
			case field.Is("Set-Cookie") && (spec.CookieDomain != nil || spec.CookiePath != nil):
				r.Header[i].Value = rewriteCookie(s, field.Value, domain, path)
			}
		}
	}, nil
}

// start replaces the start of a value, or all of it by the pattern.
func (r replacement) start(s *Subject, value string) string {
	if r.Replacement == nil {
		return value
	}
	if r.pattern == nil {
		if from := s.Expand(r.From); from != "" && strings.HasPrefix(value, from) {
			return s.Expand(r.To) + value[len(from):]
		}
		return value
	}
	captures := r.pattern.FindStringSubmatch(value)
	if captures == nil {
		return value
	}
	text := ""
	for i, part := range r.To {
		if part.Variable == routing.VarCapture {
			text += part.Text + group(captures, part.Name)
		} else {
			text += s.Expand(r.To[i : i+1])
		}
	}
	return text
}

func (r replacement) url(s *Subject, value string) string {
	next := r.start(s, value)
	if next == value || len(r.To) > 0 && strings.HasPrefix(r.To[0].Text, "//") {
		return next
	}
	return oneSlash(next)
}

func (r replacement) refresh(s *Subject, value string) string {
	const mark = "url="
	for end := len(mark); end <= len(value); end++ {
		if strings.EqualFold(value[end-len(mark):end], mark) {
			return value[:end] + r.url(s, value[end:])
		}
	}
	return value
}

// domain ignores case and a leading dot.
func (r replacement) domain(s *Subject, value string) string {
	if r.Replacement == nil || r.pattern != nil {
		return r.start(s, value)
	}
	bare := strings.TrimPrefix(value, ".")
	if !strings.EqualFold(bare, strings.TrimPrefix(s.Expand(r.From), ".")) {
		return value
	}
	return value[:len(value)-len(bare)] + strings.TrimPrefix(s.Expand(r.To), ".")
}

func rewriteCookie(s *Subject, cookie string, domain, path replacement) string {
	attributes := strings.Split(cookie, ";")
	for i, attribute := range attributes[1:] {
		name, value, found := strings.Cut(attribute, "=")
		switch key := message.TrimSpace(name); {
		case found && strings.EqualFold(key, "Domain"):
			value = domain.domain(s, message.TrimSpace(value))
		case found && strings.EqualFold(key, "Path"):
			value = path.start(s, message.TrimSpace(value))
		default:
			continue
		}
		attributes[i+1] = name + "=" + escapeControls(value, ";")
	}
	return strings.Join(attributes, ";")
}
