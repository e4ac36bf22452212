package upstream

import (
	"net/netip"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// healthState is an endpoint's place in the order of choice.
type healthState uint8

const (
	inUse healthState = iota
	notPassingCheck
	ejectedAsOutlier
	ejectedAsUnreachable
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

// choose returns the best endpoint that has not been tried, or nil. Doubted and ejected ones come last,
// not never: when all of them have failed, one may be back before its probe says so, or the check may be wrong.
func (b *Backend) choose(m *endpointSet, pin Pin, request *message.Request, client netip.Addr, tried []*endpoint) *endpoint {
	for worst := range ejectedAsUnreachable + 1 {
		usable := func(e *endpoint) bool { return e.state() <= worst && !slices.Contains(tried, e) }
		for _, tier := range [...][]*endpoint{m.all[:m.readyCount], m.all[m.readyCount:]} {
			var chosen *endpoint
			switch {
			case !slices.ContainsFunc(tier, usable):
			case pin.Set:
				chosen = pin.choose(tier, usable)
			case m.balance == routing.ConsistentHash:
				chosen = highestRanked(tier, hashKey(m.hashBy, request, client), usable)
			case m.balance == routing.LeastRequests:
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

// nextRoundRobin spends a turn on each endpoint that it skips, or the one after an ejected endpoint would get a double share.
func (b *Backend) nextRoundRobin(tier []*endpoint, usable func(*endpoint) bool) *endpoint {
	for range tier {
		if e := tier[(b.roundRobin.Add(1)-1)%uint64(len(tier))]; usable(e) {
			return e
		}
	}
	return leastBusy(tier, 0, usable) // Other requests took the turns of all that are usable.
}

func leastBusy(tier []*endpoint, first uint64, usable func(*endpoint) bool) (best *endpoint) {
	for i := range uint64(len(tier)) {
		if e := tier[(first+i)%uint64(len(tier))]; usable(e) && (best == nil || e.active.Load() < best.active.Load()) {
			best = e
		}
	}
	return best
}

// highestRanked is rendezvous hashing: every proxy makes the same choice, and an endpoint that comes or goes moves only its own keys.
func highestRanked(tier []*endpoint, key uint64, usable func(*endpoint) bool) (best *endpoint) {
	var highest uint64
	for _, e := range tier {
		if rank := scramble(key ^ e.seed); rank >= highest && usable(e) {
			best, highest = e, rank
		}
	}
	return best
}

// scramble is SplitMix64's last step.
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// hashKey takes a nil request for a stream.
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
