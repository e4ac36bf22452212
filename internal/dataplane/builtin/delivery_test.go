package builtin

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

func withFilters(table *routing.Table, filters ...routing.Filter) *routing.Table {
	return editRoute(table, func(r *routing.Route) { r.Filters = filters })
}

func withBackend(table *routing.Table, name string, endpoints ...routing.Endpoint) *routing.Table {
	table.Backends[name] = routing.Backend{Endpoints: endpoints}
	return table
}

// doWithHeaders sends a request. headers alternates names and values.
func (r *rig) doWithHeaders(method, url string, body io.Reader, headers ...string) reply {
	r.t.Helper()
	request := must(http.NewRequest(method, url, body))
	for pair := range slices.Chunk(headers, 2) {
		request.Header[pair[0]] = append(request.Header[pair[0]], pair[1])
	}
	got, err := readReply(r.client.Do(request))
	if err != nil {
		r.t.Fatal(err)
	}
	return got
}

// unsized hides a body's length, so that the client sends it with none.
func unsized(text string) io.Reader { return struct{ io.Reader }{strings.NewReader(text)} }

// eachProtocolPair runs a test in parallel for HTTP/1 and HTTP/2, on both the client's and the backend's side.
// Each handler becomes one endpoint.
func eachProtocolPair(t *testing.T, filters []routing.Filter, handlers []http.HandlerFunc, test func(t *testing.T, r *rig, url string)) {
	t.Parallel()
	for _, back := range []string{"http1", "h2c"} {
		for _, url := range bothURLs() {
			t.Run(url[:5]+" to "+back, func(t *testing.T) {
				t.Parallel()
				table := tableServing(t, back, handlers[0])
				for _, handler := range handlers[1:] {
					more := tableServing(t, back, handler).Backends["app"].Endpoints
					editBackend(table, func(b *routing.Backend) { b.Endpoints = append(b.Endpoints, more...) })
				}
				test(t, newRig(t, withFilters(table, filters...)), url)
			})
		}
	}
}

func echoLengthAndBody(w http.ResponseWriter, r *http.Request) {
	if body, err := io.ReadAll(r.Body); err == nil {
		fmt.Fprintf(w, "%d %s", r.ContentLength, body)
	}
}

func hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

// digits returns text of the given size that does not repeat, so that reordered pieces are noticed.
func digits(size int) string {
	var text strings.Builder
	for i := 0; text.Len() < size; i++ {
		fmt.Fprint(&text, i)
	}
	return text.String()[:size]
}

func TestBodyLimit(t *testing.T) {
	filters := []routing.Filter{{BodyLimit: &routing.BodyLimit{Bytes: 20000}}}
	eachProtocolPair(t, filters, []http.HandlerFunc{echoLengthAndBody}, func(t *testing.T, r *rig, url string) {
		for size, want := range map[int]int{20000: 200, 20001: 413} {
			for _, body := range []io.Reader{strings.NewReader(digits(size)), unsized(digits(size))} {
				if got := r.doWithHeaders("POST", url, body); got.status != want {
					t.Errorf("%d bytes as %T got %d", size, body, got.status)
				}
			}
		}
	})
}

func TestBufferRequest(t *testing.T) {
	filters := []routing.Filter{{BufferRequest: &routing.BufferRequest{Bytes: 100000}}}
	eachProtocolPair(t, filters, []http.HandlerFunc{echoLengthAndBody}, func(t *testing.T, r *rig, url string) {
		for size, length := range map[int]int{10: 10, 100000: 100000, 100001: -1, 300000: -1} {
			got := r.doWithHeaders("POST", url, unsized(digits(size)), "Expect", "100-continue")
			if got.text != fmt.Sprint(length, " ", digits(size)) {
				t.Errorf("%d bytes arrived as %.30q", size, got.text)
			}
		}
	})
}

func TestThrottle(t *testing.T) {
	serve := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, digits(55000)) }
	filters := []routing.Filter{{Throttle: &routing.Throttle{BytesPerSecond: 10000, After: 50000}}}
	eachProtocolPair(t, filters, []http.HandlerFunc{serve}, func(t *testing.T, r *rig, url string) {
		began := time.Now()
		if got := r.get(url); got.text != digits(55000) || time.Since(began) < 300*time.Millisecond {
			t.Errorf("%d bytes came in %v", len(got.text), time.Since(began))
		}
	})
}

func TestReadTimeout(t *testing.T) {
	serve := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/begun" {
			_, _ = io.WriteString(w, "begun")
			_ = http.NewResponseController(w).Flush()
		}
		hang(w, r)
	}
	filters := []routing.Filter{{Timeouts: &routing.Timeouts{Read: 250 * time.Millisecond}}}
	eachProtocolPair(t, filters, []http.HandlerFunc{serve}, func(t *testing.T, r *rig, url string) {
		if got := r.get(url); got.status != 504 {
			t.Errorf("a silent backend gave %d", got.status)
		}
		if got, err := r.try("GET", url+"begun", ""); err == nil || got.text != "begun" || strings.Contains(err.Error(), "Client.Timeout") {
			t.Errorf("a response that stopped gave %q, %v", got.text, err)
		}
	})
}

func TestSendTimeout(t *testing.T) {
	t.Parallel()
	notReading := scriptedEndpoint(t, func(rawConn) { <-t.Context().Done() })
	r := newRig(t, withFilters(tableTo(notReading), routing.Filter{
		Timeouts: &routing.Timeouts{Send: 250 * time.Millisecond, Read: time.Hour},
	}))
	w := r.send("POST / HTTP/1.1\r\nHost: app.test\r\nContent-Length: 67108864\r\n\r\n")
	go func() {
		for range 1024 {
			if _, err := w.Write(make([]byte, 64<<10)); err != nil {
				return
			}
		}
	}()
	if got := w.reply(); got.status != 504 {
		t.Errorf("got %d", got.status)
	}
}

func TestRetriesOnTimeout(t *testing.T) {
	filters := []routing.Filter{{Timeouts: &routing.Timeouts{Read: time.Second}}, {Retries: &routing.Retries{Tries: 2, OnTimeout: true}}}
	eachProtocolPair(t, filters, []http.HandlerFunc{hang, echoLengthAndBody}, func(t *testing.T, r *rig, url string) {
		if got := r.do("PUT", url, "body"); got.text != "4 body" || r.backends.Retries() != 1 {
			t.Errorf("got %d %q after %d retries", got.status, got.text, r.backends.Retries())
		}
	})
}

func TestRetriesOnStatus(t *testing.T) {
	busy := func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.Method != http.MethodGet { // Failing the proxy's probe would eject the endpoint.
			http.Error(w, "busy", http.StatusServiceUnavailable)
		}
	}
	filters := []routing.Filter{{Retries: &routing.Retries{OnStatus: []int{503}}}, {BufferRequest: &routing.BufferRequest{Bytes: 1 << 20}}}
	eachProtocolPair(t, filters, []http.HandlerFunc{busy, echoLengthAndBody}, func(t *testing.T, r *rig, url string) {
		for _, size := range []int{0, 10, 90000} {
			if got := r.do("PUT", url, digits(size)); got.text != fmt.Sprint(size, " ", digits(size)) {
				t.Errorf("a PUT of %d got %d %.20q", size, got.status, got.text)
			}
		}
		retries := r.backends.Retries()
		eventually(t, "a POST met the busy endpoint", func() bool { return r.do("POST", url, "once").text == "busy\n" })
		if r.backends.Retries() != retries {
			t.Error("a POST was repeated")
		}
	})
}

func TestRetriesAreCounted(t *testing.T) {
	for _, test := range []struct {
		retries routing.Retries
		method  string
		want    int32
	}{
		{routing.Retries{Tries: 3, OnError: true}, "GET", 3},
		{routing.Retries{OnError: true}, "DELETE", 4},
		{routing.Retries{OnError: true}, "POST", 1},
		{routing.Retries{OnError: true, NonIdempotent: true}, "POST", 4},
		{routing.Retries{OnError: true, Within: time.Nanosecond}, "GET", 1},
		{routing.Retries{OnTimeout: true}, "GET", 1},
	} {
		var tries atomic.Int32
		table := tableTo()
		for range 4 {
			broken := scriptedEndpoint(t, func(w rawConn) {
				if w.readRequest() {
					tries.Add(1)
					w.writeText("nonsense\r\n\r\n")
				}
			})
			editBackend(table, func(b *routing.Backend) { b.Endpoints = append(b.Endpoints, broken) })
		}
		got := newRig(t, withFilters(table, routing.Filter{Retries: &test.retries})).do(test.method, "http://app.test/", "")
		if got.status != 502 || tries.Load() != test.want {
			t.Errorf("%+v: %d after %d tries", test, got.status, tries.Load())
		}
	}
}

func echoEndpoints(t *testing.T, count int) (endpoints []routing.Endpoint) {
	for i := range count {
		endpoints = append(endpoints, echo(t, fmt.Sprint(i)))
	}
	return endpoints
}

func cookieOf(got reply) string {
	cookie, _, _ := strings.Cut(got.header.Get("Set-Cookie"), ";")
	return cookie
}

func TestAffinity(t *testing.T) {
	endpoints := echoEndpoints(t, 6)
	for _, persistent := range []bool{false, true} {
		affinity := routing.Filter{
			Affinity: &routing.Affinity{Cookie: "route", Path: "/app", MaxAge: time.Hour, SameSite: "Lax", Persistent: persistent},
		}
		first, other := newRig(t, withFilters(tableTo(endpoints[:2]...), affinity)), newRig(t, withFilters(tableTo(endpoints[:2]...), affinity))
		grown, moved := newRig(t, withFilters(tableTo(endpoints...), affinity)), 0
		for range 30 {
			got := first.get("https://app.test/")
			if set := got.header.Get("Set-Cookie"); !strings.HasSuffix(set, "; Max-Age=3600; Path=/app; Secure; HttpOnly; SameSite=Lax") {
				t.Fatalf("the cookie is %q", set)
			}
			again := other.doWithHeaders("GET", "http://app.test/", nil, "Cookie", cookieOf(got))
			if again.echoed.Name != got.echoed.Name || cookieOf(again) != "" {
				t.Fatalf("another proxy took %s for %s, and set %q", again.echoed.Name, got.echoed.Name, cookieOf(again))
			}
			if grown.doWithHeaders("GET", "http://app.test/", nil, "Cookie", cookieOf(got)).echoed.Name != got.echoed.Name {
				moved++
			}
		}
		if (moved == 0) != persistent {
			t.Errorf("persistent %v: %d of 30 moved to new endpoints", persistent, moved)
		}
	}
}

func TestAffinityAfterAFailure(t *testing.T) {
	for _, a := range []routing.Affinity{{}, {Persistent: true}, {ChangeOnFailure: true}, {ChangeOnFailure: true, Persistent: true}} {
		a.Cookie = "route"
		var failing atomic.Value
		failing.Store("")
		named := func(name string) routing.Endpoint {
			return endpointOf(t, func(w http.ResponseWriter, _ *http.Request) {
				if failing.Load() == name {
					panic(http.ErrAbortHandler)
				}
				_, _ = io.WriteString(w, name)
			})
		}
		r := newRig(t, withFilters(tableTo(named("a"), named("b")), routing.Filter{Affinity: &a}))
		home := r.get("http://app.test/")
		failing.Store(home.text)
		away, cookie := r.doWithHeaders("GET", "http://app.test/", nil, "Cookie", cookieOf(home)), cookieOf(home)
		failing.Store("")
		if cookieOf(away) != "" {
			cookie = cookieOf(away)
		}
		after := r.doWithHeaders("GET", "http://app.test/", nil, "Cookie", cookie)
		if away.status != 200 || (after.text == away.text) != a.ChangeOnFailure {
			t.Errorf("%+v: went from %s to %s to %s", a, home.text, away.text, after.text)
		}
	}
}

func TestHashBy(t *testing.T) {
	endpoints := echoEndpoints(t, 5)
	for subset, want := range map[uint32]int{0: 1, 2: 2} {
		key := routing.Template{{Variable: routing.VarArgument, Name: "user"}}
		r := newRig(t, withFilters(tableTo(endpoints...), routing.Filter{HashBy: &routing.HashBy{Key: key, Subset: subset}}))
		oneKey, manyKeys := map[string]bool{}, map[string]bool{}
		for i := range 50 {
			oneKey[r.get(fmt.Sprint("http://app.test/?user=a&i=", i)).echoed.Name] = true
			manyKeys[r.get(fmt.Sprint("http://app.test/?user=", i)).echoed.Name] = true
		}
		if len(oneKey) != want || len(manyKeys) < 3 {
			t.Errorf("subset %d: one key reached %v, and many %v", subset, oneKey, manyKeys)
		}
	}
}

func TestCanary(t *testing.T) {
	stable, fresh := echo(t, "stable"), echo(t, "canary")
	for _, test := range []struct {
		canary  routing.Canary
		headers []string
		want    string
	}{
		{routing.Canary{}, nil, "stable"},
		{routing.Canary{Weight: 100}, nil, "canary"},
		{routing.Canary{Header: "C", Cookie: "c"}, []string{"C", "always", "Cookie", "c=never"}, "canary"},
		{routing.Canary{Header: "C", Weight: 100}, []string{"C", "never"}, "stable"},
		{routing.Canary{Header: "C", Cookie: "c"}, []string{"C", "maybe", "Cookie", "c=always"}, "canary"},
		{routing.Canary{Header: "C", HeaderValue: "v2"}, []string{"C", "always"}, "stable"},
		{routing.Canary{Header: "C", HeaderValue: "v2"}, []string{"C", "v2"}, "canary"},
		{routing.Canary{Header: "C", HeaderPattern: "^v[23]"}, []string{"C", "v3.1"}, "canary"},
		{routing.Canary{Weight: 100, Backend: "empty"}, nil, "stable"},
	} {
		test.canary.Total = 100
		if test.canary.Backend == "" {
			test.canary.Backend = "new"
		}
		r := newRig(t, withFilters(withBackend(withBackend(tableTo(stable), "new", fresh), "empty"), routing.Filter{Canary: &test.canary}))
		if got := r.doWithHeaders("GET", "http://app.test/", nil, test.headers...); got.echoed.Name != test.want {
			t.Errorf("%+v reached %q", test, got.echoed.Name)
		}
	}
	r := newRig(t, withFilters(withBackend(tableTo(stable), "new", fresh), routing.Filter{Affinity: &routing.Affinity{Cookie: "route"}},
		routing.Filter{Canary: &routing.Canary{Backend: "new", Weight: 50, Total: 100, Sticky: true}}))
	sides := map[string]bool{}
	for range 40 {
		got := r.get("http://app.test/")
		sides[got.echoed.Name] = true
		if r.doWithHeaders("GET", "http://app.test/", nil, "Cookie", cookieOf(got)).echoed.Name != got.echoed.Name {
			t.Fatal("a client with a cookie changed sides")
		}
	}
	if len(sides) != 2 {
		t.Errorf("half and half reached %v", sides)
	}
}

func TestMirrorThatNeverAnswers(t *testing.T) {
	copies := make(chan string, 2*maxCopiesInFlight)
	shadow := endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		copies <- fmt.Sprint(r.Method, " ", r.Host, r.RequestURI, " ", string(body))
		hang(w, r)
	})
	r := newRig(t, withFilters(withBackend(tableTo(echo(t, "app")), "shadow", shadow), routing.Filter{Mirror: &routing.Mirror{
		Backend: "shadow",
		Host:    routing.Literal("shadow.test"),
		Target:  routing.Template{{Text: "/copy"}, {Variable: routing.VarURI}},
		Body:    true,
	}}))
	for _, url := range bothURLs() {
		for _, text := range []string{"", "small", digits(90000)} {
			for _, body := range []io.Reader{strings.NewReader(text), unsized(text)} {
				if got := r.doWithHeaders("POST", url+"a?b", body); got.echoed.Body != text {
					t.Fatalf("the backend got %.20q", got.echoed.Body)
				}
				eventually(t, "the copy arrives", func() bool { return len(copies) > 0 })
				if got := <-copies; got != "POST shadow.test/copy/a?b "+text {
					t.Errorf("the copy is %.60q", got)
				}
			}
		}
	}
	for range maxCopiesInFlight + 5 {
		if got := r.get("http://app.test/"); got.status != 200 {
			t.Fatalf("got %d", got.status)
		}
	}
	if count := r.table.Load().Routes.Get("all").delivery.mirrors[0].inFlight.Load(); count != maxCopiesInFlight {
		t.Errorf("%d copies are under way", count)
	}
}

func TestErrorPages(t *testing.T) {
	t.Parallel()
	app := endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/slow":
			hang(w, r)
		case "/gone":
			http.Error(w, "from the app", http.StatusGone)
		default:
			http.Error(w, "from the app", http.StatusNotFound)
		}
	})
	pages := endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusTeapot)
		fmt.Fprintln(w, r.Method, r.RequestURI, r.Header["X-Code"], r.Header["X-Format"], r.Header["X-Original-Uri"],
			r.Header["X-Namespace"], len(r.Header.Get("X-Request-ID")))
	})
	for _, test := range []struct {
		backend, path string
		ownOnly       bool
		want          string
	}{
		{"pages", "x?y", false, "418 GET / [404] [text/html] [/x?y] [shop] 32\n"},
		{"pages", "slow", true, "418 GET / [504] [text/html] [/slow] [shop] 32\n"},
		{"pages", "x", true, "404 from the app\n"},
		{"pages", "gone", false, "410 from the app\n"},
		{"", "x", false, "404 404 Not Found\n"},
		{"empty", "x", false, "404 404 Not Found\n"},
	} {
		table := withFilters(withBackend(withBackend(tableTo(app), "pages", pages), "empty"), routing.Filter{ErrorPages: &routing.ErrorPages{
			Statuses: []int{404, 504}, Backend: test.backend, OwnOnly: test.ownOnly, Headers: []routing.Header{{Name: "X-Namespace", Value: "shop"}},
		}})
		r := newRig(t, editRoute(table, func(r *routing.Route) { r.IdleTimeout = time.Second }))
		for _, url := range bothURLs() {
			got := r.doWithHeaders("POST", url+test.path, strings.NewReader("body"), "Accept", "text/html", "X-Code", "200")
			if text := fmt.Sprint(got.status, " ", got.text); text != test.want {
				t.Errorf("%s %+v got %q", url, test, text)
			}
		}
	}
}

func TestDialect(t *testing.T) {
	old := scriptedEndpoint(t, func(w rawConn) {
		if r, err := http.ReadRequest(w.reader); err == nil {
			body, _ := io.ReadAll(r.Body)
			w.writeText(fmt.Sprintln("HTTP/1.0 200 OK\r\n\r\n"+r.Proto, r.Header.Get("Connection"), r.ContentLength, string(body)))
		}
	})
	for dialect, want := range map[routing.Dialect]string{
		{HTTP10: true}:                           "HTTP/1.0 close 4 body\n",
		{HTTP10: true, Connection: "keep-alive"}: "HTTP/1.0 keep-alive 4 body\n",
		{Connection: "close"}:                    "HTTP/1.1 close -1 body\n",
	} {
		r := newRig(t, withFilters(tableTo(old), routing.Filter{Dialect: &dialect}))
		for _, url := range bothURLs() {
			if got := r.doWithHeaders("POST", url, unsized("body")); got.text != want {
				t.Errorf("%+v sent %q", dialect, got.text)
			}
		}
	}
}

func TestAccessLogOfARoute(t *testing.T) {
	for _, on := range []bool{false, true} {
		table := withRoute(tableTo(echo(t, "app")), "/own", routing.Filter{AccessLog: &routing.AccessLog{On: on}})
		table.AccessLog = !on
		r := newRig(t, table)
		r.get("http://app.test/own")
		r.get("http://app.test/other")
		_ = r.Shutdown(t.Context())
		if lines := r.access.String(); strings.Contains(lines, `"path":"/own"`) != on || strings.Contains(lines, `"path":"/other"`) == on {
			t.Errorf("with %v the log is %s", on, lines)
		}
	}
}

func TestCommonDeliveryFiltersAllocateNothing(t *testing.T) {
	app := scriptedEndpoint(t, func(w rawConn) {
		for line, err := w.reader.ReadSlice('\n'); err == nil; line, err = w.reader.ReadSlice('\n') {
			if len(line) == len("\r\n") {
				w.writeText(plainOK)
			}
		}
	})
	// Take the lowest of many runs, because the race detector empties pools at random.
	allocations := func(filters ...routing.Filter) float64 {
		w, least := newRig(t, withFilters(tableTo(app), filters...)).send(""), math.Inf(1)
		for range 100 {
			least = min(least, testing.AllocsPerRun(1, func() {
				w.writeText(plainGet)
				w.reply()
			}))
		}
		return least
	}
	plain := allocations()
	usual := allocations(routing.Filter{BodyLimit: &routing.BodyLimit{Bytes: 1 << 20}},
		routing.Filter{Retries: &routing.Retries{Tries: 3, OnError: true}},
		routing.Filter{Timeouts: &routing.Timeouts{Connect: 5 * time.Second, Read: time.Minute, Send: time.Minute}})
	if usual > plain {
		t.Errorf("a request made %v allocations with them, and %v without", usual, plain)
	}
}
