package operator

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/nodes"
)

// storeNodeRecords keeps what speakers say of their nodes where the doctor can read it.
func (p *pass) storeNodeRecords(ctx context.Context) error {
	if p.speakerDue {
		return nil
	}
	earlier, reports := nodes.Read(p.ConfigMaps), map[string]nodes.Report{}
	for node, report := range p.evidence.speakers {
		if host, known := p.evidence.hosts[node]; known {
			reports[node] = nodes.Report{Interfaces: report.Interfaces, Host: host, Unheard: report.Silent}
		}
	}
	desired := &corev1.ConfigMap{ObjectMeta: p.sharedMeta(nodes.ConfigMapName), Data: nodes.Update(earlier, p.Nodes, reports, p.now)}
	_, err := ensure(ctx, p, desired, named(p.ConfigMaps, nodes.ConfigMapName), func(from, to *corev1.ConfigMap) { to.Data = from.Data })
	return err
}
