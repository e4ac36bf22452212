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

// Document is state cut into entries that change one at a time.
type Document map[string]json.RawMessage

// Edition is a document that shares with the one before it all that did not change. It is never
// changed once shared. The zero value is empty.
type Edition struct {
	entries cowmap.Map[json.RawMessage]
	// total is the sum of the entries' SHA-256s, so that one can be taken out again.
	total [4]uint64
	size  int64
	// filterBytes is the size of the entries that routes refer to.
	filterBytes int64
}

// Digest identifies the content, so that an acknowledgement means the same to every replica. It reads no entry.
func (e *Edition) Digest() string {
	var total []byte
	for _, word := range e.total {
		total = binary.LittleEndian.AppendUint64(total, word)
	}
	folded := sha256.Sum256(total)
	return hex.EncodeToString(folded[:16])
}

// equal is false of a nil edition, which stands for no document.
func (e *Edition) equal(other *Edition) bool { return other != nil && e.total == other.total }

// Document lists the entries.
func (e *Edition) Document() Document {
	d := make(Document, e.entries.Len())
	maps.Insert(d, e.entries.All())
	return d
}

func (e *Edition) fork() *Edition {
	return &Edition{entries: e.entries.Fork(), total: e.total, size: e.size, filterBytes: e.filterBytes}
}

func (e *Edition) set(key string, value json.RawMessage) {
	if earlier, found := e.entries.Lookup(key); found {
		if bytes.Equal(earlier, value) {
			return
		}
		e.count(key, earlier, bits.Sub64, -1)
	}
	e.entries.Set(key, value)
	e.count(key, value, bits.Add64, 1)
}

func (e *Edition) delete(key string) {
	if earlier, found := e.entries.Lookup(key); found {
		e.entries.Delete(key)
		e.count(key, earlier, bits.Sub64, -1)
	}
}

func (e *Edition) count(key string, value []byte, operation func(x, y, carry uint64) (uint64, uint64), sign int64) {
	hash := sha256.New()
	hash.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(key))), key...))
	hash.Write(value)
	sum := hash.Sum(nil)
	var carry uint64
	for i := range e.total {
		e.total[i], carry = operation(e.total[i], binary.LittleEndian.Uint64(sum[8*i:]), carry)
	}
	e.size += sign * int64(len(key)+len(value))
	if strings.HasPrefix(key, keyFilter) {
		e.filterBytes += sign * int64(len(value))
	}
}

func (e *Edition) changedSince(earlier *Edition) []string {
	return e.entries.Differences(&earlier.entries, func(x, y json.RawMessage) bool { return bytes.Equal(x, y) })
}

func (e *Edition) deltaFrom(earlier *Edition) update {
	delta := update{Set: Document{}}
	for _, key := range e.changedSince(earlier) {
		if value, found := e.entries.Lookup(key); found {
			delta.Set[key] = value
		} else {
			delta.Delete = append(delta.Delete, key)
		}
	}
	return delta
}

// with applies an update. Even a snapshot leaves the unchanged entries shared.
func (e *Edition) with(u update) *Edition {
	next := e.fork()
	for key, value := range u.Set {
		next.set(key, value)
	}
	for _, key := range u.Delete {
		next.delete(key)
	}
	if u.Snapshot {
		for key := range e.entries.All() {
			if _, kept := u.Set[key]; !kept {
				next.delete(key)
			}
		}
	}
	return next
}
