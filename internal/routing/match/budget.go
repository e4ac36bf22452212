package match

import (
	"io"
	"unicode/utf8"

	"github.com/berth-lb/berth/internal/routing"
)

// Budget counts the steps that one request has taken. The zero value has taken none, and a nil Budget has no bound.
type Budget struct {
	steps int
	// inHeader says that the last steps went to a header.
	inHeader bool
	// reader is here so that a match allocates nothing.
	reader meteredReader
}

// Exhausted reports whether matching was given up. The request must then be refused, since its route is not known.
func (b *Budget) Exhausted() bool { return b != nil && b.steps > routing.MaxSteps }

// Status is the HTTP status for a request that exhausted the budget.
func (b *Budget) Status() int {
	const uriTooLong, headerFieldsTooLarge = 414, 431
	if b.inHeader {
		return headerFieldsTooLarge
	}
	return uriTooLong
}

// spend counts steps, and reports whether the work may go on.
func (b *Budget) spend(steps int) bool {
	if b != nil && !b.Exhausted() {
		b.steps += steps
	}
	return !b.Exhausted()
}

// meteredReader charges for each character that an expression reads. An expression stops reading
// once it has matched or can no longer match, so a long URL costs only those that scan it.
type meteredReader struct {
	budget *Budget
	rest   string
	width  int
}

func (r *meteredReader) ReadRune() (character rune, size int, err error) {
	if r.rest == "" || !r.budget.spend(r.width) {
		return 0, 0, io.EOF
	}
	character, size = utf8.DecodeRuneInString(r.rest)
	r.rest = r.rest[size:]
	return character, size, nil
}
