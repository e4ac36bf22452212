//go:build e2e && verify

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
)

// runDoctor runs the doctor and checks the form of its output: each finding has evidence and a remedy, and the exit
// code matches the findings.
func (c *cliFixture) runDoctor() []doctor.Finding {
	c.t.Helper()
	command := exec.CommandContext(c.t.Context(), berthProgram, "doctor", "--dns-server", c.dns.address, "-o", "json")
	command.Dir = repoRoot
	output, err := command.Output()
	var report struct{ Findings []doctor.Finding }
	if json.Unmarshal(output, &report) != nil || (exitCode(err) == 0) != (len(report.Findings) == 0) {
		c.t.Fatalf("the doctor ended with %v, and printed:\n%s", err, output)
	}
	for _, finding := range report.Findings {
		if len(finding.Evidence) == 0 || finding.Remedy == "" {
			c.t.Errorf("no evidence or no remedy in %+v", finding)
		}
	}
	return report.Findings
}

func (c *cliFixture) awaitNoFinding() {
	c.t.Helper()
	eventually(c.t, "the doctor to find nothing", func() error {
		began := time.Now()
		if findings := c.runDoctor(); len(findings) > 0 {
			return fmt.Errorf("it finds %+v", findings)
		}
		c.t.Logf("the doctor found nothing, in %s", time.Since(began).Round(10*time.Millisecond))
		return nil
	})
}

// awaitFindings waits for one run of the doctor to report all the findings. Each is a check's name, followed by words
// that the finding must contain.
func (c *cliFixture) awaitFindings(wanted ...[]string) {
	c.t.Helper()
	eventually(c.t, "the doctor to name every fault", func() error {
		findings := c.runDoctor()
		missing := slices.DeleteFunc(slices.Clone(wanted), func(want []string) bool {
			return slices.ContainsFunc(findings, func(f doctor.Finding) bool {
				text := fmt.Sprint(f.Object, " ", f.Summary, " ", f.Evidence)
				return f.Check == want[0] && !slices.ContainsFunc(want[1:], func(word string) bool { return !strings.Contains(text, word) })
			})
		})
		if len(missing) > 0 {
			return fmt.Errorf("it does not name %q in %+v", missing, findings)
		}
		return nil
	})
	began := time.Now()
	output := c.berth(1, "doctor", "--dns-server", c.dns.address)
	c.t.Logf("in %s the doctor says:\n%s", time.Since(began).Round(10*time.Millisecond), output)
}

func (c *cliFixture) causeEachFault() {
	m := c.newTeam("faults", "admin")
	m.deployEchoOn("app", "node1")
	m.expose("wrong", "app", 8999, 1)
	m.expose("empty", "nothing", reply.FirstPort, 0)
	m.certify("short", "short.test")
	m.certify("other", "other.test")
	faulty := m.ingress("faulty", "single",
		rule("short.test", prefix("/wrong", "wrong"), prefix("/empty", "empty")), rule("uncovered.test", prefix("/", "app")))
	faulty.Spec.TLS = []networkingv1.IngressTLS{
		{Hosts: []string{"short.test"}, SecretName: "short"},
		{Hosts: []string{"uncovered.test"}, SecretName: "other"},
	}
	m.create(faulty)
	m.create(m.ingress("orphan", "misspelt", rule("orphan.test", prefix("/", "app"))))
	m.claim("single", berthv1.Settings{Replicas: new(int32(1)), NodeAffinity: onNodes("node1")})

	const mac = "02:f0:00:00:00:02"
	taken := lanAddresses(63)[:1]
	c.plugInMachine("squatter", mac, taken)
	m.claim("squatted", berthv1.Settings{PoolName: c.newPool(m.namespace, taken[0].String()).Name})
	gateway := c.newPool("gateway", clientAddress)

	m.listenOnNode1()
	class := c.newClass("clash", berthv1.LoadBalancerClassSpec{AllowedExposures: []berthv1.Exposure{berthv1.ExposureHostNetwork}})
	m.claimOf(class, "clash", berthv1.Settings{Listeners: httpOn(reply.FirstPort), NodeAffinity: onNodes("node1")})

	// An office network behind the second LAN's router, within the pods' range.
	const office = "10.244.3.240/28 via 198.19.0.1"
	c.ipOn("node1", "route add "+office)
	c.block(fmt.Sprint("udp dport ", speakerapi.HeartbeatPort), "iifname node2 ip daddr 10.244.3.0/24",
		"iifname node1 ip daddr 10.244.3.0/24", "iifname cp ip daddr 10.244.2.0/24", "iifname cp ip daddr 10.244.3.0/24")
	c.awaitFindings(
		[]string{"PodCIDROverlap", "10.244.3.240/28", "node1"},
		[]string{"PoolOverlap", "gateway", clientAddress},
		[]string{"PodUnreachable", "proxy", "node1", "node3"},
		[]string{"PodUnreachable", "API server", "node2"},
		[]string{"PodUnreachable", "API server", c.app.namespace + "/app-", "node3"}, // That pod has no HTTP probe.
		[]string{"NoReadyEndpoint", m.namespace + "/empty"},
		[]string{"WrongPort", m.namespace + "/wrong", "8999"},
		[]string{"PortClash", "node1", fmt.Sprint(reply.FirstPort)},
		[]string{"SinglePointOfFailure", m.namespace + "/single"},
		[]string{"HeartbeatsBlocked", "node1", "node2"},
		[]string{"ForeignMachine", mac, taken[0].String()},
		[]string{"IngressUnserved", m.namespace + "/orphan"},
		[]string{"HostNotResolving", "short.test"},
		[]string{"CertificateExpiring", "short"},
		[]string{"CertificateHostMismatch", "uncovered.test"},
	)
	expectLines(c.t, c.berth(1, "explain", "http://"+appHost+"/", "--probe", "--dns-server", c.dns.address), "node3")
	c.unblock()
	c.ipOn("node1", "route delete "+office)
	must(c.t, c.Delete(c.t.Context(), gateway))
	c.kubectl("delete", "--namespace", m.namespace, "--wait=false", "--all", "loadbalancerclaims,ingresses,pods")
}

// After a power cut the workers have new leases, and the office has a network and a DNS server within the Service range.
func (c *cliFixture) diagnoseNetworkConflicts() {
	resolver := onlab.File("node2/resolv.conf")
	usual, err := os.ReadFile(resolver)
	must(c.t, err)
	must(c.t, os.WriteFile(resolver, []byte("nameserver 10.96.200.53\n"), 0o644))
	c.lab("poweroff", "node2")
	c.lab("poweron", "node2", "42")
	defer func() {
		c.dumpIfFailed()
		must(c.t, os.WriteFile(resolver, usual, 0o644))
		c.lab("poweroff", "node2")
		c.lab("poweroff", "node3")
		booted := c.powerOn("node2", "node3")
		eventually(c.t, "the workers to be back", func() error {
			speakers := c.component("speaker")
			if err := onlab.CheckRunning(c.podOn("node2", speakers), booted); err != nil {
				return err
			}
			return onlab.CheckRunning(c.podOn("node3", speakers), booted)
		})
	}()
	c.ipOn("node2", "address change 198.18.0.42/24 dev eth0 valid_lft 3600 preferred_lft 3600")
	c.ipOn("node2", "address add 10.96.200.12/24 dev eth1")
	// This kubelet is pinned to its old address, so nothing in the cluster learns of the new one.
	c.ipOn("node3", "address delete 198.18.0.13/24 dev eth0")
	c.ipOn("node3", "address add 198.18.0.43/24 dev eth0 valid_lft 3600 preferred_lft 3600")
	c.ipOn("node3", "route add default via "+clientAddress)
	c.ipOn("node3", "route add 10.244.1.0/24 via 198.18.0.11")
	for _, host := range []string{"cp", "node1", "node2"} {
		c.ipOn(host, "neighbour flush to 198.18.0.13")
	}
	if c.app.serves() == nil {
		c.t.Error("the site serves, so this is not the story")
	}
	c.awaitFindings(
		[]string{"NodeAddressChanged", "node2", "198.18.0.12", "198.18.0.42"},
		[]string{"NodeAddressStale", "node3", "198.18.0.13", "198.18.0.43"},
		[]string{"NodeOnDHCP", "node2"},
		[]string{"PodUnreachable", "proxy", "node1", "node3"},
		[]string{"ServiceCIDROverlap", "10.96.0.0/16", "10.96.200.0/24"},
		[]string{"ServiceCIDROverlap", "10.96.200.53"},
	)
}
