package filter

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"runtime"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

const (
	minMemory = 1 << 20
	// entryCost is about what a small entry takes of a map.
	entryCost = 160
)

// Memory is what outlives a table: counters, cached replies and checked passwords. It bounds its own size.
// Each kind has its own share, so that a flood of one forgets none of the others.
type Memory struct {
	now func() time.Duration
	// salt keeps the digests of passwords and tokens from being of use outside the process.
	salt string
	// hashing has a place for each password that may be hashed at once.
	hashing   chan struct{}
	passwords locked[struct{}]
	replies   locked[cachedReply]

	// filters, decoys and questions let routes share what is compiled from one copy of a filter.
	filters   inUse[routing.FilterID, compiledFilter]
	decoys    inUse[*routing.BasicAuth, decoy]
	questions inUse[*routing.ExternalAuth, digest]

	counting sync.Mutex
	rates    recent[client, schedule]
	// underWay has an entry only while a request does.
	underWay map[client]uint32
}

// NewMemory may use about this many bytes.
func NewMemory(bytes int64) *Memory {
	bytes, start := max(bytes, minMemory), time.Now()
	m := &Memory{
		now: func() time.Duration { return time.Since(start) }, salt: rand.Text(),
		hashing: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)), underWay: map[client]uint32{},
	}
	m.rates.limit, m.replies.entries.limit, m.passwords.entries.limit = bytes/2, bytes/8*3, bytes/8
	return m
}

type digest [sha256.Size]byte

// digestOf keeps the parts apart, so that no two lists give the same.
func digestOf(parts ...string) digest {
	var text []byte
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	return sha256.Sum256(text)
}

// recent is a map that forgets what was used least lately. It has two generations, and drops the old when the young is full.
type recent[K comparable, V any] struct {
	limit, used int64
	young, old  map[K]costed[V]
}

type costed[V any] struct {
	value V
	cost  int64
}

func (r *recent[K, V]) get(key K) (V, bool) {
	entry, found := r.young[key]
	if !found {
		if entry, found = r.old[key]; found {
			r.put(key, entry.value, entry.cost)
		}
	}
	return entry.value, found
}

func (r *recent[K, V]) put(key K, value V, cost int64) {
	delete(r.old, key)
	if r.used += cost - r.young[key].cost; r.young == nil || r.used > r.limit/2 {
		delete(r.young, key)
		r.old, r.young, r.used = r.young, map[K]costed[V]{}, cost
	}
	r.young[key] = costed[V]{value, cost}
}

// locked is a recent for concurrent use.
type locked[V any] struct {
	mu      sync.Mutex
	entries recent[digest, V]
}

func (l *locked[V]) get(key digest) (V, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries.get(key)
}

func (l *locked[V]) put(key digest, value V, cost int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries.put(key, value, cost)
}
