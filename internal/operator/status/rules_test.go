package status

import (
	"net/netip"
	"testing"

	"github.com/berth-lb/berth/internal/lan"
	"github.com/berth-lb/berth/internal/plan"
)

func TestAddressIsNotReadyWhileItsHolderAwaitsRules(t *testing.T) {
	ip := netip.MustParseAddr("192.0.2.1")
	speakers := map[string]lan.Report{"a": {Addresses: map[netip.Addr]lan.AddressState{ip: {Holding: true, AwaitsRules: true}}}}
	holders, problem := findHolders([]plan.Address{{IP: ip}}, speakers)
	if len(holders) != 1 || !matches(problem, "waits Provisioning~kube-proxy") {
		t.Errorf("the holders are %+v and the problem is %+v, want one holder and a wait for kube-proxy", holders, problem)
	}
}
