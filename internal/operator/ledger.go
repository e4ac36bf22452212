package operator

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/ipam"
)

const (
	// ledgerName is the name of the ConfigMap that records the owner of each address.
	ledgerName = "berth-addresses"
	// ledgerKey is the ledger's key in the ConfigMap. A new format must use a new key.
	ledgerKey = "ledger.v1.json"
)

// storedLedger is the ledger with the ConfigMap that it was read from. The ConfigMap is nil until the ledger is first written.
type storedLedger struct {
	object  *corev1.ConfigMap
	entries ipam.Ledger
}

// readLedger finds the ledger among the ConfigMaps and decodes it. A damaged ledger is treated as empty.
// The plan then refills it from the LoadBalancers' specs, and only the record of released addresses is lost.
func readLedger(configMaps []*corev1.ConfigMap) storedLedger {
	stored := storedLedger{object: findByName(configMaps, ledgerName)}
	if stored.object == nil {
		return stored
	}
	if err := json.Unmarshal([]byte(stored.object.Data[ledgerKey]), &stored.entries); err != nil {
		stored.entries = nil
	}
	return stored
}

// storeLedger writes the plan's ledger if it has changed. The write fails if another operator has written the ledger since the view
// read it. The caller must then not store any address that the plan has chosen.
func (r *reconciliation) storeLedger(ctx context.Context) error {
	if r.plan.Ledger.Equal(r.view.ledger.entries) {
		return nil
	}
	encoded, err := json.Marshal(r.plan.Ledger)
	if err != nil {
		return fmt.Errorf("encode the ledger: %w", err)
	}
	next := &corev1.ConfigMap{ObjectMeta: r.options.sharedMeta(ledgerName), Data: map[string]string{ledgerKey: string(encoded)}}
	return r.writer.swapConfigMap(ctx, r.view.ledger.object, next)
}
