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

// A translation turns a snapshot of the cluster into route tables, which can take long. Changed endpoints do not wait for it.
// During a translation and the pause after it, the operator puts changed endpoints straight into the published route tables.
// So one team's costly routes cannot delay another team's rolling update.

// publication is a view (a snapshot of the cluster with its plan and route tables) together with the encoded route
// tables.
type publication struct {
	*view
	// editions has the encoded route tables, by their topic on the feed (see proxyTopic).
	// A nil edition means that the table could not be encoded, and that the topic keeps the table that it has.
	editions map[string]*feed.Edition
	// endpointsFrom is the snapshot that the endpoints in editions come from. It may be newer than the view.
	endpointsFrom *snapshot.Snapshot
}

// translateAndPublish translates and publishes one snapshot after another, until the context ends.
// After it publishes a translation, it calls onPublished with the time at which that translation began.
func (o *Operator) translateAndPublish(
	ctx context.Context,
	takeSnapshot func() *snapshot.Snapshot,
	translate func(*snapshot.Snapshot, time.Time) *publication,
	onPublished func(began time.Time),
) {
	var published *publication
	// changed is true if the cluster has changed since the last translation began.
	var changed bool
	// publishEndpointsUntil publishes each change of endpoints at once, until the channel is closed.
	publishEndpointsUntil := func(done <-chan struct{}) {
		for {
			select {
			case <-done:
				return
			case <-o.clusterChanged:
				changed = true
			}
			if published == nil || ctx.Err() != nil {
				continue
			}
			if next := o.withEndpoints(published, takeSnapshot()); next != published {
				published = next
				o.publishTables(published)
			}
		}
	}
	for ctx.Err() == nil {
		began := time.Now()
		snap := takeSnapshot()
		changed = false
		publishedBefore := published

		var next *publication
		translated := make(chan struct{})
		go func() {
			defer close(translated)
			next = translate(snap, began)
		}()
		publishEndpointsUntil(translated)
		if published != publishedBefore {
			// Newer endpoints were published during the translation. Its result must not bring back the older ones.
			next = o.withEndpoints(next, published.endpointsFrom)
		}
		published = next
		o.publishTables(published)
		onPublished(began)

		pause, endPause := context.WithTimeout(ctx, pauseAfterTranslation(time.Since(began)))
		publishEndpointsUntil(pause.Done())
		endPause()
		if !changed {
			o.awaitChange(ctx, published.ValidUntil)
		}
	}
}

// pauseAfterTranslation returns how long to wait after a translation that took the given time.
// The pause batches a burst of changes, and does not delay a single change.
//
// A long translation gets a pause of up to four times its length. Its result is large,
// and on a shared claim the other teams' endpoints wait while the proxies read that result.
func pauseAfterTranslation(took time.Duration) time.Duration {
	const (
		shortTranslation = 20 * time.Millisecond
		maxExtraPause    = time.Second
	)
	extra := 3 * max(took-shortTranslation, 0)
	return took + min(extra, maxExtraPause)
}

// awaitChange waits until the cluster changes, the context ends, or the time validUntil passes. At that time the view
// becomes outdated even if no object changes. The zero time sets no deadline.
func (o *Operator) awaitChange(ctx context.Context, validUntil time.Time) {
	var outdated <-chan time.Time
	if !validUntil.IsZero() {
		outdated = time.After(time.Until(validUntil))
	}
	select {
	case <-ctx.Done():
	case <-o.clusterChanged:
	case <-outdated:
	}
}

// withEndpoints returns a copy of a publication whose route tables have the endpoints of a newer snapshot.
// If no EndpointSlice has changed, it returns the publication itself.
func (o *Operator) withEndpoints(current *publication, snap *snapshot.Snapshot) *publication {
	if slices.Equal(snap.EndpointSlices, current.endpointsFrom.EndpointSlices) {
		return current
	}
	next := &publication{view: current.view, editions: maps.Clone(current.editions), endpointsFrom: snap}
	newer := current.NewerEndpoints(current.endpointsFrom.EndpointSlices, snap, time.Now())
	for _, balancer := range current.Plan.Balancers {
		// A remote provider has no proxies. The reconcile programs it from the view's route table.
		if balancer.Serving == nil || balancer.Serving.Remote != nil {
			continue
		}
		backends := newer.ChangedBackends(current.Routes.Tables[balancer.Claim.Key()])
		if len(backends) == 0 {
			continue
		}
		topic := proxyTopic(plan.ChildName(balancer.Object.Name))
		if current.editions[topic] == nil {
			continue // This route table could not be encoded.
		}
		edition, err := current.editions[topic].WithBackends(backends)
		if err != nil {
			o.Logger.Error("cannot encode changed endpoints, so the proxies keep their old ones", "topic", topic, "error", err)
			continue
		}
		next.editions[topic] = edition
	}
	return next
}
