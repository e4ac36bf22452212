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
	// strikesToSuspect is how many failures in a row make a suspect.
	strikesToSuspect = 2
	// passesToReturn is how many tests in a row an outlier must pass.
	passesToReturn = 2
	// suspectFor lets a brief fault pass before anything is tested.
	suspectFor = time.Second
	// retestAfter spaces out the tests of one endpoint.
	retestAfter = 3 * time.Second
	// trialInterval spaces out the clients' requests that an outlier gets, since each may fail.
	trialInterval = 5 * time.Second
	// trialWait is how long an outlier stays out when no request comes that it could be tried with.
	trialWait = time.Minute
)

// conduct is how an endpoint has lately answered.
type conduct struct {
	strikes atomic.Int32
	// hasFailed means that a request has ended badly since the last test, and has not merely waited.
	hasFailed atomic.Bool
	outlier   atomic.Bool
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

// answeredWell costs a sound endpoint's requests one read.
func (e *endpoint) answeredWell() {
	if e.conduct.strikes.Load() != 0 {
		e.conduct.strikes.Store(0)
	}
}

func (e *endpoint) answeredBadly() {
	e.conduct.hasFailed.Store(true)
	e.strike()
}

// strike notes a request that failed, or that is still waiting for its answer.
func (e *endpoint) strike() {
	if !e.conduct.strikes.CompareAndSwap(0, 1) {
		e.suspect()
	}
}

func (e *endpoint) suspect() {
	e.conduct.strikes.Store(strikesToSuspect)
	e.backend.attend()
}

// chooseForTest picks the endpoint for a request that may go to any, if the backend has an outlier to try or a comparison to make.
func (b *Backend) chooseForTest() *sample {
	running := b.comparison.Load()
	if running == nil && b.onTrial.Load() == nil {
		return nil
	}
	m := b.members.Load()
	if m.balance == routing.ConsistentHash || !m.comparable() {
		return nil
	}
	trial := b.onTrial.Swap(nil)
	if trial != nil && trial.endpoint.standing() == outlying && !trial.endpoint.retired.Load() {
		return trial
	}
	if running == nil {
		return nil
	}
	return running.draw(m.all[:m.ready], b.registry.now())
}

// comparable is false of a guarded backend, since the proxy may call its endpoints only on behalf of certain namespaces.
func (m *members) comparable() bool { return m.ready > 1 && m.guard == nil }

// mostOutliers is the cap on outliers: half of the ready endpoints.
func (m *members) mostOutliers() int {
	if !m.comparable() {
		return 0
	}
	return m.ready / 2
}

// review ejects outliers and brings them back. It runs under the registry's lock, and reports whether it needs the next upkeep too.
func (b *Backend) review(now time.Duration) (again bool) {
	m := b.members.Load()
	b.concludeComparison(now)
	outliers := 0
	for i, e := range m.all {
		switch {
		case !e.conduct.outlier.Load():
		case i < m.ready && outliers < m.mostOutliers():
			outliers++
		default: // The backend has shrunk.
			b.readmit(e)
		}
		s := b.suspects[e]
		switch {
		case i >= m.ready || !m.comparable():
			delete(b.suspects, e)
		case s == nil && e.conduct.strikes.Load() == strikesToSuspect && e.standing() == inUse:
			b.setSuspect(e, &suspect{due: now + suspectFor})
		case s == nil || s.probing:
		case e.conduct.outlier.Load():
			b.retest(e, s, now)
		case now >= s.due:
			b.test(e, s, now)
		}
	}
	maps.DeleteFunc(b.suspects, func(e *endpoint, _ *suspect) bool { return e.retired.Load() })
	if trial := b.onTrial.Load(); trial != nil && b.suspects[trial.endpoint] == nil {
		b.onTrial.Store(nil)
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

// test begins both tests of an endpoint that is still failing.
func (b *Backend) test(e *endpoint, s *suspect, now time.Duration) {
	if e.conduct.strikes.Load() < strikesToSuspect || e.standing() != inUse {
		delete(b.suspects, e)
		return
	}
	m := b.members.Load()
	// Slow requests are what least-requests is for, so they alone must not replace it with chance.
	mayDraw := e.conduct.hasFailed.Swap(false) || m.balance != routing.LeastRequests
	if mayDraw && m.balance != routing.ConsistentHash && b.comparison.Load() == nil {
		b.comparison.Store(newComparison(m.all[:m.ready], now))
	}
	b.beginProbe(e, s)
}

// retest gives an outlier the chance to show that it has recovered. Requests from before its ejection have no say in that.
func (b *Backend) retest(e *endpoint, s *suspect, now time.Duration) {
	switch trial := s.trial; {
	case trial == nil:
	case b.onTrial.Load() == trial && now-trial.at >= trialWait:
		s.trial, s.passes = nil, passesToReturn
	case b.onTrial.Load() == trial: // No request has come yet.
		s.due = now + trialInterval
	case trial.outcome() == answered:
		s.trial, s.passes, s.due = nil, s.passes+1, now
	case now >= s.due:
		s.trial, s.passes = nil, 0
	}
	switch {
	case s.passes >= passesToReturn:
		b.readmit(e)
	case now < s.due:
	case s.failedProbe:
		b.beginProbe(e, s)
	case b.onTrial.Load() == nil:
		s.trial, s.due = &sample{endpoint: e, at: now}, now+trialInterval
		b.onTrial.Store(s.trial)
	}
}

// eject reports whether the cap had room for the endpoint.
func (b *Backend) eject(e *endpoint, s *suspect, cause error) bool {
	m, outliers := b.members.Load(), 0
	for _, other := range m.all {
		if other.conduct.outlier.Load() {
			outliers++
		}
	}
	if outliers >= m.mostOutliers() || e.retired.Load() || e.conduct.outlier.Swap(true) {
		return false
	}
	b.setSuspect(e, s)
	b.attend()
	b.registry.Logger.Warn("endpoint ejected, since it does worse than its siblings", "backend", b.Name, "endpoint", e.name, "cause", cause)
	return true
}

func (b *Backend) readmit(e *endpoint) {
	e.conduct.outlier.Store(false)
	e.conduct.strikes.Store(0)
	delete(b.suspects, e)
	b.comparison.Store(nil) // It may hold the failures from before the ejection.
	e.logReturn()
}
