package routing

import (
	"maps"
	"reflect"
)

// This file lets a translator change a few entries of a large table, and tell the feed which entries those were. An
// edit stays inside one process. A Delta is what the receiver of a table applies.

// Edits records which entries changed when a table was built from an earlier table.
// Code that has the earlier table can then skip comparing the two.
// The zero value records nothing, so the tables are compared in full.
type Edits struct {
	Routes       Edit[Route]
	Backends     Edit[Backend]
	Certificates Edit[Certificate]
}

// Edit builds a changed copy of one of a table's maps, and records which entries changed. Start with BeginEdit.
type Edit[T any] struct {
	Before, After map[string]T
	// Names has every entry that was added, changed or removed. It may also have entries that did not change.
	Names []string

	// compared caches the comparisons of filters that Set has made.
	compared filterComparisons
}

// Changed returns the names of the entries in which two maps may differ.
// If the two maps are exactly e.Before and e.After, the result is e.Names.
// Otherwise Changed compares the maps, so an outdated edit costs time but never gives a wrong result.
func (e Edit[T]) Changed(before, after map[string]T) []string {
	switch {
	case isSameMap(before, after):
		return nil
	case isSameMap(before, e.Before) && isSameMap(after, e.After):
		return e.Names
	}
	var names []string
	compared := filterComparisons{}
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

// BeginEdit starts an edit of a map. The map itself is never changed: the first change makes a copy.
func BeginEdit[T any](before map[string]T) Edit[T] { return Edit[T]{Before: before, After: before} }

// Set adds or replaces an entry. It does nothing if the map already has an equal entry.
func (e *Edit[T]) Set(name string, entry T) {
	if e.compared == nil {
		e.compared = filterComparisons{}
	}
	if earlier, found := e.After[name]; !found || !sameEntry(e.compared, earlier, entry) {
		e.recordChange(name)
		e.After[name] = entry
	}
}

// Delete removes an entry, if it is there.
func (e *Edit[T]) Delete(name string) {
	if _, found := e.After[name]; found {
		e.recordChange(name)
		delete(e.After, name)
	}
}

// recordChange adds a name to Names. On the first change, it also copies e.Before into e.After.
func (e *Edit[T]) recordChange(name string) {
	if len(e.Names) == 0 {
		e.After = maps.Clone(e.Before)
		if e.After == nil {
			e.After = map[string]T{}
		}
	}
	e.Names = append(e.Names, name)
}

// isSameMap reports whether x and y are the same map in memory. It does not compare their entries.
func isSameMap[T any](x, y map[string]T) bool {
	return reflect.ValueOf(x).UnsafePointer() == reflect.ValueOf(y).UnsafePointer()
}
