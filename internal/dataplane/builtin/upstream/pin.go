package upstream

import (
	"math/rand/v2"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// Pin ties a request to an endpoint, for cookie affinity or a route's own hash key. It overrides the backend's balancing algorithm.
// The same Pin leads to the same endpoint on every proxy.
type Pin struct {
	// Set is false if the request is not pinned.
	Set bool
	// Key is hashed to choose the endpoint.
	Key uint64
	// Subset, if it is 2 or more, spreads the key's requests at random over that many endpoints.
	Subset uint32
	// Mark, if it is not zero, identifies one endpoint. That endpoint is preferred to the one that Key hashes to,
	// so the client does not move when endpoints are added.
	Mark uint32
}

// HasEndpoints reports whether the backend has any endpoint, healthy or not.
func (b *Backend) HasEndpoints() bool { return len(b.endpoints.Load().all) > 0 }

// mark returns the endpoint's identifier for Pin.Mark, which is never zero.
// It depends on the key, so two clients cannot tell from their cookies that they share an endpoint.
func (e *endpoint) mark(key uint64) uint32 {
	return max(uint32(scramble(key^e.seed^xxhash.Sum64String(e.backend.Name))>>32), 1)
}

// choose returns the usable endpoint that the pin leads to, or nil.
func (p Pin) choose(tier []*endpoint, usable func(*endpoint) bool) *endpoint {
	if p.Mark != 0 {
		isMarked := func(e *endpoint) bool { return e.mark(p.Key) == p.Mark && usable(e) }
		if i := slices.IndexFunc(tier, isMarked); i >= 0 {
			return tier[i]
		}
	}
	best := highestRanked(tier, p.Key, usable)
	if p.Subset < 2 || best == nil {
		return best
	}
	// The subset is the endpoints that rank highest for the key. Step down that ranking by a random number of places.
	for range rand.IntN(min(int(p.Subset), len(tier))) {
		bestRank := scramble(p.Key ^ best.seed)
		next := highestRanked(tier, p.Key, func(e *endpoint) bool { return scramble(p.Key^e.seed) < bestRank && usable(e) })
		if next == nil {
			break
		}
		best = next
	}
	return best
}

// NextPin returns the pin for the client's next request, which goes into its affinity cookie. Send must have succeeded.
//
// If followAnswer is true, the result leads to the endpoint that answered. Otherwise the result leads where the current
// pin does, even if another endpoint answered this request. If useMark is true, the result names the endpoint in Mark.
// Otherwise it has a Key that hashes to the endpoint.
func (c *Call) NextPin(useMark, followAnswer bool) Pin {
	pin := c.Pin
	e := c.endpoint
	set := e.backend.endpoints.Load()
	tier := set.all
	if set.readyCount > 0 {
		tier = set.all[:set.readyCount]
	}
	anyEndpoint := func(*endpoint) bool { return true }
	target := pin.choose(tier, anyEndpoint)
	if followAnswer || target == nil {
		target = e
	}
	if useMark {
		pin.Mark = target.mark(pin.Key)
		return pin
	}
	if slices.Contains(tier, target) {
		// Try random keys until one hashes to the target. One key in len(tier) does, so 16 times as many tries fail
		// about once in nine million.
		for tries := 16 * len(tier); tries > 0 && highestRanked(tier, pin.Key, anyEndpoint) != target; tries-- {
			pin.Key = rand.Uint64()
		}
	}
	return pin
}
