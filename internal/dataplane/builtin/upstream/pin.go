package upstream

import (
	"math/rand/v2"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// Pin takes the place of a backend's way to balance. It means the same to every proxy.
type Pin struct {
	Set bool
	// Key is hashed to an endpoint, or to any of Subset.
	Key    uint64
	Subset uint32
	// Mark, unless zero, is that of an endpoint to take before the key's.
	Mark uint32
}

// HasEndpoints reports whether there is anything to try.
func (b *Backend) HasEndpoints() bool { return len(b.endpoints.Load().all) > 0 }

// mark differs from key to key, so two clients cannot tell that they share an endpoint.
func (e *endpoint) mark(key uint64) uint32 {
	return max(uint32(scramble(key^e.seed^xxhash.Sum64String(e.backend.Name))>>32), 1)
}

func (p Pin) choose(tier []*endpoint, usable func(*endpoint) bool) *endpoint {
	if p.Mark != 0 {
		if i := slices.IndexFunc(tier, func(e *endpoint) bool { return e.mark(p.Key) == p.Mark && usable(e) }); i >= 0 {
			return tier[i]
		}
	}
	best := highestRanked(tier, p.Key, usable)
	if p.Subset < 2 || best == nil {
		return best
	}
	for range rand.IntN(min(int(p.Subset), len(tier))) {
		above := scramble(p.Key ^ best.seed)
		next := highestRanked(tier, p.Key, func(e *endpoint) bool { return scramble(p.Key^e.seed) < above && usable(e) })
		if next == nil {
			break
		}
		best = next
	}
	return best
}

// NextPin gives the pin for the client's next request, once Send has succeeded. If the pin's
// own endpoint was passed over, it leads there still, unless it is to follow to the one that answered.
func (c *Call) NextPin(marked, follow bool) Pin {
	pin, e := c.Pin, c.endpoint
	m := e.backend.endpoints.Load()
	tier := m.all
	if m.readyCount > 0 {
		tier = m.all[:m.readyCount]
	}
	anyone := func(*endpoint) bool { return true }
	home := pin.choose(tier, anyone)
	if follow || home == nil {
		home = e
	}
	if marked {
		pin.Mark = home.mark(pin.Key)
		return pin
	}
	if slices.Contains(tier, home) {
		// One key in len(tier) leads there.
		for tries := 16 * len(tier); tries > 0 && highestRanked(tier, pin.Key, anyone) != home; tries-- {
			pin.Key = rand.Uint64()
		}
	}
	return pin
}
