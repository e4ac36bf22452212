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
	minStoreBytes = 1 << 20
	// entryCost is roughly the number of bytes that a small entry takes in a map.
	entryCost = 160
)

// Store has the filters' state that must survive a change of the route table: rate-limit counters, cached auth replies
// and verified passwords. Each of the three has its own size limit, so a flood of one kind cannot evict the others.
type Store struct {
	// now returns the time since the store was made.
	now func() time.Duration
	// salt is random. It makes the digests of passwords and tokens useless outside this process.
	salt string
	// hashSlots is a semaphore that limits how many passwords are hashed at once.
	// Its size is half the number of CPUs, which leaves the other half for serving requests.
	hashSlots chan struct{}
	passwords lockedCache[struct{}]
	replies   lockedCache[cachedReply]

	// These caches let the routes that share a filter also share what is computed from it. A decoy is the hash that an
	// unknown user's password is checked against.
	filters     weakCache[routing.FilterID, compiledFilter]
	decoys      weakCache[*routing.BasicAuth, decoy]
	authDigests weakCache[*routing.ExternalAuth, digest]

	// limitsMu protects rates and inFlight.
	limitsMu sync.Mutex
	rates    lruCache[limitKey, buckets]
	// inFlight counts each client's unfinished requests. A client with none has no entry.
	inFlight map[limitKey]uint32
}

// NewStore returns a store that uses at most about the given number of bytes.
// A limit below 1 MiB is raised to 1 MiB.
func NewStore(bytes int64) *Store {
	bytes = max(bytes, minStoreBytes)
	start := time.Now()
	store := &Store{
		now:       func() time.Duration { return time.Since(start) },
		salt:      rand.Text(),
		hashSlots: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
		inFlight:  map[limitKey]uint32{},
	}
	// Half of the memory is for rate limits, three eighths are for auth replies, and one eighth is for passwords.
	store.rates.limit = bytes / 2
	store.replies.entries.limit = bytes / 8 * 3
	store.passwords.entries.limit = bytes / 8
	return store
}

type digest [sha256.Size]byte

// digestOf hashes a list of strings. Each string is preceded by its length, so ("ab", "c") and ("a", "bc") differ.
func digestOf(parts ...string) digest {
	var text []byte
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	return sha256.Sum256(text)
}

// lruCache is a map of limited size that evicts roughly the least recently used entries. It has two generations.
// When the current generation is full, the previous generation is dropped and the current one takes its place.
type lruCache[K comparable, V any] struct {
	// limit is the total cost that both generations may have.
	// used is the cost of the current generation.
	limit, used       int64
	current, previous map[K]cacheEntry[V]
}

type cacheEntry[V any] struct {
	value V
	cost  int64
}

// get returns the value for a key. An entry that is found in the previous generation moves to the current one.
func (r *lruCache[K, V]) get(key K) (V, bool) {
	if entry, found := r.current[key]; found {
		return entry.value, true
	}
	entry, found := r.previous[key]
	if found {
		r.put(key, entry.value, entry.cost)
	}
	return entry.value, found
}

// put stores a value, whose cost is its size in bytes.
// It starts a new generation if the current one has reached half of the limit.
func (r *lruCache[K, V]) put(key K, value V, cost int64) {
	delete(r.previous, key)
	r.used += cost - r.current[key].cost
	if r.current == nil || r.used > r.limit/2 {
		delete(r.current, key)
		r.previous = r.current
		r.current = map[K]cacheEntry[V]{}
		r.used = cost
	}
	r.current[key] = cacheEntry[V]{value, cost}
}

// lockedCache is an lruCache that is safe for concurrent use.
type lockedCache[V any] struct {
	mu      sync.Mutex
	entries lruCache[digest, V]
}

func (l *lockedCache[V]) get(key digest) (V, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries.get(key)
}

func (l *lockedCache[V]) put(key digest, value V, cost int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries.put(key, value, cost)
}
