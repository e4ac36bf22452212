package standalone

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"sync"
	"syscall"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker"
	"github.com/berth-lb/berth/internal/speaker/election"
)

// announcer runs a speaker while some address is not a loopback one, so that a run without any needs no root.
type announcer struct {
	logger *slog.Logger
	group  Group
	config speakerapi.Config
	// node is this host's name. It is empty, and unknown says why, until the host is found among the peers.
	node    string
	unknown error
	// changed is signalled when report, others or failure has changed.
	changed chan struct{}

	speaker *speaker.Speaker
	cancel  context.CancelFunc
	done    chan struct{}
	// farewell is set before the speaker is told to stop.
	farewell func()

	mu      sync.Mutex
	report  speakerapi.Report
	others  map[netip.Addr]election.Others
	failure error
}

func newAnnouncer(logger *slog.Logger, group Group) (*announcer, error) {
	a := &announcer{logger: logger, group: group, changed: make(chan struct{}, 1)}
	if !group.exists() {
		// With no peer, no one else needs to know the key. The host is named as the speaker's messages should call it.
		a.config.Cluster = speakerapi.Cluster{ID: rand.Text(), Key: []byte(rand.Text() + rand.Text())}
		a.node, a.config.Nodes = ThisHost, map[string]speakerapi.Node{ThisHost: {}}
		return a, nil
	}
	key, err := group.readKey()
	// The ID leaves out the peers, so that a host can be added with one restart at a time.
	a.config = speakerapi.Config{Cluster: speakerapi.Cluster{ID: "berth run", Key: key}, Nodes: map[string]speakerapi.Node{}}
	for _, peer := range group.Peers {
		a.config.Nodes[peer.String()] = speakerapi.Node{IPs: []netip.Addr{peer}}
	}
	return a, err
}

// identify keeps the name of a host that has lost its address, which a network manager's restart does for a moment.
func (a *announcer) identify(own []netip.Addr) {
	if !a.group.exists() {
		return
	}
	self, problem := a.group.identify(own)
	if a.unknown = problem; self.IsValid() && self.String() != a.node {
		a.stop(nil)
		a.node = self.String()
	}
}

// nodes lists who may hold an address. A host that cannot serve it leaves it to its peers, if it has any.
func (a *announcer) nodes(servesHere bool) []string {
	if !a.group.exists() {
		return []string{ThisHost}
	}
	var nodes []string
	for _, peer := range a.group.Peers {
		if servesHere || peer.String() != a.node {
			nodes = append(nodes, peer.String())
		}
	}
	return nodes
}

func (a *announcer) announce(addresses map[netip.Addr]speakerapi.Address) {
	a.config.Addresses = addresses
	if len(addresses) == 0 || a.node == "" {
		a.stop(nil)
	} else if a.speaker == nil {
		a.start()
	} else {
		a.speaker.Apply(a.config)
	}
}

func (a *announcer) start() {
	ctx, cancel := context.WithCancel(context.Background())
	running := speaker.New(speaker.Options{
		Node: a.node, Port: a.group.Port, Logger: a.logger, AssignAddresses: true, OnReport: a.reported, OnOthers: a.heard,
		OnLeft: func() {
			if a.farewell != nil {
				a.farewell()
			}
		},
	})
	done := make(chan struct{})
	a.speaker, a.cancel, a.done = running, cancel, done
	running.Apply(a.config)
	go func() {
		defer close(done)
		if err := running.Run(ctx); ctx.Err() == nil {
			a.reset(cmp.Or(err, errors.New("the speaker stopped")))
		}
	}()
}

// retry starts a speaker in place of one that has failed.
func (a *announcer) retry() {
	select {
	case <-a.done:
		a.cancel()
		a.start()
	default:
	}
}

// stop returns once the addresses are off their interfaces. A speaker that was running calls farewell just before.
func (a *announcer) stop(farewell func()) {
	if a.speaker != nil {
		a.farewell = farewell
		a.cancel()
		<-a.done
		a.speaker, a.done = nil, nil
		a.reset(nil)
	}
}

// reported keeps an earlier failure until the new speaker has got somewhere, or each retry would look like a cure.
func (a *announcer) reported(report speakerapi.Report) {
	a.note(func() {
		a.report = report
		for _, state := range report.Addresses {
			if state.Holding {
				a.failure = nil
			}
		}
	})
}

func (a *announcer) heard(others map[netip.Addr]election.Others) {
	a.note(func() {
		a.others = others
		for _, other := range others {
			if other.Holder != "" {
				a.failure = nil
			}
		}
	})
}

func (a *announcer) reset(failure error) {
	a.note(func() { a.report, a.others, a.failure = speakerapi.Report{}, nil, failure })
}

func (a *announcer) note(change func()) {
	a.mu.Lock()
	change()
	a.mu.Unlock()
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

// standing is how things are with one address.
type standing struct {
	election.Others
	held bool
	// problem keeps this host from holding it.
	problem error
}

func (a *announcer) standing(address netip.Addr) standing {
	if address.IsLoopback() {
		return standing{held: true}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	state, s := a.report.Addresses[address], standing{Others: a.others[address]}
	switch {
	case errors.Is(a.failure, fs.ErrPermission):
		s.problem = fault.Errorf("this user may not announce address %s on the LAN", address).
			WithRemedy("run as root or with CAP_NET_ADMIN and CAP_NET_RAW, or use a loopback address such as 127.0.0.1")
	case errors.Is(a.failure, syscall.EADDRINUSE):
		s.problem = fault.Errorf("address %s is not announced: UDP port %d is in use by another program", address, a.group.Port).
			WithRemedy("stop it, or give every host another --heartbeat-port")
	case a.failure != nil:
		s.problem = fmt.Errorf("address %s is not announced: %w", address, a.failure)
	case state.Obstacle == speakerapi.ObstacleBlocked:
		s.problem = fault.Errorf("a peer that is not heard answers for address %s", address).WithRemedy("%s", a.hearingRemedy())
	case state.Obstacle != "":
		s.problem = fmt.Errorf("address %s is not announced: %s", address, cmp.Or(state.Detail, string(state.Obstacle)))
	default:
		s.held = state.Holding
	}
	return s
}

func (a *announcer) hearingRemedy() string {
	return fmt.Sprintf("check that berth runs there with the same key, and allow UDP port %d between the hosts", a.group.Port)
}

// findings are about the group, and no one address.
func (a *announcer) findings() []Finding {
	var findings []Finding
	if a.unknown != nil {
		findings = append(findings, fileProblem("--peer", a.unknown))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, peer := range a.report.Silent {
		findings = append(findings, fileProblem("--peer", fault.Errorf("%s is not heard", peer).WithRemedy("%s", a.hearingRemedy())))
	}
	return findings
}
