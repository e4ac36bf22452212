package speakerapi

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

const (
	// RulingRenewal is how often the operator renews a ruling.
	RulingRenewal = time.Second
	// RulingLife is how long a speaker obeys a ruling that is not renewed. Failover must not need the operator.
	RulingLife = 5 * time.Second
	// echoLife is how long the operator believes that a holder is alive after it has echoed a new round.
	echoLife = 3 * time.Second
)

// Ruling is the operator's choice between nodes that hold one address and do not hear each other.
type Ruling struct {
	// Holder keeps the address.
	Holder string `json:"holder"`
	// Yield lists the nodes that must let go. It is empty until Holder has echoed a round,
	// because the last report of a dead node also says that it holds the address.
	Yield []string `json:"yield,omitempty"`
	// Round changes with each renewal.
	Round int64 `json:"round"`
}

// Equal compares two rulings.
func (r Ruling) Equal(other Ruling) bool {
	return r.Holder == other.Holder && r.Round == other.Round && slices.Equal(r.Yield, other.Yield)
}

// Rivals lists the nodes that hold an address or have yielded it, and that exchange no heartbeats with the holder.
// Each side must miss the other, which tells a partition from the lingering report of a dead node.
func Rivals(reports map[string]Report, address netip.Addr, holder string) []string {
	var rivals []string
	for node, report := range reports {
		state := report.Addresses[address]
		if (state.Holding || state.YieldsTo != "") && MissEachOther(reports, node, holder) {
			rivals = append(rivals, node)
		}
	}
	slices.Sort(rivals)
	return rivals
}

// MissEachOther says whether each of two nodes reports the other as silent.
func MissEachOther(reports map[string]Report, a, b string) bool {
	return slices.Contains(reports[a].Silent, b) && slices.Contains(reports[b].Silent, a)
}

// LatestHolder is the node that took an address last, or empty.
func LatestHolder(reports map[string]Report, address netip.Addr) string {
	holder, term := "", uint64(0)
	for node, report := range reports {
		state := report.Addresses[address]
		if state.Holding && (holder == "" || cmp.Or(cmp.Compare(state.Term, term), cmp.Compare(holder, node)) > 0) {
			holder, term = node, state.Term
		}
	}
	return holder
}

// servesBetterThan compares two nodes by what they could serve. Missing heartbeats are no obstacle to that.
func (s AddressState) servesBetterThan(other AddressState) bool {
	canServe := func(state AddressState) bool { return state.Obstacle == "" || state.Obstacle == ObstacleBlocked }
	return canServe(s) && (!canServe(other) || s.Reach.ClearlyBetterThan(other.Reach))
}

// Arbiter makes rulings from the speakers' reports. The zero value is ready for use.
type Arbiter struct {
	echoes map[netip.Addr]echo
}

// echo is the round that a chosen holder reported last, and when it began to.
type echo struct {
	holder string
	round  int64
	at     time.Time
}

// Rule returns a ruling for each address that has rivals. While there is one, it must be called at least once in each RulingRenewal.
func (a *Arbiter) Rule(reports map[string]Report, now time.Time) map[netip.Addr]Ruling {
	rulings, echoes := map[netip.Addr]Ruling{}, map[netip.Addr]echo{}
	for address := range heldBesideSilence(reports) {
		holder, rivals := choose(reports, address)
		if len(rivals) == 0 {
			continue
		}
		last, round := a.echoes[address], reports[holder].Addresses[address].RulingRound
		if last.holder != holder || last.round != round {
			last = echo{holder: holder, round: round, at: now}
		}
		echoes[address] = last
		ruling := Ruling{Holder: holder, Round: now.UnixNano() / int64(RulingRenewal)}
		if round != 0 && now.Sub(last.at) < echoLife {
			ruling.Yield = rivals
		}
		rulings[address] = ruling
	}
	a.echoes = echoes
	return rulings
}

// heldBesideSilence finds the addresses whose holder misses some peer. Only those can have rivals.
func heldBesideSilence(reports map[string]Report) map[netip.Addr]bool {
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

// choose prefers the latest holder, since clients have heard it last, unless a rival could serve better.
// It names no rivals if that one has yielded: with no ruling it takes the address again, and is then the latest holder.
func choose(reports map[string]Report, address netip.Addr) (holder string, rivals []string) {
	holder = LatestHolder(reports, address)
	for _, rival := range Rivals(reports, address, holder) {
		if reports[rival].Addresses[address].servesBetterThan(reports[holder].Addresses[address]) {
			holder = rival
		}
	}
	if !reports[holder].Addresses[address].Holding {
		return holder, nil
	}
	return holder, Rivals(reports, address, holder)
}
