package ingress

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// This file records what the translation of each group of Ingresses has read. When one of those things changes, the
// Translator translates only the groups that read it.

// dependency is something that a translation has read. A missing object counts too, since creating it would change the result.
type dependency struct {
	kind dependencyKind
	name types.NamespacedName
}

type dependencyKind uint8

const (
	onService dependencyKind = iota
	// onEndpoints is a Service's EndpointSlices. It is only reported as a change, and never recorded.
	// A group that depends on a Service depends on the Service's EndpointSlices too.
	onEndpoints
	onSecret
	onConfigMap
	// onNode is whether the named node is unreachable.
	onNode
	// onAddress is which pod, Service or node has the named IP address.
	onAddress
	// onNetwork is the cluster's pod ranges, and the admin's grant for calls to nodes. It has no name.
	onNetwork
	// onGrants is what the named namespace may call.
	onGrants
	// onContainment is whether the named Service lists only endpoints that its namespace may use. See isContained.
	onContainment
)

// readRecorder collects the dependencies of a translation.
// Every lookup of an object must call recordRead. Otherwise a later change to the object would not update the routes.
type readRecorder struct {
	// dependencies is nil while nothing is being recorded.
	dependencies map[dependency]bool
}

func (r *readRecorder) recordRead(kind dependencyKind, name types.NamespacedName) {
	if r.dependencies != nil {
		r.dependencies[dependency{kind, name}] = true
	}
}

// diffLists compares an old list with a new one. It returns the items that were removed, and the items that were added.
// It is fast if most items have the same index in both lists.
func diffLists[T comparable](before, after []T) (removed, added []T) {
	// displaced has the old items that are no longer at their index. The second loop deletes the items that have only moved.
	var displaced map[T]bool
	for i, item := range before {
		if i >= len(after) || after[i] != item {
			if displaced == nil {
				displaced = map[T]bool{}
			}
			displaced[item] = true
		}
	}
	for i, item := range after {
		if i < len(before) && before[i] == item {
			continue
		}
		if displaced[item] {
			delete(displaced, item)
		} else {
			added = append(added, item)
		}
	}
	return slices.Collect(maps.Keys(displaced)), added
}

// removeFromList removes an item from the list under a key, and deletes the key if the list becomes empty. It may reorder the list.
func removeFromList[K, T comparable](lists map[K][]T, key K, item T) {
	list := lists[key]
	i := slices.Index(list, item)
	if i < 0 {
		return
	}
	if len(list) == 1 {
		delete(lists, key)
		return
	}
	last := len(list) - 1
	list[i] = list[last]
	clear(list[last:]) // The garbage collector can then free the removed item.
	lists[key] = list[:last]
}
