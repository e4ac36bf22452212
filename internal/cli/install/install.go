package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/version"
)

const fieldManager = "berth-install"

// Install applies the manifests and the first pool. The options must have passed Check.
func (s *Session) Install(ctx context.Context, options Options) error {
	changed := false
	steps := []func(context.Context) error{
		func(ctx context.Context) error { return s.apply(ctx, options, &changed) },
		func(ctx context.Context) error { return s.ensurePool(ctx, options.Pool) },
	}
	if options.Wait {
		steps = append(steps, s.checkRollout)
	}
	for _, step := range steps {
		if err := s.retry(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// apply installs or upgrades the objects of the manifests, and sets *changed if it changed any. It reads the
// stored objects once, and makes each write conditional on the version that it read. So if several hosts install
// at once, a host with an older version or with no --registry cannot undo another host's work.
func (s *Session) apply(ctx context.Context, options Options, changed *bool) error {
	stored, err := s.readInstalled(ctx)
	if err != nil {
		return err
	}
	present := slices.DeleteFunc(slices.Clone(stored), func(object *unstructured.Unstructured) bool { return object == nil })
	if err := checkTakeover(present); err != nil {
		return err
	}
	if newer := newerVersion(present); newer != "" {
		s.Report(fmt.Sprintf("Berth %s is installed, which is newer than this program (%s), so nothing is changed", newer, version.Release))
		return nil
	}
	currentRegistry, err := installedRegistry(present)
	if err != nil && options.Registry == "" {
		return err
	}
	registry := cmp.Or(strings.TrimSuffix(options.Registry, "/"), currentRegistry)
	// An admin's edits are overwritten only on request, or for a new registry or version.
	// Otherwise a boot script would undo them at every boot.
	changesRegistry := err == nil && registry != currentRegistry
	changesVersion := slices.ContainsFunc(present, func(object *unstructured.Unstructured) bool {
		label := object.GetLabels()["app.kubernetes.io/version"]
		return label != "" && label != version.Release
	})
	force := options.ForceConflicts || changesRegistry || changesVersion
	var keptEditLines []string
	desired, err := manifestObjects(registry)
	if err != nil {
		return err
	}
	err = s.fitLimitRanges(ctx, desired)
	if err != nil {
		return err
	}
	for i, object := range desired {
		err := s.applyOne(ctx, object, stored[i], force)
		if edit, edited := apierrors.StatusCause(err, metav1.CauseTypeFieldManagerConflict); edited {
			keptEditLines = append(keptEditLines, fmt.Sprintf("%s is left as it is, since its %s was edited; --force-conflicts undoes the edit",
				describe(object), edit.Field))
			continue
		} else if apierrors.IsNotFound(err) {
			return Pending(describe(object) + ": " + err.Error())
		} else if err != nil {
			return fmt.Errorf("apply %s: %w", describe(object), err)
		}
		*changed = *changed || stored[i] == nil || stored[i].GetResourceVersion() != object.GetResourceVersion()
	}
	for _, line := range keptEditLines {
		s.Report(line)
	}
	outcome := "is already installed"
	if *changed {
		outcome = "is installed"
	}
	s.Report(fmt.Sprintf("Berth %s %s in namespace %s, with images from %s", version.Release, outcome, Namespace, registry))
	return nil
}

// applyOne writes one object by server-side apply. The caller passes the stored object that it read earlier, or nil if
// there was none. The write conflicts if the object has changed since that read.
func (s *Session) applyOne(ctx context.Context, object, stored *unstructured.Unstructured, force bool) error {
	// The API server ignores this version when it creates the object. If another writer has created the object
	// meanwhile, the version causes a conflict.
	object.SetResourceVersion("1")
	if stored != nil {
		stored = stored.DeepCopy()
		// Take over the fields of an earlier kubectl apply. Otherwise a field that this version drops would never be
		// removed.
		patch, err := csaupgrade.UpgradeManagedFieldsPatch(stored, sets.New("kubectl-client-side-apply"), fieldManager)
		if err == nil && patch != nil {
			err = s.api.Patch(ctx, stored, client.RawPatch(types.JSONPatchType, patch))
		}
		if err != nil {
			return err
		}
		object.SetResourceVersion(stored.GetResourceVersion())
	}
	return s.api.Apply(ctx, client.ApplyConfigurationFromUnstructured(object),
		&client.ApplyOptions{FieldManager: fieldManager, Force: &force})
}

// checkTakeover returns an error if Helm manages an installed object, and the error Pending if an object is being
// deleted.
func checkTakeover(present []*unstructured.Unstructured) error {
	for _, object := range present {
		if release, namespace := helmRelease(object); release != "" {
			return fmt.Errorf("%s belongs to Helm release %s in namespace %s; use helm upgrade, or remove Berth first",
				describe(object), release, namespace)
		}
		if object.GetDeletionTimestamp() != nil {
			return Pending("the deletion of " + describe(object) + ", which berth uninstall --force can finish")
		}
	}
	return nil
}

// newerVersion returns the version of an installed object that is newer than this program, or "" if there is none.
func newerVersion(present []*unstructured.Unstructured) string {
	own := utilversion.MustParseSemantic(version.Release)
	for _, object := range present {
		label := object.GetLabels()["app.kubernetes.io/version"]
		if theirs, err := utilversion.ParseSemantic(label); err == nil && own.LessThan(theirs) {
			return label
		}
	}
	return ""
}

// installedRegistry returns the registry of the operator's or the speaker's image, or the default if neither is
// installed.
func installedRegistry(present []*unstructured.Unstructured) (string, error) {
	for _, object := range present {
		containers, _, _ := unstructured.NestedSlice(object.Object, "spec", "template", "spec", "containers")
		for _, each := range containers {
			container, _ := each.(map[string]any)
			if container["name"] != "operator" && container["name"] != "speaker" {
				continue
			}
			image, _ := container["image"].(string)
			end := max(strings.LastIndex(image, "/berth:"), strings.LastIndex(image, "/berth@"))
			if end < 0 || (Options{Registry: image[:end]}).Check() != nil {
				return "", fmt.Errorf("%s runs image %q, whose name does not show Berth's registry; pass --registry", describe(object), image)
			}
			return image[:end], nil
		}
	}
	return defaultRegistry, nil
}

// ensurePool waits for Berth's CRDs, and then creates the first pool. It creates a pool only in a cluster that has
// none, so that a boot script does not bring back a pool that an admin has replaced.
func (s *Session) ensurePool(ctx context.Context, ranges []string) error {
	var pools berthv1.AddressPoolList
	lists := []client.ObjectList{&berthv1.LoadBalancerClaimList{}, &berthv1.LoadBalancerClassList{}, &berthv1.LoadBalancerList{}, &pools}
	for _, list := range lists {
		if err := s.api.List(ctx, list); isUnknownKind(err) {
			return Pending("the API server to serve Berth's CRDs")
		} else if err != nil {
			return err
		}
	}
	first := firstPool(ranges)
	hasSameRanges := func(pool berthv1.AddressPool) bool { return slices.Equal(pool.Spec.Addresses, first.Spec.Addresses) }
	switch {
	case len(ranges) == 0 && len(pools.Items) == 0:
		s.Report("There is no pool yet; add one with --pool RANGE")
	case len(pools.Items) == 0:
		if err := s.api.Create(ctx, first, client.FieldOwner(fieldManager)); err != nil {
			return fmt.Errorf("create AddressPool %s: %w", poolName, err)
		}
		s.Report(fmt.Sprintf("AddressPool %s is created with %s", poolName, strings.Join(ranges, ", ")))
	case len(ranges) > 0 && !slices.ContainsFunc(pools.Items, hasSameRanges):
		pool := pools.Items[0]
		s.Report(fmt.Sprintf(
			"--pool is not applied, since AddressPool %s exists with %s; to change it: kubectl edit addresspool %[1]s",
			pool.Name, strings.Join(pool.Spec.Addresses, ", ")))
	}
	return nil
}

func isUnknownKind(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }
