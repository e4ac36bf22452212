package cli

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/standalone"
)

func TestTheMetricsPortNeedsItsToken(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(file, []byte("secret\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	var printed strings.Builder
	stop, err := (&metricsOptions{"127.0.0.1:0", file}).serve(standalone.NewMetrics(), &printed)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	for header, want := range map[string]int{"": 401, "Bearer ": 401, "Bearer guess": 401, "Basic secret": 401, "Bearer secret": 200} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.Fields(printed.String())[1], nil)
		if err != nil {
			t.Fatal(err)
		}
		request.Header.Set("Authorization", header)
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("%q got %d, want %d", header, response.StatusCode, want)
		}
	}
}

func TestBadMetricsFlagsAreRefused(t *testing.T) {
	for want, options := range map[string]metricsOptions{
		"no effect without --metrics":      {"", "token"},
		"is not an address and a port":     {"9254", ""},
		"cannot read --metrics-token-file": {"127.0.0.1:0", filepath.Join(t.TempDir(), "missing")},
		"is empty":                         {"127.0.0.1:0", os.DevNull},
	} {
		if _, err := options.serve(http.NotFoundHandler(), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", options, err, want)
		}
	}
}
