package filter

import (
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// Beside letters and digits, these stand for themselves in each place of a URL.
const (
	inHost  = "-._~:[]"
	inFirst = "-._~!$&'()*+,;=@/" // With no colon, which would end a scheme.
	inPath  = inFirst + ":"
	inQuery = "-._~!$'()*,:@/"
)

// Expand fills in a template for a request that has been through Chain.Request. The result is fit for a header's value.
func (s *Subject) Expand(template routing.Template) string {
	if len(template) == 1 && template[0].Variable == "" {
		return template[0].Text
	}
	var text strings.Builder
	for _, part := range template {
		switch text.WriteString(part.Text); part.Variable {
		case "":
		case routing.VarPath, routing.VarCapture:
			text.WriteString(escape(s.value(part), inPath, true))
		default:
			text.WriteString(escapeControls(s.value(part), ""))
		}
	}
	return text.String()
}

// ExpandURL is Expand for a URL or a request's target. Each value is escaped for the place where
// it lands, so that it cannot lengthen a host, make one out of a path, or add an argument.
func (s *Subject) ExpandURL(template routing.Template) string {
	text := ""
	for _, part := range template {
		if text += strings.ReplaceAll(part.Text, " ", "%20"); part.Variable != "" {
			text += fitted(text, part.Variable, s.value(part))
		}
	}
	if len(template) > 0 && strings.HasPrefix(template[0].Text, "//") {
		return text
	}
	return oneSlash(text)
}

// oneSlash keeps a path from being read as a host.
func oneSlash(path string) string {
	if len(path) > 1 && path[0] == '/' && (path[1] == '/' || path[1] == '\\') {
		return "/" + strings.TrimLeft(path, `/\`)
	}
	return path
}

// fitted escapes a value to follow the start of a URL.
func fitted(before string, variable routing.Variable, value string) string {
	// Only a header's or a cookie's percent sign starts no escape.
	escaped := variable != routing.VarHeader && variable != routing.VarCookie && variable != routing.VarAuthHeader
	whole := variable == routing.VarURI || variable == routing.VarQuery || variable == routing.VarQueryMark
	isHost := variable == routing.VarHost || variable == routing.VarHTTPHost || variable == routing.VarPort
	scheme, host, hasHost := strings.Cut(before, "//")
	hasHost = hasHost && !strings.Contains(scheme, "/") && (scheme == "" || strings.HasSuffix(scheme, ":"))
	switch {
	case value == "", variable == routing.VarQueryMark:
		return value
	case strings.ContainsAny(before, "?#"):
		if whole || variable == routing.VarArgument {
			return escapeControls(value, " \t#")
		}
		return escape(value, inQuery, escaped)
	case hasHost && !strings.Contains(host, "/"):
		open := host == "" || strings.ContainsAny(host[len(host)-1:], ".-:")
		if isHost || open && (value[0] != '/' || host == "") {
			return escape(value, inHost, false)
		}
		return "/" + fitted("/", variable, strings.TrimPrefix(value, "/"))
	case variable == routing.VarURI:
		return escapeControls(value, " \t#")
	case !strings.Contains(before, "/") && !strings.HasPrefix(value, "/"):
		return escape(value, inFirst, escaped)
	}
	return escape(value, inPath, escaped)
}

// escape leaves letters, digits and the plain bytes as they are, and also escapes if the text is known to have them.
func escape(text, plain string, hasEscapes bool) string {
	return message.EscapeWhere(text, func(i int) bool {
		c := text[i]
		if c == '%' {
			return !hasEscapes || !message.HasEscapeAt(text, i)
		}
		isAlphanumeric := '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
		return !isAlphanumeric && strings.IndexByte(plain, c) < 0
	})
}

func escapeControls(text, others string) string {
	return message.EscapeWhere(text, func(i int) bool {
		c := text[i]
		return c < ' ' && c != '\t' || c == 0x7f || strings.IndexByte(others, c) >= 0
	})
}
