package builtin

import (
	"bufio"
	"io"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/berth-lb/berth/internal/dataplane/admin"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// AdminHandler returns the handler of the admin port, which serves probes, Prometheus and the node's speaker.
// It must not be served on one of the table's listeners.
func (p *Proxy) AdminHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	runtimeMetrics := promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		DisableCompression: true, // A compressor would take a megabyte.
		ErrorHandling:      promhttp.ContinueOnError,
	})
	// At most two scrapes run at once, because a slow scrape keeps its route table in memory after the table is
	// replaced.
	scrapes := make(chan struct{}, 2)
	return admin.Handler(admin.Proxy{
		Stopping: p.stopping.Done(),
		Ready:    p.ready.Load,
		Metrics: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			select {
			case scrapes <- struct{}{}:
				defer func() { <-scrapes }()
			default:
				http.Error(w, "two scrapes are under way; try again later", http.StatusServiceUnavailable)
				return
			}
			r = r.Clone(r.Context())
			r.Header.Del("Accept") // This forces the text format, which writeMetrics also uses and every scraper reads.
			runtimeMetrics.ServeHTTP(w, r)
			_ = p.writeMetrics(w) // An error means that the scraper has gone.
		}),
	})
}

// writeMetrics writes the proxy's own metrics. It reads the counters at each scrape, so a request pays only for atomic additions.
// Every label comes from the route table and none from a request, so clients cannot add series.
func (p *Proxy) writeMetrics(to io.Writer) error {
	w := &metricsWriter{out: bufio.NewWriterSize(to, 32<<10)}
	table := p.table.Load()
	listeners := p.listenersByName()
	used := p.usedStats(table, listeners) // A route that has had no traffic gets no series.
	writeCounts(w, used)
	writeBytes(w, used)
	writeDurations(w, used)
	writeTable(w, table)

	w.beginFamily("connections", "gauge", "Open client connections, or UDP sessions.")
	for name, l := range listeners {
		w.writeSeries("", float64(l.connected.Load()), "listener", name)
	}
	w.beginFamily("connections_total", "counter", "Client connections, or UDP sessions, including those shed.")
	for name, l := range listeners {
		w.writeSeries("", float64(l.accepted.Load()), "listener", name)
	}
	w.beginFamily("connections_shed_total", "counter", "Client connections that were refused because memory was short.")
	for name, l := range listeners {
		w.writeSeries("", float64(l.shed.Load()), "listener", name)
	}
	w.beginFamily("retries_total", "counter", "Attempts that followed a failed one.")
	w.writeSeries("", float64(p.backends.Retries()))
	w.beginFamily("log_lines_dropped_total", "counter", "Access log lines that were dropped because the output was too slow.")
	w.writeSeries("", float64(p.accessLog.dropped.Load()))
	w.beginFamily("memory_budget_bytes", "gauge", "Memory that connections and requests may reserve.")
	w.writeSeries("", float64(p.budget.Size()))
	w.beginFamily("memory_reserved_bytes", "gauge", "Memory that connections and requests have reserved.")
	w.writeSeries("", float64(p.budget.Used()))
	return w.out.Flush()
}

// listenersByName returns one open listener for each name. Listeners can share a name, but a series must not appear twice.
func (p *Proxy) listenersByName() map[string]*listener {
	p.mu.Lock()
	defer p.mu.Unlock()
	byName := map[string]*listener{}
	for _, l := range p.listeners {
		byName[l.settings.Load().Name] = l
	}
	return byName
}

// writeTable writes the metrics that describe the table's routes, endpoints and certificates.
func writeTable(w *metricsWriter, table *compiledTable) {
	w.beginFamily("routes", "gauge", "Routes in the table.")
	w.writeSeries("", float64(table.Routes.Len()))
	w.beginFamily("endpoint_healthy", "gauge", "1 while an endpoint is in use, 0 while it is ejected or has not passed its health check.")
	for name, backend := range table.backends.All() {
		for address, healthy := range backend.Health() {
			var value float64
			if healthy {
				value = 1
			}
			w.writeSeries("", value, "backend", name, "endpoint", address)
		}
	}
	w.beginFamily("certificate_expiry_timestamp_seconds", "gauge", "When a certificate that is being served expires.")
	for name, pair := range table.certificates.byName.All() {
		if pair.good != nil {
			w.writeSeries("", float64(pair.good.expiry), "certificate", name)
		}
	}
}

// writeCounts writes the counts of requests and errors for each route. Counts of zero are left out.
func writeCounts(w *metricsWriter, used []*routeStats) {
	w.beginFamily("requests_total", "counter", "Requests, by the class of their status.")
	for _, stats := range used {
		for class, count := range stats.ensureCounters().statuses.byClass() {
			if count > 0 {
				w.writeSeries("", float64(count), "code", classLabel(class), "route", stats.route, "source", stats.source)
			}
		}
	}
	w.beginFamily("responses_total", "counter", "Responses, by their status.")
	for _, stats := range used {
		for code, count := range stats.ensureCounters().statuses.byCode {
			w.writeSeries("", float64(count), "code", code, "route", stats.route, "source", stats.source)
		}
	}
	w.beginFamily("errors_total", "counter", "Requests and streams that the proxy could not serve.")
	for _, stats := range used {
		// This visits every reason except reasonClient, which comes last and is not counted.
		for reason := range reasonClient {
			if count := stats.ensureCounters().errors[reason].Load(); count > 0 {
				w.writeSeries("", float64(count), "reason", reason.String(), "route", stats.route, "source", stats.source)
			}
		}
	}
}

// writeBytes writes the bytes that each route has carried.
func writeBytes(w *metricsWriter, used []*routeStats) {
	w.beginFamily("received_bytes_total", "counter", "Bytes of request bodies, tunnels and streams that were read from clients.")
	for _, stats := range used {
		w.writeSeries("", float64(stats.ensureCounters().bytes.Received.Load()), "route", stats.route, "source", stats.source)
	}
	w.beginFamily("sent_bytes_total", "counter", "Bytes of response bodies, tunnels and streams that were sent to clients.")
	for _, stats := range used {
		w.writeSeries("", float64(stats.ensureCounters().bytes.Sent.Load()), "route", stats.route, "source", stats.source)
	}
}

// writeDurations writes the histogram of request durations for each route that has had requests.
func writeDurations(w *metricsWriter, used []*routeStats) {
	w.beginFamily("request_duration_seconds", "histogram", "Time from a request's first byte to its response's last.")
	bounds := [trafficapi.BucketCount + 1]string{trafficapi.BucketCount: "+Inf"}
	for bucket := range trafficapi.BucketCount {
		bounds[bucket] = strconv.FormatFloat(trafficapi.BucketBound(bucket).Seconds(), 'g', -1, 64)
	}
	for _, stats := range used {
		atMost, seconds := stats.ensureCounters().meter.Histogram()
		var count uint64
		for bucket := range atMost {
			count += atMost[bucket]
			atMost[bucket] = count
		}
		if count == 0 {
			continue
		}
		for bucket, bound := range bounds {
			w.writeSeries("_bucket", float64(atMost[bucket]), "route", stats.route, "source", stats.source, "le", bound)
		}
		w.writeSeries("_sum", seconds, "route", stats.route, "source", stats.source)
		w.writeSeries("_count", float64(count), "route", stats.route, "source", stats.source)
	}
}
