package operator

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/operator/reports"
)

// Replicas relay reports over the pod network. When that path to the leader is broken, both sides still reach the API server,
// or they would not lead and feed. So the reports go through a ConfigMap, and no receiver and no lease has to move.

const (
	// brokenAfter is longer than the pause before a redial, so that one failed dial writes nothing.
	// It is short enough that the stored reports arrive while the relayed ones still linger.
	brokenAfter = 1500 * time.Millisecond
	// storeInterval is the least time between a replica's writes.
	storeInterval = time.Second
	// readInterval is shorter, so that no write is skipped. A ruling lapses when its holder's echo stands still. A read calls no API.
	readInterval = storeInterval / 4
)

// relayBreaks has, by address, since when this replica has been unable to follow another. The zero value is ready for use.
type relayBreaks struct {
	mu    sync.Mutex
	since map[string]time.Time
}

func (b *relayBreaks) begin(address string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.since == nil {
		b.since = map[string]time.Time{}
	}
	if b.since[address].IsZero() {
		b.since[address] = time.Now()
	}
}

func (b *relayBreaks) end(address string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.since, address)
}

// lasting lists the addresses that have been out of reach for brokenAfter.
func (b *relayBreaks) lasting() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var addresses []string
	for address, since := range b.since {
		if time.Since(since) >= brokenAfter {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// keepStoredReports reads the reports that other replicas have stored, and stores this one's while it cannot reach the leader.
// The leader stores its own for as long as another replica does, because each replica needs all reports to choose between two holders.
// The leader deletes the ConfigMap once no other replica writes to it. While the replicas reach each other, it makes no API call.
func (o *Operator) keepStoredReports(ctx context.Context) {
	reader := reports.NewStoredReader(o.board)
	var warnedAt, actedAt time.Time
	warnSeldom := func(message string, details ...any) {
		if time.Since(warnedAt) > 30*time.Second && ctx.Err() == nil {
			warnedAt = time.Now()
			o.Logger.Warn(message, append(details, "configMap", reports.ConfigMapName)...)
		}
	}
	for wait.For(ctx, readInterval) {
		stored := named(o.view.Load().ConfigMaps, reports.ConfigMapName)
		var others map[string][]byte
		if stored != nil {
			others = maps.Clone(stored.BinaryData)
			delete(others, o.Name)
		}
		live := reader.Read(others, time.Now())
		if o.current.Load() == nil || time.Since(actedAt) < storeInterval {
			continue
		}
		actedAt = time.Now()
		calling, done := context.WithTimeout(ctx, contactTimeout)
		switch {
		case !o.leading.Load():
			leader, err := o.unreachableLeader(calling)
			if leader != "" {
				err = o.storeReports(calling, others)
			}
			if err != nil {
				warnSeldom("cannot reach another replica, or pass reports to the leader through the API server", "error", err)
			} else if leader != "" {
				warnSeldom("cannot reach the leader's pod, so reports go through the API server; "+
					"unless Berth is being upgraded, check the pod network", "leader", leader)
			}
		case live:
			err := o.storeReports(calling, others)
			if err != nil {
				warnSeldom("cannot pass reports to another replica through the API server", "error", err)
			}
		case stored != nil:
			err := o.deleteStoredReports(calling, stored)
			if err != nil {
				warnSeldom("cannot delete the stored reports; check the Role berth-operator", "error", err)
			}
		}
		done()
	}
}

// unreachableLeader names the leader if this replica cannot follow it. A replica that is dead and does not lead is no reason to write.
func (o *Operator) unreachableLeader(ctx context.Context) (string, error) {
	broken := o.relayBreaks.lasting()
	if len(broken) == 0 {
		return "", nil
	}
	var lease coordinationv1.Lease
	err := o.api.Get(ctx, client.ObjectKey{Namespace: o.namespace(), Name: leaseName}, &lease)
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	holder, replicas := ptr.Deref(lease.Spec.HolderIdentity, ""), o.otherReplicas()
	for _, address := range broken {
		if replicas[address] == holder {
			return holder, nil
		}
	}
	return "", nil
}

// storeReports sets this replica's value, and removes those of the others whose pods are gone. A patch needs no current copy.
func (o *Operator) storeReports(ctx context.Context, others map[string][]byte) error {
	packed, err := reports.Pack(o.board.Local(), time.Now())
	if err != nil {
		return err
	}
	values := map[string][]byte{o.Name: packed}
	for replica := range others {
		if named(o.view.Load().Pods, replica) == nil {
			values[replica] = nil
		}
	}
	patch, err := json.Marshal(map[string]map[string][]byte{"binaryData": values})
	if err != nil {
		return err
	}
	meta := o.sharedMeta(reports.ConfigMapName)
	err = o.api.Patch(ctx, &corev1.ConfigMap{ObjectMeta: meta}, client.RawPatch(types.MergePatchType, patch))
	if !apierrors.IsNotFound(err) {
		return err
	}
	return client.IgnoreAlreadyExists(o.api.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta, BinaryData: map[string][]byte{o.Name: packed}}))
}

// deleteStoredReports leaves the ConfigMap alone if a replica has written to it since the cache saw it.
func (o *Operator) deleteStoredReports(ctx context.Context, seen *corev1.ConfigMap) error {
	err := o.api.Delete(ctx, seen.DeepCopy(), client.Preconditions{ResourceVersion: &seen.ResourceVersion})
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
