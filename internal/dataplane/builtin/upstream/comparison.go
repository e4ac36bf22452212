package upstream

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// A comparison is one of the tests of outlier detection (outlier.go). For a short time, clients' requests go to random
// endpoints, and each of those requests is a sample. An endpoint that fails clearly more samples than its siblings, the
// backend's other endpoints, is ejected as an outlier.
//
// A point in time is a time.Duration here: the time since the registry was created, as Registry.now returns it.

const (
	// A comparison ends when it has samplesPerEndpoint samples for each endpoint or maxSamples in all, or after
	// maxComparisonTime.
	samplesPerEndpoint = 64
	maxSamples         = 4096
	maxComparisonTime  = time.Minute
	// sampleTimeout is how long a request may wait before it counts as failed. A later answer corrects that.
	sampleTimeout = 3 * time.Second

	// To be clearly worse, an endpoint must fail minFailures requests, and its failure rate must exceed its siblings' by minExcessRate.
	minFailures   = 4
	minExcessRate = 0.4
	// minEvidence is the logarithm of the likelihood ratio that the difference must also reach.
	// Chance alone reaches it in fewer than one in a million comparisons.
	minEvidence = 14
)

// outcome is the result of a sampled request at its first endpoint.
type outcome uint8

const (
	outcomePending outcome = iota
	outcomeSuccess
	// outcomeFailure means that the endpoint answered with a server error, or did not answer.
	outcomeFailure
	// outcomeIgnored means that the proxy itself ended the request, or could not connect.
	// A failure to connect needs no comparison, because it ejects the endpoint at once.
	outcomeIgnored
)

// comparison finds outliers by sending requests to random endpoints and counting the failures of each endpoint.
// A client cannot know where its request will go, so requests that would fail anywhere are spread evenly.
// Its methods read no clock and do no I/O.
type comparison struct {
	// startTime is when the comparison started.
	startTime time.Duration
	// participants are the endpoints that were in use at the start.
	// An endpoint that joins later sees a different mix of requests, so it is not compared.
	participants map[*endpoint]bool

	mu      sync.Mutex
	samples []*sample
}

// sample is one client request whose endpoint was chosen by outlier detection, for a comparison or a trial.
type sample struct {
	endpoint *endpoint
	// createdAt is when the sample was created.
	createdAt time.Duration
	// result is an outcome.
	result atomic.Uint32
}

// record stores the outcome of the request's first attempt, and ignores later outcomes. It does nothing if s is nil.
func (s *sample) record(result outcome) {
	if s != nil {
		s.result.CompareAndSwap(uint32(outcomePending), uint32(result))
	}
}

func (s *sample) outcome() outcome { return outcome(s.result.Load()) }

func newComparison(ready []*endpoint, now time.Duration) *comparison {
	c := &comparison{startTime: now, participants: map[*endpoint]bool{}}
	for _, e := range ready {
		if e.state() == inUse {
			c.participants[e] = true
		}
	}
	return c
}

// isFull reports whether the comparison has all the samples that it needs. The caller must have locked c.mu.
func (c *comparison) isFull() bool {
	return len(c.samples) >= min(samplesPerEndpoint*len(c.participants), maxSamples)
}

// pickAtRandom chooses a random endpoint for a request. It returns nil if the request should be balanced as usual.
func (c *comparison) pickAtRandom(ready []*endpoint, now time.Duration) *sample {
	e := ready[rand.IntN(len(ready))]
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isFull() || e.state() != inUse {
		return nil
	}
	drawn := &sample{endpoint: e, createdAt: now}
	// An endpoint that joined later still gets its share of requests, but its samples are not kept.
	if c.participants[e] {
		c.samples = append(c.samples, drawn)
	}
	return drawn
}

// score counts the sampled requests whose outcome is known, and how many of them failed.
type score struct{ failed, total int }

func (s score) failureRate() float64 { return float64(s.failed) / float64(s.total) }

// logLikelihood returns the log-likelihood of the score, if each request fails with the observed failure rate.
func (s score) logLikelihood() float64 {
	if s.failed == 0 || s.failed == s.total {
		return 0
	}
	return float64(s.failed)*math.Log(s.failureRate()) + float64(s.total-s.failed)*math.Log(1-s.failureRate())
}

// isClearlyWorse reports whether the score is worse than the siblings' by more than chance explains. It is a G-test: it
// asks how much better two separate failure rates explain the counts than one common rate does. The difference must
// also have a minimum size.
func (s score) isClearlyWorse(siblings score) bool {
	if s.failed < minFailures || siblings.total == 0 || s.failureRate()-siblings.failureRate() < minExcessRate {
		return false
	}
	together := score{s.failed + siblings.failed, s.total + siblings.total}
	return s.logLikelihood()+siblings.logLikelihood()-together.logLikelihood() >= minEvidence
}

// evaluate returns the endpoints that do clearly worse than the others in use, each with an error that gives the
// counts. It also reports whether the comparison is finished.
func (c *comparison) evaluate(now time.Duration) (worse map[*endpoint]error, finished bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	scores := map[*endpoint]score{}
	var all score
	pending := false
	for _, s := range c.samples {
		switch result := s.outcome(); {
		case result == outcomeIgnored || s.endpoint.state() != inUse || s.endpoint.removed.Load():
			// The sample does not count.
		case result == outcomePending && now-s.createdAt < sampleTimeout:
			pending = true
		default:
			own := scores[s.endpoint]
			own.total++
			all.total++
			if result != outcomeSuccess { // This includes a request that has waited for sampleTimeout.
				own.failed++
				all.failed++
			}
			scores[s.endpoint] = own
		}
	}
	worse = map[*endpoint]error{}
	for e, own := range scores {
		siblings := score{all.failed - own.failed, all.total - own.total}
		if own.isClearlyWorse(siblings) {
			worse[e] = fmt.Errorf("it failed %d of %d requests, while the backend's other endpoints failed %d of %d",
				own.failed, own.total, siblings.failed, siblings.total)
		}
	}
	complete := c.isFull() && !pending
	return worse, len(worse) > 0 || complete || now-c.startTime >= maxComparisonTime
}

// concludeComparison ejects the outliers that the running comparison has found, and drops the comparison if it is finished.
// The caller must have locked the registry.
func (b *Backend) concludeComparison(now time.Duration) {
	running := b.comparison.Load()
	if running == nil {
		return
	}
	worse, finished := running.evaluate(now)
	for e, cause := range worse {
		// The outlier's first trial, which is one client request that tests its recovery, comes after trialInterval.
		b.ejectOutlier(e, &suspectState{nextTestAt: now + trialInterval}, cause)
	}
	if finished {
		b.comparison.Store(nil)
	}
}
