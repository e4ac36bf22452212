package routing

import (
	"errors"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"github.com/berth-lb/berth/internal/base/fault"
)

// This file judges a tenant's regular expression from its parse tree. Compiling one can take a thousand times as long.

// CheckPattern fails for every expression that CompilePattern fails for, and compiles nothing. Its error has the remedy.
func CheckPattern(pattern string) error {
	_, err := parsePattern(pattern)
	return err
}

// CheckAnchored is CheckPattern for an expression that CompilePath or CompileWhole gets.
func CheckAnchored(value string) error {
	if err := CheckPattern(value); err != nil {
		return err
	}
	// A quotation that is never ended would take in the parenthesis that the anchoring adds.
	if strings.Contains(value, `\Q`) {
		if _, err := syntax.Parse("(?:"+value+")", syntax.Perl); err != nil {
			return fault.Errorf("the expression has a \\Q with no \\E").WithRemedy("end the quotation")
		}
	}
	return nil
}

func parsePattern(pattern string) (*syntax.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fault.Errorf("the expression has %d bytes", len(pattern)).WithRemedy("write at most %d", maxPatternBytes)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if failure, failed := errors.AsType[*syntax.Error](err); failed {
		return nil, fault.Errorf("the expression has %s at %.40q", failure.Code, failure.Expr).
			WithRemedy("write it in RE2's syntax, which has no lookaround or backreference")
	}
	if err != nil || sizeOfProgram(parsed).steps > maxPatternSteps {
		return nil, fault.Errorf("the expression repeats too much").WithRemedy("write a simpler one")
	}
	return parsed, nil
}

// programSize counts a program's instructions, and the bounds of the character classes in them.
type programSize struct{ steps, runes int64 }

func sizeOfProgram(parsed *syntax.Regexp) programSize {
	size := sizeOfNode(parsed)
	size.steps += 2 // Every program has an instruction for failure and one for success.
	return size
}

// sizeOfNode never counts fewer instructions than syntax.Compile makes.
func sizeOfNode(node *syntax.Regexp) programSize {
	var size programSize
	for _, sub := range node.Sub {
		inner := sizeOfNode(sub)
		size.steps += inner.steps
		size.runes += inner.runes
	}
	switch node.Op {
	case syntax.OpLiteral:
		size.steps = int64(len(node.Rune))
	case syntax.OpCharClass:
		size = programSize{steps: 1, runes: int64(len(node.Rune))}
	case syntax.OpCapture, syntax.OpStar:
		size.steps += 2
	case syntax.OpPlus, syntax.OpQuest:
		size.steps++
	case syntax.OpAlternate:
		size.steps += int64(len(node.Sub) - 1)
	case syntax.OpRepeat:
		copies, branches := int64(node.Max), int64(node.Max-node.Min)
		if node.Max < 0 {
			copies, branches = int64(max(node.Min, 1)), 2
		}
		size = programSize{steps: size.steps*copies + branches, runes: size.runes * copies}
	default:
	}
	size.steps = max(size.steps, 1)
	return size
}

// PatternBytes estimates the memory of a compiled expression. An unusable one is never compiled, and costs only its parsing.
func PatternBytes(pattern string) int64 {
	const (
		fixedBytes           = 1200
		stepBytes, runeBytes = 140, 8
		// Go tries to make a second, one-pass program from one of fewer steps than this. That has a copy of each class.
		onePassSteps, onePassBytes = 1000, 80
		// Parsing a range of letters in any case visits each letter. A wide range takes milliseconds, so it is not parsed here.
		wideRangeBytes = 256 << 10
	)
	if wide := countWideRanges(pattern); wide > 0 && len(pattern) <= maxPatternBytes {
		const largestProgram = maxPatternSteps * (stepBytes + 1400*runeBytes) // The class of all letters has about 1,400 bounds.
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
	bytes := fixedBytes + size.steps*stepBytes + size.runes*runeBytes
	if size.steps < onePassSteps {
		bytes += size.steps * onePassBytes
	}
	return bytes
}

// countWideRanges counts what may be a range that ends beyond U+07FF.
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
		if _, width := utf8.DecodeRuneInString(pattern); width > 2 || strings.HasPrefix(pattern, `\x{`) {
			count++
		}
	}
}

// LiteralPrefix is text that every match of an expression begins with. It is empty for an unusable expression.
func LiteralPrefix(pattern string) string {
	parsed, err := parsePattern(pattern)
	if err != nil {
		return ""
	}
	var prefix strings.Builder
	appendLiteralPrefix(&prefix, parsed)
	return prefix.String()
}

// appendLiteralPrefix reports whether the node matches nothing but the text that it appended.
func appendLiteralPrefix(prefix *strings.Builder, node *syntax.Regexp) (complete bool) {
	switch {
	case node.Op == syntax.OpEmptyMatch:
		return true
	case node.Op == syntax.OpLiteral:
		for _, r := range node.Rune {
			folds := node.Flags&syntax.FoldCase != 0 && strings.ToLower(string(r)) != strings.ToUpper(string(r))
			if folds || r == utf8.RuneError {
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
