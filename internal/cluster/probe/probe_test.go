package probe

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

func TestReachSendsTheTokenIfItCanBeRead(t *testing.T) {
	for _, test := range []struct {
		name         string
		secretStatus int
		needsToken   bool
		failure      string
	}{
		{"an admin", http.StatusOK, true, ""},
		{"a release with no token", http.StatusNotFound, false, ""},
		{"a user who may not read it", http.StatusForbidden, true, "needs the token in the Secret berth-metrics"},
	} {
		t.Run(test.name, func(t *testing.T) {
			proxy := http.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `["Connected"]`) }))
			if test.needsToken {
				proxy = adminauth.Require(func() adminauth.Policy { return adminauth.Policy{TokenDigests: []string{adminauth.Digest("abc")}} }, proxy)
			}
			mux := http.NewServeMux()
			mux.Handle("/api/v1/namespaces/lb/pods/web:9254/proxy/reach", proxy)
			mux.HandleFunc("/api/v1/namespaces/lb/secrets/berth-metrics", func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(test.secretStatus)
				if test.secretStatus == http.StatusOK {
					fmt.Fprint(w, `{"apiVersion":"v1","kind":"Secret","data":{"token":"YWJj"}}`)
				}
			})
			api := httptest.NewServer(mux)
			defer api.Close()
			prober, err := New(&rest.Config{Host: api.URL})
			if err != nil {
				t.Fatal(err)
			}
			endpoint, pod := netip.MustParseAddrPort("192.0.2.1:80"), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "lb", Name: "web"}}
			outcomes, err := prober.Reach(t.Context(), pod, []netip.AddrPort{endpoint})
			if test.failure == "" && (err != nil || outcomes[endpoint] != reachapi.Connected) {
				t.Errorf("got %v and %v", outcomes, err)
			}
			if test.failure != "" && (!errors.Is(err, ErrNotTried) || !strings.Contains(err.Error(), test.failure)) {
				t.Errorf("got %v, want %q", err, test.failure)
			}
		})
	}
}

func TestReachAdvisesAnUpgradeOnlyIfTheProxyLacksThePath(t *testing.T) {
	for status, want := range map[int]string{
		http.StatusNotFound:           "proxy web is too old to test its endpoints; upgrade Berth",
		http.StatusServiceUnavailable: "proxy web answered the request to test its endpoints with status 503",
		http.StatusOK:                 "proxy web gave an unreadable answer",
	} {
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "text", status) }))
		defer api.Close()
		prober, err := New(&rest.Config{Host: api.URL})
		if err != nil {
			t.Fatal(err)
		}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "lb", Name: "web"}}
		_, err = prober.Reach(t.Context(), pod, []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:80")})
		if !errors.Is(err, ErrNotTried) || !strings.Contains(err.Error(), want) {
			t.Errorf("status %d gave %q, want %q", status, err, want)
		}
	}
}
