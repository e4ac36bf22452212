package doctor

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

func TestChecks(t *testing.T) {
	addToPool := func(text string) func(cluster) {
		return func(c cluster) { c.Pools[0].Spec.Addresses = append(c.Pools[0].Spec.Addresses, text) }
	}
	editNode2 := func(edit func(*nodes.Record)) func(cluster) { return func(c cluster) { c.editRecord("node2", edit) } }
	withCondition := func(kind, reason string) func(cluster) {
		return func(c cluster) { c.setFalseCondition(kind, reason, time.Hour) }
	}
	for _, test := range []struct {
		name, checks, words string
		cause               func(cluster)
	}{
		{"healthy", "", "", func(cluster) {}},
		{"what CNIs set up", "", "", func(c cluster) {
			c.addRoutes(
				route("10.244.2.0/24", "192.168.1.12", "eth0"),
				route("10.244.2.0/24", "10.244.2.0", "flannel.1"),
				route("10.244.2.64/26", "192.168.1.12", "eth0"),
				route("10.244.0.0/16", "10.244.1.7", "cilium_host"),
				route("10.96.0.0/16", "192.168.1.1", "eth0"),
				route("0.0.0.0/1", "172.27.0.1", "tun0"),
				route("192.168.0.0/16", "192.168.1.1", "eth0"),
			)
			c.editRecord("node1", func(r *nodes.Record) {
				r.Interfaces = append(r.Interfaces, link("kube-ipvs0", "10.96.0.1/32"), link("eth0", "192.168.1.200/32"))
			})
		}},
		{"cluster DNS", "", "", func(c cluster) {
			addYAML(c.t, &c.Services, `spec: {clusterIPs: [10.96.0.10], ports: [{port: 53}]}`)
			editNode2(func(r *nodes.Record) { r.DNS = append(ips("10.96.0.10"), ips("127.0.0.53")...) })(c)
		}},
		{"a node gets a new lease after a power cut", "ServiceCIDROverlap NodeAddressStale PodUnreachable NodeOnDHCP",
			"node2 has 192.168.1.42 on a lease, so DHCP is the likely cause", func(c cluster) {
				c.addRoutes(route("10.96.4.0/22", "192.168.1.1", "eth0"))
				editNode2(func(r *nodes.Record) {
					r.Interfaces[0], r.Leased = link("eth0", "192.168.1.42/24"), ips("192.168.1.42")
				})(c)
				c.setProbeOutcome(reachapi.NoRoute)
			}},
		{"Services on a LAN", ServiceCIDROverlap, "overlaps the LAN 10.96.4.0/22 on eth1 of node node2", editNode2(func(r *nodes.Record) {
			r.Interfaces = append(r.Interfaces, link("eth1", "10.96.4.2/22"))
		})},
		{"Services on a DNS server", ServiceCIDROverlap, "the DNS server 10.96.0.53",
			editNode2(func(r *nodes.Record) { r.DNS = ips("10.96.0.53") })},
		{"pods on a route", PodCIDROverlap, "10.244.0.0/14", func(c cluster) { c.addRoutes(route("10.244.0.0/14", "192.168.1.3", "eth0")) }},
		{"pool on a gateway", PoolOverlap, "the gateway 192.168.1.1 of nodes node1, node2", addToPool("192.168.1.1")},
		{"pool on a node", PoolOverlap, "of node node2", addToPool("192.168.1.12")},
		{"pool on Services", PoolOverlap, "Service CIDR", addToPool("10.96.1.0/28")},
		{"pool routed away", PoolOverlap, "via 192.168.1.3", func(c cluster) { c.addRoutes(route("192.168.1.208/28", "192.168.1.3", "eth0")) }},
		{"stale route", NodeAddressStale, "node1 still routes 10.244.2.0/24", func(c cluster) {
			c.addRoutes(route("10.244.2.0/24", "192.168.1.77", "eth0"))
		}},
		{"changed", NodeAddressChanged, "192.168.1.77", editNode2(func(r *nodes.Record) {
			r.Former, r.ChangedAt = ips("192.168.1.77"), time.Now().Add(-time.Hour)
		})},
		{"changed long ago", "", "", editNode2(func(r *nodes.Record) { r.Former, r.ChangedAt = ips("192.168.1.77"), time.Now().Add(-2*day) })},
		{"leased in a cloud", "", "", func(c cluster) {
			c.Nodes[1].Spec.ProviderID = "gce://a/b/c"
			editNode2(func(r *nodes.Record) { r.Leased = ips("192.168.1.12") })(c)
		}},
		{"dead node", NodeUnreachable, "not Ready", func(c cluster) {
			c.kubeletErrors["node2"] = errors.New("no answer")
			c.Nodes[1].Status.Conditions = nil
			c.unreachedPods = []unreachedPod{{c.allPods[0], errors.New("no answer")}}
			editNode2(func(r *nodes.Record) { r.Reporting = false })(c)
			c.setProbeOutcome(reachapi.Silent)
		}},
		{"API server to pod", PodUnreachable, "the API server cannot reach pods on node node2", func(c cluster) {
			c.unreachedPods = []unreachedPod{{c.allPods[0], errors.New("no answer")}}
		}},
		{"proxy to pod", PodUnreachable, "proxy proxy-1 on node node1 cannot reach pods on node node2", func(c cluster) {
			c.setProbeOutcome(reachapi.Silent)
		}},
		{"operator", OperatorDown, "", func(c cluster) { c.Deployments[0].Status.ReadyReplicas = 0 }},
		{"new operator", "", "just been installed", func(c cluster) { c.installOperatorNow("ContainerCreating") }},
		{"new operator with no image", OperatorDown, "cannot run image example.test/berth:1: ErrImagePull", func(c cluster) {
			c.installOperatorNow("ErrImagePull")
		}},
		{"speaker", SpeakerNotReporting, "speaker2", editNode2(func(r *nodes.Record) { r.Reporting = false })},
		{"heartbeats", HeartbeatsBlocked, "node2 gets no heartbeats from node1",
			editNode2(func(r *nodes.Record) { r.SilentPeers = []string{"node1"} })},
		{"IPVS", StrictARP, "arp_ignore", editNode2(func(r *nodes.Record) { r.IPVS = true })},
		{"strict IPVS", "", "", editNode2(func(r *nodes.Record) { r.IPVS, r.StrictARP = true, true })},
		{"foreign", ForeignMachine, "said by the operator", withCondition("Ready", "AddressAnsweredByOther")},
		{"port taken", PortClash, "", withCondition("Ready", "PortTaken")},
		{"no holder", ClaimNotReady, "NoHolder", withCondition("Ready", "NoHolder")},
		{"starting", "", "less than a minute", func(c cluster) { c.setFalseCondition("Ready", "ProxyStarting", time.Second) }},
		{"one node", SinglePointOfFailure, "", withCondition("HighlyAvailable", "SinglePointOfFailure")},
		{"no CA", CertificateNotIssued, "", withCondition("CertificateIssued", "CANotFound")},
		{"bad pool", PoolNotReady, "nonsense", func(c cluster) {
			addYAML(c.t, &c.Pools, `{metadata: {name: bad}, spec: {addresses: [nonsense]}}`)
		}},
		{"bad class", ClassNotReady, "", func(c cluster) {
			addYAML(c.t, &c.Classes, `{metadata: {name: other},
  spec: {provider: builtin, ingressClassGrants: [{name: old, claimRef: {namespace: shop, name: web}}]}}`)
		}},
		{"Service with no pool", ServiceNotReady, "PoolNotFound", func(c cluster) {
			addYAML(c.t, &c.Services, `{metadata: {name: db, namespace: shop, annotations: {berth.dev/pool: gone}},
  spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth}}`)
		}},
		{"Service with a mistyped class", ServiceNotReady, "WrongClass", func(c cluster) {
			addYAML(c.t, &c.Services, `{metadata: {name: db, namespace: shop}, spec: {type: LoadBalancer, loadBalancerClass: berth.dev/bert}}`)
		}},
		{"endpoint unknown to the proxy", "", "route table", func(c cluster) { c.setProbeOutcome(reachapi.Unknown) }},
		{"refused", WrongPort, "refuses connections to 10.244.2.5:8080", func(c cluster) { c.setProbeOutcome(reachapi.Refused) }},
		{"undeclared port that answers", "", "", func(c cluster) { c.allPods[0].Spec.Containers[0].Ports[0].ContainerPort = 9090 }},
		{"unknown port name", WrongPort, "declare port 8080", func(c cluster) {
			c.Services[0].Spec.Ports[0].TargetPort, c.EndpointSlices = intstr.FromString("web"), nil
		}},
		{"no pods", NoReadyEndpoint, "app=store", func(c cluster) { c.EndpointSlices, c.allPods = nil, nil }},
		{"new pods", "", "just been created", func(c cluster) { c.EndpointSlices, c.allPods[0].CreationTimestamp = nil, metav1.NewTime(c.now) }},
		{"no Service", RouteFault, "ServiceNotFound", func(c cluster) { c.Services = nil }},
		{"unknown class", IngressUnserved, `"nginx"`, func(c cluster) { addYAML(c.t, &c.Ingresses, `spec: {ingressClassName: nginx}`) }},
		{"another controller's", "", "", func(c cluster) {
			addYAML(c.t, &c.Ingresses, `spec: {ingressClassName: other}`)
			addYAML(c.t, &c.IngressClasses, `{metadata: {name: other}, spec: {controller: example.com/other}}`)
		}},
		{"expiring", CertificateExpiring, "in 3 days", func(c cluster) { c.setCertificate("shop.test", 3*day) }},
		{"expiring tomorrow", CertificateExpiring, "in 24 hours", func(c cluster) { c.setCertificate("shop.test", day) }},
		{"an unanswered probe is described", PodUnreachable, "on node node2: no answer", func(c cluster) { c.setProbeOutcome(reachapi.Silent) }},
		{"other host", CertificateHostMismatch, "other.test", func(c cluster) { c.setCertificate("other.test", 60*day) }},
		{"wrong record", HostNotResolving, "192.0.2.9", func(c cluster) { c.dnsAnswers["shop.test"] = dnsAnswer{addresses: ips("192.0.2.9")} }},
		{"no resolver", "", "DNS for host shop.test", func(c cluster) { c.dnsAnswers["shop.test"] = dnsAnswer{err: errors.New("timeout")} }},
		{"before installation", "", "not installed", cluster.uninstall},
		{"faults before installation", "NodeAddressStale StrictARP PortClash NoReadyEndpoint CertificateExpiring",
			"public-ip of node2 still names 192.168.1.77", func(c cluster) {
				c.uninstall()
				c.setCertificate("shop.test", -day)
				c.nodeAnnotations["node2"] = map[string]string{flannelPrefix + "public-ip": "192.168.1.77"}
				c.kubeProxy.Mode, c.EndpointSlices, c.allPods[0].Spec.Containers[0].Ports[0].HostPort = "ipvs", nil, 80
			}},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := healthyCluster(t)
			test.cause(c)
			report := c.report()
			var checks []string
			for _, finding := range report.Findings {
				checks = append(checks, finding.Check)
				if len(finding.Evidence) == 0 || finding.Remedy == "" {
					t.Errorf("no evidence or no remedy in %+v", finding)
				}
			}
			if strings.Join(checks, " ") != test.checks || !strings.Contains(fmt.Sprint(report), test.words) {
				t.Errorf("want [%s] and %q, got %v", test.checks, test.words, report)
			}
		})
	}
}

func TestThePrintedPolicyLetsTheProxyIn(t *testing.T) {
	for _, policy := range []string{
		`{metadata: {namespace: shop}, spec: {policyTypes: [Ingress]}}`,
		`{metadata: {namespace: shop}, spec: {policyTypes: [Ingress], ingress: [{from: [{podSelector: {}}]}]}}`,
		`{metadata: {namespace: shop}, spec: {policyTypes: [Ingress], ingress: [{ports: [{port: 80}, {port: 8080, protocol: UDP}]}]}}`,
		`{metadata: {namespace: shop}, spec: {policyTypes: [Ingress],
  ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.244.1.0/24]}}]}]}}`,
		`{metadata: {namespace: berth-system}, spec: {policyTypes: [Egress]}}`,
	} {
		c := healthyCluster(t)
		c.addPolicy(policy)
		c.setProbeOutcome(reachapi.Silent)
		found := c.report().Findings
		if len(found) != 1 || found[0].Check != NetworkPolicyBlocks {
			t.Fatalf("%s: got %v", policy, found)
		}
		_, manifest, _ := strings.Cut(found[0].Remedy, "\n")
		c.addPolicy(manifest)
		c.setProbeOutcome(reachapi.Connected)
		if found := c.report().Findings; len(found) > 0 {
			t.Errorf("%s\nleaves %v", manifest, found)
		}
	}
}

func TestATakenPortIsReportedOnceForEachNode(t *testing.T) {
	c := healthyCluster(t)
	c.setFalseCondition("Ready", "PortTaken", time.Hour)
	const said = "no node serves: taken on node1. taken on node2. taken on node3. status.nodes has 1 more"
	c.Claims[0].Status.Conditions[0].Message = said
	for i := range 4 {
		c.Claims[0].Status.Nodes = append(c.Claims[0].Status.Nodes, berthv1.Node{Reason: "PortTaken", Message: fmt.Sprint("taken on node", i+1)})
	}
	if found := c.report().Findings; len(found) != 1 || shortList(found[0].Evidence) != said+", taken on node4" {
		t.Errorf("got %v", found)
	}
}

func TestOnlyPodsAreProbed(t *testing.T) {
	c := healthyCluster(t)
	c.EndpointSlices[0].Endpoints[0].Addresses = []string{"10.244.2.5", "192.0.2.7"}
	r := c.report()
	asked := c.chooseProxyProbes(&r)
	if len(asked) != 1 || shortList(asked[0].endpoints) != "10.244.2.5:8080" || !strings.Contains(shortList(r.NotChecked), "not pods") {
		t.Errorf("asked %v, and left out %v", asked, r.NotChecked)
	}
}

func TestLookUp(t *testing.T) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var server sync.WaitGroup
	defer server.Wait()
	defer conn.Close()
	server.Go(func() {
		for buffer := make([]byte, 1500); ; {
			var message dnsmessage.Message
			n, from, err := conn.ReadFrom(buffer)
			if err != nil || message.Unpack(buffer[:n]) != nil {
				return
			}
			message.Response, message.Authoritative = true, true
			if asked := message.Questions[0]; asked.Name.String() != "berth-doctor.shop.test." {
				message.RCode = dnsmessage.RCodeNameError
			} else if asked.Type == dnsmessage.TypeA {
				message.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: asked.Name, Class: asked.Class},
					Body:   &dnsmessage.AResource{A: [4]byte{192, 0, 2, 1}},
				}}
			}
			packed, _ := message.Pack()
			_, _ = conn.WriteTo(packed, from)
		}
	})
	for host, want := range map[string]string{"*.shop.test": "192.0.2.1", "gone.test": ""} {
		got := lookUp(t.Context(), netip.MustParseAddrPort(conn.LocalAddr().String()), host)
		if got.err != nil || shortList(got.addresses) != want {
			t.Errorf("%s: got %v, want %q", host, got, want)
		}
	}
}

func TestTheManualListsEveryCheck(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/reference/doctor.md")
	if err != nil {
		t.Fatal(err)
	}
	var listed []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([A-Z]\\w+)` \\|").FindAllSubmatch(manual, -1) {
		listed = append(listed, string(row[1]))
	}
	if !slices.Equal(listed, Checks()) {
		t.Errorf("the manual lists %v, want %v", listed, Checks())
	}
}
