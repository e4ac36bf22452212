package doctor

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/control/nodes"
)

func TestAddressesInUseAreCheckedAgainstPoolsAndNetworks(t *testing.T) {
	for name, each := range map[string]struct {
		change       func(cluster)
		check, words string
	}{
		"a narrowed pool": {
			func(c cluster) { c.Pools[0].Spec.Addresses = []string{"192.168.1.210-192.168.1.220"} },
			AddressOutsidePools, "192.168.1.200 came from pool lan",
		},
		"a deleted pool, under an operator that records no pools": {
			func(c cluster) { c.Pools, c.LoadBalancers[0].Status.Pools = nil, nil },
			AddressOutsidePools, "no pool lists 192.168.1.200",
		},
		"a network address that status calls ready": {
			func(c cluster) {
				c.editRecord("node1", func(r *nodes.Record) { r.Interfaces = append(r.Interfaces, link("eth1", "192.168.1.201/30")) })
			},
			AddressReserved, "192.168.1.200 is the network address of 192.168.1.200/30",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := healthyCluster(t)
			each.change(c)
			findings := c.report().Findings
			if !slices.ContainsFunc(findings, func(f Finding) bool {
				return f.Check == each.check && f.Object == objectOf(c.Plan.Claims[0]) && strings.Contains(strings.Join(f.Evidence, "\n"), each.words)
			}) {
				t.Errorf("no %s about the claim with %q in %+v", each.check, each.words, findings)
			}
		})
	}
}
