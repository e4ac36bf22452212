package operator

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/operator/mirror"
	"github.com/berth-lb/berth/internal/plan"
)

// fullMirror is a mirror that has been published from, and since when.
type fullMirror struct {
	*mirror.Mirror
	since time.Time
}

// keepMirroring starts a new mirror each time that the API server comes back.
// The old one's watches would resume seconds apart, and in between show a world
// that never was: a node's pods not ready, and the node not yet out of touch.
func (o *Operator) keepMirroring(ctx context.Context) {
	for waitFor(ctx, o.inTouch.Load) {
		touching, lose := context.WithCancel(ctx)
		fresh := mirror.New(o.api, o.namespace(), o.worldChanged.Raise)
		var parts sync.WaitGroup
		parts.Go(func() { fresh.Run(touching) })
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
func (o *Operator) keepPublishing(ctx context.Context, full *mirror.Mirror) {
	viewer, encoders := newViewer(o.namespace()), map[string]*feed.TableEncoder{}
	for {
		began := time.Now()
		v := viewer.view(full.Snapshot(), began)
		o.publish(v, encoders)
		o.current.CompareAndSwap(nil, &fullMirror{full, began})
		o.passDue.Raise()
		// Resting as long as the work took batches a storm of changes, and delays a lone one not at all.
		if !pause(ctx, time.Since(began)) {
			return
		}
		var outdated <-chan time.Time
		if !v.ValidUntil.IsZero() {
			outdated = time.After(time.Until(v.ValidUntil))
		}
		select {
		case <-ctx.Done():
			return
		case <-o.worldChanged:
		case <-outdated:
		}
	}
}

// publish keeps an encoder for each proxies' topic.
func (o *Operator) publish(v *view, encoders map[string]*feed.TableEncoder) {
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
		o.server.PublishEdition(topic, edition, v.Revision)
		v.digests[topic] = edition.Sum()
	}
	cluster := o.credentials.Load().cluster
	cluster.ID = cmp.Or(o.ClusterID, cluster.ID)
	if document, err := feed.EncodeConfig(v.speakerConfig(cluster)); err != nil {
		o.Logger.Error("cannot publish", "topic", topicSpeakers, "error", err)
	} else {
		v.digests[topicSpeakers] = o.server.Publish(topicSpeakers, document, v.Revision)
	}

	if earlier := o.view.Swap(v); earlier != nil {
		for topic := range earlier.digests {
			if _, kept := v.digests[topic]; !kept {
				o.server.Withdraw(topic)
				delete(encoders, topic)
			}
		}
	}
}
