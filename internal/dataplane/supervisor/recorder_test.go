package supervisor

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

func endpointNumber(number int) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(1000+number))
}

// numberedRoutes returns a table whose routes are named 0, 1 and so on, and the routes' IDs. Each route splits its requests
// between an empty backend and one with endpoint 0.
func numberedRoutes(count int) (*routing.Table, []trafficapi.RouteID) {
	table := &routing.Table{
		Routes:   map[string]routing.Route{},
		Backends: map[string]routing.Backend{"empty": {}, "app": {Endpoints: []routing.Endpoint{{Address: endpointNumber(0)}}}},
	}
	source := objectref.Ref{Kind: objectref.Ingress, Namespace: "shop", Name: "store"}
	var ids []trafficapi.RouteID
	for i := range count {
		table.Routes[fmt.Sprint(i)] = routing.Route{
			Source: source, Backends: []routing.WeightedBackend{{Name: "app", Weight: 1}, {Name: "empty", Weight: 1}},
		}
		ids = append(ids, trafficapi.IDOfRoute(fmt.Sprint(i), source))
	}
	return table, ids
}

func TestACheckOfTheEndpointExplainsAFailure(t *testing.T) {
	for result, want := range map[reachapi.Outcome]trafficapi.Outcome{
		reachapi.Refused:   trafficapi.Refused,
		reachapi.Silent:    trafficapi.Unreachable,
		reachapi.NoRoute:   trafficapi.Unreachable,
		reachapi.Connected: trafficapi.BadResponse,
		reachapi.Unknown:   trafficapi.BadResponse,
	} {
		synctest.Test(t, func(t *testing.T) {
			var checks atomic.Int32
			r := newRecorder(slog.New(slog.DiscardHandler), func(context.Context, netip.AddrPort) reachapi.Outcome {
				checks.Add(1)
				return result
			})
			defer r.close()
			table, ids := numberedRoutes(1)
			r.setTable(table)
			for range 10 {
				r.Record(Request{Route: ids[0], Outcome: trafficapi.BadResponse, Endpoint: endpointNumber(0), MayNotHaveConnected: true})
				time.Sleep(checkLifetime / 5)
			}
			got := r.takeReport().Routes[ids[0]]
			if got.Outcomes[want] != 10 || got.Failure.Backend != "app" || checks.Load() != 2 {
				t.Errorf("%s: got %v and %+v after %d checks, want 10 of %s after 2", result, got.Outcomes, got.Failure, checks.Load(), want)
			}
		})
	}
}

func TestEveryFailureIsCountedWhileTheLogAndTheChecksHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const routes, requestsEach = 2 * maxChecks, 2 * maxWaiting
		unread, log := io.Pipe()
		var checks atomic.Int32
		r := newRecorder(slog.New(slog.NewJSONHandler(log, nil)), func(ctx context.Context, _ netip.AddrPort) reachapi.Outcome {
			checks.Add(1)
			<-ctx.Done()
			return reachapi.Unknown
		})
		table, ids := numberedRoutes(routes)
		r.setTable(table)
		for i, id := range ids {
			for range requestsEach {
				r.Record(Request{Route: id, Outcome: trafficapi.TimedOut, Endpoint: endpointNumber(i), MayNotHaveConnected: true})
			}
		}
		synctest.Wait()
		takeTotal := func() (total uint64) {
			for _, sample := range r.takeReport().Routes {
				total += sample.Outcomes.Errors()
			}
			return total
		}
		const waiting = maxChecks * maxWaiting
		if got := takeTotal(); got != routes*requestsEach-waiting || checks.Load() != maxChecks {
			t.Errorf("%d failures are counted while %d checks run", got, checks.Load())
		}
		_ = unread.Close()
		r.close()
		if got := takeTotal(); got != waiting {
			t.Errorf("%d failures are counted after the checks, want %d", got, waiting)
		}
	})
}

func TestALineSaysHowManyFailuresWereNotLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		r := newRecorder(slog.New(slog.NewJSONHandler(&log, nil)), nil)
		table, ids := numberedRoutes(1)
		r.setTable(table)
		for range logLineBurst + 7 {
			r.Record(Request{Route: ids[0], Outcome: trafficapi.NoEndpoint})
		}
		time.Sleep(time.Second)
		r.setTable(table)
		r.Record(Request{Route: ids[0], Outcome: trafficapi.NoEndpoint})
		r.close()
		const last = `"route":"0","source":"Ingress shop/store","cause":"backend empty has no ready endpoint","unloggedBefore":7}` + "\n"
		if strings.Count(log.String(), "\n") != logLineBurst+1 || !strings.HasSuffix(log.String(), last) {
			t.Errorf("got the log:\n%s", &log)
		}
	})
}

func TestRemovedRoutesAreForgotten(t *testing.T) {
	r := newRecorder(slog.New(slog.DiscardHandler), nil)
	defer r.close()
	_, ids := numberedRoutes(3)
	for _, count := range []int{3, 2, 1, 1} {
		table, _ := numberedRoutes(count)
		r.setTable(table)
	}
	for i, want := range []string{"0", "1", "none"} {
		r.Record(Request{Route: ids[i]})
		if got, _ := r.Describe(ids[i]); got != want {
			t.Errorf("route %d is described as %q, want %q", i, got, want)
		}
	}
	if got := r.takeReport().Routes; len(got) != 1 || got[ids[0]].Outcomes[trafficapi.Forwarded] != 1 {
		t.Errorf("got %v, want only the request of the remaining route", got)
	}
}
