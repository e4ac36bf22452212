package operator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
)

// This file has the writer, through which a reconcile changes Kubernetes objects.

const (
	// cacheLag is how long the cache may take to show a write. For that long, a write based on an older version of the object is skipped.
	cacheLag     = 2 * time.Second
	writeTimeout = 15 * time.Second
)

// errStale means that a write was skipped or failed because it was based on an outdated object.
// It does not count as a failure, because another reconcile runs when the cache catches up.
var errStale = errors.New("the cache is behind")

// writer sends a reconcile's writes to the API server. An update or patch is conditional on the resource version that was read,
// so an operator with an outdated cache gets a conflict and cannot overwrite a newer change. A delete is conditional on the UID.
type writer struct {
	api    client.Client
	logger *slog.Logger
	// recent has this leader's writes that the cache may not show yet.
	recent map[objectref.Ref]lastWrite
	// timeInRequests is the total time spent waiting for the API server.
	timeInRequests time.Duration
}

// lastWrite records this leader's latest write of one object.
type lastWrite struct {
	// version is the object's resource version after the write. It is empty after a delete.
	version string
	at      time.Time
}

// refOf returns a reference to an object. The kind comes from the Go type, because a typed object's own Kind field is often empty.
func refOf(object client.Object) objectref.Ref {
	return objectref.Of(reflect.TypeOf(object).Elem().Name(), object)
}

// beginRequest returns a context with a timeout for one request. Calling done cancels it, and adds the elapsed time to timeInRequests.
func (w *writer) beginRequest(ctx context.Context) (_ context.Context, done func()) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	return ctx, func() {
		cancel()
		w.timeInRequests += time.Since(began)
	}
}

// write sends one write of an object by calling send. It returns errStale if the write conflicts, or if the object is gone.
// If the object is older than this leader's last write of it, a conflict is certain, so write returns errStale without sending.
func (w *writer) write(ctx context.Context, verb string, object client.Object, send func(context.Context) error) error {
	ref := refOf(object)
	last, found := w.recent[ref]
	updatedRecently := found && time.Since(last.at) < cacheLag && last.version != ""
	if updatedRecently {
		order, err := resourceversion.CompareResourceVersion(object.GetResourceVersion(), last.version)
		if err != nil || order < 0 {
			return errStale
		}
	}
	ctx, done := w.beginRequest(ctx)
	defer done()
	err := send(ctx)
	isGone := apierrors.IsNotFound(err) && verb != "create"
	switch {
	case err == nil:
		w.logger.Debug(verb, "object", ref.String())
		w.recent[ref] = lastWrite{version: object.GetResourceVersion(), at: time.Now()}
		return nil
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || isGone:
		return errStale
	default:
		return fmt.Errorf("%s %s: %w", verb, ref, err)
	}
}

// forgetOld drops the records of the writes that the cache has had time to show.
func (w *writer) forgetOld() {
	maps.DeleteFunc(w.recent, func(_ objectref.Ref, last lastWrite) bool { return time.Since(last.at) > cacheLag })
}

func (w *writer) create(ctx context.Context, object client.Object) error {
	return w.write(ctx, "create", object, func(ctx context.Context) error { return w.api.Create(ctx, object) })
}

// swapConfigMap replaces the stored ConfigMap with next, or creates next if stored is nil.
// It returns errStale if someone else has written the ConfigMap since stored was read.
func (w *writer) swapConfigMap(ctx context.Context, stored, next *corev1.ConfigMap) error {
	if stored == nil {
		return w.create(ctx, next)
	}
	next.ResourceVersion = stored.ResourceVersion
	return w.update(ctx, next)
}

func (w *writer) update(ctx context.Context, object client.Object) error {
	return w.write(ctx, "update", object, func(ctx context.Context) error { return w.api.Update(ctx, object) })
}

func (w *writer) updateStatus(ctx context.Context, object client.Object) error {
	return w.write(ctx, "update the status of", object, func(ctx context.Context) error {
		return w.api.Status().Update(ctx, object)
	})
}

// delete deletes an object. It succeeds if the object is already gone, and returns errStale if another object now has its name.
func (w *writer) delete(ctx context.Context, object client.Object) error {
	ref := refOf(object)
	last, found := w.recent[ref]
	deletedRecently := found && time.Since(last.at) < cacheLag && last.version == ""
	if deletedRecently {
		return nil
	}
	ctx, done := w.beginRequest(ctx)
	defer done()
	err := w.api.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())})
	if apierrors.IsConflict(err) {
		return errStale
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete %s: %w", ref, err)
	}
	w.recent[ref] = lastWrite{at: time.Now()}
	return nil
}

// addFinalizer adds Berth's finalizer. The API server's response overwrites object, so pass a copy and not the cache's object.
func (w *writer) addFinalizer(ctx context.Context, object client.Object) error {
	finalizers := object.GetFinalizers()
	if slices.Contains(finalizers, berthv1.Finalizer) {
		return nil
	}
	return w.setFinalizers(ctx, object, append(slices.Clone(finalizers), berthv1.Finalizer))
}

// removeFinalizer removes Berth's finalizer. Like addFinalizer, it overwrites object.
func (w *writer) removeFinalizer(ctx context.Context, object client.Object) error {
	finalizers := object.GetFinalizers()
	if !slices.Contains(finalizers, berthv1.Finalizer) {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(finalizers), func(name string) bool { return name == berthv1.Finalizer })
	return w.setFinalizers(ctx, object, others)
}

func (w *writer) setFinalizers(ctx context.Context, object client.Object, finalizers []string) error {
	patch, err := newFieldPatch(object, "/metadata/finalizers", finalizers)
	if err != nil {
		return err
	}
	return w.write(ctx, "patch the finalizers of", object, func(ctx context.Context) error {
		return w.api.Patch(ctx, object, patch)
	})
}

// setStatus replaces the part of an object's status that path names, such as "/status" or "/status/loadBalancer".
// The API server's response overwrites object, so pass a copy and not the cache's object.
func setStatus[T any](ctx context.Context, w *writer, object client.Object, path string, status T) error {
	patch, err := newFieldPatch(object, path, status)
	if err != nil {
		return err
	}
	return w.write(ctx, "patch the status of", object, func(ctx context.Context) error {
		return w.api.Status().Patch(ctx, object, patch)
	})
}

// newFieldPatch returns a JSON patch that sets one field. The patch conflicts if the object has changed since it was read.
func newFieldPatch[T any](object client.Object, path string, value T) (client.Patch, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("encode %s of %s: %w", path, refOf(object), err)
	}
	return client.RawPatch(types.JSONPatchType, fmt.Appendf(nil,
		`[{"op":"replace","path":"/metadata/resourceVersion","value":%q},{"op":"add","path":%q,"value":%s}]`,
		object.GetResourceVersion(), path, encoded)), nil
}

// findByName returns the first object with the name, or nil.
func findByName[P client.Object](objects []P, name string) P {
	if i := slices.IndexFunc(objects, func(object P) bool { return object.GetName() == name }); i >= 0 {
		return objects[i]
	}
	var none P
	return none
}
