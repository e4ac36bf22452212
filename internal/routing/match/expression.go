package match

import (
	"regexp"
	"regexp/syntax"
	"unicode"
	"unicode/utf8"

	"github.com/berth-lb/berth/internal/routing"
)

// This file runs regular expressions under a Budget, which limits the work of matching one request. Work is counted in
// steps. A step is one instruction of an expression applied to one character.

// Expression is a regular expression whose matches are charged to a Budget.
type Expression struct {
	compiled *regexp.Regexp
	// prefix is lower-case ASCII text that every match starts with, ignoring case. It rules out most inputs cheaply.
	prefix string
	// stepsPerCharacter is the most that one character of input can cost. It is roughly the number of instructions.
	stepsPerCharacter int
}

// NewExpression wraps a compiled expression, and works out its cost and its literal prefix.
func NewExpression(compiled *regexp.Regexp) *Expression {
	parsed, _ := syntax.Parse(compiled.String(), syntax.Perl) // This cannot fail for an expression that has compiled.
	e := &Expression{compiled: compiled, stepsPerCharacter: routing.StepsPerCharacter(compiled.String())}
	// The prefix is compared with the start of the input, so only an expression that starts with ^ gets one.
	if parsed.Op == syntax.OpConcat && parsed.Sub[0].Op == syntax.OpBeginText {
		e.prefix, _ = literalPrefix(parsed)
	}
	return e
}

// Matches reports whether the expression matches a text. It returns false if the budget runs out.
func (e *Expression) Matches(text string, budget *Budget) bool {
	switch {
	case !budget.spend(1) || !mayHavePrefix(text, e.prefix):
		return false
	case budget == nil:
		return e.compiled.MatchString(text)
	}
	budget.reader = meteredReader{budget: budget, rest: text, stepsPerCharacter: e.stepsPerCharacter}
	// The reader ends the text early if the budget runs out, so a match counts only if some budget is left.
	return budget.spend(e.stepsPerCharacter) && e.compiled.MatchReader(&budget.reader) && !budget.Exhausted()
}

// mayHavePrefix reports whether a text may start with a lower-case ASCII prefix, ignoring case. It returns true at the
// first byte outside ASCII, because such a letter can be another case of an ASCII letter, as the Kelvin sign is of k.
func mayHavePrefix(text, prefix string) bool {
	if len(text) < len(prefix) {
		return false
	}
	for i := range len(prefix) {
		c := text[i]
		if c >= utf8.RuneSelf {
			return true
		}
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != prefix[i] {
			return false
		}
	}
	return true
}

// literalPrefix returns, in lower case, the ASCII text that every match of a node starts with.
// The second result is true if the node matches only that text.
func literalPrefix(node *syntax.Regexp) (prefix string, whole bool) {
	// Matches charges one step for comparing the prefix, which would be too little for a longer one.
	const maxPrefixBytes = 64
	switch node.Op {
	case syntax.OpBeginText, syntax.OpEmptyMatch:
		return "", true
	case syntax.OpLiteral:
		for _, c := range node.Rune {
			if c >= utf8.RuneSelf || len(prefix) == maxPrefixBytes {
				return prefix, false
			}
			prefix += string(unicode.ToLower(c))
		}
		return prefix, true
	case syntax.OpConcat, syntax.OpCapture:
		for _, sub := range node.Sub {
			more, all := literalPrefix(sub)
			prefix += more
			if !all || len(prefix) >= maxPrefixBytes {
				return prefix[:min(len(prefix), maxPrefixBytes)], false
			}
		}
		return prefix, true
	default:
		return "", false
	}
}

// LongestPath returns the longest path, in bytes, that nginx and Traefik should match against a host's expressions.
// It returns 0 if no limit is needed. Those engines cannot count steps, so the limit assumes the worst cost for every character.
func (v *VirtualHost) LongestPath(host string) int {
	// The limit is never below minLimit, because applications need paths of that length.
	// A limit above maxLimit is left out, because enforcing it would cost the engine more memory than it saves.
	const minLimit, maxLimit = 1000, 8000
	routes := v.hosts.Get(host)
	if routes == nil || host == "" {
		return 0
	}
	stepsByPrefix := map[string]int{}
	for _, p := range routes.patterns {
		if p.expression != nil {
			stepsByPrefix[p.expression.prefix] += p.expression.stepsPerCharacter
		}
	}
	// An expression is costly only for the paths that start with its prefix. So the worst case for a path that starts
	// with one prefix is the sum over that prefix and all the shorter prefixes that it starts with.
	maxSteps := 1
	for prefix := range stepsByPrefix {
		steps := 0
		for end := range len(prefix) + 1 {
			steps += stepsByPrefix[prefix[:end]]
		}
		maxSteps = max(maxSteps, steps)
	}
	if routing.MaxSteps/maxSteps > maxLimit {
		return 0
	}
	return max(routing.MaxSteps/maxSteps, minLimit)
}
