package judge

import (
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/test/soak/schedule"
)

// The times of docs/reference/failover.md.
const (
	silence       = 320 * time.Millisecond
	kernelAnswers = 2 * time.Second
	// operatorSettles is how long two nodes that the operator hears may both hold an address.
	operatorSettles       = 4 * time.Second
	operatorSettlesOneWay = 6 * time.Second
	receivesNothing       = 2500 * time.Millisecond
	reachesNoBackend      = 10 * time.Second
	engineHangs           = 12 * time.Second
)

// Fault is a fault that has been made and mended.
type Fault struct {
	Kind schedule.Fault
	// Held lists the addresses that the stricken node held. For a fault of one load balancer, it lists only that one's.
	Held []netip.Addr
	// Strike and Mend are how long the commands took.
	Strike, Mend Span
	Settled      time.Time
}

func (f Fault) whole() Span { return Span{f.Strike.From, f.Settled} }

// window lasts from the strike for a documented time.
func (f Fault) window(documented time.Duration) Span {
	return Span{f.Strike.From, f.Strike.To.Add(documented + Slack)}
}

// splits says whether two nodes may answer for any address at some time in a span. Either may be the one that is left.
func (f Fault) splits(span Span) bool {
	switch f.Kind {
	case schedule.Partition:
		return span.overlaps(Span{f.Strike.From, f.Mend.To.Add(Slack)})
	case schedule.CutPeers:
		return span.overlaps(f.window(operatorSettles))
	case schedule.CutOneWay:
		return span.overlaps(f.window(operatorSettlesOneWay))
	default:
		return false
	}
}

// failsOver says whether an address may be without a holder that serves it at some time in a span.
// It may then move, and its requests may fail.
func (f Fault) failsOver(address netip.Addr, span Span) bool {
	switch {
	case f.Kind == schedule.Partition && span.overlaps(Span{f.Mend.From, f.Mend.To.Add(Slack)}):
		return true // each side had a holder of every address, and one of the two loses
	case f.Kind == schedule.CutPeers || f.Kind == schedule.CutOneWay:
		return f.splits(span) // the client hears both holders
	}
	cost, costs := map[schedule.Fault]time.Duration{
		schedule.KillProxy: 0, schedule.KillSpeaker: kernelAnswers,
		schedule.KillNode: silence, schedule.PullCable: silence, schedule.Partition: silence, schedule.HolderCannotSend: silence,
		schedule.HolderCannotReceive: receivesNothing, schedule.StandbyCannotReceive: receivesNothing,
		schedule.IsolatePods: reachesNoBackend, schedule.HangNginx: engineHangs, schedule.HangTraefik: engineHangs,
	}[f.Kind]
	return costs && slices.Contains(f.Held, address) && span.overlaps(f.window(cost))
}

// mayMove also allows the planned move that ends a rollout beside a hung kube-proxy. That one may fail no request.
func (f Fault) mayMove(address netip.Addr, span Span) bool {
	drains := f.Kind == schedule.HangKubeProxy && slices.Contains(f.Held, address) && span.overlaps(f.whole())
	return drains || f.splits(span) || f.failsOver(address, span)
}

// mayOverlap also allows for a holder that received nothing, and learns of its successor only when the fault ends.
// Until its next heartbeat it answers too. The address must still stay with the successor, and no request may fail.
func (f Fault) mayOverlap(address netip.Addr, span Span) bool {
	deaf := f.Kind == schedule.HolderCannotReceive || f.Kind == schedule.StandbyCannotReceive
	learns := deaf && slices.Contains(f.Held, address) && span.overlaps(Span{f.Mend.From, f.Mend.To.Add(time.Second)})
	return learns || f.mayMove(address, span)
}

// mayFail also allows for the requests whose own packets are lost. Those may move no address.
func (f Fault) mayFail(address netip.Addr, span Span) bool {
	lossy := f.Kind == schedule.LosePackets && slices.Contains(f.Held, address) && span.overlaps(Span{f.Strike.From, f.Mend.To.Add(Slack)})
	return lossy || f.failsOver(address, span)
}
