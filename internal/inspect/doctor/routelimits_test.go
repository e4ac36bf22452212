package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// addExpressions adds Ingress shop/costly, each of whose paths needs about 280 KiB.
func (c cluster) addExpressions(count int) {
	costly := c.Ingresses[0].DeepCopy()
	costly.Name, costly.Annotations = "costly", map[string]string{"nginx.ingress.kubernetes.io/use-regex": "true"}
	rule := costly.Spec.Rules[0].HTTP
	path := rule.Paths[0]
	rule.Paths = nil
	for i := range count {
		path.Path = fmt.Sprintf("/s%d/[a-z0-9]{1,900}", i)
		rule.Paths = append(rule.Paths, path)
	}
	c.Ingresses = append(c.Ingresses, costly)
}

// amountInRemedy expects one finding, which is about Ingress shop/costly, and returns the amount in its remedy.
func (c cluster) amountInRemedy(pattern string) string {
	c.t.Helper()
	findings := slices.DeleteFunc(c.report().Findings, func(f Finding) bool { return f.Severity != Problem })
	if len(findings) != 1 || findings[0].Check != RoutesOverLimit || findings[0].Object != "Ingress shop/costly" {
		c.t.Fatalf("the findings are %+v", findings)
	}
	found := regexp.MustCompile(pattern).FindStringSubmatch(findings[0].Remedy)
	if found == nil {
		c.t.Fatalf("the remedy is %q", findings[0].Remedy)
	}
	return found[1]
}

func (c cluster) expectWithinLimits() {
	c.t.Helper()
	for _, finding := range c.report().Findings {
		if finding.Check == RoutesOverLimit {
			c.t.Errorf("after the remedy, there is still %+v", finding)
		}
	}
}

func TestTheDoctorPrintsTheLimitThatANamespaceNeeds(t *testing.T) {
	c := healthyCluster(t)
	c.addExpressions(300)
	limit := c.amountInRemedy(`kubectl annotate --overwrite namespace shop berth.dev/route-memory=(\w+)`)
	c.Namespaces[0].Annotations = map[string]string{berthv1.AnnotationRouteMemory: limit}
	c.expectWithinLimits()
}

func TestTheDoctorPrintsTheMemoryThatAProxyNeeds(t *testing.T) {
	c := healthyCluster(t)
	c.addExpressions(100)
	setLimit := func(limit string) {
		c.Claims[0].Spec.Resources = &berthv1.Resources{Limits: berthv1.ComputeResources{corev1.ResourceMemory: resource.MustParse(limit)}}
	}
	setLimit("50Mi")
	setLimit(c.amountInRemedy(`kubectl patch loadbalancerclaim web --namespace shop .*"memory":"(\w+)"`))
	c.expectWithinLimits()
}

func TestTheDoctorFindsALimitWithNoUnit(t *testing.T) {
	c := healthyCluster(t)
	c.Namespaces[0].Annotations = map[string]string{berthv1.AnnotationRouteMemory: "256"}
	if !slices.ContainsFunc(c.report().Findings, func(f Finding) bool {
		return f.Check == RoutesOverLimit && f.Object == "Namespace shop" && strings.Contains(f.Summary, "default of 64Mi")
	}) {
		t.Errorf("the findings are %+v", c.report().Findings)
	}
}
