package plan_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// setLimitRange gives Berth's namespace one LimitRange, named standard.
func (s *store) setLimitRange(items string) {
	s.t.Helper()
	limits := &corev1.LimitRange{}
	err := yaml.UnmarshalStrict(fmt.Appendf(nil, "{metadata: {name: standard}, spec: {limits: [%s]}}", items), limits)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.LimitRanges = []*corev1.LimitRange{limits}
}

// expectResources checks that a claim is admitted, and checks its proxies' requests and limits. A missing limit is written as 0.
func (s *store) expectResources(key, want string) {
	s.t.Helper()
	s.expectAdmitted(key)
	resources := s.claim(key).Balancer.Serving.Settings.Resources
	requests, limits := corev1.ResourceList(resources.Requests), corev1.ResourceList(resources.Limits)
	got := fmt.Sprintf("cpu %s to %s, memory %s to %s", requests.Cpu(), limits.Cpu(), requests.Memory(), limits.Memory())
	if got != want {
		s.t.Fatalf("claim %s has %s, want %s", key, got, want)
	}
}

func TestWhatAClaimLeavesOutFitsTheLimitRange(t *testing.T) {
	const defaults = "{type: Container, default: {cpu: 200m, memory: 128Mi}, defaultRequest: {cpu: 50m, memory: 64Mi}}"
	for name, each := range map[string]struct{ limits, claim, want string }{
		"a class with no ceiling": {defaults, "{className: plain}", "cpu 50m to 200m, memory 50Mi to 128Mi"},
		"a class with a ceiling":  {defaults, "{}", "cpu 50m to 4, memory 50Mi to 2Gi"},
		"a default below the request": {
			defaults, "{className: plain, resources: {requests: {memory: 200Mi}}}", "cpu 50m to 200m, memory 200Mi to 200Mi"},
		"a maximum":           {"{type: Container, max: {cpu: 2, memory: 1Gi}}", "{}", "cpu 50m to 2, memory 50Mi to 1Gi"},
		"a maximum for pods":  {"{type: Pod, max: {memory: 1Gi}}", "{className: plain}", "cpu 50m to 0, memory 50Mi to 1Gi"},
		"a minimum":           {"{type: Container, min: {cpu: 100m, memory: 500Mi}}", "{}", "cpu 100m to 4, memory 500Mi to 2Gi"},
		"a ratio":             {"{type: Container, maxLimitRequestRatio: {cpu: 10, memory: 4}}", "{}", "cpu 50m to 500m, memory 50Mi to 200Mi"},
		"a low ratio for cpu": {"{type: Container, maxLimitRequestRatio: {cpu: 2}}", "{className: plain}", "cpu 100m to 200m, memory 50Mi to 0"},
		"limits for volumes":  {"{type: PersistentVolumeClaim, max: {memory: 1}}", "{}", "cpu 50m to 4, memory 50Mi to 2Gi"},
		"a ratio of a request": {
			"{type: Container, maxLimitRequestRatio: {cpu: 2}}", "{resources: {requests: {cpu: 10m}}}", "cpu 10m to 20m, memory 50Mi to 2Gi"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShippedStore(t)
			s.apply("class plain {}")
			s.setLimitRange(each.limits)
			s.apply("claim shop/web " + each.claim)
			s.expectResources("shop/web", each.want)
		})
	}
}

func TestWhatAClaimStatesOutsideTheLimitRangeIsRefused(t *testing.T) {
	for resources, message := range map[string]string{
		"{limits: {memory: 1500Mi}}":                        "the memory limit 1500Mi is above the maximum of 1Gi in LimitRange standard",
		"{requests: {memory: 1500Mi}}":                      "the memory limit 1500Mi is above the maximum of 1Gi in LimitRange standard",
		"{requests: {memory: 32Mi}}":                        "the memory request 32Mi is below the minimum of 64Mi in LimitRange standard",
		"{requests: {memory: 64Mi}, limits: {memory: 1Gi}}": "the memory limit 1Gi is more than 4 times the request 64Mi",
	} {
		s := newShippedStore(t)
		s.setLimitRange("{type: Container, min: {memory: 64Mi}, max: {memory: 1Gi}, maxLimitRequestRatio: {memory: 4}}")
		s.apply("claim shop/web {resources: " + resources + "}")
		s.expectInPlan("claim shop/web stalled LimitExceeded: " + message)
	}
}

func TestADefaultClaimStartsUnderAQuotaOnLimits(t *testing.T) {
	s := newShippedStore(t)
	s.apply("class plain {}")
	s.setQuota("{hard: {limits.cpu: 4, limits.memory: 4Gi}}", "{limits.cpu: 1, limits.memory: 1Gi}")
	for name, class := range map[string]string{"a": "builtin", "b": "plain", "c": "nginx"} {
		s.apply("claim shop/" + name + " {className: " + class + "}")
		s.expectResources("shop/"+name, "cpu 50m to 500m, memory 50Mi to 512Mi")
	}
	s.setQuota("{hard: {limits.cpu: 400, limits.memory: 400Gi}}", "{}")
	s.apply("claim shop/d {}")
	s.expectResources("shop/d", "cpu 50m to 4, memory 50Mi to 2Gi")

	s = newShippedStore(t)
	s.setQuota("{hard: {limits.cpu: 1, limits.memory: 1G}}", "{}")
	s.apply("claim shop/web {className: traefik}")
	s.expectResources("shop/web", "cpu 50m to 125m, memory 160Mi to 160Mi")
}

func TestRaisingAQuotaAdmitsAnotherClaimAndReplacesNoProxy(t *testing.T) {
	s := newShippedStore(t)
	s.setQuota("{hard: {limits.memory: 4Gi}}", "{}")
	for _, name := range []string{"a", "b", "c", "d"} {
		s.apply("claim shop/" + name + " {}")
		s.expectAdmitted("shop/" + name)
	}
	s.setQuota("{hard: {limits.memory: 8Gi}}", "{}")
	s.apply("claim shop/e {}")
	s.expectResources("shop/e", "cpu 50m to 4, memory 50Mi to 1Gi")
	s.expectResources("shop/a", "cpu 50m to 4, memory 50Mi to 512Mi")
}

func TestAQuotaDoesNotShrinkProxiesThatRun(t *testing.T) {
	s := newShippedStore(t)
	s.apply("claim shop/web {}")
	s.expectAdmitted("shop/web")
	s.setQuota("{hard: {limits.cpu: 8, limits.memory: 8Gi}}", "{}")
	s.expectResources("shop/web", "cpu 50m to 4, memory 50Mi to 2Gi")
}

func TestAQuotaCountsTheLimitThatTheLimitRangeGives(t *testing.T) {
	s := newShippedStore(t)
	s.apply("class plain {}")
	s.setLimitRange("{type: Container, default: {memory: 128Mi}}")
	s.apply("claim shop/web {className: plain}")
	s.expectAdmitted("shop/web")
	s.setQuota("{hard: {limits.memory: 256Mi}}", "{}")
	s.expectResources("shop/web", "cpu 50m to 0, memory 50Mi to 128Mi")
}
