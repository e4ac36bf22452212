package filter

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// This file is the rate-limit filter. It counts each client's requests in the Store, which outlives a change of the
// route table. A zone is the name of a set of counters, and routes with the same zone share their counters.

// maxBurst caps RateLimit.Burst, so that the arithmetic in addToBucket cannot overflow.
const maxBurst = 1 << 20

// limitKey identifies the counters of one client in one zone.
type limitKey struct {
	zone    string
	address netip.Addr
}

// buckets is a client's two leaky buckets, for the limits per second and per minute.
// Each bucket is stored as the time at which it will be empty.
type buckets struct{ second, minute time.Duration }

// inFlightRequest is a request that counts against a client's concurrency limit until it is released.
type inFlightRequest struct {
	store *Store
	key   limitKey
}

func (r inFlightRequest) release() {
	r.store.limitsMu.Lock()
	defer r.store.limitsMu.Unlock()
	r.store.inFlight[r.key]--
	if r.store.inFlight[r.key] == 0 {
		delete(r.store.inFlight, r.key)
	}
}

// compileRateLimit returns a step that answers 503 to a client that is over a limit.
func compileRateLimit(spec *routing.RateLimit, store *Store) requestStep {
	return func(rc *RequestContext) Answer {
		if Within(spec.Exempt, rc.Client) {
			return Answer{}
		}
		key := limitKey{spec.Zone, rc.Client}
		if !store.admit(spec, key) {
			return Answer{Status: http.StatusServiceUnavailable, Limited: true}
		}
		if spec.Concurrent > 0 {
			rc.inFlight = append(rc.inFlight, inFlightRequest{store, key})
		}
		return Answer{}
	}
}

// admit reports whether a request is within all the client's limits, and counts it if so.
// A refused request is not counted.
func (s *Store) admit(spec *routing.RateLimit, key limitKey) bool {
	s.limitsMu.Lock()
	defer s.limitsMu.Unlock()
	if spec.Concurrent > 0 && s.inFlight[key] >= spec.Concurrent {
		return false
	}
	if spec.PerSecond > 0 || spec.PerMinute > 0 {
		emptyAt, _ := s.rates.get(key) // This is a copy, which is stored only if the request fits both buckets.
		now := s.now()
		if !addToBucket(&emptyAt.second, now, time.Second, spec.PerSecond, spec.Burst) {
			return false
		}
		if !addToBucket(&emptyAt.minute, now, time.Minute, spec.PerMinute, spec.Burst) {
			return false
		}
		s.rates.put(key, emptyAt, entryCost)
	}
	if spec.Concurrent > 0 {
		s.inFlight[key]++
	}
	return true
}

// addToBucket adds a request to a leaky bucket, and reports whether the request fits. The rate is the number of requests
// that leak out in one period, and zero means no limit. As in nginx, the bucket has space for one request plus a burst.
// That burst is rate * burst requests.
func addToBucket(emptyAt *time.Duration, now, period time.Duration, rate, burst uint32) bool {
	if rate == 0 {
		return true
	}
	perRequest := period / time.Duration(rate)
	backlog := max(*emptyAt, now) - now
	maxBacklog := perRequest * time.Duration(rate) * time.Duration(min(burst, maxBurst))
	if backlog > maxBacklog {
		return false
	}
	*emptyAt = now + backlog + perRequest
	return true
}
