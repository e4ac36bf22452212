package doctor

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

// runGrants does what the kubectl commands in the remedies would.
func (c cluster) runGrants(report Report) {
	c.t.Helper()
	targets := map[string]metav1.Object{
		"namespace shop": c.Namespaces[0], "addresspool lan": c.Pools[0],
	}
	for _, class := range c.Classes {
		targets["loadbalancerclass "+class.Name] = class
	}
	for _, finding := range report.Findings {
		for line := range strings.Lines(finding.Remedy) {
			switch words := strings.Fields(line); {
			case strings.HasPrefix(line, "kubectl annotate --overwrite "):
				target := targets[words[3]+" "+words[4]]
				annotations := target.GetAnnotations()
				if annotations == nil {
					annotations = map[string]string{}
				}
				for _, pair := range words[5:] {
					key, value, _ := strings.Cut(pair, "=")
					annotations[key] = value
				}
				target.SetAnnotations(annotations)
			case strings.HasPrefix(line, "kubectl patch "):
				err := json.Unmarshal([]byte(strings.Split(line, "'")[1]), targets[words[2]+" "+words[3]])
				if err != nil {
					c.t.Fatalf("%s: %v", line, err)
				}
			}
		}
	}
}

// acceptAsReleased edits the claim's settings, and stores them as accepted, as an earlier operator with no limits would have done.
func (c cluster) acceptAsReleased(edit func(*berthv1.Settings)) {
	edit(&c.Claims[0].Spec.Settings)
	edit(c.LoadBalancers[0].Status.Settings)
}

// addRetained adds retained LoadBalancers of namespace shop, each with an address from the pool.
func (c cluster) addRetained(count int) {
	for i := range count {
		addYAML(c.t, &c.LoadBalancers, fmt.Sprintf(`{metadata: {name: loadbalancerclaim.shop.old-%d,
  labels: {app.kubernetes.io/managed-by: berth}},
  spec: {addresses: [192.168.1.%d], reclaimPolicy: Retain, claimRef: {namespace: shop, name: old-%[1]d}}}`, i, 201+i))
	}
}

func TestWhatIsOverALimitIsNamedWithAGrantThatAdmitsIt(t *testing.T) {
	const claim = "LoadBalancerClaim shop/web"
	for name, test := range map[string]struct {
		object, grant string
		cause         func(cluster)
	}{
		"the total": {claim, "berth.dev/max-proxy-cpu=6", func(c cluster) {
			c.acceptAsReleased(func(s *berthv1.Settings) {
				requests := berthv1.ComputeResources{"cpu": resource.MustParse("3"), "memory": resource.MustParse("3Gi")}
				s.Resources = &berthv1.Resources{Requests: requests}
			})
		}},
		"the quota": {claim, "berth.dev/ignore-resource-quota=true", func(c cluster) {
			addYAML(c.t, &c.Quotas, `{metadata: {namespace: shop, name: compute}, spec: {hard: {cpu: 50m}}}`)
		}},
		"tolerations, drain time and proxies at once": {claim, `"drainTimeout":"1h"`, func(c cluster) {
			c.acceptAsReleased(func(s *berthv1.Settings) {
				s.Tolerations, s.DrainTimeout, s.Replicas = []corev1.Toleration{{Key: "it's"}}, "1h", new(int32(30))
			})
		}},
		"the limit of builtin": {claim, "nginx berth.dev/own-limits=true", func(c cluster) {
			addYAML(c.t, &c.Classes, `{metadata: {name: nginx}}`)
			c.Classes[0].Spec.Limits.Replicas, c.Classes[1].Spec.Limits = new(int32(2)), plan.ShippedLimits()
			c.Claims[0].Spec.ClassName = "nginx"
			c.acceptAsReleased(func(s *berthv1.Settings) { s.Replicas = new(int32(3)) })
		}},
		"a default class that builtin limits": {"LoadBalancerClass nginx", "berth.dev/own-limits=true", func(c cluster) {
			addYAML(c.t, &c.Classes, `{metadata: {name: nginx, annotations: {berth.dev/is-default-class: "true"}}}`)
			c.Classes[0].Spec.Limits.Replicas, c.Classes[1].Spec.Limits = new(int32(2)), plan.ShippedLimits()
		}},
		"half a pool": {"Namespace shop", `"addressesPerNamespace":12`, func(c cluster) { c.addRetained(11) }},
		"load balancers": {"Namespace shop", "berth.dev/max-load-balancers=33", func(c cluster) {
			c.Pools[0].Spec.Addresses = []string{"192.168.1.100-192.168.1.250"}
			c.addRetained(32)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c := healthyCluster(t)
			test.cause(c)
			report, named := c.report(), false
			for _, finding := range report.Findings {
				named = named || finding.Object == test.object && strings.Contains(finding.Remedy, test.grant)
				if finding.Check != ClaimOverLimit {
					t.Errorf("another check has a finding too: %+v", finding)
				}
			}
			if !named {
				t.Fatalf("no finding names %s with %s: %+v", test.object, test.grant, report.Findings)
			}
			c.runGrants(report)
			left := c.report().Findings
			if len(left) > 0 {
				t.Errorf("after the grants: %+v", left)
			}
		})
	}
}

func TestAMalformedTotalIsReported(t *testing.T) {
	c := healthyCluster(t)
	c.Namespaces[0].Annotations = map[string]string{berthv1.AnnotationMaxProxyMemory: "8 GB"}
	found := c.report().Findings
	if len(found) != 1 || found[0].Object != "Namespace shop" || !strings.Contains(found[0].Evidence[0], `"8 GB", and the default is 4Gi`) {
		t.Errorf("found %+v", found)
	}
}
