package routing

import (
	"regexp"
	"slices"
	"strings"
)

// Providers other than the builtin one write a tenant's text into their own configuration language.
// This file separates the text that is safe for all of them from the text that needs a feature.
// Text of the first sort is called plain. A provider that lacks the feature closes or simplifies the route.

// LongPath is the length in bytes above which a path needs features.LongPaths. The feature's text quotes this number.
const LongPath = 200

// A header needs features.LongHeaders if its name or value has more bytes than these limits.
// The feature's text quotes the numbers.
const (
	longHeaderName  = 46
	longHeaderValue = 4000
)

// A header with any other punctuation than this needs features.UnusualCharacters.
const (
	headerNamePunctuation  = "-_"
	headerValuePunctuation = " /._~-:=,;+@*"
)

// IsPlain reports whether a text has only ASCII letters, digits and the given punctuation.
func IsPlain(text, punctuation string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool {
		isAlphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		return !isAlphanumeric && !strings.ContainsRune(punctuation, c)
	})
}

// IsPlainPath reports whether a path is free of characters that have a special meaning in some provider's configuration.
func IsPlainPath(path string) bool { return IsPlain(path, "/._~-") }

// IsIntricate reports whether an expression needs features.IntricatePatterns.
// nginx and Traefik get each expression rewritten to match the path while it is still escaped.
// An intricate expression cannot be rewritten in that way, or would become too long.
func IsIntricate(pattern string) bool {
	const (
		maxBytes   = 120
		maxClasses = 10
		// unsupported matches anything outside printable ASCII, a percent sign, a character code, a Unicode class,
		// a word boundary, and a group with flags or a name.
		unsupported = `[^ -~]|%|\\[xpPbB0-7]|\(\?[^:]`
		// class matches a dot or the start of a character class. Each of them grows when it is rewritten.
		class = `\\[dDsSwW]|[.\[]`
	)
	if len(pattern) > maxBytes || regexp.MustCompile(unsupported).MatchString(pattern) {
		return true
	}
	withoutLiteralDots := strings.ReplaceAll(pattern, `\.`, "")
	return len(regexp.MustCompile(class).FindAllString(withoutLiteralDots, -1)) > maxClasses
}

// isPathTemplate reports whether a rewrite's target is a short, absolute path made only of plain text and the captures $1 to $9.
func isPathTemplate(to Template) bool {
	if len(to) == 0 || !strings.HasPrefix(to[0].Text, "/") || len(to.String()) > LongPath {
		return false
	}
	for _, part := range to {
		if !IsPlainPath(part.Text) || HasHiddenDotSegment(part.Text) {
			return false
		}
		// Capture 0 is the whole match, and not a group.
		isGroupCapture := part.Variable == VarCapture && part.Name != "0"
		if part.Variable != "" && !isGroupCapture {
			return false
		}
	}
	return true
}

// canRedirectElsewhere reports whether a client could make a redirect's URL point at another host, if the provider does
// not escape the variables. That is so if a variable could supply the start of the URL.
// It is also so if the URL contains a header, cookie, query argument or capture.
func canRedirectElsewhere(url Template) bool {
	// A first part with less than two bytes of text is a variable, or text such as "/" that a variable could extend to
	// "//other.example". The scheme is a safe start, because a client cannot put a host in it.
	startsWithVariable := len(url) > 1 && url[0].Variable != VarScheme && len(url[0].Text) < 2
	isOneVariable := len(url) == 1 && url[0].Variable != ""
	hasNamedVariable := slices.ContainsFunc(url, func(part Part) bool { return part.Name != "" })
	return startsWithVariable || isOneVariable || hasNamedVariable
}

// hasRareVariable reports whether a template has a variable that only the builtin proxy can expand.
// Other providers support the common variables below, and a header, cookie or query argument with a short, plain name.
func hasRareVariable(template Template) bool {
	// The empty variable marks a part that is only text.
	common := []Variable{
		"", VarScheme, VarHost, VarHTTPHost, VarPort, VarMethod, VarURI,
		VarQuery, VarQueryMark, VarClient,
	}
	return slices.ContainsFunc(template, func(part Part) bool {
		isPlainHeader := part.Variable == VarHeader && IsPlain(part.Name, headerNamePunctuation)
		isPlainCookieOrArgument := (part.Variable == VarCookie || part.Variable == VarArgument) && IsPlain(part.Name, "_")
		if isPlainHeader || isPlainCookieOrArgument {
			// Even a plain name is rare if it is empty or too long.
			return part.Name == "" || len(part.Name) > longHeaderName
		}
		return part.Name != "" || !slices.Contains(common, part.Variable)
	})
}
