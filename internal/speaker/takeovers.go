package speaker

import (
	"iter"
	"maps"
	"net/netip"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/election"
)

// A takeover is this node becoming the holder of an address. The speaker counts them by cause, for the operator's
// metrics.

// countTakeovers returns the last report's counts, plus one for each address that was taken since. The operator cannot
// do this counting, because it misses reports when the feed is slow or disconnected.
func countTakeovers(last speakerapi.Report, addresses iter.Seq2[netip.Addr, election.Status]) map[speakerapi.Takeover]uint64 {
	counts := map[speakerapi.Takeover]uint64{}
	maps.Copy(counts, last.Takeovers)
	for address, status := range addresses {
		if status.Holding && !last.Addresses[address].Holding {
			counts[takeoverFor(status.Cause)]++
		}
	}
	return counts
}

// takeoverFor returns the metric label for the cause of a takeover.
func takeoverFor(cause election.Cause) speakerapi.Takeover {
	switch cause.Kind {
	case election.Vacant:
		return speakerapi.TakeoverVacant
	case election.Resumed:
		return speakerapi.TakeoverResumed
	case election.Replaced:
		return speakerapi.TakeoverReplaced
	case election.WentSilent:
		return speakerapi.TakeoverWentSilent
	}
	// The remaining kind is GaveWay: the last holder handed the address over, and the label gives its reason.
	switch cause.Reason {
	case election.Stopping:
		return speakerapi.TakeoverStopped
	case election.Unlisted:
		return speakerapi.TakeoverUnlisted
	case election.OffNetwork, election.LinkDown:
		return speakerapi.TakeoverLinkLost
	case election.NoProxy:
		return speakerapi.TakeoverNoProxy
	case election.NoRules:
		return speakerapi.TakeoverNoEndpoint
	case election.FewerBackends:
		return speakerapi.TakeoverFewerBackends
	default:
		return speakerapi.TakeoverHandedOver
	}
}
