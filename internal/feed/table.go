package feed

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// This file turns a route table into the feed's document for a proxy, and back. A document is a map from keys to JSON
// values, and an Edition is one version of a document. The operator encodes each table as an Edition. The proxy decodes
// each Edition as a routing.Delta, which has only the parts of the table that changed.

// A proxy's document has one entry under keyFrontend. The frontend is the settings of the whole load balancer, such as
// its listeners. Each other key is a name after one of the prefixes below, or a digest after keyFilter (filters.go). A
// virtual host is a listener of a Gateway.
const (
	keyFrontend    = "frontend"
	keyRoute       = "route/"
	keyBackend     = "backend/"
	keyCertificate = "certificate/"
	keyVirtualHost = "virtual-host/"
)

// TableEncoder turns the successive route tables of one load balancer into editions. It encodes only the entries that
// changed since the previous table. The zero value is ready for use.
type TableEncoder struct {
	table   *routing.Table
	edition *Edition
	filters filterReferences
}

// Encode returns the edition for a table. The edits are a hint from the code that built the table: they list the
// entries that changed since the previous table. If the edits are the zero value, or were recorded for other tables,
// Encode compares the entries itself.
func (t *TableEncoder) Encode(table *routing.Table, edits routing.Edits) (*Edition, error) {
	if t.table == nil {
		t.table = &routing.Table{}
		t.edition = &Edition{}
	}
	if table == t.table {
		return t.edition, nil
	}
	next := t.edition.fork()
	err := errors.Join(
		encode(next, keyFrontend, table.Frontend, true), // The frontend is always present.
		encodeChanged(next, keyBackend, edits.Backends, t.table.Backends, table.Backends),
		encodeChanged(next, keyCertificate, edits.Certificates, t.table.Certificates, table.Certificates),
		// No edits are recorded for virtual hosts, so all of them are compared.
		encodeChanged(next, keyVirtualHost, routing.Edit[routing.VirtualHost]{}, t.table.VirtualHosts, table.VirtualHosts),
	)
	routes := t.filters.newRouteEncoder(next)
	for _, name := range edits.Routes.Changed(t.table.Routes, table.Routes) {
		route, found := table.Routes[name]
		err = errors.Join(err, routes.set(name, route, found))
	}
	routes.deleteUnusedFilters()
	if err != nil {
		// The filters' reference counts already include the failed changes, so the next call must start afresh.
		*t = TableEncoder{}
		return nil, err
	}
	t.table = table
	t.edition = next
	return next, nil
}

// encodeChanged encodes the entries that differ between the old map and the new, and deletes those that the new map
// lacks.
func encodeChanged[T any](into *Edition, prefix string, edit routing.Edit[T], oldEntries, newEntries map[string]T) error {
	for _, name := range edit.Changed(oldEntries, newEntries) {
		entry, found := newEntries[name]
		if err := encode(into, prefix+name, entry, found); err != nil {
			return err
		}
	}
	return nil
}

// EncodeTable encodes a whole route table as an edition.
func EncodeTable(table *routing.Table) (*Edition, error) {
	return new(TableEncoder).Encode(table, routing.Edits{})
}

// TableDecoder turns the successive editions that one proxy receives into deltas of its route table. It decodes only
// the entries that changed. The zero value is ready for use.
type TableDecoder struct {
	last    *Edition
	filters decodedFilters
}

// Decode returns the delta from the last edition that was decoded without an error to this edition.
func (t *TableDecoder) Decode(edition *Edition) (routing.Delta, error) {
	if t.last == nil {
		t.last = &Edition{}
		t.filters = decodedFilters{}
	}
	delta := new(routing.Table).Delta() // An empty table gives an empty delta whose maps are ready for use.
	// Shared filters count twice: once as text, and once for their decoded form, which no route's estimate includes.
	delta.EncodedBytes = edition.size + edition.filterBytes
	delta.EncodedCertificates = map[string][]byte{}
	if encoded, found := edition.entries.Lookup(keyFrontend); found {
		if err := json.Unmarshal(encoded, &delta.Frontend); err != nil {
			return routing.Delta{}, fmt.Errorf("decode %s: %w", keyFrontend, err)
		}
	}
	for _, key := range edition.changedSince(t.last) {
		var err error
		// The prefix ends with the first slash. It is empty for keyFrontend, which was decoded above.
		prefix := key[:strings.IndexByte(key, '/')+1]
		name := key[len(prefix):]
		switch prefix {
		case keyRoute:
			delta.Routes[name], err = t.filters.decodeRoute(edition, key)
		case keyFilter:
			// A shared filter is decoded when a route first refers to it. Here a removed filter only leaves the cache.
			if edition.entries.Get(key) == nil {
				delete(t.filters, name)
			}
		case keyBackend:
			delta.Backends[name], err = decode[routing.Backend](edition, key)
		case keyCertificate:
			delta.Certificates[name], err = decode[routing.Certificate](edition, key)
			delta.EncodedCertificates[name] = edition.entries.Get(key)
		case keyVirtualHost:
			delta.VirtualHosts[name], err = decode[routing.VirtualHost](edition, key)
		}
		if err != nil {
			return routing.Delta{}, err
		}
	}
	t.last = edition
	return delta, nil
}

// DecodeTable decodes a whole edition as a route table.
func DecodeTable(edition *Edition) (*routing.Table, error) {
	delta, err := new(TableDecoder).Decode(edition)
	if err != nil {
		return nil, err
	}
	return new(routing.Table).With(delta), nil
}
