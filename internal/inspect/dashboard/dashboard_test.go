package dashboard

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/internal/standalone/demo"
)

func newTestHandler(t *testing.T, source Source, now func() time.Time) http.Handler {
	data := newCaches(source, now)
	t.Cleanup(data.stop)
	return newHandler(data)
}

func sendRequest(handler http.Handler, method, url, initiator string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
	request.Header.Set("Sec-Fetch-Site", initiator)
	handler.ServeHTTP(response, request)
	return response
}

func TestOnlyLocalReadsAreAnswered(t *testing.T) {
	handler := newTestHandler(t, (&Files{}).Source(), time.Now)
	for _, c := range []struct {
		method, url, initiator string
		want                   int
	}{
		{"GET", "http://127.0.0.1:8800/", "cross-site", 200},
		{"GET", "http://localhost:9000/state.json", "same-origin", 200},
		{"GET", "http://[::1]:8800/app.js", "", 200},
		{"GET", "http://rebound.example.com:8800/state.json", "", 403},
		{"GET", "http://127.0.0.1.example.com/", "", 403},
		{"GET", "http://127.0.0.1:8800/findings.json", "cross-site", 403},
		{"POST", "http://127.0.0.1:8800/state.json", "", 405},
	} {
		got := sendRequest(handler, c.method, c.url, c.initiator)
		if got.Code != c.want || got.Header().Get("Content-Security-Policy") != contentSecurityPolicy {
			t.Errorf("%+v: got %d with %v", c, got.Code, got.Header())
		}
	}
}

func TestOnlyThePrintedLinkOpensThePage(t *testing.T) {
	link, stop, err := Start(netip.MustParseAddrPort("127.0.0.1:0"), (&Files{}).Source())
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	root := link[:len("http://")+strings.Index(link[len("http://"):], "/")]
	for url, want := range map[string]int{
		link: 200, link + "state.json": 200,
		root + "/": 403, root + "/state.json": 403, root + "/guess/state.json": 403,
	} {
		response, err := http.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("%s gets status %d, want %d", url, response.StatusCode, want)
		}
	}
}

func TestTheDoctorRunsOnDemandAndRarely(t *testing.T) {
	now, runs := time.Now(), 0
	handler := newTestHandler(t, Source{Examine: func(context.Context) (doctor.Report, error) {
		runs++
		if runs > 1 {
			return doctor.Report{}, errors.New("unreachable")
		}
		return doctor.Report{NotChecked: []string{"first"}}, nil
	}}, func() time.Time { return now })
	for _, step := range []struct {
		wait time.Duration
		runs int
	}{{time.Hour, 1}, {29 * time.Second, 1}, {time.Second, 2}, {29 * time.Second, 2}} {
		now = now.Add(step.wait)
		body := sendRequest(handler, "GET", "http://localhost/findings.json", "").Body.String()
		if runs != step.runs || !strings.Contains(body, "first") || strings.Contains(body, "unreachable") != (runs > 1) {
			t.Fatalf("%+v: %d runs, and %s", step, runs, body)
		}
	}
}

func TestTheDemoIsShownLive(t *testing.T) {
	files := &Files{}
	if err := demo.Run(t.Context(), demo.Options{Once: true, Out: io.Discard, OnStatus: files.SetStatus}); err != nil {
		t.Fatal(err)
	}
	state, err := files.read(t.Context())
	if err != nil || len(state.LoadBalancers) != 2 {
		t.Fatalf("%+v, %v", state, err)
	}
	for _, b := range state.LoadBalancers {
		if b.Health != "healthy" || b.Addresses[0].Holder != "this host" ||
			b.Ingresses[0].Routes[0].Host != "www.example.com" || len(b.Backends[0].Endpoints) != 1 {
			t.Errorf("%+v", b)
		}
	}
	for _, finding := range state.Findings {
		if finding.Check != "Run" || finding.Severity == doctor.Problem {
			t.Errorf("the demo has the finding %+v", finding)
		}
	}
}
