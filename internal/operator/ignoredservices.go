package operator

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/plan"
)

// Nothing on a Service says that another controller is about to serve it. So the operator waits before it warns that a
// Service has no address, and waits longer if such a controller is known to exist.
const (
	ignoredServiceGrace  = 10 * time.Second
	otherControllerGrace = 5 * time.Minute
)

// overdueServices returns the Services that Berth ignores, and that no other controller has served within the grace period.
// It schedules a reconcile for the end of each period that is still running.
func (r *reconciliation) overdueServices() []plan.IgnoredService {
	var overdue []plan.IgnoredService
	ignoredSince := map[types.UID]time.Time{}
	for _, service := range r.plan.IgnoredServices {
		// A claim's status reports on the Service that exposes its proxies.
		if service.Stored.Namespace == r.options.namespace() && plan.IsChildName(service.Stored.Name) {
			continue
		}
		// The Service's age would not do, because an old Service can get type LoadBalancer at any time.
		since, known := r.state.ignoredSince[service.Stored.UID]
		if !known {
			since = r.now
		}
		ignoredSince[service.Stored.UID] = since
		grace := ignoredServiceGrace
		if service.HasOtherController {
			grace = otherControllerGrace
		}
		if left := grace - r.now.Sub(since); left > 0 {
			r.requeueAfter(left)
		} else {
			overdue = append(overdue, service)
		}
	}
	r.state.ignoredSince = ignoredSince
	return overdue
}
