package builtin

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
	"github.com/berth-lb/berth/test/certtest"
)

func TestAClientCannotForgeAuthHeaders(t *testing.T) {
	reportsFields := endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		for _, fields := range []http.Header{r.Header, r.Trailer} {
			fmt.Fprintf(w, "[%s]", fields.Get("X-User")+fields.Get("X_User")+fields.Get("Ssl-Client-Verify")+fields.Get("Other"))
		}
	})
	auth := endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-User", "ann")
		if r.Header.Get("Token") != "good" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	table := withFilters(withBackend(tableTo(reportsFields), "auth", auth),
		routing.Filter{ErrorPages: &routing.ErrorPages{Statuses: []int{401}, Backend: "app"}},
		routing.Filter{Authentication: &routing.Authentication{
			External: &routing.ExternalAuth{
				Backend: "auth",
				Host:    routing.Literal("auth.test"),
				Target:  routing.Literal("/"),
				Copy:    []string{"X-User"},
			},
		}})
	withHost(table, "vault.test", routing.Filter{
		ClientCertificate: &routing.ClientCertificate{CA: certtest.NewCA(t, "clients", nil, nil).Certificate},
	})
	open := routeTo("/open", "app")
	open.Host = "vault.test"
	table.Routes["open"] = open
	r := newRig(t, table)
	const forged = "X-User: root\r\nX_User: root\r\nSsl-Client-Verify: SUCCESS\r\nOther: kept\r\n\r\n"
	for _, test := range []struct{ name, request, want string }{
		{"error page", "GET / HTTP/1.1\r\nHost: app.test\r\n" + forged, "[kept][]"},
		{
			"trailer",
			"POST / HTTP/1.1\r\nHost: app.test\r\nToken: good\r\nTrailer: Other\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n" + forged,
			"[ann][kept]",
		},
		{"open route of the host", "GET /open HTTP/1.1\r\nHost: vault.test\r\nSsl-Client-Verify: SUCCESS\r\nOther: kept\r\n\r\n", "[kept][]"},
	} {
		if got := r.send(test.request).reply(); got.text != test.want {
			t.Errorf("%s: got %d %q", test.name, got.status, got.text)
		}
	}
}

func TestAPathWithTooManyInterpretationsIsForbidden(t *testing.T) {
	table := tableTo(echo(t, "app"))
	keys := routeTo("", "app")
	keys.Path, keys.Filters = routing.PathMatch{Type: routing.PathRegex, Value: "/.*/keys"}, []routing.Filter{basicLogin("other")}
	table.Routes["keys"] = keys
	r := newRig(t, table)
	for segment, want := range map[string]int{"/a": 200, "/" + strings.Repeat("a", 400): 403} {
		if got := r.getWithLogin("app.test", "/"+strings.Repeat(segment, 60)); got.status != want {
			t.Errorf("segments of %d bytes got %d", len(segment), got.status)
		}
	}
}

// longBufferedBody is a body that always has more bytes ready, until left pieces have been read.
type longBufferedBody struct {
	message.Body
	left int
}

func (b *longBufferedBody) Next(bool) ([]byte, error) {
	b.left--
	if b.left == 0 {
		return nil, io.EOF
	}
	return make([]byte, 1024), nil
}

func TestDiscardBufferedStopsAtItsLimit(t *testing.T) {
	body := &longBufferedBody{left: 1000}
	discardBuffered(body)
	if body.left == 0 {
		t.Error("the body was read to its end")
	}
}

// The backend closes the connection after the route's limit has passed, but before the proxy's default limit.
func TestConnectTimeoutCoversTheHandshake(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		socket := listenOnLoopback(t)
		go func() {
			if conn, err := socket.Accept(); err == nil {
				_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close() // A proxy that is still waiting now answers 502.
			}
		}()
		table := editBackend(tableTo(endpointAt(socket.Addr())),
			func(b *routing.Backend) { b.TLS, b.HTTP2 = &routing.BackendTLS{}, http2 })
		r := newRig(t, withFilters(table, routing.Filter{Timeouts: &routing.Timeouts{Connect: 100 * time.Millisecond}}))
		if got := r.get("http://app.test/"); got.status != http.StatusGatewayTimeout {
			t.Errorf("HTTP/2 %v: got %d", http2, got.status)
		}
	}
}
