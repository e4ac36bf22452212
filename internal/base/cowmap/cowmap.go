// Package cowmap has a map whose copies share what they have in common, so that
// changing one entry of thousands copies few of them.
package cowmap

import (
	"iter"
	"maps"
	"reflect"

	"github.com/cespare/xxhash/v2"
)

// count is the bits of Map.own.
const count = 64

// Map is keyed by text. The zero value is empty. Once nobody changes it, it is safe for concurrent use.
type Map[V any] struct {
	shards [count]map[string]V
	// own marks the shards that no other map has.
	own  uint64
	size int
}

// Fork returns a copy to change. The original must not change afterwards.
func (m *Map[V]) Fork() Map[V] { return Map[V]{shards: m.shards, size: m.size} }

// Len counts the entries.
func (m *Map[V]) Len() int { return m.size }

// Get is the zero value for a key that is not there.
func (m *Map[V]) Get(key string) V {
	value, _ := m.Lookup(key)
	return value
}

// Lookup also says whether the key is there.
func (m *Map[V]) Lookup(key string) (value V, found bool) {
	if m.size > 0 {
		value, found = m.shards[xxhash.Sum64String(key)%count][key]
	}
	return value, found
}

// GetBytes is Get, and does not allocate.
func (m *Map[V]) GetBytes(key []byte) (value V) {
	if m.size > 0 {
		value = m.shards[xxhash.Sum64(key)%count][string(key)]
	}
	return value
}

// Set adds or replaces an entry.
func (m *Map[V]) Set(key string, value V) {
	shard := m.writable(key)
	m.size -= len(shard)
	shard[key] = value
	m.size += len(shard)
}

// Delete removes an entry, if it is there.
func (m *Map[V]) Delete(key string) {
	if _, found := m.Lookup(key); found {
		delete(m.writable(key), key)
		m.size--
	}
}

func (m *Map[V]) writable(key string) map[string]V {
	i := xxhash.Sum64String(key) % count
	if m.own&(1<<i) == 0 {
		// Unlike a clone, this gives back the room of entries that have gone.
		fresh := make(map[string]V, len(m.shards[i])+1)
		maps.Copy(fresh, m.shards[i])
		m.shards[i], m.own = fresh, m.own|1<<i
	}
	return m.shards[i]
}

// All yields the entries in no order.
func (m *Map[V]) All() iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, shard := range &m.shards {
			for key, value := range shard {
				if !yield(key, value) {
					return
				}
			}
		}
	}
}

// Differences lists the keys that only one of two maps has, or whose values are not equal. It skips what they share.
func (m *Map[V]) Differences(other *Map[V], equal func(V, V) bool) (keys []string) {
	for i, ours := range &m.shards {
		theirs := other.shards[i]
		if reflect.ValueOf(ours).UnsafePointer() == reflect.ValueOf(theirs).UnsafePointer() {
			continue
		}
		for key, value := range ours {
			if their, found := theirs[key]; !found || !equal(value, their) {
				keys = append(keys, key)
			}
		}
		for key := range theirs {
			if _, found := ours[key]; !found {
				keys = append(keys, key)
			}
		}
	}
	return keys
}
