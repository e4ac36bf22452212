package judge

import (
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/test/soak/schedule"
)

// The times of docs/reference/failover.md.
const (
	heartbeatTimeout = 320 * time.Millisecond
	kernelAnswers    = 2 * time.Second
	// operatorSettles is how long two nodes that can both reach the operator may hold the same address.
	operatorSettles       = 4 * time.Second
	operatorSettlesOneWay = 6 * time.Second
	receivesNothing       = 2500 * time.Millisecond
	reachesNoBackend      = 10 * time.Second
	engineHangs           = 12 * time.Second
)

// Fault is a fault that has been injected and repaired.
type Fault struct {
	Kind schedule.Fault
	// Held lists the addresses that the affected node held. For a fault of one load balancer, it lists only that load
	// balancer's addresses.
	Held []netip.Addr
	// Injection and Repair are the spans in which the commands ran.
	Injection, Repair Span
	Recovered         time.Time
}

// activeSpan returns the time from the injection until the cluster had recovered.
func (f Fault) activeSpan() Span { return Span{f.Injection.From, f.Recovered} }

// window returns the span from the injection until a documented time, plus Slack, has passed.
func (f Fault) window(documented time.Duration) Span {
	return Span{f.Injection.From, f.Injection.To.Add(documented + Slack)}
}

// maySplit reports whether the fault allows two nodes to answer for an address at some time in a span. Either node may
// keep the address afterwards.
func (f Fault) maySplit(span Span) bool {
	switch f.Kind {
	case schedule.Partition:
		return span.overlaps(Span{f.Injection.From, f.Repair.To.Add(Slack)})
	case schedule.CutPeers:
		return span.overlaps(f.window(operatorSettles))
	case schedule.CutOneWay:
		return span.overlaps(f.window(operatorSettlesOneWay))
	default:
		return false
	}
}

// mayFailOver reports whether the fault may leave an address without a working holder at some time in a span. The
// address may then move, and its requests may fail.
func (f Fault) mayFailOver(address netip.Addr, span Span) bool {
	switch {
	case f.Kind == schedule.Partition && span.overlaps(Span{f.Repair.From, f.Repair.To.Add(Slack)}):
		return true // each side had a holder of every address, and one of the two loses
	case f.Kind == schedule.CutPeers || f.Kind == schedule.CutOneWay:
		return f.maySplit(span) // the client receives announcements from both holders
	}
	cost, costs := map[schedule.Fault]time.Duration{
		schedule.KillProxy: 0, schedule.KillSpeaker: kernelAnswers,
		schedule.KillNode:            heartbeatTimeout,
		schedule.PullCable:           heartbeatTimeout,
		schedule.Partition:           heartbeatTimeout,
		schedule.HolderCannotSend:    heartbeatTimeout,
		schedule.HolderCannotReceive: receivesNothing, schedule.StandbyCannotReceive: receivesNothing,
		schedule.IsolatePods: reachesNoBackend, schedule.HangNginx: engineHangs, schedule.HangTraefik: engineHangs,
	}[f.Kind]
	return costs && slices.Contains(f.Held, address) && span.overlaps(f.window(cost))
}

// mayMove reports whether the fault allows an address to move during a span. Besides a split and a failover, it allows
// the planned move that ends a rollout on a node whose kube-proxy hangs. That move must fail no request.
func (f Fault) mayMove(address netip.Addr, span Span) bool {
	drains := f.Kind == schedule.HangKubeProxy && slices.Contains(f.Held, address) && span.overlaps(f.activeSpan())
	return drains || f.maySplit(span) || f.mayFailOver(address, span)
}

// mayOverlap reports whether the fault allows two nodes to claim an address during a span. Besides a move, it allows
// for an old holder that could not receive. That node learns of the new holder only after the repair, and answers until
// the next heartbeat. The address must still stay with the new holder, and no request may fail.
func (f Fault) mayOverlap(address netip.Addr, span Span) bool {
	cannotReceive := f.Kind == schedule.HolderCannotReceive || f.Kind == schedule.StandbyCannotReceive
	learns := cannotReceive && slices.Contains(f.Held, address) && span.overlaps(Span{f.Repair.From, f.Repair.To.Add(time.Second)})
	return learns || f.mayMove(address, span)
}

// mayFail reports whether the fault allows a request to fail during a span. Besides a failover, it allows for packet
// loss, which must not move any address.
func (f Fault) mayFail(address netip.Addr, span Span) bool {
	lossy := f.Kind == schedule.LosePackets && slices.Contains(f.Held, address) &&
		span.overlaps(Span{f.Injection.From, f.Repair.To.Add(Slack)})
	return lossy || f.mayFailOver(address, span)
}
