package routing

import (
	"regexp"
)

// The work of a match is at most the product of the program's size and the path's length.
const maxPatternBytes, maxPatternSteps = 1024, 2000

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
