package doctor

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/internal/feed/adminauth"
)

// monitoredCluster has an operator and a proxy, and the Service that the chart makes for the proxies' metrics.
func monitoredCluster(t *testing.T) cluster {
	c := healthyCluster(t)
	addYAML(t, &c.allPods, `{metadata: {name: operator-1, namespace: berth-system, labels: {app.kubernetes.io/component: operator}},
  spec: {containers: [{ports: [{name: metrics, containerPort: 8080}, {name: health, containerPort: 8081}]}]}}`)
	addYAML(t, &c.allPods, `{metadata: {name: proxy-1, namespace: berth-system, labels: {app.kubernetes.io/component: proxy}},
  spec: {containers: [{ports: [{name: admin, containerPort: 19254}]}]}}`)
	addYAML(t, &c.Services, `{metadata: {name: berth-proxy, namespace: berth-system, labels: {role: metrics}},
  spec: {selector: {app.kubernetes.io/component: proxy}, ports: [{name: metrics, port: 9254, targetPort: admin}]}}`)
	return c
}

func TestScrapersWithoutTheTokenAreNamed(t *testing.T) {
	addMonitor := func(kind, namespace, spec string) func(cluster) {
		return func(c cluster) {
			var m monitor
			text := "{kind: " + kind + ", metadata: {name: berth, namespace: " + namespace + "}, spec: {" + spec + "}}"
			if err := yaml.UnmarshalStrict([]byte(text), &m); err != nil {
				c.t.Fatal(err)
			}
			c.monitors = append(c.monitors, m)
		}
	}
	openMetricsTo := func(c cluster, ranges string) {
		c.Namespaces[1].Annotations = map[string]string{adminauth.AnnotationOpenTo: ranges}
	}
	const (
		services  = "selector: {matchLabels: {role: metrics}}, "
		operators = "selector: {matchLabels: {app.kubernetes.io/component: operator}}, "
		token     = "authorization: {credentials: {name: berth-metrics, key: token}}"
	)
	addReleasedMonitor := addMonitor("ServiceMonitor", "berth-system", services+"endpoints: [{port: metrics}]")
	for _, test := range []struct {
		name, object, text string
		cause              func(cluster)
	}{
		{"the released chart's monitor", "ServiceMonitor berth-system/berth", token, addReleasedMonitor},
		{"the present chart's monitor", "", "", addMonitor("ServiceMonitor", "berth-system", services+"endpoints: [{port: metrics, "+token+"}]")},
		{"another Secret", "ServiceMonitor berth-system/berth", "port 19254 of pod proxy-1",
			addMonitor("ServiceMonitor", "berth-system", services+"endpoints: [{port: metrics, bearerTokenSecret: {name: other, key: token}}]")},
		{"another namespace's Services", "", "", addMonitor("ServiceMonitor", "shop", services+"endpoints: [{port: metrics}]")},
		{"a PodMonitor elsewhere", "PodMonitor monitoring/berth", "copy that Secret",
			addMonitor("PodMonitor", "monitoring", operators+"namespaceSelector: {any: true}, podMetricsEndpoints: [{portNumber: 8080}]")},
		{"the health port", "", "", addMonitor("PodMonitor", "berth-system", operators+"podMetricsEndpoints: [{port: health}]")},
		{"an annotated pod", "Pod berth-system/operator-1", "namespace berth-system berth.dev/metrics-open-to=", func(c cluster) {
			c.allPods[1].Annotations = map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": "8080"}
		}},
		{"an annotated Service", "Service berth-system/berth-proxy", "sends no token", func(c cluster) {
			c.Services[1].Annotations = map[string]string{"prometheus.io/scrape": "true"}
		}},
		{"an open range", "", "whether the scraper of ServiceMonitor", func(c cluster) {
			addReleasedMonitor(c)
			openMetricsTo(c, "10.244.0.0/16")
		}},
		{"a mistyped range", "Namespace berth-system", `"10.244.0.1"`, func(c cluster) { openMetricsTo(c, "10.244.0.1") }},
		{"before the upgrade", "", "Prometheus's own configuration", func(c cluster) {
			addYAML(c.t, &c.Secrets, `metadata: {name: berth-feed, namespace: berth-system}`)
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := monitoredCluster(t)
			test.cause(c)
			report := c.report()
			var objects []string
			for _, finding := range report.Findings {
				if finding.Check == ScraperHasNoCredential {
					objects = append(objects, finding.Object)
				}
			}
			all := shortList(report.Findings) + shortList(report.NotChecked)
			if shortList(objects) != test.object || !strings.Contains(all, test.text) {
				t.Errorf("want %q with %q, got %s", test.object, test.text, all)
			}
		})
	}
}
