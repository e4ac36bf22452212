// Package cowmap is a copy-on-write map. Its entries are split into shards, and a copy shares every shard that it has
// not changed. So changing one entry of thousands copies only a few entries.
// The router, the feed and the proxy use it to build the next table while the last one is still being read.
package cowmap

import (
	"iter"
	"maps"
	"reflect"

	"github.com/cespare/xxhash/v2"
)

// shardCount must equal the number of bits in Map.owned.
const shardCount = 64

// Map is a copy-on-write map with string keys. The zero value is an empty map.
// A Map is safe for concurrent reads once nothing changes it any more.
type Map[V any] struct {
	shards [shardCount]map[string]V
	// owned has a bit set for each shard that no other map shares. Only those shards may be changed in place.
	owned uint64
	size  int
}

// Fork returns a copy that the caller may change. The original must not change afterwards.
func (m *Map[V]) Fork() Map[V] { return Map[V]{shards: m.shards, size: m.size} }

// Len returns the number of entries.
func (m *Map[V]) Len() int { return m.size }

// Get returns the value for a key, or the zero value if the key is missing.
func (m *Map[V]) Get(key string) V {
	value, _ := m.Lookup(key)
	return value
}

// Lookup returns the value for a key, and reports whether the key is present.
func (m *Map[V]) Lookup(key string) (value V, found bool) {
	if m.size > 0 {
		value, found = m.shards[xxhash.Sum64String(key)%shardCount][key]
	}
	return value, found
}

// GetBytes is Get for a key in a byte slice. It does not allocate.
func (m *Map[V]) GetBytes(key []byte) (value V) {
	if m.size > 0 {
		value = m.shards[xxhash.Sum64(key)%shardCount][string(key)]
	}
	return value
}

// Set adds or replaces an entry.
func (m *Map[V]) Set(key string, value V) {
	shard := m.writableShard(key)
	m.size -= len(shard)
	shard[key] = value
	m.size += len(shard)
}

// Delete removes an entry, if it is there.
func (m *Map[V]) Delete(key string) {
	if _, found := m.Lookup(key); found {
		delete(m.writableShard(key), key)
		m.size--
	}
}

// writableShard returns the shard for a key. If another map shares that shard, it is copied first.
func (m *Map[V]) writableShard(key string) map[string]V {
	i := xxhash.Sum64String(key) % shardCount
	if m.owned&(1<<i) == 0 {
		// Unlike maps.Clone, copying into a new map frees the space of deleted entries.
		fresh := make(map[string]V, len(m.shards[i])+1)
		maps.Copy(fresh, m.shards[i])
		m.shards[i] = fresh
		m.owned |= 1 << i
	}
	return m.shards[i]
}

// All yields the entries in no particular order.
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

// Differences returns the keys that only one of the two maps has, and the keys whose values differ.
// It skips the shards that the maps share, so comparing a map with its fork is cheap.
func (m *Map[V]) Differences(other *Map[V], equal func(V, V) bool) (keys []string) {
	for i, shard := range &m.shards {
		otherShard := other.shards[i]
		if reflect.ValueOf(shard).UnsafePointer() == reflect.ValueOf(otherShard).UnsafePointer() {
			continue
		}
		for key, value := range shard {
			if otherValue, found := otherShard[key]; !found || !equal(value, otherValue) {
				keys = append(keys, key)
			}
		}
		for key := range otherShard {
			if _, found := shard[key]; !found {
				keys = append(keys, key)
			}
		}
	}
	return keys
}
