package operator

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/translate/hosts"
)

// A host is a DNS name in a route. On a shared claim, each host belongs to one namespace, and the host record remembers
// which.

// storeHostRecord stores which namespace owns each host of a shared claim, in the ConfigMap berth-hosts.
// Without the record, a team could take another team's host by adding it to an older Ingress.
// The write fails if the ConfigMap has changed since the view read it.
func (r *reconciliation) storeHostRecord(ctx context.Context) error {
	if r.view.Input.Paused {
		// Allocation is paused during a restore, when the record may be back long before the Ingresses that it describes.
		return nil
	}
	// due is when the record will change even if no object does. It is zero if there is no such time.
	record, due := r.view.HostRecord.Next(r.view.Routes.HostOwners, r.now)
	if !due.IsZero() {
		r.requeueAfter(due.Sub(r.now))
	}
	stored := findByName(r.view.ConfigMaps, hosts.ConfigMapName)
	if stored == nil && len(record) == 0 {
		return nil
	}
	if len(record) > 0 && record.Equal(r.view.HostRecord) {
		return nil // This check comes before the encoding, which is costly with thousands of hosts.
	}
	data, err := record.Data()
	if err != nil {
		return fmt.Errorf("encode the owners of hosts: %w", err)
	}
	if stored != nil && maps.Equal(stored.Data, data) {
		return nil
	}
	next := &corev1.ConfigMap{ObjectMeta: r.options.sharedMeta(hosts.ConfigMapName), Data: data}
	return r.writer.swapConfigMap(ctx, stored, next)
}
