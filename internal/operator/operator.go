// Package operator is the only part of Berth that talks to the Kubernetes API.
// Every replica caches the cluster and serves the feed; the leader also writes.
package operator

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/operator/reports"
)

// Options configure one replica.
type Options struct {
	Logger *slog.Logger
	// Name tells this replica from the others. It is its pod's name.
	Name string
	// Proxies also holds Berth's namespace.
	Proxies            children.Options
	CreateDefaultClass bool
	// ClusterID tells this cluster from others. Default: a random one, kept in Secret berth-feed.
	ClusterID string
	// FeedListener is plain TCP. Other replicas are dialled on the same port.
	FeedListener net.Listener
	// Lead runs write while this replica may write. Default: an election by Lease.
	Lead func(ctx context.Context, write func(context.Context))
	// ReportGrace is how long speakers and proxies may take to find an operator that has just come back. Default: 15 s.
	ReportGrace time.Duration
}

// Operator is one replica.
type Operator struct {
	Options
	config *rest.Config
	api    client.WithWatch
	board  *reports.Board
	server *feed.Server
	// speakers is the part of the feed that goes to the speakers.
	speakers *speakerFeed
	// relayBreaks are the other replicas that this one cannot follow.
	relayBreaks relayBreaks

	credentials atomic.Pointer[credentials]
	view        atomic.Pointer[view]
	lastPolicy  atomic.Pointer[cachedPolicy]
	// inTouch is false while the API server is away.
	inTouch atomic.Bool
	leading atomic.Bool
	// current is the cache that the view comes from, or nil while the view may be stale.
	current atomic.Pointer[fullCache]

	// Each signal has one listener: the publisher, the relay, the leader and the arbiter.
	worldChanged, reportsChanged, passDue, rulingDue feed.Signal
}

// New makes a replica. It needs no API server until Run.
func New(config *rest.Config, options Options) (*Operator, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = cache.FieldManager
	// Writes go one at a time, and the API server's own fairness does the rest.
	config.QPS = -1
	api, err := client.NewWithWatch(config, client.Options{Scheme: cache.NewScheme()})
	if err != nil {
		return nil, fmt.Errorf("make the API client: %w", err)
	}
	o := &Operator{
		Options: options, config: config, api: api,
		worldChanged: feed.NewSignal(), reportsChanged: feed.NewSignal(), passDue: feed.NewSignal(), rulingDue: feed.NewSignal(),
	}
	if o.Lead == nil {
		o.Lead = o.leadByLease
	}
	o.ReportGrace = cmp.Or(o.ReportGrace, 15*time.Second)
	o.board = reports.NewBoard(func() {
		o.reportsChanged.Raise()
		o.passDue.Raise()
		o.rulingDue.Raise()
	})
	o.server = feed.NewServer(feed.ServerOptions{
		Logger: o.Logger, Authenticate: o.authenticate, OnReport: o.board.Record, AdminPolicy: o.adminPolicy,
	})
	o.speakers = &speakerFeed{server: o.server, logger: o.Logger}
	return o, nil
}

// Ready says that the replica serves the feed.
func (o *Operator) Ready() bool { return o.view.Load() != nil }

// Run works until the context ends. It waits out any absence of the API server
// rather than exiting, since a restart's back-off would outlast the absence.
func (o *Operator) Run(ctx context.Context) {
	defer o.FeedListener.Close()
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() { o.keepContact(ctx) })
	parts.Go(func() { o.keepCaching(ctx) })
	if !waitFor(ctx, o.Ready) {
		return
	}
	o.Logger.Info("serving the feed", "address", o.FeedListener.Addr().String())
	certificate := func() *tls.Certificate { return &o.credentials.Load().certificate }
	parts.Go(func() { o.server.Serve(ctx, tls.NewListener(o.FeedListener, feed.ServerTLS(certificate))) })
	parts.Go(func() { o.keepRelaying(ctx) })
	parts.Go(func() { o.keepStoredReports(ctx) })
	parts.Go(func() { o.keepRuling(ctx) })
	o.Lead(ctx, o.write)
}

func (o *Options) namespace() string { return o.Proxies.Namespace }

// waitFor reports whether the context is still alive.
func waitFor(ctx context.Context, condition func() bool) bool {
	for !condition() {
		if !wait.For(ctx, 50*time.Millisecond) {
			break
		}
	}
	return ctx.Err() == nil
}
