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
	// A proxy that knows no virtual hosts would serve their routes to anyone, so those have keys that it ignores.
	keyVirtualRoute = "virtual-route/"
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
	if t.table = table; len(next.changedSince(t.edition)) > 0 {
		t.edition = next
	}
	return t.edition, nil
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

func encode[T any](into *Edition, key string, entry T, present bool) error {
	if !present {
		into.delete(key)
		return nil
	}
	encoded, err := json.Marshal(entry)
	if err != nil {
		return fmt.Errorf("encode %s: %w", key, err)
	}
	into.set(key, encoded)
	return nil
}

// EncodeTable makes a proxy's document from nothing.
func EncodeTable(table *routing.Table) (Document, error) {
	edition, err := new(TableEncoder).Encode(table, routing.Edits{})
	if err != nil {
		return nil, err
	}
	return edition.Document(), nil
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
		case keyRoute, keyVirtualRoute:
			// A route may have moved from one of its keys to the other.
			if key = keyVirtualRoute + name; edition.entries.Get(key) == nil {
				key = keyRoute + name
			}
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
			return routing.Delta{}, fmt.Errorf("decode %s: %w", key, err)
		}
	}
	t.last = edition
	return delta, nil
}

// decode is nil for a key that is not there.
func decode[T any](from *Edition, key string) (entry *T, err error) {
	if encoded, found := from.entries.Lookup(key); found {
		entry = new(T)
		err = json.Unmarshal(encoded, entry)
	}
	return entry, err
}

// DecodeTable reads the whole of a proxy's document.
func DecodeTable(d Document) (*routing.Table, error) {
	delta, err := new(TableDecoder).Decode(new(Edition).replacedBy(d))
	if err != nil {
		return nil, err
	}
	return new(routing.Table).With(delta), nil
}
