//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/soak/judge"
)

type objectKey struct {
	kind schema.GroupVersionKind
	name client.ObjectKey
}

func (k objectKey) String() string {
	return k.kind.Kind + " " + strings.TrimPrefix(k.name.String(), "/")
}

func (k objectKey) object() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(k.kind)
	object.SetNamespace(k.name.Namespace)
	object.SetName(k.name.Name)
	return object
}

func parse(manifest string) (key objectKey, encoded []byte, err error) {
	var object unstructured.Unstructured
	encoded, err = yaml.YAMLToJSON([]byte(strings.ReplaceAll(manifest, "\t", " ")))
	if err == nil {
		err = object.UnmarshalJSON(encoded)
	}
	if err != nil {
		return key, nil, fmt.Errorf("%w in %s", err, manifest)
	}
	return objectKey{object.GroupVersionKind(), client.ObjectKeyFromObject(&object)}, encoded, nil
}

func stored(object client.Object) judge.Stored {
	return judge.Stored{UID: string(object.GetUID()), Generation: object.GetGeneration()}
}

// apply writes objects with server-side apply, and remembers their UID and generation for checkObjects.
func (s *soak) apply(ctx context.Context, manifests ...string) error {
	for _, manifest := range manifests {
		key, encoded, err := parse(manifest)
		if err != nil {
			return err
		}
		object := key.object()
		if err := retry(ctx, func() error {
			return s.api.Patch(ctx, object, client.RawPatch(types.ApplyPatchType, encoded), client.FieldOwner("soak"), client.ForceOwnership)
		}); err != nil {
			return fmt.Errorf("writing %s: %w", key, err)
		}
		s.written[key] = stored(object)
	}
	return nil
}

// delete deletes the objects. It skips any that the soak has not written.
func (s *soak) delete(ctx context.Context, manifests ...string) error {
	for _, manifest := range manifests {
		key, _, err := parse(manifest)
		if err != nil {
			return err
		}
		if _, written := s.written[key]; !written {
			continue
		}
		if err := retry(ctx, func() error { return client.IgnoreNotFound(s.api.Delete(ctx, key.object())) }); err != nil {
			return fmt.Errorf("deleting %s: %w", key, err)
		}
		delete(s.written, key)
		delete(s.expectedReasons, key)
	}
	return nil
}

// applyInvalid writes an object that Berth must refuse with the given reason. checkReasonsReported checks that later.
func (s *soak) applyInvalid(ctx context.Context, manifest, reason string) error {
	key, _, err := parse(manifest)
	if err != nil {
		return err
	}
	s.expectedReasons[key] = reason
	return s.apply(ctx, manifest)
}

// checkObjects looks for a spec that has changed, or an object that has gone, since the soak wrote it.
func (s *soak) checkObjects(ctx context.Context) error {
	for key, wrote := range s.written {
		found := key.object()
		if err := retry(ctx, func() error { return client.IgnoreNotFound(s.api.Get(ctx, key.name, found)) }); err != nil {
			return err
		}
		s.judge.CheckObject(time.Now(), key.String(), wrote, stored(found))
		s.written[key] = stored(found)
	}
	return nil
}

// checkReasonsReported waits for Berth to report why it refused each invalid object. A claim must be Stalled with the
// expected reason, and an Ingress must have an event with it.
func (s *soak) checkReasonsReported(ctx context.Context) error {
	for key, reason := range s.expectedReasons {
		delete(s.expectedReasons, key)
		check := func() error { return s.hasEvent(ctx, key, reason) }
		if key.kind.Kind == berthv1.KindLoadBalancerClaim {
			check = func() error { return s.isStalled(ctx, key, reason) }
		}
		if err := s.expect(ctx, judge.AuthorIsTold, key.String(), judge.Lag, check); err != nil {
			return err
		}
	}
	return nil
}

func (s *soak) isStalled(ctx context.Context, key objectKey, reason string) error {
	var claim berthv1.LoadBalancerClaim
	if err := s.api.Get(ctx, key.name, &claim); err != nil {
		return err
	}
	if stalled := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionStalled); stalled == nil || stalled.Reason != reason {
		return fmt.Errorf("it is not stalled with %s: %+v", reason, claim.Status.Conditions)
	}
	return nil
}

func (s *soak) hasEvent(ctx context.Context, key objectKey, reason string) error {
	var events corev1.EventList
	aboutObject := client.MatchingFields{"involvedObject.uid": s.written[key].UID}
	if err := s.api.List(ctx, &events, client.InNamespace(key.name.Namespace), aboutObject); err != nil {
		return err
	}
	if !slices.ContainsFunc(events.Items, func(event corev1.Event) bool { return event.Reason == reason }) {
		return fmt.Errorf("none of its %d events says %s", len(events.Items), reason)
	}
	return nil
}
