package traffic_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-lb/berth/test/traffic"
)

func TestObserveSeesAnswersCertificatesAndRedials(t *testing.T) {
	var closing atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if closing.Load() {
			w.Header().Set("Connection", "close")
		}
		w.WriteHeader(http.StatusTeapot)
		_, _ = io.WriteString(w, "tea")
	}))
	defer server.Close()
	trusted := x509.NewCertPool()
	trusted.AddCert(server.Certificate())
	seen := make(chan traffic.Exchange, 1000)
	run := traffic.Start(t.Context(), traffic.Options{
		To:        netip.MustParseAddrPort(server.Listener.Addr().String()),
		URL:       server.URL,
		KeepAlive: 1,
		Timeout:   time.Minute,
		Limit:     20 * time.Second,
		TLS:       &tls.Config{RootCAs: trusted}, Observe: func(exchange traffic.Exchange) { seen <- exchange },
	})
	defer run.Stop()

	deadline := time.After(time.Minute)
	for {
		select {
		case <-deadline:
			t.Fatalf("saw no redial; a connection was reused: %t", closing.Load())
		case got := <-seen:
			if got.Err != nil || got.Status != http.StatusTeapot || string(got.Body) != "tea" {
				t.Fatalf("got %+v", got)
			}
			if got.Redialed {
				if !closing.Load() || !server.Certificate().Equal(got.Certificate) {
					t.Fatalf("got %+v; the server was closing connections: %t", got, closing.Load())
				}
				return
			}
			if got.Certificate == nil {
				closing.Store(true)
			}
		}
	}
}
