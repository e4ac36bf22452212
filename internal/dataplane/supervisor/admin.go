package supervisor

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/admin"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// AdminHandler answers probes, Prometheus and the node's speaker, as the builtin proxy's handler does. The liveness
// stream ends when the engine exits or hangs, so the node gives up the address.
func (s *Supervisor) AdminHandler() http.Handler {
	return admin.Handler(admin.Proxy{
		Stopping: s.stopping.Done(),
		Ready:    s.isServing,
		Hung:     s.isHung,
		Metrics:  http.HandlerFunc(s.serveMetrics),
	})
}

// isServing reports whether the proxy is ready for clients. After a hang it is false for handoverPause.
func (s *Supervisor) isServing() bool {
	hungAt := s.hungAt.Load()
	if hungAt != nil && time.Since(*hungAt) < s.handoverPause {
		return false
	}
	return s.ready.Load() && s.running.Load() != nil && !s.isHung()
}

// isHung reports whether the current engine has hung. A hung engine is killed at once, so the result stays true only if
// the kill has no effect. The kubelet then restarts the container.
func (s *Supervisor) isHung() bool {
	current := s.running.Load()
	return current != nil && current.hung.Load()
}

func (s *Supervisor) serveMetrics(w http.ResponseWriter, r *http.Request) {
	var engineMetrics bytes.Buffer
	up := 1
	if current := s.running.Load(); current == nil || current.Metrics(r.Context(), &engineMetrics) != nil {
		up = 0
		engineMetrics.Reset()
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	fmt.Fprintf(w, "# HELP berth_engine_up Whether nginx or Traefik answers.\n# TYPE berth_engine_up gauge\nberth_engine_up %d\n", up)
	fmt.Fprintf(w, "# HELP berth_engine_restarts_total Starts of nginx or Traefik after it had exited.\n"+
		"# TYPE berth_engine_restarts_total counter\nberth_engine_restarts_total %d\n", s.restarts.Load())
	_, _ = engineMetrics.WriteTo(w)
}

// Traffic returns what the engine has counted since the last call. Only one goroutine may call it.
func (s *Supervisor) Traffic(context.Context) trafficapi.Report { return s.recorder.takeReport() }
