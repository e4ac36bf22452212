package speaker

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/election"
)

// reporter tells the log and OnReport what has changed.
type reporter struct {
	options Options
	last    speakerapi.Report
	// stale says that last may be out of date.
	stale bool
}

func (r *reporter) publish(machine *election.Machine, standings map[netip.Addr]standing, config *speakerapi.Config, interfaces []speakerapi.Interface) {
	r.stale = false
	report := speakerapi.Report{Addresses: make(map[netip.Addr]speakerapi.AddressState, len(standings)), Interfaces: interfaces, Silent: machine.Silent(), Peers: machine.Peers()}
	for address, status := range machine.Addresses() {
		state := r.state(address, status, standings[address])
		if len(report.Silent) > 0 {
			state.Reach = status.Reach
		}
		report.Addresses[address] = state
	}
	sameNetworks := slices.EqualFunc(interfaces, r.last.Interfaces, func(x, y speakerapi.Interface) bool {
		return x.Name == y.Name && x.Down == y.Down && slices.Equal(x.Prefixes, y.Prefixes)
	})
	if r.last.Addresses != nil && sameNetworks && maps.Equal(report.Addresses, r.last.Addresses) && slices.Equal(report.Silent, r.last.Silent) && report.Peers == r.last.Peers {
		return
	}
	report.Takeovers = countTakeovers(r.last, machine.Addresses())
	r.logChanges(report, config)
	r.last = report
	if r.options.OnReport != nil {
		r.options.OnReport(report)
	}
}

func (r *reporter) state(address netip.Addr, status election.Status, s standing) speakerapi.AddressState {
	state := speakerapi.AddressState{Holding: status.Holding, Term: status.Term, Interface: s.on.Name, Detail: s.detail}
	state.RulingRound, state.YieldsTo = status.RulingRound, status.YieldsTo
	// A peer's connection takes the clients' path, so it outweighs the node's own checks.
	state.CutOff = status.Passage == election.Closed || status.Passage == election.Unchecked && s.cutOff
	state.RulesBehind = s.rulesBehind
	if status.Holding {
		state.Cause, state.AwaitsRules = status.Cause.String(), s.awaitsRules
	}
	switch {
	case s.Reason == election.OffNetwork:
		state.Obstacle = speakerapi.ObstacleOffNetwork
	case s.Reason == election.LinkDown:
		state.Obstacle = speakerapi.ObstacleLinkDown
	case s.Reason == election.OnInterface:
		state.Obstacle, state.ForeignMAC = speakerapi.ObstacleForeign, s.MAC.String()
	case status.Foreign != election.MAC{}:
		state.Obstacle, state.ForeignMAC = speakerapi.ObstacleForeign, status.Foreign.String()
		state.Detail = fmt.Sprintf("the machine with MAC %s answers for %s; stop it doing so, or choose another address", status.Foreign, address)
	case s.Pending && status.Holding:
		state.Detail = ""
	case s.Reason == election.NoProxy:
		state.Obstacle = speakerapi.ObstacleNoProxy
	case s.Reason == election.NoRules:
		state.Obstacle = speakerapi.ObstacleNoRules
	case status.Holding:
		// A holder serves as well as it can until another node takes over.
	case status.YieldsTo != "":
		state.Obstacle = speakerapi.ObstacleBlocked
		state.Detail = fmt.Sprintf("%s and %s do not hear each other, so the operator chose %[1]s to hold %[3]s; "+
			"mend the network between the nodes, and allow UDP port %d", status.YieldsTo, r.options.Node, address, r.options.Port)
	case status.Deaf:
		state.Obstacle = speakerapi.ObstacleBlocked
		state.Detail = fmt.Sprintf("%s gets no heartbeats, and its neighbours on %s have stopped answering it, so it does not take %s; "+
			"check its cable, switch port and firewall, and allow UDP port %d", r.options.Node, s.on.Name, address, r.options.Port)
	case status.Outreached:
		state.Obstacle = speakerapi.ObstacleFewerBackends
		state.Detail = fmt.Sprintf("%s reaches clearly fewer of the backends than another node; "+
			"check its pod network, its firewall and the backends' NetworkPolicies", r.options.Node)
	case status.Unheard != "":
		state.Obstacle = speakerapi.ObstacleBlocked
		state.Detail = fmt.Sprintf("%s answers for %s, but it and %s do not hear each other's heartbeats; allow UDP port %d between the nodes",
			status.Unheard, address, r.options.Node, r.options.Port)
	}
	return state
}

func (r *reporter) logChanges(report speakerapi.Report, config *speakerapi.Config) {
	log := r.options.Logger
	for address, before := range r.last.Addresses {
		if before.Holding && !report.Addresses[address].Holding {
			log.Info("released address", "address", address)
		}
	}
	for address, state := range report.Addresses {
		before, owner := r.last.Addresses[address], config.Addresses[address].Owner
		if state.Holding && !before.Holding {
			log.Info("holding address", "address", address, "owner", owner, "interface", state.Interface, "cause", state.Cause)
		}
		if state.Obstacle != "" && state.Obstacle != before.Obstacle {
			log.Info("cannot serve address", "address", address, "owner", owner, "obstacle", state.Obstacle, "detail", state.Detail)
		}
	}
	if !slices.Equal(report.Silent, r.last.Silent) {
		log.Info("silent peers changed", "silent", report.Silent)
	}
}
