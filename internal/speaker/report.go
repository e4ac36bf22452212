package speaker

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/election"
)

// This file builds the report that the speaker sends to the operator. For each address, the report says whether this
// node holds it, and names any obstacle, which is a reason why the node cannot serve it. A peer is another node that
// may hold one of the addresses, and it is silent while its heartbeats are missing.

// maxLoggedPeers limits the names of silent peers in one line of the log.
const maxLoggedPeers = 20

// reporter builds the speaker's report. When the report changes, it logs the changes and calls Options.OnReport.
type reporter struct {
	options Options
	last    speakerapi.Report
	// stale is true if the last report may be out of date.
	stale bool
}

// publish builds a new report, and passes it on if it differs from the last one.
func (r *reporter) publish(
	machine *election.Machine,
	assessed map[netip.Addr]eligibility,
	config *speakerapi.Config,
	interfaces []speakerapi.Interface,
) {
	r.stale = false
	report := speakerapi.Report{
		Addresses:  make(map[netip.Addr]speakerapi.AddressState, len(assessed)),
		Interfaces: interfaces,
		Silent:     machine.SilentPeers(),
		Peers:      machine.PeerCount(),
	}
	for address, status := range machine.Addresses() {
		state := r.addressState(address, status, assessed[address])
		// The reach score says how many backends this node can connect to. It is reported only while a peer is silent,
		// because nodes that exchange heartbeats compare their scores themselves.
		if len(report.Silent) > 0 {
			state.Reach = status.Reach
		}
		report.Addresses[address] = state
	}
	isFirst := r.last.Addresses == nil
	if !isFirst && isSameReport(report, r.last) {
		return
	}
	report.Takeovers = countTakeovers(r.last, machine.Addresses())
	r.logChanges(report, config)
	r.last = report
	if r.options.OnReport != nil {
		r.options.OnReport(report)
	}
}

// isSameReport reports whether two reports are equal. It ignores Takeovers, which changes only when Addresses does.
func isSameReport(a, b speakerapi.Report) bool {
	sameInterfaces := slices.EqualFunc(a.Interfaces, b.Interfaces, func(x, y speakerapi.Interface) bool {
		return x.Name == y.Name && x.Down == y.Down && slices.Equal(x.Prefixes, y.Prefixes)
	})
	samePeers := a.Peers == b.Peers && slices.Equal(a.Silent, b.Silent)
	return sameInterfaces && samePeers && maps.Equal(a.Addresses, b.Addresses)
}

// addressState combines the election's status and this node's own checks into the report for one address. Of several
// obstacles it reports the first in the order below.
func (r *reporter) addressState(address netip.Addr, status election.Status, e eligibility) speakerapi.AddressState {
	state := speakerapi.AddressState{
		Holding:       status.Holding,
		Term:          status.Term,
		Interface:     e.iface.Name,
		Detail:        e.detail,
		RulesBehind:   e.rulesBehind,
		DecisionRound: status.DecisionRound,
		YieldsTo:      status.YieldsTo,
	}
	// CutOff means that this node gets no client to a backend. A peer's check takes the same path as clients, so this
	// node's own checks count only if no peer has a result.
	state.CutOff = status.Forwarding == election.ForwardingBroken
	if status.Forwarding == election.ForwardingUnknown {
		state.CutOff = e.reachesNoBackend
	}
	if status.Holding {
		state.Cause = status.Cause.String()
		state.AwaitsRules = e.awaitsRules
	}
	switch {
	case e.Reason == election.OffNetwork:
		state.Obstacle = speakerapi.ObstacleOffNetwork
	case e.Reason == election.LinkDown:
		state.Obstacle = speakerapi.ObstacleLinkDown
	case e.Reason == election.OnInterface:
		state.Obstacle = speakerapi.ObstacleForeign
		state.ForeignMAC = e.MAC.String()
	// A foreign machine answers for the address, and is not a speaker of this cluster.
	case status.Foreign != election.MAC{}:
		state.Obstacle = speakerapi.ObstacleForeign
		state.ForeignMAC = status.Foreign.String()
		state.Detail = fmt.Sprintf("the machine with MAC %s answers for %s; remove the address from that machine, or choose another address",
			status.Foreign, address)
	case e.Pending && status.Holding:
		// A check that has no result yet is not an obstacle for a holder.
		state.Detail = ""
	case e.Reason == election.NoProxy:
		state.Obstacle = speakerapi.ObstacleNoProxy
	case e.Reason == election.NoRules:
		state.Obstacle = speakerapi.ObstacleNoRules
	case status.Holding:
		// The remaining obstacles are reported only for a standby. A holder serves until another node takes over.
	case status.YieldsTo != "":
		state.Obstacle = speakerapi.ObstacleBlocked
		state.Detail = fmt.Sprintf("%s and %s get no heartbeats from each other, so the operator chose %[1]s to hold %[3]s; "+
			"repair the network between the nodes, and allow UDP port %d",
			status.YieldsTo, r.options.Node, address, r.options.Port)
	case status.CannotReceive:
		state.Obstacle = speakerapi.ObstacleBlocked
		state.Detail = fmt.Sprintf("%s gets no heartbeats, and its neighbours on %s have stopped answering it, "+
			"so it does not take %s; check its cable, switch port and firewall, and allow UDP port %d",
			r.options.Node, e.iface.Name, address, r.options.Port)
	case status.ReachesFewer:
		state.Obstacle = speakerapi.ObstacleFewerBackends
		state.Detail = fmt.Sprintf("%s reaches clearly fewer of the backends than another node; "+
			"check its pod network, its firewall and the backends' NetworkPolicies", r.options.Node)
	case status.UnreachablePeer != "":
		state.Obstacle = speakerapi.ObstacleBlocked
		state.Detail = fmt.Sprintf("%s answers for %s, but cannot exchange heartbeats with %s; "+
			"allow UDP port %d between the nodes", status.UnreachablePeer, address, r.options.Node, r.options.Port)
	}
	return state
}

// logChanges logs each takeover, release and new obstacle since the last report, and any change of the silent peers.
func (r *reporter) logChanges(report speakerapi.Report, config *speakerapi.Config) {
	log := r.options.Logger
	for address, before := range r.last.Addresses {
		if before.Holding && !report.Addresses[address].Holding {
			log.Info("released address", "address", address)
		}
	}
	for address, state := range report.Addresses {
		before := r.last.Addresses[address]
		owner := config.Addresses[address].Owner
		if state.Holding && !before.Holding {
			log.Info("holding address", "address", address, "owner", owner, "interface", state.Interface, "cause", state.Cause)
		}
		if state.Obstacle != "" && state.Obstacle != before.Obstacle {
			log.Info("cannot serve address", "address", address, "owner", owner, "obstacle", state.Obstacle, "detail", state.Detail)
		}
	}
	if !slices.Equal(report.Silent, r.last.Silent) {
		names := report.Silent
		if more := len(names) - maxLoggedPeers; more > 0 {
			names = append(slices.Clone(names[:maxLoggedPeers]), fmt.Sprintf("and %d more", more))
		}
		log.Info("silent peers changed", "silent", names)
	}
}
