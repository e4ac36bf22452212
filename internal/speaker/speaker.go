// Package speaker agrees with the other nodes who holds each address, and answers
// ARP and NDP for those that this node holds. The rules are in package election;
// this package connects them to the node.
package speaker

import (
	"cmp"
	"log/slog"
	"net/netip"
	"sync/atomic"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/election"
)

// Options configure a Speaker.
type Options struct {
	// Node is this node's name in the config.
	Node string
	// Logger defaults to slog's.
	Logger *slog.Logger
	// AssignAddresses makes the holder add each address to its interface, for a host with no kube-proxy.
	AssignAddresses bool
	// OnReport is called with the first report and each that differs from the last.
	// It must not block: heartbeats wait for it. It may keep the report but not change it.
	OnReport func(speakerapi.Report)
	// OnOthers is called, under the same terms, when what peers say of this node's addresses changes.
	OnOthers func(map[netip.Addr]election.Others)
	// OnKeys is called, under the same terms, once the speaker signs and checks heartbeats with new keys.
	OnKeys func(speakerapi.Cluster)
	// OnLeft is called once a speaker that was told to stop has handed its addresses over. Those that it
	// assigned stay until it returns, so that their clients can still be told that their connections are over.
	OnLeft func()
	// Port is that of the heartbeats, on every node. Default: lan.HeartbeatPort.
	Port uint16
}

// Speaker is one node's speaker.
type Speaker struct {
	options Options
	// config is the latest that Run has yet to take.
	config  atomic.Pointer[speakerapi.Config]
	applied chan struct{}
	settled chan struct{}
}

// New returns a speaker that does nothing until it runs and has a config.
func New(options Options) *Speaker {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	options.Port = cmp.Or(options.Port, speakerapi.HeartbeatPort)
	return &Speaker{options: options, applied: make(chan struct{}, 1), settled: make(chan struct{})}
}

// Apply replaces the config. It may be called at any time from any goroutine, and
// never blocks. The caller must not change the config's maps and slices afterwards.
func (s *Speaker) Apply(config speakerapi.Config) {
	s.config.Store(&config)
	select {
	case s.applied <- struct{}{}:
	default:
	}
}

// Settled is closed once the speaker has a config, knows its peers and its own
// eligibility, and has taken over from any older speaker on the node.
func (s *Speaker) Settled() <-chan struct{} { return s.settled }
