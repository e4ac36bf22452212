package upstream

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// simulation runs a backend's outlier detection on a simulated clock. Its probes never run, so only comparisons can eject.
type simulation struct {
	*Backend
	update func(routing.Backend) *Backend
	now    time.Duration
}

func simulate(t *testing.T, endpoints int) *simulation {
	var ports []uint16
	for port := range uint16(endpoints) {
		ports = append(ports, port+1)
	}
	s := &simulation{update: newRegistry(t)}
	s.Backend = s.update(specOf(routing.RoundRobin, ports...))
	s.registry.probes = maxProbes
	return s
}

// run sends requests for a span of simulated time. answer gives each request's outcome, from its endpoint's port and its number.
func (s *simulation) run(span time.Duration, perSecond int, answer func(port uint16, request int) outcome) {
	step := time.Second / time.Duration(perSecond)
	for request := range int(span / step) {
		drawn := s.chooseForTest()
		if drawn == nil {
			drawn = &sample{endpoint: s.choose(s.endpoints.Load(), Pin{}, nil, netip.Addr{}, nil)}
		}
		drawn.createdAt = s.now
		result := answer(drawn.endpoint.address.Port(), request)
		drawn.record(result)
		if result == outcomeSuccess {
			drawn.endpoint.recordGoodResponse()
		} else {
			drawn.endpoint.countFailure()
		}
		s.advance(step)
	}
}

func (s *simulation) advance(span time.Duration) {
	for tick := s.now.Truncate(upkeepInterval) + upkeepInterval; tick <= s.now+span; tick += upkeepInterval {
		s.reviewOutliers(tick)
	}
	s.now += span
}

func (s *simulation) outliers() (ports []uint16) {
	for _, e := range s.endpoints.Load().all {
		if e.state() == ejectedAsOutlier {
			ports = append(ports, e.address.Port())
		}
	}
	return ports
}

func failing(result outcome, ports ...uint16) func(uint16, int) outcome {
	return func(port uint16, _ int) outcome {
		if slices.Contains(ports, port) {
			return result
		}
		return outcomeSuccess
	}
}

func TestAnOutlierIsEjectedWithinTenSecondsAndComesBack(t *testing.T) {
	for _, endpoints := range []int{2, 3, 10, 100} {
		for _, result := range []outcome{outcomeFailure, outcomePending} {
			s := simulate(t, endpoints)
			s.run(10*time.Second, 20*endpoints, failing(result, 1))
			if !slices.Equal(s.outliers(), []uint16{1}) {
				t.Fatalf("of %d endpoints, %v are ejected", endpoints, s.outliers())
			}
			trials := 0
			s.run(time.Minute, 20, func(port uint16, request int) outcome {
				if port == 1 {
					trials++
				}
				return failing(result, 1)(port, request)
			})
			if trials > int(time.Minute/trialInterval) || len(s.outliers()) != 1 {
				t.Errorf("the outlier got %d requests in a minute, and %v are ejected", trials, s.outliers())
			}
			s.run(10*time.Second, 20, failing(result))
			if len(s.outliers()) > 0 {
				t.Errorf("of %d endpoints, %v stayed out after recovering", endpoints, s.outliers())
			}
		}
	}
}

func TestAnEndpointThatFailsMostRequestsIsEjected(t *testing.T) {
	s, ejected := simulate(t, 3), false
	s.run(time.Minute, 100, func(port uint16, _ int) outcome {
		ejected = ejected || slices.Equal(s.outliers(), []uint16{1})
		if port == 1 && rand.IntN(10) < 9 || rand.IntN(10) < 1 {
			return outcomeFailure
		}
		return outcomeSuccess
	})
	if !ejected {
		t.Error("an endpoint that failed nine requests of ten was never ejected")
	}
}

func TestAtMostHalfOfTheEndpointsAreOutliers(t *testing.T) {
	s := simulate(t, 5)
	for _, e := range s.endpoints.Load().all {
		s.ejectOutlier(e, &suspectState{nextTestAt: time.Hour}, errors.New("it failed"))
	}
	if got := s.outliers(); !slices.Equal(got, []uint16{1, 2}) {
		t.Fatalf("%v are ejected", got)
	}
	for want, ports := range [][]uint16{{1, 2}, {1}} {
		s.update(specOf(routing.RoundRobin, ports...))
		s.advance(upkeepInterval)
		if got := s.outliers(); len(got) != 1-want {
			t.Errorf("of %v, %v are ejected", ports, got)
		}
	}
}

func TestAnOutlierThatGetsNoTrialComesBack(t *testing.T) {
	s := simulate(t, 2)
	s.ejectOutlier(s.endpoints.Load().all[0], &suspectState{}, errors.New("it failed"))
	s.advance(trialWait / 2)
	early := s.outliers()
	s.advance(trialWait)
	if len(early) != 1 || len(s.outliers()) != 0 || s.reviewOutliers(s.now) {
		t.Errorf("%v were ejected, and then %v", early, s.outliers())
	}
}

func TestSlowRequestsStartNoComparisonUnderLeastRequests(t *testing.T) {
	s := simulate(t, 2)
	s.update(specOf(routing.LeastRequests, 1, 2))
	slow := s.endpoints.Load().all[0]
	slow.countFailure()
	slow.countFailure()
	s.advance(2 * firstTestDelay)
	if s.chooseForTest() != nil {
		t.Error("a request was placed at random, though none had failed")
	}
	slow.recordBadResponse()
	s.advance(2 * firstTestDelay)
	if s.chooseForTest() == nil {
		t.Error("a failure started no comparison")
	}
}

// In each of these patterns the client decides a request's outcome, whichever endpoint gets the request.
func TestNoPatternOfRequestsEjectsAHealthyEndpoint(t *testing.T) {
	for name, fails := range map[string]func(request int) bool{
		"all fail":                 func(int) bool { return true },
		"in step with round robin": func(request int) bool { return request%2 == 0 },
		"bursts":                   func(request int) bool { return request/40%2 == 0 },
		"most fail, at random":     func(int) bool { return rand.IntN(4) > 0 },
	} {
		for _, result := range []outcome{outcomeFailure, outcomePending} {
			s := simulate(t, 2)
			s.run(time.Minute, 20, func(_ uint16, request int) outcome {
				if len(s.outliers()) > 0 {
					t.Fatalf("%s: %v were ejected", name, s.outliers())
				}
				if fails(request) {
					return result
				}
				return outcomeSuccess
			})
		}
	}
}
