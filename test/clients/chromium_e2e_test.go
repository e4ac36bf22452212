//go:build e2e

package clients

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/browser"
)

// Over TLS the page comes by HTTP/2, and the browser must then find its own way to a WebSocket.
func TestWebSocketInChromium(t *testing.T) {
	for scheme, protocol := range map[string]string{"http": "http/1.1", "https": "h2"} {
		t.Run(scheme, func(t *testing.T) {
			results := make(chan string, 1)
			backend := echo("app")
			backend.HandleFunc("GET /page", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, "testdata/websocket.html") })
			backend.HandleFunc("POST /result", func(_ http.ResponseWriter, r *http.Request) { results <- string(must(io.ReadAll(r.Body))) })
			certificate := newCertificate(host)
			r := newRig(t, tableTo(serve(t, backend), certificate))
			ended := openInChromium(t, r, certificate, scheme+"://"+host+"/page")
			select {
			case got := <-results:
				if want := protocol + ", echo, permessage-deflate, 101 echoes, closed cleanly with 4000"; got != want {
					t.Errorf("the page reports %q, want %q", got, want)
				}
			case <-ended:
				t.Error("Chromium ended, or ran out of time, before the page reported")
			}
		})
	}
}

// openInChromium lets the browser reach the proxy and nothing else.
func openInChromium(t *testing.T, r *rig, certificate routing.Certificate, url string) (ended chan struct{}) {
	key := sha256.Sum256(must(tls.X509KeyPair(certificate.Chain, certificate.Key)).Leaf.RawSubjectPublicKeyInfo)
	chromium := browser.Command(timeoutContext(t), t, "--no-proxy-server",
		"--ignore-certificate-errors-spki-list="+base64.StdEncoding.EncodeToString(key[:]),
		"--host-resolver-rules=MAP "+host+":80 "+r.plain+", MAP "+host+":443 "+r.secure+", MAP * ~NOTFOUND",
		// Chromium would try HTTPS first.
		"--disable-features=HttpsUpgrades,HttpsFirstBalancedModeAutoEnable",
		url)
	var log strings.Builder
	chromium.Stderr, chromium.WaitDelay = &log, 10*time.Second
	check(t, chromium.Start())
	ended = make(chan struct{})
	go func() {
		_ = chromium.Wait()
		close(ended)
	}()
	t.Cleanup(func() {
		<-ended
		if t.Failed() {
			t.Log(log.String())
		}
	})
	return ended
}
