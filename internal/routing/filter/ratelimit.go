package filter

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// maxBurst keeps a burst's duration from overflowing.
const maxBurst = 1 << 20

type client struct {
	zone    string
	address netip.Addr
}

// schedule says when a client's bucket for each rate will have drained.
type schedule struct{ second, minute time.Duration }

// hold is a request's place among those under way.
type hold struct {
	memory *Memory
	client client
}

func (h hold) release() {
	h.memory.counting.Lock()
	defer h.memory.counting.Unlock()
	if h.memory.underWay[h.client]--; h.memory.underWay[h.client] == 0 {
		delete(h.memory.underWay, h.client)
	}
}

func rateLimit(spec *routing.RateLimit, memory *Memory) requestStep {
	return func(s *Subject) Answer {
		if Within(spec.Exempt, s.Client) {
			return Answer{}
		}
		who := client{spec.Zone, s.Client}
		if !memory.count(spec, who) {
			return Answer{Status: http.StatusServiceUnavailable}
		}
		if spec.Concurrent > 0 {
			s.held = append(s.held, hold{memory, who})
		}
		return Answer{}
	}
}

// count charges a request only if every limit admits it.
func (m *Memory) count(spec *routing.RateLimit, who client) bool {
	m.counting.Lock()
	defer m.counting.Unlock()
	if spec.Concurrent > 0 && m.underWay[who] >= spec.Concurrent {
		return false
	}
	if spec.PerSecond > 0 || spec.PerMinute > 0 {
		due, _ := m.rates.get(who)
		now := m.now()
		if !pour(&due.second, now, time.Second, spec.PerSecond, spec.Burst) || !pour(&due.minute, now, time.Minute, spec.PerMinute, spec.Burst) {
			return false
		}
		m.rates.put(who, due, entryCost)
	}
	if spec.Concurrent > 0 {
		m.underWay[who]++
	}
	return true
}

// pour adds a request to a leaky bucket. As in nginx, the burst is in addition to the one request that the rate allows.
func pour(drained *time.Duration, now, period time.Duration, rate, burst uint32) bool {
	if rate == 0 {
		return true
	}
	each, from := period/time.Duration(rate), max(*drained, now)
	if from-now > each*time.Duration(rate)*time.Duration(min(burst, maxBurst)) {
		return false
	}
	*drained = from + each
	return true
}
