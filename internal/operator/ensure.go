package operator

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth-lb/berth/internal/cluster/cache"
)

// This file has ensure, which keeps one object that the operator owns in its desired state. Most such objects are a
// load balancer's children, such as its Deployment and Service.

// refusalRetryDelay is how long the operator waits before it repeats a write that the API server refused.
const refusalRetryDelay = 10 * time.Second

// fingerprint is a hash of those fields of an object that the operator owns.
type fingerprint [sha256.Size]byte

// childRecord is what the leader remembers about its last write of an object that it owns.
//
// The API server may add defaults to what is sent, and so may a webhook. ensure therefore also compares a stored object with what
// the API server returned. That way it undoes a hand edit, but does not keep undoing a default or a webhook's addition.
type childRecord struct {
	// sent is the desired state at the last write.
	// returned is the object in the API server's response to that write.
	sent, returned fingerprint
	// matchedVersion is the last resource version that needed no write, and matchedDesired is the desired state at that time.
	// While both are unchanged, ensure does not hash the stored object again.
	matchedVersion string
	matchedDesired fingerprint
	// changedAt is when a write last altered an existing object.
	changedAt time.Time
	// refusal is the error with which the API server refused the last write, or nil.
	refusal   error
	refusedAt time.Time
	// lastUsed is the start time of the last reconcile that wanted the object.
	lastUsed time.Time
}

// builtinObject is a pointer to an object of a built-in Kubernetes kind.
// Those kinds have a protobuf encoding, which is several times faster to compute than JSON.
type builtinObject[T any] interface {
	cache.Object[T]
	Marshal() ([]byte, error)
}

// ensure creates or updates an object so that it matches the desired object, and returns the object as it is stored.
// The result may be the cache's own object, so the caller must not change it.
//
// The parameter live is the cache's copy of the object, or nil if there is none. copyOwned copies the fields that the
// operator owns. Of the labels, the operator owns only the keys that the desired object has.
func ensure[T any, P builtinObject[T]](ctx context.Context, r *reconciliation, desired, live P, copyOwned func(from, to P)) (P, error) {
	fingerprintOf := func(object P) fingerprint {
		owned := P(new(T))
		copyOwned(object, owned)
		labels := map[string]string{}
		for key := range desired.GetLabels() {
			labels[key] = object.GetLabels()[key]
		}
		owned.SetLabels(labels)
		encoded, _ := owned.Marshal() // Encoding a built-in kind cannot fail.
		return sha256.Sum256(encoded)
	}
	ref := refOf(desired)
	wanted := fingerprintOf(desired)
	record := r.state.childRecords[ref]
	record.lastUsed = r.now
	defer func() { r.state.childRecords[ref] = record }()

	// An object that is being deleted can be created again only once it is gone.
	if live != nil && live.GetDeletionTimestamp() != nil {
		return nil, errStale
	}
	alreadySent := record.sent == wanted
	if alreadySent && record.refusal != nil && time.Since(record.refusedAt) < refusalRetryDelay {
		return nil, record.refusal
	}
	if live != nil {
		if record.matchedVersion == live.GetResourceVersion() && record.matchedDesired == wanted {
			return live, nil
		}
		stored := fingerprintOf(live)
		// No write is needed if the object is as desired, or is still what the API server made of this same desired
		// state.
		if stored == wanted || alreadySent && stored == record.returned {
			record.matchedVersion = live.GetResourceVersion()
			record.matchedDesired = wanted
			return live, nil
		}
	}

	var err error
	next := desired.DeepCopyObject().(P)
	if live == nil {
		err = r.writer.create(ctx, next)
	} else {
		next = live.DeepCopyObject().(P)
		copyOwned(desired.DeepCopyObject().(P), next)
		labels := map[string]string{}
		maps.Copy(labels, next.GetLabels())
		maps.Copy(labels, desired.GetLabels())
		next.SetLabels(labels)
		next.SetManagedFields(nil) // The cache drops most of these entries. Sending none tells the API server to keep them all.
		err = r.writer.update(ctx, next)
		if isImmutable(err) {
			// The object is deleted now, and a later reconcile creates it again.
			err = r.writer.delete(ctx, live.DeepCopyObject().(P))
			if err == nil {
				err = errStale
			}
		}
	}
	if isRefusal(err) {
		record.sent = wanted
		record.returned = fingerprint{}
		record.refusal = err
		record.refusedAt = time.Now()
	}
	if err != nil {
		return nil, err
	}
	record.sent = wanted
	record.returned = fingerprintOf(next)
	record.refusal = nil
	if live != nil && next.GetResourceVersion() != live.GetResourceVersion() {
		record.changedAt = time.Now()
	}
	return next, nil
}

// isImmutable reports whether an update was refused only because it changes immutable fields, such as a Service's loadBalancerClass.
func isImmutable(err error) bool {
	var status *apierrors.StatusError
	if !errors.As(err, &status) || !apierrors.IsInvalid(err) || status.ErrStatus.Details == nil {
		return false
	}
	// If the error has any other cause, the API server would also refuse the new object, so deleting the old one would not help.
	for _, cause := range status.ErrStatus.Details.Causes {
		if !strings.Contains(cause.Message, "immutable") && !strings.Contains(cause.Message, "may not change") {
			return false
		}
	}
	return len(status.ErrStatus.Details.Causes) > 0
}

// isRefusal reports whether the API server rejected a request for its content or for lack of rights. An early retry would fail too.
func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}
