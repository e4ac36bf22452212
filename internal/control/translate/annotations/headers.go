package annotations

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// readHeaders reads the annotations that change the headers of requests and responses, other than the CORS headers.
func (r *reader) readHeaders() {
	s := r.settings
	r.readHSTS()
	s.headers = r.readSnippet("configuration-snippet")
	s.headers.Response = append(r.readConfigMapHeaders("custom-headers"), s.headers.Response...)
	s.upstreamVhost = readValue(r, "upstream-vhost", r.parseHostHeader)
	rewrite := routing.ResponseRewrite{
		CookieDomain: readValue(r, "proxy-cookie-domain", r.parseCookieReplacement),
		CookiePath:   readValue(r, "proxy-cookie-path", r.parseCookieReplacement),
		Location:     r.readLocationReplacement(),
	}
	if rewrite != (routing.ResponseRewrite{}) {
		s.responseRewrite = &rewrite
	}
}

// readHSTS reads the Strict-Transport-Security header. Its values can come only from the claim's annotationDefaults.
func (r *reader) readHSTS() {
	if !r.readBool("hsts", r.Compatible) {
		return
	}
	const secondsInYear = 365 * 24 * 60 * 60
	policy := fmt.Sprintf("max-age=%d", r.readNumber("hsts-max-age", secondsInYear, 0, maxNumber))
	if r.readBool("hsts-include-subdomains", true) {
		policy += "; includeSubDomains"
	}
	if r.readBool("hsts-preload", false) {
		policy += "; preload"
	}
	r.settings.hsts = []routing.TemplatedHeader{{Name: "Strict-Transport-Security", Value: routing.Literal(policy), OnlySecure: true}}
}

// readConfigMapHeaders reads an annotation that names a ConfigMap. Each of the ConfigMap's entries becomes a header.
func (r *reader) readConfigMapHeaders(annotation string) []routing.TemplatedHeader {
	return readValue(r, annotation, func(text string) ([]routing.TemplatedHeader, error) {
		name, err := r.parseObjectName(text)
		if err != nil {
			return nil, err
		}
		data, presence := r.Objects.ConfigMap(name)
		if len(data) == 0 && presence != Hidden {
			return nil, fault.Errorf("that ConfigMap does not exist in namespace %s, or is empty, is over 16 KiB or has a multi-line value",
				r.Namespace).
				WithRemedy("correct the name, or give the ConfigMap one single-line value for each header")
		}
		known := r.ingressVariables()
		var headers []routing.TemplatedHeader
		for _, key := range slices.Sorted(maps.Keys(data)) {
			if err := addHeader(&headers, routing.TemplatedHeader{Name: key}, strings.TrimSpace(data[key]), known); err != nil {
				return nil, fault.Errorf("the ConfigMap's key %.64q cannot be used: %w", key, err)
			}
		}
		return headers, nil
	})
}

// parseHostHeader parses a template whose literal parts must be valid in a Host header.
func (r *reader) parseHostHeader(text string) (routing.Template, error) {
	template, err := parseTemplate(text, r.headerVariables())
	if err != nil {
		return nil, err
	}
	for _, part := range template {
		if err := routing.CheckHeader("Host", part.Text); err != nil {
			return nil, err
		}
	}
	return template, nil
}

// readLocationReplacement reads proxy-redirect-from and proxy-redirect-to, which rewrite a response's Location and Refresh headers.
// Each of the two needs the other. The result is nil if there is nothing to replace.
func (r *reader) readLocationReplacement() *routing.Replacement {
	from, _ := r.readText("proxy-redirect-from")
	to, _ := r.readText("proxy-redirect-to")
	// "off" and "default" are nginx's keywords, and not text to replace.
	hasFrom := from != "" && from != "off" && from != "default"
	hasTo := to != "" && to != "off"
	switch {
	case hasFrom && hasTo:
		replacement, err := r.parseReplacement(from, to)
		if err != nil {
			r.reportInvalid("proxy-redirect-from", err)
		}
		return replacement
	case hasTo:
		r.reportInvalid("proxy-redirect-to", fault.Errorf("annotation proxy-redirect-from is missing").
			WithRemedy("set proxy-redirect-from to the text to replace"))
	case hasFrom:
		r.reportInvalid("proxy-redirect-from", fault.Errorf("annotation proxy-redirect-to is missing").
			WithRemedy("set proxy-redirect-to to the replacement"))
	}
	return nil
}

// parseCookieReplacement parses "FROM TO". It returns nil for "off".
func (r *reader) parseCookieReplacement(text string) (replacement *routing.Replacement, err error) {
	if words := strings.Fields(text); len(words) == 2 {
		return r.parseReplacement(strings.Trim(words[0], `"`), strings.Trim(words[1], `"`))
	}
	if text != "off" {
		err = fault.Remedyf("write what to replace, a space, and the replacement")
	}
	return nil, err
}

// parseReplacement parses the two sides of a replacement.
// As in nginx, a "from" that starts with ~ is a regular expression, and one that starts with ~* also ignores case.
func (r *reader) parseReplacement(from, to string) (*routing.Replacement, error) {
	var replacement routing.Replacement
	var fromErr, toErr error
	if pattern, ignoresCase := strings.CutPrefix(from, "~*"); ignoresCase {
		replacement.Pattern, fromErr = parseRegex("(?i)" + pattern)
	} else if pattern, isRegex := strings.CutPrefix(from, "~"); isRegex {
		replacement.Pattern, fromErr = parseRegex(pattern)
	} else {
		replacement.From, fromErr = parseTemplate(from, r.ingressVariables())
	}
	replacement.To, toErr = parseTemplate(to, r.ingressVariables())
	if err := cmp.Or(fromErr, toErr); err != nil {
		return nil, err
	}
	return &replacement, nil
}

func (r *reader) readCORS() {
	if !r.readBool("enable-cors", false) {
		// Helm charts often set the cors annotations and then switch enable-cors off. That is not a mistake, so it is not reported.
		for name := range r.values {
			if strings.HasPrefix(name, "cors-") && r.has("enable-cors") {
				r.used[name] = true
			}
		}
		return
	}
	// These are ingress-nginx's defaults.
	const (
		defaultMethods = "GET, PUT, POST, DELETE, PATCH, OPTIONS"
		defaultHeaders = "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization"
		defaultMaxAge  = 1728000
	)
	// Each list stays in one entry, so that the proxy sends it exactly as it was written.
	cors := &routing.CORS{
		IngressNginx: true,
		Methods:      []string{cmp.Or(readValue(r, "cors-allow-methods", parseHeaderValue), defaultMethods)},
		Headers:      []string{cmp.Or(readValue(r, "cors-allow-headers", parseHeaderValue), defaultHeaders)},
		Expose:       []string{readValue(r, "cors-expose-headers", parseHeaderValue)},
		Credentials:  r.readBool("cors-allow-credentials", true),
		MaxAge:       r.readSeconds("cors-max-age", defaultMaxAge),
		Origins:      r.readOrigins(),
	}
	if cors.Origins != nil {
		r.settings.cors = cors
	}
}

// readOrigins reads cors-allow-origin, whose default is *. It reports each invalid origin and leaves it out.
// If no origin is valid, the result is nil. A mistake therefore never allows all origins.
func (r *reader) readOrigins() (origins []string) {
	text, _ := r.readText("cors-allow-origin")
	for i, origin := range splitList(cmp.Or(text, "*")) {
		if isValidOrigin(origin) {
			origins = append(origins, strings.ToLower(origin))
			continue
		}
		subject := fmt.Sprintf("origin %d of %s", i+1, r.describe("cors-allow-origin"))
		r.report(ReasonInvalid, keepServing, subject, fault.Remedyf("write * or an origin such as https://shop.example.com, with no path"))
	}
	if slices.Contains(origins, "*") {
		return []string{"*"}
	}
	return origins
}

// isValidOrigin accepts *, null, and a URL that has only a scheme, a host and perhaps a port. The host's first label may be *.
func isValidOrigin(origin string) bool {
	if origin == "*" || origin == "null" {
		return true
	}
	// Replace a leading wildcard label with a letter, so that any star that is left is out of place.
	parsed, err := url.Parse(strings.Replace(origin, "://*.", "://x.", 1))
	if err != nil || parsed.Scheme == "" || parsed.Host == "" {
		return false
	}
	hasOtherParts := parsed.User != nil || parsed.Path+parsed.RawQuery+parsed.Fragment != ""
	return !hasOtherParts && !strings.Contains(parsed.Host, "*")
}
