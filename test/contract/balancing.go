package contract

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

func leastRequests(s *fixture) featureUse {
	const host, requests = "least.test", 24
	arrived, release := make(chan string, requests), make(chan struct{})
	backend := join(s.echo("quick"), s.web(func(_ http.ResponseWriter, r *http.Request) {
		arrived <- "busy"
		_, _ = blockingReader{r.Context(), release}.Read(nil)
	}))
	backend.Balance = routing.LeastRequests
	s.host(host, backend)
	return featureUse{hosts: []string{host}, works: func(t *testing.T) {
		var clients sync.WaitGroup
		defer clients.Wait()
		defer close(release)
		counts := map[string]int{}
		for range requests {
			clients.Go(func() {
				got, _ := s.try(request{host: host}) // A failure counts for neither endpoint.
				arrived <- got.seen.Backend
			})
			counts[<-arrived]++
		}
		// A proxy may count a request as open for a moment after its client has the answer.
		if counts["quick"] < requests*3/4 {
			t.Errorf("beside an endpoint that never answers: got %v", counts)
		}
	}}
}

// expectSticky checks that each of many keys always reaches the same endpoint, and that the keys use more than one endpoint.
func expectSticky(t *testing.T, what string, endpoint func(key, round int) string) {
	t.Helper()
	used := map[string]bool{}
	for key := range 24 {
		first := endpoint(key, 0)
		used[first] = true
		for round := 1; round < 4; round++ {
			if next := endpoint(key, round); next != first {
				t.Errorf("by %s: key %d went to %q and then to %q", what, key, first, next)
				return
			}
		}
	}
	if len(used) < 2 {
		t.Errorf("by %s: every key went to %v", what, used)
	}
}

// clientNumber returns the loopback address of the nth client.
func clientNumber(n int) string { return fmt.Sprintf("127.1.%d.%d", n, n+1) }

func hashedBackend(by routing.HashKey, endpoint func(name string) routing.Backend) routing.Backend {
	backend := join(endpoint("a"), endpoint("b"), endpoint("c"))
	backend.Balance, backend.HashBy = routing.ConsistentHash, by
	return backend
}

func hashClient(s *fixture) featureUse {
	const host = "by-client.test"
	s.host(host, hashedBackend(routing.HashKey{}, s.echo))
	return featureUse{hosts: []string{host}, works: func(t *testing.T) {
		expectSticky(t, "client", func(key, round int) string {
			return s.served(t, request{host: host, from: clientNumber(key), target: fmt.Sprint("/", round)}).Backend
		})
	}}
}

func hashRequest(s *fixture) featureUse {
	s.host("by-path.test", hashedBackend(routing.HashKey{Source: routing.HashPath}, s.echo))
	s.host("by-header.test", hashedBackend(routing.HashKey{Source: routing.HashHeader, Name: "X-User"}, s.echo))
	s.host("by-cookie.test", hashedBackend(routing.HashKey{Source: routing.HashCookie, Name: "user-id"}, s.echo))
	return featureUse{hosts: []string{"by-path.test", "by-header.test", "by-cookie.test"}, works: func(t *testing.T) {
		expectSticky(t, "path", func(key, round int) string {
			return s.served(t, request{host: "by-path.test", from: clientNumber(round), target: fmt.Sprintf("/%d?%d", key, round)}).Backend
		})
		expectSticky(t, "header", func(key, round int) string {
			return s.served(t, request{host: "by-header.test", from: clientNumber(round), header: []string{fmt.Sprint("X-User: ", key)}}).Backend
		})
		expectSticky(t, "cookie", func(key, round int) string {
			return s.served(t, request{
				host:   "by-cookie.test",
				from:   clientNumber(round),
				header: []string{fmt.Sprintf("Cookie: other=%d; user-id=%d", round, key)},
			}).Backend
		})
		expectSticky(t, "client, for want of the header", func(key, _ int) string {
			return s.served(t, request{host: "by-header.test", from: clientNumber(key)}).Backend
		})
	}}
}

func streamBalance(s *fixture) featureUse {
	stream := s.stream("hashed-tcp", routing.TCP, hashedBackend(routing.HashKey{}, s.tcp))
	datagram := s.stream("hashed-udp", routing.UDP, hashedBackend(routing.HashKey{}, s.udp))
	return featureUse{listeners: []uint16{stream}, works: func(t *testing.T) {
		expectSticky(t, "TCP client", func(key, _ int) string {
			conn := s.connect(t, clientNumber(key), stream)
			defer conn.Close()
			return greeting(t, conn)
		})
		expectSticky(t, "UDP client", func(key, _ int) string { return exchange(t, connectUDP(t, clientNumber(key), datagram), "x") })
	}}
}

// healthCheckedBackend returns a backend with two endpoints, and a check for it.
// The second endpoint fails its health check.
// The check expects requests to avoid that endpoint, then makes it healthy and expects them to return.
func (s *fixture) healthCheckedBackend() (routing.Backend, func(*testing.T, request)) {
	var mended atomic.Bool
	backend := join(s.echo("well"), s.web(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/healthz" && !mended.Load() {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		echoHandler("ill")(w, r)
	}))
	backend.Check = &routing.HealthCheck{Path: "/healthz", Interval: time.Second}
	return backend, func(t *testing.T, r request) {
		t.Parallel()
		s.await(t, "the failing endpoint to be passed over", func() bool { return s.countByBackend(t, 20, r)["well"] == 20 })
		mended.Store(true)
		s.await(t, "the mended endpoint to return", func() bool { return s.served(t, r).Backend == "ill" })
	}
}

func healthCheckHTTP(s *fixture) featureUse {
	const host = "checked.test"
	backend, follows := s.healthCheckedBackend()
	s.host(host, backend)
	return featureUse{hosts: []string{host}, works: func(t *testing.T) { follows(t, request{host: host}) }}
}

func healthCheckStream(s *fixture) featureUse {
	backend, follows := s.healthCheckedBackend()
	port := s.stream("checked-tcp", routing.TCP, backend)
	return featureUse{listeners: []uint16{port}, works: func(t *testing.T) { follows(t, request{host: "any.test", port: port}) }}
}

func servesWhileAllFail(s *fixture) featureUse {
	const host = "all-ill.test"
	var asked atomic.Int32
	backend := s.web(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/healthz" {
			asked.Add(1)
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	if s.provider.Has(features.HealthCheckHTTP) {
		backend.Check = &routing.HealthCheck{Path: "/healthz", Interval: time.Second}
	}
	s.host(host, backend)
	return featureUse{works: func(t *testing.T) {
		t.Parallel()
		s.await(t, "several checks to fail", func() bool { return backend.Check == nil || asked.Load() > 3 })
		s.served(t, request{host: host})
	}, instead: func(t *testing.T) {
		t.Parallel()
		s.await(t, "the endpoint to be taken out", func() bool { return succeeded(s.try(request{host: host})) != nil })
	}}
}
