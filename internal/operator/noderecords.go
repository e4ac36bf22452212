package operator

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/nodes"
)

// storeNodeRecords stores what the speakers report about their nodes in the ConfigMap berth-nodes, for the doctor and the next leader.
func (r *reconciliation) storeNodeRecords(ctx context.Context) error {
	if r.awaitingSpeaker {
		return nil // A speaker that is still reconnecting must not be recorded as no longer reporting.
	}
	// A release is the moment at which an address loses its owner. Each record says up to which release its speaker is
	// informed, for findDisconnectedHolders.
	var latestRelease time.Time
	for _, entry := range r.view.Input.Ledger {
		if entry.Released.After(latestRelease) {
			latestRelease = entry.Released
		}
	}
	reports := map[string]nodes.Report{}
	for node, report := range r.reports.speakers {
		if host, known := r.reports.nodeSetups[node]; known {
			addresses := slices.Collect(maps.Keys(report.Addresses))
			reports[node] = nodes.Report{
				Interfaces:   report.Interfaces,
				Host:         host,
				SilentPeers:  report.Silent,
				Addresses:    addresses,
				KnownRelease: nodes.KnownRelease(addresses, r.view.Input.Ledger, latestRelease),
			}
		}
	}
	desired := &corev1.ConfigMap{
		ObjectMeta: r.options.sharedMeta(nodes.ConfigMapName),
		Data:       nodes.Update(r.nodeRecords, r.view.Nodes, reports, r.now),
	}
	live := findByName(r.view.ConfigMaps, nodes.ConfigMapName)
	_, err := ensure(ctx, r, desired, live, func(from, to *corev1.ConfigMap) { to.Data = from.Data })
	return err
}
