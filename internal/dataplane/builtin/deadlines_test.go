package builtin

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing"
)

// deadline is long enough that a request which should succeed does so, even on a busy machine.
const deadline = time.Second

// eachDeadline runs a test once with a deadline for the whole request, and once with a deadline for each attempt.
func eachDeadline(t *testing.T, after time.Duration, test func(t *testing.T, limit routing.Filter)) {
	t.Parallel()
	t.Run("request", func(t *testing.T) { test(t, routing.Filter{Timeouts: &routing.Timeouts{Request: &after}}) })
	t.Run("backend", func(t *testing.T) { test(t, routing.Filter{Timeouts: &routing.Timeouts{Backend: &after}}) })
}

// slowHandler never answers /hang, sends an endless response for /drip, and answers other paths at once.
func slowHandler(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/hang":
		hang(w, r)
	case "/drip":
		for ticks := time.Tick(10 * time.Millisecond); r.Context().Err() == nil; <-ticks {
			_, _ = io.WriteString(w, ".")
			_ = http.NewResponseController(w).Flush()
		}
	}
}

func TestDeadlinesEndAnExchange(t *testing.T) {
	eachDeadline(t, deadline, func(t *testing.T, limit routing.Filter) {
		eachProtocolPair(t, []routing.Filter{limit}, []http.HandlerFunc{slowHandler}, func(t *testing.T, r *rig, url string) {
			var clients sync.WaitGroup
			for _, body := range []string{"", digits(100_000)} {
				clients.Go(func() {
					if got, err := r.try("POST", url+"hang", body); got.status != http.StatusGatewayTimeout {
						t.Errorf("with a body of %d bytes: %d, %v", len(body), got.status, err)
					}
				})
			}
			got, err := r.try("GET", url+"drip", "")
			if err == nil || got.status != http.StatusOK || strings.Contains(err.Error(), "Client.Timeout") {
				t.Errorf("an endless response: %d, %v", got.status, err)
			}
			clients.Wait()
			expectEqual(t, "the next request", fmt.Sprint(r.do("POST", url, "x").status), "200")
		})
	})
}

func TestDeadlinesSpareWebSocketsAndLaterRequests(t *testing.T) {
	eachDeadline(t, deadline, func(t *testing.T, limit routing.Filter) {
		t.Parallel()
		table := withBackend(withFilters(tableTo(echo(t, "app")), limit), "slow", endpointOf(t, hang))
		slow := routeTo("/hang", "slow")
		slow.Filters = []routing.Filter{limit}
		table.Routes["slow"] = slow
		r := newRig(t, table)
		socket, idle := r.webSocket(), r.send("")
		expectEqual(t, "at first", idle.visit("app.test"), "app")
		overrun := r.send("GET /hang HTTP/1.1\r\nHost: app.test\r\n\r\n")
		expectEqual(t, "a later request that overran", fmt.Sprint(overrun.reply().status), "504")
		expectEqual(t, "after the deadline", fmt.Sprint(idle.visit("app.test"), " ", socket.echoes()), "app true")
		if limit.Timeouts.Backend != nil {
			expectEqual(t, "on the connection that got the 504", overrun.visit("app.test"), "app")
		}
	})
}

func TestDeadlinesReplaceTheIdleTimeout(t *testing.T) {
	for _, after := range []time.Duration{0, time.Hour} {
		t.Run(after.String(), func(t *testing.T) {
			eachDeadline(t, after, func(t *testing.T, limit routing.Filter) {
				t.Parallel()
				endpoint, arrived, release := blockingEndpoint(t)
				table := withBackend(withFilters(tableTo(endpoint), limit), "slow", endpointOf(t, hang))
				table.Routes["usual"] = routeTo("/usual", "slow")
				r := newRigWith(t, table, Options{Timeouts: Timeouts{Request: timeout.Tick}})
				w := r.send(plainGet)
				<-arrived
				expectEqual(t, "a later request with the usual bound", fmt.Sprint(r.get("http://app.test/usual").status), "504")
				close(release)
				expectEqual(t, "the request", fmt.Sprint(w.reply().status), "200")
			})
		})
	}
}

func TestAStalledClientTimesOutUnderABackendDeadline(t *testing.T) {
	t.Parallel()
	table := withFilters(tableTo(echo(t, "app")), routing.Filter{Timeouts: &routing.Timeouts{Backend: new(timeout.Tick)}})
	r := newRigWith(t, table, Options{Timeouts: Timeouts{Request: timeout.Tick}})
	got, err := readReply(http.ReadResponse(r.send("POST / HTTP/1.1\r\nHost: app.test\r\nContent-Length: 2\r\n\r\nx").reader, nil))
	if got.status != http.StatusRequestTimeout {
		t.Errorf("a client whose body stopped got %d: %v", got.status, err)
	}
}

func TestDeadlinesCoverABackendsHandshake(t *testing.T) {
	eachDeadline(t, 100*time.Millisecond, func(t *testing.T, limit routing.Filter) {
		t.Parallel()
		table := editBackend(tableTo(scriptedEndpoint(t, func(w rawConn) { w.readToEnd() })), func(b *routing.Backend) {
			b.TLS = &routing.BackendTLS{}
		})
		// This route times out later than the deadline, but sooner than the proxy's default limit on a handshake.
		withHost(table, "later.test", routing.Filter{Timeouts: &routing.Timeouts{Connect: 5 * time.Second}})
		r := newRig(t, withFilters(table, limit))
		order := make(chan string, 2)
		for _, host := range []string{"app.test", "later.test"} {
			w := r.send("")
			go func() { order <- host + " " + w.visit(host) }()
		}
		expectEqual(t, "the first answer", <-order, "app.test 504")
	})
}

func TestRetriesOnOneEndpoint(t *testing.T) {
	const backoff = 50 * time.Millisecond
	var mu sync.Mutex
	arrivals := map[string][]time.Time{}
	// The path's segments say how the endpoint treats each attempt. The query tells the subtests apart.
	handler := func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		step := strings.Split(r.URL.Path, "/")[1+len(arrivals[r.RequestURI])]
		arrivals[r.RequestURI] = append(arrivals[r.RequestURI], time.Now())
		mu.Unlock()
		switch step {
		case "hang":
			hang(w, r)
		case "cut":
			panic(http.ErrAbortHandler)
		case "busy":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			echoLengthAndBody(w, r)
		}
	}
	filters := []routing.Filter{
		{Retries: &routing.Retries{
			Tries:         3,
			OnError:       true,
			OnTimeout:     true,
			OnStatus:      []int{503},
			NonIdempotent: true,
			SameEndpoint:  true,
			Backoff:       backoff,
		}},
		{Timeouts: &routing.Timeouts{Backend: new(deadline)}},
	}
	eachProtocolPair(t, filters, []http.HandlerFunc{handler}, func(t *testing.T, r *rig, url string) {
		for steps, want := range map[string]string{
			"busy/busy/ok":   "200 4 body",
			"cut/hang/ok":    "200 4 body",
			"busy/busy/busy": "503 ",
			"busy/cut/hang":  "504 504 Gateway Timeout\n",
		} {
			target := fmt.Sprintf("%s?%p", steps, r)
			got := r.do("POST", url+target, "body")
			expectEqual(t, steps, fmt.Sprint(got.status, " ", got.text), want)
			mu.Lock()
			times := arrivals["/"+target]
			mu.Unlock()
			if len(times) != 3 || times[1].Sub(times[0]) < backoff || times[2].Sub(times[1]) < backoff {
				t.Errorf("%s was tried at %v", steps, times)
			}
		}
	})
}

func TestARequestDeadlineEndsABackoff(t *testing.T) {
	filters := []routing.Filter{
		{Retries: &routing.Retries{OnStatus: []int{503}, SameEndpoint: true, Backoff: time.Hour}},
		{Timeouts: &routing.Timeouts{Request: new(100 * time.Millisecond)}},
	}
	busy := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }
	eachProtocolPair(t, filters, []http.HandlerFunc{busy}, func(t *testing.T, r *rig, url string) {
		expectEqual(t, url, fmt.Sprint(r.get(url).status), "504")
	})
}
