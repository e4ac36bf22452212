package nginx

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// A tenant's text enters the file through quote, literal or a pattern, or is replaced by its digest.

// maxWord is a little under the 4 KiB that nginx allows one word of its file.
const maxWord = 4000

// quote makes one word of any text. It is for places where nginx expands no variables, or is meant to.
func quote(text string) string {
	for _, escape := range [...][2]string{{`\`, `\\`}, {`"`, `\"`}, {"\n", `\n`}, {"\r", `\r`}, {"\x00", ""}} {
		text = strings.ReplaceAll(text, escape[0], escape[1])
	}
	return `"` + text + `"`
}

// inert keeps variables out of text. nginx has no escape for a dollar sign, so a variable holds one.
func inert(text string) string { return strings.ReplaceAll(text, "$", "${dollar}") }

func literal(text string) string { return quote(inert(text)) }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:10])
}

func isPlain(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '/'
}

// pattern is a regular expression for exactly this text.
func pattern(text string) string {
	var out strings.Builder
	for _, c := range []byte(text) {
		if isPlain(c) {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, `\x%02x`, c)
		}
	}
	return out.String()
}

// validHost is true of the hosts that a request can name.
func validHost(host string) bool {
	name := strings.TrimPrefix(host, "*.")
	return name != "" && len(name) <= 253 && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}

// hostKey is a key in a map of "=$name". The sign keeps a host from being a keyword, such as "include".
func hostKey(host string) string {
	if parent, wild := strings.CutPrefix(host, "*."); wild {
		return quote(`~*^=[^.]+\.` + pattern(parent) + "$")
	}
	return quote("=" + host)
}

// lines is part of a file. It knows which routes each line is there for, since nginx names a line when it refuses one.
type lines struct {
	text   []string
	routes [][]string
}

func (l *lines) add(text string) { l.addFor(nil, text) }

func (l *lines) addFor(routes []string, text string) {
	for line := range strings.SplitSeq(strings.Trim(text, "\n"), "\n") {
		l.text, l.routes = append(l.text, line), append(l.routes, routes)
	}
}

func (l *lines) join(other lines) {
	l.text, l.routes = append(l.text, other.text...), append(l.routes, other.routes...)
}

// pool names each distinct text once, so that routes which are alike share nginx's memory.
type pool struct {
	numbers map[string]int
	texts   []string
	routes  [][]string
}

func (p *pool) number(text, route string) int {
	number, known := p.numbers[text]
	if !known {
		if p.numbers == nil {
			p.numbers = map[string]int{}
		}
		number = len(p.texts)
		p.numbers[text], p.texts, p.routes = number, append(p.texts, text), append(p.routes, nil)
	}
	if route != "" {
		p.routes[number] = append(p.routes[number], route)
	}
	return number
}
