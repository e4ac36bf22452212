package cache

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// Most Secrets and ConfigMaps have nothing to do with Berth. So of one that no object mentions, only
// the name is kept: it is parked. When a mention comes it is owed, and fetched; from then on the watch keeps it current.

const (
	fetchTimeout = 5 * time.Second
	fetchRest    = 250 * time.Millisecond
	// One namespace gets only some of the fetchers, so that it cannot keep the others waiting.
	fetchers             = 8
	fetchersPerNamespace = 2
)

// debt is an object that is to be fetched.
type debt struct {
	key         types.NamespacedName
	since       time.Time
	attempts    int
	taken, paid bool
	// outdated says that a list has come since the request began, so that the answer may be older than the watch.
	outdated bool
}

// onlyName stands in a list for an object that is to be parked.
type onlyName types.NamespacedName

func (onlyName) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (n onlyName) DeepCopyObject() runtime.Object { return n }

// followOnDemand follows a kind whose objects are parked until they are mentioned.
func followOnDemand[T any, P Object[T]](m *Cache, emptyList client.ObjectList, scope client.ListOptions, field func(*snapshot.World) *[]P) {
	s := follow(m, emptyList, scope, field)
	s.onDemand, m.onMention = true, append(m.onMention, s.recall)
	k := &m.kinds[len(m.kinds)-1]
	k.fetch = func(ctx context.Context) {
		s.keepFetching(ctx, func(key types.NamespacedName) ([]P, error) { return s.fetch(ctx, emptyList, scope, key) })
	}
}

// mayPark is called with the lock held. Berth's own Secrets are found by name and label, with no mention.
func (s *store[T, P]) mayPark(key types.NamespacedName) bool {
	return s.onDemand && key.Namespace != s.namespace && !s.wants(key)
}

// park takes an object of which only the name is at hand.
func (s *store[T, P]) park(key types.NamespacedName) {
	if !s.mayPark(key) {
		s.owe(key)
		return
	}
	s.forget(key)
	place, _ := slices.BinarySearch(s.parked[key.Name], key.Namespace)
	s.parked[key.Name] = slices.Insert(s.parked[key.Name], place, key.Namespace)
}

// unpark forgets that an object is parked or owed.
func (s *store[T, P]) unpark(key types.NamespacedName) {
	namespaces := s.parked[key.Name]
	if place, found := slices.BinarySearch(namespaces, key.Namespace); found && len(namespaces) == 1 {
		delete(s.parked, key.Name)
	} else if found {
		s.parked[key.Name] = slices.Delete(namespaces, place, place+1)
	}
	if owed := s.owed[key]; owed != nil {
		owed.paid = true
		delete(s.owed, key)
		delete(s.debts, owed)
		s.edits++ // A snapshot may have been held back for it.
	}
}

// recall has the parked objects of a name fetched, if they are wanted. An empty namespace stands for all.
func (s *store[T, P]) recall(namespace, name string) {
	var namespaces []string
	if namespace == "" {
		namespaces = slices.Clone(s.parked[name])
	} else if _, found := slices.BinarySearch(s.parked[name], namespace); found {
		namespaces = []string{namespace}
	}
	for _, each := range namespaces {
		if key := (types.NamespacedName{Namespace: each, Name: name}); s.wants(key) {
			s.owe(key)
		}
	}
}

// owe has an object fetched. Until then an empty one stands for it, unless an earlier version is at hand.
func (s *store[T, P]) owe(key types.NamespacedName) {
	if earlier := s.owed[key]; earlier != nil {
		earlier.outdated = true
		return
	}
	s.unpark(key)
	if _, kept := s.places[key]; !kept {
		empty := P(new(T))
		empty.SetNamespace(key.Namespace)
		empty.SetName(key.Name)
		s.put(key, empty)
	}
	owed := &debt{key: key, since: time.Now()}
	s.owed[key], s.debts[owed] = owed, true
	wake(s.newDebt)
}

// wake leaves a signal, unless one is waiting already.
func wake(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (s *store[T, P]) keepFetching(ctx context.Context, fetch func(types.NamespacedName) ([]P, error)) {
	var running sync.WaitGroup
	for range fetchers {
		running.Go(func() {
			for ctx.Err() == nil {
				if owed := s.takeDebt(); owed != nil {
					s.collect(ctx, owed, fetch)
					continue
				}
				select {
				case <-ctx.Done():
				case <-s.newDebt:
				}
			}
		})
	}
	running.Wait()
}

// takeDebt prefers the newest, so that a lone mention does not queue behind a default that many namespaces have.
func (s *store[T, P]) takeDebt() (next *debt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, each := range s.owed {
		if each.taken || s.fetching[key.Namespace] >= fetchersPerNamespace {
			continue
		}
		if next == nil || cmp.Or(cmp.Compare(each.attempts, next.attempts), next.since.Compare(each.since)) < 0 {
			next = each
		}
	}
	if next != nil {
		next.taken, next.outdated = true, false
		s.fetching[next.key.Namespace]++
		wake(s.newDebt) // There may be more.
	}
	return next
}

// collect makes one attempt at a debt that has been taken.
func (s *store[T, P]) collect(ctx context.Context, owed *debt, fetch func(types.NamespacedName) ([]P, error)) {
	fetched, err := fetch(owed.key)
	if err == nil {
		s.repay(owed, fetched)
	} else if ctx.Err() == nil {
		utilruntime.HandleErrorWithContext(ctx, err, "cannot read an object that a route refers to", "object", owed.key.String())
		wait.For(ctx, fetchRest)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	owed.taken = false
	owed.attempts++
	if s.fetching[owed.key.Namespace]--; s.fetching[owed.key.Namespace] == 0 {
		delete(s.fetching, owed.key.Namespace)
	}
}

// fetch lists by name, since the operator has no right to get.
func (s *store[T, P]) fetch(ctx context.Context, emptyList client.ObjectList, scope client.ListOptions, key types.NamespacedName) (found []P, _ error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	selectors := []fields.Selector{fields.OneTermEqualSelector("metadata.name", key.Name)}
	if scope.FieldSelector != nil {
		selectors = append(selectors, scope.FieldSelector)
	}
	err := list(ctx, s.Cache, emptyList, client.ListOptions{Namespace: key.Namespace, FieldSelector: fields.AndSelectors(selectors...)}, &found)
	return found, err
}

// repay drops what was fetched if the watch has spoken meanwhile, since that may be newer.
func (s *store[T, P]) repay(owed *debt, fetched []P) {
	s.edit(func() {
		switch {
		case owed.paid || owed.outdated:
		case len(fetched) == 0:
			s.forget(owed.key)
		default:
			s.take(fetched[0])
		}
	})
}
