package status

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// The reasons that come from what the holders report.
const (
	ReasonSeveralHolders      = "SeveralHolders"
	ReasonBackendsUnreachable = "BackendsUnreachable"
)

// findHolders lists who holds each address, and says why one of them is not served.
func findHolders(addresses []plan.Address, speakers map[string]speakerapi.Report) (holders []berthv1.Holder, problem *fault.Fault) {
	for _, address := range addresses {
		nodes := holdersOf(speakers, address.IP)
		if len(nodes) == 0 {
			problem = cmp.Or(problem, explainNoHolder(speakers, address.IP))
		}
		for _, node := range nodes {
			state := speakers[node].Addresses[address.IP]
			holders = append(holders, berthv1.Holder{Address: address.IP.String(), Node: node, Interface: state.Interface, Reason: state.Cause})
			problem = cmp.Or(problem, checkHolder(node, address.IP, state))
		}
	}
	return holders, problem
}

// holdersOf lists the node that took an address last, and then those that hold it too because they do not hear that node.
func holdersOf(speakers map[string]speakerapi.Report, ip netip.Addr) []string {
	latest := speakerapi.LatestHolder(speakers, ip)
	if latest == "" {
		return nil
	}
	hasYielded := func(node string) bool { return !speakers[node].Addresses[ip].Holding }
	return append([]string{latest}, slices.DeleteFunc(speakerapi.Rivals(speakers, ip, latest), hasYielded)...)
}

// checkHolder says why a holder does not serve its address.
func checkHolder(node string, ip netip.Addr, state speakerapi.AddressState) *fault.Fault {
	switch {
	case state.Obstacle == speakerapi.ObstacleForeign:
		return fault.New(ReasonForeign, "node %s holds address %s, but %s", node, ip, state.Detail)
	case state.Obstacle != "":
		return fault.Waitingf(ReasonNoHolder, "node %s holds address %s but cannot serve it, and no other node can: %s", node, ip, state.Detail)
	case state.AwaitsRules:
		return fault.Waitingf(ReasonProvisioning, "node %s has taken address %s, and waits for kube-proxy to forward it", node, ip)
	case state.CutOff:
		return fault.Waitingf(ReasonBackendsUnreachable, "node %s holds address %s, but no backend answers through it", node, ip).
			WithRemedy("check the pod network, the node's firewall and the backends' NetworkPolicies")
	}
	return nil
}

// explainNoHolder says what keeps every node from an address.
func explainNoHolder(speakers map[string]speakerapi.Report, ip netip.Addr) *fault.Fault {
	var obstacles []string
	allOffNetwork := true
	for _, node := range slices.Sorted(maps.Keys(speakers)) {
		state, candidate := speakers[node].Addresses[ip]
		if !candidate {
			continue
		}
		if state.Obstacle == speakerapi.ObstacleForeign {
			return fault.New(ReasonForeign, "the machine with MAC %s already answers for address %s", state.ForeignMAC, ip).
				WithRemedy("Berth takes the address when that machine stops, so stop it or choose another address")
		}
		allOffNetwork = allOffNetwork && state.Obstacle == speakerapi.ObstacleOffNetwork
		obstacles = append(obstacles, node+": "+cmp.Or(state.Detail, "about to take it"))
	}
	switch {
	case len(obstacles) == 0:
		return fault.Waitingf(ReasonNoHolder, "no node offers to hold address %s", ip).
			WithRemedy("it needs a node with a speaker and, for a Service with externalTrafficPolicy Local, one of its pods")
	case allOffNetwork:
		return fault.New(ReasonOffNetwork, "no node that could serve address %s is on its network", ip).
			WithRemedy("ask an admin to check the pool's addresses, network and nodeSelector (%s)", strings.Join(obstacles, "; "))
	}
	return fault.Waitingf(ReasonNoHolder, "no node holds address %s yet (%s)", ip, strings.Join(obstacles, "; "))
}

// checkHeartbeats finds nodes that may hold one address and do not hear each other.
func checkHeartbeats(addresses []plan.Address, speakers map[string]speakerapi.Report) *fault.Fault {
	for _, address := range addresses {
		holders := holdersOf(speakers, address.IP)
		if len(holders) > 1 {
			return fault.Waitingf(ReasonSeveralHolders, "nodes %s each hold address %s, because they do not hear each other",
				strings.Join(holders, " and "), address.IP).WithRemedy("%s", mendHeartbeats())
		}
	}
	for _, node := range slices.Sorted(maps.Keys(speakers)) {
		for _, address := range addresses {
			state, candidate := speakers[node].Addresses[address.IP]
			if state.Obstacle == speakerapi.ObstacleBlocked {
				return fault.Waitingf(ReasonBlocked, "%s", state.Detail)
			}
			if !candidate || len(speakers[node].Silent) == 0 {
				continue
			}
			// A dead node's report lingers, and does not miss the living.
			holder := speakerapi.LatestHolder(speakers, address.IP)
			if speakerapi.MissEachOther(speakers, node, holder) {
				return fault.Waitingf(ReasonBlocked, "node %s does not hear node %s, which holds address %s", node, holder, address.IP).
					WithRemedy("%s", mendHeartbeats())
			}
		}
	}
	return nil
}

func mendHeartbeats() string {
	return fmt.Sprintf("mend the network between the nodes, and allow UDP port %d", speakerapi.HeartbeatPort)
}

// canStandBy says whether a node's speaker could serve an address in the holder's place. That of the holder itself can.
func canStandBy(speakers map[string]speakerapi.Report, node string, ip netip.Addr) bool {
	holder := speakerapi.LatestHolder(speakers, ip)
	switch speakers[node].Addresses[ip].Obstacle {
	case speakerapi.ObstacleOffNetwork, speakerapi.ObstacleLinkDown, speakerapi.ObstacleNoProxy, speakerapi.ObstacleNoRules, speakerapi.ObstacleFewerBackends:
		return false
	case speakerapi.ObstacleForeign:
		// Before a cut-over every node waits for the other machine, and each is ready to serve once that stops.
		return holder == ""
	}
	return !slices.Contains(speakers[node].Silent, holder) && !slices.Contains(speakers[holder].Silent, node)
}
