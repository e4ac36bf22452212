package standalone

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"syscall"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker"
	"github.com/berth-lb/berth/internal/speaker/election"
)

// This file runs the speaker inside `berth run`, and turns its reports into the status. The speaker calls each host a
// node. A group is several hosts that serve the same files, and each of them is a peer. A host that runs alone has no
// peers.

// announcer starts, configures and stops the speaker, and keeps the speaker's last reports.
// The speaker runs only while there is an address to announce, so a run with only loopback addresses needs no root.
type announcer struct {
	logger *slog.Logger
	group  Group
	config speakerapi.Config
	// nodeName is this host's name in the election. In a group, it is empty until the host is found among the peers.
	nodeName string
	// nodeNameError says why the last attempt to find this host among the peers failed. It is nil after a success.
	nodeNameError error
	// changed gets a signal when report, peerViews or failure has changed.
	changed chan struct{}

	// speaker is nil while none has been started.
	speaker *speaker.Speaker
	// cancel stops the speaker.
	cancel context.CancelFunc
	// done is closed when the speaker has stopped.
	done chan struct{}
	// afterHandover is called when a stopping speaker has handed its addresses over. The method stop sets it.
	afterHandover func()

	// mu protects the fields below, which the speaker's goroutine writes.
	mu     sync.Mutex
	report speakerapi.Report
	// peerViews has what the peers' heartbeats say about each address.
	peerViews map[netip.Addr]election.PeerView
	// failure is the error with which the last speaker stopped. It stays set until a new speaker knows the holder of
	// some address. Otherwise the problem would be shown as fixed at every restart of the speaker.
	failure error
}

// newAnnouncer returns an announcer whose speaker is not running yet. It fails if the group's key cannot be read.
func newAnnouncer(logger *slog.Logger, group Group) (*announcer, error) {
	a := &announcer{logger: logger, group: group, changed: make(chan struct{}, 1)}
	if !group.hasPeers() {
		// With no peers, no other host needs the key, so it can be random.
		a.config.Cluster = speakerapi.Cluster{ID: rand.Text(), Key: []byte(rand.Text() + rand.Text())}
		// The speaker puts the node's name in its messages, where "this host" reads well.
		a.nodeName = ThisHost
		a.config.Nodes = map[string]speakerapi.Node{ThisHost: {}}
		return a, nil
	}
	key, err := group.readKey()
	if err != nil {
		return nil, err
	}
	// The group's ID does not depend on its peers, so a host can be added by restarting the others one at a time.
	a.config.Cluster = speakerapi.Cluster{ID: "berth run", Key: key}
	a.config.Nodes = map[string]speakerapi.Node{}
	for _, peer := range group.Peers {
		a.config.Nodes[peer.String()] = speakerapi.Node{IPs: []netip.Addr{peer}}
	}
	return a, nil
}

// updateNodeName finds this host among the peers by its addresses. If the name changes, the speaker is stopped.
// A host that has lost its address keeps its name, because a restart of the network manager removes addresses briefly.
func (a *announcer) updateNodeName(hostAddresses []netip.Addr) {
	if !a.group.hasPeers() {
		return
	}
	self, err := a.group.findSelf(hostAddresses)
	a.nodeNameError = err
	if self.IsValid() && self.String() != a.nodeName {
		a.stop(nil)
		a.nodeName = self.String()
	}
}

// eligibleNodes lists the hosts that may hold an address. If this host cannot serve the address, only its peers are
// listed. A host with no peers is always listed.
func (a *announcer) eligibleNodes(canServeHere bool) []string {
	if !a.group.hasPeers() {
		return []string{ThisHost}
	}
	var nodes []string
	for _, peer := range a.group.Peers {
		if canServeHere || peer.String() != a.nodeName {
			nodes = append(nodes, peer.String())
		}
	}
	return nodes
}

// announce replaces the speaker's addresses, and starts or stops the speaker as needed.
func (a *announcer) announce(addresses map[netip.Addr]speakerapi.Address) {
	a.config.Addresses = addresses
	switch {
	case len(addresses) == 0 || a.nodeName == "": // There is nothing to announce, or this host is not among the peers yet.
		a.stop(nil)
	case a.speaker == nil:
		a.start()
	default:
		a.speaker.Apply(a.config)
	}
}

// start runs a new speaker in the background.
func (a *announcer) start() {
	ctx, cancel := context.WithCancel(context.Background())
	running := speaker.New(speaker.Options{
		Node:            a.nodeName,
		Port:            a.group.Port,
		Logger:          a.logger,
		AssignAddresses: true,
		OnReport:        a.recordReport,
		OnPeerViews:     a.recordPeerViews,
		OnHandedOver: func() {
			if a.afterHandover != nil {
				a.afterHandover()
			}
		},
	})
	done := make(chan struct{})
	a.speaker = running
	a.cancel = cancel
	a.done = done
	running.Apply(a.config)
	go func() {
		defer close(done)
		err := running.Run(ctx)
		if ctx.Err() == nil { // The speaker was not told to stop.
			a.recordStop(cmp.Or(err, errors.New("the speaker stopped")))
		}
	}()
}

// restartIfFailed starts a new speaker if the last one has stopped by itself.
func (a *announcer) restartIfFailed() {
	select {
	case <-a.done: // The channel is nil, and so never ready, while no speaker is started.
		a.cancel()
		a.start()
	default:
	}
}

// stop stops the speaker, and returns once its addresses are removed from their interfaces. A running speaker calls
// afterHandover when it has handed the addresses over, just before it removes them. afterHandover may be nil.
func (a *announcer) stop(afterHandover func()) {
	if a.speaker == nil {
		return
	}
	a.afterHandover = afterHandover
	a.cancel()
	<-a.done
	a.speaker = nil
	a.done = nil
	a.recordStop(nil)
}

func (a *announcer) recordReport(report speakerapi.Report) {
	a.updateAndSignal(func() {
		a.report = report
		for _, state := range report.Addresses {
			if state.Holding {
				a.failure = nil
			}
		}
	})
}

func (a *announcer) recordPeerViews(views map[netip.Addr]election.PeerView) {
	a.updateAndSignal(func() {
		a.peerViews = views
		for _, view := range views {
			if view.Holder != "" {
				a.failure = nil
			}
		}
	})
}

// recordStop forgets the reports of a speaker that has stopped. The failure is nil if the speaker was told to stop.
func (a *announcer) recordStop(failure error) {
	a.updateAndSignal(func() {
		a.report = speakerapi.Report{}
		a.peerViews = nil
		a.failure = failure
	})
}

// updateAndSignal runs a function with the lock held, and then wakes the runner's loop without blocking.
func (a *announcer) updateAndSignal(update func()) {
	a.mu.Lock()
	update()
	a.mu.Unlock()
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

// addressStatus is what the speaker knows about one address.
type addressStatus struct {
	// peers says which peer holds the address, and which peers do not have it in their files.
	peers      election.PeerView
	isHeldHere bool
	// problem says why this host cannot hold the address. It is nil if the host can.
	problem error
}

// statusOf returns the status of an address. A loopback address needs no speaker, and always counts as held here.
func (a *announcer) statusOf(address netip.Addr) addressStatus {
	if address.IsLoopback() {
		return addressStatus{isHeldHere: true}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	state := a.report.Addresses[address]
	status := addressStatus{peers: a.peerViews[address]}
	switch {
	case a.failure != nil:
		status.problem = a.explainFailure(address)
	case state.Obstacle == speakerapi.ObstacleBlocked:
		status.problem = fault.Errorf("another host answers for address %s, but its heartbeats do not arrive here", address).
			WithRemedy("%s", a.heartbeatRemedy())
	case state.Obstacle != "":
		status.problem = fmt.Errorf("address %s is not announced: %s", address, cmp.Or(state.Detail, string(state.Obstacle)))
	default:
		status.isHeldHere = state.Holding
	}
	return status
}

// explainFailure returns the speaker's failure as the problem of one address. The caller must hold a.mu.
//
// Linux has two errors for a refusal. EPERM means that CAP_NET_ADMIN or CAP_NET_RAW is missing. EACCES has other
// causes, such as a privileged port or a security policy. The EACCES from an interface with IPv6 disabled never gets here:
// the speaker keeps running, and reports an obstacle for each IPv6 address.
func (a *announcer) explainFailure(address netip.Addr) error {
	notAnnounced := fault.Errorf("address %s is not announced: %w", address, a.failure)
	switch {
	case errors.Is(a.failure, syscall.EPERM):
		return fault.Errorf("this user may not announce address %s on the LAN", address).
			WithRemedy("run as root or with CAP_NET_ADMIN and CAP_NET_RAW, or use a loopback address such as 127.0.0.1")
	case errors.Is(a.failure, syscall.EADDRINUSE):
		return fault.Errorf("address %s is not announced: UDP port %d is in use by another program", address, a.group.Port).
			WithRemedy("stop that program, or give every host another --heartbeat-port")
	case !errors.Is(a.failure, syscall.EACCES):
		return notAnnounced
	}
	if a.group.hasPeers() && a.group.Port < firstUnprivilegedPort {
		return notAnnounced.WithRemedy("a --heartbeat-port below %d needs root or CAP_NET_BIND_SERVICE", firstUnprivilegedPort)
	}
	return notAnnounced.WithRemedy("check the host's SELinux or AppArmor policy")
}

func (a *announcer) heartbeatRemedy() string {
	return fmt.Sprintf("check that berth runs on that host with the same key, and allow UDP port %d between the hosts", a.group.Port)
}

// findings returns the problems of the group as a whole. statusOf returns the problems of each address.
func (a *announcer) findings() []Finding {
	var findings []Finding
	if a.nodeNameError != nil {
		findings = append(findings, generalProblem("--peer", a.nodeNameError))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, peer := range a.report.Silent {
		why := fault.Errorf("no heartbeats arrive from %s", peer).WithRemedy("%s", a.heartbeatRemedy())
		findings = append(findings, generalProblem("--peer", why))
	}
	return findings
}
