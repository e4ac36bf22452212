package children

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

func TestAClaimGetsMoreProxiesOnlyOnceItsLargerOnesAreReplaced(t *testing.T) {
	const (
		large = "{replicas: 1, resources: {requests: {cpu: 2}, limits: {memory: 1Gi}}}"
		small = "{replicas: 1, resources: {requests: {cpu: 10m}, limits: {memory: 1Gi}}}"
		tiny  = "{replicas: 1, resources: {requests: {cpu: 1m}, limits: {memory: 1Gi}}}"
		roomy = "{replicas: 1, resources: {requests: {cpu: 10m}, limits: {memory: 2Gi}}}"
	)
	deploymentOf := func(settings string) *appsv1.Deployment { return render(t, settings).Deployment }
	proxyOf := func(settings string) Proxy {
		return Proxy{Pod: &corev1.Pod{Spec: deploymentOf(settings).Spec.Template.Spec}}
	}
	rollingOut := deploymentOf(small)
	rollingOut.Status = appsv1.DeploymentStatus{Replicas: 2, UpdatedReplicas: 1}
	stopping := proxyOf(large)
	stopping.DeletionTimestamp = &metav1.Time{}
	balancer := &plan.Balancer{
		Object: &berthv1.LoadBalancer{}, Claim: &plan.Claim{Stored: &berthv1.LoadBalancerClaim{}}, Serving: &plan.Serving{},
	}
	err := yaml.UnmarshalStrict([]byte(small), &balancer.Serving.Settings)
	if err != nil {
		t.Fatal(err)
	}
	balancer.Serving.Settings.Replicas = new(int32(5))

	for name, each := range map[string]struct {
		live    *appsv1.Deployment
		proxies []Proxy
		want    int32
	}{
		"the Deployment is new":           {nil, nil, 5},
		"only the replicas change":        {deploymentOf(small), []Proxy{proxyOf(small)}, 5},
		"the proxies grow":                {deploymentOf(tiny), []Proxy{proxyOf(tiny)}, 5},
		"the requests fall":               {deploymentOf(large), nil, 1},
		"the limits fall":                 {deploymentOf(roomy), nil, 1},
		"a large proxy is not replaced":   {rollingOut, []Proxy{proxyOf(large), proxyOf(small)}, 1},
		"a webhook enlarges each proxy":   {deploymentOf(small), []Proxy{proxyOf(large)}, 5},
		"the large proxy is only leaving": {rollingOut, []Proxy{stopping, proxyOf(small)}, 5},
	} {
		got := *Render(Options{}, balancer, each.proxies, nil, each.live).Deployment.Spec.Replicas
		if got != each.want {
			t.Errorf("when %s, the Deployment has %d replicas, want %d", name, got, each.want)
		}
	}
}
