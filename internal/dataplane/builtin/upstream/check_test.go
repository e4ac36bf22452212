package upstream

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

func TestVerdicts(t *testing.T) {
	var v verdict
	expect := func(what string, holds bool) {
		t.Helper()
		if !holds {
			t.Fatal(what)
		}
	}
	notReady, refused, silent := errors.New("503"), &ConnectError{syscall.ECONNREFUSED}, &ConnectError{os.ErrDeadlineExceeded}
	expect("an endpoint with no check is not asked", !v.adopt(nil, true) && !v.begin(0) && !v.doubted.Load())
	every := checkerFor(&routing.HealthCheck{Interval: 5 * time.Second}, nil)
	expect("one in use stays so when a check is added", v.adopt(every, false) && !v.doubted.Load())
	expect("one check at a time", v.begin(0) && !v.begin(time.Minute))
	v.running = false
	expect("one check in an interval", !v.begin(4*time.Second) && v.begin(5*time.Second))
	expect("one failure is borne", !v.record(notReady) && !v.doubted.Load() && !v.record(nil) && !v.record(notReady))
	expect("two in a row are not", v.record(notReady) && v.doubted.Load() && !v.record(notReady))
	expect("one pass is enough", v.record(nil) && !v.doubted.Load())
	for _, err := range []error{silent, silent, refused, silent, silent, notReady, silent, silent} {
		v.record(err)
		expect("only silence in a row loses the streams", v.unanswered < checksToCut)
	}
	v.record(silent)
	expect("the third does", v.unanswered == checksToCut)
	expect("removing the check clears the doubt", !v.adopt(nil, false) && !v.doubted.Load() && !v.failing)
}

func TestTheOrderOfCheckedEndpoints(t *testing.T) {
	update := newRegistry(t)
	checked := func(ports ...uint16) *Backend {
		spec := specOf(routing.RoundRobin, ports...)
		spec.Check = &routing.HealthCheck{Path: "/readyz", Interval: time.Second}
		return update(spec)
	}
	b := checked(1, 2)
	if got := shares(b, 4); got != "map[1:2 2:2]" {
		t.Errorf("endpoints that are yet to be checked are better than none: %s", got)
	}
	first := b.members.Load().all[0]
	first.verdict.record(nil)
	if got := shares(checked(1, 2, 3), 4); got != "map[1:4]" {
		t.Errorf("a pass must outlive an update, and a new endpoint must wait for one: %s", got)
	}
	first.failed(&ConnectError{errUnacknowledged})
	if got := shares(b, 4); got != "map[2:2 3:2]" {
		t.Errorf("a doubted endpoint must come before an ejected one: %s", got)
	}
	if !first.health.readmit() || shares(b, 4) != "map[1:4]" {
		t.Error("a pass must end an ejection")
	}
}
