package speaker

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/berth-lb/berth/internal/speaker/election"
	"github.com/berth-lb/berth/internal/speaker/layer2"
)

// neighboursGap is the time between readings of the kernel's neighbour tables.
const neighboursGap = 5 * time.Second

// watchNeighbours passes the kernel's neighbours to the loop until ctx ends.
func watchNeighbours(ctx context.Context, in *inbox, log *slog.Logger) {
	ticker := time.NewTicker(neighboursGap)
	defer ticker.Stop()
	for {
		neighbours, err := layer2.Neighbours()
		if err != nil {
			log.Warn("only machines that are overheard can show that this node receives", "error", err)
		}
		// The election takes the first that fit, and those may answer no ping.
		rand.Shuffle(len(neighbours), func(i, j int) { neighbours[i], neighbours[j] = neighbours[j], neighbours[i] })
		in.neighbours.Store(&neighbours)
		in.ring()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// meetNeighbours offers the kernel's neighbours to the election as witnesses. They wait until there is a port to call them on.
func (l *loop) meetNeighbours(now time.Duration) {
	if len(l.ports) == 0 {
		return
	}
	neighbours := l.in.neighbours.Swap(nil)
	if neighbours == nil {
		return
	}
	for _, each := range *neighbours {
		port := l.ports[portKey{each.Index, each.IP.Is6()}]
		if port != nil {
			l.machine.Meet(now, neighbourOn(port, each))
		}
	}
}

// neighbourOn describes a machine on a port's network. It leaves out an IP that is on none of the port's subnets.
// It also leaves out a link-local one, except a router's: every switch and hypervisor bridge
// has one, and may answer from it while it forwards nothing to this node.
func neighbourOn(port *layer2.Port, machine layer2.Neighbour) election.Neighbour {
	neighbour := election.Neighbour{MAC: machine.MAC, Via: port.Interface.MAC}
	_, onLink := port.Interface.SourceFor(machine.IP)
	if onLink && (machine.Router || !machine.IP.IsLinkLocalUnicast()) {
		neighbour.IP = machine.IP
	}
	return neighbour
}

func (l *loop) callWitnesses(witnesses []election.Neighbour) {
	for _, witness := range witnesses {
		for key, port := range l.ports {
			_, onLink := port.Interface.SourceFor(witness.IP)
			if onLink && key.ipv6 == witness.IP.Is6() && port.Interface.MAC == witness.Via {
				port.Call(witness.IP, witness.MAC)
			}
		}
	}
}

func (l *loop) readEchoes(now time.Duration) {
	for _, port := range l.ports {
		for range drainLimit {
			from, ok := port.ReceiveEcho()
			if !ok {
				break
			}
			l.machine.Echoed(now, port.Interface.MAC, from)
		}
	}
}
