package speakerapi

import (
	"net/netip"
	"slices"
	"time"
)

// Two nodes that cannot exchange heartbeats may both take the same address. If the operator gets reports from both, it
// decides which node keeps the address. This file has the rules for that decision.
//
// Each renewal of a decision has a new round number, which the chosen holder echoes in its report. Once the echo shows
// that the holder is alive, the other nodes must yield, which means to release the address. A peer is silent if its
// heartbeats have stopped arriving. An address's term grows each time that a node takes the address.

const (
	// DecisionRenewal is how often the operator renews a decision.
	DecisionRenewal = time.Second
	// DecisionLifetime is how long a speaker obeys a decision that is not renewed. Decisions expire so that failover
	// never needs the operator.
	DecisionLifetime = 5 * time.Second
	// echoLifetime is how long the operator treats the chosen holder as alive after it has echoed a new round.
	echoLifetime = 3 * time.Second
)

// Decision is the operator's choice between nodes that hold the same address and cannot exchange heartbeats.
type Decision struct {
	// Holder is the node that keeps the address.
	Holder string `json:"holder"`
	// Yield lists the nodes that must release the address. It is empty until Holder has echoed a round and so proved
	// that it is alive. Holder's report alone proves nothing, because the last report of a dead node still says that
	// the node holds the address.
	Yield []string `json:"yield,omitempty"`
	// Round changes with each renewal. The holder echoes it in its report.
	Round int64 `json:"round"`
}

// Equal reports whether two decisions are the same.
func (d Decision) Equal(other Decision) bool {
	return d.Holder == other.Holder && d.Round == other.Round && slices.Equal(d.Yield, other.Yield)
}

// ConflictingNodes returns, sorted, the nodes that hold or have yielded an address and that exchange no heartbeats with
// the holder. Each of the two nodes must report the other as silent. That rules out a dead node, whose last report does
// not list the holder as silent.
func ConflictingNodes(reports map[string]Report, address netip.Addr, holder string) []string {
	var conflicting []string
	for node, report := range reports {
		state := report.Addresses[address]
		if (state.Holding || state.YieldsTo != "") && AreMutuallySilent(reports, node, holder) {
			conflicting = append(conflicting, node)
		}
	}
	slices.Sort(conflicting)
	return conflicting
}

// AreMutuallySilent reports whether each of two nodes lists the other as silent.
func AreMutuallySilent(reports map[string]Report, a, b string) bool {
	return slices.Contains(reports[a].Silent, b) && slices.Contains(reports[b].Silent, a)
}

// LatestHolder returns the node that holds an address with the highest term, or "" if no node holds it. Of nodes with
// equal terms, it returns the first by name.
func LatestHolder(reports map[string]Report, address netip.Addr) string {
	var holder string
	var term uint64
	for node, report := range reports {
		state := report.Addresses[address]
		isLater := state.Term > term || (state.Term == term && node < holder)
		if state.Holding && (holder == "" || isLater) {
			holder, term = node, state.Term
		}
	}
	return holder
}

// servesBetterThan reports whether the node with this state would serve clients better than the other node. Blocked
// heartbeats are ignored, because they do not keep a node from serving.
func (s AddressState) servesBetterThan(other AddressState) bool {
	canServe := func(state AddressState) bool { return state.Obstacle == "" || state.Obstacle == ObstacleBlocked }
	return canServe(s) && (!canServe(other) || s.Reach.ClearlyBetterThan(other.Reach))
}

// Arbiter makes decisions from the speakers' reports. The zero value is ready for use.
type Arbiter struct {
	echoes map[netip.Addr]echo
}

// echo is the round that a chosen holder reported last, and the time when it first reported that round.
type echo struct {
	holder string
	round  int64
	at     time.Time
}

// Decide returns a decision for each address that has conflicting nodes. While there is any decision, call it at least
// once in each DecisionRenewal.
func (a *Arbiter) Decide(reports map[string]Report, now time.Time) map[netip.Addr]Decision {
	decisions := map[netip.Addr]Decision{}
	echoes := map[netip.Addr]echo{}
	for address := range addressesHeldWithSilentPeers(reports) {
		holder, conflicting := chooseHolder(reports, address)
		if len(conflicting) == 0 {
			continue
		}
		last := a.echoes[address]
		round := reports[holder].Addresses[address].DecisionRound
		if last.holder != holder || last.round != round {
			last = echo{holder: holder, round: round, at: now}
		}
		echoes[address] = last
		decision := Decision{Holder: holder, Round: now.UnixNano() / int64(DecisionRenewal)}
		holderIsAlive := round != 0 && now.Sub(last.at) < echoLifetime // Zero means that it has echoed no round yet.
		if holderIsAlive {
			decision.Yield = conflicting
		}
		decisions[address] = decision
	}
	a.echoes = echoes
	return decisions
}

// addressesHeldWithSilentPeers returns the addresses whose holder reports a silent peer. No other address can have a
// conflict.
func addressesHeldWithSilentPeers(reports map[string]Report) map[netip.Addr]bool {
	addresses := map[netip.Addr]bool{}
	for _, report := range reports {
		if len(report.Silent) == 0 {
			continue
		}
		for address, state := range report.Addresses {
			if state.Holding {
				addresses[address] = true
			}
		}
	}
	return addresses
}

// chooseHolder returns the node that should keep an address, and the nodes that conflict with it. It prefers the latest
// holder, whose announcement clients received last, unless another node would serve them better.
//
// If the chosen node has yielded the address, it returns no conflicting nodes. The decision then ends, so that node
// takes the address again and becomes the latest holder.
func chooseHolder(reports map[string]Report, address netip.Addr) (holder string, conflicting []string) {
	holder = LatestHolder(reports, address)
	for _, node := range ConflictingNodes(reports, address, holder) {
		if reports[node].Addresses[address].servesBetterThan(reports[holder].Addresses[address]) {
			holder = node
		}
	}
	if !reports[holder].Addresses[address].Holding {
		return holder, nil
	}
	return holder, ConflictingNodes(reports, address, holder)
}
