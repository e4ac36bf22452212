package cache

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// Most Secrets and ConfigMaps have nothing to do with Berth, so these two kinds are kept on demand.
// For an object that nothing refers to, the store keeps only the name. When a reference to it appears, the store queues a fetch.
// After the fetch, the watch keeps the object up to date.

const (
	fetchTimeout    = 5 * time.Second
	fetchRetryDelay = 250 * time.Millisecond
	// One namespace may use only some of the fetchers, so that it cannot keep the other namespaces waiting.
	// A fetcher is a goroutine that sends one request at a time.
	maxFetchers             = 8
	maxFetchersPerNamespace = 2
)

// pendingFetch is a queued request for one object.
type pendingFetch struct {
	key types.NamespacedName
	// since is when the fetch was queued.
	since    time.Time
	attempts int
	// inFlight is true while a fetcher is working on the request.
	inFlight bool
	// done is true once the object has arrived or is no longer needed.
	done bool
	// outdated is true if the kind was listed again after the request began.
	// The response may then be older than the new watch's start, so it is discarded and the fetch is repeated.
	outdated bool
}

// nameOnlyItem takes the place of an unreferenced object in a list, so that the list does not keep the object's data in memory.
type nameOnlyItem types.NamespacedName

func (nameOnlyItem) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (n nameOnlyItem) DeepCopyObject() runtime.Object { return n }

// addOnDemandKind is like addKind, but the store keeps only the name of an object until something refers to the object.
func addOnDemandKind[T any, P Object[T]](
	c *Cache, emptyList client.ObjectList, scope client.ListOptions, field func(*snapshot.Snapshot) *[]P,
) {
	s := addKind(c, emptyList, scope, field)
	s.onDemand = true
	c.onReference = append(c.onReference, s.fetchIfReferenced)
	added := &c.kinds[len(c.kinds)-1]
	added.has = func(object objectref.Ref) bool {
		_, isWhole := s.positions[object.Key()]
		_, isNameOnly := slices.BinarySearch(s.nameOnly[object.Name], object.Namespace)
		return object.Kind == reflect.TypeFor[T]().Name() && (isWhole || isNameOnly)
	}
	added.runFetchers = func(ctx context.Context) {
		s.runFetchers(ctx, func(key types.NamespacedName) ([]P, error) { return s.fetch(ctx, emptyList, scope, key) })
	}
}

// Has reports whether a Secret or ConfigMap exists, even if nothing refers to it.
func (c *Cache) Has(object objectref.Ref) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.kinds, func(each kind) bool { return each.has != nil && each.has(object) })
}

// needsNameOnly reports whether keeping an object's name is enough. The caller must hold the lock.
// Objects in Berth's own namespace are always kept whole, because the operator finds them by name or label, with no reference.
func (s *store[T, P]) needsNameOnly(key types.NamespacedName) bool {
	return s.onDemand && key.Namespace != s.namespace && !s.isReferenced(key)
}

// keepNameOnly records that an object exists, and drops any data of it. If the object is referenced, it queues a fetch instead.
// The caller must hold the lock.
func (s *store[T, P]) keepNameOnly(key types.NamespacedName) {
	if !s.needsNameOnly(key) {
		s.queueFetch(key)
		return
	}
	s.remove(key)
	position, _ := slices.BinarySearch(s.nameOnly[key.Name], key.Namespace)
	s.nameOnly[key.Name] = slices.Insert(s.nameOnly[key.Name], position, key.Namespace)
}

// clearOnDemandState removes an object from nameOnly, and marks any pending fetch of it as done. The caller must hold the lock.
func (s *store[T, P]) clearOnDemandState(key types.NamespacedName) {
	namespaces := s.nameOnly[key.Name]
	position, found := slices.BinarySearch(namespaces, key.Namespace)
	if found && len(namespaces) == 1 {
		delete(s.nameOnly, key.Name)
	} else if found {
		s.nameOnly[key.Name] = slices.Delete(namespaces, position, position+1)
	}
	if pending := s.pending[key]; pending != nil {
		pending.done = true
		delete(s.pending, key)
		delete(s.pendingFetches, pending)
		s.changeCount++ // This counts as a change, because a snapshot may have been waiting for the fetch.
	}
}

// fetchIfReferenced queues a fetch for each object with this name that is referenced but kept only by name.
// An empty namespace means every namespace. The caller must hold the lock.
func (s *store[T, P]) fetchIfReferenced(namespace, name string) {
	var namespaces []string
	if namespace == "" {
		namespaces = slices.Clone(s.nameOnly[name])
	} else if _, found := slices.BinarySearch(s.nameOnly[name], namespace); found {
		namespaces = []string{namespace}
	}
	for _, each := range namespaces {
		key := types.NamespacedName{Namespace: each, Name: name}
		if s.isReferenced(key) {
			s.queueFetch(key)
		}
	}
}

// queueFetch queues a fetch of an object. Until the fetch finishes, the store keeps its earlier version of the object.
// If it has none, it keeps an object with no data. The caller must hold the lock.
func (s *store[T, P]) queueFetch(key types.NamespacedName) {
	if earlier := s.pending[key]; earlier != nil {
		earlier.outdated = true
		return
	}
	s.clearOnDemandState(key)
	if _, kept := s.positions[key]; !kept {
		empty := P(new(T))
		empty.SetNamespace(key.Namespace)
		empty.SetName(key.Name)
		s.put(key, empty)
	}
	pending := &pendingFetch{key: key, since: time.Now()}
	s.pending[key] = pending
	s.pendingFetches[pending] = true
	raise(s.fetchQueued)
}

// raise sends a signal without blocking. It does nothing if the channel already has a signal.
func raise(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// runFetchers runs the goroutines that work off the queued fetches, until the context ends.
func (s *store[T, P]) runFetchers(ctx context.Context, fetch func(types.NamespacedName) ([]P, error)) {
	var running sync.WaitGroup
	for range maxFetchers {
		running.Go(func() {
			for ctx.Err() == nil {
				if pending := s.takeNextFetch(); pending != nil {
					s.attemptFetch(ctx, pending, fetch)
					continue
				}
				select {
				case <-ctx.Done():
				case <-s.fetchQueued:
				}
			}
		})
	}
	running.Wait()
}

// takeNextFetch marks a queued fetch as in flight and returns it. It returns nil if no fetch can start now.
//
// It prefers the fetch with the fewest attempts, and among those the newest. So a single new reference does not wait
// behind a class's default Secret, which may need a fetch in many namespaces.
func (s *store[T, P]) takeNextFetch() (next *pendingFetch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, each := range s.pending {
		if each.inFlight || s.fetching[key.Namespace] >= maxFetchersPerNamespace {
			continue
		}
		if next == nil {
			next = each
			continue
		}
		isNewer := each.since.After(next.since)
		if each.attempts < next.attempts || each.attempts == next.attempts && isNewer {
			next = each
		}
	}
	if next != nil {
		next.inFlight = true
		next.outdated = false
		s.fetching[next.key.Namespace]++
		raise(s.fetchQueued) // Another fetcher may be able to start too.
	}
	return next
}

// attemptFetch sends one request for a fetch that takeNextFetch returned. If the request fails, the fetch stays queued.
func (s *store[T, P]) attemptFetch(ctx context.Context, pending *pendingFetch, fetch func(types.NamespacedName) ([]P, error)) {
	fetched, err := fetch(pending.key)
	if err == nil {
		s.completeFetch(pending, fetched)
	} else if ctx.Err() == nil {
		utilruntime.HandleErrorWithContext(ctx, err, "cannot read a referenced Secret or ConfigMap; trying again",
			"object", pending.key.String())
		wait.For(ctx, fetchRetryDelay)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	pending.inFlight = false
	pending.attempts++
	s.fetching[pending.key.Namespace]--
	if s.fetching[pending.key.Namespace] == 0 {
		delete(s.fetching, pending.key.Namespace)
	}
}

// fetch reads one object from the API server. The result is empty if the object does not exist.
// It lists by name, because the operator's ClusterRole allows list and watch, but not get.
func (s *store[T, P]) fetch(
	ctx context.Context, emptyList client.ObjectList, scope client.ListOptions, key types.NamespacedName,
) ([]P, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	selectors := []fields.Selector{fields.OneTermEqualSelector("metadata.name", key.Name)}
	if scope.FieldSelector != nil {
		selectors = append(selectors, scope.FieldSelector)
	}
	options := client.ListOptions{Namespace: key.Namespace, FieldSelector: fields.AndSelectors(selectors...)}
	var found []P
	err := listInto(ctx, s.Cache, emptyList, options, &found)
	return found, err
}

// completeFetch stores the result of a fetch.
// It discards the result if a watch event or a list has come for the object meanwhile, because that may be newer.
func (s *store[T, P]) completeFetch(pending *pendingFetch, fetched []P) {
	s.edit(func() {
		switch {
		case pending.done || pending.outdated: // The result is discarded.
		case len(fetched) == 0:
			s.remove(pending.key)
		default:
			s.receive(fetched[0])
		}
	})
}
