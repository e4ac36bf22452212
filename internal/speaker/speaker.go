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
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// AssignAddresses makes the holder add each address to its interface. That is needed on a machine without
	// kube-proxy.
	AssignAddresses bool
	// OnReport is called with the first report, and with each report that differs from the last. It must not block,
	// because no heartbeats are sent while it runs. It may keep the report, but must not change it.
	OnReport func(speakerapi.Report)
	// OnPeerViews is called when what the peers say about this node's addresses changes. It has the same limits as
	// OnReport.
	OnPeerViews func(map[netip.Addr]election.PeerView)
	// OnKeys is called when the speaker starts to use new heartbeat keys. It has the same limits as OnReport.
	OnKeys func(speakerapi.Cluster)
	// OnHandedOver is called when a stopping speaker has handed over its addresses. Assigned addresses stay on their
	// interfaces until it returns, so that the caller can still close its clients' connections.
	OnHandedOver func()
	// Port is the UDP port for heartbeats, which must be the same on every node. The default is
	// speakerapi.HeartbeatPort.
	Port uint16
}

// Speaker takes part in the election for one node, and announces the addresses that the node wins.
type Speaker struct {
	options Options
	// config is the latest config, until the loop takes it and leaves nil.
	config atomic.Pointer[speakerapi.Config]
	// configChanged tells Run that there is a new config.
	configChanged chan struct{}
	settled       chan struct{}
}

// New returns a speaker. It does nothing until both Run and Apply have been called.
func New(options Options) *Speaker {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	options.Port = cmp.Or(options.Port, speakerapi.HeartbeatPort)
	return &Speaker{options: options, configChanged: make(chan struct{}, 1), settled: make(chan struct{})}
}

// Apply replaces the config. It may be called at any time from any goroutine, and
// never blocks. The caller must not change the config's maps and slices afterwards.
func (s *Speaker) Apply(config speakerapi.Config) {
	s.config.Store(&config)
	select {
	case s.configChanged <- struct{}{}:
	default:
	}
}

// Settled returns a channel that is closed when the speaker has finished starting. By then it has a config, knows its
// peers and its own eligibility, and has taken over from any older speaker on the node.
func (s *Speaker) Settled() <-chan struct{} { return s.settled }
