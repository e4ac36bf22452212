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

// refusalRest is how long a write that the API server refused is not sent again.
const refusalRest = 10 * time.Second

type fingerprint [sha256.Size]byte

// childRecord is the last write of an object that the operator owns. Comparing
// with what the API server answered, not with what was sent, tells a hand edit
// from a default or a webhook's addition, and so never fights either of those.
type childRecord struct {
	sent, answered fingerprint
	// matched is the last stored version that needed no write, and matchedTo what was wanted then.
	matched   string
	matchedTo fingerprint
	// changedAt is when a write last altered an existing object.
	changedAt time.Time
	refusal   error
	refusedAt time.Time
	// pass is when it was last wanted.
	pass time.Time
}

// builtinObject is of a kind with a protobuf encoding, which is several times faster than JSON.
type builtinObject[T any] interface {
	cache.Object[T]
	Marshal() ([]byte, error)
}

// ensure makes an object match, and returns a copy of it as stored. copyOwned
// copies the fields that the operator owns; of the labels it owns those that it sets.
func ensure[T any, P builtinObject[T]](ctx context.Context, p *pass, desired, live P, copyOwned func(from, to P)) (P, error) {
	identify := func(object P) fingerprint {
		owned := P(new(T))
		copyOwned(object, owned)
		labels := map[string]string{}
		for key := range desired.GetLabels() {
			labels[key] = object.GetLabels()[key]
		}
		owned.SetLabels(labels)
		encoded, _ := owned.Marshal() // API types always encode
		return sha256.Sum256(encoded)
	}
	id, sent := idOf(desired), identify(desired)
	record := p.memory.children[id]
	record.pass = p.now
	defer func() { p.memory.children[id] = record }()

	switch {
	case live != nil && live.GetDeletionTimestamp() != nil:
		return nil, errStale
	case record.sent == sent && record.refusal != nil && time.Since(record.refusedAt) < refusalRest:
		return nil, record.refusal
	case live == nil:
	case record.matched == live.GetResourceVersion() && record.matchedTo == sent:
		return live, nil
	default:
		if stored := identify(live); stored == sent || record.sent == sent && record.answered == stored {
			record.matched, record.matchedTo = live.GetResourceVersion(), sent
			return live, nil
		}
	}

	var err error
	next := desired.DeepCopyObject().(P)
	if live == nil {
		err = p.writes.create(ctx, next)
	} else {
		next = live.DeepCopyObject().(P)
		copyOwned(desired.DeepCopyObject().(P), next)
		labels := map[string]string{}
		maps.Copy(labels, next.GetLabels())
		maps.Copy(labels, desired.GetLabels())
		next.SetLabels(labels)
		next.SetManagedFields(nil) // the cache keeps only some; none means "as they are"
		if err = p.writes.update(ctx, next); isImmutable(err) {
			if err = p.writes.delete(ctx, live.DeepCopyObject().(P)); err == nil {
				err = errStale
			}
		}
	}
	switch {
	case err == nil:
		record.sent, record.answered, record.refusal = sent, identify(next), nil
		if live != nil && next.GetResourceVersion() != live.GetResourceVersion() {
			record.changedAt = time.Now()
		}
		return next, nil
	case isRefusal(err):
		record.sent, record.answered, record.refusal, record.refusedAt = sent, fingerprint{}, err, time.Now()
	}
	return nil, err
}

// isImmutable says that the object can only be changed by making it again, as when a Service has another loadBalancerClass.
func isImmutable(err error) bool {
	var status *apierrors.StatusError
	if !errors.As(err, &status) || !apierrors.IsInvalid(err) || status.ErrStatus.Details == nil {
		return false
	}
	// Deleting is no use if the new object would be refused for something else.
	for _, cause := range status.ErrStatus.Details.Causes {
		if !strings.Contains(cause.Message, "immutable") && !strings.Contains(cause.Message, "may not change") {
			return false
		}
	}
	return len(status.ErrStatus.Details.Causes) > 0
}

func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}
