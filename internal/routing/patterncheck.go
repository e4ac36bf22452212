package routing

import (
	"errors"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"github.com/berth-lb/berth/internal/base/fault"
)

// This file validates and measures a tenant's regular expression from its parse tree, without compiling it.
// Compiling can take a thousand times as long as parsing, which the operator cannot afford.

// CheckPattern returns an error for every expression that CompilePattern would refuse. The error includes a remedy.
func CheckPattern(pattern string) error {
	_, err := parsePattern(pattern)
	return err
}

// CheckAnchored returns an error for every expression that CompilePath or CompileWhole would refuse.
func CheckAnchored(value string) error {
	if err := CheckPattern(value); err != nil {
		return err
	}
	// A \Q without an \E would also quote the closing parenthesis that CompilePath and CompileWhole add.
	if strings.Contains(value, `\Q`) {
		if _, err := syntax.Parse("(?:"+value+")", syntax.Perl); err != nil {
			return fault.Errorf("the expression has a \\Q with no \\E").WithRemedy("add \\E after the quoted text")
		}
	}
	return nil
}

// parsePattern parses an expression, and checks it against maxPatternBytes and maxPatternSteps.
func parsePattern(pattern string) (*syntax.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fault.Errorf("the expression has %d bytes", len(pattern)).WithRemedy("write at most %d bytes", maxPatternBytes)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if failure, failed := errors.AsType[*syntax.Error](err); failed {
		return nil, fault.Errorf("the expression has %s at %.40q", failure.Code, failure.Expr).
			WithRemedy("write it in RE2's syntax, which has no lookaround or backreference")
	}
	if err != nil || sizeOfProgram(parsed).instructions > maxPatternSteps {
		return nil, fault.Errorf("the expression is too large once its repeats are expanded").
			WithRemedy("write a simpler one, such as [a-z]+ in place of [a-z]{1,1000}")
	}
	return parsed, nil
}

// programSize is the size of a compiled expression.
type programSize struct {
	// instructions is the number of instructions in the compiled program.
	instructions int64
	// runes is the number of range bounds in the character classes.
	runes int64
}

// sizeOfProgram returns the compiled size of a whole expression.
func sizeOfProgram(parsed *syntax.Regexp) programSize {
	size := sizeOfNode(parsed)
	size.instructions += 2 // Every program has an instruction for failure and one for success.
	return size
}

// sizeOfNode returns the compiled size of a node of a parse tree.
// It never counts fewer instructions than syntax.Compile makes.
func sizeOfNode(node *syntax.Regexp) programSize {
	var size programSize
	for _, sub := range node.Sub {
		inner := sizeOfNode(sub)
		size.instructions += inner.instructions
		size.runes += inner.runes
	}
	switch node.Op {
	case syntax.OpLiteral:
		size.instructions = int64(len(node.Rune))
	case syntax.OpCharClass:
		size = programSize{instructions: 1, runes: int64(len(node.Rune))}
	case syntax.OpCapture, syntax.OpStar:
		size.instructions += 2
	case syntax.OpPlus, syntax.OpQuest:
		size.instructions++
	case syntax.OpAlternate:
		size.instructions += int64(len(node.Sub) - 1)
	case syntax.OpRepeat:
		copies := int64(node.Max)
		branches := int64(node.Max - node.Min)
		if node.Max < 0 { // The repeat has no upper bound.
			copies = int64(max(node.Min, 1))
			branches = 2
		}
		size = programSize{instructions: size.instructions*copies + branches, runes: size.runes * copies}
	default:
	}
	size.instructions = max(size.instructions, 1)
	return size
}

// PatternBytes estimates the memory of a compiled expression.
// An invalid expression is never compiled, so it is charged only a fixed amount.
func PatternBytes(pattern string) int64 {
	const (
		fixedBytes = 1200
		stepBytes  = 140
		runeBytes  = 8
		// For a program with fewer than onePassSteps instructions, Go also tries to build a one-pass program.
		// That program has its own copy of each character class, and is charged onePassBytes for each instruction.
		onePassSteps = 1000
		onePassBytes = 80
		// Parsing a case-insensitive range visits every character in it, which takes milliseconds for a wide range.
		// So an expression with wide ranges (see countWideRanges) is not parsed here, and is charged wideRangeBytes for each.
		wideRangeBytes = 256 << 10
	)
	if wide := countWideRanges(pattern); wide > 0 && len(pattern) <= maxPatternBytes {
		const largestProgram = maxPatternSteps * (stepBytes + 1400*runeBytes) // The class of all letters has about 1,400 bounds.
		// A Unicode class can be very large, so the worst case is assumed.
		if strings.Contains(pattern, `\p`) || strings.Contains(pattern, `\P`) {
			return largestProgram
		}
		return fixedBytes + maxPatternSteps*stepBytes + wide*wideRangeBytes
	}
	parsed, err := parsePattern(pattern)
	if err != nil {
		return fixedBytes
	}
	size := sizeOfProgram(parsed)
	bytes := fixedBytes + size.instructions*stepBytes + size.runes*runeBytes
	if size.instructions < onePassSteps {
		bytes += size.instructions * onePassBytes
	}
	return bytes
}

// countWideRanges counts the character ranges that may end beyond U+07FF.
// It only scans the text, so it may count too many.
func countWideRanges(pattern string) (count int64) {
	if !strings.Contains(pattern, "[") {
		return 0
	}
	for {
		var found bool
		_, pattern, found = strings.Cut(pattern, "-")
		if !found {
			return count
		}
		// A character beyond U+07FF takes more than two bytes in UTF-8, and an escape \x{...} can name any character.
		if _, width := utf8.DecodeRuneInString(pattern); width > 2 || strings.HasPrefix(pattern, `\x{`) {
			count++
		}
	}
}

// LiteralPrefix returns text that every match of an expression begins with. It returns "" for an invalid expression.
func LiteralPrefix(pattern string) string {
	parsed, err := parsePattern(pattern)
	if err != nil {
		return ""
	}
	var prefix strings.Builder
	appendLiteralPrefix(&prefix, parsed)
	return prefix.String()
}

// appendLiteralPrefix appends the literal text that every match of a node begins with.
// It reports whether the node matches only that text, in which case the caller may go on to the next node.
func appendLiteralPrefix(prefix *strings.Builder, node *syntax.Regexp) (complete bool) {
	switch {
	case node.Op == syntax.OpEmptyMatch:
		return true
	case node.Op == syntax.OpLiteral:
		for _, r := range node.Rune {
			matchesEitherCase := node.Flags&syntax.FoldCase != 0 && strings.ToLower(string(r)) != strings.ToUpper(string(r))
			// RuneError also matches every invalid byte, so it is not literal text.
			if matchesEitherCase || r == utf8.RuneError {
				return false
			}
			prefix.WriteRune(r)
		}
		return true
	case node.Op == syntax.OpConcat || node.Op == syntax.OpCapture:
		for _, sub := range node.Sub {
			if !appendLiteralPrefix(prefix, sub) {
				return false
			}
		}
		return true
	case node.Op == syntax.OpPlus || node.Op == syntax.OpRepeat && node.Min > 0:
		appendLiteralPrefix(prefix, node.Sub[0])
	}
	return false
}
