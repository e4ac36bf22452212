package upstream

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

func TestCheckState(t *testing.T) {
	var s checkState
	expect := func(what string, ok bool) {
		t.Helper()
		if !ok {
			t.Fatal(what)
		}
	}
	notReady, refused, silent := errors.New("503"), &ConnectError{syscall.ECONNREFUSED}, &ConnectError{os.ErrDeadlineExceeded}
	expect("an endpoint with no check is not checked", !s.setChecker(nil, true) && !s.begin(0) && !s.notPassing.Load())
	everyFiveSeconds := checkerFor(&routing.HealthCheck{Interval: 5 * time.Second}, nil)
	expect("an endpoint stays in use when a check is added", s.setChecker(everyFiveSeconds, false) && !s.notPassing.Load())
	expect("one check runs at a time", s.begin(0) && !s.begin(time.Minute))
	s.running = false
	expect("one check runs in each interval", !s.begin(4*time.Second) && s.begin(5*time.Second))
	expect("one failure is tolerated", !s.record(notReady) && !s.notPassing.Load() && !s.record(nil) && !s.record(notReady))
	expect("two failures in a row take the endpoint out of use", s.record(notReady) && s.notPassing.Load() && !s.record(notReady))
	expect("one success puts the endpoint back in use", s.record(nil) && !s.notPassing.Load())
	for _, err := range []error{silent, silent, refused, silent, silent, notReady, silent, silent} {
		s.record(err)
		expect("any reply from the host keeps its streams open", s.noReplies < checksToAbortStreams)
	}
	s.record(silent)
	expect("the third check in a row with no reply aborts the streams", s.noReplies == checksToAbortStreams)
	expect("removing the check puts the endpoint back in use", !s.setChecker(nil, false) && !s.notPassing.Load() && !s.failing)
}

func TestTheOrderOfCheckedEndpoints(t *testing.T) {
	update := newRegistry(t)
	checked := func(ports ...uint16) *Backend {
		spec := specOf(routing.RoundRobin, ports...)
		spec.Check = &routing.HealthCheck{Path: "/readyz", Interval: time.Second}
		return update(spec)
	}
	b := checked(1, 2)
	if got := requestsByPort(b, 4); got != "map[1:2 2:2]" {
		t.Errorf("endpoints that are yet to be checked are better than none: %s", got)
	}
	first := b.endpoints.Load().all[0]
	first.checks.record(nil)
	if got := requestsByPort(checked(1, 2, 3), 4); got != "map[1:4]" {
		t.Errorf("a passed check must outlast an update, and a new endpoint must first pass one: %s", got)
	}
	first.ejectIfUnreachable(&ConnectError{errUnacknowledged})
	if got := requestsByPort(b, 4); got != "map[2:2 3:2]" {
		t.Errorf("an unchecked endpoint must come before an ejected one: %s", got)
	}
	if !first.reachability.readmit() || requestsByPort(b, 4) != "map[1:4]" {
		t.Error("a passed check must end an ejection")
	}
}
