package operator

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/operator/clusterkeys"
)

// MetricsHandler serves controller-runtime's metrics, Berth's own, and the report on keys. All of it needs the metrics token.
func (o *Operator) MetricsHandler() http.Handler {
	own := prometheus.NewRegistry()
	own.MustRegister(collector{o})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{metrics.Registry, own}, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET "+clusterkeys.ReportPath, o.serveKeyReport)
	return adminauth.Require(o.adminPolicy, mux)
}

// collector reads the view and the reports at each scrape, so no series outlives its object.
type collector struct{ *Operator }

// Describe sends nothing, which lets the set of metrics vary.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	e, inTouch := emitter(out), c.current.Load() != nil
	e.gauge("berth_operator_leader", "Whether this replica may write.")(oneIf(c.leading.Load()))
	e.gauge("berth_operator_in_touch", "Whether this replica has a current view of the cluster.")(oneIf(inTouch))
	var speakers, proxies float64
	for _, entry := range c.board.Local() {
		speakers += oneIf(entry.From.Topic == topicSpeakers)
		proxies += oneIf(entry.From.Topic != topicSpeakers)
	}
	connections := e.gauge("berth_feed_connections", "Pods that report to this replica.", "kind")
	connections(speakers, "speaker")
	connections(proxies, "proxy")
	// A stale view would contradict the other replicas.
	if inTouch {
		v := c.view.Load()
		e.objects(v)
		e.speakers(v.Pods, c.board.All())
	}
}

func (e emitter) objects(v *view) {
	condition := e.gauge("berth_claim_condition", "Whether a condition of a claim is true.", "claim_namespace", "claim", "condition")
	for _, planned := range v.Plan.Claims {
		claim := planned.Stored
		condition(oneIf(status.IsReady(claim.Status.Observed, claim.Generation)), claim.Namespace, claim.Name, berthv1.ConditionReady)
		condition(oneIf(meta.IsStatusConditionTrue(claim.Status.Conditions, berthv1.ConditionStalled)), claim.Namespace, claim.Name, berthv1.ConditionStalled)
		for _, name := range []string{berthv1.ConditionHighlyAvailable, berthv1.ConditionRoutesAccepted} {
			if meta.FindStatusCondition(claim.Status.Conditions, name) != nil {
				condition(oneIf(meta.IsStatusConditionTrue(claim.Status.Conditions, name)), claim.Namespace, claim.Name, name)
			}
		}
	}
	ready := e.gauge("berth_service_ready", "Whether a Service of type LoadBalancer that Berth serves is ready.", "service_namespace", "service_name")
	for _, service := range v.Plan.Services {
		stored := service.Stored
		ready(oneIf(meta.IsStatusConditionTrue(stored.Status.Conditions, berthv1.ConditionServiceReady)), stored.Namespace, stored.Name)
	}
	addresses := e.gauge("berth_pool_addresses", "A pool's addresses.", "pool", "state")
	for _, pool := range v.Plan.Pools {
		addresses(float64(pool.Used), pool.Stored.Name, "used")
		addresses(float64(pool.Free), pool.Stored.Name, "free")
	}
}

type emitter chan<- prometheus.Metric

// family sends one series of a metric.
type family func(value float64, labels ...string)

func (e emitter) gauge(name, help string, labels ...string) family {
	return e.family(prometheus.GaugeValue, name, help, labels...)
}

func (e emitter) family(kind prometheus.ValueType, name, help string, labels ...string) family {
	description := prometheus.NewDesc(name, help, labels, nil)
	return func(value float64, labels ...string) {
		e <- prometheus.MustNewConstMetric(description, kind, value, labels...)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
