package upstream

import (
	"maps"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// An outlier is an endpoint that takes connections, but does clearly worse than its siblings.
//
// Failed requests only make an endpoint a suspect, since a client can choose both what it asks and which endpoint it asks.
// A suspect is ejected on evidence that no client can steer: the proxy's own request (probe.go), or requests that the proxy
// placed at random (comparison.go). The first works at any rate and with affinity. The second sees faults that spare the path /.

const (
	// failuresToSuspect is how many failures in a row make a suspect.
	failuresToSuspect = 2
	// passesToReturn is how many tests in a row an outlier must pass.
	passesToReturn = 2
	// firstTestDelay lets a brief fault pass before anything is tested.
	firstTestDelay = time.Second
	// retestAfter spaces out the tests of one endpoint.
	retestAfter = 3 * time.Second
	// trialInterval spaces out the clients' requests that an outlier gets, since each may fail.
	trialInterval = 5 * time.Second
	// trialWait is how long an outlier stays out when no request comes that it could be tried with.
	trialWait = time.Minute
)

// outlierState is how an endpoint has lately answered.
type outlierState struct {
	failuresInARow atomic.Int32
	// hasFailed means that a request has ended badly since the last test, and has not merely waited.
	hasFailed atomic.Bool
	ejected   atomic.Bool
}

// suspect is an endpoint that is under review. It is under the registry's lock.
type suspect struct {
	// due is when the next step is taken.
	due     time.Duration
	probing bool
	// failedProbe means that a probe ejected the endpoint, so a probe can show that it has recovered.
	failedProbe bool
	// trial is the request that is to show it otherwise, or nil.
	trial  *sample
	passes int
}

// isFailure also knows the gRPC statuses that stand for a 5xx. A call that fails before its first message has its status in the head.
func isFailure(response *message.Response, http2 bool) bool {
	if response.Status >= http.StatusInternalServerError || !http2 {
		return response.Status >= http.StatusInternalServerError
	}
	const unknown, deadlineExceeded, unimplemented, internal, unavailable, dataLoss = "2", "4", "12", "13", "14", "15"
	switch response.Header.Get("Grpc-Status") {
	case unknown, deadlineExceeded, unimplemented, internal, unavailable, dataLoss:
		return true
	}
	return false
}

// recordGoodResponse costs a sound endpoint's requests one read.
func (e *endpoint) recordGoodResponse() {
	if e.outlier.failuresInARow.Load() != 0 {
		e.outlier.failuresInARow.Store(0)
	}
}

func (e *endpoint) recordBadResponse() {
	e.outlier.hasFailed.Store(true)
	e.countFailure()
}

// countFailure notes a request that failed, or that is still waiting for its answer.
func (e *endpoint) countFailure() {
	if !e.outlier.failuresInARow.CompareAndSwap(0, 1) {
		e.markSuspect()
	}
}

func (e *endpoint) markSuspect() {
	e.outlier.failuresInARow.Store(failuresToSuspect)
	e.backend.queueUpkeep()
}

// chooseForTest picks the endpoint for a request that may go to any, if the backend has an outlier to try or a comparison to make.
func (b *Backend) chooseForTest() *sample {
	running := b.comparison.Load()
	if running == nil && b.pendingTrial.Load() == nil {
		return nil
	}
	m := b.endpoints.Load()
	if m.balance == routing.ConsistentHash || !m.canCompare() {
		return nil
	}
	trial := b.pendingTrial.Swap(nil)
	if trial != nil && trial.endpoint.state() == ejectedAsOutlier && !trial.endpoint.removed.Load() {
		return trial
	}
	if running == nil {
		return nil
	}
	return running.pickAtRandom(m.all[:m.readyCount], b.registry.now())
}

// canCompare is false of a guarded backend, since the proxy may call its endpoints only on behalf of certain namespaces.
func (m *endpointSet) canCompare() bool { return m.readyCount > 1 && m.grants == nil }

// maxOutliers is the cap on outliers: half of the ready endpoints.
func (m *endpointSet) maxOutliers() int {
	if !m.canCompare() {
		return 0
	}
	return m.readyCount / 2
}

// reviewOutliers ejects outliers and brings them back. It runs under the registry's lock, and reports whether it needs the next upkeep too.
func (b *Backend) reviewOutliers(now time.Duration) (again bool) {
	m := b.endpoints.Load()
	b.concludeComparison(now)
	outliers := 0
	for i, e := range m.all {
		switch {
		case !e.outlier.ejected.Load():
		case i < m.readyCount && outliers < m.maxOutliers():
			outliers++
		default: // The backend has shrunk.
			b.readmitOutlier(e)
		}
		s := b.suspects[e]
		switch {
		case i >= m.readyCount || !m.canCompare():
			delete(b.suspects, e)
		case s == nil && e.outlier.failuresInARow.Load() == failuresToSuspect && e.state() == inUse:
			b.setSuspect(e, &suspect{due: now + firstTestDelay})
		case s == nil || s.probing:
		case e.outlier.ejected.Load():
			b.retestOutlier(e, s, now)
		case now >= s.due:
			b.startTests(e, s, now)
		}
	}
	maps.DeleteFunc(b.suspects, func(e *endpoint, _ *suspect) bool { return e.removed.Load() })
	if trial := b.pendingTrial.Load(); trial != nil && b.suspects[trial.endpoint] == nil {
		b.pendingTrial.Store(nil)
	}
	if len(b.suspects) == 0 {
		b.suspects = nil
	}
	return b.suspects != nil || b.comparison.Load() != nil
}

func (b *Backend) setSuspect(e *endpoint, s *suspect) {
	if b.suspects == nil {
		b.suspects = map[*endpoint]*suspect{}
	}
	b.suspects[e] = s
}

// startTests begins both tests of an endpoint that is still failing.
func (b *Backend) startTests(e *endpoint, s *suspect, now time.Duration) {
	if e.outlier.failuresInARow.Load() < failuresToSuspect || e.state() != inUse {
		delete(b.suspects, e)
		return
	}
	m := b.endpoints.Load()
	// Slow requests are what least-requests is for, so they alone must not replace it with chance.
	mayDraw := e.outlier.hasFailed.Swap(false) || m.balance != routing.LeastRequests
	if mayDraw && m.balance != routing.ConsistentHash && b.comparison.Load() == nil {
		b.comparison.Store(newComparison(m.all[:m.readyCount], now))
	}
	b.beginSuspectProbe(e, s)
}

// retestOutlier gives an outlier the chance to show that it has recovered. Requests from before its ejection have no say in that.
func (b *Backend) retestOutlier(e *endpoint, s *suspect, now time.Duration) {
	switch trial := s.trial; {
	case trial == nil:
	case b.pendingTrial.Load() == trial && now-trial.at >= trialWait:
		s.trial, s.passes = nil, passesToReturn
	case b.pendingTrial.Load() == trial: // No request has come yet.
		s.due = now + trialInterval
	case trial.outcome() == outcomeSuccess:
		s.trial, s.passes, s.due = nil, s.passes+1, now
	case now >= s.due:
		s.trial, s.passes = nil, 0
	}
	switch {
	case s.passes >= passesToReturn:
		b.readmitOutlier(e)
	case now < s.due:
	case s.failedProbe:
		b.beginSuspectProbe(e, s)
	case b.pendingTrial.Load() == nil:
		s.trial, s.due = &sample{endpoint: e, at: now}, now+trialInterval
		b.pendingTrial.Store(s.trial)
	}
}

// ejectOutlier reports whether the cap had room for the endpoint.
func (b *Backend) ejectOutlier(e *endpoint, s *suspect, cause error) bool {
	m, outliers := b.endpoints.Load(), 0
	for _, other := range m.all {
		if other.outlier.ejected.Load() {
			outliers++
		}
	}
	if outliers >= m.maxOutliers() || e.removed.Load() || e.outlier.ejected.Swap(true) {
		return false
	}
	b.setSuspect(e, s)
	b.queueUpkeep()
	b.registry.Logger.Warn("endpoint ejected, since it does worse than its siblings", "backend", b.Name, "endpoint", e.name, "cause", cause)
	return true
}

func (b *Backend) readmitOutlier(e *endpoint) {
	e.outlier.ejected.Store(false)
	e.outlier.failuresInARow.Store(0)
	delete(b.suspects, e)
	b.comparison.Store(nil) // It may hold the failures from before the ejection.
	e.logBackInUse()
}
