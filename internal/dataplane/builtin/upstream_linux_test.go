package builtin

import (
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// unresponsiveEndpoint returns a listener whose accept queue is full, so that Linux ignores attempts to connect.
func unresponsiveEndpoint(t *testing.T) routing.Endpoint {
	socket := listenOnLoopback(t)
	var listenErr error
	err := must(socket.(*net.TCPListener).SyscallConn()).Control(func(fd uintptr) { listenErr = syscall.Listen(int(fd), 0) })
	if err != nil || listenErr != nil {
		t.Fatal(err, listenErr)
	}
	filler := must(net.Dial("tcp", socket.Addr().String()))
	t.Cleanup(func() { _ = filler.Close() })
	return endpointAt(socket.Addr())
}

func TestTimedOutConnectionIsRetried(t *testing.T) {
	r := newRig(t, tableTo(unresponsiveEndpoint(t), echo(t, "alive")))
	if got := r.do(http.MethodPost, "http://app.test/", "order"); got.echoed.Name != "alive" || got.echoed.Body != "order" {
		t.Errorf("got %d %s", got.status, got.text)
	}
}

func TestConnectTimeoutOfARoute(t *testing.T) {
	t.Parallel()
	const limit = 2500 * time.Millisecond // This is longer than the proxy's default.
	r := newRig(t, withFilters(tableTo(unresponsiveEndpoint(t)), routing.Filter{Timeouts: &routing.Timeouts{Connect: limit}}))
	began := time.Now()
	if got := r.get("http://app.test/"); got.status != http.StatusGatewayTimeout || time.Since(began) < limit {
		t.Errorf("got %d after %v", got.status, time.Since(began))
	}
}
