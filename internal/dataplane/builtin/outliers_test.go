package builtin

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// faultyPair is a proxy with a backend of two endpoints. While broken is true, the first endpoint uses the faulty handler.
type faultyPair struct {
	*rig
	first  routing.Endpoint
	broken atomic.Bool
}

func newFaultyPair(t *testing.T, protocol string, balance routing.Balance, fault http.HandlerFunc) *faultyPair {
	p := &faultyPair{}
	p.broken.Store(true)
	table := tableServing(t, protocol, func(w http.ResponseWriter, r *http.Request) {
		if p.broken.Load() {
			fault(w, r)
		}
	})
	p.first = table.Backends["app"].Endpoints[0]
	sibling := tableServing(t, protocol, func(http.ResponseWriter, *http.Request) {}).Backends["app"].Endpoints[0]
	p.rig = newRig(t, editBackend(table, func(b *routing.Backend) {
		b.Endpoints, b.Balance, b.HashBy = append(b.Endpoints, sibling), balance, routing.HashKey{Source: routing.HashPath}
	}))
	return p
}

// sendUntilTestEnds sends a request at each interval. Each request has its own path, and gives up after wait.
func (r *rig) sendUntilTestEnds(url string, interval, wait time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	var clients sync.WaitGroup
	r.t.Cleanup(func() {
		cancel()
		clients.Wait()
	})
	clients.Go(func() {
		for i := 0; ctx.Err() == nil && i < 2000; i++ {
			clients.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, wait)
				defer cancel()
				_, _ = readReply(r.client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint(url, "api/", i), nil))))
			})
			time.Sleep(interval)
		}
	})
}

func failAll(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }

// belowTheRoot applies a fault to every path except /, which is the path that the proxy probes.
func belowTheRoot(fault http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			fault(w, r)
		}
	}
}

func TestAnEndpointThatDoesWorseThanItsSiblingIsEjectedUntilItRecovers(t *testing.T) {
	t.Parallel()
	const often, seldom = 50 * time.Millisecond, time.Second
	unavailable := func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Grpc-Status", "14") }
	var cases sync.WaitGroup // The cases mostly wait, so they all run at once.
	defer cases.Wait()
	for name, c := range map[string]struct {
		protocol, url  string
		balance        routing.Balance
		fault          http.HandlerFunc
		interval, wait time.Duration
	}{
		"hangs, and HTTP/1 clients give up": {"http1", "http://app.test/", routing.RoundRobin, hang, often, time.Second},
		"hangs, and clients wait":           {"http1", "http://app.test/", routing.LeastRequests, hang, seldom, hangTimeout},
		"hangs, with hashing":               {"h2c", "https://app.test/", routing.ConsistentHash, hang, often, time.Second},
		"hangs below the root":              {"h2c", "https://app.test/", routing.RoundRobin, belowTheRoot(hang), often, time.Second},
		"5xx at a low rate":                 {"http1", "http://app.test/", routing.RoundRobin, failAll, seldom, hangTimeout},
		"5xx with hashing":                  {"http1", "http://app.test/", routing.ConsistentHash, failAll, often, hangTimeout},
		"5xx below the root":                {"http1", "http://app.test/", routing.RoundRobin, belowTheRoot(failAll), often, hangTimeout},
		"gRPC errors":                       {"h2c", "https://app.test/", routing.RoundRobin, belowTheRoot(unavailable), often, hangTimeout},
	} {
		cases.Go(func() {
			t.Run(name, func(t *testing.T) {
				p := newFaultyPair(t, c.protocol, c.balance, c.fault)
				p.sendUntilTestEnds(c.url, c.interval, c.wait)
				p.awaitLog("endpoint ejected")
				p.awaitMetric(fmt.Sprintf(`berth_proxy_endpoint_healthy{backend="app",endpoint="%s"} 0`, p.first.Address))
				p.broken.Store(false)
				p.awaitLog("endpoint is back in use")
				p.awaitMetric(fmt.Sprintf(`berth_proxy_endpoint_healthy{backend="app",endpoint="%s"} 1`, p.first.Address))
			})
		})
	}
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	eventually(r.t, "the log says "+text, func() bool { return strings.Contains(r.logs.String(), text) })
}

// With hashing, all requests for one path go to one endpoint.
func TestAClientCannotEjectAnEndpointWithItsURLs(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup
	defer cases.Wait()
	for name, fault := range map[string]http.HandlerFunc{
		"5xx": failAll, "timeouts": hang, "crashes": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		cases.Go(func() {
			t.Run(name, func(t *testing.T) {
				var probes atomic.Int32
				serve := func(w http.ResponseWriter, r *http.Request) {
					switch r.URL.Path {
					case "/":
						probes.Add(1)
					case "/bad":
						fault(w, r)
					}
				}
				table := editBackend(tableTo(endpointOf(t, serve), endpointOf(t, serve)), func(b *routing.Backend) {
					b.Balance, b.HashBy = routing.ConsistentHash, routing.HashKey{Source: routing.HashPath}
				})
				r := newRig(t, editRoute(table, func(route *routing.Route) { route.IdleTimeout = shortTimeout }))
				// A second probe shows that the proxy has acted on the first.
				eventually(t, "the proxy has probed twice", func() bool {
					r.do(http.MethodPost, "http://app.test/bad", "")
					if strings.Contains(r.logs.String(), "ejected") {
						t.Fatal(r.logs.String())
					}
					time.Sleep(50 * time.Millisecond)
					return probes.Load() >= 2
				})
			})
		})
	}
}
