package reachapi

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// Lowest draws a sample: it keeps the distinct values with the lowest hashes.
// So equal inputs give equal samples in any order, and a change to the input replaces few values.
type Lowest[T any] struct {
	// Limit is the size of the sample.
	Limit int
	kept  []hashed[T]
}

type hashed[T any] struct {
	hash  uint64
	value T
}

// Offer adds a value, which the key identifies.
func (l *Lowest[T]) Offer(value T, key []byte) {
	sum := sha256.Sum256(key)
	hash := binary.BigEndian.Uint64(sum[:])
	at, found := slices.BinarySearchFunc(l.kept, hash, func(each hashed[T], hash uint64) int { return cmp.Compare(each.hash, hash) })
	if !found && at < l.Limit {
		l.kept = slices.Insert(l.kept, at, hashed[T]{hash, value})
		l.kept = l.kept[:min(len(l.kept), l.Limit)]
	}
}

// Values is the sample.
func (l *Lowest[T]) Values() []T {
	var values []T
	for _, each := range l.kept {
		values = append(values, each.value)
	}
	return values
}
