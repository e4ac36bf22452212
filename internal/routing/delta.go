package routing

import (
	"maps"
)

// Delta is the difference between one table and the next.
// Its maps have the entries that were added or changed, and nil for each entry that was removed.
// Code that is given a Delta may keep and change it.
type Delta struct {
	// Frontend has the settings of the whole load balancer. It is always complete, whether or not it changed.
	Frontend
	Routes       map[string]*Route
	Backends     map[string]*Backend
	Certificates map[string]*Certificate
	VirtualHosts map[string]*VirtualHost
	// EncodedCertificates has the entries of Certificates as JSON, if the delta came from the feed.
	// The feed keeps that JSON in memory anyway, so the proxy can refer to it at no cost.
	EncodedCertificates map[string][]byte
	// EncodedBytes is the encoded size of the whole next table, if the delta came from the feed.
	// Filters that routes share are counted twice, because Route.CompiledBytes leaves out their decoded form.
	EncodedBytes int64
}

// Delta returns the delta that builds the whole table from an empty table.
func (t *Table) Delta() Delta {
	return Delta{
		Frontend:     t.Frontend,
		Routes:       pointersTo(t.Routes),
		Backends:     pointersTo(t.Backends),
		Certificates: pointersTo(t.Certificates),
		VirtualHosts: pointersTo(t.VirtualHosts),
	}
}

// pointersTo returns a map with a pointer to a copy of each entry.
func pointersTo[T any](entries map[string]T) map[string]*T {
	pointers := make(map[string]*T, len(entries))
	for name, entry := range entries {
		pointers[name] = &entry
	}
	return pointers
}

// With returns the table that results from applying a delta. The original table is not changed.
func (t *Table) With(delta Delta) *Table {
	next := &Table{
		Frontend:     delta.Frontend,
		Routes:       Patched(t.Routes, delta.Routes),
		Backends:     Patched(t.Backends, delta.Backends),
		Certificates: Patched(t.Certificates, delta.Certificates),
	}
	if hosts := Patched(t.VirtualHosts, delta.VirtualHosts); len(hosts) > 0 {
		next.VirtualHosts = hosts
	}
	return next
}

// Patched returns one of a table's maps with the changes from a Delta applied. The original map is not changed.
func Patched[T any](entries map[string]T, changes map[string]*T) map[string]T {
	if entries != nil && len(changes) == 0 {
		return entries
	}
	next := make(map[string]T, len(entries))
	maps.Copy(next, entries)
	for name, entry := range changes {
		if entry == nil {
			delete(next, name)
		} else {
			next[name] = *entry
		}
	}
	return next
}

// Group identifies the routes that have the same virtual host and the same host.
// They compete for the same requests, so they are compiled together.
type Group struct{ VirtualHost, Host string }

// Group returns the group that the route belongs to.
func (r *Route) Group() Group { return Group{r.VirtualHost, r.Host} }
