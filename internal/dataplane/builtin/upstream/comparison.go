package upstream

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A comparison ends when it has so many requests for each endpoint, or so many in all, or has lasted for so long.
	samplesPerEndpoint = 64
	maxSamples         = 4096
	maxComparisonTime  = time.Minute
	// sampleTimeout is how long a request may wait before it counts as failed. A later answer corrects that.
	sampleTimeout = 3 * time.Second

	// An endpoint is clearly worse if it failed so many requests, and its share of failures exceeds its siblings' by so much.
	minFailures   = 4
	minExcessRate = 0.4
	// minEvidence is the logarithm of a likelihood ratio. Chance reaches it less often than once in a million comparisons.
	minEvidence = 14
)

// outcome is what became of a request at one endpoint.
type outcome uint8

const (
	outcomePending outcome = iota
	outcomeSuccess
	outcomeFailure
	// outcomeIgnored means that the proxy itself ended the request, or could not connect. An endpoint is ejected at once for the latter.
	outcomeIgnored
)

// comparison places requests on a backend's endpoints at random, and counts which fail. A client cannot know where
// its request will go, so the requests that would fail anywhere are spread evenly. It is told the time, and does no I/O.
type comparison struct {
	began time.Duration
	// participants were in use at the start. An endpoint that joins later gets other requests than they did, and is not judged.
	participants map[*endpoint]bool

	mu      sync.Mutex
	samples []*sample
}

// sample is one request whose endpoint was chosen for a test.
type sample struct {
	endpoint *endpoint
	at       time.Duration
	result   atomic.Uint32
}

// record records the outcome of the request's first attempt. A nil sample is no test.
func (s *sample) record(result outcome) {
	if s != nil {
		s.result.CompareAndSwap(uint32(outcomePending), uint32(result))
	}
}

func (s *sample) outcome() outcome { return outcome(s.result.Load()) }

func newComparison(ready []*endpoint, now time.Duration) *comparison {
	c := &comparison{began: now, participants: map[*endpoint]bool{}}
	for _, e := range ready {
		if e.state() == inUse {
			c.participants[e] = true
		}
	}
	return c
}

func (c *comparison) isFull() bool {
	return len(c.samples) >= min(samplesPerEndpoint*len(c.participants), maxSamples)
}

// pickAtRandom returns nil if the request is to be balanced as usual.
func (c *comparison) pickAtRandom(ready []*endpoint, now time.Duration) *sample {
	e := ready[rand.IntN(len(ready))]
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isFull() || e.state() != inUse {
		return nil
	}
	drawn := &sample{endpoint: e, at: now}
	if c.participants[e] {
		c.samples = append(c.samples, drawn)
	}
	return drawn
}

// score counts the requests whose outcome is known.
type score struct{ failed, total int }

func (s score) failureRate() float64 { return float64(s.failed) / float64(s.total) }

// logLikelihood is that of the score, if each request fails with the probability that fits it best.
func (s score) logLikelihood() float64 {
	if s.failed == 0 || s.failed == s.total {
		return 0
	}
	return float64(s.failed)*math.Log(s.failureRate()) + float64(s.total-s.failed)*math.Log(1-s.failureRate())
}

// isClearlyWorse is a G-test, with a floor on the size of the difference.
func (s score) isClearlyWorse(siblings score) bool {
	if s.failed < minFailures || siblings.total == 0 || s.failureRate()-siblings.failureRate() < minExcessRate {
		return false
	}
	together := score{s.failed + siblings.failed, s.total + siblings.total}
	return s.logLikelihood()+siblings.logLikelihood()-together.logLikelihood() >= minEvidence
}

// evaluate returns the endpoints that do clearly worse than the others in use, each with the evidence.
// Over means that no more will be learnt.
func (c *comparison) evaluate(now time.Duration) (worse map[*endpoint]error, over bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	scores, total, pending := map[*endpoint]score{}, score{}, false
	for _, s := range c.samples {
		switch result := s.outcome(); {
		case result == outcomeIgnored || s.endpoint.state() != inUse || s.endpoint.removed.Load():
		case result == outcomePending && now-s.at < sampleTimeout:
			pending = true
		default:
			own := scores[s.endpoint]
			own.total++
			total.total++
			if result != outcomeSuccess {
				own.failed++
				total.failed++
			}
			scores[s.endpoint] = own
		}
	}
	worse = map[*endpoint]error{}
	for e, own := range scores {
		siblings := score{total.failed - own.failed, total.total - own.total}
		if own.isClearlyWorse(siblings) {
			worse[e] = fmt.Errorf("it failed %d of %d requests, and its siblings %d of %d", own.failed, own.total, siblings.failed, siblings.total)
		}
	}
	return worse, len(worse) > 0 || c.isFull() && !pending || now-c.began >= maxComparisonTime
}

// concludeComparison runs under the registry's lock.
func (b *Backend) concludeComparison(now time.Duration) {
	running := b.comparison.Load()
	if running == nil {
		return
	}
	worse, over := running.evaluate(now)
	for e, cause := range worse {
		b.ejectOutlier(e, &suspect{due: now + trialInterval}, cause)
	}
	if over {
		b.comparison.Store(nil)
	}
}
