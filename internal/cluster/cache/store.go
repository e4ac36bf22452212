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

// store holds one kind for a reflector, under the cache's lock. A new object goes last, an
// update keeps its place, and a deleted one's place goes to the last. So the objects that
// differ between two snapshots are found by comparing pointers by position.
type store[T any, P Object[T]] struct {
	*Cache
	objects []P
	places  map[types.NamespacedName]int
	// shared says that a snapshot has objects, which must then be copied before a change.
	shared   bool
	listed   bool
	revision uint64
	// notify is called after a change. For most kinds it is the cache's onChange.
	notify func()

	onDemand bool
	// parked has, by name, the sorted namespaces of the objects that are not kept.
	parked map[string][]string
	owed   map[types.NamespacedName]*debt
	// fetching counts the requests under way in each namespace.
	fetching map[string]int
	newDebt  chan struct{}
}

func newStore[T any, P Object[T]](m *Cache) *store[T, P] {
	return &store[T, P]{
		Cache: m, notify: m.onChange, places: map[types.NamespacedName]int{},
		parked: map[string][]string{}, owed: map[types.NamespacedName]*debt{}, fetching: map[string]int{}, newDebt: make(chan struct{}, 1),
	}
}

// Transformer lets the reflector trim a streamed list as it arrives.
func (s *store[T, P]) Transformer() cache.TransformFunc {
	return func(received any) (any, error) {
		if object, isObject := received.(P); isObject {
			return s.reduce(object), nil
		}
		return received, nil
	}
}

// reducePage does the same for a list that comes in pages.
func (s *store[T, P]) reducePage(page client.ObjectList) (runtime.Object, error) {
	reduced := &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()}}
	return reduced, meta.EachListItemWithAlloc(page, func(object runtime.Object) error {
		reduced.Items = append(reduced.Items, s.reduce(object.(P)))
		return nil
	})
}

func (s *store[T, P]) reduce(object P) runtime.Object {
	s.trim(object)
	s.mu.Lock()
	defer s.mu.Unlock()
	if key := client.ObjectKeyFromObject(object); s.mayPark(key) {
		return onlyName(key)
	}
	return object
}

func (s *store[T, P]) Add(received any) error { return s.Update(received) }

func (s *store[T, P]) Update(received any) error {
	object := received.(P)
	s.trim(object)
	s.change(object.GetResourceVersion(), func() { s.take(object) })
	return nil
}

func (s *store[T, P]) Delete(received any) error {
	object := received.(P)
	s.change(object.GetResourceVersion(), func() { s.forget(client.ObjectKeyFromObject(object)) })
	return nil
}

// Replace takes a list whose items are trimmed already, or are only names.
func (s *store[T, P]) Replace(items []any, version string) error {
	objects, keys := map[types.NamespacedName]P{}, make([]types.NamespacedName, len(items))
	for i, item := range items {
		switch typed := item.(type) {
		case P:
			keys[i] = client.ObjectKeyFromObject(typed)
			objects[keys[i]] = typed
		case onlyName:
			keys[i] = types.NamespacedName(typed)
		default:
			return fmt.Errorf("a list of %T has a %T", P(nil), item)
		}
	}
	slices.SortFunc(keys, compareKeys)
	s.change(version, func() {
		for _, key := range s.keys() {
			if _, kept := slices.BinarySearchFunc(keys, key, compareKeys); !kept {
				s.forget(key)
			}
		}
		for _, key := range keys {
			if object := objects[key]; object != nil {
				s.take(object)
			} else {
				s.park(key)
			}
		}
		s.listed = true
	})
	return nil
}

// clear is for a kind that has been uninstalled.
func (s *store[T, P]) clear() {
	s.change("", func() {
		for _, key := range s.keys() {
			s.forget(key)
		}
		s.listed = false
	})
}

func compareKeys(x, y types.NamespacedName) int {
	return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name))
}

func (*store[T, P]) Resync() error { return nil }

// UpdateResourceVersion follows bookmarks.
func (s *store[T, P]) UpdateResourceVersion(version string) { s.change(version, func() {}) }

func (s *store[T, P]) change(version string, edit func()) {
	s.edit(func() {
		edit()
		s.revision, _ = strconv.ParseUint(version, 10, 64)
	})
}

// edit tells of a change only if a snapshot would show it.
func (s *store[T, P]) edit(change func()) {
	s.mu.Lock()
	before := s.edits
	change()
	changed := s.edits != before
	s.mu.Unlock()
	if changed {
		s.notify()
	}
}

func (s *store[T, P]) keys() []types.NamespacedName {
	var keys []types.NamespacedName
	for _, object := range s.objects {
		keys = append(keys, client.ObjectKeyFromObject(object))
	}
	for name, namespaces := range s.parked {
		for _, namespace := range namespaces {
			keys = append(keys, types.NamespacedName{Namespace: namespace, Name: name})
		}
	}
	return keys
}

func (s *store[T, P]) take(object P) {
	key := client.ObjectKeyFromObject(object)
	// A snapshot that is held may still refer to what nothing mentions any more.
	if _, kept := s.places[key]; s.mayPark(key) && (!kept || s.held == nil) {
		s.park(key)
		return
	}
	s.unpark(key)
	s.put(key, object)
}

func (s *store[T, P]) put(key types.NamespacedName, object P) {
	place, known := s.places[key]
	if known && s.isSame(s.objects[place], object) {
		return
	}
	s.beginEdit()
	s.count(object, +1)
	if known {
		s.count(s.objects[place], -1)
		s.objects[place] = object
		return
	}
	s.places[key], s.objects = len(s.objects), append(s.objects, object)
}

// isSame overlooks a new resource version only where no write is conditional on it.
func (s *store[T, P]) isSame(stored, received P) bool {
	version := received.GetResourceVersion()
	if !s.isOnlyRead(received) {
		return version == stored.GetResourceVersion() && received.GetUID() == stored.GetUID()
	}
	received.SetResourceVersion(stored.GetResourceVersion())
	defer received.SetResourceVersion(version)
	return reflect.DeepEqual(stored, received)
}

func (s *store[T, P]) forget(key types.NamespacedName) {
	s.unpark(key)
	place, known := s.places[key]
	if !known {
		return
	}
	s.beginEdit()
	s.count(s.objects[place], -1)
	last := len(s.objects) - 1
	s.objects[place] = s.objects[last]
	s.places[client.ObjectKeyFromObject(s.objects[place])] = place
	s.objects = slices.Delete(s.objects, last, last+1)
	delete(s.places, key)
}

func (s *store[T, P]) beginEdit() {
	s.edits++
	if s.shared {
		s.objects, s.shared = append(make([]P, 0, len(s.objects)+1), s.objects...), false
	}
}

// share is called with the lock held.
func (s *store[T, P]) share(world *snapshot.World, into *[]P) {
	*into, s.shared = slices.Clip(s.objects), true
	world.Revision = max(world.Revision, s.revision)
}

func (s *store[T, P]) isListed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listed
}

func (s *store[T, P]) find(key types.NamespacedName) P {
	s.mu.Lock()
	defer s.mu.Unlock()
	if place, known := s.places[key]; known {
		return s.objects[place]
	}
	return nil
}
