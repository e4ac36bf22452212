package children

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// nodeWith returns a Node with addresses that are written like InternalIP=192.0.2.1.
func nodeWith(name string, addresses ...string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}}
	for _, each := range addresses {
		kind, address, _ := strings.Cut(each, "=")
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeAddressType(kind), Address: address})
	}
	return node
}

// reportOf returns a speaker's report with interfaces that are written like eth1=10.20.0.1/24.
func reportOf(addresses ...string) speakerapi.Report {
	var report speakerapi.Report
	for _, each := range addresses {
		name, prefix, _ := strings.Cut(each, "=")
		report.Interfaces = append(report.Interfaces, speakerapi.Interface{Name: name, Prefixes: []netip.Prefix{netip.MustParsePrefix(prefix)}})
	}
	return report
}

// onHosts returns the settings of a load balancer with exposure HostNetwork.
func onHosts(network speakerapi.Network) *plan.Serving {
	return &plan.Serving{
		Settings: berthv1.Settings{
			Exposure: berthv1.ExposureHostNetwork, Replicas: new(int32(2)), Resources: &berthv1.Resources{},
			Listeners: []berthv1.Listener{{Name: "http", Protocol: berthv1.ProtocolHTTP, Port: 80}},
		},
		Direct: &plan.Direct{ParsedNetwork: network, Families: []corev1.IPFamily{corev1.IPv4Protocol}, Access: berthv1.Access{
			AdminPort: 19254, AddressTypes: berthv1.AddressTypes{corev1.NodeInternalIP, corev1.NodeHostName},
		}},
	}
}

func cidr(text string) speakerapi.Network {
	return speakerapi.Network{CIDRs: []netip.Prefix{netip.MustParsePrefix(text)}}
}

func describeCandidates(candidates []Candidate) string {
	var lines []string
	for _, candidate := range candidates {
		if candidate.Obstacle != nil {
			lines = append(lines, candidate.Name+" "+candidate.Obstacle.Reason)
		} else {
			lines = append(lines, fmt.Sprint(candidate.Name, " ", candidate.Addresses))
		}
	}
	return strings.Join(lines, ", ")
}

func TestFindCandidatesFindsEachNodesAddress(t *testing.T) {
	nodes := []*corev1.Node{
		nodeWith("c", "ExternalIP=203.0.113.3"),
		nodeWith("a", "ExternalIP=203.0.113.1", "InternalIP=fd00::1", "InternalIP=192.0.2.1", "InternalIP=10.20.0.7"),
		nodeWith("b", "InternalIP=fd00::2", "Hostname=b.lan"),
	}
	speakers := map[string]speakerapi.Report{
		"a": reportOf("eth0=192.0.2.1/24", "eth1=10.20.0.1/24", "eth1=10.20.0.7/24"),
		"b": reportOf("eth1=10.20.0.99/32", "eth1=10.20.0.2/24", "eth1=fd20::2/64"),
		"c": reportOf("eth0=192.0.2.3/24"),
	}
	dual, external := onHosts(speakerapi.Network{Interface: "eth1"}), onHosts(speakerapi.Network{})
	dual.Direct.Families = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
	external.Direct.AddressTypes = berthv1.AddressTypes{corev1.NodeExternalIP, corev1.NodeInternalIP}
	virtual := &plan.Serving{Addresses: []plan.Address{{IP: netip.MustParseAddr("192.0.2.100")}}}
	for want, serving := range map[string]*plan.Serving{
		"a [192.0.2.1], b [b.lan], c NoAddress":              onHosts(speakerapi.Network{}),
		"a [203.0.113.1], b NoAddress, c [203.0.113.3]":      external,
		"a [10.20.0.7], b [10.20.0.2], c OffNetwork":         onHosts(cidr("10.20.0.0/16")),
		"a [10.20.0.7], b [10.20.0.2 fd20::2], c OffNetwork": dual,
		"a [], b OffNetwork, c []":                           virtual,
	} {
		if got := describeCandidates(FindCandidates(serving, nodes, speakers, nil)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}

	earlier := []berthv1.Node{{Name: "a", Addresses: []string{"10.20.0.7"}}, {Name: "c", Reason: ReasonOffNetwork}}
	got := describeCandidates(FindCandidates(dual, nodes, nil, earlier))
	if want := "a [10.20.0.7], b NetworkUnknown, c OffNetwork"; got != want {
		t.Errorf("with no reports: got %s, want %s", got, want)
	}
}

func TestNodeAffinityPicksLargeNodes(t *testing.T) {
	small, large := nodeWith("small"), nodeWith("large")
	small.Labels["cores"], large.Labels["cores"] = "4", "32"
	manyCores := corev1.NodeSelectorTerm{
		MatchExpressions: []corev1.NodeSelectorRequirement{requirement("cores", corev1.NodeSelectorOpGt, "16")},
	}
	serving := &plan.Serving{Settings: berthv1.Settings{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{manyCores}},
	}}}
	if got := describeCandidates(FindCandidates(serving, []*corev1.Node{small, large}, nil, nil)); got != "large []" {
		t.Errorf("selected %s, want large alone", got)
	}
	nodeAffinity(serving, nil)
	term := nodeAffinity(serving, []string{"off"}).RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0]
	if len(term.MatchExpressions) != 2 || term.MatchExpressions[0].Key != "cores" || len(term.MatchFields) != 1 {
		t.Errorf("the pod's term is %+v, want the claim's, Linux and the exclusion", term)
	}
}

func TestOffNetworkNodesReplaceProxiesOnlyWhenItMatters(t *testing.T) {
	off := &fault.Fault{Reason: ReasonOffNetwork}
	serving := onHosts(speakerapi.Network{})
	live := deployment(Options{}, metav1.ObjectMeta{}, serving, 2, []string{"b"})
	onC := []Proxy{{Pod: &corev1.Pod{Spec: corev1.PodSpec{NodeName: "c"}}}}
	a, b, c := Candidate{Node: nodeWith("a")}, Candidate{Node: nodeWith("b"), Obstacle: off}, Candidate{Node: nodeWith("c"), Obstacle: off}
	for name, each := range map[string]struct{ got, want []string }{
		"at first":                 {excludedNodes([]Candidate{a, b, c}, nil, nil), []string{"b", "c"}},
		"another node joins":       {excludedNodes([]Candidate{a, b, c}, nil, live), []string{"b"}},
		"a proxy runs on it":       {excludedNodes([]Candidate{a, b, c}, onC, live), []string{"b", "c"}},
		"a listed node is removed": {excludedNodes([]Candidate{a}, nil, live), []string{"b"}},
		"a listed node connects":   {excludedNodes([]Candidate{a, {Node: b.Node}}, nil, live), nil},
	} {
		if !slices.Equal(each.got, each.want) {
			t.Errorf("%s: excludes %v, want %v", name, each.got, each.want)
		}
	}
}

func TestAServiceKeepsItsControllersAnnotations(t *testing.T) {
	serving := onHosts(speakerapi.Network{})
	serving.Settings.Exposure = berthv1.ExposureClusterLoadBalancer
	serving.Direct.Service.Annotations = map[string]string{"pool": "old", "gone": "soon"}
	live := service(metav1.ObjectMeta{}, serving)
	live.Annotations["allocated-from"] = "old"
	serving.Direct.Service.Annotations = map[string]string{"pool": "new"}
	CopyService(service(metav1.ObjectMeta{}, serving), live)
	if got, want := fmt.Sprint(live.Annotations), "map[allocated-from:old berth.dev/class-annotations:pool pool:new]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
