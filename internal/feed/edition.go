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
	"sync"

	"github.com/berth-lb/berth/internal/base/cowmap"
)

// sumPrefix tells a sum from a Document's digest.
const sumPrefix = "sum:"

func isSum(digest string) bool { return strings.HasPrefix(digest, sumPrefix) }

// Edition is a document that shares with the one before it all that did not change. It is never
// changed once shared. The zero value is empty.
type Edition struct {
	entries cowmap.Map[json.RawMessage]
	// total is the sum of the entries' SHA-256s, so that one can be taken out again.
	total [4]uint64
	size  int64
	// filterBytes is the size of the entries that routes refer to.
	filterBytes int64

	// inlinedForm is guarded by the lineage's lock. inlinedFrom is set in such a form, and leads back.
	lineage                  *lineage
	inlinedForm, inlinedFrom *Edition

	whole struct {
		sync.Once
		digest string
	}
}

// Sum identifies the content as Digest does, at no cost.
func (e *Edition) Sum() string {
	var total []byte
	for _, word := range e.total {
		total = binary.LittleEndian.AppendUint64(total, word)
	}
	folded := sha256.Sum256(total)
	return sumPrefix + hex.EncodeToString(folded[:16])
}

// Digest is Document.Digest, which every release knows. The first call reads the whole document.
func (e *Edition) Digest() string {
	e.whole.Do(func() { e.whole.digest = e.Document().Digest() })
	return e.whole.digest
}

func (e *Edition) digest(summed bool) string {
	if summed {
		return e.Sum()
	}
	return e.Digest()
}

// Document lists the entries.
func (e *Edition) Document() Document {
	d := make(Document, e.entries.Len())
	maps.Insert(d, e.entries.All())
	return d
}

func (e *Edition) fork() *Edition {
	next := &Edition{entries: e.entries.Fork(), total: e.total, size: e.size, filterBytes: e.filterBytes, lineage: e.lineage}
	if next.lineage == nil {
		next.lineage = &lineage{}
	}
	return next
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

// replacedBy returns the edition of a document, which is this one if they are equal.
func (e *Edition) replacedBy(d Document) *Edition {
	next := e.fork()
	for key, value := range d {
		next.set(key, value)
	}
	for key := range e.entries.All() {
		if _, kept := d[key]; !kept {
			next.delete(key)
		}
	}
	if len(next.changedSince(e)) == 0 {
		return e
	}
	return next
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

func (e *Edition) with(u update) *Edition {
	if u.Snapshot {
		return e.replacedBy(u.Set)
	}
	if len(u.Set)+len(u.Delete) == 0 {
		return e
	}
	next := e.fork()
	for key, value := range u.Set {
		next.set(key, value)
	}
	for _, key := range u.Delete {
		next.delete(key)
	}
	return next
}
