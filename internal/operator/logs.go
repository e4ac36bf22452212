package operator

import (
	"context"
	"errors"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
)

// A tenant has no rights in Berth's namespace, where its proxies run. This file gives the tenant a Role there, which allows
// only reading the logs of those proxies. The Role names each pod, and is bound to a ServiceAccount of the tenant's
// namespace.

// logAccessTimeout is the longest that one reconcile spends in grantLogAccess, so that the next reconcile is not delayed.
const logAccessTimeout = 2 * time.Second

// grantLogAccess lets each tenant read the logs of its own proxies. An error is logged and retried but does not fail the reconcile,
// because the back-off after a failed reconcile would delay Ready for every claim.
func (r *reconciliation) grantLogAccess(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, logAccessTimeout)
	defer cancel()
	spentBefore := r.writer.timeInRequests
	for _, balancer := range r.plan.Balancers {
		// The loop stops at half of the timeout, so that a long backlog does not make the timeout cancel a healthy request.
		if r.writer.timeInRequests-spentBefore > logAccessTimeout/2 {
			r.requeueAfter(0)
			return
		}
		isRemote := balancer.Serving != nil && balancer.Serving.Remote != nil
		if balancer.Claim == nil || isRemote {
			continue
		}
		err := r.grantLogAccessFor(ctx, balancer)
		switch {
		case err == nil:
		case errors.Is(err, errStale) || ctx.Err() != nil:
			r.requeueAfter(cacheLag)
		default:
			r.requeueAfter(refusalRetryDelay)
			r.warnThrottled("cannot give tenants access to their proxies' logs; if the write is forbidden, check the Role berth-operator", err)
		}
	}
}

// grantLogAccessFor writes the Role and RoleBinding that give access to the logs of one load balancer's proxies.
func (r *reconciliation) grantLogAccessFor(ctx context.Context, balancer *plan.Balancer) error {
	pods := r.view.proxyPods[plan.ChildName(balancer.Object.Name)]
	role, binding := children.LogAccess(r.options.Proxies, balancer, pods)
	// A load balancer that runs nothing gets no new Role, but an existing Role is kept up to date.
	if balancer.Serving == nil && r.existing[refOf(role)] == nil {
		return nil
	}
	// A RoleBinding with other subjects, such as a former owner, is deleted before the Role names this tenant's pods.
	// A RoleBinding with another roleRef is deleted too, because a roleRef cannot be edited.
	live, _ := r.existing[refOf(binding)].(*rbacv1.RoleBinding)
	if live != nil && (live.RoleRef != binding.RoleRef || !slices.Equal(live.Subjects, binding.Subjects)) {
		// After a successful deletion, errStale makes the caller retry soon. The retry writes the Role and a new RoleBinding.
		if err := r.writer.delete(ctx, live.DeepCopy()); err != nil {
			return err
		}
		return errStale
	}
	if err := ensureChild(ctx, r, role, func(from, to *rbacv1.Role) { to.Rules = from.Rules }); err != nil {
		return err
	}
	return ensureChild(ctx, r, binding, func(from, to *rbacv1.RoleBinding) {
		to.RoleRef = from.RoleRef
		to.Subjects = from.Subjects
	})
}
