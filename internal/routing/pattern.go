package routing

import (
	"regexp"
	"regexp/syntax"
)

// The work of a match is at most the product of the program's size and the path's length.
const maxPatternBytes, maxPatternSteps = 1024, 2000

// MaxSteps bounds the work of finding one request's route, over all readings of its path.
// A step is one instruction of a regular expression applied to one character, or one byte compared.
const MaxSteps = 5_000_000

// CompilePattern compiles a tenant's regular expression, of a bounded size. Its error has the remedy.
func CompilePattern(pattern string) (*regexp.Regexp, error) {
	if err := CheckPattern(pattern); err != nil {
		return nil, err
	}
	return regexp.Compile(pattern)
}

// CompilePath compiles the value of a PathRegex.
func CompilePath(value string) (*regexp.Regexp, error) {
	// Alone first, or a stray parenthesis could undo the anchor.
	if err := CheckAnchored(value); err != nil {
		return nil, err
	}
	return regexp.Compile("(?is)^(?:" + value + ")")
}

// CompileWhole compiles an expression that must match all of a text.
func CompileWhole(value string) (*regexp.Regexp, error) {
	if err := CheckAnchored(value); err != nil {
		return nil, err
	}
	return regexp.Compile("^(?:" + value + ")$")
}

// StepsPerCharacter is the most steps that an expression can take for one character of a text.
func StepsPerCharacter(pattern string) int {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0
	}
	return widthOf(parsed)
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
