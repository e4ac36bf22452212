package operator

import (
	"context"

	"github.com/berth-lb/berth/internal/cluster/cache"
)

// watchQuotas calls checkQuotas after ResourceQuotas change, until the context ends.
func (o *Operator) watchQuotas(ctx context.Context, source *cache.Cache) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-source.QuotasChanged():
			o.checkQuotas(source)
		}
	}
}

// checkQuotas asks the publisher to plan again if the current ResourceQuotas would change the plan. Most changes would
// not: a ResourceQuota changes whenever a pod of its namespace starts or ends.
func (o *Operator) checkQuotas(source *cache.Cache) {
	v := o.view.Load()
	if v != nil && !v.IsUnchangedByQuotas(source.Quotas()) {
		o.clusterChanged.Raise()
	}
}
