package operator

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/nodes"
)

// storeNodeRecords keeps what speakers say of their nodes where the doctor and the next leader can read it.
func (p *pass) storeNodeRecords(ctx context.Context) error {
	if p.speakerDue {
		return nil
	}
	var latestRelease time.Time
	for _, entry := range p.view.Input.Ledger {
		if entry.Released.After(latestRelease) {
			latestRelease = entry.Released
		}
	}
	reports := map[string]nodes.Report{}
	for node, report := range p.evidence.speakers {
		if host, known := p.evidence.hosts[node]; known {
			addresses := slices.Collect(maps.Keys(report.Addresses))
			reports[node] = nodes.Report{
				Interfaces: report.Interfaces, Host: host, Unheard: report.Silent,
				Addresses: addresses, KnownRelease: nodes.KnownRelease(addresses, p.view.Input.Ledger, latestRelease),
			}
		}
	}
	desired := &corev1.ConfigMap{ObjectMeta: p.options.sharedMeta(nodes.ConfigMapName), Data: nodes.Update(p.nodeRecords, p.view.Nodes, reports, p.now)}
	_, err := ensure(ctx, p, desired, named(p.view.ConfigMaps, nodes.ConfigMapName), func(from, to *corev1.ConfigMap) { to.Data = from.Data })
	return err
}
