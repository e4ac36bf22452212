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
	// feedHeadStart is how long a routine reconcile waits after a change, so that the feed gets the CPU first.
	feedHeadStart = 100 * time.Millisecond
	// The pause after a reconcile is its computing time multiplied by one of these factors, and at most maxPause.
	urgentPauseFactor  = 1
	routinePauseFactor = 9
	maxPause           = 2 * time.Second
	// startingPeriod is for how long after its creation a load balancer that is not ready yet makes every reconcile urgent.
	startingPeriod = time.Minute
)

// pacer limits how much of the time the leader spends reconciling.
//
// Routes, endpoints and reports can change many times a second, and mostly affect only status. A reconcile for those is routine,
// and such reconciles get a tenth of the time. A reconcile that may provision or repair something is urgent, and those get half.
type pacer struct {
	// The mutex running is locked during a reconcile. It protects the other fields, which describe the last reconcile.
	running      sync.Mutex
	lastSnapshot *snapshot.Snapshot
	ended        time.Time
	// computeTime does not include the time spent waiting for the API server.
	computeTime          time.Duration
	hasStartingBalancers bool
}

// nextStart returns when the next reconcile may start, given the current snapshot and the time at which the reconcile became due.
// It blocks while a reconcile is running.
func (p *pacer) nextStart(snap *snapshot.Snapshot, dueSince time.Time) time.Time {
	p.running.Lock()
	defer p.running.Unlock()
	urgent := p.lastSnapshot == nil || p.hasStartingBalancers || !sameExceptRoutes(p.lastSnapshot, snap)
	if urgent {
		return p.ended.Add(min(urgentPauseFactor*p.computeTime, maxPause))
	}
	afterPause := p.ended.Add(min(routinePauseFactor*p.computeTime, maxPause))
	afterHeadStart := dueSince.Add(feedHeadStart)
	if afterHeadStart.After(afterPause) {
		return afterHeadStart
	}
	return afterPause
}

// sameExceptRoutes reports whether two snapshots agree on every kind whose change needs an urgent reconcile.
// It ignores the kinds that change when a tenant deploys something, such as Ingresses, Services and EndpointSlices.
// So a hand edit of a child of an ignored kind is undone by a routine reconcile.
func sameExceptRoutes(x, y *snapshot.Snapshot) bool {
	return sameSpecs(x.Claims, y.Claims) &&
		slices.Equal(x.LoadBalancers, y.LoadBalancers) &&
		slices.Equal(x.Classes, y.Classes) &&
		slices.Equal(x.Pools, y.Pools) &&
		slices.Equal(x.Nodes, y.Nodes) &&
		slices.Equal(x.Pods, y.Pods) &&
		slices.Equal(withoutHostRecord(x.ConfigMaps), withoutHostRecord(y.ConfigMaps)) &&
		sameSpecs(x.GatewayAPI.Gateways, y.GatewayAPI.Gateways)
}

// withoutHostRecord returns the ConfigMaps other than berth-hosts, which changes whenever a shared claim gets a new host.
func withoutHostRecord(all []*corev1.ConfigMap) []*corev1.ConfigMap {
	return slices.DeleteFunc(slices.Clone(all), func(each *corev1.ConfigMap) bool { return each.Name == hosts.ConfigMapName })
}

// sameSpecs reports whether two lists have the same objects at the same generations.
// It is used for claims and Gateways, whose status counts routes and so changes with them.
func sameSpecs[P client.Object](x, y []P) bool {
	return slices.EqualFunc(x, y, func(a, b P) bool { return a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration() })
}

// hasStartingBalancers reports whether a recently created load balancer is bound and still on its way to being ready.
func (r *reconciliation) hasStartingBalancers() bool {
	for balancer, health := range r.health {
		// A problem marked Waiting is one that ends without a person's help.
		starting := health == nil || health.Problem != nil && health.Problem.Waiting
		isNew := balancer.Stored == nil || r.now.Sub(balancer.Stored.CreationTimestamp.Time) < startingPeriod
		if starting && isNew && balancer.IsBound() {
			return true
		}
	}
	return false
}
