package operator

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed"
)

// This file is the path from the cache to the feed, which every replica runs. Each snapshot of the cache becomes a
// view, which adds the plan and the route tables. Each route table is then encoded as an edition, and published under
// its load balancer's topic, which is the name by which the feed finds the table for a proxy.

// syncedCache is a cache that has listed every kind. The field since is when its first published snapshot was taken.
type syncedCache struct {
	*cache.Cache
	since time.Time
}

// runCaches runs a cache and publishes from it while the API server is reachable. After each outage it starts a new cache.
//
// The old cache's watches would resume seconds apart, so it could mix old and new objects.
// For example, it could show a node's pods as not ready before it shows the node as unreachable.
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
		// The view may now be stale. Disconnected pods move to another replica, or keep the configuration that they have.
		o.syncedCache.Store(nil)
		o.server.Disconnect()
		parts.Wait()
	}
}

// runPublisher builds a new view after each change of the cache, and publishes it to the speakers and proxies.
// It runs on every replica, so changed endpoints still reach the proxies while there is no leader.
func (o *Operator) runPublisher(ctx context.Context, source *cache.Cache) {
	builder := newViewBuilder(o.namespace())
	encoders := map[string]*feed.TableEncoder{}
	translate := func(snap *snapshot.Snapshot, now time.Time) *publication {
		v := builder.build(snap, now)
		o.publishSpeakers(v)
		return o.encode(v, encoders)
	}
	onPublished := func(began time.Time) {
		o.syncedCache.CompareAndSwap(nil, &syncedCache{Cache: source, since: began})
		o.reconcileDue.Raise()
		o.checkQuotas(source) // A quota may have changed while the view was being built.
	}
	o.translateAndPublish(ctx, source.Snapshot, translate, onPublished)
}

// encode encodes the route tables of a view for the feed. encoders has one encoder for each topic, and encode adds and removes
// its entries. The caller passes the same map each time, so that an encoder can reuse what has not changed.
func (o *Operator) encode(v *view, encoders map[string]*feed.TableEncoder) *publication {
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
			continue
		}
		editions[topic] = edition
	}
	maps.DeleteFunc(encoders, func(topic string, _ *feed.TableEncoder) bool { return editions[topic] == nil })
	return &publication{view: v, editions: editions, endpointsFrom: v.Snapshot}
}

// publishSpeakers sends a view's addresses and nodes to the speakers.
func (o *Operator) publishSpeakers(v *view) {
	cluster := o.credentials.Load().cluster
	cluster.ID = cmp.Or(o.ClusterID, cluster.ID)
	o.speakers.setConfig(v.speakerConfig(cluster), v.Revision)
}

// publish sends the route tables to the proxies, and withdraws the topics that no longer have a route table.
// It also replaces o.view with a copy of the publication's view that has the tables' digests.
func (o *Operator) publish(next *publication) {
	v := *next.view
	v.digests = make(map[string]string, len(next.editions))
	for topic, edition := range next.editions {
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
