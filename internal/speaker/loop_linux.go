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

// drainLimit is more than a socket's buffer holds. It keeps a flood from stopping our own heartbeats.
const drainLimit = 8192

// loop owns the election and every socket. One goroutine reads them all before each
// step, so no packet can be in flight between goroutines when silence is judged.
type loop struct {
	speaker *Speaker
	log     *slog.Logger
	in      *inbox
	machine *election.Machine
	monitor *health.Monitor
	checker *forwarding.Checker
	sweeper *conntrack.Sweeper
	began   time.Time
	next    time.Duration
	polled  []unix.PollFd

	config     *speakerapi.Config
	interfaces layer2.Interfaces
	listed     bool
	standings  map[netip.Addr]standing
	// silent lists the peers that the checker has been told to leave out.
	silent []string

	socket *heartbeat.Socket
	codec  *heartbeat.Codec
	packet []byte
	// warned is when a refused heartbeat was last logged.
	warned time.Time

	ports     map[portKey]*layer2.Port
	questions []question
	leases    leases
	reporter  reporter
	settled   bool

	others    map[netip.Addr]election.Others
	othersDue time.Duration
}

type question struct {
	port  *layer2.Port
	frame layer2.Frame
}

func newLoop(s *Speaker, in *inbox) *loop {
	changed := func() {
		in.verdicts.Store(true)
		in.ring()
	}
	return &loop{
		speaker:  s,
		log:      s.options.Logger,
		in:       in,
		machine:  election.New(s.options.Node, rand.Uint64()|1),
		sweeper:  conntrack.NewSweeper(s.options.Logger),
		monitor:  health.NewMonitor(s.options.Logger, changed),
		checker:  forwarding.NewChecker(handshake.Try, changed),
		began:    time.Now(),
		ports:    map[portKey]*layer2.Port{},
		leases:   leases{on: map[netip.Addr]layer2.Interface{}},
		reporter: reporter{options: s.options},
	}
}

func (l *loop) now() time.Duration { return time.Since(l.began) }

func (l *loop) run(ctx context.Context) error {
	for {
		if err := l.takeNews(); err != nil {
			return err
		}
		now := l.now()
		if ctx.Err() != nil {
			l.machine.Leave(now)
			l.leases.leaving = true
		}
		l.readHeartbeats(now)
		l.readFrames(now)
		l.readEchoes(now)
		l.meetNeighbours(now)
		if err := l.act(l.machine.Step(now)); err != nil {
			return err
		}
		if l.machine.Gone() {
			if left := l.speaker.options.OnLeft; left != nil {
				left()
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

func (l *loop) readHeartbeats(now time.Duration) {
	for i := 0; l.socket != nil && i < drainLimit; i++ {
		packet, ok := l.socket.Receive()
		if !ok {
			return
		}
		message, err := l.codec.Decode(packet.Data)
		if err != nil {
			if time.Since(l.warned) > time.Minute {
				l.warned = time.Now()
				l.log.Warn("ignoring heartbeats", "from", packet.From, "error", err)
			}
			continue
		}
		if packet.Exclusive && l.machine.MayHaveSibling() {
			l.socket.Relay(packet)
		}
		l.machine.Receive(now, packet.From, message)
	}
}

// readFrames keeps questions for after the step: a speaker that wakes from a pause
// must not answer for an address that it has lost meanwhile.
func (l *loop) readFrames(now time.Duration) {
	l.questions = l.questions[:0]
	for _, port := range l.ports {
		for range drainLimit {
			frame, ok := port.Receive()
			if !ok {
				break
			}
			if _, ours := l.standings[frame.Has]; frame.Has.IsValid() && (!ours || l.portFor(frame.Has) == port) {
				l.machine.Heard(now, frame.Has, frame.MAC)
			}
			if frame.MAC != (election.MAC{}) {
				l.machine.Overheard(now, neighbourOn(port, layer2.Neighbour{IP: frame.Source, MAC: frame.MAC}))
			}
			// The kernel answers for an assigned address.
			if !l.speaker.options.AssignAddresses && l.portFor(frame.Asks) == port {
				l.questions = append(l.questions, question{port, frame})
			}
		}
	}
}

func (l *loop) act(out election.Output) error {
	l.next = out.Next
	for _, datagram := range out.Send {
		if l.socket != nil {
			l.packet = l.codec.Encode(l.packet, datagram.Message)
			l.socket.Send(datagram.To, l.packet)
		}
	}
	if l.speaker.options.AssignAddresses {
		if err := l.keepLeases(out.Changed); err != nil {
			return err
		}
	}
	for _, q := range l.questions {
		reply := l.machine.Asked(q.frame.Asks, q.frame.MAC)
		if reply != election.NoReply {
			q.port.Answer(q.frame)
		}
		if reply == election.ReplyToAll {
			q.port.Announce(q.frame.Asks)
		}
	}
	l.callWitnesses(out.Call)
	for _, address := range out.Announce {
		if port := l.portFor(address); port != nil {
			port.Announce(address)
		}
	}
	for _, ip := range out.Knock {
		if on, ok := l.interfaces.Choose(ip, speakerapi.Network{}); ok {
			if port := l.ports[portKey{on.Index, ip.Is6()}]; port != nil {
				port.Probe(ip)
			}
		}
	}
	for _, address := range out.Probe {
		if port := l.portFor(address); port != nil {
			port.Probe(address)
		}
	}
	// Before it is ready a speaker may not know that an older one holds addresses for this node.
	l.reporter.stale = l.reporter.stale || out.Changed
	if l.reporter.stale && l.machine.Ready() {
		l.reporter.publish(l.machine, l.standings, l.config, l.interfaces.Networks())
	}
	l.tellOfOthers()
	if !l.settled && l.machine.Settled() {
		l.settled = true
		close(l.speaker.settled)
	}
	return nil
}

// wait sleeps until a descriptor is readable or the loop's next step is due.
func (l *loop) wait() error {
	l.polled = append(l.polled[:0], unix.PollFd{Fd: int32(l.in.bell), Events: unix.POLLIN})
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
		l.in.silence()
	}
	return nil
}
