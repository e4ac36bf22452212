package feed

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// The keys of a proxy's document, and their prefixes.
const (
	keyFrontend    = "frontend"
	keyRoute       = "route/"
	keyBackend     = "backend/"
	keyCertificate = "certificate/"
	keyVirtualHost = "virtual-host/"
)

// TableEncoder encodes one load balancer's tables, each by what changed since the last. The zero value is ready.
type TableEncoder struct {
	table   *routing.Table
	edition *Edition
	filters filterEntries
}

// Encode makes a proxy's document. The edits may be the zero value, or of other tables: then it compares the entries.
func (t *TableEncoder) Encode(table *routing.Table, edits routing.Edits) (*Edition, error) {
	if t.table == nil {
		t.table, t.edition = &routing.Table{}, &Edition{}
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
	routes := t.filters.begin(next)
	for _, name := range edits.Routes.Changed(t.table.Routes, table.Routes) {
		route, found := table.Routes[name]
		err = errors.Join(err, routes.set(name, route, found))
	}
	routes.finish()
	if err != nil {
		*t = TableEncoder{} // Its counts of references are those of a step that was not taken.
		return nil, err
	}
	t.table, t.edition = table, next
	return next, nil
}

func encodeChanged[T any](into *Edition, prefix string, edit routing.Edit[T], before, after map[string]T) error {
	for _, name := range edit.Changed(before, after) {
		entry, found := after[name]
		if err := encode(into, prefix+name, entry, found); err != nil {
			return err
		}
	}
	return nil
}

// EncodeTable makes a proxy's document from nothing.
func EncodeTable(table *routing.Table) (*Edition, error) {
	return new(TableEncoder).Encode(table, routing.Edits{})
}

// TableDecoder reads one proxy's documents, each by what changed since the last. The zero value is ready.
type TableDecoder struct {
	last    *Edition
	filters decodedFilters
}

// Decode returns the step from the last edition that it could read.
func (t *TableDecoder) Decode(edition *Edition) (routing.Delta, error) {
	if t.last == nil {
		t.last, t.filters = &Edition{}, decodedFilters{}
	}
	delta := new(routing.Table).Delta()
	delta.EncodedBytes, delta.EncodedCertificates = edition.size+edition.filterBytes, map[string][]byte{}
	if encoded, found := edition.entries.Lookup(keyFrontend); found {
		if err := json.Unmarshal(encoded, &delta.Frontend); err != nil {
			return routing.Delta{}, fmt.Errorf("decode %s: %w", keyFrontend, err)
		}
	}
	for _, key := range edition.changedSince(t.last) {
		var err error
		prefix := key[:strings.IndexByte(key, '/')+1]
		switch name := key[len(prefix):]; prefix {
		case keyRoute:
			delta.Routes[name], err = t.filters.route(edition, key)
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

// DecodeTable reads the whole of a proxy's document.
func DecodeTable(edition *Edition) (*routing.Table, error) {
	delta, err := new(TableDecoder).Decode(edition)
	if err != nil {
		return nil, err
	}
	return new(routing.Table).With(delta), nil
}
