package cache

import (
	"maps"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/control/snapshot"
)

// longestHold is how long a snapshot waits for one debt. After that it shows the object empty, so that
// a reference to it is broken and not missing: routes that it guards close, and proxies keep its last good pair.
const longestHold = time.Second

// hold is a snapshot that waits for the debts of its own moment, or a new Ingress would be seen without its Secret.
// Later debts are for the next hold. So however many come, no change waits for more than two holds.
type hold struct {
	world *snapshot.World
	debts []*debt
}

// left is how much longer it may have to wait.
func (h *hold) left() (longest time.Duration) {
	for _, each := range h.debts {
		if !each.paid {
			longest = max(longest, longestHold-time.Since(each.since))
		}
	}
	return longest
}

func (h *hold) isPaid() bool {
	return !slices.ContainsFunc(h.debts, func(each *debt) bool { return !each.paid })
}

// newHold is called with the lock held.
func (m *Cache) newHold() *hold {
	world := &snapshot.World{}
	for _, each := range m.kinds {
		each.fill(world)
	}
	world.GatewayAPI.RetryField = m.retryField.Load()
	return &hold{world: world, debts: slices.Collect(maps.Keys(m.debts))}
}

// Snapshot is the world as the cache has it now. While something is being fetched it is
// an earlier one, but for its EndpointSlices, which never wait.
func (m *Cache) Snapshot() *snapshot.World {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.newHold()
	if m.held != nil && m.held.left() == 0 {
		m.last, m.held = m.held.world, nil
		m.last.Secrets, m.last.HeaderMaps = now.world.Secrets, now.world.HeaderMaps
	}
	if m.last == nil || now.left() == 0 {
		m.last, m.held = now.world, nil
		return m.last
	}
	if m.held == nil {
		m.held = now
	}
	if m.holdEnds == nil {
		m.holdEnds = time.AfterFunc(m.held.left(), m.onChange)
	} else {
		m.holdEnds.Reset(m.held.left())
	}
	earlier := *m.last
	earlier.EndpointSlices = now.world.EndpointSlices
	return &earlier
}
