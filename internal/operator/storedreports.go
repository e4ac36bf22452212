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

// Replicas normally relay reports to each other over the pod network (see relay.go). This file is the fallback for when a replica
// cannot reach the leader that way. Both still reach the API server, so they exchange reports through the ConfigMap berth-reports.
// No pod has to move to another replica, and the leader stays the same.

const (
	// relayOutageAfter is how long the relay must be broken before reports are stored. It is longer than the pause before a redial,
	// so one failed dial causes no write. It is short enough that the stored reports arrive before the relayed ones expire.
	relayOutageAfter = 1500 * time.Millisecond
	// storeInterval is the least time between two writes of one replica.
	storeInterval = time.Second
	// readInterval is how often the ConfigMap is read from the cache. It is shorter than storeInterval, so that no write is missed.
	// Missed reports matter when two nodes hold one address: the operator's choice expires unless the winner keeps confirming it.
	readInterval = storeInterval / 4
)

// relayOutages records since when this replica has been unable to receive reports from each other replica, by that replica's address.
// The zero value is ready for use.
type relayOutages struct {
	mu    sync.Mutex
	since map[string]time.Time
}

// begin records the start of an outage, unless one is already recorded for the address.
func (r *relayOutages) begin(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since == nil {
		r.since = map[string]time.Time{}
	}
	if r.since[address].IsZero() {
		r.since[address] = time.Now()
	}
}

func (r *relayOutages) end(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.since, address)
}

// lasting returns the addresses whose outage has lasted for at least relayOutageAfter.
func (r *relayOutages) lasting() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var addresses []string
	for address, since := range r.since {
		if time.Since(since) >= relayOutageAfter {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// syncStoredReports exchanges reports through the ConfigMap until the context ends. Every replica reads what the others have stored.
//
// A replica that is not the leader stores its reports while it cannot reach the leader.
// The leader stores its reports while any other replica does, because each replica needs all reports to choose between two holders.
// The leader deletes the ConfigMap once no other replica writes to it. While the relay works, this function makes no API call.
func (o *Operator) syncStoredReports(ctx context.Context) {
	reader := reports.NewStoredReader(o.reports)
	var warnedAt, lastTurnAt time.Time
	warnThrottled := func(message string, details ...any) {
		if time.Since(warnedAt) > 30*time.Second && ctx.Err() == nil {
			warnedAt = time.Now()
			o.Logger.Warn(message, append(details, "configMap", reports.ConfigMapName)...)
		}
	}
	for wait.For(ctx, readInterval) {
		stored := findByName(o.view.Load().ConfigMaps, reports.ConfigMapName)
		var others map[string][]byte
		if stored != nil {
			others = maps.Clone(stored.BinaryData)
			delete(others, o.Name)
		}
		othersAreWriting := reader.Read(others, time.Now())
		if o.syncedCache.Load() == nil || time.Since(lastTurnAt) < storeInterval {
			continue
		}
		lastTurnAt = time.Now()
		callCtx, cancel := context.WithTimeout(ctx, apiCallTimeout)
		switch {
		case !o.leading.Load():
			leader, err := o.unreachableLeader(callCtx)
			if leader != "" {
				err = o.storeReports(callCtx, others)
			}
			if err != nil {
				warnThrottled("cannot reach another replica's pod, and the fallback through the API server failed too", "error", err)
			} else if leader != "" {
				warnThrottled("cannot reach the leader's pod, so reports go through the API server; "+
					"unless Berth is being upgraded, check the pod network", "leader", leader)
			}
		case othersAreWriting:
			err := o.storeReports(callCtx, others)
			if err != nil {
				warnThrottled("cannot pass reports to another replica through the API server", "error", err)
			}
		case stored != nil:
			err := o.deleteStoredReports(callCtx, stored)
			if err != nil {
				warnThrottled("cannot delete the stored reports; if that is forbidden, check the Role berth-operator", "error", err)
			}
		}
		cancel()
	}
}

// unreachableLeader returns the leader's name if the relay from the leader has a lasting outage, and "" otherwise.
// An outage of any other replica is no reason to store reports, because that replica may simply be dead.
func (o *Operator) unreachableLeader(ctx context.Context) (string, error) {
	broken := o.relayOutages.lasting()
	if len(broken) == 0 {
		return "", nil
	}
	var lease coordinationv1.Lease
	err := o.api.Get(ctx, client.ObjectKey{Namespace: o.namespace(), Name: leaseName}, &lease)
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	holder := ptr.Deref(lease.Spec.HolderIdentity, "")
	replicas := o.otherReplicas()
	for _, address := range broken {
		if replicas[address] == holder {
			return holder, nil
		}
	}
	return "", nil
}

// storeReports writes this replica's reports to the ConfigMap, and removes the reports of replicas whose pods are gone.
// It uses a merge patch, so that it needs no current copy of the ConfigMap.
func (o *Operator) storeReports(ctx context.Context, others map[string][]byte) error {
	packed, err := reports.Pack(o.reports.Local(), time.Now())
	if err != nil {
		return err
	}
	values := map[string][]byte{o.Name: packed}
	for replica := range others {
		if findByName(o.view.Load().Pods, replica) == nil {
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
	created := &corev1.ConfigMap{ObjectMeta: meta, BinaryData: map[string][]byte{o.Name: packed}}
	return client.IgnoreAlreadyExists(o.api.Create(ctx, created))
}

// deleteStoredReports deletes the ConfigMap, unless a replica has written to it since the cache saw it.
func (o *Operator) deleteStoredReports(ctx context.Context, seen *corev1.ConfigMap) error {
	err := o.api.Delete(ctx, seen.DeepCopy(), client.Preconditions{ResourceVersion: &seen.ResourceVersion})
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
