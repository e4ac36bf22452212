package builtin

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/berth-lb/berth/internal/dataplane/admin"
)

// AdminHandler answers probes, Prometheus and the node's speaker. It must not be served on a listener of the table.
func (p *Proxy) AdminHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// A compressor would take a megabyte.
	runtime := promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true, ErrorHandling: promhttp.ContinueOnError})
	// Each scrape holds on to a table.
	scrapes := make(chan struct{}, 2)
	return admin.Handler(admin.Proxy{
		Stopping: p.stopping, Ready: p.ready.Load,
		Metrics: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			select {
			case scrapes <- struct{}{}:
				defer func() { <-scrapes }()
			default:
				http.Error(w, "two scrapes are under way; try again later", http.StatusServiceUnavailable)
				return
			}
			r = r.Clone(r.Context())
			r.Header.Del("Accept") // The rest is in the text format, which every scraper reads.
			runtime.ServeHTTP(w, r)
			_ = p.writeMetrics(w) // The scraper has gone.
		}),
	})
}
