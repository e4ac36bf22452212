package conntrack

import (
	"bytes"
	"context"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func ip(n byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, n}) }

func flow(to, endpoint byte) Flow {
	return Flow{To: netip.AddrPortFrom(ip(to), 443), Endpoint: netip.AddrPortFrom(ip(endpoint), 443)}
}

func TestSweeperBlamesAMissingCapabilityOnlyForAPermissionError(t *testing.T) {
	for failure, wantHint := range map[error]bool{syscall.EPERM: true, syscall.ENOBUFS: false} {
		var log bytes.Buffer
		sweeper := &Sweeper{
			log:    slog.New(slog.NewTextHandler(&log, nil)),
			remove: func(func(Flow) bool) (int, error) { return 0, failure },
		}
		sweeper.sweep(t.Context(), nil)
		if !strings.Contains(log.String(), failure.Error()) || strings.Contains(log.String(), "NET_ADMIN") != wantHint {
			t.Errorf("the error %q is logged as: %s", failure, &log)
		}
	}
}

func TestSweeperRemovesOnlyEntriesOfProxiesThatHaveGone(t *testing.T) {
	const claim, service = 100, 101
	const listed, terminating, notListedYet, longGone, shortOfDescriptors = 1, 2, 3, 4, 5
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		kept := []Flow{flow(claim, notListedYet), flow(claim, shortOfDescriptors), flow(claim, claim), flow(service, longGone)}
		table := append(slices.Clone(kept), flow(claim, listed), flow(claim, terminating), flow(claim, longGone))
		dialErrors := map[netip.Addr]error{
			ip(listed): os.ErrDeadlineExceeded, ip(longGone): syscall.EHOSTUNREACH,
			ip(shortOfDescriptors): syscall.EMFILE, ip(claim): syscall.EHOSTUNREACH,
		}
		remove := func(stale func(Flow) bool) (int, error) {
			mu.Lock()
			entries := slices.Clone(table)
			mu.Unlock()
			entries = slices.DeleteFunc(entries, stale)
			mu.Lock()
			defer mu.Unlock()
			table = entries
			return 0, nil
		}
		sweeper := startSweeper(slog.New(slog.DiscardHandler), remove, func(_ context.Context, proxy netip.Addr) error {
			mu.Lock()
			defer mu.Unlock()
			return dialErrors[proxy]
		})
		defer sweeper.Close()
		list := func(endpoints ...speakerapi.Endpoint) {
			sweeper.Watch("here", &speakerapi.Config{Addresses: map[netip.Addr]speakerapi.Address{
				ip(claim):   {NeedsProxy: true, Forwarding: speakerapi.Forwarding{To: flow(claim, 0).To, Endpoints: endpoints}},
				ip(service): {Forwarding: speakerapi.Forwarding{To: flow(service, 0).To}},
			}})
		}
		change := func(do func()) {
			mu.Lock()
			defer mu.Unlock()
			do()
		}
		expect := func(after time.Duration, also ...Flow) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			mu.Lock()
			defer mu.Unlock()
			if want := slices.Concat(kept, also); !slices.Equal(table, want) {
				t.Fatalf("the table has %v, want %v", table, want)
			}
		}

		list(speakerapi.Endpoint{IP: ip(listed), Node: "there"}, speakerapi.Endpoint{IP: ip(terminating), Node: "here", Terminating: true})
		expect(time.Minute, flow(claim, listed), flow(claim, terminating))
		change(func() { dialErrors[ip(terminating)] = syscall.ECONNREFUSED })
		expect(exitPoll, flow(claim, listed))
		time.Sleep(time.Minute)
		list()
		expect(0)

		// kube-proxy sent one more client to the proxy before it changed its rules.
		change(func() { table = append(table, flow(claim, listed)) })
		expect(secondSweepDelay)
	})
}
