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
	e, table, listeners := &exposition{out: bufio.NewWriterSize(to, 32<<10)}, p.current.Load(), p.listenersByName()
	var used []*tally
	note := func(t *tally) {
		if t.figures.Load() != nil {
			used = append(used, t)
		}
	}
	note(p.unrouted)
	for _, r := range table.Routes.All() {
		note(r.tally)
	}
	for _, l := range listeners {
		note(l.settings.Load().tally)
	}
	writeCounts(e, used)
	writeDurations(e, used)
	writeTable(e, table)

	e.family("connections", "gauge", "Open client connections, or UDP sessions.")
	for name, l := range listeners {
		e.series("", float64(l.connected.Load()), "listener", name)
	}
	e.family("connections_total", "counter", "Client connections, or UDP sessions, including those shed.")
	for name, l := range listeners {
		e.series("", float64(l.accepted.Load()), "listener", name)
	}
	e.family("connections_shed_total", "counter", "Client connections that were refused for want of memory.")
	for name, l := range listeners {
		e.series("", float64(l.shed.Load()), "listener", name)
	}
	e.family("retries_total", "counter", "Attempts that followed a failed one.")
	e.series("", float64(p.backends.Retries()))
	e.family("log_lines_dropped_total", "counter", "Access log lines that were dropped because the output was too slow.")
	e.series("", float64(p.access.dropped.Load()))
	e.family("memory_budget_bytes", "gauge", "Memory that connections and requests may reserve.")
	e.series("", float64(p.budget.Size()))
	e.family("memory_reserved_bytes", "gauge", "Memory that connections and requests have reserved.")
	e.series("", float64(p.budget.Used()))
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

func writeTable(e *exposition, table *snapshot) {
	e.family("routes", "gauge", "Routes in the table.")
	e.series("", float64(table.Routes.Len()))
	e.family("endpoint_healthy", "gauge", "1 while an endpoint is in use, 0 while it is ejected or has not passed its health check.")
	for name, backend := range table.backends.All() {
		for address, healthy := range backend.Health() {
			var value float64
			if healthy {
				value = 1
			}
			e.series("", value, "backend", name, "endpoint", address)
		}
	}
	e.family("certificate_expiry_timestamp_seconds", "gauge", "When a certificate that is being served expires.")
	for name, pair := range table.certificates.byName.All() {
		if pair.good != nil {
			e.series("", float64(pair.good.expiry), "certificate", name)
		}
	}
}

func writeCounts(e *exposition, used []*tally) {
	e.family("requests_total", "counter", "Requests, by the class of their status.")
	for _, t := range used {
		for class, code := range [...]string{"none", "1xx", "2xx", "3xx", "4xx", "5xx"} {
			if count := t.open().classes[class].Load(); count > 0 {
				e.series("", float64(count), "code", code, "route", t.route, "source", t.source)
			}
		}
	}
	e.family("errors_total", "counter", "Requests and streams that the proxy could not serve.")
	for _, t := range used {
		for why := range reasonClient {
			if count := t.open().errors[why].Load(); count > 0 {
				e.series("", float64(count), "reason", why.String(), "route", t.route, "source", t.source)
			}
		}
	}
}

func writeDurations(e *exposition, used []*tally) {
	e.family("request_duration_seconds", "histogram", "Time from a request's first byte to its response's last.")
	bounds := [buckets + 1]string{buckets: "+Inf"}
	for bucket := range buckets {
		bounds[bucket] = strconv.FormatFloat(bucketBound(bucket).Seconds(), 'g', -1, 64)
	}
	for _, t := range used {
		var atMost [buckets + 1]uint64
		var count uint64
		for bucket := range atMost {
			count += t.open().durations[bucket].Load()
			atMost[bucket] = count
		}
		if count == 0 {
			continue
		}
		for bucket, bound := range bounds {
			e.series("_bucket", float64(atMost[bucket]), "route", t.route, "source", t.source, "le", bound)
		}
		e.series("_sum", float64(t.open().total.Load())*time.Microsecond.Seconds(), "route", t.route, "source", t.source)
		e.series("_count", float64(count), "route", t.route, "source", t.source)
	}
}
