// Package pathregex translates a tenant's path expression for nginx and Traefik. The tenant writes about the decoded
// path, but the engines match a path that is still percent-encoded. The result is built from the parse tree, so none of
// the tenant's text reaches an engine. Packages nginx and traefik call it while they render.
package pathregex

import (
	"fmt"
	"math"
	"regexp/syntax"
	"strings"
	"unicode"

	"github.com/berth-lb/berth/internal/routing"
)

// Dialect holds the regular expression syntax that differs between engines.
type Dialect struct {
	// NonASCII matches one character outside ASCII, raw or percent-encoded.
	NonASCII string
	// Group returns the text that opens a capture group.
	Group func(number int) string
}

// Path translates the expression of a PathRegex. The result is anchored at the start of the path, and ignores case.
func (d Dialect) Path(path routing.PathMatch) (string, error) {
	expression, _, err := d.restate(path.Value)
	return "(?is)^" + expression, err
}

// Rank orders the paths of one host as match.Router does. The path with the higher rank is tried first: exact paths,
// and then the others by length. A pattern is a regular expression or a string prefix. Lengths are doubled to leave
// room for breaking ties.
func Rank(path routing.PathMatch) int {
	switch path.Type {
	case routing.PathExact:
		return math.MaxInt32
	case routing.PathPrefix: // A prefix wins over a pattern of the same length.
		return max(2*len(strings.TrimRight(path.Value, "/"))+2, 3)
	default:
		if len(path.Value) <= 1 { // Even the prefix "/" wins over so short a pattern.
			return len(path.Value)
		}
		return 2*len(path.Value) + 1
	}
}

// LeadingWord returns the letters and digits that follow the first slash in every path that a pattern matches. They are
// in lower case, and must be compared without regard to case.
func LeadingWord(path routing.PathMatch) string {
	start := path.Value
	if path.Type == routing.PathRegex {
		start = routing.LiteralPrefix(path.Value)
	}
	const maxLength = 80
	start, rooted := strings.CutPrefix(strings.ToLower(start[:min(len(start), maxLength)]), "/")
	if !rooted {
		return ""
	}
	return strings.TrimSuffix(start, strings.TrimLeft(start, "abcdefghijklmnopqrstuvwxyz0123456789"))
}

// Rewrite translates a rewrite's expression, and returns its number of captures. The result is anchored at the start of
// the path.
func (d Dialect) Rewrite(path routing.PathMatch, rewrite *routing.Rewrite) (expression string, captures int, err error) {
	pattern := rewrite.Pattern
	skip := ""
	// A rewrite with no expression of its own uses the route's. Its own expression may match anywhere in the path.
	if pattern == "" && path.Type == routing.PathRegex {
		pattern = path.Value
	} else if pattern != "" {
		skip = `(?:[^%]|%..)*?` // Skip whole characters, so that no match starts inside a percent escape.
	}
	expression, captures, err = d.restate(pattern)
	return "(?is)^" + skip + expression, captures, err
}

// restate translates an expression about a decoded path into an unanchored expression about the percent-encoded path.
func (d Dialect) restate(pattern string) (expression string, captures int, err error) {
	if err := routing.CheckPattern(pattern); err != nil {
		return "", 0, err
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl|syntax.FoldCase|syntax.DotNL)
	if err != nil {
		return "", 0, err
	}
	expression, err = d.write(parsed)
	return expression, parsed.MaxCap(), err
}

// write translates one node of the parse tree. The result can be concatenated with any other without more parentheses.
func (d Dialect) write(node *syntax.Regexp) (string, error) {
	parts := make([]string, len(node.Sub))
	for i, sub := range node.Sub {
		var err error
		parts[i], err = d.write(sub)
		if err != nil {
			return "", err
		}
	}
	repeat := func(times string) (string, error) {
		if node.Flags&syntax.NonGreedy != 0 {
			times += "?"
		}
		return "(?:" + parts[0] + ")" + times, nil
	}
	switch node.Op {
	case syntax.OpLiteral:
		for _, c := range node.Rune {
			parts = append(parts, d.class([]rune{c, c}))
		}
		return strings.Join(parts, ""), nil
	case syntax.OpCharClass, syntax.OpNoMatch:
		return d.class(node.Rune), nil
	case syntax.OpAnyChar: // An ASCII character other than %, an escaped ASCII character, or a character outside ASCII.
		return `(?:[\x00-\x24\x26-\x7f]|%[0-7].|` + d.NonASCII + ")", nil
	case syntax.OpAnyCharNotNL:
		return d.class([]rune{0, '\n' - 1, '\n' + 1, unicode.MaxRune}), nil
	case syntax.OpEmptyMatch, syntax.OpConcat:
		return strings.Join(parts, ""), nil
	case syntax.OpAlternate:
		return "(?:" + strings.Join(parts, "|") + ")", nil
	case syntax.OpCapture:
		return d.Group(node.Cap) + parts[0] + ")", nil
	case syntax.OpBeginText:
		return "^", nil
	case syntax.OpEndText:
		return `\z`, nil
	case syntax.OpStar:
		return repeat("*")
	case syntax.OpPlus:
		return repeat("+")
	case syntax.OpQuest:
		return repeat("?")
	case syntax.OpRepeat:
		if node.Max < 0 {
			return repeat(fmt.Sprintf("{%d,}", node.Min))
		}
		return repeat(fmt.Sprintf("{%d,%d}", node.Min, node.Max))
	default:
		return "", fmt.Errorf("the path's regular expression has %.40q, which this provider cannot use; write a simpler expression", node)
	}
}

// class returns an expression for one character of the ranges, in either case, raw or percent-encoded. ranges holds
// pairs of a first and a last character. The expression matches either all characters outside ASCII or none, and é is
// the sample that decides. [^\s\S] matches nothing.
func (d Dialect) class(ranges []rune) string {
	has := func(c rune) bool {
		for i := 0; i < len(ranges); i += 2 {
			for _, each := range []rune{unicode.ToLower(c), unicode.ToUpper(c)} {
				if ranges[i] <= each && each <= ranges[i+1] {
					return true
				}
			}
		}
		return false
	}
	if len(ranges) == 0 {
		return `[^\s\S]`
	}
	if c := unicode.ToLower(ranges[0]); len(ranges) == 2 && ranges[0] == ranges[1] && 'a' <= c && c <= 'z' {
		// A single letter gets a short form, since nginx limits an expression's length. For "a" it is (?:a|%[46]1),
		// which covers the escapes of both cases.
		return fmt.Sprintf("(?:%c|%%[%x%x]%x)", c, c>>4-2, c>>4, c&15)
	}
	var choices []string
	if raw := asciiClass(func(c rune) bool { return c != '%' && has(c) }); raw != "" {
		choices = append(choices, raw)
	}
	// Add the escapes %00 to %7f, grouped by their first digit.
	for high := rune(0); high < 8; high++ {
		// An escaped slash is not decoded for matching, so the tenant's expression sees a percent sign there.
		escapes := func(low rune) bool {
			c := high<<4 | low
			if c == '/' {
				return has('%')
			}
			return has(c)
		}
		digits := ""
		for low := range rune(16) {
			if escapes(low) {
				digits += fmt.Sprintf("%x", low)
			}
		}
		if len(digits) == 16 {
			choices = append(choices, fmt.Sprintf("%%%d.", high))
		} else if digits != "" {
			choices = append(choices, fmt.Sprintf("%%%d[%s]", high, digits))
		}
	}
	if has('é') {
		choices = append(choices, d.NonASCII)
	}
	if len(choices) == 0 {
		return `[^\s\S]`
	}
	return "(?:" + strings.Join(choices, "|") + ")"
}

// asciiClass returns a character class of the ASCII characters that pass a test, or "" if none does.
func asciiClass(has func(rune) bool) string {
	const end, format = 0x80, `\x%02x`
	text := ""
	for c := rune(0); c < end; c++ {
		if !has(c) {
			continue
		}
		first := c
		for c+1 < end && has(c+1) {
			c++
		}
		text += fmt.Sprintf(format, first)
		if c > first {
			text += "-" + fmt.Sprintf(format, c)
		}
	}
	if text == "" {
		return ""
	}
	return "[" + text + "]"
}
