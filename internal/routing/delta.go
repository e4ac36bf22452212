package routing

import (
	"maps"
)

// Delta turns one table into the next. It has the entries that changed, and nil for those that went. Who gets it owns it.
type Delta struct {
	// Frontend is whole, changed or not.
	Frontend
	Routes       map[string]*Route
	Backends     map[string]*Backend
	Certificates map[string]*Certificate
	VirtualHosts map[string]*VirtualHost
	// EncodedCertificates, if the delta came by the feed, has Certificates as JSON. The feed keeps that text anyway.
	EncodedCertificates map[string][]byte
	// EncodedBytes is the size of the whole next table in the feed, if it came by that.
	// The filters that routes share count twice, since no route's cost has their decoded form.
	EncodedBytes int64
}

// Delta makes the table from an empty one.
func (t *Table) Delta() Delta {
	return Delta{
		Frontend: t.Frontend, Routes: pointers(t.Routes), Backends: pointers(t.Backends),
		Certificates: pointers(t.Certificates), VirtualHosts: pointers(t.VirtualHosts),
	}
}

func pointers[T any](entries map[string]T) map[string]*T {
	to := make(map[string]*T, len(entries))
	for name, entry := range entries {
		to[name] = &entry
	}
	return to
}

// With returns the next table.
func (t *Table) With(delta Delta) *Table {
	next := &Table{
		Frontend: delta.Frontend, Routes: Patched(t.Routes, delta.Routes), Backends: Patched(t.Backends, delta.Backends),
		Certificates: Patched(t.Certificates, delta.Certificates),
	}
	if hosts := Patched(t.VirtualHosts, delta.VirtualHosts); len(hosts) > 0 {
		next.VirtualHosts = hosts
	}
	return next
}

// Patched is one of a table's maps after its part of a delta. The original stays as it is.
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

// Group is the routes that compete for one host's requests, and so are compiled together.
type Group struct{ VirtualHost, Host string }

// Group is the one that the route belongs to.
func (r *Route) Group() Group { return Group{r.VirtualHost, r.Host} }
