package standalone

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// No speaker runs in this test. Each case has the kind of error that a speaker returns.
func TestEachRefusalOfTheSpeakerGetsItsOwnRemedy(t *testing.T) {
	const ipv4, ipv6 = "192.0.2.100", "2001:db8::100"
	for name, c := range map[string]struct {
		// announced lists the speaker's addresses. The test reads the problem of the first.
		announced      []string
		heartbeatPort  uint16
		failure        error
		want, unwanted string
	}{
		"no capability": {
			announced: []string{ipv6},
			failure:   fmt.Errorf("add %s to lan0: %w", ipv6, syscall.EPERM),
			want:      "run as root or with CAP_NET_ADMIN and CAP_NET_RAW",
			unwanted:  "disable_ipv6",
		},
		"an IPv6 address is refused though IPv6 is enabled": {
			announced: []string{ipv6},
			failure:   fmt.Errorf("add %s to lan0: %w", ipv6, syscall.EACCES),
			want:      "to lan0: permission denied; check the host's SELinux or AppArmor policy",
			unwanted:  "root",
		},
		"the heartbeat port is privileged": {
			announced:     []string{ipv4},
			heartbeatPort: 500,
			failure:       fmt.Errorf("listen for heartbeats on UDP port 500: %w", syscall.EACCES),
			want:          "CAP_NET_BIND_SERVICE",
			unwanted:      "CAP_NET_ADMIN",
		},
		"a security policy refuses": {
			announced: []string{ipv4},
			failure:   fmt.Errorf("open a raw socket on lan0: %w", syscall.EACCES),
			want:      "open a raw socket on lan0: permission denied; check the host's SELinux or AppArmor policy",
			unwanted:  "root",
		},
	} {
		a := &announcer{failure: c.failure}
		if c.heartbeatPort != 0 {
			a.group = Group{Peers: addresses("192.0.2.11", "192.0.2.12"), Port: c.heartbeatPort}
		}
		a.config.Addresses = map[netip.Addr]speakerapi.Address{}
		for _, address := range addresses(c.announced...) {
			a.config.Addresses[address] = speakerapi.Address{}
		}
		got := fmt.Sprint(a.statusOf(netip.MustParseAddr(c.announced[0])).problem)
		if !strings.Contains(got, c.want) || strings.Contains(got, c.unwanted) {
			t.Errorf("%s: got %q, want %q and no %q", name, got, c.want, c.unwanted)
		}
	}
}

func TestARefusedHighPortIsNotCalledPrivileged(t *testing.T) {
	got := explainListenError(netip.MustParseAddrPort("127.0.0.1:8080"), os.NewSyscallError("bind", syscall.EACCES)).Error()
	const want = "cannot open 127.0.0.1:8080: bind: permission denied; choose another address or port (Berth keeps trying)"
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
