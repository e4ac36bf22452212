package match

import (
	"io"
	"unicode/utf8"

	"github.com/berth-lb/berth/internal/routing"
)

// This file keeps one request from taking too much CPU time, as a long URL could on a host with many regular
// expressions. Work is counted in steps. A step is one instruction of an expression applied to one character, or one
// byte compared.

// Budget counts the steps that matching one request has taken, and stops the work at routing.MaxSteps.
// The zero value has taken no steps. A nil *Budget sets no limit.
type Budget struct {
	steps int
	// exhaustedByHeader is true if the budget ran out while a header was being matched.
	exhaustedByHeader bool
	// reader is reused for every expression, so that a match allocates nothing.
	reader meteredReader
}

// Exhausted reports whether matching has run out of steps.
// The request must then be refused, because its route is unknown.
func (b *Budget) Exhausted() bool { return b != nil && b.steps > routing.MaxSteps }

// Status returns the HTTP status for a request that exhausted the budget: 431 if a header caused that, and otherwise 414.
func (b *Budget) Status() int {
	const uriTooLong, headerFieldsTooLarge = 414, 431
	if b.exhaustedByHeader {
		return headerFieldsTooLarge
	}
	return uriTooLong
}

// spend counts steps, and reports whether matching may continue.
func (b *Budget) spend(steps int) bool {
	if b != nil && !b.Exhausted() {
		b.steps += steps
	}
	return !b.Exhausted()
}

// meteredReader feeds text to a regular expression, and charges the budget for each character.
// It reports the end of the text when the budget runs out. An expression stops reading once it has matched or can no
// longer match, so a long URL is costly only for expressions that scan all of it.
type meteredReader struct {
	budget            *Budget
	rest              string
	stepsPerCharacter int
}

func (r *meteredReader) ReadRune() (character rune, size int, err error) {
	if r.rest == "" || !r.budget.spend(r.stepsPerCharacter) {
		return 0, 0, io.EOF
	}
	character, size = utf8.DecodeRuneInString(r.rest)
	r.rest = r.rest[size:]
	return character, size, nil
}
