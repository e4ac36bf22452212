package upstream

import (
	"maps"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file has outlier detection. An outlier is an endpoint that accepts connections, but does clearly worse than its siblings,
// which are the backend's other endpoints.
//
// Failed requests only make an endpoint a suspect, because a client can choose both its request and the endpoint that gets it.
// A suspect is ejected only after a test that no client can influence. There are two tests:
//   - A probe (probe.go) is the proxy's own GET /. It works at any request rate, and with affinity.
//   - A comparison (comparison.go) sends clients' requests to random endpoints. It finds faults that do not affect the path /.
//
// An outlier that failed a probe returns after it passes probes. An outlier that failed a comparison returns after it passes trials.
// A trial is one client request that is sent to the outlier.
//
// Requests only count failures. Everything else is done by upkeep, the registry's background round, in reviewOutliers.

const (
	// failuresToSuspect is how many failures in a row make an endpoint a suspect.
	failuresToSuspect = 2
	// passesToReturn is how many probes or trials in a row an outlier must pass.
	passesToReturn = 2
	// firstTestDelay is how long a new suspect is left alone, so that a brief fault causes no test.
	firstTestDelay = time.Second
	// retestAfter is the wait between tests of one endpoint.
	retestAfter = 3 * time.Second
	// trialInterval is the wait after a failed trial. Trials are spaced out because each may fail a client's request.
	trialInterval = 5 * time.Second
	// trialWait is how long a trial waits for a request. If none comes, the outlier returns untested.
	trialWait = time.Minute
)

// outlierState records how an endpoint has recently answered. Requests update it without a lock.
type outlierState struct {
	// failuresInARow stops growing at failuresToSuspect. A long wait for a response counts as a failure.
	failuresInARow atomic.Int32
	// hasFailed is true if a request has really failed since the last test, and has not merely been slow.
	hasFailed atomic.Bool
	ejected   atomic.Bool
}

// suspectState is the state of the tests of one suspect, before and after its ejection. The registry's lock protects it.
type suspectState struct {
	// nextTestAt is the time of the next test.
	nextTestAt time.Duration
	probing    bool
	// failedProbe is true if a probe ejected the endpoint. Probes then test its recovery, and otherwise trials do.
	failedProbe bool
	// trial is the current trial, or nil.
	trial *sample
	// passes counts the probes or trials in a row that the outlier has passed.
	passes int
}

// isFailure reports whether a response is a 5xx, or has a gRPC status that is the equivalent of one.
// Only the head is checked, which is where a gRPC call that fails before its first message has its status.
func isFailure(response *message.Response, http2 bool) bool {
	if response.Status >= http.StatusInternalServerError {
		return true
	}
	if !http2 {
		return false
	}
	const (
		unknown          = "2"
		deadlineExceeded = "4"
		unimplemented    = "12"
		internal         = "13"
		unavailable      = "14"
		dataLoss         = "15"
	)
	switch response.Header.Get("Grpc-Status") {
	case unknown, deadlineExceeded, unimplemented, internal, unavailable, dataLoss:
		return true
	}
	return false
}

// recordGoodResponse resets the count of failures. It writes only if the count is not zero, because a write on every
// request would make the CPUs contend for that memory.
func (e *endpoint) recordGoodResponse() {
	if e.outlier.failuresInARow.Load() != 0 {
		e.outlier.failuresInARow.Store(0)
	}
}

func (e *endpoint) recordBadResponse() {
	e.outlier.hasFailed.Store(true)
	e.countFailure()
}

// countFailure records a request that failed, or that has waited long for its response. The second failure in a row
// makes the endpoint a suspect.
func (e *endpoint) countFailure() {
	if !e.outlier.failuresInARow.CompareAndSwap(0, 1) {
		e.markSuspect()
	}
}

// markSuspect makes the next upkeep treat the endpoint as a suspect.
func (e *endpoint) markSuspect() {
	e.outlier.failuresInARow.Store(failuresToSuspect)
	e.backend.queueUpkeep()
}

// chooseForTest chooses the endpoint for an unpinned request, if a trial is pending or a comparison is under way.
// It returns nil if the request should be balanced as usual.
func (b *Backend) chooseForTest() *sample {
	running := b.comparison.Load()
	if running == nil && b.pendingTrial.Load() == nil {
		return nil
	}
	set := b.endpoints.Load()
	// With consistent hashing, a request must go to the endpoint for its key.
	if set.balance == routing.ConsistentHash || !set.canCompare() {
		return nil
	}
	trial := b.pendingTrial.Swap(nil)
	if trial != nil && trial.endpoint.state() == ejectedAsOutlier && !trial.endpoint.removed.Load() {
		return trial
	}
	if running == nil {
		return nil
	}
	return running.pickAtRandom(set.all[:set.readyCount], b.registry.now())
}

// canCompare reports whether outlier detection applies. It needs at least two ready endpoints.
// It does not apply where grants are checked, because the proxy may call those endpoints only on behalf of certain namespaces.
func (set *endpointSet) canCompare() bool { return set.readyCount > 1 && set.grants == nil }

// maxOutliers returns how many endpoints may be ejected as outliers: half of the ready ones.
func (set *endpointSet) maxOutliers() int {
	if !set.canCompare() {
		return 0
	}
	return set.readyCount / 2
}

// reviewOutliers takes the next step for each suspect and outlier, and reports whether the backend needs the next upkeep too.
// The caller must have locked the registry.
func (b *Backend) reviewOutliers(now time.Duration) (again bool) {
	set := b.endpoints.Load()
	b.concludeComparison(now)
	outliers := 0
	for i, e := range set.all {
		switch {
		case !e.outlier.ejected.Load(): // The endpoint is not an outlier.
		case i < set.readyCount && outliers < set.maxOutliers():
			outliers++
		default: // The endpoint is no longer ready, or the backend has shrunk and allows fewer outliers.
			b.readmitOutlier(e)
		}
		s := b.suspects[e]
		switch {
		// Only ready endpoints are tested, and only while outlier detection applies to the backend.
		case i >= set.readyCount || !set.canCompare():
			delete(b.suspects, e)
		case s == nil && e.outlier.failuresInARow.Load() == failuresToSuspect && e.state() == inUse:
			b.setSuspect(e, &suspectState{nextTestAt: now + firstTestDelay})
		case s == nil || s.probing: // There is nothing to do yet.
		case e.outlier.ejected.Load():
			b.retestOutlier(e, s, now)
		case now >= s.nextTestAt:
			b.startTests(e, s, now)
		}
	}
	maps.DeleteFunc(b.suspects, func(e *endpoint, _ *suspectState) bool { return e.removed.Load() })
	// Drop a waiting trial whose endpoint is back in use, or gone.
	if trial := b.pendingTrial.Load(); trial != nil && b.suspects[trial.endpoint] == nil {
		b.pendingTrial.Store(nil)
	}
	if len(b.suspects) == 0 {
		b.suspects = nil
	}
	return b.suspects != nil || b.comparison.Load() != nil
}

func (b *Backend) setSuspect(e *endpoint, s *suspectState) {
	if b.suspects == nil {
		b.suspects = map[*endpoint]*suspectState{}
	}
	b.suspects[e] = s
}

// startTests begins a probe of a suspect, and a comparison if the balancing algorithm allows one.
// If the endpoint has stopped failing, it clears the suspicion instead.
func (b *Backend) startTests(e *endpoint, s *suspectState, now time.Duration) {
	if e.outlier.failuresInARow.Load() < failuresToSuspect || e.state() != inUse {
		delete(b.suspects, e)
		return
	}
	set := b.endpoints.Load()
	// Least-requests balancing already avoids slow endpoints, so slowness alone must not replace it with random choice.
	mayCompare := e.outlier.hasFailed.Swap(false) || set.balance != routing.LeastRequests
	if mayCompare && set.balance != routing.ConsistentHash && b.comparison.Load() == nil {
		b.comparison.Store(newComparison(set.all[:set.readyCount], now))
	}
	b.beginSuspectProbe(e, s)
}

// retestOutlier collects the result of an outlier's trial. It then readmits the outlier, or starts the next probe or trial.
// Requests from before the ejection do not count.
func (b *Backend) retestOutlier(e *endpoint, s *suspectState, now time.Duration) {
	// A trial stays in b.pendingTrial until a request takes it.
	switch trial := s.trial; {
	case trial == nil:
	case b.pendingTrial.Load() == trial && now-trial.createdAt >= trialWait: // No request came in time.
		s.trial = nil
		s.passes = passesToReturn
	case b.pendingTrial.Load() == trial: // No request has come yet.
		s.nextTestAt = now + trialInterval
	case trial.outcome() == outcomeSuccess:
		s.trial = nil
		s.passes++
		s.nextTestAt = now
	case now >= s.nextTestAt: // The request failed, or is still unanswered.
		s.trial = nil
		s.passes = 0
	}
	switch {
	case s.passes >= passesToReturn:
		b.readmitOutlier(e)
	case now < s.nextTestAt: // The next test is not due yet.
	case s.failedProbe:
		b.beginSuspectProbe(e, s)
	case b.pendingTrial.Load() == nil: // A backend has one waiting trial at a time.
		s.trial = &sample{endpoint: e, createdAt: now}
		s.nextTestAt = now + trialInterval
		b.pendingTrial.Store(s.trial)
	}
}

// ejectOutlier ejects an endpoint, and reports whether it did. It does nothing if the backend already has as many
// outliers as it may, or if the endpoint is already ejected or removed.
func (b *Backend) ejectOutlier(e *endpoint, s *suspectState, cause error) bool {
	set := b.endpoints.Load()
	outliers := 0
	for _, other := range set.all {
		if other.outlier.ejected.Load() {
			outliers++
		}
	}
	if outliers >= set.maxOutliers() || e.removed.Load() || e.outlier.ejected.Swap(true) {
		return false
	}
	b.setSuspect(e, s)
	b.queueUpkeep()
	b.registry.Logger.Warn("endpoint ejected, since it fails more requests than the backend's other endpoints",
		"backend", b.Name, "endpoint", e.name, "cause", cause)
	return true
}

// readmitOutlier puts an outlier back in use.
func (b *Backend) readmitOutlier(e *endpoint) {
	e.outlier.ejected.Store(false)
	e.outlier.failuresInARow.Store(0)
	delete(b.suspects, e)
	b.comparison.Store(nil) // The comparison may still have the endpoint's failures from before the ejection.
	e.logBackInUse()
}
