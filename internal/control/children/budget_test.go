package children

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestAMissingProxyDelaysADrainOnlyWhileItMayYetStart(t *testing.T) {
	const (
		ready    = `status: {conditions: [{type: Ready, status: "True"}]}`
		stopping = `{metadata: {deletionTimestamp: "2030-01-01T00:01:00Z"}, ` + ready + `}`
		starting = `status: {conditions: [{type: Ready, status: "False"}]}`
		pending  = `status: {conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}`
		crashing = `status: {containerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}}]}`
		noImage  = `status: {containerStatuses: [{state: {waiting: {reason: ImagePullBackOff}}}]}`

		justShort = `{type: Available, status: "False", lastTransitionTime: "2029-12-31T23:59:50Z"}`
		longShort = `{type: Available, status: "False", lastTransitionTime: "2029-12-31T23:59:00Z"}`
		available = `{type: Available, status: "True", lastTransitionTime: "2029-12-31T00:00:00Z"}`
		refused   = justShort + `, {type: ReplicaFailure, status: "True"}`
	)
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, each := range map[string]struct {
		replicas, conditions string
		pods                 []string
		// evictable is how many ready proxies Kubernetes lets a drain evict at once.
		evictable int
		again     time.Duration
	}{
		"all are ready":                 {"2", available, []string{ready, ready}, 1, 0},
		"there is one replica":          {"1", available, []string{ready}, 1, 0},
		"a rollout is stuck":            {"2", available, []string{ready, ready, pending}, 1, 0},
		"one is pending":                {"2", justShort, []string{ready, pending}, 1, 0},
		"three are pending":             {"5", justShort, []string{ready, ready, pending, pending, pending}, 1, 0},
		"one crashes":                   {"2", justShort, []string{ready, crashing}, 1, 0},
		"one has no image":              {"2", justShort, []string{ready, noImage}, 1, 0},
		"one cannot be created":         {"2", refused, []string{ready}, 1, 0},
		"one never starts":              {"2", longShort, []string{ready, starting}, 1, 0},
		"one is being replaced":         {"2", justShort, []string{ready, stopping, starting}, 0, 50 * time.Second},
		"the Deployment has yet to see": {"2", available, []string{ready, stopping}, 0, 0},
	} {
		children, live := render(t, "replicas: "+each.replicas), &appsv1.Deployment{}
		err := yaml.UnmarshalStrict([]byte("status: {conditions: ["+each.conditions+"]}"), live)
		if err != nil {
			t.Fatal(err)
		}
		var proxies []Proxy
		healthy := 0
		for _, text := range each.pods {
			pod := &corev1.Pod{}
			err = yaml.UnmarshalStrict([]byte(text), pod)
			if err != nil {
				t.Fatal(err)
			}
			proxies = append(proxies, Proxy{Pod: pod})
			if text == ready {
				healthy++
			}
		}
		again := children.AllowMissingProxies(live, proxies, now)
		mustStay := int(*children.Deployment.Spec.Replicas) - children.Budget.Spec.MaxUnavailable.IntValue()
		if healthy-mustStay != each.evictable || again != each.again {
			t.Errorf("when %s, %d may be evicted and the wait is %s; want %d and %s", name, healthy-mustStay, again, each.evictable, each.again)
		}
	}
}
