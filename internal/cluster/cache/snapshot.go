package cache

import (
	"maps"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/control/snapshot"
)

// This file hands out snapshots of the cached objects. The cache reads a Secret or ConfigMap only once another object
// refers to it. That read is a fetch, and a snapshot waits briefly for the fetches that it needs.

// maxFetchWait is how long a snapshot waits for one fetch. After that, the snapshot shows the object with no data.
// A reference to the object then counts as broken and not as missing. So a route whose access rule needs the object is closed,
// and proxies keep the last good certificate from it.
const maxFetchWait = time.Second

// pendingSnapshot is a snapshot together with the fetches that were unfinished when it was taken.
// It is not handed out until those finish, because a new Ingress would otherwise be seen without its Secret.
//
// Fetches that are queued after this snapshot wait for the next snapshot. So a change is delayed by two waits at most.
type pendingSnapshot struct {
	objects *snapshot.Snapshot
	fetches []*pendingFetch
}

// remainingWait returns how much longer the snapshot may have to wait. It returns zero once every fetch has finished or timed out.
func (p *pendingSnapshot) remainingWait() (longest time.Duration) {
	for _, each := range p.fetches {
		if !each.done {
			longest = max(longest, maxFetchWait-time.Since(each.since))
		}
	}
	return longest
}

// isComplete reports whether all the snapshot's fetches have finished.
func (p *pendingSnapshot) isComplete() bool {
	return !slices.ContainsFunc(p.fetches, func(each *pendingFetch) bool { return !each.done })
}

// takeSnapshot returns the current objects with the fetches that are pending now. The caller must hold the lock.
func (c *Cache) takeSnapshot() *pendingSnapshot {
	snap := &snapshot.Snapshot{}
	for _, each := range c.kinds {
		each.fill(snap)
	}
	snap.GatewayAPI.RetryField = c.hasRetryField.Load()
	return &pendingSnapshot{objects: snap, fetches: slices.Collect(maps.Keys(c.pendingFetches))}
}

// Snapshot returns the cached objects. The caller must not change them.
//
// While a referenced Secret or ConfigMap is being fetched, Snapshot returns an earlier snapshot.
// The EndpointSlices are always the current ones, so that endpoints never wait for a fetch.
func (c *Cache) Snapshot() *snapshot.Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	current := c.takeSnapshot()
	if c.waiting != nil && c.waiting.remainingWait() == 0 {
		// The waiting snapshot is released. It gets the current Secrets and ConfigMaps, which include those that it waited for.
		c.lastSnapshot = c.waiting.objects
		c.lastSnapshot.Secrets = current.objects.Secrets
		c.lastSnapshot.RouteConfigMaps = current.objects.RouteConfigMaps
		c.waiting = nil
	}
	// The current objects are handed out if there is no earlier snapshot to return, or no fetch to wait for.
	if c.lastSnapshot == nil || current.remainingWait() == 0 {
		c.lastSnapshot = current.objects
		c.waiting = nil
		return c.lastSnapshot
	}

	// Only one snapshot waits at a time. The timer makes the caller ask again when that wait is over.
	if c.waiting == nil {
		c.waiting = current
	}
	if c.waitTimer == nil {
		c.waitTimer = time.AfterFunc(c.waiting.remainingWait(), c.onChange)
	} else {
		c.waitTimer.Reset(c.waiting.remainingWait())
	}
	earlier := *c.lastSnapshot
	earlier.EndpointSlices = current.objects.EndpointSlices
	return &earlier
}
