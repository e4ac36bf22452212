package routing

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// The work of a match is at most the product of the program's size and the path's length.
const maxPatternBytes, maxPatternSteps = 1024, 2000

// CompilePattern compiles a tenant's regular expression, of a bounded size. Its error has the remedy.
func CompilePattern(pattern string) (*regexp.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("the expression has %d bytes; write at most %d", len(pattern), maxPatternBytes)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if failure, failed := errors.AsType[*syntax.Error](err); failed {
		return nil, fmt.Errorf("the expression has %s at %.40q; write it in RE2's syntax, which has no lookaround or backreference", failure.Code, failure.Expr)
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > maxPatternSteps {
		return nil, errors.New("the expression repeats too much; write a simpler one")
	}
	return regexp.Compile(pattern)
}

// CompilePath compiles the value of a PathRegex.
func CompilePath(value string) (*regexp.Regexp, error) {
	// Alone first, or a stray parenthesis could undo the anchor.
	if _, err := CompilePattern(value); err != nil {
		return nil, err
	}
	return regexp.Compile("(?is)^(?:" + value + ")")
}

// CompileWhole compiles an expression that must match all of a text.
func CompileWhole(value string) (*regexp.Regexp, error) {
	if _, err := CompilePattern(value); err != nil {
		return nil, err
	}
	return regexp.Compile("^(?:" + value + ")$")
}

// pattern is a route that is found by trying it.
type pattern struct {
	*entry
	value string
	// expression is nil for PathBegins.
	expression *regexp.Regexp
}

func (p pattern) matches(path string) bool {
	if p.expression == nil {
		return strings.HasPrefix(path, p.value)
	}
	return p.expression.MatchString(path)
}

// expressions are compiled already, and keyed by their PathRegex.
type expressions map[string]*regexp.Regexp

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
		var err error
		if added.expression, err = CompilePath(path.Value); err != nil {
			return // No translator lets one through.
		}
	}
	// Routes come last by name first, so of two as long the first by name ends up ahead.
	i, _ := slices.BinarySearchFunc(s.patterns, len(path.Value), func(p pattern, length int) int { return length - len(p.value) })
	s.patterns = slices.Insert(s.patterns, i, added)
}
