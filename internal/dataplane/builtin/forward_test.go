package builtin

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
)

func TestRequestTargets(t *testing.T) {
	table := tableTo(echo(t, "app"))
	table.Routes["admin"] = routeTo("/admin", "admin")
	table.Backends["admin"] = routing.Backend{Endpoints: []routing.Endpoint{echo(t, "admin")}}
	r := newRig(t, table)
	for target, want := range map[string]string{
		"/a%2Fb%2f?x=1;y=%zz&&b": "app /a%2Fb%2f?x=1;y=%zz&&b",
		"/a%2Fb|é#":              "app /a%2Fb%7C%C3%A9%23",
		"/a?":                    "app /a?",
		"//a//b":                 "app //a//b",
		"/x/../admin/./y":        "admin /admin/y",
		"/admin/%2e%2E/x":        "app /x",
		"/%61dmin":               "admin /%61dmin",
		"/admin%2Fx":             "app /admin%2Fx",
		"http://app.test":        "app /",
	} {
		got := r.send("GET " + target + " HTTP/1.1\r\nHost: app.test\r\n\r\n").reply().echoed
		if got.Name+" "+got.Target != want {
			t.Errorf("%s went to %s %s, want %s", target, got.Name, got.Target, want)
		}
	}
}

func TestBadRequests(t *testing.T) {
	r := newRig(t, tableTo(echo(t, "app")))
	for request, want := range map[string]int{
		"CONNECT app.test:80 HTTP/1.1\r\nHost: app.test\r\n\r\n":                             400,
		"GET * HTTP/1.1\r\nHost: app.test\r\n\r\n":                                           400,
		"GET http:x HTTP/1.1\r\nHost: app.test\r\n\r\n":                                      400,
		"POST / HTTP/1.1\r\nHost: app.test\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n":      400,
		"GET / HTTP/1.1\r\nHost: app.test\r\nX: " + strings.Repeat("x", 40<<10) + "\r\n\r\n": 431,
	} {
		if got := r.send(request).reply().status; got != want {
			t.Errorf("%.60q got %d, want %d", request, got, want)
		}
	}
	if got := r.get("https://app.test/?a b"); got.status != http.StatusBadRequest || got.header.Get("Server") != serverHeader {
		t.Errorf("a space in an HTTP/2 query got %d from %q", got.status, got.header.Get("Server"))
	}
}

func TestRequestHeaders(t *testing.T) {
	r := newRig(t, tableTo(echo(t, "app")))
	got := r.send(strings.ReplaceAll(`GET / HTTP/1.1
Host: App.Test:8080
Forwarded: for=192.0.2.1
X-Forwarded-For: 192.0.2.1
X_Forwarded_For: 192.0.2.1
X-Real-IP: 192.0.2.1
X-Forwarded-Proto: https
X-Forwarded-Ssl: on
Proxy: x
Connection: Upgrade, X-Real-IP, X-Hop
Upgrade: h2c
X-Hop: 1
X-Kept: 1

`, "\n", "\r\n")).reply().echoed
	want := http.Header{
		"X-Forwarded-For": {"127.0.0.1"}, "X-Real-Ip": {"127.0.0.1"}, "X-Forwarded-Host": {"App.Test:8080"},
		"X-Forwarded-Port": {"80"}, "X-Forwarded-Proto": {"http"}, "X-Kept": {"1"},
	}
	if diff := cmp.Diff(want, got.Header); diff != "" || got.Host != "App.Test:8080" {
		t.Errorf("host %q, headers -want +got:\n%s", got.Host, diff)
	}
	secure := r.get("https://app.test/")
	if h := secure.echoed.Header; secure.major != 2 || h.Get("X-Forwarded-Proto") != "https" || h.Get("X-Forwarded-Port") != "443" {
		t.Errorf("over TLS: HTTP/%d with %v", secure.major, h)
	}
}

func TestResponseIsNotAltered(t *testing.T) {
	r := newRig(t, tableTo(endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil
		w.Header().Set("Server", "theirs")
		if r.URL.Path == "/gzip" {
			w.Header().Set("Content-Encoding", "gzip")
		}
		_, _ = io.WriteString(w, "<html>")
	})))
	for _, url := range []string{"http://app.test/", "https://app.test/", "http://app.test/gzip"} {
		if got := r.get(url); got.text != "<html>" || got.header.Get("Server") != "theirs" || got.header["Content-Type"] != nil {
			t.Errorf("%s: got %q with %v", url, got.text, got.header)
		}
	}
}

func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	r := newRig(t, tableTo(endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		_ = control.Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			_, _ = io.WriteString(w, lines.Text()+"\n")
		}
	})))
	for _, url := range bothURLs() {
		upload, writer := io.Pipe()
		go func() { _, _ = io.WriteString(writer, "first\n") }()
		response, err := r.client.Post(url, "text/plain", upload)
		if err != nil {
			t.Fatal(err)
		}
		download := bufio.NewReader(response.Body)
		first := must(download.ReadString('\n'))
		must(io.WriteString(writer, "second\n"))
		_ = writer.Close()
		if got := first + string(must(io.ReadAll(download))); got != "first\nsecond\n" {
			t.Errorf("%s: got %q", url, got)
		}
		_ = response.Body.Close()
	}
}

func TestUploadsKeepTheirConnection(t *testing.T) {
	r := newRig(t, tableTo(echo(t, "app")))
	w := r.send("POST / HTTP/1.1\r\nHost: app.test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
	if got := w.reply(); got.status != http.StatusContinue {
		t.Fatalf("got %d, want 100", got.status)
	}
	must(io.WriteString(w, "hi"))
	got := w.reply()
	for got.status == http.StatusContinue {
		got = w.reply()
	}
	for range 50 {
		if got.echoed.Body != "hi" {
			t.Fatalf("got %d %s", got.status, got.text)
		}
		must(io.WriteString(w, "POST / HTTP/1.1\r\nHost: app.test\r\nContent-Length: 2\r\n\r\nhi"))
		got = w.reply()
	}
}

func TestTruncatedResponseIsNotPassedOffAsWhole(t *testing.T) {
	r := newRig(t, tableTo(endpointOf(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "half")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})))
	for _, url := range bothURLs() {
		if got, err := r.try(http.MethodGet, url, ""); err == nil {
			t.Errorf("%s: got %d %q and no error", url, got.status, got.text)
		}
	}
}

func TestTheProxysOwnResponses(t *testing.T) {
	table := tableTo()
	table.Routes["faulty"] = routing.Route{
		Host:   "faulty.test",
		Path:   routing.PathMatch{Type: routing.PathFallback},
		Source: objectref.Ref{Kind: objectref.Ingress, Namespace: "a", Name: "b"},
	}
	r := newRig(t, table)
	for url, want := range map[string]string{
		"http://other.test/":            "404 Not Found\n",
		"http://app.test/?token=secret": "503 Service Unavailable\n",
		"http://faulty.test/":           "503 Service Unavailable\n",
	} {
		if got := r.get(url); got.text != want || got.header.Get("Server") != serverHeader {
			t.Errorf("%s: got %q with %v", url, got.text, got.header)
		}
	}
	logs := r.logs.String()
	if !strings.Contains(logs, "backend app has no ready endpoints") || !strings.Contains(logs, "Ingress a/b") ||
		strings.Contains(logs, "secret") {
		t.Errorf("logged:\n%s", logs)
	}
}
