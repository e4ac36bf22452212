package nginx

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// A tenant's text must enter the configuration through the functions quote, literal or escapeRegex, or be replaced by
// its digest. Otherwise the text could inject directives. A word is one argument of a directive, with its quotes.

// maxWord is a little under the 4 KiB that nginx allows for one word of its configuration.
const maxWord = 4000

// quote turns any text into one configuration word. It leaves dollar signs alone, so use it only where nginx expands no
// variables, or where the text is meant to hold them.
func quote(text string) string {
	for _, escape := range [...][2]string{{`\`, `\\`}, {`"`, `\"`}, {"\n", `\n`}, {"\r", `\r`}, {"\x00", ""}} {
		text = strings.ReplaceAll(text, escape[0], escape[1])
	}
	return `"` + text + `"`
}

// escapeDollars stops nginx from expanding variables in text. nginx has no escape for a dollar sign, so the variable
// $dollar holds one.
func escapeDollars(text string) string { return strings.ReplaceAll(text, "$", "${dollar}") }

// literal turns any text into one configuration word in which nginx expands nothing.
func literal(text string) string { return quote(escapeDollars(text)) }

// digest returns an 80-bit hash of text, for use in the name of a file, zone or upstream.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:10])
}

func needsNoEscape(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '/'
}

// escapeRegex returns a regular expression that matches exactly this text.
func escapeRegex(text string) string {
	var out strings.Builder
	for _, c := range []byte(text) {
		if needsNoEscape(c) {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, `\x%02x`, c)
		}
	}
	return out.String()
}

// validHost reports whether a host is a DNS name or wildcard that a request could match.
func validHost(host string) bool {
	name := strings.TrimPrefix(host, "*.")
	return name != "" && len(name) <= 253 && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}

// hostKey returns the key that matches a host in an nginx map block, such as `map "=$host" ...`. The key and the map's input both
// start with an equals sign. Otherwise nginx would read a host such as "include" as a keyword.
func hostKey(host string) string {
	if parent, wild := strings.CutPrefix(host, "*."); wild {
		return quote(`~*^=[^.]+\.` + escapeRegex(parent) + "$")
	}
	return quote("=" + host)
}

// lines is part of a configuration file, with the routes that each line belongs to. If nginx rejects the file, its error has a
// line number. The driver then closes the routes of that line.
type lines struct {
	text   []string
	routes [][]string
}

func (l *lines) add(text string) { l.addFor(nil, text) }

func (l *lines) addFor(routes []string, text string) {
	for line := range strings.SplitSeq(strings.Trim(text, "\n"), "\n") {
		l.text = append(l.text, line)
		l.routes = append(l.routes, routes)
	}
}

func (l *lines) join(other lines) {
	l.text = append(l.text, other.text...)
	l.routes = append(l.routes, other.routes...)
}

// textPool numbers distinct texts, so that similar routes share declarations and nginx uses less memory.
type textPool struct {
	numbers map[string]int
	texts   []string
	routes  [][]string
}

// number returns the ID of a text, which is its position in the pool. It also records that the named route uses the
// text.
func (p *textPool) number(text, route string) int {
	number, known := p.numbers[text]
	if !known {
		if p.numbers == nil {
			p.numbers = map[string]int{}
		}
		number = len(p.texts)
		p.numbers[text] = number
		p.texts = append(p.texts, text)
		p.routes = append(p.routes, nil)
	}
	if route != "" {
		p.routes[number] = append(p.routes[number], route)
	}
	return number
}
