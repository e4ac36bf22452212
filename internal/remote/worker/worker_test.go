package worker

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

func run(t *testing.T, test func(*testing.T, *Pool)) {
	synctest.Test(t, func(t *testing.T) {
		pool := New(func(string, Outcome) {})
		defer pool.Close()
		test(t, pool)
	})
}

func countingJob(attempts *atomic.Int32, content string, err error) Job {
	return Job{Content: content, Every: time.Minute, Do: func(context.Context) (remoteapi.Result, error) {
		attempts.Add(1)
		return remoteapi.Result{}, err
	}}
}

func blockedJob(content string, until <-chan struct{}) Job {
	return Job{Content: content, Do: func(ctx context.Context) (remoteapi.Result, error) {
		select {
		case <-until:
		case <-ctx.Done():
		}
		return remoteapi.Result{}, nil
	}}
}

func expectAttempts(t *testing.T, what string, attempts *atomic.Int32, minimum, maximum int32) {
	t.Helper()
	synctest.Wait()
	if n := attempts.Swap(0); n < minimum || n > maximum {
		t.Errorf("%s: got %d attempts, want %d to %d", what, n, minimum, maximum)
	}
}

func TestAFailingProviderIsRetriedWithBackoff(t *testing.T) {
	run(t, func(t *testing.T, pool *Pool) {
		var attempts atomic.Int32
		down := fault.New(remoteapi.ReasonUnreachable, "down")
		for second := range 600 {
			pool.Submit("a", countingJob(&attempts, string(rune(second)), down))
			time.Sleep(time.Second)
		}
		expectAttempts(t, "ten minutes of changing routes", &attempts, 10, 13)
		fixed := countingJob(&attempts, "", nil)
		fixed.Target = "new password"
		pool.Submit("a", fixed)
		expectAttempts(t, "new credentials", &attempts, 1, 1)
		time.Sleep(10 * time.Minute)
		expectAttempts(t, "ten minutes of looking for drift", &attempts, 10, 12)
		pool.Sweep()
		pool.Sweep()
		time.Sleep(10 * time.Minute)
		expectAttempts(t, "after it is no longer kept", &attempts, 0, 0)
	})
}

func TestAFixedRouteIsTriedAtOnce(t *testing.T) {
	run(t, func(t *testing.T, pool *Pool) {
		var attempts atomic.Int32
		pool.Submit("hung", blockedJob("", nil))
		pool.Submit("a", countingJob(&attempts, "bad", fault.New(remoteapi.ReasonRefused, "no")))
		expectAttempts(t, "beside a provider that hangs", &attempts, 1, 1)
		pool.Submit("a", countingJob(&attempts, "good", nil))
		expectAttempts(t, "the mended job", &attempts, 1, 1)
	})
}

// Without this rule, the success of an earlier removal would be reported while a later job is still creating objects.
func TestAnOutcomeIsNotCurrentForAJobThatChangedBack(t *testing.T) {
	run(t, func(t *testing.T, pool *Pool) {
		var attempts atomic.Int32
		remove, created := countingJob(&attempts, "remove", nil), make(chan struct{})
		pool.Submit("a", remove)
		expectAttempts(t, "the first removal", &attempts, 1, 1)
		pool.Submit("a", blockedJob("create", created))
		synctest.Wait()
		if pool.Submit("a", remove).Current {
			t.Error("the outcome is current while another job runs")
		}
		close(created)
		expectAttempts(t, "the second removal", &attempts, 1, 1)
		if !pool.Submit("a", remove).Current {
			t.Error("the outcome is not current")
		}
	})
}
