// Package admin serves a proxy's admin port: health checks, the liveness stream and metrics. The builtin proxy and the
// supervisor of nginx and Traefik both use it.
//
// The liveness stream is a response that never ends. The speaker on the proxy's node reads it, and gives up the address
// when the stream ends or stalls.
package admin

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

const livenessInterval = time.Second

// Proxy is the state of a proxy that the admin port reports.
type Proxy struct {
	// Stopping is closed when the proxy begins to shut down.
	Stopping <-chan struct{}
	// Ready reports whether the proxy has applied a table whose listeners all opened, and can serve it.
	Ready func() bool
	// Hung reports whether the proxy should be restarted. It may be nil.
	Hung    func() bool
	Metrics http.Handler
}

// Handler answers probes, Prometheus and the node's speaker. It must not be served on a listener of the table.
//
//   - /healthz is 200 while the proxy is alive.
//   - /readyz is 200 while it is ready and not stopping, else 503.
//   - /pulse is the liveness stream. A ready proxy sends a reachapi.Status at once and then every second,
//     so the reader notices both an exit and a hang. Otherwise the status is 503.
//   - /metrics is in Prometheus's format.
func Handler(p Proxy) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", p.health)
	mux.HandleFunc("GET /readyz", p.whenReady(ok))
	mux.HandleFunc("GET /pulse", p.whenReady(p.streamLiveness))
	mux.Handle("GET /metrics", p.Metrics)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Berth never dials an endpoint on the admin port, but a Service can map another port to it. So refuse any
		// request that came through a proxy.
		if r.Header.Get("X-Forwarded-For") != "" || r.Header.Get("X-Forwarded-Proto") != "" {
			http.Error(w, "the admin port is not served through a proxy", http.StatusForbidden)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// reachKey is the context key under which WithReach passes its function to the liveness stream.
type reachKey struct{}

// WithReach makes a Handler's liveness stream report how many of its endpoints the proxy reaches. Without WithReach,
// the stream reports that as unknown.
func WithReach(handler http.Handler, current func() reachapi.Status) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), reachKey{}, current)))
	})
}

func reachOf(r *http.Request) reachapi.Status {
	current, known := r.Context().Value(reachKey{}).(func() reachapi.Status)
	if !known {
		return reachapi.Status{}
	}
	return current()
}

func ok(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }

func (p Proxy) health(w http.ResponseWriter, r *http.Request) {
	if p.Hung != nil && p.Hung() {
		http.Error(w, "the engine does not answer", http.StatusServiceUnavailable)
		return
	}
	ok(w, r)
}

func (p Proxy) whenReady(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-p.Stopping:
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
			return
		default:
		}
		if !p.Ready() {
			http.Error(w, "the proxy has no route table yet, or cannot open all of its listeners", http.StatusServiceUnavailable)
			return
		}
		next(w, r)
	}
}

// streamLiveness writes one line each second, until the proxy stops being ready or the reader disconnects.
func (p Proxy) streamLiveness(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Time{}) // The admin server's own timeout must not end the stream.
	ticker := time.NewTicker(livenessInterval)
	defer ticker.Stop()
	for p.Ready() {
		if json.NewEncoder(w).Encode(reachOf(r)) != nil || control.Flush() != nil {
			return
		}
		select {
		case <-ticker.C:
		case <-r.Context().Done():
			return
		case <-p.Stopping:
			return
		}
	}
}
