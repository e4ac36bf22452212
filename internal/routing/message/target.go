package message

import (
	"net/http"
	"net/netip"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/routing"
)

// WholeServer is the path of "OPTIONS *".
const WholeServer = "*"

// SetTarget checks what a request is aimed at, and settles the one path that is routed, guarded and forwarded.
func (r *Request) SetTarget(method, host, target string) error {
	r.Method = method
	switch {
	case !httpguts.ValidHeaderFieldName(method):
		return Malformed("the method is not a token")
	case method == http.MethodConnect:
		return Malformed("CONNECT is not served")
	case !validHost(host):
		return Malformed("the host is not a name or an address with an optional port")
	case hasSpaceOrControl(target):
		return Malformed("the target holds a space or a control character")
	case target == WholeServer && method == http.MethodOptions:
		r.Host, r.Path = host, target
		return nil
	}
	if !strings.HasPrefix(target, "/") {
		var ok bool
		if host, target, ok = splitAbsolute(target); !ok {
			return Malformed("the target is neither a path nor an HTTP URL")
		}
	}
	path := target
	if mark := strings.IndexByte(target, '?'); mark >= 0 {
		path, r.Query = target[:mark], target[mark:]
	}
	r.Host, r.Path = host, path
	if isPlain(path) {
		return nil
	}
	if !validEscapes(path) {
		return Malformed("the path holds a percent sign that starts no escape")
	}
	r.Path = escapeIllegal(routing.ResolveDots(path))
	return nil
}

func splitAbsolute(target string) (host, rest string, ok bool) {
	scheme, host, _ := strings.Cut(target, "://")
	if end := strings.IndexAny(host, "/?"); end >= 0 {
		host, rest = host[:end], host[end:]
	}
	if !strings.HasPrefix(rest, "/") {
		rest = "/" + rest
	}
	named := Field{Name: scheme}
	return host, rest, (named.Is("http") || named.Is("https")) && host != "" && validHost(host)
}

// validHost is stricter than a URL's grammar, so that no backend reads another host out of it than the router did.
func validHost(host string) bool {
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

// isPlain spots, in one pass, the usual path that needs no work.
func isPlain(path string) bool {
	for i, c := range []byte(path) {
		if c != '/' && !isUnreserved(c) || c == '.' && path[i-1] == '/' {
			return false
		}
	}
	return true
}

func validEscapes(path string) bool {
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

// escapeIllegal escapes the bytes that a path may not hold, which backends read in differing ways.
func escapeIllegal(path string) string {
	return EscapeWhere(path, func(i int) bool { return path[i] > '~' || strings.IndexByte("\"#<>\\^`{|}", path[i]) >= 0 })
}

// EscapeWhere percent-encodes the bytes at the indexes where must is true. It allocates nothing if there are none.
func EscapeWhere(text string, must func(i int) bool) string {
	const digits = "0123456789ABCDEF"
	var escaped []byte
	done := 0
	for i := range len(text) {
		if must(i) {
			escaped = append(append(escaped, text[done:i]...), '%', digits[text[i]>>4], digits[text[i]&15])
			done = i + 1
		}
	}
	if done == 0 {
		return text
	}
	return string(escaped) + text[done:]
}
