package builtin

import (
	"bufio"
	"io"
	"net/http"
	"strconv"
	"time"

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
		Stopping: p.stopping.Done(), Ready: p.ready.Load,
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

// writeMetrics reads the proxy's counters when it is scraped, so that a request pays only for atomic additions.
// Every label comes from the route table, and none from a request.
func (p *Proxy) writeMetrics(to io.Writer) error {
	e, table, listeners := &metricsWriter{out: bufio.NewWriterSize(to, 32<<10)}, p.table.Load(), p.listenersByName()
	var used []*routeStats
	note := func(t *routeStats) {
		if t.counters.Load() != nil {
			used = append(used, t)
		}
	}
	note(p.unrouted)
	for _, r := range table.Routes.All() {
		note(r.stats)
	}
	for _, l := range listeners {
		note(l.settings.Load().stats)
	}
	writeCounts(e, used)
	writeDurations(e, used)
	writeTable(e, table)

	e.beginFamily("connections", "gauge", "Open client connections, or UDP sessions.")
	for name, l := range listeners {
		e.writeSeries("", float64(l.connected.Load()), "listener", name)
	}
	e.beginFamily("connections_total", "counter", "Client connections, or UDP sessions, including those shed.")
	for name, l := range listeners {
		e.writeSeries("", float64(l.accepted.Load()), "listener", name)
	}
	e.beginFamily("connections_shed_total", "counter", "Client connections that were refused for want of memory.")
	for name, l := range listeners {
		e.writeSeries("", float64(l.shed.Load()), "listener", name)
	}
	e.beginFamily("retries_total", "counter", "Attempts that followed a failed one.")
	e.writeSeries("", float64(p.backends.Retries()))
	e.beginFamily("log_lines_dropped_total", "counter", "Access log lines that were dropped because the output was too slow.")
	e.writeSeries("", float64(p.accessLog.dropped.Load()))
	e.beginFamily("memory_budget_bytes", "gauge", "Memory that connections and requests may reserve.")
	e.writeSeries("", float64(p.budget.Size()))
	e.beginFamily("memory_reserved_bytes", "gauge", "Memory that connections and requests have reserved.")
	e.writeSeries("", float64(p.budget.Used()))
	return e.out.Flush()
}

// listenersByName has one for each name, since a series must not come twice.
func (p *Proxy) listenersByName() map[string]*listener {
	p.mu.Lock()
	defer p.mu.Unlock()
	open := map[string]*listener{}
	for _, l := range p.listeners {
		open[l.settings.Load().Name] = l
	}
	return open
}

func writeTable(e *metricsWriter, table *compiledTable) {
	e.beginFamily("routes", "gauge", "Routes in the table.")
	e.writeSeries("", float64(table.Routes.Len()))
	e.beginFamily("endpoint_healthy", "gauge", "1 while an endpoint is in use, 0 while it is ejected or has not passed its health check.")
	for name, backend := range table.backends.All() {
		for address, healthy := range backend.Health() {
			var value float64
			if healthy {
				value = 1
			}
			e.writeSeries("", value, "backend", name, "endpoint", address)
		}
	}
	e.beginFamily("certificate_expiry_timestamp_seconds", "gauge", "When a certificate that is being served expires.")
	for name, pair := range table.certificates.byName.All() {
		if pair.good != nil {
			e.writeSeries("", float64(pair.good.expiry), "certificate", name)
		}
	}
}

func writeCounts(e *metricsWriter, used []*routeStats) {
	e.beginFamily("requests_total", "counter", "Requests, by the class of their status.")
	for _, t := range used {
		for class, code := range [...]string{"none", "1xx", "2xx", "3xx", "4xx", "5xx"} {
			if count := t.ensureCounters().statusClasses[class].Load(); count > 0 {
				e.writeSeries("", float64(count), "code", code, "route", t.route, "source", t.source)
			}
		}
	}
	e.beginFamily("errors_total", "counter", "Requests and streams that the proxy could not serve.")
	for _, t := range used {
		for why := range reasonClient {
			if count := t.ensureCounters().errors[why].Load(); count > 0 {
				e.writeSeries("", float64(count), "reason", why.String(), "route", t.route, "source", t.source)
			}
		}
	}
}

func writeDurations(e *metricsWriter, used []*routeStats) {
	e.beginFamily("request_duration_seconds", "histogram", "Time from a request's first byte to its response's last.")
	bounds := [bucketCount + 1]string{bucketCount: "+Inf"}
	for bucket := range bucketCount {
		bounds[bucket] = strconv.FormatFloat(bucketBound(bucket).Seconds(), 'g', -1, 64)
	}
	for _, t := range used {
		var atMost [bucketCount + 1]uint64
		var count uint64
		for bucket := range atMost {
			count += t.ensureCounters().durations[bucket].Load()
			atMost[bucket] = count
		}
		if count == 0 {
			continue
		}
		for bucket, bound := range bounds {
			e.writeSeries("_bucket", float64(atMost[bucket]), "route", t.route, "source", t.source, "le", bound)
		}
		e.writeSeries("_sum", float64(t.ensureCounters().totalMicroseconds.Load())*time.Microsecond.Seconds(), "route", t.route, "source", t.source)
		e.writeSeries("_count", float64(count), "route", t.route, "source", t.source)
	}
}
