package speaker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-lb/berth/internal/feed/handshake"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/conntrack"
	"github.com/berth-lb/berth/internal/speaker/election"
	"github.com/berth-lb/berth/internal/speaker/forwarding"
	"github.com/berth-lb/berth/internal/speaker/health"
	"github.com/berth-lb/berth/internal/speaker/heartbeat"
	"github.com/berth-lb/berth/internal/speaker/layer2"
)

// This file has the speaker's main loop. Each round reads all waiting packets, runs one step of the election, and sends
// the packets that the step asks for.
//
// A peer is another node that may hold one of this node's addresses. A sibling is a second speaker on this node, as
// during an upgrade. A port is the ARP or NDP socket of one interface.

// maxReadsPerStep limits the packets that are read from one socket before a step, so that a flood cannot stop this
// speaker's own heartbeats. It is more than a socket's buffer can contain.
const maxReadsPerStep = 8192

// loop is the speaker's main loop. It owns the election and every socket. One goroutine reads all sockets before each
// step, so a heartbeat that has arrived is never counted as missing.
type loop struct {
	speaker *Speaker
	log     *slog.Logger
	in      *inbox
	// machine is the election's state machine.
	machine *election.Machine
	// monitor checks this node's proxies and kube-proxy's rules.
	monitor *health.Monitor
	// checker checks that Services' pods can be reached, from this node and through a peer.
	checker *forwarding.Checker
	// sweeper removes the conntrack entries of proxies that have gone.
	sweeper *conntrack.Sweeper
	// began is the time from which the election's times count.
	began time.Time
	// next is when the next step is due.
	next time.Duration
	// polled is reused by each call of wait.
	polled []unix.PollFd

	config     *speakerapi.Config
	interfaces layer2.Interfaces
	// hasInterfaces is true once the interfaces have been listed.
	hasInterfaces bool
	// eligibility has an entry for each address that this node holds or may hold.
	eligibility map[netip.Addr]eligibility
	// silent lists the peers whose heartbeats were missing when the checker last got its targets. It does not connect
	// through them.
	silent []string

	// socket is nil if this speaker exchanges no heartbeats.
	socket *heartbeat.Socket
	codec  *heartbeat.Codec
	// packet is reused to encode each heartbeat.
	packet []byte
	// warnedAt is when a refused heartbeat was last logged.
	warnedAt time.Time

	ports map[portKey]*layer2.Port
	// requests are read before a step, and answered after it.
	requests []addressRequest
	leases   leases
	reporter reporter
	// settled is true once the channel of Speaker.Settled has been closed.
	settled bool

	// peerViews is the last value that was passed to Options.OnPeerViews.
	peerViews    map[netip.Addr]election.PeerView
	peerViewsDue time.Duration
}

// addressRequest is an ARP request or NDP solicitation for one of this node's addresses.
type addressRequest struct {
	port  *layer2.Port
	frame layer2.Frame
}

func newLoop(s *Speaker, in *inbox) *loop {
	// The election needs a random ID for this process that is not zero, so the lowest bit is set.
	return &loop{
		speaker:  s,
		log:      s.options.Logger,
		in:       in,
		machine:  election.New(s.options.Node, rand.Uint64()|1),
		sweeper:  conntrack.NewSweeper(s.options.Logger),
		monitor:  health.NewMonitor(s.options.Logger, in.requestAssessment),
		checker:  forwarding.NewChecker(handshake.Try, in.requestAssessment),
		began:    time.Now(),
		ports:    map[portKey]*layer2.Port{},
		leases:   leases{interfaceByAddress: map[netip.Addr]layer2.Interface{}, withoutIPv6: map[string]bool{}},
		reporter: reporter{options: s.options},
	}
}

func (l *loop) now() time.Duration { return time.Since(l.began) }

// run repeats the loop until the speaker has handed over its addresses after ctx ends, or until an error occurs.
func (l *loop) run(ctx context.Context) error {
	for {
		if err := l.applyChanges(); err != nil {
			return err
		}
		now := l.now()
		if ctx.Err() != nil {
			l.machine.Leave(now)
			l.leases.leaving = true
		}
		l.readHeartbeats(now)
		l.readFrames(now)
		l.readPingReplies(now)
		l.offerWitnesses(now)
		if err := l.carryOut(l.machine.Step(now)); err != nil {
			return err
		}
		if l.machine.Gone() {
			if onHandedOver := l.speaker.options.OnHandedOver; onHandedOver != nil {
				onHandedOver()
			}
			return nil
		}
		if err := l.wait(); err != nil {
			return err
		}
	}
}

func (l *loop) close() {
	l.monitor.Close()
	l.sweeper.Close()
	l.leases.releaseAll(l.log)
	if l.socket != nil {
		l.socket.Close()
	}
	for _, port := range l.ports {
		port.Close()
	}
}

// readHeartbeats passes the waiting heartbeats to the election, and relays them to a sibling if there may be one.
func (l *loop) readHeartbeats(now time.Duration) {
	for i := 0; l.socket != nil && i < maxReadsPerStep; i++ {
		packet, ok := l.socket.Receive()
		if !ok {
			return
		}
		message, err := l.codec.Decode(packet.Data)
		if err != nil {
			if time.Since(l.warnedAt) > time.Minute {
				l.warnedAt = time.Now()
				l.log.Warn("ignoring heartbeats", "from", packet.From, "error", err)
			}
			continue
		}
		// Siblings share the UDP port, and the kernel gives a peer's packet to only one of them.
		if packet.Exclusive && l.machine.MayHaveSibling() {
			l.socket.Relay(packet)
		}
		l.machine.Receive(now, packet.From, message)
	}
}

// readFrames passes the waiting ARP and NDP frames to the election. It queues requests to be answered after the step,
// because a speaker that wakes from a pause must not answer for an address that it has lost meanwhile.
func (l *loop) readFrames(now time.Duration) {
	l.requests = l.requests[:0]
	for _, port := range l.ports {
		for range maxReadsPerStep {
			frame, ok := port.Receive()
			if !ok {
				break
			}
			// An announcement of one of this node's addresses matters only on the interface that the address uses.
			_, isOurs := l.eligibility[frame.AnnouncedIP]
			if frame.AnnouncedIP.IsValid() && (!isOurs || l.portFor(frame.AnnouncedIP) == port) {
				l.machine.ObserveAnswer(now, frame.AnnouncedIP, frame.MAC)
			}
			if frame.MAC != (election.MAC{}) {
				l.machine.ObserveFrame(now, neighbourOn(port, layer2.Neighbour{IP: frame.Source, MAC: frame.MAC}))
			}
			// If addresses are assigned to interfaces, the kernel answers the requests.
			if !l.speaker.options.AssignAddresses && l.portFor(frame.RequestedIP) == port {
				l.requests = append(l.requests, addressRequest{port, frame})
			}
		}
	}
}

// carryOut sends the packets that a step asked for, answers the queued requests, and reports what has changed.
func (l *loop) carryOut(out election.Output) error {
	l.next = out.Next
	for _, datagram := range out.Send {
		if l.socket != nil {
			l.packet = l.codec.Encode(l.packet, datagram.Message)
			l.socket.Send(datagram.To, l.packet)
		}
	}
	if l.speaker.options.AssignAddresses {
		if err := l.syncLeases(out.Changed); err != nil {
			return err
		}
	}
	for _, request := range l.requests {
		reply := l.machine.ReplyFor(request.frame.RequestedIP, request.frame.MAC)
		if reply != election.NoReply {
			request.port.Answer(request.frame)
		}
		if reply == election.ReplyToAll {
			request.port.Announce(request.frame.RequestedIP)
		}
	}
	l.pingWitnesses(out.PingWitnesses)
	for _, address := range out.Announce {
		if port := l.portFor(address); port != nil {
			port.Announce(address)
		}
	}
	for _, ip := range out.ProbePeers {
		if iface, ok := l.interfaces.Choose(ip, speakerapi.Network{}); ok {
			if port := l.ports[portKey{iface.Index, ip.Is6()}]; port != nil {
				port.Probe(ip)
			}
		}
	}
	for _, address := range out.Probe {
		if port := l.portFor(address); port != nil {
			port.Probe(address)
		}
	}
	l.reporter.stale = l.reporter.stale || out.Changed
	// Report nothing in the first second after the start, the hold-down. The speaker may not know yet that a sibling
	// holds addresses for this node.
	if l.reporter.stale && l.machine.Ready() {
		l.reporter.publish(l.machine, l.eligibility, l.config, l.interfaces.Describe())
	}
	l.reportPeerViews()
	if !l.settled && l.machine.Settled() {
		l.settled = true
		close(l.speaker.settled)
	}
	return nil
}

// wait sleeps until a descriptor is readable or the loop's next step is due.
func (l *loop) wait() error {
	l.polled = append(l.polled[:0], unix.PollFd{Fd: int32(l.in.eventFD), Events: unix.POLLIN})
	if l.socket != nil {
		l.polled = append(l.polled, unix.PollFd{Fd: int32(l.socket.FD()), Events: unix.POLLIN})
	}
	for _, port := range l.ports {
		l.polled = append(l.polled, unix.PollFd{Fd: int32(port.FD()), Events: unix.POLLIN})
		l.polled = append(l.polled, unix.PollFd{Fd: int32(port.EchoFD()), Events: unix.POLLIN})
	}
	timeout := unix.NsecToTimespec(int64(max(l.next-l.now(), 0)))
	if _, err := unix.Ppoll(l.polled, &timeout, nil); err != nil && !errors.Is(err, unix.EINTR) {
		return fmt.Errorf("wait for packets: %w", err)
	}
	if l.polled[0].Revents != 0 {
		l.in.clearWake()
	}
	return nil
}
