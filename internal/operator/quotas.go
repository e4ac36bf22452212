package operator

import (
	"context"

	"github.com/berth-lb/berth/internal/operator/mirror"
)

// keepCheckingQuotas calls checkQuotas after ResourceQuotas change, until the context ends.
func (o *Operator) keepCheckingQuotas(ctx context.Context, source *mirror.Mirror) {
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
func (o *Operator) checkQuotas(source *mirror.Mirror) {
	v := o.view.Load()
	if v != nil && !v.StandsWithQuotas(source.Quotas()) {
		o.worldChanged.Raise()
	}
}
