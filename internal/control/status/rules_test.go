package status

import (
	"net/netip"
	"testing"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func TestAddressIsNotReadyWhileItsHolderAwaitsRules(t *testing.T) {
	ip := netip.MustParseAddr("192.0.2.1")
	speakers := map[string]speakerapi.Report{"a": {Addresses: map[netip.Addr]speakerapi.AddressState{ip: {Holding: true, AwaitsRules: true}}}}
	holders, problem := findHolders([]plan.Address{{IP: ip}}, speakers)
	if len(holders) != 1 || !matches(problem, "waits Provisioning~kube-proxy") {
		t.Errorf("the holders are %+v and the problem is %+v, want one holder and a wait for kube-proxy", holders, problem)
	}
}
