package operator

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/routing"
)

// This file sends configuration to the speakers and proxies. Every replica does so, whether or not it is the leader.
// After each change in the cluster, translateAndPublish (endpoints.go) takes a snapshot of the cache and runs these steps:
//
//  1. viewBuilder.build makes a view: the snapshot, with the plan and the route tables that follow from it.
//  2. publishSpeakers sends the view's nodes and addresses to the speakers.
//  3. encode turns each route table into an edition, which is the form that the feed sends. The view and its editions
//     together are a publication.
//  4. publishTables gives each edition to the feed, which sends it to the proxies. An edition is stored under a topic,
//     the name by which the feed finds the table for one load balancer's proxies.
//
// Steps 1 to 3 can take long. Meanwhile, translateAndPublish puts changed endpoints into the previous publication, and
// runs only step 4 for it.

// syncedCache is a cache that has listed every kind of object, and whose content has been published at least once.
type syncedCache struct {
	*cache.Cache
	// firstSnapshotTime is when the first published snapshot of this cache was taken. The grace period in which pods may
	// reconnect and report starts at that time; see cacheAge.
	firstSnapshotTime time.Time
}

// runCaches runs a cache and publishes from it while the API server is reachable. After each outage it starts a new cache.
//
// If the old cache were reused, its watches would resume seconds apart, and the cache could mix old and new objects.
// For example, the cache could show a node's pods as not ready before it shows the node as unreachable.
func (o *Operator) runCaches(ctx context.Context) {
	for waitFor(ctx, o.apiReachable.Load) {
		whileReachable, cancel := context.WithCancel(ctx)
		source := cache.New(o.api, o.namespace(), o.clusterChanged.Raise)
		var parts sync.WaitGroup
		parts.Go(func() { source.Run(whileReachable) })
		parts.Go(func() { o.watchQuotas(whileReachable, source) })
		parts.Go(func() {
			waitFor(whileReachable, func() bool { return !o.apiReachable.Load() })
			cancel()
		})
		if source.WaitForSync(whileReachable) {
			o.runPublisher(whileReachable, source)
		}
		// The API server is unreachable or the operator is stopping, so the view may be stale. End the pods' sessions. Each pod
		// then connects to another replica, or keeps the configuration that it has.
		o.syncedCache.Store(nil)
		o.server.Disconnect()
		parts.Wait()
	}
}

// runPublisher builds a new view after each change of the cache, and publishes it to the speakers and proxies.
// It runs on every replica, so changed endpoints still reach the proxies while there is no leader.
func (o *Operator) runPublisher(ctx context.Context, source *cache.Cache) {
	builder := newViewBuilder(o.namespace())
	encoders := map[string]tableEncoder{}
	// This function is steps 1 to 3. translateAndPublish passes its result to publishTables.
	buildAndSendToSpeakers := func(snap *snapshot.Snapshot, now time.Time) *publication {
		v := builder.build(snap, now)
		o.publishSpeakers(v)
		return o.encode(v, encoders)
	}
	onPublished := func(snapshotTime time.Time) {
		// Only the first call for this cache stores anything, so the time stays that of the first snapshot.
		o.syncedCache.CompareAndSwap(nil, &syncedCache{Cache: source, firstSnapshotTime: snapshotTime})
		o.reconcileDue.Raise()
		o.checkQuotas(source) // A quota may have changed while the view was being built.
	}
	o.translateAndPublish(ctx, source.Snapshot, buildAndSendToSpeakers, onPublished)
}

// tableEncoder encodes the successive route tables of one load balancer. It is a [feed.TableEncoder], except in tests.
type tableEncoder interface {
	Encode(*routing.Table, routing.Edits) (*feed.Edition, error)
}

// encode encodes a view's route tables for the feed, and sends nothing.
//
// The map has one encoder for each topic, and encode adds and removes entries as load balancers come and go. The caller
// passes the same map each time, so that an encoder can reuse the parts of a table that have not changed.
func (o *Operator) encode(v *view, encoders map[string]tableEncoder) *publication {
	editions := make(map[string]*feed.Edition, len(encoders))
	for _, balancer := range v.Plan.Balancers {
		if balancer.Serving == nil {
			continue
		}
		topic := proxyTopic(plan.ChildName(balancer.Object.Name))
		if encoders[topic] == nil {
			encoders[topic] = &feed.TableEncoder{}
		}
		claim := balancer.Claim.Key()
		edition, err := encoders[topic].Encode(v.Routes.Tables[claim], v.Routes.Edits[claim])
		if err != nil {
			o.Logger.Error("cannot encode a route table, so its proxies keep their old routes", "topic", topic, "error", err)
			// The last good table stays published for new proxies, unless it has the routes and keys of a former owner.
			if o.view.Load().servesSameClaim(balancer) {
				editions[topic] = nil
			}
			continue
		}
		editions[topic] = edition
	}
	maps.DeleteFunc(encoders, func(topic string, _ tableEncoder) bool { return editions[topic] == nil })
	// For now, the endpoints are those of the view's own snapshot. withEndpoints may later put in a newer snapshot's.
	return &publication{view: v, editions: editions, endpointsFrom: v.Snapshot}
}

// servesSameClaim reports whether a load balancer of a newer plan also serves its claim in this view, which may be nil.
func (v *view) servesSameClaim(newer *plan.Balancer) bool {
	return v != nil && slices.ContainsFunc(v.Plan.Balancers, func(own *plan.Balancer) bool {
		return own.Object.Name == newer.Object.Name && own.Serving != nil && own.Claim.Key() == newer.Claim.Key()
	})
}

// publishSpeakers sends a view's addresses and nodes to the speakers.
func (o *Operator) publishSpeakers(v *view) {
	cluster := o.credentials.Load().cluster
	cluster.ID = cmp.Or(o.ClusterID, cluster.ID)
	o.speakers.setConfig(v.speakerConfig(cluster), v.Revision)
}

// publishTables sends a publication's route tables to the proxies, and withdraws the topics that no longer have a table.
// It also makes the publication's view the operator's current view. The stored view is a copy with each table's digest
// added, so that the operator can tell from a proxy's report whether the proxy has applied the table.
func (o *Operator) publishTables(next *publication) {
	v := *next.view
	v.digests = make(map[string]string, len(next.editions))
	for topic, edition := range next.editions {
		if edition == nil {
			v.digests[topic] = "" // The topic keeps its old table, and no proxy counts as up to date.
			continue
		}
		o.server.Publish(topic, edition, v.Revision)
		v.digests[topic] = edition.Digest()
	}
	if earlier := o.view.Swap(&v); earlier != nil {
		for topic := range earlier.digests {
			if _, kept := v.digests[topic]; !kept {
				o.server.Withdraw(topic)
			}
		}
	}
}
