package speaker

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/berth-lb/berth/internal/speaker/election"
	"github.com/berth-lb/berth/internal/speaker/layer2"
)

// This file finds and pings witnesses: other machines on the LAN whose answers show that this node can receive packets.
// Without them, a node that receives nothing would think that every other holder is dead. A port is the ARP or NDP
// socket of one interface.

// neighboursInterval is the time between readings of the kernel's neighbour tables.
const neighboursInterval = 5 * time.Second

// watchNeighbours reads the kernel's neighbour tables regularly, and passes the entries to the loop until ctx ends.
func watchNeighbours(ctx context.Context, in *inbox, log *slog.Logger) {
	ticker := time.NewTicker(neighboursInterval)
	defer ticker.Stop()
	for {
		neighbours, err := layer2.Neighbours()
		if err != nil {
			log.Warn("cannot read the kernel's neighbour tables; "+
				"to check that this node can receive, the speaker pings only machines whose ARP or NDP it sees", "error", err)
		}
		// The election takes the first suitable neighbours, and those may ignore pings. Shuffling gives the others a
		// turn.
		rand.Shuffle(len(neighbours), func(i, j int) { neighbours[i], neighbours[j] = neighbours[j], neighbours[i] })
		in.neighbours.Store(&neighbours)
		in.wake()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// offerWitnesses offers the kernel's neighbours to the election as witnesses. The list stays in the inbox until a port
// is open to ping them on.
func (l *loop) offerWitnesses(now time.Duration) {
	if len(l.ports) == 0 {
		return
	}
	neighbours := l.in.neighbours.Swap(nil)
	if neighbours == nil {
		return
	}
	for _, each := range *neighbours {
		port := l.ports[portKey{each.Index, each.IP.Is6()}]
		// An entry with the node's own MAC is left from an address that the node has announced.
		if port != nil && each.MAC != port.Interface.MAC {
			l.machine.OfferWitness(now, neighbourOn(port, each))
		}
	}
}

// neighbourOn describes a machine on a port's network for the election. It leaves the IP zero if the machine is not a
// suitable witness. That is so if its IP is on none of the port's subnets, or is link-local and not a router's. Every
// switch and hypervisor bridge has a link-local IP, and may answer from it while it forwards nothing to this node.
func neighbourOn(port *layer2.Port, machine layer2.Neighbour) election.Neighbour {
	neighbour := election.Neighbour{MAC: machine.MAC, Via: port.Interface.MAC}
	_, onLink := port.Interface.SourceFor(machine.IP)
	if onLink && (machine.Router || !machine.IP.IsLinkLocalUnicast()) {
		neighbour.IP = machine.IP
	}
	return neighbour
}

// pingWitnesses pings and probes each witness on the port of its network.
func (l *loop) pingWitnesses(witnesses []election.Neighbour) {
	for _, witness := range witnesses {
		for key, port := range l.ports {
			_, onLink := port.Interface.SourceFor(witness.IP)
			if onLink && key.ipv6 == witness.IP.Is6() && port.Interface.MAC == witness.Via {
				port.PingAndProbe(witness.IP, witness.MAC)
			}
		}
	}
}

// readPingReplies passes the waiting answers to pings to the election.
func (l *loop) readPingReplies(now time.Duration) {
	for _, port := range l.ports {
		for range maxReadsPerStep {
			from, ok := port.ReceiveEcho()
			if !ok {
				break
			}
			l.machine.ObservePingReply(now, port.Interface.MAC, from)
		}
	}
}
