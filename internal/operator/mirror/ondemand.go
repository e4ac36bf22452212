package mirror

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Most Secrets and ConfigMaps have nothing to do with Berth. So of one whose name no object mentions, only
// the name is kept: it is parked. When a mention comes it is owed, and fetched; from then on the watch keeps it current.

const (
	// longestHold is how long snapshots wait for what is owed. After that they show it empty, so that
	// a reference to it is broken and not missing: routes that it guards close, and proxies keep its last good pair.
	longestHold  = time.Second
	fetchTimeout = 5 * time.Second
	fetchRest    = 250 * time.Millisecond
)

// followOnDemand follows a kind whose objects are parked until they are mentioned.
func followOnDemand[T any, P Object[T]](m *Mirror, emptyList client.ObjectList, scope client.ListOptions, field func(*World) *[]P) {
	s := follow(m, emptyList, scope, field)
	s.onDemand, m.onMention = true, append(m.onMention, s.recall)
	k := &m.kinds[len(m.kinds)-1]
	k.fetch = func(ctx context.Context) { s.keepFetching(ctx, emptyList, scope) }
}

// mayPark is called with the lock held. Berth's own Secrets are found by name and label, with no mention.
func (s *store[T, P]) mayPark(key types.NamespacedName) bool {
	return s.onDemand && key.Namespace != s.namespace && s.mentions[key.Name] == 0
}

// park takes an object of which only the name is at hand.
func (s *store[T, P]) park(key types.NamespacedName) {
	s.forget(key)
	s.parked[key.Name] = append(s.parked[key.Name], key.Namespace)
	if !s.mayPark(key) {
		s.recall(key.Name)
	}
}

// unpark forgets that an object is parked or owed.
func (s *store[T, P]) unpark(key types.NamespacedName) {
	if left := slices.DeleteFunc(s.parked[key.Name], func(namespace string) bool { return namespace == key.Namespace }); len(left) > 0 {
		s.parked[key.Name] = left
	} else {
		delete(s.parked, key.Name)
	}
	if s.owed[key] != nil {
		delete(s.owed, key)
		s.debts--
		s.edits++ // A snapshot may have been held back for it.
	}
}

// recall has the parked objects of a name fetched.
func (s *store[T, P]) recall(name string) {
	for _, namespace := range s.parked[name] {
		key, empty := types.NamespacedName{Namespace: namespace, Name: name}, P(new(T))
		empty.SetNamespace(namespace)
		empty.SetName(name)
		s.put(key, empty)
		s.owed[key] = empty
		s.debts++
		select {
		case s.newDebt <- struct{}{}:
		default:
		}
	}
	delete(s.parked, name)
}

func (s *store[T, P]) keepFetching(ctx context.Context, emptyList client.ObjectList, scope client.ListOptions) {
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.newDebt:
		case <-retry:
		}
		s.mu.Lock()
		owed := maps.Clone(s.owed)
		s.mu.Unlock()
		for key, placeholder := range owed {
			fetched, err := s.fetch(ctx, emptyList, scope, key)
			if err == nil {
				s.repay(placeholder, fetched)
			} else if ctx.Err() == nil {
				utilruntime.HandleErrorWithContext(ctx, err, "cannot read an object that a route refers to", "object", key.String())
				retry = time.After(fetchRest)
			}
		}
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
	err := list(ctx, s.Mirror, emptyList, client.ListOptions{Namespace: key.Namespace, FieldSelector: fields.AndSelectors(selectors...)}, &found)
	return found, err
}

// repay drops what was fetched if the watch has spoken meanwhile, since that may be newer.
func (s *store[T, P]) repay(placeholder P, fetched []P) {
	s.edit(func() {
		switch key := client.ObjectKeyFromObject(placeholder); {
		case s.owed[key] != placeholder:
		case len(fetched) == 0:
			s.forget(key)
		default:
			s.take(fetched[0])
		}
	})
}

// holdsBack says, with the lock held, that the last snapshot must do for now. Otherwise a new Ingress would be seen without its Secret.
func (m *Mirror) holdsBack() bool {
	if m.debts == 0 || m.last == nil {
		m.heldSince = time.Time{}
		return false
	}
	if m.heldSince.IsZero() {
		m.heldSince = time.Now()
		time.AfterFunc(longestHold, m.onChange)
	}
	return time.Since(m.heldSince) < longestHold
}
