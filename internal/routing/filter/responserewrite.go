package filter

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file rewrites the backend's own host or path in a response's redirects and cookies. Each replacement looks for a
// text or a regular expression, and puts new text in its place.

// replacement is a compiled routing.Replacement. If the embedded pointer is nil, its methods return values unchanged.
type replacement struct {
	*routing.Replacement
	pattern *regexp.Regexp
}

// compileResponseRewrite returns a step that rewrites the Location, Refresh and Set-Cookie headers of the backend's response.
func compileResponseRewrite(spec *routing.ResponseRewrite) (responseStep, error) {
	location := replacement{Replacement: spec.Location}
	domain := replacement{Replacement: spec.CookieDomain}
	path := replacement{Replacement: spec.CookiePath}
	for _, each := range []*replacement{&location, &domain, &path} {
		if each.Replacement != nil && each.Pattern != "" {
			var err error
			each.pattern, err = routing.CompilePattern(each.Pattern)
			if err != nil {
				return nil, fmt.Errorf("the pattern of its response rewrite is unusable: %w", err)
			}
		}
	}
	return func(rc *RequestContext, r *message.Response) {
		if !rc.passed {
			return // The response did not come from the backend, so it needs no correction.
		}
		for i, field := range r.Header {
			switch {
			case field.Is("Location"):
				r.Header[i].Value = location.replaceURL(rc, field.Value)
			case field.Is("Refresh"):
				r.Header[i].Value = location.replaceRefresh(rc, field.Value)
			case field.Is("Set-Cookie") && (spec.CookieDomain != nil || spec.CookiePath != nil):
				r.Header[i].Value = rewriteCookie(rc, field.Value, domain, path)
			}
		}
	}, nil
}

// replaceStart replaces r.From with r.To at the start of a value.
// If there is a pattern, it replaces the whole of a value that matches.
func (r replacement) replaceStart(rc *RequestContext, value string) string {
	if r.Replacement == nil {
		return value
	}
	if r.pattern == nil {
		if from := rc.Expand(r.From); from != "" && strings.HasPrefix(value, from) {
			return rc.Expand(r.To) + value[len(from):]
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
			text += part.Text + captureGroup(captures, part.Name)
		} else {
			text += rc.Expand(r.To[i : i+1])
		}
	}
	return text
}

// replaceURL applies replaceStart to a URL. A browser reads a URL that starts with "//" as naming a host. So a changed
// URL keeps two leading slashes only if r.To itself starts with them.
func (r replacement) replaceURL(rc *RequestContext, value string) string {
	next := r.replaceStart(rc, value)
	if next == value || len(r.To) > 0 && strings.HasPrefix(r.To[0].Text, "//") {
		return next
	}
	return singleLeadingSlash(next)
}

// replaceRefresh applies replaceURL to the URL in a Refresh header, such as "3; url=/next".
func (r replacement) replaceRefresh(rc *RequestContext, value string) string {
	const mark = "url="
	for end := len(mark); end <= len(value); end++ {
		if strings.EqualFold(value[end-len(mark):end], mark) {
			return value[:end] + r.replaceURL(rc, value[end:])
		}
	}
	return value
}

// replaceDomain replaces a cookie's domain if it equals r.From, ignoring case and a leading dot.
// If there is a pattern, it does what replaceStart does.
func (r replacement) replaceDomain(rc *RequestContext, value string) string {
	if r.Replacement == nil || r.pattern != nil {
		return r.replaceStart(rc, value)
	}
	bare := strings.TrimPrefix(value, ".")
	if !strings.EqualFold(bare, strings.TrimPrefix(rc.Expand(r.From), ".")) {
		return value
	}
	return value[:len(value)-len(bare)] + strings.TrimPrefix(rc.Expand(r.To), ".")
}

// rewriteCookie applies the two replacements to the Domain and Path attributes of a Set-Cookie header.
func rewriteCookie(rc *RequestContext, cookie string, domain, path replacement) string {
	attributes := strings.Split(cookie, ";")
	for i, attribute := range attributes[1:] {
		name, value, found := strings.Cut(attribute, "=")
		key := message.TrimSpace(name)
		switch {
		case found && strings.EqualFold(key, "Domain"):
			value = domain.replaceDomain(rc, message.TrimSpace(value))
		case found && strings.EqualFold(key, "Path"):
			value = path.replaceStart(rc, message.TrimSpace(value))
		default:
			continue
		}
		// A semicolon in the new value is escaped, because it would start another attribute.
		attributes[i+1] = name + "=" + escapeControls(value, ";")
	}
	return strings.Join(attributes, ";")
}
