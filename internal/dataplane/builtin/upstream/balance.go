package upstream

import (
	"net/netip"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file chooses the endpoint for one attempt. The choice is made within a tier, which is either the backend's ready
// endpoints or its last resorts, such as terminating pods. A pin (pin.go) overrides the balancing algorithm.

// healthState says how healthy an endpoint is. The balancer prefers lower values.
type healthState uint8

const (
	inUse                healthState = iota
	notPassingCheck                  // see check.go
	ejectedAsOutlier                 // see outlier.go
	ejectedAsUnreachable             // see reachability.go
)

func (e *endpoint) state() healthState {
	switch {
	case e.reachability.ejected.Load():
		return ejectedAsUnreachable
	case e.outlier.ejected.Load():
		return ejectedAsOutlier
	case e.checks.notPassing.Load():
		return notPassingCheck
	}
	return inUse
}

// choose returns the best endpoint that has not been tried, or nil. It takes the healthiest endpoints that are left,
// prefers ready endpoints to last resorts, and then picks by the pin or the backend's balancing algorithm.
//
// Unhealthy endpoints are used when nothing else is left, because an ejected endpoint may have recovered since it was
// last probed, and a health check can be wrong.
func (b *Backend) choose(set *endpointSet, pin Pin, request *message.Request, client netip.Addr, tried []*endpoint) *endpoint {
	// Start with the endpoints that are in use, and allow one worse state in each round.
	for worstAllowed := range ejectedAsUnreachable + 1 {
		usable := func(e *endpoint) bool { return e.state() <= worstAllowed && !slices.Contains(tried, e) }
		for _, tier := range [...][]*endpoint{set.all[:set.readyCount], set.all[set.readyCount:]} {
			var chosen *endpoint
			switch {
			case !slices.ContainsFunc(tier, usable): // Try the next tier.
			case pin.Set:
				chosen = pin.choose(tier, usable)
			case set.balance == routing.ConsistentHash:
				chosen = highestRanked(tier, hashKey(set.hashBy, request, client), usable)
			case set.balance == routing.LeastRequests:
				chosen = leastBusy(tier, b.roundRobin.Add(1)-1, usable)
			default:
				chosen = b.nextRoundRobin(tier, usable)
			}
			if chosen != nil {
				return chosen
			}
		}
	}
	return nil
}

// nextRoundRobin returns the next usable endpoint in round-robin order. It advances the counter for each endpoint that it skips.
// Otherwise the endpoint after an ejected one would get a double share.
func (b *Backend) nextRoundRobin(tier []*endpoint, usable func(*endpoint) bool) *endpoint {
	for range tier {
		if e := tier[(b.roundRobin.Add(1)-1)%uint64(len(tier))]; usable(e) {
			return e
		}
	}
	return leastBusy(tier, 0, usable) // Concurrent requests took the turns of all usable endpoints.
}

// leastBusy returns the usable endpoint with the fewest active requests. The search begins at startIndex and wraps
// around, and the first endpoint that it meets wins a tie.
func leastBusy(tier []*endpoint, startIndex uint64, usable func(*endpoint) bool) (best *endpoint) {
	for i := range uint64(len(tier)) {
		e := tier[(startIndex+i)%uint64(len(tier))]
		if usable(e) && (best == nil || e.active.Load() < best.active.Load()) {
			best = e
		}
	}
	return best
}

// highestRanked returns the usable endpoint for a key, by rendezvous hashing.
// Every proxy makes the same choice, and adding or removing an endpoint moves only that endpoint's keys.
func highestRanked(tier []*endpoint, key uint64, usable func(*endpoint) bool) (best *endpoint) {
	var highest uint64
	for _, e := range tier {
		if rank := scramble(key ^ e.seed); rank >= highest && usable(e) {
			best, highest = e, rank
		}
	}
	return best
}

// scramble mixes the bits of x. It is the last step of SplitMix64.
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// hashKey hashes the part of the request that the backend balances by. If that part is missing, it hashes the client's address.
// request is nil for TCP and UDP.
func hashKey(by routing.HashKey, request *message.Request, client netip.Addr) uint64 {
	key := ""
	switch {
	case request == nil:
	case by.Source == routing.HashPath:
		key = request.Path
	case by.Source == routing.HashHeader:
		key = request.Header.Get(by.Name)
	case by.Source == routing.HashCookie:
		key = request.Header.Cookie(by.Name)
	}
	if key != "" {
		return xxhash.Sum64String(key)
	}
	address := client.As16()
	return xxhash.Sum64(address[:])
}
