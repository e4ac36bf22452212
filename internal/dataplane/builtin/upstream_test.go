package builtin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

// refusingEndpoint returns a port that nothing listens on. It is one end of a connection, so no other test can take it.
func refusingEndpoint(t *testing.T) routing.Endpoint {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}
	conn := must(dialer.Dial("tcp", listenOnLoopback(t).Addr().String()))
	t.Cleanup(func() { _ = conn.Close() })
	return endpointAt(conn.LocalAddr())
}

func TestRefusedConnectionsAreRetried(t *testing.T) {
	spare := echo(t, "spare")
	spare.LastResort = true
	r := newRig(t, tableTo())
	for want, endpoints := range map[string][]routing.Endpoint{
		"ready": {spare, refusingEndpoint(t), refusingEndpoint(t), refusingEndpoint(t), refusingEndpoint(t), echo(t, "ready")},
		"spare": {spare, refusingEndpoint(t)},
	} {
		r.apply(tableTo(endpoints...))
		for range endpoints {
			if got := r.do(http.MethodPost, "http://app.test/", "order"); got.echoed.Name != want || got.echoed.Body != "order" {
				t.Errorf("got %d %s, want the body at %s", got.status, got.text, want)
			}
		}
	}
	dead := refusingEndpoint(t)
	r.apply(tableTo(dead))
	if got := r.get("http://app.test/"); got.text != "502 Bad Gateway\n" || !strings.Contains(r.logs.String(), dead.Address.String()) {
		t.Errorf("got %q and logged:\n%s", got.text, r.logs.String())
	}
}

func TestSentRequestIsNotRepeated(t *testing.T) {
	var received atomic.Int32
	hangUp := func(http.ResponseWriter, *http.Request) {
		received.Add(1)
		panic(http.ErrAbortHandler)
	}
	r := newRig(t, tableTo(endpointOf(t, hangUp), endpointOf(t, hangUp)))
	if got := r.do(http.MethodPost, "http://app.test/", ""); got.status != http.StatusBadGateway || received.Load() != 1 {
		t.Errorf("got %d after %d deliveries", got.status, received.Load())
	}
}

func TestWeights(t *testing.T) {
	table := newRig(t, &routing.Table{
		Routes: map[string]routing.Route{
			"all": {Backends: []routing.WeightedBackend{{Name: "a", Weight: 1}, {Name: "off"}, {Name: "b", Weight: 9}}},
		},
		Backends: map[string]routing.Backend{"a": {}, "off": {}, "b": {}},
	}).table.Load()
	counts := map[string]int{}
	for range 10000 {
		counts[table.pickBackend(table.Routes.Get("all")).Name]++
	}
	// The bounds are over 13 standard deviations out.
	if counts["off"] > 0 || counts["a"] < 600 || counts["a"] > 1400 {
		t.Errorf("drew %v", counts)
	}
}

func TestASafeRequestIsRepeatedOnce(t *testing.T) {
	var received atomic.Int32
	hangUp := func(w rawConn) {
		if w.readRequest() {
			received.Add(1)
		}
	}
	r := newRig(t, tableTo(scriptedEndpoint(t, hangUp), echo(t, "app")))
	got := r.send("POST / HTTP/1.1\r\nHost: app.test\r\nIdempotency-Key: 1\r\nContent-Length: 2\r\n\r\nhi").reply()
	if got.echoed.Body != "hi" || received.Swap(0) != 1 {
		t.Errorf("got %d %s", got.status, got.text)
	}
	r.apply(tableTo(scriptedEndpoint(t, hangUp), scriptedEndpoint(t, hangUp), scriptedEndpoint(t, hangUp)))
	if got := r.get("http://app.test/"); got.status != http.StatusBadGateway || received.Load() != 2 {
		t.Errorf("got %d after %d deliveries", got.status, received.Load())
	}
}

func TestAReusedConnectionThatBreaksRepeatsNoPost(t *testing.T) {
	var received atomic.Int32
	r := newRig(t, tableTo(scriptedEndpoint(t, func(w rawConn) {
		if w.readRequest() {
			w.writeText(plainOK)
		}
		if w.readRequest() {
			received.Add(1)
		}
	})))
	// One client connection keeps the requests in step with the proxy's pool.
	w := r.send(plainGet + plainGet)
	if first, second := w.reply(), w.reply(); first.text != "ok" || second.text != "ok" || received.Swap(0) != 1 {
		t.Errorf("GETs got %d and %d", first.status, second.status)
	}
	r.apply(tableTo(scriptedEndpoint(t, func(w rawConn) {
		for request, err := http.ReadRequest(w.reader); err == nil; request, err = http.ReadRequest(w.reader) {
			if request.Method == http.MethodPost {
				received.Add(1)
				return
			}
			w.writeText(plainOK)
		}
	})))
	w.writeText(plainGet + "POST / HTTP/1.1\r\nHost: app.test\r\nContent-Length: 0\r\n\r\n")
	w.reply() // This is the response to the GET.
	if w.reply().status != http.StatusBadGateway || received.Load() != 1 {
		t.Errorf("the POST was delivered %d times", received.Load())
	}
}

func TestIdleConnectionsThatTheBackendClosedCauseNoFailure(t *testing.T) {
	for _, lastBytes := range []string{"", "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n\r\n"} {
		hangUp, closed := make(chan struct{}), make(chan struct{})
		r := newRig(t, tableTo(scriptedEndpoint(t, func(w rawConn) {
			if w.readRequest() {
				w.writeText(plainOK)
				<-hangUp
				w.writeText(lastBytes)
				_ = w.Close()
				closed <- struct{}{}
			}
		})))
		for i := range 20 {
			method, size := []string{http.MethodGet, http.MethodPost, http.MethodPost}[i%3], []int{0, 10, 100_000}[i%3]
			if got := r.do(method, "http://app.test/", strings.Repeat("x", size)); got.text != "ok" {
				t.Errorf("%s of %d bytes got %d", method, size, got.status)
			}
			hangUp <- struct{}{}
			<-closed
		}
		if logs := r.logs.String(); logs != "" {
			t.Error(logs)
		}
	}
}

func TestAFailingEndpointIsEjectedAndProbedBack(t *testing.T) {
	var broken atomic.Bool
	broken.Store(true)
	flaky := scriptedEndpoint(t, func(w rawConn) {
		for w.readRequest() && !broken.Load() {
			w.writeText(plainOK)
		}
	})
	table := tableTo(flaky, echo(t, "app"))
	r := newRig(t, table)
	eventually(t, "it is ejected", func() bool {
		if got := r.get("http://app.test/"); got.echoed.Name != "app" {
			t.Fatalf("got %d", got.status)
		}
		return strings.Contains(r.metrics(), fmt.Sprintf(`berth_proxy_endpoint_healthy{backend="app",endpoint="%s"} 0`, flaky.Address))
	})
	broken.Store(false)
	// If a comparison was quicker than the probe, only requests can bring the endpoint back.
	eventually(t, "it is back in use", func() bool {
		r.get("http://app.test/")
		return strings.Contains(r.metrics(), fmt.Sprintf(`berth_proxy_endpoint_healthy{backend="app",endpoint="%s"} 1`, flaky.Address))
	})
	eventually(t, "it gets requests again", func() bool { return r.get("http://app.test/").text == "ok" })
}

func TestAnEndpointThatLeavesFinishesItsRequests(t *testing.T) {
	slow, arrived, release := blockingEndpoint(t)
	r := newRig(t, tableTo(slow))
	w := r.send(plainGet)
	<-arrived
	r.apply(tableTo(echo(t, "next")))
	next := r.get("http://app.test/")
	close(release)
	if got := w.reply(); got.text != "finished" || next.echoed.Name != "next" {
		t.Errorf("got %q and %q", got.text, next.text)
	}
}

func TestExternalName(t *testing.T) {
	address := echo(t, "app").Address
	var known atomic.Bool
	table := editBackend(tableTo(), func(b *routing.Backend) { b.External = &routing.ExternalName{Host: "db.test", Port: address.Port()} })
	r := newRigWith(t, table, Options{Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
		if !known.Load() {
			return nil, errors.New("no such host " + host)
		}
		return []netip.Addr{address.Addr()}, nil
	}})
	eventually(t, "the log says why", func() bool {
		return r.get("http://app.test/").status == http.StatusServiceUnavailable && strings.Contains(r.logs.String(), "no such host db.test")
	})
	known.Store(true)
	eventually(t, "it is served", func() bool { return r.get("http://app.test/").echoed.Name == "app" })
	known.Store(false)
	r.apply(table)
	if r.get("http://app.test/").echoed.Name != "app" {
		t.Error("an update lost its addresses")
	}
}
