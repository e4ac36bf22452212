package supervisor

import (
	"bytes"
	"fmt"
	"net/http"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/admin"
)

// AdminHandler answers probes, Prometheus and the node's speaker, as the builtin proxy's does.
// The pulse ends when the program exits or hangs, so its node gives the address up.
func (s *Supervisor) AdminHandler() http.Handler {
	return admin.Handler(admin.Proxy{
		Stopping: s.stopping.Done(),
		Ready:    s.serving,
		Hung:     s.hung,
		Metrics:  http.HandlerFunc(s.serveMetrics),
	})
}

func (s *Supervisor) serving() bool {
	hungAt := s.hungAt.Load()
	if hungAt != nil && time.Since(*hungAt) < s.handoverPause {
		return false
	}
	return s.ready.Load() && s.running.Load() != nil && !s.hung()
}

// hung stays true only if the program cannot be killed. The kubelet then restarts the container.
func (s *Supervisor) hung() bool {
	current := s.running.Load()
	return current != nil && current.hung.Load()
}

func (s *Supervisor) serveMetrics(w http.ResponseWriter, r *http.Request) {
	var own bytes.Buffer
	up := 1
	if current := s.running.Load(); current == nil || current.Metrics(r.Context(), &own) != nil {
		up = 0
		own.Reset()
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	fmt.Fprintf(w, "# HELP berth_engine_up Whether nginx or Traefik answers.\n# TYPE berth_engine_up gauge\nberth_engine_up %d\n", up)
	fmt.Fprintf(w, "# HELP berth_engine_restarts_total Starts of nginx or Traefik after it had exited.\n# TYPE berth_engine_restarts_total counter\nberth_engine_restarts_total %d\n", s.restarts.Load())
	_, _ = own.WriteTo(w)
}
