package routing

import (
	"maps"
	"reflect"
)

// Edits say how a table was made from an earlier one, so that who has the earlier need not compare them. The zero value says nothing.
type Edits struct {
	Routes       Edit[Route]
	Backends     Edit[Backend]
	Certificates Edit[Certificate]
}

// Edit is the step between two of a table's maps. Names has every entry that was added, changed or removed, and may have more.
type Edit[T any] struct {
	Before, After map[string]T
	Names         []string

	compared comparisons
}

// Changed names the entries in which two maps may differ. An edit that is of other maps is ignored, so a stale one can only cost time.
func (e Edit[T]) Changed(before, after map[string]T) []string {
	switch {
	case sameMap(before, after):
		return nil
	case sameMap(before, e.Before) && sameMap(after, e.After):
		return e.Names
	}
	var names []string
	compared := comparisons{}
	for name, entry := range after {
		if earlier, found := before[name]; !found || !sameEntry(compared, earlier, entry) {
			names = append(names, name)
		}
	}
	for name := range before {
		if _, kept := after[name]; !kept {
			names = append(names, name)
		}
	}
	return names
}

// Begin starts an edit of a map, which stays as it is.
func Begin[T any](before map[string]T) Edit[T] { return Edit[T]{Before: before, After: before} }

// Set adds or replaces an entry, unless it is there already.
func (e *Edit[T]) Set(name string, entry T) {
	if e.compared == nil {
		e.compared = comparisons{}
	}
	if earlier, found := e.After[name]; !found || !sameEntry(e.compared, earlier, entry) {
		e.touch(name)
		e.After[name] = entry
	}
}

// Delete removes an entry, if it is there.
func (e *Edit[T]) Delete(name string) {
	if _, found := e.After[name]; found {
		e.touch(name)
		delete(e.After, name)
	}
}

func (e *Edit[T]) touch(name string) {
	if len(e.Names) == 0 {
		if e.After = maps.Clone(e.Before); e.After == nil {
			e.After = map[string]T{}
		}
	}
	e.Names = append(e.Names, name)
}

func sameMap[T any](x, y map[string]T) bool {
	return reflect.ValueOf(x).UnsafePointer() == reflect.ValueOf(y).UnsafePointer()
}
