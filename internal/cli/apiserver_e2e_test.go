//go:build e2e && linux

package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth-lb/berth/test/apiserver"
)

// The tests serve examples/api-server unchanged, so they use its addresses.
const (
	example = "../../examples/api-server"
	vip     = "192.0.2.100"
	key     = "a key that the hosts of this test share\n"
)

// testNetwork is a LAN with two hosts that run Berth from the example's files, a DNS server and a client.
type testNetwork struct {
	*lan
	hosts       []*host
	dns, client *host
}

func newTestNetwork(t *testing.T) *testNetwork {
	l := newLAN(t)
	s := &testNetwork{lan: l, hosts: []*host{l.addHost("cp1", "192.0.2.11"), l.addHost("cp2", "192.0.2.12")}}
	s.dns, s.client = l.addHost("dns", dnsAddress), l.addHost("client", "192.0.2.1")
	s.dns.serveDNS(s.hosts...)
	for _, h := range s.hosts {
		must(t, os.CopyFS(h.file("etc"), os.DirFS(example+"/manifests")))
		h.write("etc/key", key)
	}
	return s
}

// startBerth runs the generated unit's command, with the unit's capabilities.
func (h *host) startBerth(flags ...string) *program {
	path, err := exec.LookPath("berth")
	must(h.t, err)
	if !slices.Contains(flags, "--peer") {
		flags = append(flags, "--peer", "192.0.2.11,192.0.2.12")
	}
	output(h.t, append([]string{"berth", "generate", "systemd-unit", "-o", h.file("berth.service"), "--program", path, "-f", h.file("etc"),
		"--state-dir", h.file("state"), "--key-file", h.file("etc/key")}, flags...)...)
	unit, err := os.ReadFile(h.file("berth.service"))
	must(h.t, err)
	setting := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindStringSubmatch(strings.ReplaceAll(string(unit), "\\\n", " "))[1]
	}
	capabilities := strings.ToLower(strings.ReplaceAll(" "+setting("CapabilityBoundingSet"), " CAP_", ",+"))
	setpriv := []string{"setpriv", "--no-new-privs", "--inh-caps=-all", "--bounding-set=-all" + capabilities}
	return h.start("berth", append(setpriv, strings.Fields(setting("ExecStart"))...)...)
}

func (h *host) berth() *program { return h.programs["berth"] }

func (h *host) edit(name, old, changed string) {
	text, err := os.ReadFile(h.file(name))
	must(h.t, err)
	if !strings.Contains(string(text), old) {
		h.t.Fatalf("%s has no %q", name, old)
	}
	h.write(name, strings.ReplaceAll(string(text), old, changed))
}

// awaitHolder waits until exactly one host has the address. If not is a host, the holder must be the other host.
func (s *testNetwork) awaitHolder(not *host) (holder, other *host) {
	s.t.Helper()
	eventually(s.t, "one holder", func() error {
		holder, other = s.hosts[0], s.hosts[1]
		if other.has(vip) {
			holder, other = other, holder
		}
		if holder == not || !holder.has(vip) || other.has(vip) {
			return fmt.Errorf("%s has the address: %t; %s has it: %t", holder.name, holder.has(vip), other.name, other.has(vip))
		}
		return nil
	})
	return holder, other
}

// controlPlane adds an API server to each host. etcd runs on a third host, because an etcd of two members would
// lose its quorum when one host fails.
type controlPlane struct {
	*testNetwork
	assets string
	etcd   *host
}

func newControlPlane(t *testing.T) *controlPlane {
	c := &controlPlane{testNetwork: newTestNetwork(t), assets: apiserver.Assets(t)}
	c.etcd = c.addHost("etcd", "192.0.2.20")
	// The certificate has the printed names and no others, and kubectl verifies it.
	names := strings.TrimSpace(output(t, "berth", "certificate-names", "-f", example+"/manifests", "--format", "openssl"))
	output(t, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", "/CN=kube-apiserver", "-addext", names,
		"-keyout", c.client.file("tls.key"), "-out", c.client.file("tls.crt"))
	c.client.write("tokens.csv", "secret,admin,admin,system:masters\n")
	return c
}

func (c *controlPlane) startEtcd() {
	url := "http://" + c.etcd.address + ":2379"
	c.etcd.start("etcd", filepath.Join(c.assets, "etcd"), "--data-dir", c.etcd.file("data"),
		"--listen-client-urls", url, "--advertise-client-urls", url)
}

// startAPIServer starts an API server that listens on port 6443 of every address, as kubeadm's does.
func (c *controlPlane) startAPIServer(h *host, flags ...string) {
	certificate, private := c.client.file("tls.crt"), c.client.file("tls.key")
	h.start("kube-apiserver", append([]string{filepath.Join(c.assets, "kube-apiserver"),
		"--etcd-servers=http://" + c.etcd.address + ":2379", "--advertise-address=" + h.address, "--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file=" + certificate, "--tls-private-key-file=" + private,
		"--token-auth-file=" + c.client.file("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=test", "--service-account-key-file=" + private, "--service-account-signing-key-file=" + private,
	}, flags...)...)
}

func (c *controlPlane) kubectl(server string, args ...string) (string, error) {
	out, err := c.client.command(append([]string{filepath.Join(c.assets, "kubectl"), "--server=https://" + server, "--token=secret",
		"--certificate-authority=" + c.client.file("tls.crt"), "--request-timeout=20s"}, args...)...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %v at %s: %w: %s", args, server, err, out)
	}
	return string(out), err
}

// readBack reads the test's ConfigMap through the server, and checks its value.
func (c *controlPlane) readBack(server string) error {
	got, err := c.kubectl(server, "get", "configmap", "kept", "-o", "jsonpath={.data.word}")
	if err == nil && got != "berth" {
		err = fmt.Errorf("the ConfigMap holds %q", got)
	}
	return err
}

// expectKubectlWorks makes enough calls to reach each API server twice, and allows no failure.
func (c *controlPlane) expectKubectlWorks(server string) {
	c.t.Helper()
	for range 4 {
		must(c.t, c.readBack(server))
	}
}

func (c *controlPlane) awaitService(server string) {
	c.t.Helper()
	eventually(c.t, "kubectl to work", func() error { return c.readBack(server) })
	c.expectKubectlWorks(server)
}

// recoveredMessage is the text that Berth prints when the host's API server passes its health check again.
func recoveredMessage(h *host) string { return "(the problem was: endpoint " + h.address + ":6443 of" }

// failedMessage is the text that Berth prints when the host's API server fails its health check.
func failedMessage(h *host) string {
	return "api: endpoint " + h.address + ":6443 of kube-system/api-servers:6443/TCP fails"
}

func TestKubectlThroughTheAddress(t *testing.T) {
	const server = vip + ":8443"
	c := newControlPlane(t)
	for _, h := range c.hosts {
		h.startBerth()
	}
	holder, other := c.awaitHolder(nil)
	holder.berth().expect("claim kube-system/api: serving on tcp://" + server)
	other.berth().expect("standing by; " + holder.address + " holds " + vip)
	c.startEtcd()
	for _, h := range c.hosts {
		holder.berth().expect(failedMessage(h))
	}
	for _, h := range c.hosts {
		c.startAPIServer(h)
	}
	for _, h := range c.hosts {
		holder.berth().expect(recoveredMessage(h))
	}
	_, err := c.kubectl(server, "create", "configmap", "kept", "--from-literal=word=berth")
	must(t, err)

	t.Log("an API server dies")
	holder.berth().skip()
	holder.programs["kube-apiserver"].stop(syscall.SIGKILL)
	c.expectKubectlWorks(server)
	holder.berth().expect(failedMessage(holder))

	t.Log("it starts again, and takes connections before it is ready")
	c.startAPIServer(holder)
	eventually(t, "its check to pass", func() error {
		must(t, c.readBack(server))
		if !strings.Contains(holder.berth().printed(), recoveredMessage(holder)) {
			return errors.New("it has not")
		}
		return nil
	})

	t.Log("it loses etcd, which only /readyz shows")
	holder.berth().skip()
	holder.ip("route add unreachable " + c.etcd.address)
	holder.berth().expect(failedMessage(holder))
	c.expectKubectlWorks(server)

	t.Log("the holder loses power")
	holder, other = c.awaitHolder(nil)
	holder.powerOff()
	c.awaitService(server)
	other.berth().expect("no heartbeats arrive from " + holder.address)

	t.Log("every host loses power; Berth starts before its interface, its address, its API server and etcd, and DNS stays down")
	for _, h := range []*host{other, c.etcd, c.dns} {
		h.powerOff()
	}
	holder.powerOn()
	holder.startBerth().expect("this host has none of the --peer addresses")
	holder.plugIn()
	holder.takeAddress()
	holder.berth().expect("serving on tcp://" + server)
	holder.berth().expect("Berth keeps using " + other.address)
	other.powerOn()
	other.plugIn()
	other.takeAddress()
	c.startAPIServer(other)
	c.etcd.powerOn()
	c.etcd.plugIn()
	c.etcd.takeAddress()
	c.startEtcd()
	other.startBerth().expect("standing by; " + holder.address + " holds " + vip)
	c.awaitService(server)

	t.Log("port 6443 is refused beside an API server, also one that is yet to start")
	for _, h := range c.hosts {
		h.edit("etc/claim.yaml", "port: 8443", "port: 6443")
		h.berth().expect(vip + ":6443 is not opened: backend " + h.address + ":6443 uses the same port on this host")
		h.berth().stop(syscall.SIGTERM)
	}

	t.Log("both may have it if both allow sharing")
	holder.edit("etc/claim.yaml", "  listeners:", "  accessLog: true\n  listeners:")
	holder.startBerth("--share-ports").expect(failedMessage(holder))
	c.startAPIServer(holder, "--permit-port-sharing")
	holder.berth().expect(recoveredMessage(holder))
	holder.berth().skip()
	c.expectKubectlWorks(vip + ":6443")
	for _, h := range c.hosts {
		holder.berth().expect(`"endpoint":"` + h.address + `:6443"`)
	}
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	path, err := exec.LookPath("berth")
	must(t, err)
	shipped, err := os.ReadFile(example + "/berth.service")
	must(t, err)
	unit := filepath.Join(t.TempDir(), "berth.service")
	must(t, os.WriteFile(unit, []byte(strings.Replace(string(shipped), "/usr/local/bin/berth", path, 1)), 0o644))
	// systemd-analyze only warns of an unknown or misplaced setting, so the test checks its output too.
	if said := output(t, "systemd-analyze", "verify", unit); strings.Contains(said, "berth.service") {
		t.Error(said)
	}
}
