package cache

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/snapshot"
)

// This file keeps the cached objects of one kind. A kind that is kept on demand (Secrets and ConfigMaps) stores only
// the name of an object that nothing refers to. When a reference appears, a fetch reads the object, and the next
// snapshot waits for that fetch.

// store keeps the objects of one kind. A client-go reflector fills it through the exported methods. The cache's lock protects it.
//
// The order of the objects changes as little as possible. A new object goes last, an updated object keeps its position,
// and the last object moves into the position of a deleted one.
// So a caller can find what differs between two snapshots by comparing the pointers at each position.
type store[T any, P Object[T]] struct {
	*Cache
	objects []P
	// positions has each object's index in objects.
	positions map[types.NamespacedName]int
	// shared is true while a snapshot uses the objects slice. The slice must then be copied before it is changed.
	shared bool
	// listed is true once the store has received a complete list.
	listed bool
	// revision is the latest resource version that the reflector has passed on.
	revision uint64
	// notify is called after a change. For most kinds it is the cache's onChange.
	notify func()

	// The remaining fields are used only for a kind that is kept on demand. See ondemand.go.
	onDemand bool
	// nameOnly has the objects that are kept only by name. It maps each name to the sorted namespaces that have such an object.
	nameOnly map[string][]string
	// pending has this kind's unfinished fetches.
	pending map[types.NamespacedName]*pendingFetch
	// fetching counts the requests in flight for each namespace.
	fetching map[string]int
	// fetchQueued wakes an idle fetcher.
	fetchQueued chan struct{}
}

func newStore[T any, P Object[T]](c *Cache) *store[T, P] {
	return &store[T, P]{
		Cache:       c,
		positions:   map[types.NamespacedName]int{},
		notify:      c.onChange,
		nameOnly:    map[string][]string{},
		pending:     map[types.NamespacedName]*pendingFetch{},
		fetching:    map[string]int{},
		fetchQueued: make(chan struct{}, 1),
	}
}

// Transformer makes the reflector call reduce on each object of a streamed list, as the object arrives.
func (s *store[T, P]) Transformer() cache.TransformFunc {
	return func(received any) (any, error) {
		if object, isObject := received.(P); isObject {
			return s.reduce(object), nil
		}
		return received, nil
	}
}

// reducePage calls reduce on each object in one page of a list.
func (s *store[T, P]) reducePage(page client.ObjectList) (runtime.Object, error) {
	reduced := &internalversion.List{
		ListMeta: metav1.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()},
	}
	return reduced, meta.EachListItemWithAlloc(page, func(object runtime.Object) error {
		reduced.Items = append(reduced.Items, s.reduce(object.(P)))
		return nil
	})
}

// reduce shrinks a listed object while the rest of its list is still being read.
// It trims the object, and returns only the name if the store needs no more.
func (s *store[T, P]) reduce(object P) runtime.Object {
	s.trim(object)
	s.mu.Lock()
	defer s.mu.Unlock()
	if key := client.ObjectKeyFromObject(object); s.needsNameOnly(key) {
		return nameOnlyItem(key)
	}
	return object
}

func (s *store[T, P]) Add(received any) error { return s.Update(received) }

func (s *store[T, P]) Update(received any) error {
	object := received.(P)
	s.trim(object)
	s.editAtVersion(object.GetResourceVersion(), func() { s.receive(object) })
	return nil
}

func (s *store[T, P]) Delete(received any) error {
	object := received.(P)
	s.editAtVersion(object.GetResourceVersion(), func() { s.remove(client.ObjectKeyFromObject(object)) })
	return nil
}

// Replace makes the store match a complete list, whose items have been through reduce.
func (s *store[T, P]) Replace(items []any, version string) error {
	objects := map[types.NamespacedName]P{}
	keys := make([]types.NamespacedName, len(items))
	for i, item := range items {
		switch typed := item.(type) {
		case P:
			keys[i] = client.ObjectKeyFromObject(typed)
			objects[keys[i]] = typed
		case nameOnlyItem:
			keys[i] = types.NamespacedName(typed)
		default:
			return fmt.Errorf("a list of %T has a %T", P(nil), item)
		}
	}
	slices.SortFunc(keys, compareKeys)
	s.editAtVersion(version, func() {
		for _, key := range s.keys() {
			if _, kept := slices.BinarySearchFunc(keys, key, compareKeys); !kept {
				s.remove(key)
			}
		}
		for _, key := range keys {
			if object := objects[key]; object != nil {
				s.receive(object)
			} else {
				s.keepNameOnly(key)
			}
		}
		s.listed = true
	})
	return nil
}

// clear empties the store after its kind has been uninstalled.
func (s *store[T, P]) clear() {
	s.editAtVersion("", func() {
		for _, key := range s.keys() {
			s.remove(key)
		}
		s.listed = false
	})
}

func compareKeys(x, y types.NamespacedName) int {
	return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name))
}

func (*store[T, P]) Resync() error { return nil }

// UpdateResourceVersion records the resource version of a watch bookmark.
func (s *store[T, P]) UpdateResourceVersion(version string) { s.editAtVersion(version, func() {}) }

// editAtVersion is like store.edit, and also records the resource version of the change.
func (s *store[T, P]) editAtVersion(version string, edit func()) {
	s.edit(func() {
		edit()
		s.revision, _ = strconv.ParseUint(version, 10, 64)
	})
}

// edit runs a change under the lock. Afterwards it calls notify, but only if a snapshot would show a difference.
func (s *store[T, P]) edit(change func()) {
	s.mu.Lock()
	before := s.changeCount
	change()
	changed := s.changeCount != before
	s.mu.Unlock()
	if changed {
		s.notify()
	}
}

// keys returns the keys of all objects, including those that are kept only by name. The caller must hold the lock.
func (s *store[T, P]) keys() []types.NamespacedName {
	var keys []types.NamespacedName
	for _, object := range s.objects {
		keys = append(keys, client.ObjectKeyFromObject(object))
	}
	for name, namespaces := range s.nameOnly {
		for _, namespace := range namespaces {
			keys = append(keys, types.NamespacedName{Namespace: namespace, Name: name})
		}
	}
	return keys
}

// receive stores an object from the API server, either whole or only by name. The caller must hold the lock.
func (s *store[T, P]) receive(object P) {
	key := client.ObjectKeyFromObject(object)
	// An object that has lost its last reference stays whole while a snapshot is waiting, because that snapshot may still refer to it.
	_, isStored := s.positions[key]
	snapshotMayNeedIt := isStored && s.waiting != nil
	if s.needsNameOnly(key) && !snapshotMayNeedIt {
		s.keepNameOnly(key)
		return
	}
	s.clearOnDemandState(key)
	s.put(key, object)
}

// put adds or replaces an object, and updates the reference counts. The caller must hold the lock.
func (s *store[T, P]) put(key types.NamespacedName, object P) {
	position, known := s.positions[key]
	if known && s.isSame(s.objects[position], object) {
		return
	}
	s.beginEdit()
	s.countReferences(object, +1)
	if known {
		s.countReferences(s.objects[position], -1)
		s.objects[position] = object
		return
	}
	s.positions[key] = len(s.objects)
	s.objects = append(s.objects, object)
}

// isSame reports whether the store can keep its version of an object in place of the received one.
//
// If the operator never writes the object, a new resource version alone is no change.
// If it does write the object, every new version counts, because a write is conditional on the resource version.
func (s *store[T, P]) isSame(stored, received P) bool {
	version := received.GetResourceVersion()
	if !s.isReadOnly(received) {
		return version == stored.GetResourceVersion() && received.GetUID() == stored.GetUID()
	}
	// The versions are made equal for the comparison, so that only the content counts.
	received.SetResourceVersion(stored.GetResourceVersion())
	defer received.SetResourceVersion(version)
	return reflect.DeepEqual(stored, received)
}

// remove removes every trace of an object. The last object moves into its position. The caller must hold the lock.
func (s *store[T, P]) remove(key types.NamespacedName) {
	s.clearOnDemandState(key)
	position, known := s.positions[key]
	if !known {
		return
	}
	s.beginEdit()
	s.countReferences(s.objects[position], -1)
	last := len(s.objects) - 1
	s.objects[position] = s.objects[last]
	s.positions[client.ObjectKeyFromObject(s.objects[position])] = position
	s.objects = slices.Delete(s.objects, last, last+1)
	delete(s.positions, key)
}

// beginEdit must be called before each change of the objects slice. It counts the change, and copies the slice if a snapshot uses it.
func (s *store[T, P]) beginEdit() {
	s.changeCount++
	if s.shared {
		s.objects = append(make([]P, 0, len(s.objects)+1), s.objects...)
		s.shared = false
	}
}

// shareWith puts the store's objects in a field of a snapshot, without copying them. The caller must hold the lock.
func (s *store[T, P]) shareWith(snap *snapshot.Snapshot, into *[]P) {
	*into = slices.Clip(s.objects)
	s.shared = true
	snap.Revision = max(snap.Revision, s.revision)
}

func (s *store[T, P]) isListed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listed
}

// find returns the object with the key, or nil.
func (s *store[T, P]) find(key types.NamespacedName) P {
	s.mu.Lock()
	defer s.mu.Unlock()
	if position, known := s.positions[key]; known {
		return s.objects[position]
	}
	return nil
}
