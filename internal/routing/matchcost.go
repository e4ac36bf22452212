package routing

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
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
	e := &Expression{compiled: compiled, width: widthOf(parsed)}
	if parsed.Op == syntax.OpConcat && parsed.Sub[0].Op == syntax.OpBeginText {
		e.start, _ = startOf(parsed)
	}
	return e
}

// StepsPerCharacter is the most steps that an expression can take for one character of a text.
func StepsPerCharacter(pattern string) int {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0
	}
	return widthOf(parsed)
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

func widthOf(node *syntax.Regexp) int {
	width := 0
	for _, sub := range node.Sub {
		width += widthOf(sub)
	}
	switch node.Op {
	case syntax.OpLiteral:
		return len(node.Rune)
	case syntax.OpConcat:
		return width
	case syntax.OpCapture:
		return width + 2
	case syntax.OpAlternate:
		return width + len(node.Sub) - 1
	case syntax.OpRepeat:
		copies := max(node.Min, node.Max, 1)
		return width*copies + max(copies-node.Min, 1)
	default:
		return width + 1
	}
}

// pattern is a route that is found by trying it.
type pattern struct {
	*entry
	value string
	// expression is nil for PathBegins.
	expression *Expression
}

func (p pattern) matches(path string, budget *Budget) bool {
	if p.expression == nil {
		return budget.spend(1) && strings.HasPrefix(path, p.value)
	}
	return p.expression.Matches(path, budget)
}

// expressions are compiled already, and keyed by their PathRegex.
type expressions map[string]*Expression

func (s *site) expressions() expressions {
	if s == nil || len(s.patterns) == 0 {
		return nil
	}
	known := expressions{}
	for _, p := range s.patterns {
		if p.expression != nil {
			known[p.value] = p.expression
		}
	}
	return known
}

func (s *site) addPattern(path PathMatch, e *entry, known expressions) {
	added := pattern{entry: e, value: path.Value}
	if path.Type == PathRegex {
		added.expression = known[path.Value]
	}
	if path.Type == PathRegex && added.expression == nil {
		compiled, err := CompilePath(path.Value)
		if err != nil {
			return // No translator lets one through.
		}
		added.expression = NewExpression(compiled)
		known[path.Value] = added.expression
	}
	// Routes come last by name first, so of two as long the first by name ends up ahead.
	i, _ := slices.BinarySearchFunc(s.patterns, len(path.Value), func(p pattern, length int) int { return length - len(p.value) })
	s.patterns = slices.Insert(s.patterns, i, added)
}

// LongestPath is the longest path that nginx and Traefik should try a host's expressions on, or 0 for any length.
// Those engines cannot count steps, so the length follows from the most that one character could cost.
func (m *Matcher) LongestPath(host string) int {
	// Applications need paths of the shortest length. A limit past the longest would cost an engine more memory than it saves.
	const shortest, longest = 1000, 8000
	s := m.hosts.Get(host)
	if s == nil {
		return 0
	}
	widths := map[string]int{}
	for _, p := range s.patterns {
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
	if MaxSteps/widest > longest {
		return 0
	}
	return max(MaxSteps/widest, shortest)
}
