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

func run(t *testing.T, test func(*testing.T, *Keeper)) {
	synctest.Test(t, func(t *testing.T) {
		k := New(func(string, Outcome) {})
		defer k.Close()
		test(t, k)
	})
}

func counting(attempts *atomic.Int32, content string, err error) Job {
	return Job{Content: content, Every: time.Minute, Do: func(context.Context) (remoteapi.Result, error) {
		attempts.Add(1)
		return remoteapi.Result{}, err
	}}
}

func blocked(content string, until <-chan struct{}) Job {
	return Job{Content: content, Do: func(ctx context.Context) (remoteapi.Result, error) {
		select {
		case <-until:
		case <-ctx.Done():
		}
		return remoteapi.Result{}, nil
	}}
}

func expect(t *testing.T, what string, attempts *atomic.Int32, least, most int32) {
	t.Helper()
	synctest.Wait()
	if n := attempts.Swap(0); n < least || n > most {
		t.Errorf("%s: got %d attempts, want %d to %d", what, n, least, most)
	}
}

func TestAFailingProviderIsSpared(t *testing.T) {
	run(t, func(t *testing.T, k *Keeper) {
		var attempts atomic.Int32
		down := fault.New(remoteapi.ReasonUnreachable, "down")
		for second := range 600 {
			k.Keep("a", counting(&attempts, string(rune(second)), down))
			time.Sleep(time.Second)
		}
		expect(t, "ten minutes of changing routes", &attempts, 10, 13)
		mended := counting(&attempts, "", nil)
		mended.Target = "new password"
		k.Keep("a", mended)
		expect(t, "new credentials", &attempts, 1, 1)
		time.Sleep(10 * time.Minute)
		expect(t, "ten minutes of looking for drift", &attempts, 10, 12)
		k.Sweep()
		k.Sweep()
		time.Sleep(10 * time.Minute)
		expect(t, "after it is no longer kept", &attempts, 0, 0)
	})
}

func TestAMendedRouteIsTriedAtOnce(t *testing.T) {
	run(t, func(t *testing.T, k *Keeper) {
		var attempts atomic.Int32
		k.Keep("hung", blocked("", nil))
		k.Keep("a", counting(&attempts, "bad", fault.New(remoteapi.ReasonRefused, "no")))
		expect(t, "beside a provider that hangs", &attempts, 1, 1)
		k.Keep("a", counting(&attempts, "good", nil))
		expect(t, "the mended job", &attempts, 1, 1)
	})
}

// Otherwise an old removal would be taken for that of objects which are still being made.
func TestAnOutcomeIsNotCurrentForAJobThatCameBack(t *testing.T) {
	run(t, func(t *testing.T, k *Keeper) {
		var attempts atomic.Int32
		remove, created := counting(&attempts, "remove", nil), make(chan struct{})
		k.Keep("a", remove)
		expect(t, "the first removal", &attempts, 1, 1)
		k.Keep("a", blocked("create", created))
		synctest.Wait()
		if k.Keep("a", remove).Current {
			t.Error("the outcome is current while another job runs")
		}
		close(created)
		expect(t, "the second removal", &attempts, 1, 1)
		if !k.Keep("a", remove).Current {
			t.Error("the outcome is not current")
		}
	})
}
