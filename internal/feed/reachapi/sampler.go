package reachapi

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// Sampler picks a stable sample: of the distinct values that it is given, it keeps those with the lowest hashes. So the
// same values give the same sample in any order, and a small change to the input changes little of the sample.
type Sampler[T any] struct {
	// Limit is the size of the sample.
	Limit int
	kept  []hashed[T]
}

type hashed[T any] struct {
	hash  uint64
	value T
}

// Add considers a value for the sample. The key identifies the value, and is what is hashed.
func (s *Sampler[T]) Add(value T, key []byte) {
	sum := sha256.Sum256(key)
	hash := binary.BigEndian.Uint64(sum[:])
	at, found := slices.BinarySearchFunc(s.kept, hash, func(each hashed[T], hash uint64) int {
		return cmp.Compare(each.hash, hash)
	})
	if !found && at < s.Limit {
		s.kept = slices.Insert(s.kept, at, hashed[T]{hash, value})
		s.kept = s.kept[:min(len(s.kept), s.Limit)]
	}
}

// Values returns the sample, in the order of the hashes.
func (s *Sampler[T]) Values() []T {
	var values []T
	for _, each := range s.kept {
		values = append(values, each.value)
	}
	return values
}
