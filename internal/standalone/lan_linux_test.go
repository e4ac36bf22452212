//go:build e2e

package standalone

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

const insideVariable = "BERTH_TEST_OWN_NETWORK"

// inOwnNetwork reports whether this process is in a network namespace of its own. If not, it runs the test again in a
// new namespace, as the argument of the wrapper command.
func inOwnNetwork(t *testing.T, wrapper ...string) bool {
	if os.Getenv(insideVariable) != "" {
		return true
	}
	const setUp = `ip link set lo up
ip link add lan0 type veth peer name lan1
ip address add 198.18.0.1/24 dev lan0
ip address add 2001:db8::1/64 dev lan0 nodad
ip link set lan0 up
ip link set lan1 up
exec "$@"`
	command := exec.Command("sh", append(append([]string{"-ec", setUp, "sh"}, wrapper...), os.Args[0], "-test.run=^"+t.Name()+"$")...)
	command.Env = append(os.Environ(), insideVariable+"=1")
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

func runShell(t *testing.T, line string) string {
	t.Helper()
	output, err := exec.Command("sh", "-ec", line).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return string(output)
}

// newClientNamespace moves the interface lan1 to a new network namespace. It returns the prefix that runs a command
// there.
func newClientNamespace(t *testing.T) string {
	sleeper := exec.Command("sleep", "300")
	sleeper.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	check(t, sleeper.Start())
	t.Cleanup(func() {
		_ = sleeper.Process.Kill()
		_ = sleeper.Wait()
	})
	inClient := fmt.Sprintf("nsenter -n -t %d ", sleeper.Process.Pid)
	runShell(t, fmt.Sprintf("ip link set lan1 netns %d", sleeper.Process.Pid))
	runShell(t, inClient+"sh -ec 'ip address add 198.18.0.2/24 dev lan1; ip address add 2001:db8::2/64 dev lan1 nodad; ip link set lan1 up'")
	return inClient
}

func TestAPoolAddressIsServedOnTheLAN(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	inClient := newClientNamespace(t)
	r := newRig(t)
	r.listen = Listen
	r.write("pool.yaml", poolYAML("198.18.0.100-198.18.0.109, '2001:db8::100', 198.19.0.1"))
	r.write("shop.yaml", claimYAML("shop", "ipFamilies: [IPv4, IPv6]")+ingressYAML("shop", "a.test", startTextBackend(t, "shop")))
	r.start()
	r.expect("on http://198.18.0.100:80 https://198.18.0.100:443 http://[2001:db8::100]:80")
	for _, url := range []string{"http://198.18.0.100", "https://198.18.0.100", "http://[2001:db8::100]"} {
		if got := runShell(t, inClient+"curl -gksS --max-time 30 --noproxy '*' -H 'Host: a.test' "+url); got != "shop" {
			t.Errorf("%s answered %q", url, got)
		}
	}

	r.write("far.yaml", claimYAML("far", "addresses: [198.19.0.1]"))
	r.expect("problem: far.yaml:2: claim far/web: address 198.19.0.1 is not announced: this host has no interface")
	r.write("blog.yaml", claimYAML("blog", ""))
	r.expect("claim blog/web: serving 0 routes on http://198.18.0.101:80")
	r.remove("blog.yaml")
	eventually(t, func() bool { return !strings.Contains(runShell(t, "ip address"), "198.18.0.101") },
		func() string { return "a deleted claim's address stayed" })

	r.stop()
	if addresses := runShell(t, "ip address"); strings.Contains(addresses, "198.18.0.100") || strings.Contains(addresses, "2001:db8::100") {
		t.Errorf("addresses were left behind:\n%s", addresses)
	}
}

func TestDisabledIPv6StopsNoIPv4Address(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	inClient := newClientNamespace(t)
	runShell(t, "echo 1 >/proc/sys/net/ipv6/conf/lan0/disable_ipv6")
	r := newRig(t)
	r.listen = Listen
	r.write("pool.yaml", `{apiVersion: berth.dev/v1, kind: AddressPool, metadata: {name: lan},
  spec: {addresses: [198.18.0.100, '2001:db8::100'], network: {interface: lan0}}}`)
	r.write("blog.yaml", claimYAML("blog", "addresses: ['2001:db8::100']"))
	r.write("shop.yaml", claimYAML("shop", "addresses: [198.18.0.100]")+ingressYAML("shop", "a.test", startTextBackend(t, "shop")))
	r.start()
	r.expect("claim shop/web: serving 1 route on http://198.18.0.100:80")
	r.matched = 0
	r.expect("claim blog/web: address 2001:db8::100 is not announced: IPv6 is disabled on interface lan0 of this host; " +
		"run `sysctl -w net/ipv6/conf/lan0/disable_ipv6=0`")
	if got := runShell(t, inClient+"curl -sS --max-time 30 --noproxy '*' -H 'Host: a.test' http://198.18.0.100"); got != "shop" {
		t.Errorf("the IPv4 address answered %q", got)
	}

	runShell(t, "echo 0 >/proc/sys/net/ipv6/conf/lan0/disable_ipv6")
	r.expect("claim blog/web: serving 0 routes on http://[2001:db8::100]:80")
	eventually(t, func() bool { return strings.Contains(runShell(t, "ip address"), "2001:db8::100") },
		func() string { return "the IPv6 address was not added after IPv6 was enabled" })
}

func TestWithoutPrivileges(t *testing.T) {
	if !inOwnNetwork(t, "setpriv", "--bounding-set=-all", "--inh-caps=-all") {
		return
	}
	r := newRig(t)
	r.listen = Listen
	r.write("lan.yaml", poolYAML("198.18.0.100")+claimYAML("lan", "listeners: [{name: a, protocol: HTTP, port: 8000}]"))
	r.write("shop.yaml", claimYAML("shop", "addresses: [127.0.0.1]")+ingressYAML("shop", "a.test", startTextBackend(t, "shop")))
	r.start()
	r.expect("so port 8080 is used instead", "claim shop/web: serving 1 route on http://127.0.0.1:8080 https://127.0.0.1:8443")
	r.matched = 0
	r.expect("this user may not announce address 198.18.0.100")
	r.wantAnswer("127.0.0.1:8080", "a.test", "200 shop")
}
