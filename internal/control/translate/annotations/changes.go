package annotations

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

func (r *reader) readHTTPS() {
	s := r.s
	s.redirectTLS, s.redirectAll = r.flag("ssl-redirect", r.Compatible), r.flag("force-ssl-redirect", false)
	s.https = *routing.ToHTTPS(443)
	s.https.StripSlash, s.https.SpareSolver = !r.flag("preserve-trailing-slash", !r.Compatible), true
	if r.flag("use-port-in-redirects", !r.Compatible) {
		s.https.Port = cmp.Or(r.HTTPSPort, 443)
	}
	s.redirectTLS = s.redirectTLS && r.HTTPSPort != 0
}

func (r *reader) readRedirects() {
	s := r.s
	s.relative = r.flag("relative-redirects", false)
	for _, kind := range []struct {
		name   string
		status uint32
	}{{"permanent-redirect", 301}, {"temporal-redirect", 302}} {
		if to := r.location(kind.name); to != nil {
			s.redirect = s.RedirectTo(int(r.number(kind.name+"-code", kind.status, 300, 308)), to)
		}
	}
	if root := r.template("app-root"); begins(root, "/") && !begins(root, "//") && root.String() != "/" {
		s.AppRoot = s.RedirectTo(302, root)
	} else if root != nil {
		r.bad("app-root", fault.Remedyf("write a path other than /, such as /app"))
	}
	s.FromWWW = r.flag("from-to-www-redirect", false)
	aliases, _ := r.get("server-alias")
	if s.Aliases = list(aliases); len(s.Aliases) > 64 {
		s.Aliases = nil
		r.bad("server-alias", fault.Remedyf("list at most 64 names"))
	}
	r.readRegex()
	if s.rewrite = r.template("rewrite-target"); s.rewrite == nil {
		return
	}
	if s.rewrite[0].Variable == routing.VarCapture || begins(s.rewrite, "/") || isURL(s.rewrite) || s.rewrite[0].Variable == routing.VarPath || s.rewrite[0].Variable == routing.VarURI {
		s.prefix = r.template("x-forwarded-prefix")
	} else {
		s.rewrite = nil
		r.bad("rewrite-target", fault.Remedyf("write a path, such as / or /$2"))
	}
}

// RedirectTo puts the request's scheme and host before a path, unless redirects are to be relative.
func (s *Settings) RedirectTo(status int, to routing.Template) *routing.Redirect {
	if begins(to, "/") && !s.relative {
		to = join(routing.Template{{Variable: routing.VarScheme}, {Text: "://"}, {Variable: routing.VarHTTPHost}}, to)
	}
	return &routing.Redirect{Status: status, Location: to}
}

func (r *reader) readHeaders() {
	s := r.s
	if r.flag("hsts", r.Compatible) {
		policy := fmt.Sprintf("max-age=%d", r.number("hsts-max-age", 31536000, 0, largest))
		if r.flag("hsts-include-subdomains", true) {
			policy += "; includeSubDomains"
		}
		if r.flag("hsts-preload", false) {
			policy += "; preload"
		}
		s.hsts = []routing.TemplatedHeader{{Name: "Strict-Transport-Security", Value: routing.Literal(policy), OnlySecure: true}}
	}
	s.headers = r.snippet("configuration-snippet")
	s.headers.Response = append(r.headersFrom("custom-headers"), s.headers.Response...)
	s.vhost = parsed(r, "upstream-vhost", func(text string) (routing.Template, error) {
		t, err := parseTemplate(text, r.headerConstants())
		for _, part := range t {
			err = cmp.Or(err, routing.CheckHeader("Host", part.Text))
		}
		return t, err
	})
	rewrite := routing.ResponseRewrite{CookieDomain: r.cookieRule("proxy-cookie-domain"), CookiePath: r.cookieRule("proxy-cookie-path")}
	from, _ := r.get("proxy-redirect-from")
	to, _ := r.get("proxy-redirect-to")
	var err error
	switch noFrom, noTo := from == "" || from == "off" || from == "default", to == "" || to == "off"; {
	case noFrom && !noTo:
		r.bad("proxy-redirect-to", fault.Errorf("it needs proxy-redirect-from").WithRemedy("write there what it replaces"))
	case noTo && !noFrom:
		r.bad("proxy-redirect-from", fault.Errorf("it needs proxy-redirect-to").WithRemedy("write the replacement there"))
	case !noFrom:
		if rewrite.Location, err = r.replacement(from, to); err != nil {
			r.bad("proxy-redirect-from", err)
		}
	}
	if rewrite != (routing.ResponseRewrite{}) {
		s.responses = &rewrite
	}
}

func (r *reader) cookieRule(name string) *routing.Replacement {
	return parsed(r, name, func(text string) (rule *routing.Replacement, err error) {
		if words := strings.Fields(text); len(words) == 2 {
			rule, err = r.replacement(strings.Trim(words[0], `"`), strings.Trim(words[1], `"`))
		} else if text != "off" {
			err = fault.Remedyf("write what to replace, a space, and the replacement")
		}
		return rule, err
	})
}

func (r *reader) replacement(from, to string) (*routing.Replacement, error) {
	var rule routing.Replacement
	var bad, err error
	if pattern, blind := strings.CutPrefix(from, "~*"); blind {
		rule.Pattern, bad = expression("(?i)" + pattern)
	} else if pattern, is := strings.CutPrefix(from, "~"); is {
		rule.Pattern, bad = expression(pattern)
	} else {
		rule.From, bad = parseTemplate(from, r.constants())
	}
	if rule.To, err = parseTemplate(to, r.constants()); bad != nil || err != nil {
		return nil, cmp.Or(bad, err)
	}
	return &rule, nil
}

func (r *reader) readCORS() {
	if !r.flag("enable-cors", false) {
		// Charts set these, and switch them on by the one above.
		for name := range r.values {
			r.used[name] = r.used[name] || strings.HasPrefix(name, "cors-") && r.has("enable-cors")
		}
		return
	}
	const usualMethods = "GET, PUT, POST, DELETE, PATCH, OPTIONS"
	const usualHeaders = "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization"
	// Each list is one entry, so that it is sent as it was written.
	cors := &routing.CORS{
		IngressNginx: true,
		Methods:      []string{cmp.Or(parsed(r, "cors-allow-methods", plainText), usualMethods)},
		Headers:      []string{cmp.Or(parsed(r, "cors-allow-headers", plainText), usualHeaders)},
		Expose:       []string{parsed(r, "cors-expose-headers", plainText)},
		Credentials:  r.flag("cors-allow-credentials", true), MaxAge: r.seconds("cors-max-age", 1728000),
	}
	origins, _ := r.get("cors-allow-origin")
	// A bad origin is left out, and never widens the list to all.
	for i, origin := range list(cmp.Or(origins, "*")) {
		u, err := url.Parse(strings.Replace(origin, "://*.", "://x.", 1))
		if origin == "*" || origin == "null" || err == nil && u.Scheme != "" && u.Host != "" && u.Path+u.RawQuery+u.Fragment == "" && u.User == nil && !strings.Contains(u.Host, "*") {
			cors.Origins = append(cors.Origins, strings.ToLower(origin))
		} else {
			r.note(ReasonInvalid, false, fmt.Sprintf("origin %d of %s", i+1, r.subject("cors-allow-origin")), fault.Remedyf("write * or one such as "+
				"https://shop.example.com, with no path"))
		}
	}
	if slices.Contains(cors.Origins, "*") {
		cors.Origins = []string{"*"}
	}
	if cors.Origins != nil {
		r.s.cors = cors
	}
}
