package standalone

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

func addresses(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func keyFile(t *testing.T, key string) string {
	path := filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(path, []byte(key), 0o600))
	return path
}

func TestAHostFindsItselfAmongThePeers(t *testing.T) {
	group := Group{Peers: addresses("192.0.2.11", "192.0.2.12")}
	for own, want := range map[string]string{
		"":                      "this host has none of the --peer addresses 192.0.2.11, 192.0.2.12",
		"192.0.2.1 192.0.2.12":  "",
		"192.0.2.11 192.0.2.12": "192.0.2.11, 192.0.2.12 are all addresses of this host",
	} {
		self, problem := group.findSelf(addresses(strings.Fields(own)...))
		cause := ""
		if problem != nil {
			cause = fault.Errorf("%w", problem).Cause
		}
		if cause != want || (self == group.Peers[1]) != (want == "") {
			t.Errorf("with %q: %v, %q", own, self, problem)
		}
	}
}

func TestSpaceAroundTheKeyDoesNotCount(t *testing.T) {
	want := strings.Repeat("k", minKeyBytes)
	if key, err := (Group{KeyFile: keyFile(t, " "+want+"\r\n")}).readKey(); err != nil || string(key) != want {
		t.Errorf("got %q, %v", key, err)
	}
	if _, err := (Group{KeyFile: keyFile(t, want[1:]+"\n")}).readKey(); err == nil || !strings.Contains(err.Error(), "has 31 bytes") {
		t.Errorf("a short key gave %v", err)
	}
}

func TestWithPeersAClaimMustNameItsAddress(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// Loopback addresses start no speaker, so nothing is sent to these peers.
	r.group = Group{
		Peers:   addresses("2001:db8:dead::1", "2001:db8:dead::2"),
		KeyFile: keyFile(t, strings.Repeat("k", minKeyBytes)),
		Port:    DefaultHeartbeatPort,
	}
	r.write("a.yaml", poolYAML("127.0.1.1-127.0.1.9")+claimYAML("named", "addresses: [127.0.1.5]")+claimYAML("vague", "poolName: lan"))
	r.start()
	r.expect("claim vague/web: no IPv4 address is named, and each machine might pick a different one; name one in spec.addresses",
		"problem: --peer: this host has none of the --peer addresses",
		"claim named/web: serving 0 routes on http://127.0.1.5:80", "claim vague/web: stalled")
}

func TestAListenerWithALocalBackendsPortStaysClosed(t *testing.T) {
	local, possiblyLocal := addresses("192.0.2.11"), addresses("192.0.2.12")
	for _, c := range []struct {
		protocol       routing.Protocol
		endpoint, want string
	}{
		{routing.TCP, "192.0.2.11:6443", "backend 192.0.2.11:6443 uses the same port on this host"},
		{routing.TCP, "127.0.1.1:6443", "backend 127.0.1.1:6443 uses the same port on this host"},
		{routing.TCP, "192.0.2.12:6443", errHostUnknown.Error()},
		{routing.TCP, "192.0.2.11:6444", "<nil>"},
		{routing.TCP, "192.0.2.13:6443", "<nil>"},
		{routing.TCP, "127.0.0.1:6443", "<nil>"},
		{routing.UDP, "192.0.2.11:6443", "<nil>"},
	} {
		table := &routing.Table{
			Frontend: routing.Frontend{Listeners: []routing.Listener{{Name: "api", Protocol: c.protocol, Port: 6443, Backend: "api"}}},
			Backends: map[string]routing.Backend{"api": {Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort(c.endpoint)}}}},
		}
		conflicts := conflictingListeners(table, netip.MustParseAddr("192.0.2.100"), local, possiblyLocal)
		if got := fmt.Sprint(conflicts["api"]); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s to %s: %s, want %s", c.protocol, c.endpoint, got, c.want)
		}
	}
}

func TestAListenerIsNotItsOwnEndpoint(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	port := startTextBackend(t, "api")
	r.write("api.yaml", tcpClaimYAML(port, port, "IPv4", "127.0.0.9", "127.0.0.1"))
	r.listen = Listen
	r.start()
	r.expect(fmt.Sprintf("endpoint 127.0.0.9:%d of default/api:1/TCP is left out, because it points back at listener api", port), "serving on")
	r.wantAnswer(fmt.Sprint("127.0.0.9:", port), "a.test", "200 api")
}
