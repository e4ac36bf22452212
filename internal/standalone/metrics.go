package standalone

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/operator/routemetrics"
)

// metrics serves the metrics of `berth run`. They have the names that the operator and the proxies use on a cluster.
// It is safe for concurrent use.
type metrics struct {
	// status is the latest status. It is nil until the first one is made.
	status   atomic.Pointer[Status]
	routes   routemetrics.Exporter
	registry *prometheus.Registry
}

func newMetrics() *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(
		statusCollector{m}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return m
}

// ServeHTTP answers a scrape. Prometheus's format allows each metric only once, so the proxies' metrics are merged.
func (m *metrics) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	gatherers := prometheus.Gatherers{m.registry}
	if status := m.status.Load(); status != nil {
		for key, running := range status.proxies {
			gather := func() ([]*dto.MetricFamily, error) { return gatherProxy(r.Context(), key, running) }
			gatherers = append(gatherers, prometheus.GathererFunc(gather))
		}
	}
	// One proxy that cannot answer must not hide the metrics of the other claims.
	promhttp.HandlerFor(gatherers, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}

// gatherProxy returns one proxy's metrics, with labels for its claim and its address. It leaves out the metrics of the
// process, which the registry exports once.
func gatherProxy(ctx context.Context, key frontendKey, running proxy) ([]*dto.MetricFamily, error) {
	// A hung nginx or Traefik must not make the whole scrape time out, which Prometheus does after 10 s by default.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "/metrics", nil)
	if err != nil {
		return nil, err
	}
	var page bufferedResponse
	running.AdminHandler().ServeHTTP(&page, request)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&page)
	if err != nil {
		return nil, fmt.Errorf("read the metrics of claim %s: %w", key.claim, err)
	}
	maps.DeleteFunc(families, func(name string, _ *dto.MetricFamily) bool {
		return strings.HasPrefix(name, "go_") || strings.HasPrefix(name, "process_")
	})
	labels := []*dto.LabelPair{
		{Name: new("address"), Value: new(key.address.String())},
		{Name: new("claim"), Value: &key.claim.Name},
		{Name: new("claim_namespace"), Value: &key.claim.Namespace},
	}
	for _, family := range families {
		for _, metric := range family.Metric {
			metric.Label = append(metric.Label, labels...)
		}
	}
	return slices.Collect(maps.Values(families)), nil
}

// bufferedResponse is an http.ResponseWriter that keeps only the body.
type bufferedResponse struct{ bytes.Buffer }

func (*bufferedResponse) Header() http.Header { return http.Header{} }

func (*bufferedResponse) WriteHeader(int) {}

// statusCollector exports what the operator would export on a cluster.
type statusCollector struct{ *metrics }

// Describe sends no descriptions. Prometheus then allows the set of metrics to vary between scrapes.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	status := c.status.Load()
	if status == nil {
		return
	}
	problems := prometheus.NewDesc("berth_run_problems", "Problems that `berth run` reports.", nil, nil)
	out <- prometheus.MustNewConstMetric(problems, prometheus.GaugeValue, float64(status.ProblemCount()))

	emit := func(description *prometheus.Desc, isTrue bool, labels ...string) {
		value := 0.0
		if isTrue {
			value = 1
		}
		out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels...)
	}
	condition := prometheus.NewDesc("berth_claim_condition", "Whether a condition of a claim is true.",
		[]string{"claim_namespace", "claim", "condition"}, nil)
	refused := prometheus.NewDesc("berth_claim_edit_refused", "Whether a claim's last edit was refused.",
		[]string{"claim_namespace", "claim"}, nil)
	for i, claim := range status.Claims {
		problem := status.resolution.Plan.Claims[i].Problem // The status lists the claims in the plan's order.
		isServed := len(claim.URLs) > 0 || len(claim.HeldByPeers) > 0
		isReady := isServed && problem == nil && len(claim.ClosedListeners) == 0
		emit(condition, isReady, claim.Key.Namespace, claim.Key.Name, berthv1.ConditionReady)
		if len(claim.Addresses) > 0 {
			emit(condition, isServed, claim.Key.Namespace, claim.Key.Name, berthv1.ConditionServing)
			emit(refused, problem != nil && !problem.Waiting, claim.Key.Namespace, claim.Key.Name)
		}
	}
	c.routes.Collect(out, status.resolution.Resolution, status.Traffic(), time.Now())
}
