package operator

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed"
)

// Endpoints do not wait for a translation. While one runs or rests, the operator puts changed endpoints straight into
// the documents that it has published. So one team's costly routes cannot hold up another team's rolling update.

// feeding is a view with its proxies' documents.
type feeding struct {
	*view
	// editions are by topic. Their endpoints are those of the world endpointsFrom, which may be newer than the view.
	editions      map[string]*feed.Edition
	endpointsFrom *snapshot.World
}

// translateAndFeed translates one snapshot after another until the context ends. It calls fed when a translation is published.
func (o *Operator) translateAndFeed(
	ctx context.Context, snapshot func() *snapshot.World, translate func(*snapshot.World, time.Time) *feeding, fed func(began time.Time),
) {
	var published *feeding
	// changed says that the world has changed since the last translation began.
	var changed bool
	feedEndpointsUntil := func(done <-chan struct{}) {
		for {
			select {
			case <-done:
				return
			case <-o.worldChanged:
				changed = true
			}
			if published == nil || ctx.Err() != nil {
				continue
			}
			if next := o.withEndpoints(published, snapshot()); next != published {
				published = next
				o.publish(published)
			}
		}
	}
	for ctx.Err() == nil {
		began, world := time.Now(), snapshot()
		changed = false
		var next *feeding
		translated, earlier := make(chan struct{}), published
		go func() {
			defer close(translated)
			next = translate(world, began)
		}()
		feedEndpointsUntil(translated)
		if published != earlier {
			next = o.withEndpoints(next, published.endpointsFrom) // Or those endpoints would go back.
		}
		published = next
		o.publish(published)
		fed(began)

		resting, endRest := context.WithTimeout(ctx, restAfter(time.Since(began)))
		feedEndpointsUntil(resting.Done())
		endRest()
		if !changed {
			o.awaitChange(ctx, published.ValidUntil)
		}
	}
}

// restAfter is the pause after a translation. It batches a storm of changes, and does not delay a lone one.
// A long translation gets a longer pause. Its result is large, and on a shared claim other teams' endpoints wait while the proxies read it.
func restAfter(work time.Duration) time.Duration {
	const short, mostExtra = 20 * time.Millisecond, time.Second
	return work + min(3*max(work-short, 0), mostExtra)
}

// awaitChange also returns when the context ends, and at validUntil unless that is zero.
func (o *Operator) awaitChange(ctx context.Context, validUntil time.Time) {
	var outdated <-chan time.Time
	if !validUntil.IsZero() {
		outdated = time.After(time.Until(validUntil))
	}
	select {
	case <-ctx.Done():
	case <-o.worldChanged:
	case <-outdated:
	}
}

// withEndpoints is the feeding with the endpoints of a newer world. It is the same one if no EndpointSlice has changed.
func (o *Operator) withEndpoints(f *feeding, world *snapshot.World) *feeding {
	if slices.Equal(world.EndpointSlices, f.endpointsFrom.EndpointSlices) {
		return f
	}
	next := &feeding{view: f.view, editions: maps.Clone(f.editions), endpointsFrom: world}
	newer := f.NewerEndpoints(f.endpointsFrom.EndpointSlices, world, time.Now())
	for _, balancer := range f.Plan.Balancers {
		// A provider outside the cluster is programmed from the view's table, by a pass.
		if balancer.Serving == nil || balancer.Serving.Remote != nil {
			continue
		}
		backends := newer.Backends(f.Routes.Tables[balancer.Claim.Key()])
		if len(backends) == 0 {
			continue
		}
		topic := proxyTopic(plan.ChildName(balancer.Object.Name))
		if f.editions[topic] == nil {
			continue // Its table could not be encoded.
		}
		edition, err := f.editions[topic].WithBackends(backends)
		if err != nil {
			o.Logger.Error("cannot publish", "topic", topic, "error", err)
			continue
		}
		next.editions[topic] = edition
	}
	return next
}
