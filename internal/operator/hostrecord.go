package operator

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/translate/hosts"
)

// storeHostRecord keeps the owners of shared claims' hosts, so that a later edit of an older Ingress cannot take one.
// The write fails if the record has changed since the view read it.
func (p *pass) storeHostRecord(ctx context.Context) error {
	if p.view.Input.Paused {
		return nil // During a restore, the record may arrive long before the Ingresses that it is about.
	}
	record, due := p.view.HostRecord.Next(p.view.Routes.HostOwners, p.now)
	if !due.IsZero() {
		p.againIn(due.Sub(p.now))
	}
	stored := named(p.view.ConfigMaps, hosts.ConfigMapName)
	if stored == nil && len(record) == 0 {
		return nil
	}
	if len(record) > 0 && record.Equal(p.view.HostRecord) {
		return nil // Encoding thousands of hosts would take CPU from the next change.
	}
	data, err := record.Data()
	if err != nil {
		return fmt.Errorf("encode the owners of hosts: %w", err)
	}
	if stored != nil && maps.Equal(stored.Data, data) {
		return nil
	}
	return p.writes.swapConfigMap(ctx, stored, &corev1.ConfigMap{ObjectMeta: p.options.sharedMeta(hosts.ConfigMapName), Data: data})
}
