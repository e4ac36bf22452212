package operator

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

// ensureDefaultClasses creates the classes nginx, traefik and builtin if the cluster has no default class.
// Each leader checks once. After their creation the classes belong to the admin, and upgrades do not change them.
//
// The install manifest cannot include these classes, because one `kubectl apply` cannot create both a CRD and an object of its kind.
func (r *reconciliation) ensureDefaultClasses(ctx context.Context) error {
	if r.state.defaultClassChecked {
		return nil
	}
	// If the admin has a default class, more classes would give teams a way around its limits.
	hasDefault := findByName(r.view.Classes, plan.DefaultClass(r.view.Classes)) != nil
	if hasDefault || !r.options.CreateDefaultClass {
		r.state.defaultClassChecked = true
		return nil
	}
	// The default class, builtin, is created last. So if the operator stops midway, the next leader creates the rest.
	for _, provider := range append(plan.EngineProviders(), berthv1.ProviderBuiltin) {
		if findByName(r.view.Classes, string(provider)) != nil {
			continue
		}
		err := r.writer.create(ctx, &berthv1.LoadBalancerClass{
			ObjectMeta: metav1.ObjectMeta{Name: string(provider)},
			Spec:       berthv1.LoadBalancerClassSpec{Provider: provider, Limits: plan.ShippedLimits()},
		})
		if err != nil && !errors.Is(err, errStale) {
			return err
		}
	}
	r.state.defaultClassChecked = true
	return nil
}
