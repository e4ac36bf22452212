package feed

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"maps"
	"math/bits"
	"strings"

	"github.com/berth-lb/berth/internal/base/cowmap"
)

// Document is the configuration that the feed carries, as a map from keys to JSON values. Each entry can change on its
// own, so a small change needs only a small update.
type Document map[string]json.RawMessage

// Edition is one version of a document. It shares the memory of unchanged entries with the edition that it was made
// from. An edition must not be changed once other code can see it. The zero value is an empty document.
type Edition struct {
	entries cowmap.Map[json.RawMessage]
	// hashSum is the sum of the entries' SHA-256 hashes, as a 256-bit number. When an entry changes, its old hash is
	// subtracted and its new hash is added, so the other entries need not be read.
	hashSum [4]uint64
	// size is the total length of all keys and values, in bytes.
	size int64
	// filterBytes is the total length of the shared filters, which are the entries that routes refer to. See
	// filters.go.
	filterBytes int64
}

// Digest returns a short hash of the content. It depends on nothing else, so every operator replica can check the
// digest with which a receiver acknowledges a document. Computing it takes the same time for a document of any size.
func (e *Edition) Digest() string {
	var total []byte
	for _, word := range e.hashSum {
		total = binary.LittleEndian.AppendUint64(total, word)
	}
	folded := sha256.Sum256(total)
	return hex.EncodeToString(folded[:16])
}

// equal reports whether two editions have the same content. It returns false if other is nil.
func (e *Edition) equal(other *Edition) bool { return other != nil && e.hashSum == other.hashSum }

// Document returns all entries in a new map.
func (e *Edition) Document() Document {
	d := make(Document, e.entries.Len())
	maps.Insert(d, e.entries.All())
	return d
}

// fork returns a copy that can be changed without affecting e.
func (e *Edition) fork() *Edition {
	return &Edition{entries: e.entries.Fork(), hashSum: e.hashSum, size: e.size, filterBytes: e.filterBytes}
}

func (e *Edition) set(key string, value json.RawMessage) {
	if earlier, found := e.entries.Lookup(key); found {
		if bytes.Equal(earlier, value) {
			return
		}
		e.updateTotals(key, earlier, bits.Sub64, -1)
	}
	e.entries.Set(key, value)
	e.updateTotals(key, value, bits.Add64, 1)
}

func (e *Edition) delete(key string) {
	if earlier, found := e.entries.Lookup(key); found {
		e.entries.Delete(key)
		e.updateTotals(key, earlier, bits.Sub64, -1)
	}
}

// updateTotals adds an entry to the hash sum and the sizes, or subtracts it. Pass bits.Add64 and 1 to add, or
// bits.Sub64 and -1 to subtract.
func (e *Edition) updateTotals(key string, value []byte, operation func(x, y, carry uint64) (uint64, uint64), sign int64) {
	hash := sha256.New()
	// The key's length comes first, so that moving bytes between the key and the value changes the hash.
	hash.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(key))), key...))
	hash.Write(value)
	sum := hash.Sum(nil)
	var carry uint64
	for i := range e.hashSum {
		e.hashSum[i], carry = operation(e.hashSum[i], binary.LittleEndian.Uint64(sum[8*i:]), carry)
	}
	e.size += sign * int64(len(key)+len(value))
	if strings.HasPrefix(key, keyFilter) {
		e.filterBytes += sign * int64(len(value))
	}
}

// changedSince returns the keys that were added, changed or removed since the earlier edition.
func (e *Edition) changedSince(earlier *Edition) []string {
	return e.entries.Differences(&earlier.entries, func(x, y json.RawMessage) bool { return bytes.Equal(x, y) })
}

// updateFrom returns the update that turns the earlier edition into e.
func (e *Edition) updateFrom(earlier *Edition) update {
	changes := update{Set: Document{}}
	for _, key := range e.changedSince(earlier) {
		if value, found := e.entries.Lookup(key); found {
			changes.Set[key] = value
		} else {
			changes.Delete = append(changes.Delete, key)
		}
	}
	return changes
}

// withUpdate returns a new edition with the update applied. Unchanged entries stay shared, even if the update is a
// snapshot.
func (e *Edition) withUpdate(u update) *Edition {
	next := e.fork()
	for key, value := range u.Set {
		next.set(key, value)
	}
	for _, key := range u.Delete {
		next.delete(key)
	}
	// A snapshot is the whole document, so every key that it lacks is deleted.
	if u.Snapshot {
		for key := range e.entries.All() {
			if _, kept := u.Set[key]; !kept {
				next.delete(key)
			}
		}
	}
	return next
}
