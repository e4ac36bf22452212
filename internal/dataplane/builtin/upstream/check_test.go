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
	var v checkState
	expect := func(what string, holds bool) {
		t.Helper()
		if !holds {
			t.Fatal(what)
		}
	}
	notReady, refused, silent := errors.New("503"), &ConnectError{syscall.ECONNREFUSED}, &ConnectError{os.ErrDeadlineExceeded}
	expect("an endpoint with no check is not asked", !v.setChecker(nil, true) && !v.begin(0) && !v.notPassing.Load())
	every := checkerFor(&routing.HealthCheck{Interval: 5 * time.Second}, nil)
	expect("one in use stays so when a check is added", v.setChecker(every, false) && !v.notPassing.Load())
	expect("one check at a time", v.begin(0) && !v.begin(time.Minute))
	v.running = false
	expect("one check in an interval", !v.begin(4*time.Second) && v.begin(5*time.Second))
	expect("one failure is borne", !v.record(notReady) && !v.notPassing.Load() && !v.record(nil) && !v.record(notReady))
	expect("two in a row are not", v.record(notReady) && v.notPassing.Load() && !v.record(notReady))
	expect("one pass is enough", v.record(nil) && !v.notPassing.Load())
	for _, err := range []error{silent, silent, refused, silent, silent, notReady, silent, silent} {
		v.record(err)
		expect("only silence in a row loses the streams", v.noReplies < checksToAbortStreams)
	}
	v.record(silent)
	expect("the third does", v.noReplies == checksToAbortStreams)
	expect("removing the check clears the doubt", !v.setChecker(nil, false) && !v.notPassing.Load() && !v.failing)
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
		t.Errorf("a pass must outlive an update, and a new endpoint must wait for one: %s", got)
	}
	first.ejectIfUnreachable(&ConnectError{errUnacknowledged})
	if got := requestsByPort(b, 4); got != "map[2:2 3:2]" {
		t.Errorf("a doubted endpoint must come before an ejected one: %s", got)
	}
	if !first.reachability.readmit() || requestsByPort(b, 4) != "map[1:4]" {
		t.Error("a pass must end an ejection")
	}
}
