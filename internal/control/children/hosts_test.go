package children

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// fakeCluster simulates the API server and the kubelets for one claim.
type fakeCluster struct {
	balancer   *plan.Balancer
	options    Options
	candidates []Candidate
	stored     map[string][]*appsv1.Deployment
	running    map[string]Proxy
}

func newFakeCluster(name string, stored map[string][]*appsv1.Deployment, nodes ...string) *fakeCluster {
	f := &fakeCluster{stored: stored, running: map[string]Proxy{}, balancer: &plan.Balancer{
		Object:  &berthv1.LoadBalancer{ObjectMeta: metav1.ObjectMeta{Name: name}},
		Claim:   &plan.Claim{Stored: &berthv1.LoadBalancerClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}},
		Serving: onHosts(speakerapi.Network{}),
	}}
	for _, node := range nodes {
		f.candidates = append(f.candidates, Candidate{Node: nodeWith(node), Addresses: []string{"192.0.2.1"}})
	}
	return f
}

// reconcile runs PlanHosts and stores its Deployments. It returns the plan, and the joined names of the nodes whose pod changed.
func (f *fakeCluster) reconcile() (hosts []NodePlan, changed string) {
	var proxies []Proxy
	for _, proxy := range f.running {
		proxies = append(proxies, proxy)
	}
	hosts = PlanHosts(f.options, f.balancer, f.candidates, proxies, f.stored)
	for _, host := range hosts {
		if host.Desired == nil && !host.Remove {
			continue
		}
		f.stored[host.Name] = slices.DeleteFunc(f.stored[host.Name], func(each *appsv1.Deployment) bool { return each == host.Live })
		if host.Desired != nil {
			f.stored[host.Name] = append(f.stored[host.Name], host.Desired)
			if host.Live == nil || revisionOf(host.Live) != revisionOf(host.Desired) {
				changed += host.Name
			}
		}
	}
	return hosts, changed
}

// start replaces each node's pod with a pod from the node's newest stored Deployment.
func (f *fakeCluster) start(serving bool, nodes ...string) {
	for _, node := range nodes {
		template := f.stored[node][len(f.stored[node])-1].Spec.Template.DeepCopy()
		template.Spec.NodeName = node
		f.running[node] = Proxy{Pod: &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, Serving: serving}
	}
}

// expect reconciles once, and checks which nodes' pods changed.
func (f *fakeCluster) expect(t *testing.T, when, want string) []NodePlan {
	t.Helper()
	hosts, changed := f.reconcile()
	if changed != want {
		t.Fatalf("%s: replaced %q, want %q", when, changed, want)
	}
	return hosts
}

func TestHostsAreReplacedOneAtATime(t *testing.T) {
	f := newFakeCluster("web", map[string][]*appsv1.Deployment{}, "a", "b", "c", "d")
	f.expect(t, "at first", "abcd")
	f.start(true, "b", "c", "d")
	f.start(false, "a")
	f.expect(t, "at rest", "")

	f.options.Image = "broken"
	f.expect(t, "a node that never served holds nothing up", "ab")
	f.expect(t, "while the old proxy still runs", "")
	f.start(false, "a", "b")
	if hosts := f.expect(t, "while the new one does not serve", ""); !hosts[1].DelaysRollout() || !hosts[2].Outdated {
		t.Errorf("b halts: %t, and c is outdated: %t", hosts[1].DelaysRollout(), hosts[2].Outdated)
	}

	f.options.Image = "mended"
	f.expect(t, "a mend goes to the broken nodes first", "ab")
	f.start(true, "b")
	f.expect(t, "then to the next", "c")
	f.candidates[2].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	f.expect(t, "a node that is lost holds nothing up", "d")
}

func TestASecondClaimWaitsWithoutAPod(t *testing.T) {
	stored := map[string][]*appsv1.Deployment{}
	first, second := newFakeCluster("first", stored, "a"), newFakeCluster("second", stored, "a", "b")
	second.balancer.Serving.Direct.AdminPort++
	first.expect(t, "the first claim", "a")
	hosts := second.expect(t, "the second claim", "b")
	got := hosts[0].Diagnose(nil, nil)
	if got == nil || !strings.Contains(got.Message(), "on node a, port 80/TCP is taken by claim shop/first") {
		t.Errorf("node a: %+v", got)
	}
	unrelated := newFakeCluster("third", stored, "a")
	unrelated.balancer.Claim.Stored.Namespace = "blog"
	hosts, _ = unrelated.reconcile()
	got = hosts[0].Diagnose(nil, nil)
	if got == nil || !strings.Contains(got.Message(), "taken by a claim of another namespace;") {
		t.Errorf("another namespace is told: %+v", got)
	}

	first.balancer.Serving.Direct.ParsedNetwork, second.balancer.Serving.Direct.ParsedNetwork = cidr("192.0.2.0/24"), cidr("10.20.0.0/24")
	second.candidates = []Candidate{{Node: nodeWith("a"), Addresses: []string{"10.20.0.1"}}}
	first.expect(t, "the first claim on its own network", "a")
	second.expect(t, "the second claim on another", "a")
}

func TestHostsThatAreLeftOutSayWhy(t *testing.T) {
	f := newFakeCluster("web", map[string][]*appsv1.Deployment{}, "b", "c", "d")
	f.reconcile()
	f.start(true, "b", "c")
	control := []corev1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}}
	f.candidates = append([]Candidate{{Node: nodeWith("a"), Addresses: []string{"192.0.2.1"}}}, f.candidates...)
	f.candidates[1].Spec.Taints, f.candidates[3].Spec.Taints = control, control
	f.balancer.Serving.Direct.MaxNodes = 2
	reasons := func() (got string) {
		hosts, _ := f.reconcile()
		for _, host := range hosts {
			got += host.Name + ":"
			if host.Obstacle != nil {
				got += host.Obstacle.Reason
			}
			got += " "
		}
		return got
	}
	if got, want := reasons(), "a:LimitExceeded b: c: d:Tainted "; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	f.balancer.Serving.Direct.MaxNodes = 0
	f.balancer.Serving.Settings.Tolerations = []corev1.Toleration{{Key: control[0].Key, Operator: corev1.TolerationOpExists}}
	if got, want := reasons(), "a: b: c: d: "; got != want {
		t.Errorf("tolerated and with no limit: got %s, want %s", got, want)
	}
}

func TestAProxyThatCouldNotComeBackIsNotReplaced(t *testing.T) {
	f := newFakeCluster("web", map[string][]*appsv1.Deployment{}, "a", "b", "c")
	f.reconcile()
	f.start(true, "a", "b", "c")
	dedicated := []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	f.candidates[0].Spec.Taints, f.candidates[1].Spec.Taints = dedicated, dedicated
	if hosts := f.expect(t, "a taint alone", ""); hosts[0].Obstacle != nil {
		t.Errorf("node a: %+v", hosts[0].Obstacle)
	}

	f.options.Image = "next"
	kept := f.expect(t, "an upgrade", "c")[0]
	if got := kept.Diagnose(nil, nil); got == nil || got.Reason != ReasonTainted || !kept.Serves() {
		t.Errorf("node a serves: %t, with %+v", kept.Serves(), got)
	}
	f.start(true, "c")
	f.expect(t, "while the taints last", "")
	f.candidates[1].Spec.Taints = nil
	f.expect(t, "once one is lifted", "b")
}

func TestANodeWhosePortIsTakenLeavesItsPlaceToAnother(t *testing.T) {
	f := newFakeCluster("web", map[string][]*appsv1.Deployment{}, "a", "b", "c")
	f.balancer.Serving.Direct.MaxNodes = 1
	f.expect(t, "at first", "a")
	f.start(false, "a")
	pending := f.running["a"].Pod
	pending.Spec.NodeName = ""
	pending.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
	}
	f.expect(t, "once the scheduler has turned a down", "b")
	f.start(true, "b")
	f.expect(t, "at rest", "")

	f.start(false, "a")
	if hosts := f.expect(t, "once the port is free", ""); !hosts[0].Remove || !hosts[1].Serves() {
		t.Errorf("a goes: %t, and b serves: %t; want the limit kept by the one that serves", hosts[0].Remove, hosts[1].Serves())
	}
}

func TestANodeWhoseLinkIsDownKeepsItsProxyButDoesNotServe(t *testing.T) {
	f := newFakeCluster("web", map[string][]*appsv1.Deployment{})
	f.balancer.Serving.Direct.ParsedNetwork = cidr("10.20.0.0/24")
	nodes, report := []*corev1.Node{nodeWith("a")}, reportOf("eth0=192.0.2.1/24", "eth1=10.20.0.1/24")
	speakers := map[string]speakerapi.Report{"a": report}
	f.candidates = FindCandidates(f.balancer.Serving, nodes, speakers, nil)
	f.reconcile()
	f.start(true, "a")
	expect := func(when string, serves bool, earlier ...berthv1.Node) {
		t.Helper()
		f.candidates = FindCandidates(f.balancer.Serving, nodes, speakers, earlier)
		if host := f.expect(t, when, "")[0]; host.Serves() != serves || host.Remove {
			t.Errorf("%s: it serves: %t, and goes: %t, with %+v", when, host.Serves(), host.Remove, host.Obstacle)
		}
	}
	report.Interfaces[0].Down = true
	expect("with another network's link down", true)
	report.Interfaces[1].Down = true
	expect("with its own down", false)
	delete(speakers, "a")
	expect("after the operator's restart", false, berthv1.Node{Name: "a", Addresses: []string{"10.20.0.1"}, Reason: ReasonLinkDown})
	speakers["a"], report.Interfaces[1].Down = report, false
	expect("with the link back", true)
}

func TestANewAddressIsServedOnlyByTheNewProxy(t *testing.T) {
	f := newFakeCluster("web", map[string][]*appsv1.Deployment{}, "a")
	f.balancer.Serving.Direct.ParsedNetwork = speakerapi.Network{Interface: "eth1"}
	f.candidates[0].Addresses = []string{"10.20.0.1", "fd20::1"}
	f.reconcile()
	f.start(true, "a")
	f.candidates[0].Addresses = []string{"10.20.0.42", "fd20::1"}
	if got := f.expect(t, "after a new lease", "a")[0].ServedAddresses(); !slices.Equal(got, []string{"fd20::1"}) {
		t.Errorf("the old proxy is said to serve %v", got)
	}
	f.start(true, "a")
	if got := f.expect(t, "once replaced", "")[0].ServedAddresses(); len(got) != 2 {
		t.Errorf("the new proxy is said to serve %v", got)
	}
}
