package routing

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// ResolveDots removes the "." and ".." segments from an absolute path that is still escaped.
// It also recognises dots that are written as %2e.
// Other escapes and empty segments are kept, because they matter to some applications.
// A path without dot segments is returned unchanged.
func ResolveDots(path string) string {
	if !hasDotSegment(path) {
		return path
	}
	kept := []string{""}
	endsInDots := false
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		count := countDots(segment)
		endsInDots = count > 0
		if count == 0 {
			kept = append(kept, segment)
		} else if count == 2 && len(kept) > 1 {
			kept = kept[:len(kept)-1]
		}
	}
	if endsInDots {
		kept = append(kept, "")
	}
	return strings.Join(kept, "/")
}

func hasDotSegment(path string) bool {
	for segment := range strings.SplitSeq(path, "/") {
		if countDots(segment) > 0 {
			return true
		}
	}
	return false
}

// countDots returns 1 for a "." segment, 2 for a ".." segment, and 0 for any other segment. A dot may be escaped.
func countDots(segment string) int {
	for count := 1; count <= 2; count++ {
		switch {
		case strings.HasPrefix(segment, "."):
			segment = segment[1:]
		case strings.HasPrefix(segment, "%2e"), strings.HasPrefix(segment, "%2E"):
			segment = segment[3:]
		default:
			return 0
		}
		if segment == "" {
			return count
		}
	}
	return 0
}

// PathKey normalises a path for matching. Routes and requests are compared only in this form, so that /%61dmin cannot
// get past a route for /admin.
//
// PathKey decodes every escape except two. %2F stays because it does not separate segments. %25 stays because a bare
// percent sign would make the result ambiguous. A byte that is not valid UTF-8 is escaped, because JSON cannot carry it.
func PathKey(path string) string {
	key := decodeEscapes(path)
	if utf8.ValidString(key) {
		return key
	}
	var valid strings.Builder
	for len(key) > 0 {
		character, size := utf8.DecodeRuneInString(key)
		if character == utf8.RuneError && size == 1 {
			fmt.Fprintf(&valid, "%%%02X", key[0])
		} else {
			valid.WriteString(key[:size])
		}
		key = key[size:]
	}
	return valid.String()
}

// decodeEscapes decodes every percent escape except %2F and %25, which it writes in upper case.
func decodeEscapes(path string) string {
	if !strings.Contains(path, "%") {
		return path
	}
	var key strings.Builder
	key.Grow(len(path))
	for i := 0; i < len(path); i++ {
		if path[i] != '%' {
			key.WriteByte(path[i])
			continue
		}
		decoded := byte('%') // A percent sign that starts no escape is a literal one.
		if i+2 < len(path) {
			if value, err := strconv.ParseUint(path[i+1:i+3], 16, 8); err == nil {
				decoded = byte(value)
				i += 2
			}
		}
		switch decoded {
		case '/':
			key.WriteString("%2F")
		case '%':
			key.WriteString("%25")
		default:
			key.WriteByte(decoded)
		}
	}
	return key.String()
}
