package health

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// fixture runs one check against a server in memory, on synctest's clock.
type fixture struct {
	t       *testing.T
	monitor *Monitor
	mu      sync.Mutex
	// server is nil to refuse connections.
	server func(net.Conn)
	open   []net.Conn
	// results has Result.OK after each change since the last expectAfter.
	results []bool
	result  func() Result
}

func host() netip.Addr { return netip.MustParseAddr("198.18.0.1") }

func newFixture(t *testing.T, proxy bool, server func(net.Conn)) *fixture {
	f, at := &fixture{t: t, server: server}, netip.AddrPortFrom(host(), 9000)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.monitor = NewMonitor(slog.New(slog.DiscardHandler), func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.results = append(f.results, f.result().OK)
	})
	var serving sync.WaitGroup
	f.monitor.connect = func(ctx context.Context, _, address string) (net.Conn, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		server := f.server
		if server == nil || address != at.String() || ctx.Err() != nil {
			return nil, syscall.ECONNREFUSED
		}
		ours, theirs := net.Pipe()
		f.open = append(f.open, theirs)
		serving.Go(func() {
			defer theirs.Close()
			if _, err := http.ReadRequest(bufio.NewReader(theirs)); err == nil {
				server(theirs)
			}
		})
		return ours, nil
	}
	if proxy {
		f.monitor.Watch(Targets{Proxies: map[netip.AddrPort]bool{at: true}})
		f.result = f.monitor.proxies[at].latest
	} else {
		f.monitor.Watch(Targets{Ports: map[uint16][]netip.Addr{9000: nil}, NodeIPs: []netip.Addr{netip.IPv6Loopback(), host()}})
		f.result = f.monitor.ports[9000].latest
	}
	t.Cleanup(func() {
		f.monitor.Close()
		serving.Wait()
	})
	return f
}

// setServer replaces the server, and closes the connections to the old one.
func (f *fixture) setServer(server func(net.Conn)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.server = server
	for _, conn := range f.open {
		conn.Close()
	}
}

// expectAfter waits for d. It then checks that the result changed exactly as given, where true means that the check
// passed.
func (f *fixture) expectAfter(d time.Duration, want ...bool) {
	f.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.results, want) {
		f.t.Fatalf("results = %v, want %v; the last is %+v", f.results, want, f.result())
	}
	f.results = nil
}

// livenessStream is a healthy proxy, which sends a byte at the given interval.
func livenessStream(every time.Duration) func(net.Conn) {
	return func(conn net.Conn) {
		_, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		for err == nil {
			time.Sleep(every)
			_, err = conn.Write([]byte{'.'})
		}
	}
}

func hang(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

func unavailable(body string) func(net.Conn) {
	return func(conn net.Conn) { fmt.Fprintf(conn, "HTTP/1.1 503 Service Unavailable\r\n\r\n%s", body) }
}

// endpoints is a health check port that counts n local endpoints.
func endpoints(n int) func(net.Conn) {
	return unavailable(fmt.Sprintf(`{"localEndpoints": %d, "serviceProxyHealthy": false}`, n))
}

func TestProxyFromStartToDeath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, true, unavailable(""))
		f.expectAfter(time.Second, false)
		for _, death := range []func(net.Conn){nil, unavailable(""), func(net.Conn) {}} {
			f.setServer(livenessStream(time.Second))
			f.expectAfter(2*quickPoll, true)
			f.expectAfter(time.Minute)
			f.setServer(livenessStream(time.Second))
			f.expectAfter(time.Second)
			f.setServer(death)
			f.expectAfter(0, false)
		}
	})
}

func TestSlowProxyLivesAndHungOneDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, true, livenessStream(30*time.Second))
		f.expectAfter(5*time.Minute, true)
		f.setServer(hang)
		f.expectAfter(responseTimeout - time.Second)
		f.expectAfter(time.Second, false)
	})
}

func TestRulesFollowTheCountAndOutliveKubeProxy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, false, endpoints(0))
		f.expectAfter(time.Second, false)
		f.setServer(nil)
		f.expectAfter(unservedAfter + time.Second)
		f.setServer(endpoints(1))
		f.expectAfter(2*quickPoll, true)
		for _, broken := range []func(net.Conn){nil, hang, unavailable("{}")} {
			f.setServer(broken)
			f.expectAfter(time.Minute)
		}
		f.setServer(endpoints(0))
		f.expectAfter(slowPoll+quickPoll*2, false)
	})
}

func TestResultHasTheLastCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, false, endpoints(1))
		f.expectAfter(time.Minute, true)
		f.setServer(endpoints(2))
		f.expectAfter(time.Minute, true)
		f.setServer(hang)
		f.expectAfter(time.Minute)
		if f.result().Endpoints != 2 {
			t.Errorf("the result is %+v, want a count of 2", f.result())
		}
	})
}

func TestPortThatIsNeverServedIsNoObstacle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, false, nil)
		f.expectAfter(unservedAfter - time.Second)
		f.expectAfter(2*time.Second, true)
	})
}

func TestPortThatHangsFromTheStartIsAnObstacle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, false, hang)
		f.expectAfter(time.Minute, false)
		f.setServer(endpoints(1))
		f.expectAfter(2*slowPoll, true)
	})
}

func TestCountEndsWithTheEndpointThatItCounted(t *testing.T) {
	for name, broken := range map[string]func(net.Conn){"hung": hang, "dead": nil} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, false, endpoints(1))
				list := func(own ...netip.Addr) {
					f.monitor.Watch(Targets{Ports: map[uint16][]netip.Addr{9000: own}, NodeIPs: []netip.Addr{host()}})
				}
				list(podIP(1))
				f.expectAfter(time.Minute, true)
				f.setServer(broken)
				list(podIP(1), podIP(2))
				f.expectAfter(time.Minute)
				list(podIP(2))
				f.expectAfter(3*portTimeout, false)
				f.setServer(endpoints(1))
				f.expectAfter(2*slowPoll, true)
			})
		})
	}
}
