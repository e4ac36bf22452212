package builtin

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"

	"github.com/berth-lb/berth/internal/routing"
)

// overloadedRig is a proxy with the smallest budget. Team "noisy" has the routes /0, /1 and so on of hung.test,
// whose backend never answers.
type overloadedRig struct {
	*rig
	// arrived counts the requests that reached that backend.
	arrived atomic.Int32
	// The route /slow of app.test answers once release is closed.
	slowArrived, release chan struct{}
}

func newOverloadedRig(t *testing.T, hungRoutes int, neighbour string) *overloadedRig {
	c := &overloadedRig{}
	var slow routing.Endpoint
	slow, c.slowArrived, c.release = blockingEndpoint(t)
	table := tableTo(echo(t, "app"))
	table.Routes["slow"], table.Backends["slow"] = routeTo("/slow", "slow"), routing.Backend{Endpoints: []routing.Endpoint{slow}}
	for name, route := range table.Routes {
		route.Owner = neighbour
		table.Routes[name] = route
	}
	table.Backends["hung"] = routing.Backend{Endpoints: []routing.Endpoint{scriptedEndpoint(t, func(w rawConn) {
		request, err := http.ReadRequest(w.reader)
		if err != nil {
			return
		}
		if request.Header.Get("Upgrade") != "" {
			w.writeText("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		}
		c.arrived.Add(1)
		w.readRequest()
	})}}
	for i := range hungRoutes {
		route := routeTo(fmt.Sprint("/", i), "hung")
		route.Host, route.Owner = "hung.test", "noisy"
		table.Routes[fmt.Sprint("hung", i)] = route
	}
	c.rig = newRigWith(t, table, Options{MemoryLimit: 1})
	return c
}

// floodSize is more requests than fit.
const floodSize = 150

// flood sends floodSize requests, each on its own connection. It closes each connection when awaitEnd returns.
func (c *overloadedRig) flood(request func(i int) string, awaitEnd func(w rawConn, i int)) {
	for i := range floodSize {
		arrivals := c.arrived.Load()
		w := c.send(request(i))
		var ended atomic.Bool
		go func() {
			awaitEnd(w, i)
			_ = w.Close()
			ended.Store(true)
		}()
		eventually(c.t, "the request arrived or was refused", func() bool { return c.arrived.Load() > arrivals || ended.Load() })
	}
}

func (c *overloadedRig) floodWithHTTP1(routes int, fields string) {
	c.flood(func(i int) string {
		return fmt.Sprintf("GET /%d HTTP/1.1\r\nHost: hung.test\r\n%s\r\n", i%routes, fields)
	}, discardToEnd)
}

func discardToEnd(w rawConn, _ int) { _, _ = io.Copy(io.Discard, w) }

func (c *overloadedRig) floodWithHTTP2() {
	c.flood(func(int) string { return http2.ClientPreface }, func(w rawConn, _ int) {
		f := frameConn{http2.NewFramer(w, w.reader)}
		_ = f.WriteSettings()
		f.writeHeaders(1, true, ":method", "GET", ":scheme", "http", ":authority", "hung.test", ":path", "/0")
		for frame, err := f.ReadFrame(); err == nil && frame.Header().Type != http2.FrameGoAway; {
			frame, err = f.ReadFrame()
		}
	})
}

// expectService checks that the neighbour's host answers on this many new connections, and keeps them open.
func (c *overloadedRig) expectService(connections int) {
	c.t.Helper()
	for range connections {
		got, err := readReply(http.ReadResponse(c.send(plainGet).reader, nil))
		if got.status != http.StatusOK {
			c.t.Fatalf("a request to another host got %d, %v", got.status, err)
		}
	}
}

func TestAHungRouteLeavesMemoryForOtherHosts(t *testing.T) {
	for name, c := range map[string]struct {
		routes    int
		neighbour string
		flood     func(*overloadedRig)
	}{
		"one route of the same team": {1, "noisy", func(c *overloadedRig) { c.floodWithHTTP1(1, "") }},
		"HTTP/2 connections":         {1, "noisy", (*overloadedRig).floodWithHTTP2},
		"a route for each request":   {floodSize, "quiet", func(c *overloadedRig) { c.floodWithHTTP1(floodSize, "") }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newOverloadedRig(t, c.routes, c.neighbour)
			// These are the oldest requests. Their route also uses more memory than any one route of a team that spreads its requests.
			var slow []rawConn
			for range 2 {
				slow = append(slow, r.send("GET /slow HTTP/1.1\r\nHost: app.test\r\n\r\n"))
				<-r.slowArrived
			}
			c.flood(r)
			r.expectService(10)
			close(r.release)
			for _, w := range slow {
				if got := w.reply(); got.text != "finished" {
					t.Errorf("a slow request to another host got %d", got.status)
				}
			}
			if !strings.Contains(r.logs.String(), "reason=overload route=hung") {
				t.Errorf("the log does not name the route that was shed:\n%s", r.logs.String())
			}
		})
	}
}

const upgradeFields = "Connection: Upgrade\r\nUpgrade: websocket\r\n"

func TestWebSocketsAreRefusedBeforeTheyFillTheMemory(t *testing.T) {
	r := newOverloadedRig(t, floodSize, "quiet")
	first := r.send("GET /0 HTTP/1.1\r\nHost: hung.test\r\n" + upgradeFields + "\r\n")
	first.reply()
	r.floodWithHTTP1(floodSize, upgradeFields)
	r.expectService(3)
	if strings.Contains(r.metrics(), `code="1xx"`) {
		t.Errorf("a WebSocket was cut:\n%s", r.metrics())
	}
}

// fillWithWebSockets opens WebSockets until one is refused.
func (r *rig) fillWithWebSockets(host, path string) {
	for {
		w := r.send("GET " + path + " HTTP/1.1\r\nHost: " + host + "\r\n" + upgradeFields + "\r\n")
		if w.reply().status != http.StatusSwitchingProtocols {
			_ = w.Close()
			return
		}
	}
}

// awaitService waits until app.test is served. That can take a tick, because the proxy caches who uses the memory for that long.
func (r *rig) awaitService() {
	r.t.Helper()
	eventually(r.t, "app.test is served", func() bool {
		w := r.send(plainGet)
		defer w.Close()
		got, _ := readReply(http.ReadResponse(w.reader, nil))
		return got.status == http.StatusOK
	})
}

// An application often has one route for both its pages and its WebSockets.
func TestARouteThatIsFullOfWebSocketsStillServesPages(t *testing.T) {
	r := newRigWith(t, tableTo(echo(t, "app")), Options{MemoryLimit: 1})
	r.fillWithWebSockets("app.test", "/")
	r.awaitService()
}

func TestATeamThatIsFullOfWebSocketsCannotFillTheRestWithRequests(t *testing.T) {
	r := newOverloadedRig(t, 2, "quiet")
	r.fillWithWebSockets("hung.test", "/0")
	r.flood(func(int) string { return "GET /1 HTTP/1.1\r\nHost: hung.test\r\n\r\n" }, discardToEnd)
	r.awaitService()
}
