package chart

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/adminauth"
)

// find decodes the first rendered object of a kind and name.
func find[T any](t *testing.T, rendered []byte, kind, name string) (found T) {
	t.Helper()
	for document := range strings.SplitSeq(string(rendered), "\n---\n") {
		var head metav1.PartialObjectMetadata
		if yaml.Unmarshal([]byte(document), &head) == nil && head.Kind == kind && head.Name == name {
			if err := yaml.Unmarshal([]byte(document), &found); err != nil {
				t.Fatal(err)
			}
			return found
		}
	}
	t.Fatalf("there is no %s %s in:\n%.500s", kind, name, rendered)
	return found
}

func TestMonitoringNeedsNoCRDUnlessAskedFor(t *testing.T) {
	for name, o := range render(t) {
		if o.Kind == "ServiceMonitor" || o.Kind == "PrometheusRule" || o.Kind == "ConfigMap" {
			t.Errorf("%s is there by default", name)
		}
	}
}

func TestServiceMonitorReachesOperatorsAndProxies(t *testing.T) {
	rendered, _ := template("monitoring.serviceMonitor.enabled=true", "monitoring.serviceMonitor.labels.release=prom",
		"monitoring.serviceMonitor.interval=10s").CombinedOutput()
	monitor := find[struct {
		Metadata metav1.ObjectMeta
		Spec     struct {
			Selector  metav1.LabelSelector
			Endpoints []struct {
				Port, Interval string
				Authorization  struct{ Credentials corev1.SecretKeySelector }
				Relabelings    []struct{ SourceLabels []string }
			}
		}
	}](t, rendered, "ServiceMonitor", "berth")
	endpoint := monitor.Spec.Endpoints[0]
	if monitor.Metadata.Labels["release"] != "prom" || endpoint.Interval != "10s" {
		t.Errorf("the values did not reach %+v", monitor)
	}
	if token := endpoint.Authorization.Credentials; token.Name != adminauth.SecretName || token.Key != adminauth.SecretKey {
		t.Errorf("the ServiceMonitor sends %+v, and not the metrics token", token)
	}
	for i, label := range []string{berthv1.LabelClaimNamespace, berthv1.LabelClaimName} {
		if want := "__meta_kubernetes_pod_label_" +
			strings.NewReplacer(".", "_", "/", "_", "-", "_").Replace(label); endpoint.Relabelings[i].SourceLabels[0] != want {
			t.Errorf("relabeling %d reads %s, want %s", i, endpoint.Relabelings[i].SourceLabels, want)
		}
	}

	balancer := &plan.Balancer{
		Object:  &berthv1.LoadBalancer{},
		Claim:   &plan.Claim{Stored: &berthv1.LoadBalancerClaim{}},
		Serving: &plan.Serving{},
	}
	balancer.Serving.Settings = berthv1.Settings{Replicas: new(int32(2)), Resources: &berthv1.Resources{}}
	for name, pod := range map[string]corev1.PodTemplateSpec{
		"berth-operator": find[object](t, rendered, "Deployment", "berth-operator").Spec.Template,
		"berth-proxy":    children.Render(children.Options{}, balancer, nil, nil, nil).Deployment.Spec.Template,
	} {
		service := find[corev1.Service](t, rendered, "Service", name)
		port := service.Spec.Ports[0]
		if !labels.SelectorFromSet(monitor.Spec.Selector.MatchLabels).Matches(labels.Set(service.Labels)) || port.Name != endpoint.Port {
			t.Errorf("the ServiceMonitor misses Service %s", name)
		}
		declared := slices.Contains(pod.Spec.Containers[0].Ports, corev1.ContainerPort{Name: port.TargetPort.StrVal, ContainerPort: port.Port})
		if !labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)) || !declared {
			t.Errorf("Service %s misses its pods or their port", name)
		}
	}
}

func TestAlertsAndDashboardArriveWhole(t *testing.T) {
	rendered, _ := template("monitoring.prometheusRule.enabled=true", "monitoring.prometheusRule.disabledAlerts={BerthNoLeader}",
		"monitoring.dashboard.enabled=true", "monitoring.dashboard.namespace=grafana").CombinedOutput()
	rules := string(find[struct{ Spec json.RawMessage }](t, rendered, "PrometheusRule", "berth").Spec)
	if strings.Contains(rules, "BerthNoLeader") || !strings.Contains(rules, "BerthProxyDown") ||
		!strings.Contains(rules, "{{ $labels.pool }}") {
		t.Errorf("want every alert but BerthNoLeader, with its own templates, in %s", rules)
	}
	dashboard := find[corev1.ConfigMap](t, rendered, "ConfigMap", "berth-dashboard")
	if dashboard.Namespace != "grafana" || dashboard.Labels["grafana_dashboard"] != "1" || !json.Valid([]byte(dashboard.Data["berth.json"])) {
		t.Errorf("the dashboard is %+v", dashboard)
	}
	output, err := template("monitoring.prometheusRule.enabled=true", "monitoring.prometheusRule.disabledAlerts={BerthTypo}").CombinedOutput()
	if err == nil || !strings.Contains(string(output), "BerthTypo") {
		t.Errorf("an unknown alert got %v and %.200q", err, output)
	}
}
