package status

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
)

func TestOnlyNodesThatServeAreListed(t *testing.T) {
	candidate := func(name, address string) children.Candidate {
		return children.Candidate{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, Addresses: []string{address}}
	}
	on := func(node string, serving bool) children.Proxy {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "proxy-" + node}, Spec: corev1.PodSpec{NodeName: node}}
		return children.Proxy{Serving: serving, Pod: pod}
	}
	candidates := []children.Candidate{
		candidate("a", "192.0.2.10"), candidate("b", "192.0.2.9"), candidate("c", "192.0.2.9"), candidate("d", "d.lan"),
	}
	off := candidate("a", "")
	off.Obstacle = &fault.Fault{Reason: children.ReasonOffNetwork, Cause: "node a is off"}
	cloud := &corev1.Service{}
	cloud.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: "lb.example"}}
	for want, each := range map[string]struct {
		exposure berthv1.Exposure
		Observation
	}{
		"[192.0.2.9 192.0.2.10 d.lan] ready": {berthv1.ExposureNodePort, Observation{
			Candidates: candidates, Proxies: []children.Proxy{on("a", true), on("b", true), on("c", true), on("d", true)},
		}},
		"[192.0.2.10] ready single": {berthv1.ExposureNodePort, Observation{
			Candidates: candidates, Proxies: []children.Proxy{on("a", true), on("b", false)},
		}},
		"[192.0.2.9] ready single": {berthv1.ExposureNodePort, Observation{
			Candidates: candidates, Proxies: []children.Proxy{on("a", true), on("b", true)}, NotReporting: map[string]bool{"a": true},
		}},
		"[192.0.2.10] RoutesPending single": {berthv1.ExposureNodePort, Observation{
			Candidates: candidates, Proxies: []children.Proxy{on("a", true)}, OutdatedProxies: map[string]string{"proxy-a": "lags"},
		}},
		"[] ProxyStarting single": {berthv1.ExposureNodePort, Observation{
			Candidates: candidates, Proxies: []children.Proxy{on("a", false)},
		}},
		"[] NoNodeOnNetwork single": {berthv1.ExposureNodePort, Observation{Candidates: []children.Candidate{off}}},
		"[] Unschedulable single":   {berthv1.ExposureHostNetwork, Observation{}},
		"[] WaitingForAddress single": {berthv1.ExposureClusterLoadBalancer, Observation{
			Service: &corev1.Service{}, Proxies: []children.Proxy{on("a", true)},
		}},
		"[lb.example] ProxyStarting single": {berthv1.ExposureClusterLoadBalancer, Observation{Service: cloud}},
		"[lb.example] ready": {berthv1.ExposureClusterLoadBalancer, Observation{
			Service: cloud, Proxies: []children.Proxy{on("a", true), on("b", true)},
		}},
	} {
		each.Serving = &plan.Serving{
			Direct:    &plan.Direct{},
			Reachable: []string{"lb.example"},
			Settings:  berthv1.Settings{Exposure: each.exposure, Replicas: new(int32(2))},
		}
		health := Evaluate(each.Observation)
		got := []string{fmt.Sprint(health.Addresses), "ready"}
		if health.Problem != nil {
			got[1] = health.Problem.Reason
		}
		if health.SinglePoint != nil {
			got = append(got, "single")
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %v, want %s", each.exposure, got, want)
		}
	}
}
