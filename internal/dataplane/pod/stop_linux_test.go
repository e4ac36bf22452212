package pod

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/contract"
)

// stoppingProxy is a real engine with an HTTP, a TCP and a UDP listener. Every backend echoes.
type stoppingProxy struct {
	engine    server
	front     *listenerSet
	options   Options
	addresses map[routing.Protocol]string
}

func echoHTTP(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	if r.Header.Get("Upgrade") == "" {
		if r.Header.Get("Expect") != "" {
			_, _ = io.WriteString(conn, "HTTP/1.1 100 Continue\r\n\r\n")
		}
		_, _ = io.CopyN(io.Discard, buffered, r.ContentLength)
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
		return
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	_, _ = io.Copy(conn, buffered)
}

func startEchoBackends(t *testing.T) map[routing.Protocol]net.Addr {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	web := httptest.NewServer(http.HandlerFunc(echoHTTP))
	t.Cleanup(web.Close)
	streams, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = streams.Close() })
	running.Go(func() {
		for {
			conn, err := streams.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			})
		}
	})
	datagrams, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = datagrams.Close() })
	running.Go(func() {
		buffer := make([]byte, 64)
		for {
			size, from, err := datagrams.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = datagrams.WriteTo(buffer[:size], from)
		}
	})
	return map[routing.Protocol]net.Addr{routing.HTTP: web.Listener.Addr(), routing.TCP: streams.Addr(), routing.UDP: datagrams.LocalAddr()}
}

func startProxy(t *testing.T, provider string) *stoppingProxy {
	// The proxy has a loopback address of its own, and each of its ports is reserved on the usual one.
	own := netip.MustParseAddr("127.0.17.1")
	table := &routing.Table{Backends: map[string]routing.Backend{}}
	p := &stoppingProxy{front: &listenerSet{binder: binder{addresses: []netip.Addr{own}}}, addresses: map[routing.Protocol]string{}}
	for protocol, backend := range startEchoBackends(t) {
		reserved, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		t.Cleanup(func() { _ = reserved.Close() })
		name, port := string(protocol), netip.MustParseAddrPort(reserved.Addr().String()).Port()
		listener := routing.Listener{Name: name, Protocol: protocol, Port: port}
		if protocol != routing.HTTP {
			listener.Backend = name
		}
		table.Listeners = append(table.Listeners, listener)
		table.Backends[name] = routing.Backend{Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort(backend.String())}}}
		p.addresses[protocol] = netip.AddrPortFrom(own, port).String()
	}
	route := routing.Route{
		Path:     routing.PathMatch{Type: routing.PathPrefix, Value: "/"},
		Backends: []routing.WeightedBackend{{Name: string(routing.HTTP), Weight: 1}},
	}
	table.Routes = map[string]routing.Route{route.Key(): route}

	// A test's own folder has too long a name for the engines' sockets.
	state, err := os.MkdirTemp("", "stop")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(state) })
	must(t, os.Chmod(state, 0o755))
	p.options = Options{
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil)), StateDir: state, DrainTimeout: time.Hour,
		Provider: provider, EngineSettings: "{}",
	}
	p.engine, err = newServer(p.options, p.front)
	must(t, err)
	t.Cleanup(func() {
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		_ = p.engine.Shutdown(ended)
	})
	must(t, p.engine.Update(table.Delta()))
	return p
}

func (p *stoppingProxy) dial(t *testing.T, network string, protocol routing.Protocol) net.Conn {
	t.Helper()
	conn, err := net.DialTimeout(network, p.addresses[protocol], time.Minute)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(5*time.Minute)))
	return conn
}

func (p *stoppingProxy) hasLivenessStream() bool {
	answer := httptest.NewRecorder()
	p.engine.AdminHandler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	return answer.Code == http.StatusOK
}

func exchange(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := conn.Write([]byte{1})
	must(t, err)
	_, err = conn.Read(make([]byte, 1))
	must(t, err)
}

// expectStatus skips a 100 Continue that is not wanted. Traefik can send two: its own, and then the backend's.
func expectStatus(t *testing.T, replies *bufio.Reader, want int) {
	t.Helper()
	for {
		response, err := http.ReadResponse(replies, nil) //nolint:bodyclose // Closing the connection ends it.
		must(t, err)
		if response.StatusCode == want {
			return
		}
		if response.StatusCode != http.StatusContinue {
			t.Fatalf("got status %d, want %d", response.StatusCode, want)
		}
	}
}

// longWork starts something that stays under way until its result is called.
type longWork func(t *testing.T, p *stoppingProxy) (finish func())

func upload(t *testing.T, p *stoppingProxy) func() {
	conn := p.dial(t, "tcp", routing.HTTP)
	_, err := io.WriteString(conn, "PUT / HTTP/1.1\r\nHost: app.test\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n")
	must(t, err)
	replies := bufio.NewReader(conn)
	expectStatus(t, replies, http.StatusContinue)
	return func() {
		_, err := io.WriteString(conn, "b")
		must(t, err)
		expectStatus(t, replies, http.StatusOK)
		must(t, conn.Close())
	}
}

func webSocket(t *testing.T, p *stoppingProxy) func() {
	conn := p.dial(t, "tcp", routing.HTTP)
	_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: app.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	must(t, err)
	expectStatus(t, bufio.NewReader(conn), http.StatusSwitchingProtocols)
	return func() {
		exchange(t, conn)
		must(t, conn.Close())
	}
}

func tcpSession(t *testing.T, p *stoppingProxy) func() {
	conn := p.dial(t, "tcp", routing.TCP)
	exchange(t, conn)
	return func() {
		exchange(t, conn)
		must(t, conn.Close())
	}
}

func putEnginesOnPath(t *testing.T) {
	for _, provider := range []string{"nginx", "traefik"} {
		t.Setenv("PATH", filepath.Dir(contract.Program(t, provider))+string(os.PathListSeparator)+os.Getenv("PATH"))
	}
}

func TestADrainSeesTheDatagramsOfEveryEngine(t *testing.T) {
	putEnginesOnPath(t)
	for _, provider := range []string{"builtin", "nginx", "traefik"} {
		t.Run(provider, func(t *testing.T) {
			p := startProxy(t, provider)
			if !p.front.lastDatagram().IsZero() {
				t.Errorf("an unused listener last had a datagram at %s", p.front.lastDatagram())
			}
			conn := p.dial(t, "udp", routing.UDP)
			for range 2 {
				// The kernel's time is in whole microseconds.
				sent := time.Now().Truncate(time.Microsecond)
				exchange(t, conn)
				got := p.front.lastDatagram()
				if got.Before(sent) || !p.front.lastDatagram().Equal(got) {
					t.Errorf("a datagram that was sent at %s is dated %s, and then %s", sent, got, p.front.lastDatagram())
				}
			}
		})
	}
}

// The address moves, and cuts every connection, when the liveness stream ends.
func TestAStoppingProxyStaysLiveUntilAcceptedWorkEnds(t *testing.T) {
	putEnginesOnPath(t)
	// The cases spend their time waiting, so they all run at once.
	var cases sync.WaitGroup
	defer cases.Wait()
	for _, provider := range []string{"builtin", "nginx", "traefik"} {
		for name, begin := range map[string]longWork{"upload": upload, "WebSocket": webSocket, "TCP": tcpSession} {
			cases.Go(func() {
				t.Run(provider+"/"+name, func(t *testing.T) { stopWithLateWork(t, startProxy(t, provider), begin) })
			})
		}
	}
}

// stopWithLateWork sleeps to give the proxy the chance to leave too early.
// On a slow machine it may miss that fault, but reports no false one.
func stopWithLateWork(t *testing.T, p *stoppingProxy, begin longWork) {
	finishEarly := tcpSession(t, p)
	stopping, abandon := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		stop(stopping, p.engine, p.front, func() {}, p.options)
	}()
	defer func() {
		abandon()
		<-stopped
	}()
	time.Sleep(2*quietPeriod + time.Second)

	finishLate := begin(t, p)
	finishEarly()
	time.Sleep(4 * time.Second)
	if !p.hasLivenessStream() {
		t.Fatal("the liveness stream ended while work that the proxy had accepted was under way")
	}
	tcpSession(t, p)()

	finishLate()
	select {
	case <-stopped:
	case <-time.After(5 * time.Minute):
		t.Error("the proxy does not stop, though nothing is under way")
	}
}
