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

// bench runs one check against a server in memory, on synctest's clock.
type bench struct {
	t       *testing.T
	monitor *Monitor
	mu      sync.Mutex
	// server is nil to refuse connections.
	server   func(net.Conn)
	open     []net.Conn
	verdicts []bool
	verdict  func() Verdict
}

func host() netip.Addr { return netip.MustParseAddr("198.18.0.1") }

func newBench(t *testing.T, proxy bool, server func(net.Conn)) *bench {
	b, at := &bench{t: t, server: server}, netip.AddrPortFrom(host(), 9000)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.monitor = NewMonitor(slog.New(slog.DiscardHandler), func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.verdicts = append(b.verdicts, b.verdict().OK)
	})
	var serving sync.WaitGroup
	b.monitor.connect = func(ctx context.Context, _, address string) (net.Conn, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		server := b.server
		if server == nil || address != at.String() || ctx.Err() != nil {
			return nil, syscall.ECONNREFUSED
		}
		ours, theirs := net.Pipe()
		b.open = append(b.open, theirs)
		serving.Go(func() {
			defer theirs.Close()
			if _, err := http.ReadRequest(bufio.NewReader(theirs)); err == nil {
				server(theirs)
			}
		})
		return ours, nil
	}
	if proxy {
		b.monitor.Watch(Targets{Proxies: map[netip.AddrPort]bool{at: true}})
		b.verdict = b.monitor.proxies[at].latest
	} else {
		b.monitor.Watch(Targets{Ports: map[uint16][]netip.Addr{9000: nil}, Hosts: []netip.Addr{netip.IPv6Loopback(), host()}})
		b.verdict = b.monitor.ports[9000].latest
	}
	t.Cleanup(func() {
		b.monitor.Close()
		serving.Wait()
	})
	return b
}

// become replaces the server, and breaks its connections.
func (b *bench) become(server func(net.Conn)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.server = server
	for _, conn := range b.open {
		conn.Close()
	}
}

// after requires these verdicts, and no others, in the next stretch of time.
func (b *bench) after(d time.Duration, want ...bool) {
	b.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Equal(b.verdicts, want) {
		b.t.Fatalf("verdicts = %v, want %v; the last is %+v", b.verdicts, want, b.verdict())
	}
	b.verdicts = nil
}

func pulse(every time.Duration) func(net.Conn) {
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

func endpoints(n int) func(net.Conn) {
	return unavailable(fmt.Sprintf(`{"localEndpoints": %d, "serviceProxyHealthy": false}`, n))
}

func TestProxyFromStartToDeath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, true, unavailable(""))
		b.after(time.Second, false)
		for _, death := range []func(net.Conn){nil, unavailable(""), func(net.Conn) {}} {
			b.become(pulse(time.Second))
			b.after(2*quickPoll, true)
			b.after(time.Minute)
			b.become(pulse(time.Second))
			b.after(time.Second)
			b.become(death)
			b.after(0, false)
		}
	})
}

func TestSlowProxyLivesAndHungOneDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, true, pulse(30*time.Second))
		b.after(5*time.Minute, true)
		b.become(hang)
		b.after(hangAfter - time.Second)
		b.after(time.Second, false)
	})
}

func TestRulesFollowTheCountAndOutliveKubeProxy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, false, endpoints(0))
		b.after(time.Second, false)
		b.become(nil)
		b.after(unservedAfter + time.Second)
		b.become(endpoints(1))
		b.after(2*quickPoll, true)
		for _, broken := range []func(net.Conn){nil, hang, unavailable("{}")} {
			b.become(broken)
			b.after(time.Minute)
		}
		b.become(endpoints(0))
		b.after(slowPoll+quickPoll*2, false)
	})
}

func TestVerdictHasTheLastCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, false, endpoints(1))
		b.after(time.Minute, true)
		b.become(endpoints(2))
		b.after(time.Minute, true)
		b.become(hang)
		b.after(time.Minute)
		if b.verdict().Endpoints != 2 {
			t.Errorf("the verdict is %+v, want a count of 2", b.verdict())
		}
	})
}

func TestPortThatIsNeverServedIsNoObstacle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, false, nil)
		b.after(unservedAfter - time.Second)
		b.after(2*time.Second, true)
	})
}

func TestPortThatHangsFromTheStartIsAnObstacle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, false, hang)
		b.after(time.Minute, false)
		b.become(endpoints(1))
		b.after(2*slowPoll, true)
	})
}

func TestCountEndsWithTheEndpointThatItCounted(t *testing.T) {
	for name, broken := range map[string]func(net.Conn){"hung": hang, "dead": nil} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBench(t, false, endpoints(1))
				list := func(own ...netip.Addr) {
					b.monitor.Watch(Targets{Ports: map[uint16][]netip.Addr{9000: own}, Hosts: []netip.Addr{host()}})
				}
				list(podIP(1))
				b.after(time.Minute, true)
				b.become(broken)
				list(podIP(1), podIP(2))
				b.after(time.Minute)
				list(podIP(2))
				b.after(3*rulesTimeout, false)
				b.become(endpoints(1))
				b.after(2*slowPoll, true)
			})
		})
	}
}
