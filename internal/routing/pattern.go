package routing

import (
	"regexp"
	"regexp/syntax"
)

// This file compiles the regular expressions that tenants write, which the code also calls patterns. One proxy can
// serve many tenants, so the size of an expression and the work of matching it are both limited.

// These limit the text of a tenant's regular expression, and the number of instructions that it compiles to.
// A match costs at most the number of instructions times the length of the input.
const (
	maxPatternBytes = 1024
	maxPatternSteps = 2000
)

// MaxSteps limits the work of finding one request's route, including the checks of its alternate paths.
// A step is one instruction of a regular expression applied to one character, or one byte compared.
const MaxSteps = 5_000_000

// CompilePattern compiles a tenant's regular expression, and refuses one that is too large.
// The error includes a remedy.
func CompilePattern(pattern string) (*regexp.Regexp, error) {
	if err := CheckPattern(pattern); err != nil {
		return nil, err
	}
	return regexp.Compile(pattern)
}

// CompilePath compiles the value of a PathRegex. The result is anchored at the start of the path, and ignores case.
func CompilePath(value string) (*regexp.Regexp, error) {
	// The expression is checked by itself first. Otherwise a value such as "a)|(b" could escape from the anchored group.
	if err := CheckAnchored(value); err != nil {
		return nil, err
	}
	return regexp.Compile("(?is)^(?:" + value + ")")
}

// CompileWhole compiles an expression that must match the whole input.
func CompileWhole(value string) (*regexp.Regexp, error) {
	if err := CheckAnchored(value); err != nil {
		return nil, err
	}
	return regexp.Compile("^(?:" + value + ")$")
}

// StepsPerCharacter estimates the largest number of steps that an expression can take for one character of input.
// It returns 0 for an expression that does not parse.
func StepsPerCharacter(pattern string) int {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0
	}
	return countSteps(parsed)
}

// countSteps estimates the number of instructions that a node of a parse tree compiles to.
func countSteps(node *syntax.Regexp) int {
	steps := 0
	for _, sub := range node.Sub {
		steps += countSteps(sub)
	}
	switch node.Op {
	case syntax.OpLiteral:
		return len(node.Rune)
	case syntax.OpConcat:
		return steps
	case syntax.OpCapture:
		return steps + 2
	case syntax.OpAlternate:
		return steps + len(node.Sub) - 1
	case syntax.OpRepeat:
		copies := max(node.Min, node.Max, 1)
		return steps*copies + max(copies-node.Min, 1)
	default:
		return steps + 1
	}
}
