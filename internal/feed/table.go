package feed

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// A proxy's document has one entry under keyFrontend. Each other key is one of these prefixes followed by a name.
const (
	keyFrontend    = "frontend"
	keyRoute       = "route/"
	keyBackend     = "backend/"
	keyCertificate = "certificate/"
	keyVirtualHost = "virtual-host/"
)

// TableEncoder turns the successive route tables of one load balancer into documents. It encodes only the entries that
// changed since the previous table. The zero value is ready for use.
type TableEncoder struct {
	table   *routing.Table
	edition *Edition
	filters filterReferences
}

// Encode returns the document for a table. The edits say which entries changed since the previous table. If they are
// the zero value or describe other tables, Encode compares the entries itself.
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
		encode(next, keyFrontend, table.Frontend, true),
		encodeChanged(next, keyBackend, edits.Backends, t.table.Backends, table.Backends),
		encodeChanged(next, keyCertificate, edits.Certificates, t.table.Certificates, table.Certificates),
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

// encodeChanged encodes the entries that differ between before and after, and deletes the entries that after lacks.
func encodeChanged[T any](into *Edition, prefix string, edit routing.Edit[T], before, after map[string]T) error {
	for _, name := range edit.Changed(before, after) {
		entry, found := after[name]
		if err := encode(into, prefix+name, entry, found); err != nil {
			return err
		}
	}
	return nil
}

// EncodeTable encodes a whole route table as a proxy's document.
func EncodeTable(table *routing.Table) (*Edition, error) {
	return new(TableEncoder).Encode(table, routing.Edits{})
}

// TableDecoder turns the successive documents of one proxy into changes to its route table. It decodes only the entries
// that changed. The zero value is ready for use.
type TableDecoder struct {
	last    *Edition
	filters decodedFilters
}

// Decode returns the changes between the last edition that was decoded without an error and this edition.
func (t *TableDecoder) Decode(edition *Edition) (routing.Delta, error) {
	if t.last == nil {
		t.last = &Edition{}
		t.filters = decodedFilters{}
	}
	delta := new(routing.Table).Delta()
	delta.EncodedBytes = edition.size + edition.filterBytes
	delta.EncodedCertificates = map[string][]byte{}
	if encoded, found := edition.entries.Lookup(keyFrontend); found {
		if err := json.Unmarshal(encoded, &delta.Frontend); err != nil {
			return routing.Delta{}, fmt.Errorf("decode %s: %w", keyFrontend, err)
		}
	}
	for _, key := range edition.changedSince(t.last) {
		var err error
		prefix := key[:strings.IndexByte(key, '/')+1]
		name := key[len(prefix):]
		switch prefix {
		case keyRoute:
			delta.Routes[name], err = t.filters.decodeRoute(edition, key)
		case keyFilter:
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

// DecodeTable decodes a proxy's whole document as a route table.
func DecodeTable(edition *Edition) (*routing.Table, error) {
	delta, err := new(TableDecoder).Decode(edition)
	if err != nil {
		return nil, err
	}
	return new(routing.Table).With(delta), nil
}
