package operator

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
)

const (
	// feedFirst is the head start of a changed route on its way to the proxies, before a pass competes for the CPU.
	feedFirst = 100 * time.Millisecond
	// After a pass the leader rests for a multiple of the time that it computed, up to longestRest.
	urgentRest, leisurelyRest = 1, 9
	longestRest               = 2 * time.Second
	// newcomerFor is how long a new load balancer that is not ready makes every pass urgent.
	newcomerFor = time.Minute
)

// pace spaces out passes. Routes, endpoints and acknowledgements can change many times a second and
// mostly alter only status, so their passes wait. Those that provision or repair follow at once.
type pace struct {
	// running is held during a pass, and guards the rest.
	running sync.Mutex
	// world is what the last pass saw.
	world     *snapshot.World
	ended     time.Time
	computed  time.Duration
	newcomers bool
}

// turn is when to run a pass that has been due since some time. It waits for one that is running.
func (c *pace) turn(world *snapshot.World, due time.Time) time.Time {
	c.running.Lock()
	defer c.running.Unlock()
	if c.world == nil || c.newcomers || !sameButForRoutes(c.world, world) {
		return c.ended.Add(min(urgentRest*c.computed, longestRest))
	}
	rested := c.ended.Add(min(leisurelyRest*c.computed, longestRest))
	if fed := due.Add(feedFirst); fed.After(rested) {
		return fed
	}
	return rested
}

// sameButForRoutes leaves out the kinds that tenants' deployments change. A hand edit of a child of such a kind is mended at leisure.
func sameButForRoutes(x, y *snapshot.World) bool {
	return sameSpecs(x.Claims, y.Claims) && slices.Equal(x.LoadBalancers, y.LoadBalancers) && slices.Equal(x.Classes, y.Classes) &&
		slices.Equal(x.Pools, y.Pools) && slices.Equal(x.Nodes, y.Nodes) && slices.Equal(x.Pods, y.Pods) &&
		slices.Equal(butHostRecord(x.ConfigMaps), butHostRecord(y.ConfigMaps)) && sameSpecs(x.GatewayAPI.Gateways, y.GatewayAPI.Gateways)
}

// butHostRecord leaves out the record of hosts' owners, which changes with every new host.
func butHostRecord(all []*corev1.ConfigMap) []*corev1.ConfigMap {
	return slices.DeleteFunc(slices.Clone(all), func(each *corev1.ConfigMap) bool { return each.Name == hosts.ConfigMapName })
}

// sameSpecs is for the kinds whose status counts routes.
func sameSpecs[P client.Object](x, y []P) bool {
	return slices.EqualFunc(x, y, func(a, b P) bool { return a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration() })
}

// hasNewcomers says that somebody is waiting for a load balancer's first answer.
func (p *pass) hasNewcomers() bool {
	for balancer, health := range p.health {
		starting := health == nil || health.Problem != nil && health.Problem.Waiting
		if starting && balancer.Bound() && (balancer.Stored == nil || p.now.Sub(balancer.Stored.CreationTimestamp.Time) < newcomerFor) {
			return true
		}
	}
	return false
}
