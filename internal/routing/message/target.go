package message

import (
	"net/http"
	"net/netip"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/routing"
)

// This file validates and normalises a request's host and target. The target is the part of the request line after the
// method: a path with its query, an absolute URL, or "*".

// WholeServer is the path of "OPTIONS *".
const WholeServer = "*"

// SetTarget validates a request's method, host and target, and stores them in r.
// If the target is an absolute URL, its host replaces the Host header.
// The path is normalised here once, so the router, the access rules and the backend all see the same path.
func (r *Request) SetTarget(method, host, target string) error {
	r.Method = method
	switch {
	// A method has the same syntax as a header's name.
	case !httpguts.ValidHeaderFieldName(method):
		return Malformed("the method is not a token")
	case method == http.MethodConnect:
		return Malformed("CONNECT is not served")
	case !isValidHost(host):
		return Malformed("the host is not a name or an address with an optional port")
	case hasSpaceOrControl(target):
		return Malformed("the target contains a space or a control character")
	case target == WholeServer && method == http.MethodOptions:
		r.Host, r.Path = host, target
		return nil
	}
	if !strings.HasPrefix(target, "/") {
		var ok bool
		host, target, ok = splitAbsolute(target)
		if !ok {
			return Malformed("the target is neither a path nor an HTTP URL")
		}
	}
	path := target
	if mark := strings.IndexByte(target, '?'); mark >= 0 {
		path, r.Query = target[:mark], target[mark:]
	}
	r.Host, r.Path = host, path
	if isSimplePath(path) {
		return nil
	}
	if !hasValidEscapes(path) {
		return Malformed("the path contains a percent sign that starts no escape")
	}
	r.Path = escapeIllegal(routing.ResolveDots(path))
	return nil
}

// splitAbsolute splits an absolute URL into its host and its path with the query.
// ok is false unless the scheme is http or https and the host is valid.
func splitAbsolute(target string) (host, rest string, ok bool) {
	scheme, host, _ := strings.Cut(target, "://")
	if end := strings.IndexAny(host, "/?"); end >= 0 {
		host, rest = host[:end], host[end:]
	}
	if !strings.HasPrefix(rest, "/") {
		rest = "/" + rest
	}
	asField := Field{Name: scheme} // Field.Is compares ASCII text, ignoring case.
	isHTTP := asField.Is("http") || asField.Is("https")
	return host, rest, isHTTP && host != "" && isValidHost(host)
}

// isValidHost reports whether host is a name or an IP address, with an optional port. It is stricter than the grammar
// of URLs, so that no backend can read a different host from the text than the router did.
func isValidHost(host string) bool {
	if colon := strings.LastIndexByte(host, ':'); colon >= 0 && !strings.HasSuffix(host, "]") {
		for _, c := range []byte(host[colon+1:]) {
			if c < '0' || c > '9' {
				return false
			}
		}
		host = host[:colon]
	}
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		address, err := netip.ParseAddr(host[1 : len(host)-1])
		return err == nil && address.Is6() && address.Zone() == ""
	}
	for _, c := range []byte(host) {
		if !isUnreserved(c) {
			return false
		}
	}
	return true
}

// isUnreserved reports whether a byte never needs escaping in a URL. ORing a letter with 0x20 makes it lower case.
func isUnreserved(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '.' || c == '-' || c == '_' || c == '~'
}

func hasSpaceOrControl(text string) bool {
	for _, c := range []byte(text) {
		if c <= ' ' || c == 0x7f {
			return true
		}
	}
	return false
}

// isSimplePath reports whether a path needs no normalising.
// Such a path has only unreserved characters and slashes, and no segment that starts with a dot.
// The path must start with a slash.
func isSimplePath(path string) bool {
	for i, c := range []byte(path) {
		if c != '/' && !isUnreserved(c) || c == '.' && path[i-1] == '/' {
			return false
		}
	}
	return true
}

func hasValidEscapes(path string) bool {
	for i, c := range []byte(path) {
		if c == '%' && !HasEscapeAt(path, i) {
			return false
		}
	}
	return true
}

// HasEscapeAt reports whether two hexadecimal digits follow the percent sign at an index.
func HasEscapeAt(text string, i int) bool {
	isHex := func(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'f' }
	return i+2 < len(text) && isHex(text[i+1]) && isHex(text[i+2])
}

// escapeIllegal escapes the bytes that are not allowed in a path, because backends disagree on what they mean.
func escapeIllegal(path string) string {
	return EscapeWhere(path, func(i int) bool { return path[i] > '~' || strings.IndexByte("\"#<>\\^`{|}", path[i]) >= 0 })
}

// EscapeWhere percent-encodes each byte for whose index mustEscape returns true.
// It does not allocate if there is no such byte.
func EscapeWhere(text string, mustEscape func(i int) bool) string {
	const digits = "0123456789ABCDEF"
	var escaped []byte
	copiedBytes := 0
	for i := range len(text) {
		if mustEscape(i) {
			escaped = append(append(escaped, text[copiedBytes:i]...), '%', digits[text[i]>>4], digits[text[i]&15])
			copiedBytes = i + 1
		}
	}
	if copiedBytes == 0 {
		return text
	}
	return string(escaped) + text[copiedBytes:]
}
