package annotations

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file reads the annotations for redirects, aliases, regular expressions and rewrites. "Compatibility" is the
// claim's setting compatibility: IngressNginx, which applies ingress-nginx's own defaults.

// readHTTPSRedirect reads whether and how plain HTTP is redirected to HTTPS. The claim's compatibility changes the defaults.
func (r *reader) readHTTPSRedirect() {
	s := r.settings
	s.sslRedirect = r.readBool("ssl-redirect", r.Compatible) && r.HTTPSPort != 0
	s.forceSSLRedirect = r.readBool("force-ssl-redirect", false)
	s.httpsRedirect = *routing.ToHTTPS(443)
	s.httpsRedirect.StripSlash = !r.readBool("preserve-trailing-slash", !r.Compatible)
	// A CA fetches an ACME challenge over plain HTTP, so those paths are not redirected.
	s.httpsRedirect.SpareSolver = true
	if r.readBool("use-port-in-redirects", !r.Compatible) {
		s.httpsRedirect.Port = cmp.Or(r.HTTPSPort, 443)
	}
}

// readRedirects reads the annotations that answer with a redirect, other than the redirect to HTTPS.
func (r *reader) readRedirects() {
	s := r.settings
	s.relativeRedirects = r.readBool("relative-redirects", false)
	// temporal-redirect is read last, so it wins if both are set.
	r.readRedirect("permanent-redirect", 301)
	r.readRedirect("temporal-redirect", 302)

	if root := r.readTemplate(AppRoot); root != nil {
		// A redirect from / to / would loop, and browsers read //name as another host.
		if startsWith(root, "/") && !startsWith(root, "//") && root.String() != "/" {
			s.AppRoot = s.RedirectTo(302, root)
		} else {
			r.reportInvalid(AppRoot, fault.Remedyf("write a path other than /, such as /app"))
		}
	}
	s.RedirectWWW = r.readBool("from-to-www-redirect", false)
}

// readRedirect reads a redirect's location from the named annotation, and its status from the annotation NAME-code.
func (r *reader) readRedirect(name string, defaultStatus uint32) {
	if location := r.readLocation(name); location != nil {
		status := r.readNumber(name+"-code", defaultStatus, 300, 308)
		r.settings.redirect = r.settings.RedirectTo(int(status), location)
	}
}

// RedirectTo returns a redirect to a URL or a path. A path gets the request's scheme and host, unless relative-redirects is on.
func (s *Settings) RedirectTo(status int, location routing.Template) *routing.Redirect {
	if startsWith(location, "/") && !s.relativeRedirects {
		origin := routing.Template{{Variable: routing.VarScheme}, {Text: "://"}, {Variable: routing.VarHTTPHost}}
		location = concatTemplates(origin, location)
	}
	return &routing.Redirect{Status: status, Location: location}
}

func (r *reader) readAliases() {
	const maxAliases = 64
	text, _ := r.readText("server-alias")
	aliases := splitList(text)
	if len(aliases) > maxAliases {
		r.reportInvalid("server-alias", fault.Remedyf("list at most %d names", maxAliases))
		return
	}
	r.settings.Aliases = aliases
}

// RegexIntent records whether an Ingress's author has made clear if its paths are regular expressions.
// Package ingress needs to know, because a path that is matched literally by mistake would let requests bypass its access rule.
type RegexIntent int

// The values of RegexIntent.
const (
	// RegexUnstated means that the Ingress has no use-regex.
	RegexUnstated RegexIntent = iota
	// RegexStated means that use-regex is true or false.
	RegexStated
	// RegexUnclear means that use-regex is misspelt or cannot be applied.
	// The paths are matched literally, but may be meant as regular expressions.
	RegexUnclear
)

func (r *reader) readUseRegex() {
	s := r.settings
	earlierProblems := len(s.Problems)
	s.Regex = r.readBool("use-regex", false)
	switch {
	case len(s.Problems) > earlierProblems:
		s.RegexIntent = RegexUnclear
	case r.has("use-regex"):
		s.RegexIntent = RegexStated
	}
}

// HasRegexOperator reports whether a path looks like a regular expression. A dot does not count, since plain paths often have one.
func HasRegexOperator(path string) bool {
	return strings.ContainsAny(path, `()[]{}*+?|^$\`)
}

// readRewrite reads rewrite-target. The target must be a URL or a path, or start with a variable that can hold a path.
func (r *reader) readRewrite() {
	target := r.readTemplate("rewrite-target")
	if target == nil {
		return
	}
	pathVariables := []routing.Variable{routing.VarCapture, routing.VarPath, routing.VarURI}
	isPath := startsWith(target, "/") || slices.Contains(pathVariables, target[0].Variable)
	if !isPath && !isURL(target) {
		r.reportInvalid("rewrite-target", fault.Remedyf("write a path, such as / or /$2"))
		return
	}
	r.settings.rewriteTarget = target
	r.settings.forwardedPrefix = r.readTemplate("x-forwarded-prefix")
}
