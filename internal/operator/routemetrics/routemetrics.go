// Package routemetrics exports the health and the traffic of routes and backends as Prometheus metrics. The operator and
// `berth run` both call it. Every value comes from package routehealth, so the alerts agree with `berth status`, for
// every provider.
//
// Start with Exporter.Collect in routemetrics.go. backends.go finds the backends that are down, and rejected.go finds
// the objects whose routes are not served.
//
// All metrics are gauges. A counter would differ between the operator's replicas, because each starts at its own time.
package routemetrics

import (
	"cmp"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
)

// Exporter computes the metrics at each scrape. The zero value is ready for use. It is safe for concurrent use.
type Exporter struct {
	mu sync.Mutex
	// certificates keeps each claim's parsed certificates for the next scrape.
	certificates map[types.NamespacedName]*routehealth.CertificateCache
}

// Collect sends the metrics of every claim that has a route table. The argument traffic has each claim's evidence.
func (e *Exporter) Collect(
	out chan<- prometheus.Metric, resolved resolve.Resolution, traffic map[types.NamespacedName]trafficapi.Evidence, now time.Time,
) {
	e.mu.Lock()
	defer e.mu.Unlock()
	earlier := e.certificates
	e.certificates = make(map[types.NamespacedName]*routehealth.CertificateCache, len(earlier))
	g := newGauges(out)
	for claim, table := range resolved.Routes.Tables {
		e.certificates[claim] = cmp.Or(earlier[claim], &routehealth.CertificateCache{})
		judge := routehealth.NewJudge(table, traffic[claim], now, e.certificates[claim])
		g.emitTraffic(claim, table, judge)
		g.emitCertificates(claim, table, judge)
		for backend, isDown := range judgeBackends(table, judge) {
			value := 0.0
			if isDown {
				value = 1
			}
			g.backendDown(value, claim, backend)
		}
	}
	for _, each := range findRejections(resolved) {
		g.rejected(1, each.claim, each.source.String(), each.reason)
	}
}

// gauge sends one series, given its value, its claim and the values of its other labels.
type gauge func(value float64, claim types.NamespacedName, labels ...string)

type gauges struct {
	requests, errors, limited, duration, backendDown, expiry, rejected gauge
}

func newGauges(out chan<- prometheus.Metric) gauges {
	declare := func(name, help string, labels ...string) gauge {
		description := prometheus.NewDesc(name, help, append([]string{"claim_namespace", "claim"}, labels...), nil)
		return func(value float64, claim types.NamespacedName, labels ...string) {
			labels = append([]string{claim.Namespace, claim.Name}, labels...)
			out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels...)
		}
	}
	return gauges{
		requests:    declare("berth_route_requests_per_second", "Requests in the last 30 seconds, per second.", "source"),
		errors:      declare("berth_route_errors_per_second", "Requests that failed in the last 30 seconds, per second.", "source"),
		limited:     declare("berth_route_limited_per_second", "Rate-limited requests in the last 30 seconds, per second.", "source"),
		duration:    declare("berth_route_mean_duration_seconds", "The mean duration of the requests of the last 30 seconds.", "source"),
		backendDown: declare("berth_backend_down", "Whether a backend has no working endpoint, or fails every request.", "backend"),
		expiry: declare("berth_route_certificate_expiry_timestamp_seconds",
			"When a route's certificate expires, if that is within 14 days or in the past.", "certificate"),
		rejected: declare("berth_route_rejected", "1 while a fault keeps some of an object's routes from being served.", "source", "reason"),
	}
}

// emitTraffic sends the figures of each source that has had requests lately. A source is an object with routes, or a
// claim's TCP listener. All routes of one source share its series.
func (g gauges) emitTraffic(claim types.NamespacedName, table *routing.Table, judge *routehealth.Judge) {
	emit := func(source string, traffic *routehealth.Traffic) {
		if traffic == nil || traffic.RequestsPerSecond == 0 {
			return
		}
		g.requests(traffic.RequestsPerSecond, claim, source)
		g.errors(traffic.RequestsPerSecond*traffic.ErrorPercent/100, claim, source)
		g.limited(traffic.RequestsPerSecond*traffic.LimitedPercent/100, claim, source)
		if traffic.MeanMilliseconds > 0 {
			g.duration(traffic.MeanMilliseconds/1000, claim, source)
		}
	}
	routesBySource := map[string][]string{}
	for name, route := range table.Routes {
		source := route.Source.String()
		routesBySource[source] = append(routesBySource[source], name)
	}
	for source, names := range routesBySource {
		emit(source, judge.RouteTraffic(names...))
	}
	sent := map[string]bool{} // Listeners can share a name, but a series must not appear twice.
	for _, listener := range table.Listeners {
		if listener.Backend != "" && listener.Protocol == routing.TCP && !sent[listener.Name] {
			sent[listener.Name] = true
			emit("listener "+listener.Name, judge.ListenerTraffic(listener.Name))
		}
	}
}

// emitCertificates sends the expiry of each certificate that some route's clients get, and that needs attention.
func (g gauges) emitCertificates(claim types.NamespacedName, table *routing.Table, judge *routehealth.Judge) {
	sent := map[string]bool{}
	for name := range table.Routes {
		if certificate := judge.Certificate(name); certificate != nil && !sent[certificate.Name] {
			sent[certificate.Name] = true
			g.expiry(float64(certificate.NotAfter.Unix()), claim, certificate.Name)
		}
	}
}
