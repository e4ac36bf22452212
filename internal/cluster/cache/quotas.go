package cache

import (
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/snapshot"
)

func (m *Cache) followQuotas() {
	m.quotasChanged = make(chan struct{}, 1)
	m.quotas = follow(m, &corev1.ResourceQuotaList{}, client.ListOptions{}, func(w *snapshot.World) *[]*corev1.ResourceQuota { return &w.Quotas })
	m.quotas.notify = func() { wake(m.quotasChanged) }
}

// QuotasChanged wakes one listener after any number of changes to ResourceQuotas.
// Those come with every pod that starts or ends and seldom matter, so they do not call onChange.
func (m *Cache) QuotasChanged() <-chan struct{} { return m.quotasChanged }

// Quotas are the ResourceQuotas as the cache has them now. They are only read.
func (m *Cache) Quotas() []*corev1.ResourceQuota {
	m.mu.Lock()
	defer m.mu.Unlock()
	var world snapshot.World
	m.quotas.share(&world, &world.Quotas)
	return world.Quotas
}
