package status

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file reads the speakers' reports to find the holder of each address, or why there is none. The argument speakers
// has each report, by node. In a report, Silent lists the nodes whose heartbeats the speaker misses, and an Obstacle is
// why the node cannot serve an address. A foreign machine is some other machine on the LAN that answers for the address.

// The reasons that come from what the holders report.
const (
	ReasonSeveralHolders      = "SeveralHolders"
	ReasonBackendsUnreachable = "BackendsUnreachable"
)

// findHolders returns the holders of each address. It also returns the problem of the first address that is not served.
func findHolders(addresses []plan.Address, speakers map[string]speakerapi.Report) (holders []berthv1.Holder, problem *fault.Fault) {
	for _, address := range addresses {
		nodes := holdersOf(speakers, address.IP)
		if len(nodes) == 0 {
			problem = cmp.Or(problem, explainNoHolder(speakers, address.IP))
		}
		for _, node := range nodes {
			state := speakers[node].Addresses[address.IP]
			holders = append(holders, berthv1.Holder{
				Address:   address.IP.String(),
				Node:      node,
				Interface: state.Interface,
				Reason:    state.Cause,
			})
			problem = cmp.Or(problem, checkHolder(node, address.IP, state))
		}
	}
	return holders, problem
}

// holdersOf returns the nodes that hold an address. The first is the node that took the address last.
// There are more only if the network is partitioned, and the other holders miss that node's heartbeats.
func holdersOf(speakers map[string]speakerapi.Report, ip netip.Addr) []string {
	latest := speakerapi.LatestHolder(speakers, ip)
	if latest == "" {
		return nil
	}
	hasYielded := func(node string) bool { return !speakers[node].Addresses[ip].Holding }
	return append([]string{latest}, slices.DeleteFunc(speakerapi.ConflictingNodes(speakers, ip, latest), hasYielded)...)
}

// checkHolder returns why a holder does not serve its address, or nil if it does.
func checkHolder(node string, ip netip.Addr, state speakerapi.AddressState) *fault.Fault {
	switch {
	case state.Obstacle == speakerapi.ObstacleForeign:
		return fault.New(ReasonForeign, "node %s holds address %s, but %s", node, ip, state.Detail)
	case state.Obstacle != "":
		return fault.Waitingf(ReasonNoHolder, "node %s holds address %s but cannot serve it, and no other node can: %s",
			node, ip, state.Detail)
	case state.AwaitsRules:
		return fault.Waitingf(ReasonProvisioning, "node %s has taken address %s, and waits for kube-proxy to forward it", node, ip)
	case state.CutOff:
		return fault.Waitingf(ReasonBackendsUnreachable, "node %s holds address %s, but no backend answers through it", node, ip).
			WithRemedy("check the pod network, the node's firewall and the backends' NetworkPolicies")
	}
	return nil
}

// explainNoHolder returns why no node holds an address.
func explainNoHolder(speakers map[string]speakerapi.Report, ip netip.Addr) *fault.Fault {
	var obstacles []string
	allOffNetwork := true
	for _, node := range slices.Sorted(maps.Keys(speakers)) {
		state, reported := speakers[node].Addresses[ip]
		if !reported {
			continue
		}
		if state.Obstacle == speakerapi.ObstacleForeign {
			return fault.New(ReasonForeign, "the machine with MAC %s already answers for address %s", state.ForeignMAC, ip).
				WithRemedy("remove the address from that machine, or choose another address")
		}
		allOffNetwork = allOffNetwork && state.Obstacle == speakerapi.ObstacleOffNetwork
		obstacles = append(obstacles, node+": "+cmp.Or(state.Detail, "about to take the address"))
	}
	const maxDescribed = 5
	described := joinFirst(obstacles, maxDescribed, "; ")
	switch {
	case len(obstacles) == 0:
		return fault.Waitingf(ReasonNoHolder, "no node offers to hold address %s", ip).
			WithRemedy("check that a node runs a speaker. With externalTrafficPolicy Local, that node must also run one of the Service's pods")
	case allOffNetwork:
		return fault.New(ReasonOffNetwork, "no node that could serve address %s is on that address's network", ip).
			WithRemedy("ask an admin to check the pool's addresses, network and nodeSelector (%s)", described)
	}
	return fault.Waitingf(ReasonNoHolder, "no node holds address %s yet (%s)", ip, described)
}

// checkHeartbeats returns a fault if two nodes that could hold one of the addresses do not get each other's heartbeats.
func checkHeartbeats(addresses []plan.Address, speakers map[string]speakerapi.Report) *fault.Fault {
	for _, address := range addresses {
		holders := holdersOf(speakers, address.IP)
		if len(holders) > 1 {
			return fault.Waitingf(ReasonSeveralHolders, "nodes %s each hold address %s, because they miss each other's heartbeats",
				joinFirst(holders, maxListed, " and "), address.IP).WithRemedy("%s", heartbeatRemedy())
		}
	}
	for _, node := range slices.Sorted(maps.Keys(speakers)) {
		for _, address := range addresses {
			state, reported := speakers[node].Addresses[address.IP]
			if state.Obstacle == speakerapi.ObstacleBlocked {
				return fault.Waitingf(ReasonBlocked, "%s", state.Detail)
			}
			if !reported || len(speakers[node].Silent) == 0 {
				continue
			}
			// Each node must miss the other. If only the holder misses heartbeats, the other node may simply be down.
			holder := speakerapi.LatestHolder(speakers, address.IP)
			if speakerapi.AreMutuallySilent(speakers, node, holder) {
				return fault.Waitingf(ReasonBlocked, "node %s does not hear node %s, which holds address %s", node, holder, address.IP).
					WithRemedy("%s", heartbeatRemedy())
			}
		}
	}
	return nil
}

func heartbeatRemedy() string {
	return fmt.Sprintf("repair the network between the nodes, and allow UDP port %d", speakerapi.HeartbeatPort)
}

// canStandBy reports whether a node could serve an address if the holder failed. It is also true of a healthy holder.
func canStandBy(speakers map[string]speakerapi.Report, node string, ip netip.Addr) bool {
	holder := speakerapi.LatestHolder(speakers, ip)
	switch speakers[node].Addresses[ip].Obstacle {
	case speakerapi.ObstacleOffNetwork, speakerapi.ObstacleLinkDown, speakerapi.ObstacleNoProxy,
		speakerapi.ObstacleNoRules, speakerapi.ObstacleFewerBackends:
		return false
	case speakerapi.ObstacleForeign:
		// While another machine still answers for the address, no node holds it. Any node can take it once that machine stops.
		return holder == ""
	}
	// The node and the holder must each get the other's heartbeats.
	return !slices.Contains(speakers[node].Silent, holder) && !slices.Contains(speakers[holder].Silent, node)
}
