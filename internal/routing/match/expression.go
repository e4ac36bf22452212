package match

import (
	"regexp"
	"regexp/syntax"
	"unicode"
	"unicode/utf8"

	"github.com/berth-lb/berth/internal/routing"
)

// Expression is a regular expression whose matches are charged to a Budget.
type Expression struct {
	compiled *regexp.Regexp
	// start is ASCII in lower case. Every text that matches begins with it, in either case.
	start string
	// width is about the number of instructions, which is the most steps that one character can take.
	width int
}

// NewExpression measures a compiled expression.
func NewExpression(compiled *regexp.Regexp) *Expression {
	parsed, _ := syntax.Parse(compiled.String(), syntax.Perl) // It has been compiled.
	e := &Expression{compiled: compiled, width: routing.StepsPerCharacter(compiled.String())}
	if parsed.Op == syntax.OpConcat && parsed.Sub[0].Op == syntax.OpBeginText {
		e.start, _ = startOf(parsed)
	}
	return e
}

// Matches is false once the budget is exhausted.
func (e *Expression) Matches(text string, budget *Budget) bool {
	switch {
	case !budget.spend(1) || !mayBegin(text, e.start):
		return false
	case budget == nil:
		return e.compiled.MatchString(text)
	}
	budget.reader = meteredReader{budget: budget, rest: text, width: e.width}
	return budget.spend(e.width) && e.compiled.MatchReader(&budget.reader) && !budget.Exhausted()
}

// mayBegin leaves text outside ASCII to the expression, since such a letter can be another case of an ASCII one.
func mayBegin(text, start string) bool {
	if len(text) < len(start) {
		return false
	}
	for i := range len(start) {
		c := text[i]
		if c >= utf8.RuneSelf {
			return true
		}
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != start[i] {
			return false
		}
	}
	return true
}

// startOf returns the literal text that a node begins with, and whether the node matches nothing more.
func startOf(node *syntax.Regexp) (start string, whole bool) {
	// A longer start would cost more to compare than the one step that it is charged.
	const longest = 64
	switch node.Op {
	case syntax.OpBeginText, syntax.OpEmptyMatch:
		return "", true
	case syntax.OpLiteral:
		for _, c := range node.Rune {
			if c >= utf8.RuneSelf || len(start) == longest {
				return start, false
			}
			start += string(unicode.ToLower(c))
		}
		return start, true
	case syntax.OpConcat, syntax.OpCapture:
		for _, sub := range node.Sub {
			more, all := startOf(sub)
			start += more
			if !all || len(start) >= longest {
				return start[:min(len(start), longest)], false
			}
		}
		return start, true
	default:
		return "", false
	}
}

// LongestPath is the longest path that nginx and Traefik should try a host's expressions on, or 0 for any length.
// Those engines cannot count steps, so the length follows from the most that one character could cost.
func (v *VirtualHost) LongestPath(host string) int {
	// Applications need paths of the shortest length. A limit past the longest would cost an engine more memory than it saves.
	const shortest, longest = 1000, 8000
	routes := v.hosts.Get(host)
	if routes == nil || host == "" {
		return 0
	}
	widths := map[string]int{}
	for _, p := range routes.patterns {
		if p.expression != nil {
			widths[p.expression.start] += p.expression.width
		}
	}
	// A path gets past the literal start of an expression only if it begins with that start.
	widest := 1
	for start := range widths {
		width := 0
		for end := range len(start) + 1 {
			width += widths[start[:end]]
		}
		widest = max(widest, width)
	}
	if routing.MaxSteps/widest > longest {
		return 0
	}
	return max(routing.MaxSteps/widest, shortest)
}
