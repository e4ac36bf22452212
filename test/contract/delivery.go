package contract

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

func deliveryCases() []annotationCase {
	return []annotationCase{
		{features.BodyLimit, filtered(func(t *testing.T, on annotationHost) {
			on.served(t, request{method: "POST", host: on.name, target: "/app", body: "12345678"})
			on.expect(t, http.StatusRequestEntityTooLarge, request{method: "POST", host: on.name, target: "/app", body: "123456789"})
			equal(t, "the status of a chunked body", on.sendChunked(t, "123456789").status, http.StatusRequestEntityTooLarge)
		}, routing.Filter{BodyLimit: &routing.BodyLimit{Bytes: 8}}), nil},
		{features.BufferRequest, filtered(func(t *testing.T, on annotationHost) {
			equal(t, "Content-Length", on.sendChunked(t, "123").seen.Header.Get("Content-Length"), "3")
		}, routing.Filter{BufferRequest: &routing.BufferRequest{Bytes: 1024}}), nil},
		{features.Timeouts, timeouts, nil},
		{features.Retries, retries, nil},
		{features.HashTemplate, func(on annotationHost) check { return on.hashes(0) }, nil},
		{features.HashOptions, func(on annotationHost) check { return on.hashes(2) }, []features.Feature{features.HashTemplate}},
		{features.Affinity, affinity(false), nil},
		{features.AffinityOptions, affinity(true), []features.Feature{features.Affinity}},
		{features.Canary, canary, nil},
		{features.CanaryPatterns, func(on annotationHost) check {
			on.draft.Backends["patterned"] = on.echo("canary")
			on.app(routing.Filter{Canary: &routing.Canary{Backend: "patterned", Header: "X-Canary", HeaderPattern: "^y.s$", Total: 100}})
			return func(t *testing.T) {
				equal(t, "the backends", on.served(t, on.get("/app")).Backend+" "+on.served(t, on.get("/app", "X-Canary: yes")).Backend, "echo canary")
			}
		}, []features.Feature{features.Canary}},
		{features.RateLimit, filtered(func(t *testing.T, on annotationHost) {
			on.served(t, on.get("/app"))
			on.await(t, "a 503", func() bool { return on.send(t, on.get("/app")).status == http.StatusServiceUnavailable })
			on.served(t, request{host: on.name, target: "/app", from: "127.0.0.3"})
			on.countByBackend(t, 4, request{host: on.name, target: "/app", from: insider})
		}, routing.Filter{
			RateLimit: &routing.RateLimit{Zone: "contract", PerMinute: 1, Burst: 1, Concurrent: 4, Exempt: singleAddressRange(insider)},
		}), nil},
		{features.Throttle, filtered(func(t *testing.T, on annotationHost) {
			start := time.Now()
			on.served(t, request{method: "POST", host: on.name, target: "/app", body: strings.Repeat("a", 60000)})
			if took := time.Since(start); took < 200*time.Millisecond {
				t.Errorf("60 kB at 100 kB a second took only %s", took)
			}
		}, routing.Filter{Throttle: &routing.Throttle{BytesPerSecond: 100000}}), nil},
		{features.Mirror, mirror, nil},
		{features.ErrorPages, errorPages, nil},
		{features.Dialect, filtered(func(t *testing.T, on annotationHost) {
			equal(t, "the protocol", on.served(t, on.get("/app")).Proto, "HTTP/1.0")
		}, routing.Filter{Dialect: &routing.Dialect{HTTP10: true}}), nil},
		{features.Ciphers, filtered(func(t *testing.T, on annotationHost) {
			config := insecureTLSConfig(on.name)
			config.MaxVersion = tls.VersionTLS12
			state, err := on.handshake(t, config)
			must(t, err)
			if name := tls.CipherSuiteName(state.CipherSuite); !strings.Contains(name, "AES_256_GCM") {
				t.Errorf("the cipher is %s", name)
			}
		}, routing.Filter{
			Ciphers: &routing.Ciphers{Suites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384}},
		}), nil},
		{features.RouteAccessLog, filtered(func(t *testing.T, on annotationHost) {
			on.served(t, on.get("/app"))
			on.await(t, "a line in the access log", func() bool { return strings.Contains(on.accessLog.String(), on.name) })
		}, routing.Filter{AccessLog: &routing.AccessLog{On: true}}), nil},
	}
}

func (on annotationHost) sendChunked(t *testing.T, body string) response {
	t.Helper()
	conn := on.connect(t, anyone, on.plain)
	_, err := fmt.Fprintf(conn,
		"POST /app HTTP/1.1\r\nHost: %s\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", on.name, len(body), body)
	must(t, err)
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	defer answer.Body.Close()
	got := response{status: answer.StatusCode}
	if got.status == http.StatusOK {
		must(t, json.NewDecoder(answer.Body).Decode(&got.seen))
	}
	return got
}

// failingBackend starts an echo backend that passes requests for /app/fail to fail.
func (on annotationHost) failingBackend(fail http.HandlerFunc) routing.Backend {
	return on.web(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/app/fail" {
			fail(w, r)
		} else {
			echoHandler("failing")(w, r)
		}
	})
}

func unavailable(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusServiceUnavailable)
}

func timeouts(on annotationHost) check {
	on.draft.Backends[on.name] = on.failingBackend(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	on.app(routing.Filter{Timeouts: &routing.Timeouts{Connect: 5 * time.Second, Read: 200 * time.Millisecond, Send: time.Second}})
	return func(t *testing.T) { on.expect(t, http.StatusGatewayTimeout, on.get("/app/fail")) }
}

func retries(on annotationHost) check {
	on.draft.Backends[on.name] = join(on.failingBackend(unavailable), on.draft.Backends["echo"])
	on.app(routing.Filter{Retries: &routing.Retries{Tries: 2, OnError: true, OnStatus: []int{http.StatusServiceUnavailable}}})
	return func(t *testing.T) {
		equal(t, "the answers of the good endpoint", on.countByBackend(t, 8, on.get("/app/fail"))["echo"], 8)
		on.await(t, "a POST that is not repeated", func() bool {
			return on.send(t, request{method: "POST", host: on.name, target: "/app/fail"}).status == http.StatusServiceUnavailable
		})
	}
}

// spread gives the host's backend four endpoints.
func (on annotationHost) spread() {
	on.draft.Backends[on.name] = join(on.echo("a"), on.echo("b"), on.echo("c"), on.echo("d"))
}

// hashes requests by the header X-Key, and returns a check that each key stays on one endpoint or one subset.
func (on annotationHost) hashes(subset uint32) check {
	on.spread()
	on.app(routing.Filter{HashBy: &routing.HashBy{Key: template("|http_:x-key|"), Subset: subset}})
	return func(t *testing.T) {
		equal(t, "the endpoints of one key", len(on.countByBackend(t, 40, on.get("/app", "X-Key: one"))), max(int(subset), 1))
		used := map[string]bool{}
		for i := range 60 {
			used[on.served(t, on.get("/app", fmt.Sprint("X-Key: ", i))).Backend] = true
		}
		if len(used) < 3 {
			t.Errorf("60 keys reached only %v", used)
		}
	}
}

// affinity tests cookie affinity. If options is set, the cookie must also have an expiry date.
func affinity(options bool) func(annotationHost) check {
	return func(on annotationHost) check {
		on.spread()
		spec := &routing.Affinity{Cookie: "route", Path: "/app", SameSite: "Lax", MaxAge: time.Hour}
		if options {
			spec.Persistent, spec.Expires = true, time.Hour
		}
		on.app(routing.Filter{Affinity: spec})
		return func(t *testing.T) {
			first := on.expect(t, http.StatusOK, on.get("/app"))
			cookie, err := http.ParseSetCookie(first.header.Get("Set-Cookie"))
			must(t, err)
			equal(t, "the cookie's attributes", fmt.Sprint(cookie.Path, cookie.MaxAge, cookie.HttpOnly,
				cookie.Secure, cookie.Expires.IsZero()), fmt.Sprint("/app", 3600, true, false, !options))
			equal(t, "the answers of the first endpoint",
				on.countByBackend(t, 12, on.get("/app", "Cookie: a=b; route="+cookie.Value))[first.seen.Backend], 12)
			on.await(t, "a new client on another endpoint", func() bool { return on.served(t, on.get("/app")).Backend != first.seen.Backend })
		}
	}
}

func canary(on annotationHost) check {
	on.draft.Backends["canary"], on.draft.Backends["no canary"] = on.echo("canary"), routing.Backend{}
	for path, spec := range map[string]routing.Canary{
		"/app":   {Backend: "canary", Header: "X-Canary", Cookie: "side", Weight: 50, Total: 100},
		"/value": {Backend: "canary", Header: "X-Canary", HeaderValue: "`$y\"", Total: 100},
		"/empty": {Backend: "no canary", Weight: 100, Total: 100},
	} {
		on.rule(routing.PathPrefix, path, routing.Filter{Canary: &spec})
	}
	return func(t *testing.T) {
		for want, requests := range map[string][]request{
			"canary": {
				on.get("/app", "X-Canary: always", "Cookie: side=never"),
				on.get("/app", "X-Canary: other", "Cookie: a=b; side=always"), on.get("/value", "X-Canary: `$y\""),
			},
			"echo": {
				on.get("/app", "X-Canary: never", "Cookie: side=always"), on.get("/app", "Cookie: side=never"),
				on.get("/value", "X-Canary: always"), on.get("/empty"),
			},
		} {
			for _, r := range requests {
				equal(t, fmt.Sprint("the answers of ", want, " to ", r.target, r.header), on.countByBackend(t, 8, r)[want], 8)
			}
		}
		equal(t, "the backends by weight", len(on.countByBackend(t, 40, on.get("/app"))), 2)
	}
}

func mirror(on annotationHost) check {
	var copied atomic.Bool
	on.draft.Backends["mirror"] = on.web(func(_ http.ResponseWriter, r *http.Request) { copied.Store(r.RequestURI == "/copy/app") })
	on.app(routing.Filter{Mirror: &routing.Mirror{Backend: "mirror", Host: template("mirror.test"), Target: template("/copy|request_uri|")}})
	return func(t *testing.T) {
		on.served(t, on.get("/app"))
		on.await(t, "the copy", copied.Load)
	}
}

func errorPages(on annotationHost) check {
	on.draft.Backends[on.name] = on.failingBackend(unavailable)
	on.draft.Backends["pages"] = on.web(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "page "+r.Header.Get("X-Code"))
	})
	on.app(routing.Filter{ErrorPages: &routing.ErrorPages{Statuses: []int{http.StatusServiceUnavailable}, Backend: "pages"}})
	return func(t *testing.T) { equal(t, "the body", on.send(t, on.get("/app/fail")).body, "page 503") }
}
