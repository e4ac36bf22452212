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

// fullCache is a cache that has been published from, and since when.
type fullCache struct {
	*cache.Cache
	since time.Time
}

// keepCaching starts a new cache each time that the API server comes back.
// The old one's watches would resume seconds apart, and in between show a world
// that never was: a node's pods not ready, and the node not yet out of touch.
func (o *Operator) keepCaching(ctx context.Context) {
	for waitFor(ctx, o.inTouch.Load) {
		touching, lose := context.WithCancel(ctx)
		fresh := cache.New(o.api, o.namespace(), o.worldChanged.Raise)
		var parts sync.WaitGroup
		parts.Go(func() { fresh.Run(touching) })
		parts.Go(func() { o.keepCheckingQuotas(touching, fresh) })
		parts.Go(func() {
			waitFor(touching, func() bool { return !o.inTouch.Load() })
			lose()
		})
		if fresh.WaitUntilFull(touching) {
			o.keepPublishing(touching, fresh)
		}
		// Receivers go to a replica that knows more, or keep what they have.
		o.current.Store(nil)
		o.server.Disconnect()
		parts.Wait()
	}
}

// keepPublishing rebuilds the view after each change and feeds it to speakers
// and proxies. It needs no lease, so endpoints keep flowing while a leader is replaced.
func (o *Operator) keepPublishing(ctx context.Context, full *cache.Cache) {
	viewer, encoders := newViewer(o.namespace()), map[string]*feed.TableEncoder{}
	translate := func(world *snapshot.World, now time.Time) *feeding {
		v := viewer.view(world, now)
		o.publishSpeakers(v)
		return o.encode(v, encoders)
	}
	o.translateAndFeed(ctx, full.Snapshot, translate, func(began time.Time) {
		o.current.CompareAndSwap(nil, &fullCache{full, began})
		o.passDue.Raise()
		o.checkQuotas(full) // They may have changed while this view was made.
	})
}

// encode makes the proxies' documents of a view. It keeps an encoder for each proxies' topic.
func (o *Operator) encode(v *view, encoders map[string]*feed.TableEncoder) *feeding {
	f := &feeding{view: v, editions: make(map[string]*feed.Edition, len(encoders)), endpointsFrom: v.World}
	for _, balancer := range v.Plan.Balancers {
		if balancer.Serving == nil {
			continue
		}
		topic, claim := proxyTopic(plan.ChildName(balancer.Object.Name)), balancer.Claim.Key()
		if encoders[topic] == nil {
			encoders[topic] = &feed.TableEncoder{}
		}
		edition, err := encoders[topic].Encode(v.Routes.Tables[claim], v.Routes.Edits[claim])
		if err != nil {
			o.Logger.Error("cannot publish", "topic", topic, "error", err)
			continue
		}
		f.editions[topic] = edition
	}
	maps.DeleteFunc(encoders, func(topic string, _ *feed.TableEncoder) bool { return f.editions[topic] == nil })
	return f
}

func (o *Operator) publishSpeakers(v *view) {
	cluster := o.credentials.Load().cluster
	cluster.ID = cmp.Or(o.ClusterID, cluster.ID)
	o.speakers.setConfig(v.speakerConfig(cluster), v.Revision)
}

// publish feeds the proxies, and shares a copy of the view that has the digests of their documents.
func (o *Operator) publish(f *feeding) {
	v := *f.view
	v.digests = make(map[string]string, len(f.editions))
	for topic, edition := range f.editions {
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
