package trafficapi

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"
)

// Meter counts one route's requests since the proxy started. Counting takes no lock, and allocates only for a failure.
// Only one goroutine at a time may pass a Meter to TakeSamples.
type Meter struct {
	ID RouteID

	outcomes     [outcomeCount]atomic.Uint64
	durations    [BucketCount + 1]atomic.Uint64
	microseconds atomic.Uint64
	lastFailure  atomic.Pointer[Failure]

	// reported has the counters as they were at the last sample.
	reported Counts
}

// Count counts a request whose outcome is not an error.
func (m *Meter) Count(outcome Outcome) { m.outcomes[outcome].Add(1) }

// CountFailure counts a request that failed, and keeps its description for the next sample.
func (m *Meter) CountFailure(failure Failure) {
	if len(failure.Detail) > MaxDetail {
		failure.Detail = strings.ToValidUTF8(failure.Detail[:MaxDetail-len("...")], "") + "..."
	}
	m.lastFailure.Store(&failure)
	m.outcomes[failure.Outcome].Add(1)
}

// Time adds a request's duration to the histogram.
func (m *Meter) Time(took time.Duration) {
	bucket := 0
	for bucket < BucketCount && took > BucketBound(bucket) {
		bucket++
	}
	m.durations[bucket].Add(1)
	m.microseconds.Add(uint64(took.Microseconds()))
}

// Total returns how many requests have had an outcome since the proxy started.
func (m *Meter) Total(outcome Outcome) uint64 { return m.outcomes[outcome].Load() }

// Histogram returns the number of durations in each bucket since the proxy started, and their sum in seconds.
func (m *Meter) Histogram() (buckets [BucketCount + 1]uint64, seconds float64) {
	for i := range buckets {
		buckets[i] = m.durations[i].Load()
	}
	return buckets, float64(m.microseconds.Load()) * time.Microsecond.Seconds()
}

// hasNewRequests reports whether a request was counted since the last sample.
func (m *Meter) hasNewRequests() bool {
	for i := range m.outcomes {
		if uint32(m.outcomes[i].Load()) != m.reported.Outcomes[i] {
			return true
		}
	}
	return false
}

// takeSample returns what was counted since the last sample. The subtractions are right even when the 32 bits wrap around.
func (m *Meter) takeSample() (sample Sample) {
	for i := range m.outcomes {
		sample.Outcomes[i] = uint32(m.outcomes[i].Load()) - m.reported.Outcomes[i]
	}
	for i := range m.durations {
		sample.Durations[i] = uint32(m.durations[i].Load()) - m.reported.Durations[i]
	}
	sample.Microseconds = m.microseconds.Load() - m.reported.Microseconds
	m.reported.Add(sample.Counts)
	if sample.Outcomes.Errors() > 0 {
		sample.Failure = m.lastFailure.Load()
	}
	return sample
}

// TakeSamples returns a sample from each meter that has new requests, for Report.Routes. If there are more than
// MaxRoutes, it picks at random, so that every route soon has its turn.
func TakeSamples(meters []*Meter) map[RouteID]Sample {
	var active []*Meter
	for _, meter := range meters {
		if meter.hasNewRequests() {
			active = append(active, meter)
		}
	}
	if len(active) > MaxRoutes {
		rand.Shuffle(len(active), func(i, j int) { active[i], active[j] = active[j], active[i] })
		active = active[:MaxRoutes]
	}
	samples := make(map[RouteID]Sample, len(active))
	for _, meter := range active {
		samples[meter.ID] = meter.takeSample()
	}
	return samples
}
