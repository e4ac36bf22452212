package traefik

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/dataplane/pathregex"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// This file builds rules. A rule is the expression with which a Traefik router matches requests, such as
// Host(`a`) && Path(`/b`).
//
// Text from a table enters a rule in only two ways: unchanged if routing.IsPlain accepts it, or else through the
// function literal. Otherwise a tenant's text could end the string and add to the rule.

const (
	// keptEscaped lists the characters that Traefik leaves escaped in the path that it matches, besides / and %.
	keptEscaped = ":?#[]@!$&'()*+,;="
	// A lenient backend normalises paths further than Traefik does. looseSlash matches what such a backend reads as a
	// slash, and looseParameter matches the ";x" that it drops from a segment.
	looseSlash     = `(?:/|%2F|\\)`
	looseParameter = `(?:(?:;|%3B)[^/]*)?`
	// hidesDots matches a path in which a lenient backend would find a "." or ".." segment.
	hidesDots = "PathRegexp(`" + looseSlash + `\.\.?(?:$|;|%3B|` + looseSlash + ")`)"
	// isRelayed matches only requests from a trusted proxy, since Traefik removes this header from the requests of any
	// other peer.
	isRelayed = "HeaderRegexp(`X-Forwarded-For`, `.`)"
	isUpgrade = "HeaderRegexp(`Upgrade`, `(?i)websocket`)"
	isSecure  = "HeaderRegexp(`X-Forwarded-Proto`, `^(?i:https|wss)$`)"
)

func alphanumeric(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// literal returns a regular expression that matches exactly this text. Unlike regexp.QuoteMeta, it also escapes the
// quotes that could end a rule's string.
func literal(text string) string {
	var pattern strings.Builder
	for _, c := range text {
		switch {
		case alphanumeric(c) || c == '/' || c == '-' || c == '_':
			pattern.WriteRune(c)
		case c == '.':
			pattern.WriteString(`\.`)
		default:
			fmt.Fprintf(&pattern, `\x{%x}`, c)
		}
	}
	return pattern.String()
}

// pathLiteral returns a regular expression for every form in which Traefik may see a path. key comes from
// routing.PathKey.
func pathLiteral(key string) string {
	var pattern strings.Builder
	for rest := []rune(key); len(rest) > 0; rest = rest[1:] {
		switch c := rest[0]; {
		case c == '%' && len(rest) > 2 && strings.ContainsRune("89ABCDEF", rest[1]):
			pattern.WriteString(`\x{fffd}`) // How a regular expression sees a byte that is not UTF-8.
			rest = rest[2:]
		case strings.ContainsRune(keptEscaped, c):
			fmt.Fprintf(&pattern, `(?:\x{%x}|%%%02X)`, c, c)
		default:
			pattern.WriteString(literal(string(c)))
		}
	}
	return pattern.String()
}

// hostPattern returns a regular expression for a host, with an optional final dot. A wildcard stands for one label.
func hostPattern(host string) string {
	if parent, isWildcard := strings.CutPrefix(host, "*."); isWildcard {
		return `(?i)^[^.]+\.` + literal(parent) + `\.?$`
	}
	return "(?i)^" + literal(host) + `\.?$`
}

// hostRule returns the rule that matches a host. passedThrough is true if TLS connections for the host may be passed
// through.
func hostRule(host string, passedThrough bool) string {
	switch {
	case host == "":
		return ""
	// Traefik terminates TLS for every name in a Host matcher, so a host that is passed through needs HostRegexp.
	case routing.IsPlain(host, ".-") && !passedThrough:
		return "Host(`" + host + "`)"
	}
	return "HostRegexp(`" + hostPattern(host) + "`)"
}

// pathRule returns the rule that matches a path. A prefix must have no final slash.
func pathRule(path routing.PathMatch) string {
	if capability.IsPattern(path) {
		return patternRule(path)
	}
	exact := path.Type == routing.PathExact
	switch simple := routing.IsPlain(path.Value, "/.-_~"); {
	case path.Value == "":
		return "PathPrefix(`/`)"
	case simple && exact:
		return "Path(`" + path.Value + "`)"
	case simple:
		return "(Path(`" + path.Value + "`) || PathPrefix(`" + path.Value + "/`))"
	case exact:
		return "PathRegexp(`^" + pathLiteral(path.Value) + "$`)"
	}
	return "PathRegexp(`^" + pathLiteral(path.Value) + "(?:/|$)`)"
}

// looseRule returns a rule for the other spellings that a lenient backend could read as the given path; see
// routing.AlternatePaths. Such a spelling always has a semicolon, a %2F or a backslash.
func looseRule(path routing.PathMatch) string {
	const gap = "(?:" + looseSlash + looseParameter + ")"
	if capability.IsPattern(path) { // Any unusual path with the same beginning could match the pattern.
		return allOf("PathRegexp(`(?i)^"+gap+"+"+pathregex.LeadingWord(path)+"`)", "PathRegexp(`;|%3B|%2F|\\\\`)")
	}
	pattern := "^"
	for segment := range strings.FieldsFuncSeq(path.Value, func(c rune) bool { return c == '/' }) {
		pattern += gap + "+" + pathLiteral(segment) + looseParameter
	}
	if path.Type == routing.PathExact {
		pattern += gap + "*$"
	} else {
		pattern += "(?:$|" + looseSlash + ")"
	}
	return allOf("PathRegexp(`"+pattern+"`)", "PathRegexp(`;|%3B|%2F|\\\\`)", "!"+pathRule(path))
}

// clientRule returns a rule that matches a peer in any of the ranges. With no ranges, the rule matches nobody.
func clientRule(ranges []string) string {
	return "(ClientIP(`" + strings.Join(orNobody(ranges), "`) || ClientIP(`") + "`))"
}

// allOf joins the rules that are not empty with &&.
func allOf(rules ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(rules), func(rule string) bool { return rule == "" }), " && ")
}

// objectName turns text into the name of a Traefik object. The first part is readable in the dashboard and metrics, and a
// digest makes the name unique.
func objectName(text string) string {
	readable := strings.Join(strings.FieldsFunc(text, func(c rune) bool { return !alphanumeric(c) }), "-")
	return fmt.Sprintf("%.60s-%s", readable, digest(text))
}

// digest returns a hash that is long enough that no tenant can find a collision with another's text.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:12])
}
