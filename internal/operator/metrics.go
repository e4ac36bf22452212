package operator

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/operator/clusterkeys"
	"github.com/berth-lb/berth/internal/operator/routemetrics"
)

// MetricsHandler serves controller-runtime's metrics, Berth's own metrics, the proxies' traffic, and the report for `berth rotate-keys`.
// A request needs the metrics token, unless an admin has opened the port to the client's address range.
func (o *Operator) MetricsHandler() http.Handler {
	own := prometheus.NewRegistry()
	own.MustRegister(collector{o, &routemetrics.Exporter{}})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{metrics.Registry, own}, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET "+trafficapi.Path, o.serveTraffic)
	mux.HandleFunc("GET "+clusterkeys.ReportPath, o.serveKeyReport)
	return adminauth.Require(o.adminPolicy, mux)
}

// collector computes Berth's metrics at each scrape, from the latest view of the cluster and the pods' reports. So no
// series outlives its object.
type collector struct {
	*Operator
	routes *routemetrics.Exporter
}

// Describe sends no descriptions. Prometheus then allows the set of metrics to vary between scrapes.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	e := emitter(out)
	hasCurrentView := c.syncedCache.Load() != nil
	leader := e.gauge("berth_operator_leader", "Whether this replica is the leader.")
	leader(oneIf(c.leading.Load()))
	current := e.gauge("berth_operator_in_touch", "Whether this replica has a current view of the cluster.")
	current(oneIf(hasCurrentView))

	var speakers, proxies float64
	for _, entry := range c.reports.Local() {
		if entry.From.Topic == topicSpeakers {
			speakers++
		} else {
			proxies++
		}
	}
	connections := e.gauge("berth_feed_connections", "Pods that report to this replica.", "kind")
	connections(speakers, "speaker")
	connections(proxies, "proxy")

	// Metrics from a stale view are left out, because they would contradict those of the other replicas.
	if hasCurrentView {
		v := c.view.Load()
		e.emitClaims(v.Plan.Claims)
		e.emitServices(v.Plan.Services)
		e.emitPools(v.Plan.Pools)
		c.routes.Collect(out, v.Resolution, c.Traffic(v.Plan.Claims), time.Now())
		e.emitSpeakers(v.Pods, c.reports.All())
	}
}

// emitClaims emits the metrics of claims, including those that the plan makes up for Gateways.
func (e emitter) emitClaims(claims []*plan.Claim) {
	condition := e.gauge("berth_claim_condition", "Whether a condition of a claim is true.", "claim_namespace", "claim", "condition")
	refused := e.gauge("berth_claim_edit_refused", "Whether a claim's last edit was refused.", "claim_namespace", "claim")
	replicas := e.gauge("berth_claim_replicas", "The proxies that a claim asks for.", "claim_namespace", "claim")
	for _, planned := range claims {
		claim := planned.Stored
		conditions := claim.Status.Conditions
		isReady := status.IsReady(claim.Status.CommonStatus, claim.Generation)
		condition(oneIf(isReady), claim.Namespace, claim.Name, berthv1.ConditionReady)
		isStalled := meta.IsStatusConditionTrue(conditions, berthv1.ConditionStalled)
		condition(oneIf(isStalled), claim.Namespace, claim.Name, berthv1.ConditionStalled)
		for _, name := range []string{berthv1.ConditionServing, berthv1.ConditionHighlyAvailable, berthv1.ConditionRoutesAccepted} {
			if value, isKnown := conditionValue(conditions, name); isKnown {
				condition(value, claim.Namespace, claim.Name, name)
			}
		}
		if planned.Balancer == nil || planned.Balancer.Serving == nil {
			continue
		}
		refused(oneIf(planned.Problem != nil && !planned.Problem.Waiting), claim.Namespace, claim.Name)
		if settings := planned.Balancer.Serving.Settings; settings.Replicas != nil && settings.Exposure != berthv1.ExposureHostNetwork {
			replicas(float64(*settings.Replicas), claim.Namespace, claim.Name)
		}
	}
}

// emitServices emits the metrics of the Services of type LoadBalancer that Berth serves.
func (e emitter) emitServices(services []*plan.Service) {
	ready := e.gauge("berth_service_ready", "Whether a Service of type LoadBalancer that Berth serves is ready.",
		"service_namespace", "service_name")
	condition := e.gauge("berth_service_condition", "Whether a condition of a Service's load balancer is true.",
		"service_namespace", "service_name", "condition")
	for _, service := range services {
		stored := service.Stored
		isReady := meta.IsStatusConditionTrue(stored.Status.Conditions, berthv1.ConditionServiceReady)
		ready(oneIf(isReady), stored.Namespace, stored.Name)
		if value, isKnown := conditionValue(stored.Status.Conditions, berthv1.ConditionServiceServing); isKnown {
			condition(value, stored.Namespace, stored.Name, berthv1.ConditionServing)
		}
		if service.Balancer == nil || service.Balancer.Stored == nil {
			continue
		}
		if value, isKnown := conditionValue(service.Balancer.Stored.Status.Conditions, berthv1.ConditionHighlyAvailable); isKnown {
			condition(value, stored.Namespace, stored.Name, berthv1.ConditionHighlyAvailable)
		}
	}
}

func (e emitter) emitPools(pools []plan.Pool) {
	addresses := e.gauge("berth_pool_addresses", "A pool's addresses.", "pool", "state")
	for _, pool := range pools {
		addresses(float64(pool.Used), pool.Stored.Name, "used")
		addresses(float64(pool.Free), pool.Stored.Name, "free")
	}
}

// conditionValue returns 1 for a true condition and 0 for a false one. A condition that is absent or Unknown has no value.
func conditionValue(conditions []metav1.Condition, conditionType string) (value float64, isKnown bool) {
	isTrue := meta.IsStatusConditionTrue(conditions, conditionType)
	return oneIf(isTrue), isTrue || meta.IsStatusConditionFalse(conditions, conditionType)
}

// emitter sends the metrics of one scrape.
type emitter chan<- prometheus.Metric

// seriesFunc emits one series of a metric, given the series' value and its label values.
type seriesFunc func(value float64, labels ...string)

func (e emitter) gauge(name, help string, labels ...string) seriesFunc {
	return e.metric(prometheus.GaugeValue, name, help, labels...)
}

// metric declares a metric with its label names, and returns the function that emits its series.
func (e emitter) metric(kind prometheus.ValueType, name, help string, labels ...string) seriesFunc {
	description := prometheus.NewDesc(name, help, labels, nil)
	return func(value float64, labels ...string) {
		e <- prometheus.MustNewConstMetric(description, kind, value, labels...)
	}
}

// oneIf returns 1 for true and 0 for false.
func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
