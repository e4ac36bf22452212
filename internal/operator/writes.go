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

const (
	// cacheLag is the longest that a write is held back while the cache has yet to show the last one.
	cacheLag     = 2 * time.Second
	writeTimeout = 15 * time.Second
)

// errStale means that a write was decided from an old reading. The newer one brings another pass.
var errStale = errors.New("the cache is behind")

// writes sends every write. Each is conditional on the version that was read,
// so an operator that is behind can be refused but cannot undo anything.
type writes struct {
	api    client.Client
	logger *slog.Logger
	recent map[objectref.Ref]written
	// waited is the time spent on requests so far.
	waited time.Duration
}

type written struct {
	// version is empty after a delete.
	version string
	at      time.Time
}

func idOf(object client.Object) objectref.Ref {
	return objectref.Of(reflect.TypeOf(object).Elem().Name(), object)
}

// begin bounds and times a request.
func (w *writes) begin(ctx context.Context) (_ context.Context, done func()) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	return ctx, func() {
		cancel()
		w.waited += time.Since(began)
	}
}

// do skips a write that is bound to conflict with this operator's own last one.
func (w *writes) do(ctx context.Context, verb string, object client.Object, send func(context.Context) error) error {
	id := idOf(object)
	if last, found := w.recent[id]; found && time.Since(last.at) < cacheLag && last.version != "" {
		if order, err := resourceversion.CompareResourceVersion(object.GetResourceVersion(), last.version); err != nil || order < 0 {
			return errStale
		}
	}
	ctx, done := w.begin(ctx)
	defer done()
	switch err := send(ctx); {
	case err == nil:
		w.logger.Debug(verb, "object", id.String())
		w.recent[id] = written{object.GetResourceVersion(), time.Now()}
		return nil
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) && verb != "create":
		return errStale
	default:
		return fmt.Errorf("%s %s: %w", verb, id, err)
	}
}

func (w *writes) forgetOld() {
	maps.DeleteFunc(w.recent, func(_ objectref.Ref, last written) bool { return time.Since(last.at) > cacheLag })
}

func (w *writes) create(ctx context.Context, object client.Object) error {
	return w.do(ctx, "create", object, func(ctx context.Context) error { return w.api.Create(ctx, object) })
}

// swapConfigMap creates a ConfigMap, or replaces the stored one. It fails if another operator has written since that was read.
func (w *writes) swapConfigMap(ctx context.Context, stored, next *corev1.ConfigMap) error {
	if stored == nil {
		return w.create(ctx, next)
	}
	next.ResourceVersion = stored.ResourceVersion
	return w.update(ctx, next)
}

func (w *writes) update(ctx context.Context, object client.Object) error {
	return w.do(ctx, "update", object, func(ctx context.Context) error { return w.api.Update(ctx, object) })
}

func (w *writes) updateStatus(ctx context.Context, object client.Object) error {
	return w.do(ctx, "update the status of", object, func(ctx context.Context) error { return w.api.Status().Update(ctx, object) })
}

func (w *writes) delete(ctx context.Context, object client.Object) error {
	id := idOf(object)
	if last, found := w.recent[id]; found && time.Since(last.at) < cacheLag && last.version == "" {
		return nil
	}
	ctx, done := w.begin(ctx)
	defer done()
	err := w.api.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())})
	if apierrors.IsConflict(err) {
		return errStale
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete %s: %w", id, err)
	}
	w.recent[id] = written{at: time.Now()}
	return nil
}

// setFinalizer adds or removes Berth's finalizer, on a copy that the caller owns.
func (w *writes) setFinalizer(ctx context.Context, object client.Object, present bool) error {
	finalizers := object.GetFinalizers()
	if slices.Contains(finalizers, berthv1.Finalizer) == present {
		return nil
	}
	finalizers = slices.DeleteFunc(slices.Clone(finalizers), func(name string) bool { return name == berthv1.Finalizer })
	if present {
		finalizers = append(finalizers, berthv1.Finalizer)
	}
	patch, err := replacing(object, "/metadata/finalizers", finalizers)
	if err != nil {
		return err
	}
	return w.do(ctx, "patch the finalizers of", object, func(ctx context.Context) error { return w.api.Patch(ctx, object, patch) })
}

// setStatus replaces the status, or the part of it under path, on a copy that the caller owns.
func setStatus[T any](ctx context.Context, w *writes, object client.Object, path string, status T) error {
	patch, err := replacing(object, path, status)
	if err != nil {
		return err
	}
	return w.do(ctx, "patch the status of", object, func(ctx context.Context) error { return w.api.Status().Patch(ctx, object, patch) })
}

// replacing makes a patch that sets one field, and conflicts if the object has changed.
func replacing[T any](object client.Object, path string, value T) (client.Patch, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("encode %s of %s: %w", path, idOf(object), err)
	}
	return client.RawPatch(types.JSONPatchType, fmt.Appendf(nil,
		`[{"op":"replace","path":"/metadata/resourceVersion","value":%q},{"op":"add","path":%q,"value":%s}]`,
		object.GetResourceVersion(), path, encoded)), nil
}

// named finds an object, or nil.
func named[P client.Object](objects []P, name string) P {
	if i := slices.IndexFunc(objects, func(object P) bool { return object.GetName() == name }); i >= 0 {
		return objects[i]
	}
	var none P
	return none
}
