package doctor

import (
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/version"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

const ignoredAccessRules = `
{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: front, annotations: {berth.dev/allowlist: 10.0.0.0/8}},
  spec: {gatewayClassName: berth, addresses: [{value: 127.0.0.1}], listeners: [{name: http, protocol: HTTP, port: 8080}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: store, annotations: {berth.dev/source-ranges: 10.0.0.0/8}},
  spec: {parentRefs: [{name: front}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: foreign, annotations: {berth.dev/source-ranges: 10.0.0.0/8}},
  spec: {parentRefs: [{name: another-controllers}]}}
---
{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: web, annotations: {berth.dev/source-ranges: 10.0.0.0/8}},
  spec: {addresses: [127.0.0.2]}}
---
{apiVersion: v1, kind: Service, metadata: {name: app}, spec: {ports: [{port: 80}]}}
`

func TestTheDoctorNamesWhatTheUpgradeClosesOrRestricts(t *testing.T) {
	manifests := ignoredAccessRules
	for name, annotations := range map[string]string{
		"typo": "berth.dev/source-range: 10.0.0.0/8", "fine": "berth.dev/source-ranges: 10.0.0.0/8",
		"regex":   `berth.dev/source-ranges: 10.0.0.0/8, NGINX/use-regexp: "true"`,
		"headers": `NGINX/auth-url: "http://app/", NGINX/configuration-snippet: "more_clear_input_headers X-Role;"`,
	} {
		manifests += "---\n{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: " + name + ", annotations: {" +
			strings.ReplaceAll(annotations, "NGINX", "nginx.ingress.kubernetes.io") + "}}, spec: {ingressClassName: default.web, rules: [{host: " +
			name + ".test, http: {paths: [{path: /admin, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}]}}]}}\n"
	}
	set, err := manifest.Load([]string{manifest.Stdin}, strings.NewReader(manifests))
	if err != nil {
		t.Fatal(err)
	}
	objects, resolution := standalone.Resolve(set)
	resolution.Plan.Services = append(resolution.Plan.Services, &plan.Service{Stored: &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: "db",
			Annotations: map[string]string{berthv1.AnnotationSourceRanges: "10.0.0.0/8"},
		},
		Status: corev1.ServiceStatus{LoadBalancer: corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}}},
	}})
	findings := func(release string) []Finding {
		objects.Deployments = []*appsv1.Deployment{{
			ObjectMeta: metav1.ObjectMeta{Name: "berth-operator", Labels: map[string]string{"app.kubernetes.io/version": release}},
		}}
		var r Report
		checkAccessRules(&examination{Snapshot: objects, Resolution: resolution, now: time.Now()}, &r)
		return r.finalize(nil).Findings
	}
	var got []string
	for _, finding := range findings(releaseThatIgnoresAccessRules) {
		got = append(got, string(finding.Severity)+" "+finding.Object)
		const command = "kubectl annotate -n default HTTPRoute store berth.dev/source-ranges-"
		if finding.Object == "HTTPRoute default/store" && !strings.HasSuffix(finding.Remedy, command) {
			t.Errorf("the remedy is %q", finding.Remedy)
		}
	}
	want := []string{
		"problem Gateway default/front", "warning HTTPRoute default/store", "warning Ingress default/headers", "problem Ingress default/regex",
		"problem Ingress default/typo", "warning LoadBalancerClaim default/web", "problem Service default/db",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	if after := findings(version.Release); len(after) > 0 {
		t.Errorf("after the upgrade: %+v", after)
	}
}
