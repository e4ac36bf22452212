package speaker

import (
	"iter"
	"maps"
	"net/netip"

	"github.com/berth-lb/berth/internal/lan"
	"github.com/berth-lb/berth/internal/speaker/election"
)

// countTakeovers adds the addresses taken since the last report to its counts. The
// speaker counts, and not the operator, because the feed may skip a report or be away.
func countTakeovers(last lan.Report, addresses iter.Seq2[netip.Addr, election.Status]) map[lan.Takeover]uint64 {
	counts := map[lan.Takeover]uint64{}
	maps.Copy(counts, last.Takeovers)
	for address, status := range addresses {
		if status.Holding && !last.Addresses[address].Holding {
			counts[takeoverFor(status.Cause)]++
		}
	}
	return counts
}

func takeoverFor(cause election.Cause) lan.Takeover {
	switch cause.Kind {
	case election.Vacant:
		return lan.TakeoverVacant
	case election.Resumed:
		return lan.TakeoverResumed
	case election.Replaced:
		return lan.TakeoverReplaced
	case election.WentSilent:
		return lan.TakeoverWentSilent
	}
	switch cause.Reason {
	case election.Stopping:
		return lan.TakeoverStopped
	case election.Unlisted:
		return lan.TakeoverUnlisted
	case election.OffNetwork, election.LinkDown:
		return lan.TakeoverLinkLost
	case election.NoProxy:
		return lan.TakeoverNoProxy
	case election.NoRules:
		return lan.TakeoverNoEndpoint
	case election.FewerBackends:
		return lan.TakeoverFewerBackends
	default:
		return lan.TakeoverHandedOver
	}
}
