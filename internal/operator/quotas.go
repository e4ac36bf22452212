package operator

import (
	"context"

	"github.com/berth-lb/berth/internal/cluster/cache"
)

// keepCheckingQuotas calls checkQuotas after ResourceQuotas change, until the context ends.
func (o *Operator) keepCheckingQuotas(ctx context.Context, source *cache.Cache) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-source.QuotasChanged():
			o.checkQuotas(source)
		}
	}
}

// checkQuotas asks for a new view only if its plan would differ, because a ResourceQuota changes with each pod of its namespace.
func (o *Operator) checkQuotas(source *cache.Cache) {
	v := o.view.Load()
	if v != nil && !v.StandsWithQuotas(source.Quotas()) {
		o.worldChanged.Raise()
	}
}
