package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
)

// logsBudget is the most that a pass spends on access to logs, so that the next one is not held up.
const logsBudget = 2 * time.Second

// grantLogs keeps each tenant's access to its proxies' logs. A failure is not the pass's,
// since that would put off the next pass, and with it Ready.
func (p *pass) grantLogs(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, logsBudget)
	defer cancel()
	waited := p.writes.waited
	for _, balancer := range p.plan.Balancers {
		// The rest of the budget lets the last request end, so that a mere backlog cuts none short.
		if p.writes.waited-waited > logsBudget/2 {
			p.againIn(0)
			return
		}
		if balancer.Claim == nil || balancer.Serving != nil && balancer.Serving.Remote != nil {
			continue
		}
		switch err := p.grantLogsOf(ctx, balancer); {
		case err == nil:
		case errors.Is(err, errStale) || ctx.Err() != nil:
			p.againIn(cacheLag)
		default:
			p.againIn(refusalRest)
			p.warnSeldom("tenants cannot read their proxies' logs; check the Role berth-operator", err)
		}
	}
}

func (p *pass) grantLogsOf(ctx context.Context, balancer *plan.Balancer) error {
	role, binding := children.LogAccess(p.options.Proxies, balancer, p.view.proxyPods[plan.ChildName(balancer.Object.Name)])
	if balancer.Serving == nil && p.existing[idOf(role)] == nil {
		return nil
	}
	// Whoever else is bound goes before the Role names this team's pods. A roleRef cannot be edited.
	if live, _ := p.existing[idOf(binding)].(*rbacv1.RoleBinding); live != nil && (live.RoleRef != binding.RoleRef || !slices.Equal(live.Subjects, binding.Subjects)) {
		return cmp.Or(p.writes.delete(ctx, live.DeepCopy()), errStale)
	}
	if err := ensureChild(ctx, p, role, func(from, to *rbacv1.Role) { to.Rules = from.Rules }); err != nil {
		return err
	}
	return ensureChild(ctx, p, binding, func(from, to *rbacv1.RoleBinding) { to.RoleRef, to.Subjects = from.RoleRef, from.Subjects })
}
