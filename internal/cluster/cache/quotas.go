package cache

import (
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/snapshot"
)

// addQuotas adds ResourceQuotas to the cache. Their changes signal QuotasChanged, and do not call onChange.
func (c *Cache) addQuotas() {
	c.quotasChanged = make(chan struct{}, 1)
	c.quotas = addKind(c, &corev1.ResourceQuotaList{}, client.ListOptions{},
		func(s *snapshot.Snapshot) *[]*corev1.ResourceQuota { return &s.Quotas })
	c.quotas.notify = func() { raise(c.quotasChanged) }
}

// QuotasChanged returns a channel that has one signal after any number of changes to ResourceQuotas.
// Quotas have their own signal because they change whenever a pod starts or ends, and such a change seldom affects the plan.
func (c *Cache) QuotasChanged() <-chan struct{} { return c.quotasChanged }

// Quotas returns the current ResourceQuotas. The caller must not change them.
func (c *Cache) Quotas() []*corev1.ResourceQuota {
	c.mu.Lock()
	defer c.mu.Unlock()
	var snap snapshot.Snapshot
	c.quotas.shareWith(&snap, &snap.Quotas)
	return snap.Quotas
}
