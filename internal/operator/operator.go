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
	// Name is the name of this replica's pod.
	Name string
	// Proxies has the settings that all proxies share. Its Namespace is Berth's own namespace.
	Proxies children.Options
	// CreateDefaultClass makes the leader create the classes builtin, nginx and traefik if the cluster has no default class.
	CreateDefaultClass bool
	// ClusterID distinguishes this cluster from others on the LAN. The default is a random ID, kept in the Secret berth-feed.
	ClusterID string
	// FeedListener is a plain TCP listener, to which Run adds TLS. This replica dials the other replicas on the same port.
	FeedListener net.Listener
	// Lead must call the function that it is given whenever this replica becomes the leader, with a context that ends
	// when the replica stops being the leader. The default is an election by Lease.
	Lead func(ctx context.Context, runAsLeader func(context.Context))
	// ReportGrace is how long speakers and proxies get to reconnect after the operator starts or regains the API server.
	// The default is 15 s.
	ReportGrace time.Duration
}

// Operator is one replica of the operator.
type Operator struct {
	Options
	config *rest.Config
	api    client.WithWatch
	// reports has the latest report of every speaker and proxy.
	reports *reports.Tracker
	// traffic has the recent traffic reports of every proxy.
	traffic trafficStore
	server  *feed.Server
	// speakers publishes the part of the feed that goes to the speakers.
	speakers *speakerFeed
	// relayOutages records the other replicas whose reports this replica cannot receive.
	relayOutages relayOutages

	credentials atomic.Pointer[credentials]
	// view is the latest published snapshot of the cluster, with its plan and route tables. It stays set while the API
	// server is unreachable.
	view atomic.Pointer[view]
	// lastPolicy is the last result of adminPolicy.
	lastPolicy atomic.Pointer[cachedPolicy]
	// apiReachable is true while this replica has keys, and the API server has recently answered pollCredentials.
	apiReachable atomic.Bool
	leading      atomic.Bool
	// syncedCache is the cache that the view comes from. It is nil while the view may be stale.
	syncedCache atomic.Pointer[syncedCache]

	// Each signal wakes exactly one goroutine.
	clusterChanged feed.Signal // wakes runPublisher
	reportsChanged feed.Signal // wakes runRelay
	reconcileDue   feed.Signal // wakes runLeader
	arbitrationDue feed.Signal // wakes runArbiter
}

// New makes a replica. The replica does not contact the API server until Run is called.
func New(config *rest.Config, options Options) (*Operator, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = cache.FieldManager
	// The client needs no rate limit. It sends one write at a time, and the API server has its own priority and fairness.
	config.QPS = -1
	api, err := client.NewWithWatch(config, client.Options{Scheme: cache.NewScheme()})
	if err != nil {
		return nil, fmt.Errorf("make the API client: %w", err)
	}
	o := &Operator{
		Options:        options,
		config:         config,
		api:            api,
		clusterChanged: feed.NewSignal(),
		reportsChanged: feed.NewSignal(),
		reconcileDue:   feed.NewSignal(),
		arbitrationDue: feed.NewSignal(),
	}
	if o.Lead == nil {
		o.Lead = o.leadByLease
	}
	o.ReportGrace = cmp.Or(o.ReportGrace, 15*time.Second)
	o.reports = reports.NewTracker(func() {
		o.reportsChanged.Raise()
		o.reconcileDue.Raise()
		o.arbitrationDue.Raise()
	})
	o.server = feed.NewServer(feed.ServerOptions{
		Logger:       o.Logger,
		Authenticate: o.authenticate,
		OnReport:     o.reports.Record,
		OnTraffic:    o.traffic.addOwn,
		AdminPolicy:  o.adminPolicy,
	})
	o.speakers = &speakerFeed{server: o.server, logger: o.Logger}
	return o, nil
}

// Ready reports whether the replica has published its first view, and so serves the feed.
func (o *Operator) Ready() bool { return o.view.Load() != nil }

// Run runs the replica until the context ends. It does not exit while the API server is unreachable,
// because the kubelet's back-off before a restart could last longer than the outage.
func (o *Operator) Run(ctx context.Context) {
	defer o.FeedListener.Close()
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() { o.pollCredentials(ctx) })
	parts.Go(func() { o.runCaches(ctx) })
	if !waitFor(ctx, o.Ready) {
		return
	}
	o.Logger.Info("serving the feed", "address", o.FeedListener.Addr().String())
	certificate := func() *tls.Certificate { return &o.credentials.Load().certificate }
	parts.Go(func() { o.server.Serve(ctx, tls.NewListener(o.FeedListener, feed.ServerTLS(certificate))) })
	parts.Go(func() { o.runRelay(ctx) })
	parts.Go(func() { o.shareTraffic(ctx) })
	parts.Go(func() { o.syncStoredReports(ctx) })
	parts.Go(func() { o.runArbiter(ctx) })
	o.Lead(ctx, o.runLeader)
}

func (o *Options) namespace() string { return o.Proxies.Namespace }

// waitFor polls until the condition is true. It returns false if the context has ended.
func waitFor(ctx context.Context, condition func() bool) bool {
	for !condition() {
		if !wait.For(ctx, 50*time.Millisecond) {
			break
		}
	}
	return ctx.Err() == nil
}
