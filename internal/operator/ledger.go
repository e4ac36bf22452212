package operator

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/ipam"
)

const (
	ledgerName = "berth-addresses"
	// ledgerKey names the format. Another format takes another key.
	ledgerKey = "ledger.v1.json"
)

// storedLedger is the ledger with the ConfigMap that it came from, which is nil until one is written.
type storedLedger struct {
	object  *corev1.ConfigMap
	entries ipam.Ledger
}

// readLedger treats a damaged ledger as empty. The LoadBalancers' specs then
// fill it again, and all that is lost is the order of reuse.
func readLedger(configMaps []*corev1.ConfigMap) storedLedger {
	stored := storedLedger{object: named(configMaps, ledgerName)}
	if stored.object != nil && json.Unmarshal([]byte(stored.object.Data[ledgerKey]), &stored.entries) != nil {
		stored.entries = nil
	}
	return stored
}

// storeLedger is a compare-and-swap: it fails if another operator has written
// since this one read, and then no address chosen from that reading is used.
func (p *pass) storeLedger(ctx context.Context) error {
	if p.plan.Ledger.Equal(p.view.ledger.entries) {
		return nil
	}
	encoded, err := json.Marshal(p.plan.Ledger)
	if err != nil {
		return fmt.Errorf("encode the ledger: %w", err)
	}
	next := &corev1.ConfigMap{ObjectMeta: p.options.sharedMeta(ledgerName), Data: map[string]string{ledgerKey: string(encoded)}}
	return p.writes.swapConfigMap(ctx, p.view.ledger.object, next)
}
