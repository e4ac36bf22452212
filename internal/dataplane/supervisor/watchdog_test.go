package supervisor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// detectHangWithin runs a watchdog on synctest's clock, and returns the hang that it finds.
func detectHangWithin(limit time.Duration, ping func(context.Context), backlogs ...*backlog) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return watchdog{interval: CheckInterval, ping: ping, backlogs: backlogs}.awaitHang(ctx.Done())
}

func TestASilentProgramHasHungWithinTwelveSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := detectHangWithin(12*time.Second, func(ctx context.Context) { <-ctx.Done() })
		if !errors.Is(err, errSilent) {
			t.Errorf("got %v, want a hang", err)
		}
	})
}

func TestARequestThatIsLostInOneWorkerIsNoHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		err := detectHangWithin(time.Hour, func(ctx context.Context) {
			if requests.Add(1) == 5 {
				<-ctx.Done()
			}
		})
		if err != nil {
			t.Error(err)
		}
	})
}

// The engine takes one request and one client every 8 seconds, and its listener's queue is always full.
func TestAnOverloadedProgramHasNotHung(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const turn, full = 8 * time.Second, 511
		began, turns := time.Now(), time.NewTicker(turn)
		defer turns.Stop()
		queue := &backlog{length: func() int { return full }, waiting: func() map[string]bool {
			waiting := map[string]bool{}
			for i := range full {
				waiting[fmt.Sprint(int(time.Since(began)/turn)+i)] = true
			}
			return waiting
		}}
		err := detectHangWithin(10*time.Minute, func(ctx context.Context) {
			select {
			case <-turns.C:
			case <-ctx.Done():
			}
		}, queue)
		if err != nil {
			t.Error(err)
		}
	})
}

func FuzzUnacceptedConnections(f *testing.F) {
	f.Add("  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n")
	f.Add("0: 0100007F:0050 0100007F:D431 01")
	const waiting, others = "1: 0100007F:0050 0100007F:D431 01 0:0 00:0 0 0 0 0 1\n",
		"2: 0100007F:0050 0100007F:D432 01 0:0 00:0 0 0 0 4711 1\n" + // It has been accepted.
			"3: 0100007F:0050 0100007F:D433 06 0:0 00:0 0 0 0 0 1\n" + // It is closed.
			"4: 0100007F:01BB 0100007F:D434 01 0:0 00:0 0 0 0 0 1\n" // It is on another port.
	f.Fuzz(func(t *testing.T, rest string) {
		found := map[string]bool{}
		parseConnections(strings.NewReader(waiting+others+rest), map[uint16]bool{80: true}, func(each connection) {
			if each.waiting {
				found[each.addresses] = true
			}
		})
		if !found["0100007F:0050 0100007F:D431"] || len(found) > 1+strings.Count(rest, ":0050") {
			t.Errorf("got %v", found)
		}
	})
}
