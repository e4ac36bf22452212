package ingress

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// dependency is something that a translation looked for, whether or not it was there.
type dependency struct {
	kind dependencyKind
	name types.NamespacedName
}

type dependencyKind uint8

const (
	onService dependencyKind = iota
	// onEndpoints is a change of a Service's EndpointSlices. Who has looked at the Service has looked at those too.
	onEndpoints
	onSecret
	onConfigMap
	// onNode is whether it is out of touch.
	onNode
	// onAddress is who has the address, and onNetwork the pod ranges and the grant of the nodes.
	onAddress
	onNetwork
	// onGrants is what one namespace may call.
	onGrants
	// onContainment is the answer of isContained for a Service.
	onContainment
)

// reads collects dependencies. Every look at an object goes through it, or a change of that object would be missed.
type reads struct{ seen map[dependency]bool }

func (r *reads) note(kind dependencyKind, name types.NamespacedName) {
	if r.seen != nil {
		r.seen[dependency{kind, name}] = true
	}
}

// difference gives the objects that only one of two lists has. It is quick where most have kept their places.
func difference[T comparable](before, after []T) (gone, come []T) {
	var moved map[T]bool
	for i, object := range before {
		if i >= len(after) || after[i] != object {
			if moved == nil {
				moved = map[T]bool{}
			}
			moved[object] = true
		}
	}
	for i, object := range after {
		switch {
		case i < len(before) && before[i] == object:
		case moved[object]:
			delete(moved, object)
		default:
			come = append(come, object)
		}
	}
	return slices.Collect(maps.Keys(moved)), come
}

// unlist takes an item from the list under a key, and the key with the last.
func unlist[K, T comparable](lists map[K][]T, key K, item T) {
	list := lists[key]
	switch i := slices.Index(list, item); {
	case i < 0:
	case len(list) == 1:
		delete(lists, key)
	default:
		var none T
		list[i], list[len(list)-1] = list[len(list)-1], none
		lists[key] = list[:len(list)-1]
	}
}
