package filter

import (
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file expands templates, which are text with variables such as $host. variables.go supplies the values. A client
// controls most of those values, so each is escaped for the place where it lands.

// These are the characters, apart from letters and digits, that need no escaping in each part of a URL.
const (
	safeInHost = "-._~:[]"
	// The first segment of a relative URL must not have a colon, or the text before the colon would be read as a scheme.
	safeInFirstSegment = "-._~!$&'()*+,;=@/"
	safeInPath         = safeInFirstSegment + ":"
	safeInQuery        = "-._~!$'()*,:@/"
)

// Expand fills in a template's variables, and escapes them so that the result is a valid header value.
// Chain.Request must have run for the request.
func (rc *RequestContext) Expand(template routing.Template) string {
	if len(template) == 1 && template[0].Variable == "" {
		return template[0].Text
	}
	var text strings.Builder
	for _, part := range template {
		text.WriteString(part.Text)
		switch part.Variable {
		case "":
		case routing.VarPath, routing.VarCapture:
			text.WriteString(escape(rc.variableValue(part), safeInPath, true))
		default:
			text.WriteString(escapeControls(rc.variableValue(part), ""))
		}
	}
	return text.String()
}

// ExpandURL fills in a template for a URL or a request's target. Each value is escaped for its position in the URL.
// So a client cannot use a value to extend the host, to turn a path into a host, or to add a query argument.
func (rc *RequestContext) ExpandURL(template routing.Template) string {
	text := ""
	for _, part := range template {
		text += strings.ReplaceAll(part.Text, " ", "%20")
		if part.Variable != "" {
			text += escapeForURL(text, part.Variable, rc.variableValue(part))
		}
	}
	// The template's own text may start a host. A variable may not.
	if len(template) > 0 && strings.HasPrefix(template[0].Text, "//") {
		return text
	}
	return singleLeadingSlash(text)
}

// singleLeadingSlash reduces the slashes and backslashes at the start of a path to one slash.
// A browser would read "//a.test" as a host.
func singleLeadingSlash(path string) string {
	if len(path) > 1 && path[0] == '/' && (path[1] == '/' || path[1] == '\\') {
		return "/" + strings.TrimLeft(path, `/\`)
	}
	return path
}

// escapeForURL escapes a variable's value, so that it can be appended to urlSoFar.
func escapeForURL(urlSoFar string, variable routing.Variable, value string) string {
	if value == "" || variable == routing.VarQueryMark {
		return value
	}
	// In a header or a cookie a percent sign is literal. In the other variables it starts an escape.
	hasEscapes := variable != routing.VarHeader && variable != routing.VarCookie && variable != routing.VarAuthHeader
	scheme, host, hasSlashes := strings.Cut(urlSoFar, "//")
	// The two slashes start a host only at the start of the URL, or directly after a scheme.
	hasHost := hasSlashes && !strings.Contains(scheme, "/") && (scheme == "" || strings.HasSuffix(scheme, ":"))

	switch {
	case strings.ContainsAny(urlSoFar, "?#"): // The value is in the query or the fragment.
		isEscapedForQuery := variable == routing.VarURI || variable == routing.VarQuery || variable == routing.VarArgument
		if isEscapedForQuery {
			return escapeControls(value, " \t#")
		}
		return escape(value, safeInQuery, hasEscapes)
	case hasHost && !strings.Contains(host, "/"): // The value is in the host, or directly after it.
		isHostVariable := variable == routing.VarHost || variable == routing.VarHTTPHost || variable == routing.VarPort
		// The template asks for the value in the host if the host is still empty, or ends in a dot, a dash or a colon.
		continuesHost := host == "" || strings.ContainsAny(host[len(host)-1:], ".-:") && value[0] != '/'
		if isHostVariable || continuesHost {
			return escape(value, safeInHost, false)
		}
		// The host is complete, so the value must start the path.
		return "/" + escapeForURL("/", variable, strings.TrimPrefix(value, "/"))
	case variable == routing.VarURI: // The value is a path with its query, and is escaped already.
		return escapeControls(value, " \t#")
	case !strings.Contains(urlSoFar, "/") && !strings.HasPrefix(value, "/"): // The value is in a relative URL's first segment.
		return escape(value, safeInFirstSegment, hasEscapes)
	}
	return escape(value, safeInPath, hasEscapes)
}

// escape percent-encodes every byte except letters, digits and the bytes in safePunctuation.
// If hasEscapes is true, the valid escapes that the text already has are kept.
func escape(text, safePunctuation string, hasEscapes bool) string {
	return message.EscapeWhere(text, func(i int) bool {
		c := text[i]
		if c == '%' {
			return !hasEscapes || !message.HasEscapeAt(text, i)
		}
		// ORing a letter with 0x20 makes it lower case.
		isAlphanumeric := '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
		return !isAlphanumeric && strings.IndexByte(safePunctuation, c) < 0
	})
}

// escapeControls percent-encodes the control characters other than tab, and the bytes in alsoEscaped.
func escapeControls(text, alsoEscaped string) string {
	return message.EscapeWhere(text, func(i int) bool {
		c := text[i]
		return c < ' ' && c != '\t' || c == 0x7f || strings.IndexByte(alsoEscaped, c) >= 0
	})
}
