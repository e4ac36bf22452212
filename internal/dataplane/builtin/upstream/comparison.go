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
	samplesEach       = 64
	mostSamples       = 4096
	longestComparison = time.Minute
	// answerWithin is how long a request may wait before it counts as failed. A later answer corrects that.
	answerWithin = 3 * time.Second

	// An endpoint is clearly worse if it failed so many requests, and its share of failures exceeds its siblings' by so much.
	leastFailures = 4
	leastExcess   = 0.4
	// leastEvidence is the logarithm of a likelihood ratio. Chance reaches it less often than once in a million comparisons.
	leastEvidence = 14
)

// outcome is what became of a request at one endpoint.
type outcome uint8

const (
	waiting outcome = iota
	answered
	unanswered
	// excused means that the proxy itself ended the request, or could not connect. An endpoint is ejected at once for the latter.
	excused
)

// comparison places requests on a backend's endpoints at random, and counts which fail. A client cannot know where
// its request will go, so the requests that would fail anywhere are spread evenly. It is told the time, and does no I/O.
type comparison struct {
	began time.Duration
	// entrants were in use at the start. An endpoint that joins later gets other requests than they did, and is not judged.
	entrants map[*endpoint]bool

	mu      sync.Mutex
	samples []*sample
}

// sample is one request whose endpoint was chosen for a test.
type sample struct {
	endpoint *endpoint
	at       time.Duration
	result   atomic.Uint32
}

// settle records the outcome of the request's first attempt. A nil sample is no test.
func (s *sample) settle(result outcome) {
	if s != nil {
		s.result.CompareAndSwap(uint32(waiting), uint32(result))
	}
}

func (s *sample) outcome() outcome { return outcome(s.result.Load()) }

func newComparison(ready []*endpoint, now time.Duration) *comparison {
	c := &comparison{began: now, entrants: map[*endpoint]bool{}}
	for _, e := range ready {
		if e.standing() == inUse {
			c.entrants[e] = true
		}
	}
	return c
}

func (c *comparison) full() bool {
	return len(c.samples) >= min(samplesEach*len(c.entrants), mostSamples)
}

// draw returns nil if the request is to be balanced as usual.
func (c *comparison) draw(ready []*endpoint, now time.Duration) *sample {
	e := ready[rand.IntN(len(ready))]
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.full() || e.standing() != inUse {
		return nil
	}
	drawn := &sample{endpoint: e, at: now}
	if c.entrants[e] {
		c.samples = append(c.samples, drawn)
	}
	return drawn
}

// score counts the requests whose outcome is known.
type score struct{ failed, all int }

func (s score) share() float64 { return float64(s.failed) / float64(s.all) }

// logLikelihood is that of the score, if each request fails with the probability that fits it best.
func (s score) logLikelihood() float64 {
	if s.failed == 0 || s.failed == s.all {
		return 0
	}
	return float64(s.failed)*math.Log(s.share()) + float64(s.all-s.failed)*math.Log(1-s.share())
}

// clearlyWorse is a G-test, with a floor on the size of the difference.
func (s score) clearlyWorse(siblings score) bool {
	if s.failed < leastFailures || siblings.all == 0 || s.share()-siblings.share() < leastExcess {
		return false
	}
	together := score{s.failed + siblings.failed, s.all + siblings.all}
	return s.logLikelihood()+siblings.logLikelihood()-together.logLikelihood() >= leastEvidence
}

// judge returns the endpoints that do clearly worse than the others in use, each with the evidence.
// Over means that no more will be learnt.
func (c *comparison) judge(now time.Duration) (worse map[*endpoint]error, over bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	scores, total, pending := map[*endpoint]score{}, score{}, false
	for _, s := range c.samples {
		switch result := s.outcome(); {
		case result == excused || s.endpoint.standing() != inUse || s.endpoint.retired.Load():
		case result == waiting && now-s.at < answerWithin:
			pending = true
		default:
			own := scores[s.endpoint]
			own.all++
			total.all++
			if result != answered {
				own.failed++
				total.failed++
			}
			scores[s.endpoint] = own
		}
	}
	worse = map[*endpoint]error{}
	for e, own := range scores {
		siblings := score{total.failed - own.failed, total.all - own.all}
		if own.clearlyWorse(siblings) {
			worse[e] = fmt.Errorf("it failed %d of %d requests, and its siblings %d of %d", own.failed, own.all, siblings.failed, siblings.all)
		}
	}
	return worse, len(worse) > 0 || c.full() && !pending || now-c.began >= longestComparison
}

// concludeComparison runs under the registry's lock.
func (b *Backend) concludeComparison(now time.Duration) {
	running := b.comparison.Load()
	if running == nil {
		return
	}
	worse, over := running.judge(now)
	for e, cause := range worse {
		b.eject(e, &suspect{due: now + trialInterval}, cause)
	}
	if over {
		b.comparison.Store(nil)
	}
}
